"""Where state lives, and the keys that live there."""

import secrets
from datetime import UTC, datetime
from pathlib import Path

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from evalledger_host.files import read_input, write_private
from evalledger_host.keyfiles import public_pem, signer_at
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.base import Team

_CONTENT_KEY_BYTES = 32


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Home(BaseSettings):
    """Read from the `EVALLEDGER_` variables. Nothing is created until it is asked for."""

    model_config = SettingsConfigDict(env_prefix="EVALLEDGER_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("evalledger"))
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("evalledger"))
    database_url: SecretStr | None = None
    team: Team = "default"
    server: str | None = None

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @classmethod
    def from_environment(cls) -> "Home":
        try:
            return cls()
        except ValidationError:
            raise BadInputError(
                "invalid_setting",
                "EVALLEDGER_TEAM must be at most 63 lower-case letters, digits, `-` and `_`",
            ) from None

    @property
    def keys(self) -> Path:
        return self.home / "keys"

    @property
    def host_key(self) -> Path:
        return self.keys / "host.pem"

    @property
    def public_host_key(self) -> Path:
        return self.keys / "host.pub.pem"

    @property
    def trust_file(self) -> Path:
        return self.home / "trust" / f"{self.team}.json"

    @property
    def postgres(self) -> Path:
        return self.home / "postgres"

    @property
    def content(self) -> Path:
        return self.home / "content"

    @property
    def work(self) -> Path:
        return self.home / "work"

    @property
    def private(self) -> list[Path]:
        """What no suite may pack or see."""
        return [
            self.keys,
            self.trust_file.parent,
            self.postgres,
            self.content,
            self.work,
            self.cache / "runtimes",
        ]

    def create(self) -> None:
        """Before anything is recorded or read, so that nothing meant for a server lands here instead."""
        if self.server:
            raise BadInputError(
                "server_unsupported",
                "EVALLEDGER_SERVER is set, and this evalledger works only locally; unset it",
            )
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    def host_signer(self) -> Signer:
        signer = signer_at(self.host_key)
        keep_current(self.public_host_key, public_pem(signer.public_key))
        return signer

    def content_key(self) -> bytes:
        path = self.keys / "content.key"
        if not path.exists():
            write_private(path, secrets.token_bytes(_CONTENT_KEY_BYTES))
        if len(key := read_input(path, 1 << 10)) != _CONTENT_KEY_BYTES:
            raise BadInputError("invalid_key", f"{path} is damaged; restore it from a backup")
        return key


def keep_current(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        write_private(path, data, replace=True)
