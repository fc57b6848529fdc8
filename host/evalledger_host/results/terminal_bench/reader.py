"""The result format of terminal-bench."""

from evalledger_host.results.common.format import ResultFormat

FORMAT = ResultFormat(framework="terminal-bench", title="terminal-bench", version=1, layouts=[])
