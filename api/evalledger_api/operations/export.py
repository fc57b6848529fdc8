"""Exports a sealed run, with its grading passes and later decisions, as the files of a bundle."""

from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import takewhile

from evalledger_api.operations.gates import GatesHandler
from evalledger_api.operations.handler import stored_definition
from evalledger_api.operations.ledger import ApiCaller
from evalledger_ingestion.store import log
from evalledger_kernel.archive import ArchiveMember, archive_name
from evalledger_kernel.content import named_content, run_owner
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.lifecycle import control_stream, run_stream
from evalledger_kernel.events.work import DecisionState
from evalledger_kernel.governance.gates import GATES
from evalledger_kernel.paging import all_items
from evalledger_projections import decisions, work
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    CHECKPOINT_FILE,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    POLICIES_FOLDER,
    PROOF_SUFFIX,
    PROOFS_FOLDER,
    WORKFLOW_FILE,
    Manifest,
    Presence,
)
from evalledger_schemas.control import ControlBody
from evalledger_schemas.views import RunView


def _entries(caller: ApiCaller, streams: Sequence[str], end: int) -> Iterator[log.LogLine]:
    """Yields the events of these streams up to position `end`, in the log's order."""
    merged = merge(*(log.stream_entries(caller.ledger.database, caller.team, stream) for stream in streams))
    return takewhile(lambda entry: entry.position <= end, merged)


def export_bundle(caller: ApiCaller, run: RunView, proofs: bool) -> Iterator[ArchiveMember]:
    """Yields each file of the run's bundle, in format 1, whose answers can be sent as they are read.

    The hash chain binds each event to the next, so only each signer's last event in each stream needs a proof.
    """
    ledger, team, end = caller.ledger, caller.team, run.position or 0
    yield ArchiveMember.of(WORKFLOW_FILE, stored_definition(caller, run.workflow))
    with ledger.database.transaction() as sql:
        later = work.of_run(sql, team, run.run_id, "", before=end + 1)
        streams = [run_stream(run.run_id), *(one.stream for one in later)]
        size = log.stream_bytes(sql, team, streams, end)
        made = [one.body for one in decisions.of_runs(sql, team, [run.run_id]) if one.position <= end]
        read = {head.stream for body in made for head in body.inputs if not head.stream.startswith(GATES)}
        context = [*map(control_stream, streams), *sorted(read.difference(streams))]
        context_size = log.stream_bytes(sql, team, context, end)
    yield ArchiveMember(EVENTS_FILE, size, (entry.line + b"\n" for entry in _entries(caller, streams, end)))
    if context_size:
        yield ArchiveMember(
            CONTEXT_FILE, context_size, (entry.line + b"\n" for entry in _entries(caller, context, end))
        )
    for policy in sorted({one.state.policy for one in later if isinstance(one.state, DecisionState)}):
        yield ArchiveMember.of(archive_name(POLICIES_FOLDER, policy), stored_definition(caller, policy))

    artifacts: dict[str, Presence] = {}
    last_signed: dict[tuple[str, str | None], tuple[str, int]] = {}
    for entry in _entries(caller, [*streams, *context], end):
        event = read_admitted(entry.line)
        signer = None if isinstance(event.body, ControlBody) else event.header.signer
        last_signed[event.header.stream, signer] = event.hash, entry.position - 1
        if event.header.stream != streams[0]:
            continue
        names = [name for name in dict.fromkeys(named_content(event.body)) if name not in artifacts]
        if names:
            for name, found in zip(names, ledger.content.find(team, run_owner(run.run_id), names), strict=True):
                artifacts[name] = "erased" if found.presence == "erased" else "present"
                if artifacts[name] == "present":
                    yield ArchiveMember(archive_name(ARTIFACTS_FOLDER, name), found.size, found.segments)

    if proofs:
        checkpoint = ledger.checkpointer.catch_up(team)
        yield ArchiveMember.of(CHECKPOINT_FILE, checkpoint.note.encode())
        for name, index in last_signed.values():
            proof = ledger.checkpointer.inclusion(team, index, checkpoint)
            yield ArchiveMember.of(archive_name(PROOFS_FOLDER, name) + PROOF_SUFFIX, proof.text.encode())
    governed = [one.gate for one in all_items(GatesHandler(caller).page, limit=MAX_PAGE_ITEMS) if one.governed]
    manifest = Manifest(
        format=1, team=team, run=run.run_id, workflow=run.workflow, governed_gates=governed, artifacts=artifacts
    )
    yield ArchiveMember.of(MANIFEST_FILE, manifest.model_dump_json(indent=1).encode() + b"\n")
