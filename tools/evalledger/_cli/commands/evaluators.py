"""The `evaluator` commands, which save and list the team's tool validators, assertions and judges."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import fetch_all, open_api, open_configured
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import next_step, table
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.passes import EvaluatorVersion

app = CommandSet()
group = app.group("evaluator", "Manage evaluators: tool validators, assertions and judges.", with_config=True)


def parse_evaluator(reference: str) -> tuple[str, int | None]:
    """Splits `ID` or `ID@VERSION` into the id and the version, if there is one."""
    parts = re.fullmatch(r"([^@]+)(?:@v?([1-9][0-9]{0,5}))?", reference.strip().lower())
    if not parts:
        raise BadInputError("usage", "name an evaluator as ID, or ID@VERSION")
    return parts[1], int(parts[2]) if parts[2] else None


def _version_table(versions: list[EvaluatorVersion]) -> list[Line]:
    rows = [(one.evaluator_id, str(one.version), one.kind, one.resource or "-", one.score.name) for one in versions]
    return table(("EVALUATOR", "VERSION", "KIND", "CALLS", "SCORE"), rows)


@group.command("import")
def import_evaluators(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Files of evaluators, in YAML or JSON.")],
) -> Outcome:
    """Save evaluators from files.

    An evaluator that has changed gets a new version.
    """
    from evalledger_api.evaluator_import import save_written
    from evalledger_host.workflows.definition_files import read_evaluators
    from evalledger_kernel.grading.readiness import source_of

    written = [one for file in files for one in read_evaluators(file)]
    validators = filter(None, (one.evaluator.tool_validator for one in written))
    with open_configured() as backend:
        backend.apply_config({source_of(validator.tool_resource_id)[0] for validator in validators})
        result = save_written(backend.api, written)
    sentence = f"New versions: {', '.join(result.new) or 'none'}."
    return Outcome(result.model_dump(), [*_version_table(result.saved), "", sentence, *next_step("ready --plan FILE")])


@group.command("list")
def list_evaluators() -> Outcome:
    """List every version of each evaluator."""
    with open_api() as api:
        versions = fetch_all(api.evaluators.page)
    lines = _version_table(versions) if versions else ["No evaluators yet. Next: evalledger evaluator import FILE"]
    return Outcome({"evaluators": [version.model_dump() for version in versions]}, lines)


@group.command("agreement")
def show_agreement(
    name: Annotated[str, Argument(metavar="ID[@VERSION]", help="The evaluator.")],
    version: Annotated[int | None, Option(metavar="N", min=1, help="By default, the latest version.")] = None,
) -> Outcome:
    """Show how well an evaluator agrees with people's labels."""
    from evalledger._cli.agreement_output import agreement_lines

    evaluator, named_version = parse_evaluator(name)
    if version and named_version not in (None, version):
        raise BadInputError("usage", "give the version once: as ID@VERSION, or with --version")
    with open_api() as api:
        found = api.evaluators.agreement(evaluator, version=version or named_version)
    return Outcome(found.model_dump(), agreement_lines(found))


@group.command("export")
def export_evaluators(
    names: Annotated[
        list[str] | None, Argument(metavar="ID[@VERSION]", help="By default, the latest version of each evaluator.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write them to this new file.")] = None,
) -> Outcome:
    """Print evaluators in the form that `evaluator import` reads."""
    from evalledger_schemas.evaluators import EvaluatorFile

    with open_api() as api:
        names = names or list(dict.fromkeys(version.evaluator_id for version in fetch_all(api.evaluators.page)))
        found = [api.evaluators.get(name, version=version) for name, version in map(parse_evaluator, names)]
    if not found:
        raise BadInputError("evaluator_not_found", "the team has no evaluators")
    document = EvaluatorFile(evaluators=[one.evaluator for one in found]).model_dump(exclude_defaults=True)
    text = json.dumps(document, indent=2)
    data = document | {"saved": [one.saved.model_dump() for one in found]}
    if out is None:
        return Outcome(data, text.splitlines())
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(text + "\n")
    except (FileExistsError, FileNotFoundError, PermissionError) as error:
        raise BadInputError("unwritable_file", f"cannot write {out}: {error.strerror}") from None
    return Outcome(data, [*_version_table([one.saved for one in found]), "", f"Wrote {out}."])
