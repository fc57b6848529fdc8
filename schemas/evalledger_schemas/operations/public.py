"""The whole public API, as the SDK, the command line and the console see it."""

from functools import cache

from evalledger_schemas.operations.breakdowns import BreakdownsApi
from evalledger_schemas.operations.cases import CasesApi
from evalledger_schemas.operations.declaration import ApiGroup, Operation, Sender
from evalledger_schemas.operations.governance import ProposalsApi
from evalledger_schemas.operations.grading import EvaluatorsApi, GradingApi
from evalledger_schemas.operations.labels import LabelsApi, ScoresApi
from evalledger_schemas.operations.log import LogApi
from evalledger_schemas.operations.passes import CostsApi, DecisionsApi, EvidenceApi, PassesApi
from evalledger_schemas.operations.releases import AttestationsApi, ComparisonsApi, GatesApi, ReportsApi
from evalledger_schemas.operations.runs import RunsApi
from evalledger_schemas.operations.team import HostsApi, TeamApi, TokensApi
from evalledger_schemas.operations.traces import RetentionApi, TracesApi
from evalledger_schemas.operations.transfers import TransfersApi
from evalledger_schemas.operations.workflows import WorkflowsApi


class Api:
    """Everything that a client can ask of a ledger. `send` carries out each call, over HTTP or in this process."""

    def __init__(self, send: Sender) -> None:
        self.runs = RunsApi(send)
        self.workflows = WorkflowsApi(send)
        self.breakdowns = BreakdownsApi(send)
        self.cases = CasesApi(send)
        self.transfers = TransfersApi(send)
        self.evaluators = EvaluatorsApi(send)
        self.grading = GradingApi(send)
        self.passes = PassesApi(send)
        self.evidence = EvidenceApi(send)
        self.decisions = DecisionsApi(send)
        self.costs = CostsApi(send)
        self.traces = TracesApi(send)
        self.retention = RetentionApi(send)
        self.comparisons = ComparisonsApi(send)
        self.reports = ReportsApi(send)
        self.gates = GatesApi(send)
        self.attestations = AttestationsApi(send)
        self.proposals = ProposalsApi(send)
        self.labels = LabelsApi(send)
        self.scores = ScoresApi(send)
        self.log = LogApi(send)
        self.team = TeamApi(send)
        self.tokens = TokensApi(send)
        self.hosts = HostsApi(send)


@cache
def public_operations() -> dict[str, Operation]:
    """Returns every operation of the public API, by its name."""
    groups: list[ApiGroup] = list(vars(Api(lambda operation, arguments: None)).values())
    return {operation.name: operation for group in groups for operation in group.operations}
