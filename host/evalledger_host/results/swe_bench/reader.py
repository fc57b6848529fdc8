"""The result format of SWE-bench."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="swe-bench", title="SWE-bench", version=1, layouts=[])
