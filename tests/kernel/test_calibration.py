"""Which labelled answers count towards an evaluator's agreement with people, and how a decision lists them."""

from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from evalledger_kernel.events.work import baseline_in, calibration_in, passes_in, without_calibration
from evalledger_kernel.gate.calibration import count_agreement, read_grades, read_labels
from evalledger_kernel.gate.kappa import Confusion, kappa_interval
from evalledger_kernel.gate.pass_scores import LabelledPass
from evalledger_schemas.events import StreamHead
from evalledger_schemas.governance import LabelRecorded
from evalledger_schemas.passes import EvaluatorVersion, ExecutionEnded, PassCompleted, PassPlanned, Scale, Stage
from evalledger_schemas.policy import Policy

DIGEST = "sha256:" + "0" * 64
RUN, OTHER_RUN, FIRST, SECOND = (letter * 32 for letter in "abcd")
SCALE = Scale(name="polite", min="0", max="1", pass_at="1", pass_at_most="1")
JUDGE = EvaluatorVersion(
    evaluator_id="polite", version=1, digest=DIGEST, kind="judge", score=SCALE, resource=None, schema_hash=None,
    protected=False,
)  # fmt: skip
ENDINGS = {"+": ("scored", "1"), "-": ("scored", "0"), "E": ("errored", None), "N": ("not_applicable", None)}


def events(bodies, run=RUN):
    return [SimpleNamespace(body=body, header=SimpleNamespace(run=run), head=None) for body in bodies]


def grading(marks, evaluator=JUDGE, sample=None, status="completed"):
    stage = Stage(evaluator=evaluator, role="judge", evidence_from="generation")
    yield PassPlanned(stages=[stage], rows=len(marks), sample=sample, carried_from=None)
    for row, (state, value) in enumerate(map(ENDINGS.get, marks)):
        yield ExecutionEnded(
            row=row, stage=0, state=state, code=None, value=value, result=DIGEST, evidence=None, carried=None
        )
    yield PassCompleted(status=status)


def labelling(marks, by=FIRST, scale=SCALE):
    return [
        LabelRecorded(row=row, score=scale, value=ENDINGS[mark][1], comment=None, by=by[:16])
        for row, mark in enumerate(marks)
    ]


def labelled(marks, labels, run=RUN, name=FIRST, evaluator=JUDGE):
    return LabelledPass(
        run, name, read_grades(run, events(grading(marks, evaluator), run)), read_labels(events(labels))
    )


def test_an_answer_counts_once_by_its_first_grade():
    labels = labelling("++-")
    passes = [labelled("-E+", labels), labelled("++-", labels, name=SECOND), labelled("+", labelling("+"), OTHER_RUN)]
    counts = count_agreement(JUDGE, [*passes, labelled("++-", labels, name=RUN)])
    assert (counts.table, len(counts.passes)) == (Confusion(2, 1, 1, 0), 3)


def test_a_replaced_label_does_not_count_and_a_disputed_answer_fails():
    counts = count_agreement(JUDGE, [labelled("++", labelling("--") + labelling("++") + labelling("-", SECOND))])
    assert (counts.table, counts.disputed) == (Confusion(1, 0, 1, 0), 1)


def test_labels_on_another_scale_are_left_out():
    labels = labelling("++", scale=SCALE.model_copy(update={"max": "5"})) + labelling("-", SECOND)
    counts = count_agreement(JUDGE, [labelled("--", labels)])
    assert (counts.table, counts.other_scale, counts.disputed) == (Confusion(0, 0, 0, 1), 1, 0)


def test_another_versions_grades_do_not_count():
    other = labelled("+-", labelling("+-"), evaluator=JUDGE.model_copy(update={"version": 2}))
    assert count_agreement(JUDGE, [other]).table == Confusion()


def test_answers_that_the_evaluator_did_not_grade_cannot_help_it():
    counts = count_agreement(JUDGE, [labelled("+-" * 20 + "EN" * 10, labelling("+-" * 30))])
    assert counts.table == Confusion(20, 0, 0, 20)
    assert counts.bounds == (kappa_interval(Confusion(20, 10, 10, 20))[0], 1)


def test_only_a_whole_completed_grading_pass_of_the_labelled_run_is_read():
    assert read_grades(RUN, events(grading("+", sample=[5]))) is None
    assert read_grades(RUN, events(grading("+", status="cancelled"))) is None
    assert read_grades(RUN, events(grading("+"))[:-1]) is None
    assert read_grades(OTHER_RUN, events(grading("+"))) is None


def test_a_calibration_is_neither_a_baseline_nor_the_runs_own_grading_pass():
    streams = [f"run/{RUN}", f"pass/{FIRST}", f"control/labels/{OTHER_RUN}", f"pass/{SECOND}"]
    inputs = [StreamHead(stream=stream, seq=1, hash=DIGEST) for stream in streams]
    assert (baseline_in(inputs, RUN), passes_in(inputs)) == (None, {RUN: FIRST})
    assert (without_calibration(inputs), calibration_in(inputs)) == (inputs[:2], [tuple(inputs[2:])])


@pytest.mark.parametrize("least", ["0", "1"])
def test_a_minimum_that_chance_meets_or_that_nothing_can_is_refused(least):
    with pytest.raises(ValidationError, match="above 0 and under 1"):
        Policy.model_validate({"rules": [{"agreement": {"score": "polite", "minKappa": least}}]})


def test_a_policy_names_a_limited_number_of_grading_passes():
    def rule(numbers):
        return {"agreement": {"score": "polite", "minKappa": "0.6", "calibration": [f"{one:032x}" for one in numbers]}}

    Policy.model_validate({"rules": [rule(range(50)), rule([0])]})
    with pytest.raises(ValidationError, match="50 grading passes in all"):
        Policy.model_validate({"rules": [rule(range(50)), rule([50])]})
