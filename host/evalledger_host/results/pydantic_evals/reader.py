"""The result format of pydantic-evals."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="pydantic-evals", title="pydantic-evals", version=1, layouts=[])
