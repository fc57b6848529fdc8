"""Changes what a team's evaluators may call, capture and spend.

Each change is an event. Asking for what already holds appends nothing.
"""

from evalledger_ingestion.control.writer import ControlWriter, WriteResult
from evalledger_kernel.canonical import canonical, digest
from evalledger_kernel.commands import grading as commands
from evalledger_kernel.content import TEAM_DOCUMENTS
from evalledger_kernel.cost import add_usd
from evalledger_kernel.events.grading_settings import FUNDS, SETTINGS
from evalledger_kernel.history.team_history import History
from evalledger_schemas.config import HostConfig
from evalledger_schemas.control import TeamBody
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import ToolRules
from evalledger_schemas.grading import AllowanceChange, CaptureChange, FundsChange, GradingSettings
from evalledger_schemas.passes import CaptureSet, FundsSet, RulesSet


def record_config(writer: ControlWriter, config: HostConfig) -> WriteResult:
    """Records the tools, models and default capture of a host's configuration file."""
    return writer.record_in(SETTINGS, lambda history: commands.record_config(history.settings, config, writer.team))


def change_allowance(writer: ControlWriter, change: AllowanceChange) -> WriteResult:
    """Adds tools to, and withdraws tools from, those that the team may call."""
    return writer.record_in(SETTINGS, lambda history: commands.change_allowance(history.settings, change, writer.by))


def set_capture(writer: ControlWriter, change: CaptureChange) -> WriteResult:
    """Sets how much of each call is captured, for one scope."""
    body = CaptureSet(scope=change.scope, capture=change.capture, by=writer.by)
    return writer.record_in(
        SETTINGS, lambda history: [] if history.settings.capture.get(change.scope, "") == change.capture else [body]
    )


def set_rules(writer: ControlWriter, rules: ToolRules) -> WriteResult:
    """Sets the rules that deny, rewrite or redact the team's tool calls.

    The log names the denied tools. What a rule sends or hides is kept in the content store.
    """
    if any(name.startswith("model:") and (rule.arguments or rule.redact) for name, rule in rules.rules.items()):
        raise BadInputError("invalid_rules", "a model can be denied, and its calls cannot be rewritten or redacted")
    try:
        document = canonical(rules.model_dump(exclude_defaults=True))
    except ValueError:
        raise BadInputError("invalid_rules", "an argument must be finite JSON, with integers up to 2^53-1") from None
    writer.content.put(writer.team, TEAM_DOCUMENTS, [document])
    denied = sorted(name for name, rule in rules.rules.items() if rule.deny)

    def decide(history: History) -> list[TeamBody]:
        settings = history.settings
        if unknown := rules.rules.keys() - {*settings.tools, *settings.models}:
            raise BadInputError("tool_not_found", f"{min(unknown)} is not registered, so its rule would have no effect")
        if settings.rules == digest(document):
            return []
        return [RulesSet(denied=denied, rules=digest(document), by=writer.by)]

    return writer.record_in(SETTINGS, decide)


def rules_of(writer: ControlWriter, settings: GradingSettings) -> ToolRules:
    """Reads the team's tool rules from the content store."""
    if settings.rules is None:
        return ToolRules(rules={})
    return ToolRules.model_validate_json(writer.content.read(writer.team, TEAM_DOCUMENTS, settings.rules))


def set_funds(writer: ControlWriter, change: FundsChange) -> WriteResult:
    """Sets the team's spending limit, and whether it allows calls with no known price."""
    limit = change.limit_usd and add_usd(change.limit_usd, None)

    def decide(history: History) -> list[TeamBody]:
        if (history.funds.limit_usd, history.funds.allow_unpriced) == (limit, change.allow_unpriced):
            return []
        return [FundsSet(limit_usd=limit, allow_unpriced=change.allow_unpriced, by=writer.by)]

    return writer.record_in(FUNDS, decide)
