"""The pages that list and import the team's evaluators."""

from itertools import groupby
from pathlib import Path

from fastapi import Response

from evalledger_api.console.forms import read_as_file
from evalledger_api.console.guard import UPLOADS_TO, CurrentViewer, console_router
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_api.console.viewer import Viewer
from evalledger_api.evaluator_import import save_written
from evalledger_api.web.guard import BODY_LIMIT
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import MAX_IMPORT_BYTES
from evalledger_schemas.grading import SavedEvaluators
from evalledger_schemas.passes import EvaluatorVersion

router = console_router()

_FORM_OVERHEAD_BYTES = 4 << 10


def versions_by_id(viewer: Viewer) -> dict[str, list[EvaluatorVersion]]:
    """Returns the versions of each of the team's evaluators, newest first."""
    all_versions = viewer.all_items(viewer.api.evaluators.page)
    return {name: list(versions)[::-1] for name, versions in groupby(all_versions, lambda saved: saved.evaluator_id)}


@router.get("/evaluators")
def evaluators_page(viewer: CurrentViewer) -> Response:
    picker = ToolPicker(viewer.api.grading)
    return viewer.render("evaluators", known=versions_by_id(viewer), picker=picker)


@router.post(
    "/evaluators",
    openapi_extra={UPLOADS_TO: "import_evaluators", BODY_LIMIT: MAX_IMPORT_BYTES + _FORM_OVERHEAD_BYTES},
)
def import_file(viewer: CurrentViewer) -> Response:
    def save(path: Path) -> SavedEvaluators:
        return save_written(viewer.api, viewer.readers.evaluators(path))

    def act() -> str:
        if not (viewer.upload and viewer.upload.filename):
            raise BadInputError("invalid_request", "choose a YAML or JSON file to import")
        saved = read_as_file(save, viewer.upload.filename, viewer.upload.file.read())
        return f"/evaluators?done={'imported' if saved.new else 'unchanged'}"

    return viewer.submit(act, lambda: evaluators_page(viewer))
