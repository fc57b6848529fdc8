"""The result format of JUnit XML."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="junit", title="JUnit XML", version=1, layouts=[])
