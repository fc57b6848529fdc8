"""Compares an evaluator's grades with people's labels, for the `agreement` rule and for `evaluator agreement`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.events.envelope import Event
from evalledger_kernel.events.work import calibration_in, id_of
from evalledger_kernel.gate.kappa import Confusion, kappa, kappa_interval
from evalledger_kernel.gate.pass_scores import NOT_APPLICABLE, LabelledPass, Labels, PassScores
from evalledger_kernel.gate.reasons import observed_text
from evalledger_kernel.gate.run_data import RunData
from evalledger_kernel.gate.statistics import wilson
from evalledger_schemas.agreement import AgreementRate, CalibrationPass, ConfusionTable, EvaluatorAgreement
from evalledger_schemas.events import StreamHead
from evalledger_schemas.governance import LabelRecorded
from evalledger_schemas.passes import EvaluatorVersion, PassPlanned
from evalledger_schemas.policy import Policy


def calibration_passes(policy: Policy) -> list[str]:
    """Lists the grading passes that the policy's `agreement` rules name, each once."""
    return list(dict.fromkeys(name for rule in policy.rules if rule.agreement for name in rule.agreement.calibration))


def read_labels(events: Iterable[Event]) -> Labels:
    """Reads a run's labels. A person's later label of a row replaces their earlier one."""
    labels: Labels = {}
    for event in events:
        if isinstance(body := event.body, LabelRecorded):
            labels.setdefault(body.score.name, {}).setdefault(body.row, {})[body.by] = body
    return labels


def read_grades(run: str, events: Iterable[Event]) -> PassScores | None:
    """Reads a grading pass. Returns None unless it is of this run, is no sample, and completed."""
    scores = PassScores()
    for event in events:
        if event.header.run != run or (isinstance(event.body, PassPlanned) and event.body.sample is not None):
            return None
        scores.follow(event)
    return scores if scores.is_completed else None


def read_calibration(
    data: RunData, heads: Sequence[StreamHead], events_of: Callable[[str], Iterable[Event]]
) -> list[StreamHead]:
    """Gives a graded run the calibration passes among a decision's inputs. Returns the heads of what it read.

    One that the policy does not name, or that is not a whole and completed grading pass, is left unread.
    """
    if data.graded is None:
        return []
    listed = {id_of(of_pass.stream): (of_labels, of_pass) for of_labels, of_pass in calibration_in(heads)}
    read: list[StreamHead] = []
    for name in filter(listed.__contains__, calibration_passes(data.policy)):
        of_labels, of_pass = listed[name]
        run = id_of(of_labels.stream)
        scores = read_grades(run, islice(events_of(of_pass.stream), of_pass.seq))
        labelling = list(islice(events_of(of_labels.stream), of_labels.seq))
        labels = read_labels(labelling)
        if scores and scores.head and labels:
            data.graded.calibration[name] = LabelledPass(run, name, scores, labels)
            read += [labelling[-1].head, scores.head]
    return read


@dataclass(frozen=True)
class AgreementCounts:
    """The labelled answers that one evaluator version was given. `passes` are those that had any not yet counted."""

    table: Confusion
    ungraded_passed: int
    ungraded_failed: int
    disputed: int
    other_scale: int
    passes: list[CalibrationPass]

    @property
    def bounds(self) -> tuple[Fraction, Fraction] | None:
        """The interval of kappa, widened to hold both if every ungraded answer had disagreed and if each had agreed."""
        passed, failed = self.ungraded_passed, self.ungraded_failed
        graded = kappa_interval(self.table)
        worst = kappa_interval(self.table.plus(Confusion(only_people_pass=passed, only_evaluator_passes=failed)))
        best = kappa_interval(self.table.plus(Confusion(both_pass=passed, both_fail=failed)))
        if not (graded and worst and best):
            return None
        return min(graded[0], worst[0]), max(graded[1], best[1])


def count_agreement(evaluator: EvaluatorVersion, passes: Iterable[LabelledPass]) -> AgreementCounts:
    """Counts each labelled answer once, by the first of these grading passes in which the evaluator gave it a value.

    Where people disagree, the failing label counts, as it does in a gate.
    """
    scale = evaluator.score
    people: dict[tuple[str, int], set[bool]] = {}
    grades: dict[tuple[str, int], bool] = {}
    counted = []
    for one in passes:
        values = one.scores.values_given_by(evaluator)
        known = len(people) + len(grades)
        for row, labels in one.labels.get(scale.name, {}).items():
            if row >= len(values):
                continue
            answer, value = (one.run, row), values[row]
            people.setdefault(answer, {scale.passes(label.value) for label in labels.values() if label.score == scale})
            if value is not None and value != NOT_APPLICABLE:
                grades.setdefault(answer, scale.passes(value))
        if len(people) + len(grades) > known:
            counted.append(CalibrationPass(run_id=one.run, pass_id=one.pass_id))
    pairs = Counter((all(verdicts), grades.get(answer)) for answer, verdicts in people.items() if verdicts)
    return AgreementCounts(
        table=Confusion(pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False]),
        ungraded_passed=pairs[True, None],
        ungraded_failed=pairs[False, None],
        disputed=sum(len(verdicts) > 1 for verdicts in people.values()),
        other_scale=len(people) - pairs.total(),
        passes=counted,
    )


def _rate(agreed: int, answers: int) -> AgreementRate:
    return AgreementRate(agreed=agreed, answers=answers, wilson95=wilson(agreed, answers) if answers else None)


def describe_agreement(
    evaluator: EvaluatorVersion, passes: Iterable[LabelledPass], tainted_runs: list[str]
) -> EvaluatorAgreement:
    """Returns an evaluator version's agreement with the labels of these grading passes' runs, as it is shown."""
    counts = count_agreement(evaluator, passes)
    table, bounds, interval = counts.table, counts.bounds, kappa_interval(counts.table)
    return EvaluatorAgreement(
        evaluator_id=evaluator.evaluator_id,
        version=evaluator.version,
        score=evaluator.score.name,
        table=ConfusionTable(**table._asdict()),
        where_people_pass=_rate(table.both_pass, table.people_pass),
        where_people_fail=_rate(table.both_fail, table.people_fail),
        kappa=observed_text(kappa(table)),
        kappa95=[decimal_text(end, places=12) for end in interval] if interval else None,
        shown_kappa=observed_text(bounds[0]) if bounds else None,
        disputed=counts.disputed,
        ungraded=counts.ungraded_passed + counts.ungraded_failed,
        other_scale=counts.other_scale,
        tainted_runs=tainted_runs,
        passes=counts.passes,
    )
