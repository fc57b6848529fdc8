"""`evaluator`."""

import json
import re
from pathlib import Path

from evalledger._backend import grading
from evalledger._backend.connect import open_api
from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.table import table
from evalledger_host.workflows.grading_files import read_evaluators
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.grading.readiness import source_of
from evalledger_kernel.paging import every
from evalledger_schemas.evaluators import EvaluatorFile
from evalledger_schemas.passes import EvaluatorVersion


def name_and_version(reference: str) -> tuple[str, int | None]:
    if not (parts := re.fullmatch(r"([^@]+)(?:@v?([1-9][0-9]{0,5}))?", reference.strip().lower())):
        raise BadInputError("usage", "name an evaluator as ID, or ID@VERSION")
    return parts[1], int(parts[2]) if parts[2] else None


def _table(versions: list[EvaluatorVersion]) -> list[Line]:
    rows = [(one.evaluator_id, str(one.version), one.kind, one.resource or "-", one.score.name) for one in versions]
    return table(("EVALUATOR", "VERSION", "KIND", "CALLS", "SCORE"), rows)


def import_files(paths: list[Path]) -> Outcome:
    given = [evaluator for path in paths for evaluator in read_evaluators(path)]
    with grading.configured() as backend:
        backend.take_config({source_of(one.tool_validator.tool_resource_id)[0] for one in given if one.tool_validator})
        saved = backend.api.evaluators.save(given)
    said = f"New versions: {', '.join(saved.new) or 'none'}. Next: evalledger ready --plan FILE"
    return Outcome(saved.model_dump(), [*_table(saved.saved), "", said])


def list_evaluators() -> Outcome:
    with open_api() as api:
        versions = list(every(api.evaluators.page))
    lines = _table(versions) if versions else ["No evaluators yet. Next: evalledger evaluator import FILE"]
    return Outcome({"evaluators": [one.model_dump() for one in versions]}, lines)


def export(references: list[str], out: Path | None) -> Outcome:
    """Without names, the latest version of each."""
    with open_api() as api:
        names = references or list(dict.fromkeys(one.evaluator_id for one in every(api.evaluators.page)))
        found = [api.evaluators.get(name, version=version) for name, version in map(name_and_version, names)]
    if not found:
        raise BadInputError("evaluator_not_found", "the team has no evaluators")
    document = EvaluatorFile(evaluators=[one.evaluator for one in found]).model_dump(exclude_defaults=True)
    text, data = json.dumps(document, indent=2), document | {"saved": [one.saved.model_dump() for one in found]}
    if out is None:
        return Outcome(data, text.splitlines())
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except (FileExistsError, FileNotFoundError, PermissionError) as error:
        raise BadInputError("unwritable_file", f"cannot write {out}: {error.strerror}") from None
    return Outcome(data, [*_table([one.saved for one in found]), "", f"Wrote {out}."])
