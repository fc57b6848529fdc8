"""Checks what a workflow declares against what its host allows. The workflow is granted all of it, or nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from evalledger_host.grants.config import HostEnvironment
from evalledger_host.grants.upstreams import Upstream, upstream_for
from evalledger_host.providers import OPENAI_COMPATIBLE_PATHS
from evalledger_host.sandbox.bubblewrap import RESERVED_PATHS
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_schemas.capabilities import Budget, Capabilities, destination_of
from evalledger_schemas.config import HostConfig
from evalledger_schemas.events import ZoneName
from evalledger_schemas.workflow import SeparateSubject, WorkflowVersion


@dataclass(frozen=True)
class Zone:
    """What the runner, or the subject, may reach.

    The control plane's zone has no handles, so it is not one of these.
    """

    name: ZoneName
    upstreams: list[Upstream]
    network: list[str]
    mounts: list[Path]
    tools: Sequence[str] = ()


@dataclass(frozen=True)
class Grants:
    """Everything that one attempt is granted. `endpoint` is where a subject with a `url` or a `model` is asked."""

    runner: Zone
    subject: Zone
    endpoint: Upstream | None
    budget: Budget
    config: HostConfig


def _not_granted(kind: str, wanted: str, team: str, host_env: HostEnvironment) -> UnsupportedError:
    line = f'teams: {{{team}: {{{kind}: ["{wanted}"]}}}}'
    message = f"this host does not grant {wanted}; to allow it, put `{line}` in its {host_env.path.name}"
    return UnsupportedError(f"{kind}_not_granted", message)


def _destination(wanted: str, team: str, host_env: HostEnvironment) -> str:
    if wanted not in host_env.team(team).network:
        raise _not_granted("network", wanted, team, host_env)
    return wanted


def _mount(wanted: str, team: str, host_env: HostEnvironment) -> Path:
    """Returns a granted mount's path.

    It checks where the path really leads, so that a link in an allowed folder opens nothing else.
    """
    path, real = Path(wanted), Path(os.path.realpath(wanted))
    if not any(real.is_relative_to(os.path.realpath(allowed)) for allowed in host_env.team(team).mounts):
        raise _not_granted("mounts", wanted, team, host_env)
    is_private = any(real.is_relative_to(folder.resolve()) for folder in host_env.private_folders)
    is_taken = any(one.is_relative_to(own) or own.is_relative_to(one) for own in RESERVED_PATHS for one in (path, real))
    if is_private or is_taken or Path("/tmp") in (path, real):
        message = f"{wanted} belongs to evalledger or to the sandbox, so it cannot be mounted"
        raise UnsupportedError("mounts_not_granted", message)
    if not real.exists():
        raise UnsupportedError("mount_missing", f"{wanted} does not exist on this host")
    return path


def _tool(wanted: str, host_env: HostEnvironment) -> str:
    """Checks that a tool is registered on this host. The team's allowance is checked at each call."""
    if wanted not in host_env.config.tools:
        message = f"{wanted} is not among the connectors' tools in {host_env.path.name}"
        raise UnsupportedError("tool_not_granted", message)
    return wanted


def _zone(name: ZoneName, declared: Capabilities, team: str, host_env: HostEnvironment) -> Zone:
    return Zone(
        name,
        [upstream_for(secret, team, host_env) for secret in dict.fromkeys(declared.secrets)],
        [_destination(wanted, team, host_env) for wanted in dict.fromkeys(declared.network)],
        [_mount(wanted, team, host_env) for wanted in declared.mounts],
        [_tool(wanted, host_env) for wanted in declared.tools],
    )


def _endpoint(subject: SeparateSubject | None, zone: Zone, team: str, host_env: HostEnvironment) -> Upstream | None:
    """Returns the upstream at which a subject with a `url` or a `model` is asked, or None for any other subject."""
    if subject is None or subject.command:
        return None
    url = (subject.url or "").rstrip("/")
    for upstream in zone.upstreams:
        is_its_address = not url or f"{url.partition('?')[0]}/".startswith(f"{upstream.url}/")
        if is_its_address and (upstream.api in OPENAI_COMPATIBLE_PATHS if subject.model else upstream.api == "http"):
            return upstream
    if zone.upstreams or not url:
        kind = "an OpenAI-compatible API" if subject.model else "a plain HTTP API"
        message = f"none of the subject's secrets is for {kind}{f' at {url}' if url else ''} on this host"
        raise UnsupportedError("secret_not_granted", message)
    base = url.partition("?")[0].rstrip("/")
    return Upstream(_destination(destination_of(url), team, host_env), base, "openai" if subject.model else "http")


def _budget(asked: Budget, team: str, host_env: HostEnvironment) -> Budget:
    """Returns the workflow's budget within the team's limit, which also applies if the workflow states none."""
    if (allowed_usd := host_env.team(team).max_usd) is None:
        return asked
    if asked.max_usd is not None and Decimal(asked.max_usd) > Decimal(allowed_usd):
        message = f"this host allows `budget.maxUsd` up to {allowed_usd}; ask for less"
        raise UnsupportedError("budget_not_granted", message)
    return asked.model_copy(update={"max_usd": allowed_usd if asked.max_usd is None else asked.max_usd})


def grant(version: WorkflowVersion, team: str, host_env: HostEnvironment) -> Grants:
    """Returns what the workflow is granted, or raises `UnsupportedError` for the first thing that is refused."""
    environment = version.suite.environment
    subject = _zone("subject", version.suite.subject_capabilities, team, host_env)
    return Grants(
        runner=_zone("runner", environment, team, host_env),
        subject=subject,
        endpoint=_endpoint(version.separate_subject, subject, team, host_env),
        budget=_budget(environment.budget, team, host_env),
        config=host_env.config,
    )
