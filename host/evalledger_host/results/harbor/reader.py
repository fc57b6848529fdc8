"""The result format of Harbor."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="harbor", title="Harbor", version=1, layouts=[])
