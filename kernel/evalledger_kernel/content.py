"""Who owns a piece of content. Erasing one owner's content never touches another's."""

from evalledger_schemas.control import RunRequested
from evalledger_schemas.events import ArtifactCommitted, Body, MeasurementsProjected

# The files of uploaded suites. They are apart from workflow documents, which an auditor may read.
SUITE_FILES = "definition/files"


def run_owner(run: str) -> str:
    return f"run/{run}"


def definition_owner(digest: str) -> str:
    """Definitions are what a replay needs, and are kept for good."""
    return f"definition/{digest}"


def named_content(body: Body) -> list[str]:
    """The digests of the run's own content that an event names."""
    if isinstance(body, ArtifactCommitted):
        return [body.digest]
    if isinstance(body, MeasurementsProjected):
        return [row.answer for row in body.rows]
    if isinstance(body, RunRequested) and body.inputs:
        return [body.inputs]
    return []
