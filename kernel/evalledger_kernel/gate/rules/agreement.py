"""The `agreement` rule."""

from evalledger_kernel.gate.reasons import undecided
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.agreement import Agreement

RULE = RunRule(
    condition=Agreement,
    evaluate=lambda rule, run: iter([undecided("agreement_undecided", None, None)]),
    messages={"agreement_undecided": "this rule cannot be decided"},
)
