"""What a workflow asks of its host beyond a sandbox. A host grants only what its own configuration allows."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from evalledger_schemas.base import Document, ToolId
from evalledger_schemas.typed import Amount, Positive, Text

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HOST = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,119}|[0-9a-f:]{2,39}")
_PORTS = {"": 443, "https": 443, "http": 80}


def _plain_variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name):
        raise ValueError("a variable's name has only letters, digits and `_`")
    return name


def destination_of(text: str) -> str:
    """Returns the one spelling of `host:port`, given that, a bare host or a URL."""
    try:
        parts = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
        host, port = (parts.hostname or "").removesuffix("."), parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        host, port = "", 0
    if not _HOST.fullmatch(host) or "@" in parts.netloc:
        raise ValueError("write one host, with its port unless that is 443, such as api.example.com or localhost:8000")
    host = "127.0.0.1" if host == "localhost" else host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^/@]+(/[!-~]*)?", text, re.IGNORECASE) or "#" in text:
        raise ValueError("write an http or https URL with no password in it, such as https://api.example.com/v1")
    destination_of(text)
    return text


def _absolute(text: str) -> str:
    if not text.startswith("/") or ".." in text.split("/"):
        raise ValueError("write an absolute path without `..`, such as /data/models")
    return "/" + "/".join(name for name in text.split("/") if name not in ("", "."))


Variable = Annotated[str, AfterValidator(_plain_variable)]
SecretName = Annotated[Variable, Field(max_length=128)]
Destination = Annotated[Text, AfterValidator(destination_of)]
WebAddress = Annotated[Text, AfterValidator(_web_address)]
Mount = Annotated[Text, AfterValidator(_absolute)]


class Capabilities(Document):
    """The secrets, hosts, folders and tools that a workflow asks for. Secrets are named, and mounts are read-only."""

    secrets: list[SecretName] = Field(default=[], max_length=32)
    network: list[Destination] = Field(default=[], max_length=64)
    mounts: list[Mount] = Field(default=[], max_length=32)
    tools: list[ToolId] = Field(default=[], max_length=150)


class Budget(Document):
    """The most that one attempt may spend, runner and subject together. With `maxUsd`, unpriced models are refused."""

    max_usd: Amount | None = None
    max_calls: Positive = 10_000
    max_tokens: Positive | None = None
