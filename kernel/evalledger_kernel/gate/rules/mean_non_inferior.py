"""The `meanNonInferior` rule."""

from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.paired_conditions import MeanNonInferior

RULE = RunRule(
    condition=MeanNonInferior,
    evaluate=lambda rule, run: iter([undecided("mean_non_inferior_undecided", None, None)]),
    messages={"mean_non_inferior_undecided": "this rule cannot be decided"},
)
