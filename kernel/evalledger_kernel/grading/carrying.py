"""What a new pass may keep of an earlier one."""

from collections.abc import Sequence

from evalledger_kernel.grading.views import ExecutionFacts
from evalledger_schemas.passes import ExecutionEnded, PassPlanned, Spent


def carried_over(earlier: PassPlanned, plan: PassPlanned, row: Sequence[ExecutionFacts]) -> list[ExecutionEnded]:
    """Of one row: what the same version judged from the same evidence, under the new plan's stages.

    An assertion is always evaluated again. That is free, and its earlier result may be of rules that have changed.
    """
    judged = {
        (earlier.stages[body.stage].evaluator, earlier.stages[body.stage].evidence_from): body.model_copy(
            update={"carried": body.carried or Spent(**dict(facts.spend))}
        )
        for facts in row
        if (body := facts.ended) and body.state not in ("errored", "cancelled")
    }
    first = plan.stages[0].evaluator
    has_same_source = earlier.stages[0].evaluator == first and (first, "generation") in judged
    return [
        body.model_copy(update={"stage": number})
        for number, stage in enumerate(plan.stages)
        if (body := judged.get((stage.evaluator, stage.evidence_from)))
        and stage.evaluator.kind != "assertion"
        and (has_same_source or stage.evidence_from == "generation")
    ]
