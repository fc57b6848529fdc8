"""The tools that a validator may be given, and how a draft stands with the one that it has."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from evalledger_api.console.draft import Draft, Mapped
from evalledger_kernel.events import team
from evalledger_kernel.grading.readiness import reported_tool, source_of
from evalledger_kernel.grading.values import required_by
from evalledger_schemas.grading import ReportedTool, Reports, Settings
from evalledger_schemas.passes import EvaluatorVersion, RegisteredTool


class Tool(NamedTuple):
    """`live` is what a host last found, if one has."""

    id: str
    connector: str
    name: str
    registered: RegisteredTool
    live: ReportedTool | None


class Line(NamedTuple):
    """`dropped` is an argument that is mapped, and that the tool does not declare."""

    name: str
    mapped: Mapped
    mandatory: bool
    dropped: bool
    about: dict[str, Any]


@dataclass(frozen=True)
class Choice:
    """`rejection` says why the tool can no longer be used."""

    tool: Tool | None
    rejection: str | None
    lines: list[Line]
    takes_any: bool


class Picker:
    def __init__(self, settings: Settings, reports: Reports) -> None:
        self._settings, by_name = settings, {report.name: report for report in reports.reports}
        self.models = [name.removeprefix("model:") for name in settings.models]
        self._tools = {
            name: Tool(name, *source_of(name), registered, reported_tool(by_name, name))
            for name, registered in sorted(settings.tools.items())
        }

    def rejection(self, tool: str) -> str | None:
        code = team.why_unusable(self._settings, tool)
        return code and team.REMEDIES[code].format(resource=tool)

    def trouble(self, saved: EvaluatorVersion) -> str | None:
        """The code of what would stop its calls now."""
        tool = self._tools.get(saved.resource or "")
        moved = "schema_drift" if tool and tool.live and tool.live.schema_hash != saved.schema_hash else None
        unusable = saved.resource and team.why_unusable(self._settings, saved.resource)
        return unusable or team.why_drifted(self._settings, saved) or moved

    def usable(self, search: str = "") -> list[Tool]:
        """A whole id finds that tool alone."""
        found = [tool for tool in self._tools.values() if not self.rejection(tool.id)]
        wanted = search.strip().strip("\"'").casefold()
        return [tool for tool in found if tool.id.casefold() == wanted] or [
            tool for tool in found if wanted in tool.id.casefold()
        ]

    def choice(self, draft: Draft) -> Choice:
        """The lines follow the schema that the tool has now. Nothing that is mapped is ever left out."""
        tool = self._tools.get(draft.tool)
        schema = tool.live.input_schema if tool and tool.live else {}
        properties = found if isinstance(found := schema.get("properties"), dict) else {}
        required = [name for name in required_by(schema) if isinstance(name, str)]
        declared = dict.fromkeys([*required, *properties])
        is_described = isinstance(schema.get("properties"), dict)
        takes_any = not is_described or bool(schema.get("additionalProperties"))
        others = [name for name, one in draft.arguments.items() if name not in declared and (one.is_set or takes_any)]
        lines = [
            Line(
                name,
                draft.arguments.get(name, Mapped()),
                mandatory=name in required,
                dropped=is_described and name in others,
                about=about if isinstance(about := properties.get(name), dict) else {},
            )
            for name in (*declared, *others)
        ]
        return Choice(tool, self.rejection(draft.tool) if draft.tool else None, lines, takes_any)
