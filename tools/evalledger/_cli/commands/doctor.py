"""`doctor`: tries each thing that a run depends on."""

import secrets
import shutil
import stat
from collections.abc import Callable

from evalledger._backend.connect import open_backend
from evalledger._cli.outcome import Exit, Line, Outcome, as_ledger_error
from evalledger._local.home import Home
from evalledger_host.runners.node_runtime import find_node
from evalledger_host.sandbox.bubblewrap import find_bubblewrap
from evalledger_host.sandbox.stops import UnsupportedError
from evalledger_host.scratch import scratch_folder
from evalledger_kernel.errors import LedgerError, UnavailableError

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}

Finding = tuple[str, str]


def _home(home: Home) -> Finding:
    home.create()
    with scratch_folder(home.work):
        free = shutil.disk_usage(home.home).free >> 20
    return "ok" if free >= 1024 else "warning", f"{home.home}, with {free:,} MiB free"


def _cache(home: Home) -> Finding:
    with scratch_folder(home.cache / "probe"):
        return (
            "ok",
            f"{home.cache}; frameworks installed: {len(list(home.cache.glob('runtimes/*/installed.json')))}",
        )


def _key(home: Home) -> Finding:
    key_id = home.host_signer().key_id
    if stat.S_IMODE(home.host_key.stat().st_mode) & 0o077:
        return "warning", f"others can read {home.host_key}; run chmod 600 on it"
    return "ok", f"{key_id}; verifiers need {home.public_host_key}"


def _database(home: Home) -> Finding:
    from evalledger._local.ledger import open_ledger
    from evalledger_ingestion.store import log

    with open_ledger(home, writing=True) as local, (database := local.ledger.database).transaction() as sql:
        size = log.size(sql, home.team)
        durable = sql.execute("SELECT current_setting('fsync') = 'on' AS durable").fetchall()[0]["durable"]
    found = f"{'external' if home.database_url else 'embedded'} PostgreSQL {database.server_version}"
    if not durable:
        return "warning", f"{found} has fsync off, so a power cut can lose acknowledged events"
    return "ok", f"{found}; team {home.team} has {size:,} events"


def _bucket(home: Home) -> Finding:
    from evalledger._local.ledger import open_bucket

    bucket, probe = open_bucket(home.content_url or ""), secrets.token_hex(16)
    bucket.put(name := f"probes/{probe}", [probe.encode()])
    try:
        works = bucket.has(name) and list(bucket.get(name, len(probe))) == [probe.encode()]
    finally:
        bucket.remove(name)
    if not works or bucket.has(name):
        return "failed", f"{home.content_url} does not show a write or a deletion at once"
    if (keeps := bucket.keeps_versions()) is not False:
        versions = "keeps old versions" if keeps else "does not say whether it keeps old versions"
        return "warning", f"{home.content_url} {versions}; an erased object's ciphertext stays until they expire"
    return "ok", f"{home.content_url} can be written, listed, read and deleted from"


def _server(home: Home) -> Finding:
    with open_backend(home) as backend:
        me = backend.api.team.me()
        found = f"{home.server} knows you as {me.principal.name if me.principal else ''} of team {me.team}"
        try:
            return "ok", f"{found}, and your key as a {backend.dispatch().scope()} host"
        except LedgerError as error:
            return "warning", f"{found}; `run` needs --managed, since {error.message}"


def _sandbox(home: Home) -> Finding:
    try:
        return "ok", f"{find_bubblewrap().program} works"
    except UnavailableError as error:
        return "warning", f"{error.message}; until then only workflows with `sandbox: preferred` run"


def _config(home: Home) -> Finding:
    authority = home.authority(personal=True)
    if not authority.path.exists():
        return "ok", f"none at {authority.path}, so only well-known providers' keys are granted"
    return "ok", f"{authority.path}, for teams: {', '.join(authority.config.teams) or 'none'}"


def _node(home: Home) -> Finding:
    try:
        node = find_node()
    except UnsupportedError:
        return "ok", "none; only Promptfoo suites need it"
    return "ok", f"{node.program}, {node.version}"


_CHECKS: dict[str, Callable[[Home], Finding]] = {
    "home": _home,
    "cache": _cache,
    "key": _key,
    "bucket": _bucket,
    "database": _database,
    "server": _server,
    "sandbox": _sandbox,
    "config": _config,
    "node": _node,
}


def doctor() -> Outcome:
    home, checks = Home.from_environment(), []
    unused = {"database", "bucket"} if home.server else {"server"} if home.content_url else {"server", "bucket"}
    for name, check in _CHECKS.items():
        if name in unused:
            continue
        try:
            status, message = check(home)
        except (LedgerError, OSError) as error:
            status, message = "failed", as_ledger_error(error).message
        checks.append({"name": name, "status": status, "message": message})
    lines: list[Line] = [
        [(f"{check['status']:<9}", _STYLES[check["status"]]), f"{check['name']:<10}{check['message']}"]
        for check in checks
    ]
    failed = any(check["status"] == "failed" for check in checks)
    return Outcome({"checks": checks}, lines, Exit.UNAVAILABLE if failed else Exit.DONE)
