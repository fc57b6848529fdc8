"""The scenario for a whole home: its keys and its embedded database are made, and a run is imported and erased."""

from pathlib import Path

from evalledger._home import Home
from evalledger._local.verification import verify
from evalledger_ingestion.embedded.server import embedded_postgres
from faults.power.scenario import Acknowledged, Folders, Scenario, acknowledge, require
from faults.power.scenarios.commands import evalledger, import_run


def _home(folder: Path) -> Home:
    return Home(home=folder / "new" / "home")


def _import_and_erase(folders: Folders) -> None:
    home = _home(folders.watched)
    # Held open, as by another command, so that the server's shutdown does not sync what a command left unsynced.
    with embedded_postgres(home.postgres):
        run = import_run(home.home, folders.shared)
        acknowledge("run", run)
        evalledger(home.home, "erase", run, "--yes")
        acknowledge("erased")


def _check(left: Path, acknowledged: Acknowledged, folders: Folders) -> None:
    home = _home(left)
    with embedded_postgres(home.postgres):
        if "erased" in acknowledged:
            require(evalledger(home.home, "show", acknowledged["run"])["erased"], "the erasure is undone")
        elif "run" in acknowledged:
            evalledger(home.home, "export", acknowledged["run"], "--out", left / "bundle")
            run = verify(left / "bundle", trust=home.trust_file).run
            require(run.gate and run.gate.verdict == "pass", "the run has lost its verdict")
        else:
            import_run(home.home, folders.shared)
        evalledger(home.home, "audit")


LEDGER = Scenario(_import_and_erase, _check, is_large=True)
