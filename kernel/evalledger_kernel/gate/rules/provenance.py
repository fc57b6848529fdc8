"""The `provenance` rule: requires a run to have been made in a certain place and way."""

from collections.abc import Iterator

from evalledger_kernel.gate.inputs import GateInput
from evalledger_kernel.gate.reasons import broken
from evalledger_kernel.gate.rules.kind import RunRule
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Provenance


def _evaluate(rule: Provenance, run: GateInput) -> Iterator[Reason]:
    origin, attempt = run.facts.opened.origin, run.facts.started
    assert attempt
    if rule.origin not in (None, origin):
        yield broken("origin_not_allowed", origin, rule.origin)
    if rule.isolation not in (None, attempt.isolation):
        yield broken("isolation_not_allowed", attempt.isolation, rule.isolation)
    if rule.hosts and attempt.host_scope not in rule.hosts:
        yield broken("host_not_allowed", attempt.host_scope, ",".join(sorted(set(rule.hosts))))
    if rule.subject not in (None, attempt.subject_mode):
        yield broken("subject_not_separate", attempt.subject_mode, rule.subject)


RULE = RunRule(
    condition=Provenance,
    evaluate=_evaluate,
    messages={
        "origin_not_allowed": "the run was {observed}, and the policy asks for {bound}",
        "isolation_not_allowed": "the run was not made in a sandbox",
        "host_not_allowed": "the host's scope is {observed}, and the policy asks for {bound}",
        "subject_not_separate": "the subject did not run in a sandbox of its own",
    },
)
