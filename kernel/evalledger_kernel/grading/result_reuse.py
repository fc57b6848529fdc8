"""Picks the results of an earlier grading pass that a new one may reuse."""

from collections.abc import Sequence

from evalledger_kernel.grading.views import ExecutionFacts
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import PassView
from evalledger_schemas.passes import ExecutionEnded, PassPlanned, Spent


def check_carry_over(earlier: PassView, run: str) -> None:
    """Checks that a new grading pass of this run may reuse the results of an earlier one."""
    if earlier.run_id != run or earlier.sample or earlier.tainted or not earlier.closed:
        raise BadInputError("invalid_plan", "only an ended, untainted pass of the same run can be carried over")


def reusable_results(earlier: PassPlanned, plan: PassPlanned, row: Sequence[ExecutionFacts]) -> list[ExecutionEnded]:
    """Returns one row's reusable results, renumbered for the new plan's stages.

    A result is reusable if the same version of the evaluator made it from the same evidence.

    An assertion is always evaluated again. That is free, and its earlier result may be of rules that have changed.
    """
    judged = {}
    for facts in row:
        ended = facts.ended
        if ended and ended.state not in ("errored", "cancelled"):
            stage = earlier.stages[ended.stage]
            carried = ended.carried or Spent(**dict(facts.spend))
            judged[stage.evaluator, stage.evidence_from] = ended.model_copy(update={"carried": carried})
    first = plan.stages[0].evaluator
    has_same_source = earlier.stages[0].evaluator == first and (first, "generation") in judged
    reused = []
    for number, stage in enumerate(plan.stages):
        result = judged.get((stage.evaluator, stage.evidence_from))
        has_same_evidence = has_same_source or stage.evidence_from == "generation"
        if result and has_same_evidence and stage.evaluator.kind != "assertion":
            reused.append(result.model_copy(update={"stage": number}))
    return reused
