"""The result format of Google ADK."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="google-adk", title="Google ADK", version=1, layouts=[])
