"""Finds what in a team's log refers to a workflow version, a policy or a run's content."""

from collections.abc import Iterator

from evalledger_ingestion.control.writer import ControlWriter
from evalledger_ingestion.store import log
from evalledger_kernel.content import named_content, named_evidence, run_owner
from evalledger_kernel.events.envelope import read_admitted
from evalledger_kernel.events.lifecycle import RunState, run_control_stream, run_stream
from evalledger_kernel.governance.gates import GATES, LABELS, GateState
from evalledger_kernel.governance.proposals import PROPOSALS, ProposalState
from evalledger_schemas.events import Body
from evalledger_schemas.governance import LabelRecorded, Proposed
from evalledger_schemas.rows import ImportedFiles


def _streams_under(writer: ControlWriter, prefix: str) -> list[str]:
    return [prefix + name for name in writer.names_under(prefix)]


def _bodies(writer: ControlWriter, names: list[str]) -> Iterator[Body]:
    for stream in names:
        for line in log.stream_lines(writer.database, writer.team, stream):
            yield read_admitted(line).body


def ever_proposed(writer: ControlWriter) -> set[str]:
    """Returns the workflow versions and policies of every proposal, including those from before an edit."""
    changes = (body.change for body in _bodies(writer, _streams_under(writer, PROPOSALS)) if isinstance(body, Proposed))
    return {name for change in changes for name in (change.workflow, change.policy) if name}


def reasons_of(writer: ControlWriter, proposal: str) -> set[str]:
    """Returns the digests of a proposal's reasons, including those from before an edit."""
    bodies = _bodies(writer, [PROPOSALS + proposal])
    return {body.reason for body in bodies if isinstance(body, Proposed) and body.reason}


def governed_workflows(writer: ControlWriter) -> set[str]:
    """Returns the versions that are a gate's active suite, or that a proposal may yet make so."""
    names = [*_streams_under(writer, GATES), *_streams_under(writer, PROPOSALS)]
    found: set[str | None] = set()
    for state in writer.history(names).states.values():
        if isinstance(state, GateState) and state.suite:
            found.add(state.workflow)
        elif isinstance(state, ProposalState) and state.phase not in ("active", "revoked"):
            found.add(state.change.workflow)
    return {name for name in found if name}


def open_managed_runs(writer: ControlWriter) -> dict[str, str]:
    """Returns, for each version that has one, a run that is queued or that a worker has."""
    query = """
        SELECT state::json ->> 'workflow' AS workflow, right(stream, 32) AS run FROM evalledger.streams
        WHERE team = %s AND open_for_host IS NOT NULL AND requested_at IS NOT NULL AND starts_with(stream, 'run/')
    """
    return {row["workflow"]: row["run"] for row in writer.database.rows(query, [writer.team])}


def has_unerased_managed_run(writer: ControlWriter, workflow: str) -> bool:
    """Says whether a requested run of this workflow version still has its content."""
    query = """
        SELECT FROM evalledger.streams
        WHERE team = %s AND requested_at IS NOT NULL AND starts_with(stream, 'run/')
          AND state::json ->> 'workflow' = %s AND strpos(state, '"erased":true') = 0
        LIMIT 1
    """
    return bool(writer.database.execute(query, [writer.team, workflow]))


def is_in_a_stream(writer: ControlWriter, definition: str) -> bool:
    """Says whether the state of any run, decision, proposal or gate has this digest."""
    query = "SELECT FROM evalledger.streams WHERE team = %s AND strpos(state, %s) > 0 LIMIT 1"
    return bool(writer.database.execute(query, [writer.team, definition]))


def content_of_run(writer: ControlWriter, run: str, state: RunState) -> Iterator[str]:
    """Yields the digests that the run's events name, and those of the files that its import was requested with."""
    for body in _bodies(writer, [run_control_stream(run), run_stream(run)]):
        yield from named_content(body)
    if state.request and state.request.inputs:
        (listing,) = writer.content.find(writer.team, run_owner(run), [state.request.inputs])
        if listing.presence == "present":
            yield from ImportedFiles.model_validate_json(b"".join(listing.segments)).results


def evidence_of_run(writer: ControlWriter, run: str) -> Iterator[str]:
    """Yields the digests of the protected documents that the run, its grading passes and its labels name."""
    query = """
        SELECT stream FROM evalledger.streams WHERE team = %s AND starts_with(stream, 'pass/') AND strpos(state, %s) > 0
    """
    passes = writer.database.column(query, [writer.team, run])
    for body in _bodies(writer, [run_stream(run), LABELS + run, *passes]):
        yield from named_evidence(body)
        if isinstance(body, LabelRecorded) and body.comment:
            yield body.comment
