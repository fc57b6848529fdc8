"""Carries out the declared operations in this process, for one principal of one team."""

from typing import Any

from evalledger_api.operations.breakdowns import BreakdownsHandler
from evalledger_api.operations.cases import CasesHandler
from evalledger_api.operations.comparisons import ComparisonsHandler
from evalledger_api.operations.decisions import DecisionsHandler
from evalledger_api.operations.gates import AttestationsHandler, GatesHandler
from evalledger_api.operations.grading import EvaluatorsHandler, GradingHandler
from evalledger_api.operations.handler import Handler
from evalledger_api.operations.hosts import HostsHandler
from evalledger_api.operations.labels import LabelsHandler, ScoresHandler
from evalledger_api.operations.ledger import ApiCaller, Ledger
from evalledger_api.operations.log import LogHandler
from evalledger_api.operations.passes import CostsHandler, EvidenceHandler, PassesHandler
from evalledger_api.operations.proposals import ProposalsHandler
from evalledger_api.operations.reports import ReportsHandler
from evalledger_api.operations.retention import RetentionHandler
from evalledger_api.operations.runs import RunsHandler
from evalledger_api.operations.team import TeamHandler, TokensHandler
from evalledger_api.operations.traces import TracesHandler
from evalledger_api.operations.transfers import TransfersHandler
from evalledger_api.operations.workflows import WorkflowsHandler
from evalledger_ingestion.control import tokens
from evalledger_ingestion.control.sign_ins import SignIn
from evalledger_kernel.arguments import checked_arguments
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.permissions import require
from evalledger_schemas.access import LedgerKeys
from evalledger_schemas.base import RotatingKey
from evalledger_schemas.operations.declaration import Arguments, Operation
from evalledger_schemas.operations.public import Api
from evalledger_schemas.permissions import ALL_PERMISSIONS

_HANDLERS: list[type[Handler]] = [
    AttestationsHandler,
    BreakdownsHandler,
    CasesHandler,
    ComparisonsHandler,
    CostsHandler,
    DecisionsHandler,
    EvaluatorsHandler,
    EvidenceHandler,
    GatesHandler,
    GradingHandler,
    HostsHandler,
    LabelsHandler,
    LogHandler,
    PassesHandler,
    ProposalsHandler,
    ReportsHandler,
    RetentionHandler,
    RunsHandler,
    ScoresHandler,
    TeamHandler,
    TokensHandler,
    TracesHandler,
    TransfersHandler,
    WorkflowsHandler,
]
HANDLER_OF_GROUP = {handler.group: handler for handler in _HANDLERS}


class Session(Api):
    """The API in this process. With no principal (`by`), it is the operator's, who has every permission."""

    def __init__(
        self,
        ledger: Ledger,
        team: str,
        by: str | None = None,
        permissions: frozenset[str] = frozenset(ALL_PERMISSIONS),
        token: str | None = None,
    ) -> None:
        super().__init__(self.call)
        self.caller = ApiCaller(ledger, ledger.writer(team, by), permissions, token)

    @classmethod
    def of_token(cls, ledger: Ledger, token: str) -> "Session":
        """Opens a session for the principal that a token belongs to. Raises if the token is not a live one."""
        team = tokens.team_of(token)
        principal, permissions = tokens.authenticate(ledger.writer(team), token)
        return cls(ledger, team, principal, permissions, tokens.id_of(token))

    @classmethod
    def of_sign_in(cls, ledger: Ledger, holder: SignIn) -> "Session":
        """Opens a session for a browser that is signed in to the console."""
        principal, permissions = tokens.permissions_of(ledger.writer(holder.team), holder.token)
        return cls(ledger, holder.team, principal, permissions, holder.token)

    def rotate_with_recovery_key(self, role: RotatingKey, recovery: Signer) -> LedgerKeys:
        """Replaces a lost or stolen key. No route does this: the recovery key never leaves the operator's machine."""
        return LogHandler(self.caller).rotate(role, recovery=recovery)

    def require(self, operation: Operation) -> None:
        """Raises `forbidden` unless the caller may use the operation."""
        require(self.caller.permissions, operation.needs, operation.needs_any)

    def call(self, operation: Operation, arguments: Arguments) -> Any:
        """Checks the caller's permissions and the arguments, and then calls the operation's handler."""
        self.require(operation)
        return self.call_handler(operation, checked_arguments(operation, arguments))

    def call_handler(self, operation: Operation, arguments: Arguments) -> Any:
        """Calls an operation's handler. It is for a route, which has already checked permissions and arguments."""
        handler = HANDLER_OF_GROUP[operation.group](self.caller)
        return getattr(handler, operation.function.__name__)(**arguments)
