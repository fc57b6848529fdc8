"""A sealed run as the files of a bundle."""

from collections.abc import Iterator

from evalledger_api.operations.ledger import Caller
from evalledger_api.operations.log import workflow_document
from evalledger_ingestion.store import log
from evalledger_kernel.archive import Member, name_in
from evalledger_kernel.content import named_content, run_owner
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.history import run_control_stream, run_stream
from evalledger_schemas.bundle import (
    ARTIFACTS_FOLDER,
    CHECKPOINT_FILE,
    CONTEXT_FILE,
    EVENTS_FILE,
    MANIFEST_FILE,
    PROOF_SUFFIX,
    PROOFS_FOLDER,
    WORKFLOW_FILE,
    Manifest,
    Presence,
)
from evalledger_schemas.views import RunView


def export_bundle(caller: Caller, run: RunView, proofs: bool) -> Iterator[Member]:
    """The chain binds each event to the next, so only each signer's last event needs a proof."""
    ledger, team, stream = caller.ledger, caller.team, run_stream(run.run_id)
    yield Member.of(WORKFLOW_FILE, workflow_document(caller, run.workflow))
    with ledger.database.transaction() as sql:
        size = log.stream_bytes(sql, team, stream)
    yield Member(EVENTS_FILE, size, (line + b"\n" for line in log.stream_lines(ledger.database, team, stream)))

    artifacts: dict[str, Presence] = {}
    last_signed: dict[str, tuple[str, int]] = {}
    for entry in log.stream_entries(ledger.database, team, stream):
        event = read_admitted(entry.line)
        last_signed[event.header.signer] = event.hash, entry.position - 1
        names = list(dict.fromkeys(name for name in named_content(event.body) if name not in artifacts))
        for name, found in zip(names, ledger.content.find(team, run_owner(run.run_id), names), strict=True):
            artifacts[name] = "erased" if found.presence == "erased" else "present"
            if artifacts[name] == "present":
                yield Member(name_in(ARTIFACTS_FOLDER, name), found.size, found.segments)

    if context := list(log.stream_entries(ledger.database, team, run_control_stream(run.run_id))):
        yield Member.of(CONTEXT_FILE, b"".join(entry.line + b"\n" for entry in context))
        last_signed[CONTEXT_FILE] = read_admitted(context[-1].line).hash, context[-1].position - 1
    if proofs:
        checkpoint = ledger.checkpointer.reach(team)
        yield Member.of(CHECKPOINT_FILE, checkpoint.note.encode())
        for name, index in last_signed.values():
            proof = ledger.checkpointer.inclusion(team, index, checkpoint)
            yield Member.of(name_in(PROOFS_FOLDER, name) + PROOF_SUFFIX, proof.text.encode())
    manifest = Manifest(format=1, team=team, run=run.run_id, workflow=run.workflow, artifacts=artifacts)
    yield Member.of(MANIFEST_FILE, manifest.model_dump_json(indent=1).encode() + b"\n")
