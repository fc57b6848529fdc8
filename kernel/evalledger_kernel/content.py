"""Names the owners under which content is stored, and works out what is erased together.

Erasing one owner's content never touches another's.
"""

from collections.abc import Mapping

from evalledger_schemas.control import RunRequested
from evalledger_schemas.events import ArtifactCommitted, Body, MeasurementsProjected
from evalledger_schemas.evidence import AnswerLink, OtlpSpan, ProtectedDocument, Span, SpanReference, TelemetryScore
from evalledger_schemas.passes import EnrichmentPublished, ExecutionEnded, PaidCallFinished
from evalledger_schemas.retention import EvidenceLinked, RowLink

# The files of uploaded suites. They are apart from workflow documents, which an auditor may read.
SUITE_FILES = "definition/files"
# Evaluators and tool rules, which are kept apart for the same reason.
TEAM_DOCUMENTS = "definition/grading"
FOREIGN_SPANS = "spans/otlp"
# Stands in for a run's id, for scores that belong to no run.
TELEMETRY = "telemetry"


def run_owner(run: str) -> str:
    return f"run/{run}"


def evidence_owner(run: str) -> str:
    """Returns the owner of a run's saved calls, frozen evidence and judgments. No route serves these by digest."""
    return f"evidence/{run}"


def spans_owner(run: str) -> str:
    return f"spans/{run}"


def texts_owner(run: str) -> str:
    """Returns the owner of the long texts that a run's own content shares. No route serves these by digest."""
    return f"texts/{run}"


def owners_of(run: str) -> list[str]:
    """Returns every owner that has content of this run. Its shared texts go with the objects that have them."""
    return [run_owner(run), evidence_owner(run), spans_owner(run)]


def definition_owner(digest: str) -> str:
    """Returns the owner of a workflow version or a policy. Replays need it, so it is kept once an event names it."""
    return f"definition/{digest}"


def proposal_owner(proposal: str) -> str:
    """Returns the owner of a proposal's reasons. They are apart from definitions, which an auditor may read."""
    return f"proposal/{proposal}"


def named_content(body: Body) -> list[str]:
    """Returns the digests of the run's own content that an event names."""
    if isinstance(body, ArtifactCommitted):
        return [body.digest]
    if isinstance(body, MeasurementsProjected):
        return [row.answer for row in body.rows]
    if isinstance(body, RunRequested) and body.inputs:
        return [body.inputs]
    return []


def named_evidence(body: Body) -> list[str]:
    """Returns the digests of the run's evidence that an event names."""
    if isinstance(body, EvidenceLinked):
        return [one.link for one in body.links]
    if isinstance(body, PaidCallFinished | EnrichmentPublished | ExecutionEnded):
        digests = [getattr(body, field, None) for field in ("result", "evidence")]
        return [digest for digest in digests if digest]
    return []


def span_key(trace: str, span: str) -> str:
    return f"{trace}/{span}"


def answer_key(run: str, row: int) -> str:
    return f"{run}/row-{row}"


def reason_key(digest: str) -> str:
    """Returns the lineage key of a proposal's reason."""
    return f"reason/{digest.removeprefix('sha256:')}"


def file_key(digest: str) -> str:
    """Names the erasure of one file of a suite, which happens once."""
    return f"file/{digest.removeprefix('sha256:')}"


def suite_key(erasure: str) -> str:
    """Names one erasure of a workflow version's files. They can be uploaded again, so each has an id of its own."""
    return f"suite/{erasure}"


def lineage_of(document: ProtectedDocument, run: str | None) -> list[str]:
    """Returns the keys of the traces, spans and answers that a document was made from. Erasing any erases it."""
    spans: list[SpanReference | Span | OtlpSpan] = [*document.dependencies]
    if isinstance(document, Span | OtlpSpan):
        spans.append(document)
    keys = {key for span in spans for key in (span.trace_id, span_key(span.trace_id, span.span_id))}
    if isinstance(document, AnswerLink):
        keys.update(document.traces)
    if isinstance(document, TelemetryScore) and document.trace_id:
        keys.add(document.trace_id)
        if document.span_id:
            keys.add(span_key(document.trace_id, document.span_id))
    if run and document.row is not None:
        keys.add(answer_key(run, document.row))
    return sorted(keys)


def traces_to_erase(row: int, links: Mapping[int, RowLink], captured: set[str]) -> set[str]:
    """Returns every trace of the run, except those of linked answers that cannot quote this one.

    `links` ties rows to their traces, of which a row's own is the last. `captured` has all of the run's traces.
    """
    linked = {trace for link in links.values() for trace in link.traces}
    if row in links:
        *earlier, last = links[row].traces
        earlier_turns = {trace for link in links.values() if link.traces[-1] in earlier for trace in link.traces}
        own = (set(earlier) - earlier_turns) | {last}
    else:
        own = linked - {link.traces[-1] for link in links.values()}
    unrelated = {trace for link in links.values() if own.isdisjoint(link.traces) for trace in link.traces}
    return (captured | linked) - unrelated
