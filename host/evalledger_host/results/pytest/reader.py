"""The result format of pytest."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="pytest", title="pytest", version=1, layouts=[])
