"""The scenario for the key files of a new home."""

from collections.abc import Iterator
from pathlib import Path

from evalledger._home import Home
from evalledger._local.keys import KeyFolder
from evalledger_host.keyfiles import read_public_key
from faults.power.scenario import Acknowledged, Folders, Scenario, acknowledge, require


def _keys(folder: Path) -> Iterator[tuple[str, str]]:
    """Loads each of a home's keys, or makes it, in the order in which a first command does."""
    home = Home(home=folder / "new" / "home")
    home.create()
    ledger_keys = KeyFolder(home.keys)
    yield "content", ledger_keys.content_key().hex()
    yield "host", home.host_signer().public_key
    yield "public half", read_public_key(home.public_host_key)
    yield "control", ledger_keys.signer("control").public_key


def _make(folders: Folders) -> None:
    for name, key in _keys(folders.watched):
        acknowledge(name, key)


def _check(left: Path, acknowledged: Acknowledged, _: Folders) -> None:
    found = dict(_keys(left))  # It raises for a damaged key, and for one that other files show to be lost.
    require(found["host"] == found["public half"], "the host's public key is not that of its private key")
    for name, key in acknowledged.items():
        require(found[name] == key, f"the {name} key is lost")


KEYS = Scenario(_make, _check)
