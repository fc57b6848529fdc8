"""Scenarios for what the commands write out of a ledger: bundles, logs, trust files and the memory of an audit."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from evalledger._audit.auditor import audit
from evalledger._audit.sources import ExportSource
from evalledger._home import Home
from evalledger._local.verification import verify
from evalledger._verify.trust import trust_from_file
from evalledger_schemas.errors import LedgerError
from faults.power.disk import Tree, read_tree
from faults.power.scenario import Acknowledged, Folders, Scenario, acknowledge, require
from faults.power.scenarios.commands import evalledger, import_run

_EXPORTED = "exported"


def _source(folders: Folders) -> Home:
    return Home(home=folders.shared / "home")


def _make_source(folders: Folders) -> None:
    """Makes the ledger that is exported from, unless another scenario has."""
    if not _source(folders).home.exists():
        import_run(_source(folders).home, folders.shared)


def _export(name: str, options: list[str], folders: Folders) -> None:
    evalledger(_source(folders).home, "export", *options, "--out", folders.watched / "new" / name)
    acknowledge(_EXPORTED)


def _content(path: Path) -> bytes | Tree:
    """Returns a file's bytes, or what a folder holds besides the draft that it was written in."""
    if path.is_file():
        return path.read_bytes()
    return {name: content for name, content in read_tree(path).items() if not name.startswith(".evalledger-")}


def _check_export(
    name: str, accept: Callable[[Path, Folders], None], left: Path, acknowledged: Acknowledged, folders: Folders
) -> None:
    """Requires that an acknowledged export is accepted, and that an accepted one is whole."""
    path = left / "new" / name
    try:
        accept(path, folders)
    except LedgerError as error:
        require(_EXPORTED not in acknowledged, f"the export is lost: {error.message}")
    else:
        require(_content(path) == _content(folders.watched / "new" / name), "a half-written export is accepted")


def _verify(path: Path, folders: Folders) -> None:
    verify(path, trust=_source(folders).trust_file)


def _audit(path: Path, _: Folders) -> None:
    audit(Home(home=path.with_name("auditor")), ExportSource(path), None, reset=False)


def bundle(name: str) -> Scenario:
    """Returns the scenario of exporting a run to a folder or a ZIP file with this name."""
    return Scenario(partial(_export, name, []), partial(_check_export, name, _verify), _make_source)


def _export_log_to_audit(folders: Folders) -> None:
    _make_source(folders)
    evalledger(_source(folders).home, "export", "--log", "--out", folders.watched.with_name("log"))


def _trust_files(folder: Path) -> dict[str, list[Path]]:
    return {
        "trust file": list(folder.glob("new/trust.json")),
        "audit": list(Home(home=folder / "auditor").audits.glob("*.json")),
    }


def _write_trust(folders: Folders) -> None:
    evalledger(_source(folders).home, "trust", "export", "--out", folders.watched / "new" / "trust.json")
    acknowledge("trust file")
    evalledger(folders.watched / "auditor", "audit", folders.watched.with_name("log"))
    acknowledge("audit")


def _check_trust(left: Path, acknowledged: Acknowledged, folders: Folders) -> None:
    for name, paths in _trust_files(left).items():
        require(paths or name not in acknowledged, f"the {name} is lost")
        for path in paths:
            finished = trust_from_file(folders.watched / path.relative_to(left))
            require(trust_from_file(path).checkpoint == finished.checkpoint, f"the {name} has changed")


LOG = Scenario(partial(_export, "log", ["--log"]), partial(_check_export, "log", _audit), _make_source)
TRUST = Scenario(_write_trust, _check_trust, _export_log_to_audit)
