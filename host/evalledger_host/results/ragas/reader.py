"""The result format of Ragas."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="ragas", title="Ragas", version=1, layouts=[])
