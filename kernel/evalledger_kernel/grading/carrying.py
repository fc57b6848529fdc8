"""What a new pass may keep of an earlier one."""

from collections.abc import Sequence

from evalledger_schemas.passes import ExecutionEnded, PassPlanned


def carried_over(earlier: PassPlanned, plan: PassPlanned, ended: Sequence[ExecutionEnded]) -> list[ExecutionEnded]:
    """Of one row: what the same version judged from the same evidence, under the new plan's stages."""
    judged = {
        (earlier.stages[body.stage].evaluator, earlier.stages[body.stage].evidence_from): body
        for body in ended
        if body.state not in ("errored", "cancelled")
    }
    first = plan.stages[0].evaluator
    has_same_source = earlier.stages[0].evaluator == first and (first, "generation") in judged
    return [
        body.but(stage=number, carried=True)
        for number, stage in enumerate(plan.stages)
        if (body := judged.get((stage.evaluator, stage.evidence_from)))
        and (has_same_source or stage.evidence_from == "generation")
    ]
