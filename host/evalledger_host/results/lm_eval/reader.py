"""The result format of lm-evaluation-harness."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="lm-eval", title="lm-evaluation-harness", version=1, layouts=[])
