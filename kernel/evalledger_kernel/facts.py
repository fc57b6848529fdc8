"""Summarises a run's events in a record of fixed size, which the gate and the projections both read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from evalledger_kernel.cost import Spend, cost_of_call, cost_with_rows, sum_costs, unknown_cost, with_grading
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.work import baseline_in, calibration_in, id_of, passes_in, signed_verdict, work_stream
from evalledger_schemas.base import Document
from evalledger_schemas.control import (
    CancelRequested,
    ControlBody,
    RunAbandoned,
    RunAssigned,
    RunErased,
    RunRequested,
)
from evalledger_schemas.events import (
    AttemptEnded,
    AttemptStarted,
    CallFinished,
    GateDecided,
    MeasurementsProjected,
    Reason,
    ResultAccepted,
    RunnerAnswered,
    WorkflowCompleted,
    WorkflowValidated,
)
from evalledger_schemas.passes import DecisionRequested, PassPlanned, PassRequested, PassSelected, WorkAbandoned
from evalledger_schemas.rows import MAX_VARIANTS, Row
from evalledger_schemas.views import Cost, Counts, GateView, MeteredUsage, RunStatus, RunView, VariantCounts

# The rank of a row that passed and failed no score.
CLEAN_RANK = 2


def row_rank(row: Row) -> int:
    """Returns a row's rank when rows are listed worst first.

    It is 0 if the row did not pass, 1 if it passed but failed a score that does not decide it, and otherwise 2.
    """
    if row.outcome != "passed":
        return 0
    return 1 if any(score.passed is False for score in row.scores.values()) else CLEAN_RANK


def no_verdict(code: str, cause: str | None = None) -> GateView:
    """Returns an inconclusive verdict with this one reason."""
    reason = Reason(code=code, effect="inconclusive", rule=None, observed=cause, bound=None, cases=[])
    return GateView(verdict="inconclusive", reasons=[reason])


class LatestDecision(Document):
    """The decision that gives a run its current verdict. `id` is None if that is the run's own decision."""

    id: str | None
    policy: str
    pass_id: str | None
    baseline: str | None
    gate: GateView
    calibration_runs: list[str] = Field(default=[])


class RunFacts(Document):
    """A summary of a run's events so far.

    `position` and `last_signed`, each host's last position, are known only in a log. `later_signed` is the same for
    grading passes and decisions after the seal, which cannot taint the run's own verdict. `awaited` is the decision
    that was last requested, until it is made or abandoned.
    """

    team: str
    run: str
    workflow: str
    host: str | None
    started_at: str
    opened: WorkflowValidated
    started: AttemptStarted | None = None
    ended: AttemptEnded | None = None
    accepted: ResultAccepted | None = None
    outcomes: dict[str, int] = Field(default={})
    variants: dict[str, VariantCounts] = Field(default={})
    row_cost: Cost | None = None
    call_cost: Cost | None = None
    metered: MeteredUsage | None = None
    remote_runner: str | None = None
    decided: LatestDecision | None = None
    own_decision_time: str | None = None
    awaited: str | None = None
    sealed: bool = False
    abandoned: RunAbandoned | None = None
    request: RunRequested | None = None
    cancel_requested: bool = False
    erased: bool = False
    position: int | None = None
    last_signed: dict[str, int] = Field(default={})
    later_signed: dict[str, int] = Field(default={})
    grading: Spend = Field(default_factory=Spend)
    selected_pass: str | None = None

    @property
    def baseline(self) -> str | None:
        return self.decided.baseline if self.decided else None

    @property
    def calibration_runs(self) -> list[str]:
        return self.decided.calibration_runs if self.decided else []

    @property
    def planned(self) -> int | None:
        return self.accepted.planned if self.accepted else self.opened.expect_cases

    @property
    def rows(self) -> int:
        return sum(self.outcomes.values())

    @property
    def status(self) -> RunStatus:
        if self.abandoned:
            return "abandoned"
        if self.host is None:
            return "queued"
        return self.ended.status if self.ended and self.decided else "running"

    @property
    def counts(self) -> Counts:
        count = Counter(self.outcomes)
        return Counts(
            planned=self.planned,
            passed=count["passed"],
            failed=count["failed"],
            errored=count["errored"],
            unscored=count["unscored"],
            missing=None if self.planned is None else max(0, self.planned - self.rows),
        )

    @property
    def cost(self) -> Cost:
        """The cost of making the run's answers. It is partial if a row is missing or an attempt broke off.

        The framework reports the same calls that the gateway metered, so its figures count only where the gateway
        priced none. Without a sandbox, a suite can call past the gateway.
        """
        whole = (
            self.ended is not None
            and (self.ended.status, self.ended.attempt) == ("succeeded", 1)
            and self.accepted is not None
            and self.rows >= max(self.accepted.rows, self.planned or 0)
        )
        known = self.row_cost or unknown_cost()
        if self.call_cost:
            is_priced = self.call_cost.coverage != "unknown"
            known = self.call_cost if is_priced else known
            whole = whole and is_priced and self.started is not None and self.started.isolation == "sandbox"
        return sum_costs([known] if whole else [known, unknown_cost()])

    @property
    def total_cost(self) -> Cost:
        """The cost of making the run's answers and of grading them."""
        return with_grading(self.cost, self.grading)

    def is_tainted(self, keys: Keyring | None, with_later: bool = False) -> bool:
        """Returns whether a revoked key signed the run or, `with_later`, any later grading pass or decision of it."""
        signed = [*self.last_signed.items(), *(self.later_signed.items() if with_later else ())]
        return keys is not None and any(keys.distrusts(host, position - 1) for host, position in signed)

    def trusted_verdict(
        self, signed: GateView, is_later: bool, baseline: "RunFacts | None", keys: Keyring | None
    ) -> GateView:
        """Returns a decision's verdict as it counts now: as signed, unless a key that it rests on has been revoked."""
        if self.is_tainted(keys, with_later=is_later):
            return no_verdict("tainted")
        if baseline and baseline.is_tainted(keys, with_later=True):
            return no_verdict("baseline_tainted")
        return signed

    def current_verdict(
        self, baseline: "RunFacts | None", keys: Keyring | None, calibration: Sequence["RunFacts"]
    ) -> GateView:
        """Returns the run's one verdict: that of its latest decision, once the run is sealed."""
        if not (self.sealed and self.decided):
            cause = self.abandoned.cause if self.abandoned else None
            signed = no_verdict("run_abandoned" if self.abandoned else "run_not_sealed", cause)
            return self.trusted_verdict(signed, False, None, keys)
        if any(one.is_tainted(keys, with_later=True) for one in calibration):
            return no_verdict("calibration_tainted")
        signed = no_verdict("not_decided") if self.awaited else self.decided.gate
        return self.trusted_verdict(signed, self.decided.id is not None, baseline, keys)

    def view(
        self,
        cost: Cost,
        keys: Keyring | None = None,
        baseline: "RunFacts | None" = None,
        calibration: Sequence["RunFacts"] = (),
    ) -> RunView:
        """Returns the run as readers see it.

        `keys` are its log's. `baseline` and `calibration` are the other runs that its latest decision read.
        """
        decided = self.decided
        variants = sorted(self.variants.values(), key=lambda counts: counts.row)
        ending = self.abandoned or self.ended
        return RunView(
            run_id=self.run,
            team=self.team,
            name=self.opened.name,
            framework=self.opened.framework,
            workflow=self.workflow,
            suite=self.opened.suite,
            subject=self.opened.subject,
            policy=decided.policy if decided else self.opened.policy,
            host=self.host,
            started_at=self.started_at,
            sealed=self.sealed,
            status=self.status,
            cause=ending.cause if ending else None,
            origin=self.opened.origin,
            source=self.opened.source,
            isolation=self.started.isolation if self.started else None,
            counts=self.counts,
            cost=cost,
            gate=self.current_verdict(baseline, keys, calibration),
            attempts=self.started.attempt if self.started else 0,
            managed=self.request is not None,
            requested_by=self.request.by if self.request else None,
            parent=self.request.parent if self.request else None,
            cancel_requested=self.cancel_requested,
            tainted=self.is_tainted(keys),
            erased=self.erased,
            position=self.position,
            subject_mode=self.started.subject_mode if self.started else None,
            remote_runner=self.remote_runner,
            metered=self.metered,
            baseline=self.baseline,
            selected_pass=self.selected_pass,
            decided_pass=decided.pass_id if decided else None,
            decision=decided.id if decided else None,
            deciding=self.awaited is not None,
            variants=variants if len(variants) > 1 else [],
        )


def _first_facts(event: Event) -> RunFacts:
    header, body = event.header, event.body
    assert header.run
    assert header.workflow
    assert isinstance(body, WorkflowValidated | RunRequested)
    return RunFacts(
        team=header.team,
        run=header.run,
        workflow=header.workflow,
        host=None if isinstance(body, RunRequested) else header.signer,
        started_at=header.time,
        opened=body.opening if isinstance(body, RunRequested) else body,
        request=body if isinstance(body, RunRequested) else None,
    )


def _after_call(facts: RunFacts, call: CallFinished) -> dict[str, Any]:
    before = facts.metered or MeteredUsage()
    earlier = [facts.call_cost] if facts.call_cost else []
    metered = MeteredUsage(
        calls=before.calls + 1,
        input_tokens=before.input_tokens + (call.input_tokens or 0),
        output_tokens=before.output_tokens + (call.output_tokens or 0),
    )
    return {
        "metered": metered,
        "call_cost": sum_costs([*earlier, cost_of_call(call.cost_usd, bool(call.cost_partial))]),
    }


def _after_rows(facts: RunFacts, rows: Sequence[Row]) -> dict[str, Any]:
    outcomes = dict(facts.outcomes)
    variants = dict(facts.variants)
    first_rows: dict[str, int] = {}
    counted: Counter[tuple[str, str]] = Counter()
    for row in rows:
        first_rows[row.variant] = min(row.index, first_rows.get(row.variant, row.index))
        counted[row.variant, row.outcome] += 1
    for (variant, outcome), count in counted.items():
        outcomes[outcome] = outcomes.get(outcome, 0) + count
        if variant in variants or len(variants) < MAX_VARIANTS:
            before = variants.get(variant) or VariantCounts(variant=variant, row=first_rows[variant])
            first_row = min(before.row, first_rows[variant])
            variants[variant] = before.model_copy(update={"row": first_row, outcome: getattr(before, outcome) + count})
    return {"outcomes": outcomes, "variants": variants, "row_cost": cost_with_rows(facts.row_cost, rows)}


def _after_decision(facts: RunFacts, stream: str, body: GateDecided) -> dict[str, Any]:
    decided = LatestDecision(
        id=id_of(stream) if work_stream(stream) else None,
        policy=body.policy,
        pass_id=passes_in(body.inputs).get(facts.run),
        baseline=baseline_in(body.inputs, facts.run),
        gate=signed_verdict(body),
        calibration_runs=[id_of(labels.stream) for labels, _ in calibration_in(body.inputs)],
    )
    return {"decided": decided, "awaited": None if facts.awaited == decided.id else facts.awaited}


def _after_work(facts: RunFacts, event: Event) -> dict[str, Any]:
    match event.body:
        case PassPlanned(sample=None) | PassRequested(plan=PassPlanned(sample=None)):
            return {"selected_pass": facts.selected_pass or id_of(event.header.stream)}
        case DecisionRequested():
            return {"awaited": id_of(event.header.stream)}
        case WorkAbandoned() if id_of(event.header.stream) == facts.awaited:
            return {"awaited": None}
    return {"grading": facts.grading.after(event.body)}


def merge_measurements(events: Sequence[Event]) -> Event:
    """Merges a stream's consecutive measurements into one event, which gives the same facts far sooner."""
    if len(events) == 1:
        return events[0]
    rows = [row for event in events if isinstance(event.body, MeasurementsProjected) for row in event.body.rows]
    return replace(events[-1], body=MeasurementsProjected.model_construct(rows=rows))


def apply_event(facts: RunFacts | None, event: Event, position: int | None = None) -> RunFacts:
    """Returns a run's facts after one more event. It refuses nothing, since the lifecycle has checked the event."""
    facts = facts or _first_facts(event)
    changes: dict[str, Any] = {}
    match event.body:
        case MeasurementsProjected(rows=rows):
            changes = _after_rows(facts, rows)
        case GateDecided():
            changes = _after_decision(facts, event.header.stream, event.body)
            changes["own_decision_time"] = facts.own_decision_time or event.header.time
        case _ if work_stream(event.header.stream):
            changes = _after_work(facts, event)
        case PassSelected(pass_id=chosen):
            changes = {"selected_pass": chosen}
        case AttemptStarted():
            changes = {"started": event.body, "ended": None, "remote_runner": None}
        case CallFinished():
            changes = _after_call(facts, event.body)
        case RunnerAnswered(runner=runner):
            changes = {"remote_runner": runner}
        case AttemptEnded():
            changes = {"ended": event.body}
        case ResultAccepted():
            changes = {"accepted": event.body}
        case WorkflowCompleted():
            changes = {"sealed": True}
        case RunAssigned(host=host):
            changes = {"host": host}
        case RunAbandoned():
            changes = {"abandoned": event.body}
        case CancelRequested():
            changes = {"cancel_requested": True}
        case RunErased():
            changes = {"erased": True}
    if position is not None:
        changes["position"] = position
        if not isinstance(event.body, ControlBody):
            field = "later_signed" if facts.sealed else "last_signed"
            changes[field] = getattr(facts, field) | {event.header.signer: position}
    return facts.model_copy(update=changes)
