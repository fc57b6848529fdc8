"""An evaluator's agreement with people's labels, and the settings of the rule that requires it."""

from evalledger_schemas.conditions import Condition, Reads
from evalledger_schemas.typed import TypedName


class Agreement(Condition):
    """Requires the evaluator that gives a score to have been shown to agree with people."""

    READS = Reads(score=None, baseline=False, labels=True)

    score: TypedName
