"""Lists the tools that a validator may call, and matches a draft's arguments to its tool's schema."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from evalledger_api.console.draft import EvaluatorDraft, OperandField
from evalledger_kernel.events import grading_settings
from evalledger_kernel.grading.evaluator_checks import EvaluatorProblem, team_problems
from evalledger_kernel.grading.readiness import reported_tool, source_of
from evalledger_kernel.grading.values import required_by
from evalledger_schemas.evaluators import Criteria
from evalledger_schemas.grading import ReportedTool
from evalledger_schemas.operations.grading import GradingApi
from evalledger_schemas.passes import EvaluatorVersion, RegisteredTool


class OfferedTool(NamedTuple):
    """A registered tool. `live` is what a host last reported of it, if one has."""

    id: str
    connector: str
    name: str
    registered: RegisteredTool
    live: ReportedTool | None


class ArgumentRow(NamedTuple):
    """One argument in the editor. It is `dropped` if the draft maps it but the tool does not declare it."""

    name: str
    mapped: OperandField
    mandatory: bool
    dropped: bool
    about: dict[str, Any]


@dataclass(frozen=True)
class ChosenTool:
    """A draft's tool, with its arguments. `rejection` says why the tool can no longer be used."""

    tool: OfferedTool | None
    rejection: str | None
    lines: list[ArgumentRow]
    takes_any: bool


def _object_at(schema: dict[str, Any], key: str) -> dict[str, Any]:
    """Returns the JSON object under `key`, or an empty one. A tool's schema may hold anything."""
    value = schema.get(key)
    return value if isinstance(value, dict) else {}


class ToolPicker:
    """The team's tools and models, as the evaluator pages offer them."""

    def __init__(self, grading: GradingApi) -> None:
        self._settings = settings = grading.settings()
        self._reports = {report.name: report for report in grading.reports().reports}
        self.models = [name.removeprefix("model:") for name in settings.models]
        self._tools = {
            name: OfferedTool(name, *source_of(name), registered, reported_tool(self._reports, name))
            for name, registered in sorted(settings.tools.items())
        }

    def rejection(self, tool: str) -> str | None:
        """Returns why the team may not use a tool and what to do about it, or None if it may."""
        code = grading_settings.why_unusable(self._settings, tool)
        return code and grading_settings.REMEDIES[code].format(resource=tool)

    def problems(self, criteria: Criteria) -> list[EvaluatorProblem]:
        """Lists what keeps the team from saving these criteria."""
        return list(team_problems(criteria, self._settings, self._reports))

    def blocker(self, saved: EvaluatorVersion) -> str | None:
        """Returns the code of the error that the evaluator's calls would get now, if any."""
        tool = self._tools.get(saved.resource or "")
        drift = "schema_drift" if tool and tool.live and tool.live.schema_hash != saved.schema_hash else None
        unusable = saved.resource and grading_settings.why_unusable(self._settings, saved.resource)
        return unusable or grading_settings.why_drifted(self._settings, saved) or drift

    def usable(self, search: str = "") -> list[OfferedTool]:
        """Returns the allowed tools whose id contains `search`. An exact id returns only that tool."""
        allowed = [tool for tool in self._tools.values() if not self.rejection(tool.id)]
        wanted = search.strip().strip("\"'").casefold()
        exact = [tool for tool in allowed if tool.id.casefold() == wanted]
        return exact or [tool for tool in allowed if wanted in tool.id.casefold()]

    def choice(self, draft: EvaluatorDraft) -> ChosenTool:
        """Lists the arguments of the tool's current schema, followed by any others that the draft maps."""
        tool = self._tools.get(draft.tool)
        schema = tool.live.input_schema if tool and tool.live else {}
        properties = _object_at(schema, "properties")
        required = [name for name in required_by(schema) if isinstance(name, str)]
        declared = dict.fromkeys([*required, *properties])
        is_described = isinstance(schema.get("properties"), dict)
        takes_any = not is_described or bool(schema.get("additionalProperties"))
        others = [
            name for name, operand in draft.arguments.items() if name not in declared and (operand.is_set or takes_any)
        ]
        lines = [
            ArgumentRow(
                name,
                draft.arguments.get(name, OperandField()),
                mandatory=name in required,
                dropped=is_described and name in others,
                about=_object_at(properties, name),
            )
            for name in (*declared, *others)
        ]
        return ChosenTool(tool, self.rejection(draft.tool) if draft.tool else None, lines, takes_any)
