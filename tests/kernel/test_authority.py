"""A decision is authoritative only if it was made exactly as its governed gate requires."""

from dataclasses import replace

import pytest

from evalledger_kernel.governance.authority import check_authority
from evalledger_schemas.passes import EvaluatorVersion, PassPlanned, Scale, Stage
from tests.kernel.governing import (
    BASELINE_RUN,
    COMPARING,
    OTHER_ENTRY,
    OTHER_POLICY,
    OTHER_RUN,
    OTHER_SUITE,
    POLICY,
    RUN,
    SUITE,
    activated,
    baseline,
    compared_with,
    decision,
    find_workflow,
    gate,
    governed,
    promoted,
    revoked,
    with_body,
)
from tests.support.streams import ALL_PASS, OTHER_DIGEST


def authority(decided, *events, labels=0):
    return check_authority(decided, gate(*events).now, lambda stream: labels, find_workflow)


def test_a_decision_that_meets_every_requirement_is_authoritative():
    found = authority(decision(), governed())
    assert (found.governed, found.authoritative, found.doubts) == (True, True, [])


def test_no_decision_is_authoritative_under_an_ungoverned_gate():
    found = authority(decision(), promoted())
    assert (found.governed, found.authoritative, found.doubts) == (False, False, [])


@pytest.mark.parametrize(
    ("later", "doubt"),
    [
        (activated(policy=OTHER_POLICY), "policy_not_active"),
        (revoked(policy=POLICY), "policy_not_active"),
        (activated(suite=OTHER_SUITE), "suite_not_active"),
        (activated(suite=SUITE, workflow=OTHER_ENTRY), "subject_not_approved"),
    ],
)
def test_a_decision_under_anything_but_what_is_active_is_advisory(later, doubt):
    found = authority(decision(), governed(), later)
    assert (found.authoritative, found.doubts) == (False, [doubt])


def test_a_decision_of_an_earlier_method_is_not_held_to_the_approved_subject():
    assert authority(with_body(decision(), method=1), governed(workflow=OTHER_ENTRY)).authoritative


@pytest.mark.parametrize(("run", "doubts"), [(BASELINE_RUN, []), (OTHER_RUN, ["baseline_not_promoted"])])
def test_a_comparison_must_be_with_the_promoted_baseline(run, doubts):
    assert authority(compared_with(run, decision(COMPARING)), governed(COMPARING, baseline=baseline())).doubts == doubts


@pytest.mark.parametrize(("run", "doubts"), [(BASELINE_RUN, []), (RUN, ["baseline_not_promoted"])])
def test_only_the_baseline_itself_may_go_without_a_comparison(run, doubts):
    assert authority(decision(COMPARING, run=run), governed(COMPARING, baseline=baseline())).doubts == doubts


def test_a_grading_pass_that_the_suite_does_not_pin_is_advisory():
    scale = Scale(name="s", min="0", max="1", pass_at="1", pass_at_most="1")
    evaluator = EvaluatorVersion(
        evaluator_id="e",
        version=1,
        digest=OTHER_DIGEST,
        kind="assertion",
        score=scale,
        resource=None,
        schema_hash=None,
        protected=False,
    )
    stage = Stage(evaluator=evaluator, role="judge", evidence_from="generation")
    plan = PassPlanned(stages=[stage], rows=1, sample=None, carried_from=None)
    assert authority(replace(decision(), plan=plan), governed()).doubts == ["plan_not_followed"]


@pytest.mark.parametrize(("reads_labels", "doubts"), [(True, ["labels_not_current"]), (False, [])])
def test_an_unread_label_matters_only_if_the_policy_reads_labels(reads_labels, doubts):
    policy = ALL_PASS | {"preferHumanLabels": reads_labels}
    assert authority(decision(policy), governed(policy), labels=1).doubts == doubts


@pytest.mark.parametrize("attempt", [{"scope": "ci"}, {"isolation": "none"}])
def test_by_default_a_managed_host_must_use_a_sandbox(attempt):
    assert authority(decision(**attempt), governed()).doubts == ["provenance_not_allowed"]


@pytest.mark.parametrize(("isolation", "doubts"), [("sandbox", []), ("none", ["provenance_not_allowed"])])
def test_a_provenance_rule_replaces_only_the_defaults_that_it_mentions(isolation, doubts):
    policy = {"rules": [{"provenance": {"hosts": ["ci"]}}]}
    assert authority(decision(policy, scope="ci", isolation=isolation), governed(policy)).doubts == doubts
