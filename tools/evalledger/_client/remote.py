"""A server's public API, in the same groups as the operations behind it."""

import re

from evalledger._client.access import Hosts, Team, Tokens
from evalledger._client.grading import Evaluators, Grading
from evalledger._client.labels import Labels, Scores
from evalledger._client.log import Log
from evalledger._client.passes import Costs, Decisions, Evidence, Passes
from evalledger._client.releases import Attestations, Comparisons, Gates, Proposals, Reports
from evalledger._client.runs import Runs, Transfers
from evalledger._client.traces import Retaining, Traces
from evalledger_host.remote.transport import Transport, checked_url
from evalledger_kernel.errors import NotAuthorisedError

PATIENCE_SECONDS = 60


class Remote:
    def __init__(self, server: str, token: str | None) -> None:
        url = checked_url(server, "EVALLEDGER_SERVER")
        if not re.fullmatch(r"evl_[a-z0-9_-]+", credential := (token or "").strip().removeprefix("\ufeff")):
            wrong = "is not a token: those start with evl_" if credential else "is not set"
            raise NotAuthorisedError(
                "unauthenticated",
                f"EVALLEDGER_TOKEN {wrong}; an administrator makes one with `evalledger token create`",
            )
        self.transport = transport = Transport(url, lambda: credential, PATIENCE_SECONDS)
        self.runs = Runs(transport)
        self.transfers = Transfers(transport)
        self.team = Team(transport)
        self.tokens = Tokens(transport)
        self.hosts = Hosts(transport)
        self.log = Log(transport)
        self.evaluators = Evaluators(transport)
        self.grading = Grading(transport)
        self.passes = Passes(transport)
        self.decisions = Decisions(transport)
        self.evidence = Evidence(transport)
        self.traces = Traces(transport)
        self.retention = Retaining(transport)
        self.labels = Labels(transport)
        self.scores = Scores(transport)
        self.proposals = Proposals(transport)
        self.gates = Gates(transport)
        self.comparisons = Comparisons(transport)
        self.reports = Reports(transport)
        self.attestations = Attestations(transport)
        self.costs = Costs(transport)

    def close(self) -> None:
        self.transport.close()
