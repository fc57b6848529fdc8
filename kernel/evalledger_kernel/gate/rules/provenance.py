from collections.abc import Iterator

from evalledger_kernel.gate.evidence import Evidence, broken
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Provenance


def judge(rule: Provenance, run: Evidence) -> Iterator[Reason]:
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
