"""Makes the keys by which rows refer to cases and scores, whose names may be private, and prepares rows for display."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from unicodedata import normalize

from pydantic import ValidationError

from evalledger_kernel.canonical import digest
from evalledger_kernel.facts import CLEAN_RANK
from evalledger_kernel.tags import tag_fingerprint
from evalledger_schemas.api import RowView
from evalledger_schemas.errors import LedgerError
from evalledger_schemas.events import ArtifactCommitted
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Outcome, Row, SavedAnswer, Score
from evalledger_schemas.views import GateView, RunView

MAX_EXPLANATION_BYTES = 1 << 20
_LABELLED_VARIANTS = 50
# It writes a string as canonical JSON does.
_STRING_ENCODER = json.JSONEncoder(ensure_ascii=False)
_KEY = re.compile(r"sha256:[0-9a-f]{64}")


def key_of_name(name: str) -> str:
    """Returns the key of a name. An accent gives the same key however the editor composed it."""
    return digest(b'{"name":%b}' % _STRING_ENCODER.encode(normalize("NFC", name)).encode())


def key_of_reference(reference: str) -> str:
    """Returns the key of a case that a policy refers to by its name or, if it has none, by its key."""
    return reference if _KEY.fullmatch(reference) else key_of_name(reference)


def score_in(scores: Mapping[str, Score], name: str, key: str) -> Score | None:
    """Returns a row's score, which it has under its name or, where that name is content, under the name's `key`."""
    return scores.get(name) or scores.get(key)


def row_with_answer(row: Row, blocks: Iterable[bytes]) -> RowView:
    """Returns a row with its saved answer, or with the reason why that cannot be read."""
    try:
        return RowView(row=row, answer=SavedAnswer.model_validate_json(b"".join(blocks)))
    except LedgerError as error:
        return RowView(row=row, unavailable=error.message)
    except ValidationError:
        return RowView(row=row, unavailable="its answer is not in a form that this evalledger can read")


def graded_outcome(outcome: Outcome, results: Sequence[bool | None]) -> Outcome:
    """Returns how a row came out by its own outcome and whether each graded score passed, which is None if unknown.

    A row that only waited for a grading pass is not held to be unscored once that has scored it.
    """
    if outcome == "failed" or False in results:
        return "failed"
    if outcome == "errored":
        return "errored"
    return "passed" if all(results) and (outcome == "passed" or results) else "unscored"


def counted_as(outcome: Outcome, rank: int, results: Sequence[bool | None]) -> tuple[str, ...]:
    """Returns the fields of `OutcomeCounts` that count a row with this outcome, `row_rank` and graded results."""
    graded = graded_outcome(outcome, results)
    return (graded, "with_failed_score") if graded == outcome == "passed" and rank != CLEAN_RANK else (graded,)


def row_state(shown: RowView, policy: Policy | None) -> Outcome:
    """Returns how a row came out in all: by its own outcome, its graded scores, and those that the policy reads."""
    row = shown.row
    graded_names = {one.name for one in shown.graded}
    read = [name for name in (policy.scores if policy else ()) if name and name not in graded_names]
    scores = [score_in(row.scores, name, key_of_name(name)) for name in read]
    if any(one and one.passed is False for one in scores):
        return "failed"
    outcome = graded_outcome(row.outcome, [one.passed for one in shown.graded])
    lacks_a_score = not all(one and one.value is not None for one in scores)
    return "unscored" if outcome == "passed" and lacks_a_score else outcome


def public_name(shown: RowView) -> str:
    """Returns a case's name or, for an unnamed one, its key: such a case's label is its input, which may be private."""
    answer = shown.answer
    return answer.label if answer and key_of_name(answer.label) == shown.row.case else shown.row.case


def variant_labels(answer_of: Callable[[str, int], RowView | None], run: RunView) -> dict[str, str]:
    """Returns the labels of the run's first variants, and of the variants and groups that its verdict names.

    Each takes a read. A group's label is under its fingerprint.
    """
    named = {reason.variant for reason in run.gate.reasons}
    wanted = (one for place, one in enumerate(run.variants) if place < _LABELLED_VARIANTS or one.variant in named)
    found = ((one.variant, answer_of(run.run_id, one.row)) for one in wanted)
    labels = {variant: shown.answer.variant for variant, shown in found if shown and shown.answer}
    return labels | group_labels(answer_of, run.run_id, run.gate)


def group_labels(answer_of: Callable[[str, int], RowView | None], run: str, gate: GateView) -> dict[str, str]:
    """Returns, by its fingerprint, the value of the tag that each group in a verdict's reasons shares."""
    labels = {}
    for group, row in {one.group: one.row for one in gate.reasons if one.group and one.row is not None}.items():
        shown = answer_of(run, row)
        if shown and shown.answer:
            names = (name for names in (shown.answer.tags or {}).values() for name in names)
            is_a_variant = shown.row.variant.startswith(f"sha256:{group}")
            spelled = (name for name in names if tag_fingerprint(name) == group)
            labels[group] = shown.answer.variant if is_a_variant else next(spelled, group)
    return labels


def explanation_digest(run: RunView, artifacts: Iterable[ArtifactCommitted]) -> str | None:
    """Returns the digest of the last attempt's `Explanation`, if it has one and the text is not too long."""
    logs = [one for one in artifacts if one.kind == "log" and one.attempt == run.attempts]
    if run.status == "succeeded":  # Its first log is the framework's output.
        logs = logs[1:]
    return logs[-1].digest if logs and logs[-1].size <= MAX_EXPLANATION_BYTES else None
