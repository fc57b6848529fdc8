"""Who owns a piece of content. Erasing one owner's content never touches another's."""

from evalledger_schemas.events import ArtifactCommitted, Body, MeasurementsProjected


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
    return []
