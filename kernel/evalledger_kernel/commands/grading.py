"""Checks grading plans, and builds the events that change a team's grading settings."""

from collections.abc import Iterable, Sequence

from evalledger_kernel.events import grading_settings
from evalledger_schemas.config import HostConfig, TeamSettings
from evalledger_schemas.control import TeamBody
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.grading import AllowanceChange, GradingSettings
from evalledger_schemas.passes import (
    AllowanceSet,
    CaptureSet,
    ConfigRecorded,
    EvaluatorVersion,
    IdentitySet,
    RegisteredTool,
    Stage,
)


def stages_of(plan: GradingPlan, versions: Sequence[EvaluatorVersion]) -> list[Stage]:
    """Returns a plan's stages, given the saved version of each of its evaluators, and checks that they fit together."""
    stages = [
        Stage(
            evaluator=version,
            role="enrichment" if planned is plan.enrichment else "judge",
            evidence_from=planned.evidence_from,
        )
        for planned, version in zip(plan.stages, versions, strict=True)
    ]
    if plan.enrichment and stages[0].evaluator.kind != "tool_validator":
        raise BadInputError(
            "invalid_plan", f"`{plan.enrichment.evaluator_id}` is not a tool validator, so it cannot enrich"
        )
    names = [stage.evaluator.score.name for stage in stages]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BadInputError(
            "invalid_plan", f"two evaluators give the score `{twice}`; a gate could not tell which is meant"
        )
    return stages


def update_identity(settings: GradingSettings, saved: Iterable[EvaluatorVersion], by: str | None) -> list[TeamBody]:
    """Returns the event that gives the execution identity what saved evaluators call, and drops what is unusable."""
    kept = (resource for resource in settings.identity if not grading_settings.why_unusable(settings, resource))
    identity = sorted({*kept, *(version.resource for version in saved if version.resource)})
    return [] if identity == settings.identity else [IdentitySet(resources=identity, by=by)]


def record_config(settings: GradingSettings, config: HostConfig, team_name: str) -> list[TeamBody]:
    """Returns the events that bring a team's settings in line with a host's configuration file.

    A team's `allowedTools` and `capture` are only initial values: the file never undoes an administrator's change.
    """
    tools = {
        name: RegisteredTool(schema_hash=tool.schema_hash, classification=tool.classification, fee_usd=tool.fee_usd)
        for name, tool in config.tools.items()
    }
    models = sorted(f"model:{name}" for name in config.models)
    initial = config.teams.get(team_name) or TeamSettings()
    bodies: list[TeamBody] = []
    if (settings.tools, settings.models, settings.default_capture) != (tools, models, config.capture):
        bodies.append(ConfigRecorded(tools=tools, models=models, capture=config.capture, by=None))
    if settings.allowance is None and initial.allowed_tools is not None:
        bodies.append(AllowanceSet(tools=sorted(set(initial.allowed_tools)), by=None))
    if "team" not in settings.capture and initial.capture:
        bodies.append(CaptureSet(scope="team", capture=initial.capture, by=None))
    return bodies


def change_allowance(settings: GradingSettings, change: AllowanceChange, by: str | None) -> list[TeamBody]:
    """Returns the event that changes which tools the team may call. Each must be registered, or already allowed."""
    before = set(settings.allowance or ())
    if unknown := {*change.allow, *change.withdraw} - before - set(settings.tools):
        raise BadInputError("tool_not_found", f"{min(unknown)} is not registered; `evalledger tools list` shows all")
    after = sorted(before.union(change.allow).difference(change.withdraw))
    return [] if after == settings.allowance else [AllowanceSet(tools=after, by=by)]
