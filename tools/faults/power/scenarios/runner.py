"""Scenarios for what a worker or a remote runner relies on after a restart.

A worker has no journal of its own, since each of its steps is an event in the ledger. It keeps installed runtimes. A
remote runner also keeps nonces, the attempts that it began, and their results.
"""

from contextlib import closing
from pathlib import Path

from evalledger._home import Home
from evalledger_host.attempts.interface import AttemptResult
from evalledger_host.files import hash_file
from evalledger_host.remote_runner.protocol import write_result
from evalledger_host.remote_runner.store import RunnerStore
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.runtime_cache import cached_install
from evalledger_host.sandbox.failures import AttemptFailure
from evalledger_kernel.canonical import digest
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.remote import AttemptRequest
from faults.power.scenario import Acknowledged, Folders, Scenario, ViolationError, acknowledge, require

_REQUEST = AttemptRequest(
    team="default",
    runner=f"SHA256:{'A' * 43}",
    run="1" * 32,
    attempt=1,
    workflow=digest(b"workflow"),
    nonce="2" * 32,
    idempotency_key="3" * 32,
    expires=1,
    cancel=False,
)
_MODULE = b"print('installed')\n" * 100


def _open_store(folder: Path) -> closing[RunnerStore]:
    return closing(RunnerStore(Home(home=folder / "home").runner_memory))


def _answer_request(folders: Folders) -> None:
    with _open_store(folders.watched) as store:
        store.use_nonce(_REQUEST)
        acknowledge("nonce")
        store.begin(_REQUEST)
        acknowledge("begun")
        failed = AttemptResult.failed(AttemptFailure("runner_error", "runner_fault", "it failed"))
        result = write_result(store.result_file(_REQUEST), failed, [])
        store.finish(_REQUEST, result)
        acknowledge("result", result)


def _check_memory(left: Path, acknowledged: Acknowledged, _: Folders) -> None:
    with _open_store(left) as store:
        is_begun, result = store.find(_REQUEST)
        require(is_begun or "begun" not in acknowledged, "the attempt could be made twice")
        require(result == acknowledged.get("result", result), "the result is forgotten")
        if result:
            kept = hash_file(store.result_file(_REQUEST), "the result", 1 << 20)
            require(kept.digest == result, "the result is half written")
        try:
            store.use_nonce(_REQUEST)
        except RefusedError:
            return
        if "nonce" in acknowledged:
            raise ViolationError("the request could be replayed")


def _install(folder: Path) -> dict[str, str]:
    """Writes a package as an installer does, with no sync."""
    (folder / "package").mkdir(parents=True)
    (folder / "package" / "module.py").write_bytes(_MODULE)
    return {"package": "1"}


def _runtime(folder: Path) -> Path:
    return cached_install(Installer(folder / "cache", print), ["python"], ["package"], _install)[0]


def _install_runtime(folders: Folders) -> None:
    acknowledge("installed", _runtime(folders.watched).name)


def _check_runtime(left: Path, acknowledged: Acknowledged, _: Folders) -> None:
    listings = list(left.glob("cache/runtimes/*/installed.json"))
    require(listings or not acknowledged, "the runtime is lost, and cannot be used offline")
    if listings:  # Otherwise the next run installs it again.
        require((_runtime(left) / "package" / "module.py").read_bytes() == _MODULE, "half a runtime is used")


MEMORY = Scenario(_answer_request, _check_memory)
RUNTIME_CACHE = Scenario(_install_runtime, _check_runtime)
