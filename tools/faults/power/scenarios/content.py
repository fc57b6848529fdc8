"""Scenarios for the blob store in a folder, and for the journal of erasures in it."""

from pathlib import Path

from evalledger_ingestion.content.blob_store import FolderBlobStore
from evalledger_ingestion.content.cipher import Cipher
from evalledger_ingestion.content.journal import ErasureJournal, JournalEntry
from faults.power.scenario import Acknowledged, Folders, Scenario, acknowledge, require

# Two share a folder, and each takes several writes.
_BLOBS = {name: [name.encode() * 3_000, b"end" * 4_000] for name in ("aa/kept", "aa/removed", "bb/kept")}
_REMOVED = "aa/removed"
_ENTRIES = {name: JournalEntry(lines=[name * 500], traces=[name]) for name in ("first", "second")}


def _store(folder: Path) -> FolderBlobStore:
    return FolderBlobStore(folder / "new" / "home" / "content")


def _write_blobs(folders: Folders) -> None:
    store = _store(folders.watched)
    for name, blocks in _BLOBS.items():
        store.put(name, blocks)
        acknowledge(name, "stored")
    store.put("bb/kept", _BLOBS["bb/kept"])  # Storing it again must not put the first copy at risk.
    acknowledge(_REMOVED, "being removed")
    store.remove(_REMOVED)
    acknowledge(_REMOVED, "removed")


def _check_blobs(left: Path, acknowledged: Acknowledged, _: Folders) -> None:
    store = _store(left)
    for name, blocks in _BLOBS.items():
        if store.has(name):
            require(acknowledged.get(name) != "removed", f"{name} is back after its removal")
            require(b"".join(store.get(name, 1 << 16)) == b"".join(blocks), f"{name} is half written")
        else:
            require(acknowledged.get(name) != "stored", f"{name} is lost")


def _journal(folder: Path) -> ErasureJournal:
    return ErasureJournal(_store(folder), Cipher(bytes(32)), "evalledger/default/0123")


def _write_journal(folders: Folders) -> None:
    journal = _journal(folders.watched)
    for name, entry in _ENTRIES.items():
        journal.write(name, entry)
        acknowledge(name)


def _check_journal(left: Path, acknowledged: Acknowledged, _: Folders) -> None:
    journal = _journal(left)
    require(journal.names() >= set(acknowledged), "an erasure is lost")
    for name in journal.names():  # An entry that cannot be read would stop the ledger.
        require(journal.read(name) == _ENTRIES[name], f"the entry {name} has changed")


BLOBS = Scenario(_write_blobs, _check_blobs)
JOURNAL = Scenario(_write_journal, _check_journal)
