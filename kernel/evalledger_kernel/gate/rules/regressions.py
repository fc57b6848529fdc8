from collections.abc import Iterator

from evalledger_kernel.gate.evidence import Evidence, broken, undecided
from evalledger_kernel.gate.pairs import table_of
from evalledger_schemas.events import Reason
from evalledger_schemas.policy import Regressions


def judge(rule: Regressions, run: Evidence) -> Iterator[Reason]:
    table = table_of(run.pairs(rule.score))
    certain = table[True, False]
    possible = certain + table[True, None] + table[None, False] + table[None, None]
    if certain > rule.max:
        yield broken("regressions_above_max", certain, rule.max)
    elif possible > rule.max:
        yield undecided("regressions_undecided", possible, rule.max)
    elif run.pairs(rule.score) and not table:
        yield undecided("no_common_cases", 0, None)
