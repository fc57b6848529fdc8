"""Says who caused an event and what it is about, which is what the log can be searched by."""

from collections.abc import Iterator

from evalledger_kernel.events.access import PRINCIPALS, ROLES, TOKENS
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.keys import key_id
from evalledger_kernel.events.work import DECISIONS, PASSES, id_of, passes_in
from evalledger_schemas import control, governance, passes, retention
from evalledger_schemas.events import Body, CallFinished, GateDecided, MeasurementsProjected
from evalledger_schemas.log_search import LEDGER, OPERATOR, ObjectType

Mention = tuple[ObjectType, str]

# The streams whose names end in the id of what they are about.
_STREAMS: dict[str, ObjectType] = {
    PASSES: "pass",
    f"control/{PASSES}": "pass",
    DECISIONS: "decision",
    f"control/{DECISIONS}": "decision",
    PRINCIPALS: "principal",
    ROLES: "role",
    TOKENS: "token",
}
# Nearly every event is one of these, so they skip the search of their bodies.
_NAME_NOTHING_MORE = {
    MeasurementsProjected,
    CallFinished,
    passes.PaidCallStarted,
    passes.PaidCallFinished,
    passes.ExecutionEnded,
}


def actor_of(event: Event) -> str:
    """Returns the host key that signed an event or, for one that the ledger signed, whoever asked for it."""
    if not isinstance(event.body, control.ControlBody):
        return event.header.signer
    return getattr(event.body, "by", LEDGER) or OPERATOR


def _in_body(body: Body, stream: str) -> Iterator[tuple[ObjectType, str | None]]:
    match body:
        case passes.PassPlanned(stages=stages) | passes.PassRequested(plan=passes.PassPlanned(stages=stages)):
            yield from (("evaluator", stage.evaluator.evaluator_id) for stage in stages)
        case GateDecided():
            yield from (("pass", graded) for graded in passes_in(body.inputs).values())
        case passes.PassSelected() | passes.DecisionRequested():
            yield "pass", body.pass_id
        case passes.EvaluatorSaved():
            yield "evaluator", body.evaluator.evaluator_id
        case control.HostEnrolled():
            yield "host", key_id(body.public_key)
        case control.HostRetired() | control.HostRevoked() | control.RunAssigned() | passes.WorkAssigned():
            yield "host", body.host
        case control.TokenIssued():
            yield "principal", body.principal
        case retention.ContentErased():
            yield "run", body.run
        case retention.EvidenceRead():
            yield from (("pass", body.pass_id), ("trace", body.trace))
        case governance.ScoreDefined():
            yield "score", body.score.name
        case governance.LabelRecorded():
            yield from (("run", id_of(stream)), ("score", body.score.name))
        case governance.BaselineChosen():
            yield "run", body.baseline
        case governance.BaselinePromoted():
            yield from (("gate", body.gate), ("run", body.baseline.run))
        case governance.GateChanged(change=change):
            yield from (("proposal", body.proposal), ("gate", change.gate))
            yield "run", change.baseline.run if change.baseline else None
        case governance.ProposalBody():
            yield from (("proposal", id_of(stream)), ("gate", body.gate))


def mentions_of(event: Event) -> list[Mention]:
    """Returns the kind and the id of each thing that an event is about."""
    header = event.header
    found: list[Mention] = [("run", header.run)] if header.run else []
    folder, _, own = header.stream.rpartition("/")
    if kind := _STREAMS.get(f"{folder}/"):
        found.append((kind, own))
    if type(event.body) not in _NAME_NOTHING_MORE:
        found += [(kind, name) for kind, name in _in_body(event.body, header.stream) if name]
    return list(dict.fromkeys(found))
