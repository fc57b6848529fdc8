"""Builds synthetic results, for hosts whose only job is to put load on a ledger."""

from evalledger_host.recording.recorder import new_salt
from evalledger_kernel.canonical import digest
from evalledger_kernel.tags import CATEGORY_TAG, tag_fingerprint
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.policy import every_case_passes
from evalledger_schemas.rows import Row, SavedAnswer, Score
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite, WorkflowVersion

# With no native result, no reader could give the rows again.
NO_READER = 999

SUITE = PinnedSuite(runner=PinnedRunner(framework="inspect", version="1", entry="task.py"))
WORKFLOW = PinnedWorkflow.of(WorkflowVersion(format=1, suite=SUITE, policy=every_case_passes()))

VARIANTS = 4

_GRADER = "0123456789abcdef"


def saved_answer(output: str, **changes: object) -> bytes:
    blank = dict.fromkeys(("expected_output", "metadata", "detail"))
    fields = {"format": 1, "salt": new_salt(), "label": "case", "variant": "", "input": "question", "score_names": {}}
    return SavedAnswer.model_validate(fields | blank | {"output": output} | changes).model_dump_json().encode()


def row(number: int, answer: bytes, passed: bool) -> Row:
    return Row(
        case=f"sha256:{number:064x}",  # Rows are recorded in the order of their keys.
        variant=digest(b"variant"),
        definition=digest(b"%d" % number),
        twin=1,
        trial=1,
        index=number,
        outcome="passed" if passed else "failed",
        scores={"accuracy": Score(value=str(int(passed)), passed=passed, grader=_GRADER)},
        input_tokens=120,
        output_tokens=30,
        latency_ms=250,
        cost_usd="0.0004",
        cost_complete=True,
        cached=False,
        answer=digest(answer),
        grader=_GRADER,
    )


def plain_result(number: int, passed: bool) -> tuple[Row, bytes]:
    """Returns a row that is a case of its own, with its answer."""
    answer = saved_answer(f"answer {number}")
    return row(number, answer, passed), answer


def grouped_result(number: int, passed: bool) -> tuple[Row, bytes]:
    """Returns a row with its answer, in a run that tries each case in each variant, and has twenty categories."""
    case, variant = divmod(number, VARIANTS)
    category = f"category {case % 20}"
    answer = saved_answer(f"answer {number}", variant=f"variant {variant}", tags={CATEGORY_TAG: [category]})
    groups = {
        "case": f"sha256:{case:064x}",
        "variant": f"sha256:{variant:064x}",
        "tags": {tag_fingerprint(CATEGORY_TAG): [tag_fingerprint(category)]},
    }
    return row(number, answer, passed).model_copy(update=groups), answer
