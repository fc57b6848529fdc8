"""The home: the settings from the environment, and the folder that holds this machine's keys and state."""

import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from evalledger_host.files import write_private
from evalledger_host.keyfiles import (
    load_and_publish_signer,
    public_key_path,
    public_pem,
    read_public_key,
    secret_key_file,
    signer_from_secret,
)
from evalledger_host.variables import HOST_KEY_VARIABLE, inheritable_variables
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.base import Team, time_text
from evalledger_schemas.errors import BadInputError, UnavailableError
from evalledger_schemas.typed import Positive
from evalledger_schemas.workflow import Environment

if TYPE_CHECKING:
    from evalledger_host.attempts.worker_resources import WorkerResources
    from evalledger_host.grants.config import HostEnvironment

_SETTING_FORMS = {
    "TEAM": "at most 63 lower-case letters, digits, `-` and `_`",
    "PRELOAD_SECONDS": "a whole number from 0 to 86400",
}


def now() -> str:
    """Returns the time in UTC, in the form that events use."""
    return time_text(datetime.now(UTC))


class Home(BaseSettings):
    """The settings in the `EVALLEDGER_` variables, and the paths and keys that follow from them.

    No file or folder is created until it is asked for.
    """

    model_config = SettingsConfigDict(env_prefix="EVALLEDGER_", env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("evalledger"))
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("evalledger"))
    config: Path | None = None
    database_url: SecretStr | None = None
    content_url: str | None = None
    team: Team = "default"
    server: str | None = None
    token: SecretStr | None = None
    host_secret: SecretStr | None = Field(default=None, validation_alias=HOST_KEY_VARIABLE)
    ingest_url: str | None = None
    team_storage_mb: Positive | None = None
    preload_seconds: int = Field(default_factory=lambda: 0 if os.environ.get("CI") else 60, ge=0, le=86_400)
    worker_max_seconds: Positive = 6 * 3_600
    worker_max_memory_mb: Positive = 16_384
    worker_max_processes: Positive = 1_024
    worker_max_output_mb: Positive = 8_192

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @classmethod
    def from_environment(cls) -> "Home":
        """Reads the settings, and raises an error that names the variable if one is invalid."""
        try:
            return cls()
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0]).upper()
            form = _SETTING_FORMS.get(name, "a whole number from 1")
            raise BadInputError("invalid_setting", f"EVALLEDGER_{name} must be {form}") from None

    @property
    def keys(self) -> Path:
        return self.home / "keys"

    @property
    def host_key(self) -> Path:
        return self.keys / "host.pem"

    @property
    def host_key_source(self) -> str:
        """Where the host key comes from, for a message."""
        return HOST_KEY_VARIABLE if self.host_secret else str(self.host_key)

    @property
    def public_host_key(self) -> Path:
        """The file for the host key's public half. That of a secret has another name than the home's own."""
        return self.keys / "secret.pub.pem" if self.host_secret else public_key_path(self.host_key)

    @property
    def runner_key(self) -> Path:
        return self.keys / "runner.pem"

    @property
    def public_runner_key(self) -> Path:
        return public_key_path(self.runner_key)

    @property
    def runner_memory(self) -> Path:
        """The folder in which a remote runner remembers the requests that it has answered."""
        return self.home / "runner"

    @property
    def trust_file(self) -> Path:
        return self.home / "trust" / f"{self.team}.json"

    def _file_name_for_server(self, team: str) -> str:
        return f"{team}-{hashlib.sha256((self.server or '').strip().rstrip('/').encode()).hexdigest()[:16]}.json"

    def trust_file_of(self, team: str) -> Path:
        """Returns the file with the team's known keys, for the ledger that this home is set to use."""
        return self.home / "trust" / (f"servers/{self._file_name_for_server(team)}" if self.server else f"{team}.json")

    @property
    def audits(self) -> Path:
        return self.home / "trust" / "audits"

    def last_audit_of(self, team: str) -> Path:
        """Returns the file in which the team's last audit is remembered."""
        return self.audits / (self._file_name_for_server(team) if self.server else f"{team}.json")

    @property
    def client_token(self) -> str | None:
        return self.token.get_secret_value() if self.token else None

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
        """The folders, and any key file, that no suite may pack or see."""
        key_file = secret_key_file(self.host_secret.get_secret_value()) if self.host_secret else None
        return [
            self.keys,
            self.trust_file.parent,
            self.postgres,
            self.content,
            self.work,
            self.runner_memory,
            self.cache / "runtimes",
            *([key_file] if key_file else []),
        ]

    def create(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    def as_operator(self, command: str) -> "Home":
        """Returns this home for a command that acts on the database, which no token allows.

        It raises if a server is set, so that nothing meant for the server lands in this home instead.
        """
        if self.server:
            raise BadInputError(
                "operator_only", f"`{command}` acts on the database: run it at the server, without EVALLEDGER_SERVER"
            )
        return self

    def host_signer(self) -> Signer:
        """Returns the key that signs this home's runs, which is `EVALLEDGER_HOST_KEY` or else made on first use."""
        if self.host_secret:
            return signer_from_secret(self.host_secret.get_secret_value())
        return load_and_publish_signer(self.host_key)

    def publish_host_key(self) -> Path:
        """Returns the file with the host key's public half, which is written if need be."""
        write_if_changed(self.public_host_key, public_pem(self.host_signer().public_key))
        return self.public_host_key

    def own_public_key(self) -> str | None:
        """Returns the public half of the host key, if there is one yet."""
        if self.host_secret:
            return self.host_signer().public_key
        return read_public_key(self.host_key) if self.host_key.exists() else None

    def worker_signer(self) -> Signer:
        """Returns the key of the worker that a local command or a server starts for itself."""
        return load_and_publish_signer(self.keys / "worker.pem")

    def runner_signer(self) -> Signer:
        """Returns the key that signs a remote runner's answers. No ledger knows it."""
        return load_and_publish_signer(self.runner_key)

    def host_environment(self, personal: bool) -> "HostEnvironment":
        """Returns this host's config.yaml and environment variables. `personal` is for a user's own command."""
        from evalledger_host.grants.config import HostEnvironment, read_config
        from evalledger_schemas.config import HostConfig

        path = (self.config or self.home / "config.yaml").expanduser().absolute()
        config = read_config(path) if self.config or path.exists() else HostConfig()
        return HostEnvironment(path, config, inheritable_variables(), personal, self.private)

    def worker_resources(self, executes: bool, personal: bool = False) -> "WorkerResources":
        """Returns what this machine offers as a worker or a remote runner. If it `executes`, it needs a sandbox."""
        from evalledger_host.attempts.worker_resources import WorkerResources
        from evalledger_host.sandbox.bubblewrap import find_bubblewrap

        ceilings = Environment(
            timeout_seconds=self.worker_max_seconds,
            memory_mb=self.worker_max_memory_mb,
            max_processes=self.worker_max_processes,
            max_output_mb=self.worker_max_output_mb,
        )
        try:
            sandbox = find_bubblewrap(self.private) if executes else None
        except UnavailableError as error:
            raise UnavailableError(error.code, f"a worker runs suites only in a sandbox, and {error.message}") from None
        return WorkerResources(self.work, self.cache, sandbox, ceilings, self.host_environment(personal))


def write_if_changed(path: Path, data: bytes) -> None:
    """Writes a private file, unless it already holds exactly `data`."""
    if not path.exists() or path.read_bytes() != data:
        write_private(path, data, replace=True)
