"""The decisions behind control commands: which events a request gives, and which requests are refused."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from evalledger_kernel.canonical import digest
from evalledger_kernel.commands import grading, keys, principals, proposals, runs, uploads
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_kernel.events.lifecycle import RunState
from evalledger_kernel.events.work import DecisionState, PassState, WorkState
from evalledger_kernel.governance.proposals import ProposalState, digest_of
from evalledger_kernel.grading.result_reuse import check_carry_over
from evalledger_kernel.grading.scores import scale_of
from evalledger_schemas.access import NewPrincipal, Principal
from evalledger_schemas.config import HostConfig, TeamSettings
from evalledger_schemas.control import (
    CancelRequested,
    HostEnrolledBy,
    HostRetired,
    HostRevoked,
    RunAbandoned,
    RunErased,
    RunRequested,
)
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.evaluators import GradingPlan, PlannedStage, ScoreDefinition
from evalledger_schemas.governance import Activated, GateChanged, GovernanceRules, Revoked
from evalledger_schemas.grading import AllowanceChange, DecisionRequest, GradingSettings
from evalledger_schemas.passes import (
    AllowanceSet,
    EvaluatorVersion,
    IdentitySet,
    PassPlanned,
    PassSelected,
    RegisteredTool,
    WorkAbandoned,
    WorkCancelRequested,
)
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import Approval, StepRequest
from evalledger_schemas.retention import EvidenceLinked, RowLink
from tests.kernel.governing import (
    BASELINE_RUN,
    COMPARING,
    CONTROL,
    GATE,
    OTHER_RUN,
    OTHER_SUITE,
    POLICY,
    PROPOSAL,
    RUN,
    SUITE,
    activated,
    baseline,
    change,
    gate,
    promoted,
)
from tests.support.streams import ALL_PASS, HOST, TIME, artifact

DIGEST = digest(b"anything")
HOST_ID = key_id(HOST.public_key)
NEW_KEY = Signer(b"n" * 32).public_key
KEYS = Keyring(control_key=CONTROL.public_key, hosts=Keyring.of_hosts([HOST.public_key], "ci").hosts)
PASS = "a" * 32
TOOL = "tool:shop/lookup"
SETTINGS = GradingSettings(
    tools={TOOL: RegisteredTool(schema_hash=DIGEST, classification="data", fee_usd=None)}, allowance=[TOOL]
)
CHANGE = change(policy=POLICY)
REQUEST = "e" * 32


@contextmanager
def refused_with(code, words=None):
    with pytest.raises(LedgerError, match=words) as raised:
        yield
    assert raised.value.code == code


def kinds(bodies):
    return [type(body) for body in bodies]


def run_state(**fields):
    return RunState(**{"host": HOST_ID, "workflow": DIGEST} | fields)


def work_state(**fields):
    return WorkState(**{"run": RUN, "workflow": DIGEST, "started_at": TIME, "requested": True} | fields)


def pass_state(phase="completed", sample=None):
    return PassState.model_construct(phase=phase, plan=PassPlanned.model_construct(sample=sample))


def version(name, score, kind="assertion", resource=None, schema_hash=None):
    return EvaluatorVersion(
        evaluator_id=name,
        version=1,
        digest=DIGEST,
        kind=kind,
        score=scale_of(ScoreDefinition(name=score, type="boolean")),
        resource=resource,
        schema_hash=schema_hash,
        protected=False,
    )


def validator(schema_hash=DIGEST):
    return version("lookup", "found", "tool_validator", TOOL, schema_hash)


def plan(enrichment=None, judges=()):
    return GradingPlan(
        enrichment=enrichment and PlannedStage(evaluator_id=enrichment, version=1),
        judges=[PlannedStage(evaluator_id=name, version=1) for name in judges],
    )


def member(kind):
    return Principal(id="owner-id", name="ada", kind=kind, owner=None, roles=[], removed=False)


def approval(mark, expires_at):
    return Approval(id=mark * 32, by=None, party="operator", expires_at=expires_at)


def step(name, chosen=None, **fields):
    state = ProposalState(change=CHANGE, digest=digest_of(CHANGE), by=None, made_at=TIME, authors=[], base=0, **fields)
    asked = StepRequest(digest=state.digest, approvals=chosen)
    command = proposals.StepCommand(PROPOSAL, GATE, name, asked, REQUEST, None)
    return proposals.take_step(state, GovernanceRules(), command, TIME)


def test_a_new_key_is_enrolled():
    assert keys.enrol(KEYS, NEW_KEY, "ci", None) == [HostEnrolledBy(public_key=NEW_KEY, scope="ci", by=None)]


def test_enrolling_an_active_key_at_its_scope_changes_nothing():
    assert keys.enrol(KEYS, HOST.public_key, "ci", None) == []


@pytest.mark.parametrize("public_key", [HOST.public_key, CONTROL.public_key])
def test_a_known_key_is_never_enrolled_as_something_else(public_key):
    with refused_with("already_exists"):
        keys.enrol(KEYS, public_key, "managed", None)


def test_an_unknown_host_cannot_be_retired():
    with refused_with("host_not_found"):
        keys.retire(KEYS, key_id(NEW_KEY), None)


def test_a_replacement_takes_the_old_keys_scope_and_retires_it():
    assert keys.replace_host(KEYS, HOST_ID, NEW_KEY, None) == [
        HostEnrolledBy(public_key=NEW_KEY, scope="ci", by=None),
        HostRetired(host=HOST_ID, by=None),
    ]


def test_a_key_cannot_replace_itself():
    with refused_with("invalid_key"):
        keys.replace_host(KEYS, HOST_ID, HOST.public_key, None)


def test_a_revocation_may_start_at_the_logs_end_and_no_later():
    assert keys.revoke(KEYS, HOST_ID, 5, 5, None) == [HostRevoked(host=HOST_ID, distrusted_from=5, by=None)]
    with refused_with("out_of_range"):
        keys.revoke(KEYS, HOST_ID, 6, 5, None)


def test_an_agents_owner_is_resolved_to_an_id():
    new = NewPrincipal(name="bot", kind="agent", roles=["viewer"], owner="ada")
    assert principals.owner_of(new, {"ada": member("person")}.get) == "owner-id"


@pytest.mark.parametrize(
    ("kind", "owner", "words"),
    [("agent", None, "needs an owner"), ("person", "ada", "only an agent"), ("agent", "ada", "a person or a service")],
)
def test_only_an_agent_has_an_owner_who_is_never_an_agent(kind, owner, words):
    new = NewPrincipal(name="bot", kind=kind, roles=["viewer"], owner=owner)
    with refused_with("invalid_request", words):
        principals.owner_of(new, {"ada": member("agent")}.get)


def test_another_finished_run_can_be_the_baseline():
    runs.check_baseline(run_state(phase="sealed"), OTHER_RUN, Policy.model_validate(COMPARING), RUN)


@pytest.mark.parametrize(
    ("state", "baseline", "policy", "code"),
    [
        (run_state(phase="sealed"), OTHER_RUN, ALL_PASS, "usage"),
        (None, OTHER_RUN, COMPARING, "run_not_found"),
        (run_state(phase="abandoned"), OTHER_RUN, COMPARING, "not_sealed"),
        (run_state(phase="sealed"), RUN, COMPARING, "not_sealed"),
    ],
)
def test_an_unfit_baseline_is_refused(state, baseline, policy, code):
    with refused_with(code):
        runs.check_baseline(state, baseline, Policy.model_validate(policy), RUN)


def test_cancelling_closes_a_run_only_if_no_host_has_it():
    assert kinds(runs.cancel(run_state(host=None), RUN, None)) == [CancelRequested, RunAbandoned]
    assert kinds(runs.cancel(run_state(), RUN, None)) == [CancelRequested]


def test_an_ended_run_cannot_be_cancelled_unless_it_already_was():
    assert runs.cancel(run_state(phase="sealed", cancel_requested=True), RUN, None) == []
    with refused_with("run_closed"):
        runs.cancel(run_state(phase="sealed"), RUN, None)


def test_cancelling_closes_work_only_if_no_host_has_it():
    assert kinds(runs.cancel_work(work_state(), f"pass/{PASS}", None)) == [WorkCancelRequested, WorkAbandoned]
    assert kinds(runs.cancel_work(work_state(host=HOST_ID), f"pass/{PASS}", None)) == [WorkCancelRequested]


@pytest.mark.parametrize(("fields", "code"), [({"phase": "completed"}, "pass_closed"), ({"requested": False}, "usage")])
def test_an_ended_or_pinned_grading_pass_cannot_be_cancelled(fields, code):
    with refused_with(code):
        runs.cancel_work(work_state(**fields), f"pass/{PASS}", None)


def test_a_closed_run_is_erased_once():
    assert runs.erase(run_state(phase="sealed"), RUN, None) == [RunErased(by=None)]
    assert runs.erase(run_state(phase="sealed", erased=True), RUN, None) == []


@pytest.mark.parametrize("state", [run_state(), run_state(phase="sealed", open_work=1)])
def test_a_run_with_anything_under_way_cannot_be_erased(state):
    with refused_with("run_open"):
        runs.erase(state, RUN, None)


def test_a_completed_grading_pass_is_selected_once():
    selected = runs.select_pass(run_state(phase="sealed"), RUN, pass_state(), PASS, None)
    assert selected == [PassSelected(pass_id=PASS, by=None)]
    assert runs.select_pass(run_state(phase="sealed", selected=PASS), RUN, pass_state(), PASS, None) == []


@pytest.mark.parametrize("chosen", [None, pass_state("open"), pass_state("cancelled"), pass_state(sample=[0])])
def test_an_incomplete_grading_pass_cannot_be_selected(chosen):
    with refused_with("not_selectable"):
        runs.select_pass(run_state(phase="sealed"), RUN, chosen, PASS, None)


def test_an_unfinished_run_cannot_select_a_grading_pass():
    with refused_with("not_sealed"):
        runs.select_pass(run_state(), RUN, pass_state(), PASS, None)


@pytest.mark.parametrize(
    ("fields", "is_attended", "cause"),
    [
        ({"requested": True, "cancelled": True}, False, "cancelled"),
        ({"requested": True, "seconds": runs.UNCLAIMED_SECONDS}, False, None),
        ({"requested": True, "seconds": runs.UNCLAIMED_SECONDS + 1}, False, "not_claimed"),
        ({"seconds": runs.SILENT_HOST_SECONDS}, False, None),
        ({"seconds": runs.SILENT_HOST_SECONDS + 1}, False, "host_lost"),
        ({"seconds": runs.SILENT_HOST_SECONDS + 1}, True, None),
        ({"host": "local"}, False, "host_lost"),
        ({"host": "local", "had_lease": True}, False, None),
        ({"host": "local", "resumable": True}, False, None),
        ({"host": "local", "resumable": True, "cancelled": True}, False, "host_lost"),
        ({"resumable": True, "seconds": runs.UNCLAIMED_SECONDS}, False, "host_lost"),
    ],
)
def test_idle_work_is_abandoned_only_when_no_host_will_finish_it(fields, is_attended, cause):
    idle = runs.IdleWork(f"run/{RUN}", "other", 0, requested=False, had_lease=False, cancelled=False, resumable=False)
    assert runs.abandonment_cause(idle._replace(**fields), "local", is_attended) == cause


def test_a_plans_enrichment_comes_before_its_judges():
    stages = grading.stages_of(plan("lookup", ["tone"]), [validator(), version("tone", "polite")])
    assert [(stage.evaluator.evaluator_id, stage.role) for stage in stages] == [
        ("lookup", "enrichment"),
        ("tone", "judge"),
    ]


def test_only_a_tool_validator_can_enrich():
    with refused_with("invalid_plan", "cannot enrich"):
        grading.stages_of(plan("tone"), [version("tone", "polite")])


def test_two_stages_cannot_give_the_same_score():
    with refused_with("invalid_plan", "two evaluators"):
        grading.stages_of(plan(judges=["one", "two"]), [version("one", "polite"), version("two", "polite")])


def test_the_identity_gains_what_is_saved_and_loses_what_is_unusable():
    settings = SETTINGS.model_copy(update={"identity": ["model:gone"]})
    assert grading.update_identity(settings, [validator()], None) == [IdentitySet(resources=[TOOL], by=None)]


def test_the_identity_keeps_what_earlier_evaluators_call():
    assert grading.update_identity(SETTINGS.model_copy(update={"identity": [TOOL]}), [], None) == []


def test_a_configuration_gives_only_the_first_allowance():
    config = HostConfig(teams={"default": TeamSettings(allowed_tools=[])})
    assert AllowanceSet in kinds(grading.record_config(GradingSettings(), config, "default"))
    assert AllowanceSet not in kinds(grading.record_config(SETTINGS, config, "default"))


def test_an_allowed_tool_can_be_withdrawn_after_it_is_unregistered():
    withdrawn = grading.change_allowance(GradingSettings(allowance=[TOOL]), AllowanceChange(withdraw=[TOOL]), None)
    assert withdrawn == [AllowanceSet(tools=[], by=None)]


def test_an_unregistered_tool_cannot_be_allowed():
    with refused_with("tool_not_found"):
        grading.change_allowance(GradingSettings(), AllowanceChange(allow=[TOOL]), None)


@pytest.mark.parametrize(
    ("approvals", "chosen", "named"),
    [
        ([approval("a", TIME), approval("b", "9999")], None, "b"),
        ([approval("a", TIME)], None, "a"),
        ([approval("a", TIME), approval("b", "9999")], ["a" * 32], "a"),
    ],
    ids=["the unexpired", "the expired if there is no other", "those asked for"],
)
def test_a_publication_names_its_approvals(approvals, chosen, named):
    (published,) = step("publish", chosen, approvals=approvals)
    assert published.approvals == [named * 32]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("review", {"reviewed_by": [None]}),
        ("approve", {"approvals": [approval("e", TIME)]}),
        ("publish", {"published_as": REQUEST, "approvals": [approval("a", TIME)]}),
        ("activate", {"phase": "active"}),
        ("revoke", {"phase": "revoked"}),
    ],
)
def test_a_repeated_step_changes_nothing(name, fields):
    assert step(name, **fields) == []


@pytest.mark.parametrize(
    ("name", "was_active", "events"),
    [
        ("activate", False, [Activated, GateChanged]),
        ("revoke", True, [Revoked, GateChanged]),
        ("revoke", False, [Revoked]),
    ],
)
def test_a_gate_changes_only_when_a_proposal_starts_or_stops_being_active(name, was_active, events):
    assert kinds(step(name, was_active=was_active)) == events


def test_an_artifact_must_have_been_uploaded_with_its_size():
    body = artifact()
    uploads.check_content(body, {body.digest: body.size})
    with refused_with("artifact_missing", "has not been uploaded"):
        uploads.check_content(body, {})
    with refused_with("artifact_missing", "another size"):
        uploads.check_content(body, {body.digest: body.size + 1})


def test_evidence_must_have_been_uploaded():
    body = EvidenceLinked(attempt=1, links=[RowLink(row=0, traces=["1" * 32], link=DIGEST)])
    uploads.check_evidence(body, {DIGEST})
    with refused_with("artifact_missing", "as this run's evidence"):
        uploads.check_evidence(body, set())


def view(**fields):
    """Returns a stand-in for the view of a run or a grading pass that ended well."""
    ended = {"run_id": RUN, "status": "succeeded", "cause": None, "sealed": True, "closed": True}
    return SimpleNamespace(**ended | {"tainted": False, "cancel_requested": False, "sample": None} | fields)


@pytest.mark.parametrize(
    "holder", [None, run_state(host="another"), run_state(phase="sealed"), work_state(host=HOST_ID, phase="completed")]
)
def test_a_host_holds_only_what_is_open_and_assigned_to_it(holder):
    runs.require_held(run_state(), "a stream", HOST_ID)
    with refused_with("wrong_host"):
        runs.require_held(holder, "a stream", HOST_ID)


@pytest.mark.parametrize(
    ("state", "work", "rules", "readable"),
    [
        (run_state(phase="measured"), None, COMPARING, [OTHER_RUN, BASELINE_RUN]),
        (run_state(phase="measured", baseline=OTHER_RUN), None, COMPARING, [OTHER_RUN]),
        (
            run_state(phase="stopped").model_copy(update={"request": RunRequested.model_construct()}),
            None,
            COMPARING,
            [BASELINE_RUN],
        ),
        (run_state(baseline=OTHER_RUN), DecisionState.model_construct(baseline=None), COMPARING, [BASELINE_RUN]),
        (run_state(), DecisionState.model_construct(baseline=OTHER_RUN), COMPARING, [OTHER_RUN]),
        (run_state(phase="measured"), pass_state(), COMPARING, []),
        (run_state(phase="measured"), None, ALL_PASS, []),
        (run_state(), None, COMPARING, []),
    ],
)
def test_a_host_reads_only_a_baseline_that_its_decision_may_have(state, work, rules, readable):
    states = {RUN: run_state(), OTHER_RUN: run_state(phase="sealed"), BASELINE_RUN: run_state(phase="sealed")}
    terms = (state, work, Policy.model_validate(rules), lambda name: gate(promoted()).now, states.get)
    assert [other for other in [*states, "unknown"] if runs.may_read_as_baseline(other, *terms)] == readable


@pytest.mark.parametrize(
    ("fields", "is_reusable"),
    [
        ({}, True),
        ({"status": "failed"}, True),
        ({"cause": "host_lost", "closed": False}, True),
        ({"cause": "host_lost"}, False),
        ({"cause": "reader_version"}, False),
        ({"status": "abandoned"}, False),
        ({"tainted": True}, False),
        ({"cancel_requested": True}, False),
    ],
)
def test_an_import_is_reused_only_if_its_files_decide_how_it_ends(fields, is_reusable):
    assert runs.is_reusable_import(view(**fields)) == is_reusable


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, BASELINE_RUN),
        ({"policy": Policy.model_validate(COMPARING)}, BASELINE_RUN),
        ({"baseline": OTHER_RUN}, OTHER_RUN),
        ({"reuse": True}, None),
        ({"policy": Policy.model_validate(COMPARING | {"name": "another"})}, None),
        ({"policy": Policy.model_validate(ALL_PASS)}, None),
    ],
)
def test_deciding_again_keeps_the_baseline_under_the_same_gate(fields, kept):
    last = Policy.model_validate(COMPARING)
    assert runs.decision_terms(DecisionRequest(**fields), last, BASELINE_RUN) == (fields.get("policy", last), kept)


@pytest.mark.parametrize("fields", [{"tainted": True}, {"sealed": False}, {"status": "failed"}])
def test_only_a_sound_run_is_proposed_as_a_baseline(fields):
    proposals.check_baseline_run(view())
    with refused_with("not_sealed"):
        proposals.check_baseline_run(view(**fields))


def test_a_proposed_baseline_is_of_the_proposed_suite_or_else_the_active_one():
    active = gate(activated(suite=OTHER_SUITE)).now
    proposals.check_baseline_suite(baseline(), None, None)
    proposals.check_baseline_suite(baseline(), SUITE, active)
    for proposed, state in ((None, active), (OTHER_SUITE, None)):
        with refused_with("invalid_request"):
            proposals.check_baseline_suite(baseline(), proposed, state)


@pytest.mark.parametrize("fields", [{"run_id": OTHER_RUN}, {"sample": [0]}, {"tainted": True}, {"closed": False}])
def test_only_a_whole_sound_grading_pass_of_the_run_is_carried_over(fields):
    check_carry_over(view(), RUN)
    with refused_with("invalid_plan"):
        check_carry_over(view(**fields), RUN)
