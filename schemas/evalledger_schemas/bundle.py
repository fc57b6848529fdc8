"""The files that travel with a record: a bundle's manifest, and what a verifier is told to trust."""

from typing import Literal

from pydantic import Field

from evalledger_schemas.base import Digest, Document, RunId, Team

EVENTS_FILE = "events.jsonl"
CONTEXT_FILE = "context.jsonl"
WORKFLOW_FILE = "workflow.json"
MANIFEST_FILE = "manifest.json"
ARTIFACTS_FOLDER = "artifacts/sha256"

Presence = Literal["present", "omitted", "erased"]


class Manifest(Document):
    """Unsigned: it says what to expect in the folder, and the events say what is true."""

    format: Literal[1]
    team: Team
    run: RunId
    workflow: Digest
    artifacts: dict[Digest, Presence]


class TrustFile(Document):
    """A team's keys, as the signed history that established them."""

    format: Literal[1]
    team: Team
    keys: list[str] = Field(min_length=1, description="The lines of the stream `control/keys`.")
