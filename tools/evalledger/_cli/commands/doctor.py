"""The `doctor` command, which tries each thing that a run depends on."""

from __future__ import annotations

import stat
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from evalledger._backend.connection import current_home, open_backend
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import counted
from evalledger._cli.outcome import Exit, Outcome, as_ledger_error
from evalledger._cli.terminal import Line
from evalledger_schemas.errors import LedgerError, UnavailableError

if TYPE_CHECKING:
    from evalledger._home import Home

app = CommandSet()

# A check's status, and what it found.
Finding = tuple[Literal["ok", "warning", "failed"], str]

_STATUS_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}
_ENOUGH_FREE_MIB = 1024


def _check_home(home: Home) -> Finding:
    from shutil import disk_usage

    from evalledger_host.scratch import scratch_folder

    home.create()
    with scratch_folder(home.work):
        free = disk_usage(home.home).free >> 20
    return "ok" if free >= _ENOUGH_FREE_MIB else "warning", f"{home.home}, with {free:,} MiB free"


def _check_cache(home: Home) -> Finding:
    from evalledger_host.scratch import scratch_folder

    with scratch_folder(home.cache / "probe"):
        installed = len(list(home.cache.glob("runtimes/*/installed.json")))
    return "ok", f"{home.cache}, with {counted(installed, 'framework')} installed"


def _check_key(home: Home) -> Finding:
    key_id = home.host_signer().key_id
    if home.host_secret:
        return "ok", f"{key_id}, from {home.host_key_source}"
    if stat.S_IMODE(home.host_key.stat().st_mode) & 0o077:
        return "warning", f"others can read {home.host_key}; run chmod 600 on it"
    return "ok", f"{key_id}; to verify your runs, others need {home.public_host_key}"


def _check_database(home: Home) -> Finding:
    from evalledger._local.ledger import open_ledger
    from evalledger_ingestion.store import log

    with open_ledger(home, writing=True) as local:
        database = local.ledger.database
        with database.transaction() as sql:
            size = log.size(sql, home.team)
            durable = sql.execute("SELECT current_setting('fsync') = 'on' AS durable").fetchall()[0]["durable"]
    found = f"{'external' if home.database_url else 'embedded'} PostgreSQL {database.server_version}"
    if not durable:
        return "warning", f"{found} has fsync off, so a power cut can lose acknowledged events"
    return "ok", f"{found}; team {home.team} has {size:,} events"


def _check_bucket(home: Home) -> Finding:
    from secrets import token_hex

    from evalledger._local.ledger import open_bucket

    bucket = open_bucket(home.content_url or "")
    probe = token_hex(16)
    name = f"probes/{probe}"
    bucket.put(name, [probe.encode()])
    try:
        works = bucket.has(name) and list(bucket.get(name, len(probe))) == [probe.encode()]
    finally:
        bucket.remove(name)
    if not works or bucket.has(name):
        return "failed", f"{home.content_url} does not show a write or a deletion at once"
    keeps_versions = bucket.keeps_versions()
    if keeps_versions is not False:
        versions = "keeps old versions" if keeps_versions else "does not say whether it keeps old versions"
        return "warning", f"{home.content_url} {versions}; an erased object's ciphertext stays until they expire"
    return "ok", f"{home.content_url} can be written, listed, read and deleted from"


def _check_server(home: Home) -> Finding:
    with open_backend() as backend:
        me = backend.api.team.me()
        found = f"{home.server} knows you as {me.principal.name if me.principal else ''} of team {me.team}"
        try:
            return "ok", f"{found}, and your key as a {backend.host_api().scope()} host"
        except LedgerError as error:
            return "warning", f"{found}; `run` needs --managed, since {error.message}"


def _check_sandbox(home: Home) -> Finding:
    from evalledger_host.sandbox.bubblewrap import find_bubblewrap

    try:
        return "ok", f"{find_bubblewrap().program} works"
    except UnavailableError as error:
        return "warning", f"{error.message}; until then only workflows with `sandbox: preferred` run"


def _check_config(home: Home) -> Finding:
    environment = home.host_environment(personal=True)
    if not environment.path.exists():
        return "ok", f"there is no {environment.path}, so suites may use only the keys of well-known model providers"
    return "ok", f"{environment.path}, for teams: {', '.join(environment.config.teams) or 'none'}"


def _check_node(home: Home) -> Finding:
    from evalledger_host.runners.node_runtime import find_node
    from evalledger_host.sandbox.failures import UnsupportedError

    try:
        node = find_node()
    except UnsupportedError:
        return "ok", "not found; only Promptfoo suites need it"
    return "ok", f"{node.program}, {node.version}"


def _checks_for(home: Home) -> dict[str, Callable[[Home], Finding]]:
    checks: dict[str, Callable[[Home], Finding]] = {"home": _check_home, "cache": _check_cache, "key": _check_key}
    if home.server:
        checks["server"] = _check_server
    else:
        if home.content_url:
            checks["bucket"] = _check_bucket
        checks["database"] = _check_database
    return checks | {"sandbox": _check_sandbox, "config": _check_config, "node": _check_node}


@app.command("doctor")
def doctor() -> Outcome:
    """Check that this machine is ready to run suites."""
    home = current_home()
    findings = []
    lines: list[Line] = []
    for name, check in _checks_for(home).items():
        try:
            status, message = check(home)
        except (LedgerError, OSError) as error:
            status, message = "failed", as_ledger_error(error).message
        findings.append({"name": name, "status": status, "message": message})
        lines.append([(f"{status:<9}", _STATUS_STYLES[status]), f"{name:<10}{message}"])
    failed = any(finding["status"] == "failed" for finding in findings)
    return Outcome({"checks": findings}, lines, Exit.UNAVAILABLE if failed else Exit.DONE)
