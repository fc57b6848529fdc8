"""Saves versions of evaluators, and resolves a grading plan to them.

Saving one is the only thing that changes the team's execution identity.
"""

from collections.abc import Sequence

from evalledger_ingestion.control import reports
from evalledger_ingestion.control.writer import ControlWriter, EventDraft, WriteResult
from evalledger_ingestion.store.retries import retry_while_none
from evalledger_kernel.canonical import digest
from evalledger_kernel.commands import grading as commands
from evalledger_kernel.content import TEAM_DOCUMENTS
from evalledger_kernel.events.grading_settings import EVALUATORS, SETTINGS, evaluator_stream
from evalledger_kernel.grading.evaluators import version_of
from evalledger_kernel.history.team_history import History
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.evaluators import Evaluator, GradingPlan
from evalledger_schemas.grading import SavedEvaluators
from evalledger_schemas.passes import EvaluatorSaved, EvaluatorVersion, Stage


def _latest_streams(writer: ControlWriter, names: Sequence[str]) -> list[str | None]:
    """Returns the stream of each named evaluator's latest version, or None if it has none."""
    query = """
        SELECT max(stream COLLATE "C") FROM evalledger.streams
        WHERE team = %s AND stream LIKE 'control/%%' AND stream COLLATE "C" > %s AND stream COLLATE "C" < %s
    """
    prefixes = (f"{EVALUATORS}{name}/" for name in names)
    return [writer.database.column(query, [writer.team, prefix, prefix + "~"])[0] for prefix in prefixes]


def find(writer: ControlWriter, name: str, version: int | None) -> EvaluatorVersion:
    """Returns that version of an evaluator, or its latest if `version` is None."""
    stream = evaluator_stream(name, version) if version else _latest_streams(writer, [name])[0] or ""
    found = writer.history([stream]).state(stream, EvaluatorVersion)
    if found is None:
        which = f"version {version} of " if version else ""
        raise BadInputError(
            "evaluator_not_found", f"the team has no {which}evaluator `{name}`; `evalledger evaluator list` shows them"
        )
    return found


def document_of(writer: ControlWriter, version: EvaluatorVersion) -> Evaluator:
    """Reads an evaluator version's definition from the content store."""
    return Evaluator.model_validate_json(writer.content.read(writer.team, TEAM_DOCUMENTS, version.digest))


def versions(writer: ControlWriter, after: str, limit: int) -> list[tuple[str, EvaluatorVersion]]:
    """Lists a page of the team's evaluator versions, each with the cursor that follows it."""
    names = writer.names_under(EVALUATORS, after, limit)
    history = writer.history(EVALUATORS + name for name in names)
    return [(name, found) for name in names if (found := history.state(EVALUATORS + name, EvaluatorVersion))]


def stages_of(writer: ControlWriter, plan: GradingPlan) -> list[Stage]:
    """Resolves each evaluator of a plan to a saved version, and checks that they fit together."""
    return commands.stages_of(plan, [find(writer, planned.evaluator_id, planned.version) for planned in plan.stages])


def _check_latest(name: str, latest: int, expected: int) -> None:
    """Refuses an edit of a version that is not the latest, since it would undo what was saved after that version."""
    if latest != expected:
        found = f"is at version {latest}" if latest else "has no version"
        start = f"version {expected}" if expected else "none"
        raise BadInputError("conflict", f"`{name}` {found}, and this edit starts from {start}; nothing was saved")


def save(
    writer: ControlWriter, evaluators: Sequence[Evaluator], expected_version: int | None = None
) -> tuple[WriteResult, SavedEvaluators]:
    """Saves all of the evaluators or none. One that equals its latest version gets no new version.

    With `expected_version`, any other must have that as its latest version, or have none if it is 0.
    """
    # Imported here, because JSON Schema and RE2 take longer to load than most commands run.
    from evalledger_kernel.grading.evaluator_checks import evaluator_bytes, refuse_first, team_problems

    names = [evaluator.id for evaluator in evaluators]
    reported = reports.of_team(writer.database, writer.team)
    if len(set(names)) < len(names):
        raise BadInputError("invalid_evaluator", f"`{max(names, key=names.count)}` is given twice")
    documents = list(map(evaluator_bytes, evaluators))
    saved: list[EvaluatorVersion] = []
    new: list[str] = []

    def decide(history: History) -> list[EventDraft]:
        settings = history.settings
        latest = _latest_streams(writer, names)
        earlier = writer.history(filter(None, latest))
        drafts = []
        saved.clear()
        new.clear()
        for evaluator, document, stream in zip(evaluators, documents, latest, strict=True):
            version = earlier.state(stream or "", EvaluatorVersion)
            if version is None or version.digest != digest(document):
                number = version.version if version else 0
                if expected_version is not None:
                    _check_latest(evaluator.id, number, expected_version)
                version = version_of(evaluator, document, number + 1)
                body = EvaluatorSaved(evaluator=version, by=writer.by)
                drafts.append(EventDraft(evaluator_stream(evaluator.id, version.version), body))
                new.append(evaluator.id)
            refuse_first(evaluator, team_problems(evaluator.criteria, settings, reported))
            saved.append(version)
        drafts += [EventDraft(SETTINGS, body) for body in commands.update_identity(settings, saved, writer.by)]
        writer.content.put(writer.team, TEAM_DOCUMENTS, documents)
        return drafts

    def attempt() -> WriteResult | None:
        before = _latest_streams(writer, names)
        try:
            return writer.record([SETTINGS], decide)
        except RefusedError:  # Another save may have taken the version's number.
            if _latest_streams(writer, names) == before:
                raise
            return None

    written = retry_while_none(attempt)
    return written, SavedEvaluators(saved=saved, new=new)
