"""Saves evaluators and resolves plans. Saving one is the only thing that changes the team's execution identity."""

from collections.abc import Mapping, Sequence

from evalledger_ingestion.admission import streams
from evalledger_ingestion.control import reports
from evalledger_ingestion.control.plane import ControlPlane, Draft, Written
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import TEAM_DOCUMENTS
from evalledger_kernel.errors import BadInputError, RefusedError
from evalledger_kernel.events import team
from evalledger_kernel.events.history import History
from evalledger_kernel.events.team import EVALUATORS, SETTINGS, evaluator_stream
from evalledger_kernel.grading.readiness import reported_tool
from evalledger_schemas.evaluators import Evaluator, GradingPlan
from evalledger_schemas.grading import Report, SavedEvaluators
from evalledger_schemas.passes import EvaluatorSaved, EvaluatorVersion, IdentitySet, Stage


def _latest_streams(plane: ControlPlane, names: Sequence[str]) -> list[str | None]:
    with plane.admission.database.reading() as sql:
        return [streams.last_under(sql, plane.team, f"{EVALUATORS}{name}/") for name in names]


def find(plane: ControlPlane, name: str, version: int | None) -> EvaluatorVersion:
    """The latest, unless a version is given."""
    stream = evaluator_stream(name, version) if version else _latest_streams(plane, [name])[0] or ""
    if (found := plane.history([stream]).state(stream, EvaluatorVersion)) is None:
        which = f"version {version} of " if version else ""
        raise BadInputError(
            "evaluator_not_found", f"the team has no {which}evaluator `{name}`; `evalledger evaluator list` shows them"
        )
    return found


def document_of(plane: ControlPlane, version: EvaluatorVersion) -> Evaluator:
    return Evaluator.model_validate_json(plane.admission.content.read(plane.team, TEAM_DOCUMENTS, version.digest))


def versions(plane: ControlPlane, after: str, limit: int) -> list[tuple[str, EvaluatorVersion]]:
    with plane.admission.database.reading() as sql:
        names = streams.names_under(sql, plane.team, EVALUATORS, after, limit)
    history = plane.history(EVALUATORS + name for name in names)
    return [(name, found) for name in names if (found := history.state(EVALUATORS + name, EvaluatorVersion))]


def stages_of(plane: ControlPlane, plan: GradingPlan) -> list[Stage]:
    stages = [
        Stage(
            evaluator=find(plane, planned.evaluator_id, planned.version),
            role="enrichment" if planned is plan.enrichment else "judge",
            evidence_from=planned.evidence_from,
        )
        for planned in plan.stages
    ]
    if plan.enrichment and stages[0].evaluator.kind != "tool_validator":
        raise BadInputError(
            "invalid_plan", f"`{plan.enrichment.evaluator_id}` is no tool validator, so it cannot enrich"
        )
    names = [stage.evaluator.score.name for stage in stages]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BadInputError(
            "invalid_plan", f"two evaluators give the score `{twice}`; a gate could not tell which is meant"
        )
    return stages


def _checked(evaluator: Evaluator, reported: Mapping[str, Report]) -> bytes:
    from evalledger_kernel.grading.evaluators import stored

    if (validator := evaluator.tool_validator) and (tool := reported_tool(reported, validator.tool_resource_id)):
        return stored(evaluator, tool.input_schema if tool.schema_hash == validator.schema_hash else None)
    return stored(evaluator)


def save(plane: ControlPlane, evaluators: Sequence[Evaluator]) -> tuple[Written, SavedEvaluators]:
    """All or none. One that equals its latest version keeps it."""
    # Here and above, because JSON Schema and RE2 take longer to load than most commands run.
    from evalledger_kernel.grading.assertions import tools_named
    from evalledger_kernel.grading.evaluators import version_of

    names, reported = [evaluator.id for evaluator in evaluators], reports.of_team(plane.admission.database, plane.team)
    if len(set(names)) < len(names):
        raise BadInputError("invalid_evaluator", f"`{max(names, key=names.count)}` is given twice")
    documents = [_checked(evaluator, reported) for evaluator in evaluators]
    saved: list[EvaluatorVersion] = []
    new: list[str] = []

    def decide(history: History) -> list[Draft]:
        settings, latest = history.settings, _latest_streams(plane, names)
        earlier, drafts = plane.history(filter(None, latest)), []
        saved.clear()
        new.clear()
        for evaluator, document, stream in zip(evaluators, documents, latest, strict=True):
            version = earlier.state(stream or "", EvaluatorVersion)
            if version is None or version.digest != digest(document):
                version = version_of(evaluator, document, version.version + 1 if version else 1)
                body = EvaluatorSaved(evaluator=version, by=plane.by)
                drafts.append(Draft(evaluator_stream(evaluator.id, version.version), body))
                new.append(evaluator.id)
            if version.resource and (
                code := team.why_unusable(settings, version.resource) or team.why_drifted(settings, version)
            ):
                raise BadInputError(code, f"evaluator `{evaluator.id}`: {team.remedy(code, version)}")
            if unknown := set(tools_named(evaluator.assertion) if evaluator.assertion else ()) - set(settings.tools):
                raise BadInputError(
                    "not_registered", f"evaluator `{evaluator.id}`: no tool {min(unknown)} is registered"
                )
            saved.append(version)
        kept = (resource for resource in settings.identity if not team.why_unusable(settings, resource))
        if (identity := sorted({*kept, *(one.resource for one in saved if one.resource)})) != settings.identity:
            drafts.append(Draft(SETTINGS, IdentitySet(resources=identity, by=plane.by)))
        plane.admission.content.put(plane.team, TEAM_DOCUMENTS, documents)
        return drafts

    while True:
        before = _latest_streams(plane, names)
        try:
            return plane.record([SETTINGS], decide), SavedEvaluators(saved=saved, new=new)
        except RefusedError:  # Another save may have taken the version's number.
            if _latest_streams(plane, names) == before:
                raise
