"""One module for each kind of rule. `judge` yields nothing where the rule is met.

A rule is `broken` only if it is so however the unknown rows would have come out. Without a usable plan a
rule reports only that: the missing plan already makes the verdict inconclusive.
"""

from collections.abc import Callable, Iterator
from typing import Any

from evalledger_kernel.gate.evidence import Evidence
from evalledger_kernel.gate.rules import (
    cost,
    latency,
    mean,
    must_pass,
    non_inferior,
    pass_rate,
    provenance,
    regressions,
    review,
)
from evalledger_schemas import policy
from evalledger_schemas.events import Reason

JUDGES: dict[type[policy.Condition], Callable[[Any, Evidence], Iterator[Reason]]] = {
    policy.PassRate: pass_rate.judge,
    policy.MustPass: must_pass.judge,
    policy.Mean: mean.judge,
    policy.Latency: latency.judge,
    policy.CostLimit: cost.judge,
    policy.Provenance: provenance.judge,
    policy.Regressions: regressions.judge,
    policy.NonInferior: non_inferior.judge,
    policy.Review: review.judge,
}
