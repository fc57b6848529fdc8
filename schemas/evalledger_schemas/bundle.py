"""The layout of a bundle and of an exported log, their manifests, and the trust file for verifying them."""

from typing import Final, Literal

from pydantic import Field

from evalledger_schemas.base import Digest, Document, Name, RunId, Team

EVENTS_FILE = "events.jsonl"
CONTEXT_FILE = "context.jsonl"
WORKFLOW_FILE = "workflow.json"
MANIFEST_FILE = "manifest.json"
CHECKPOINT_FILE = "checkpoint"
ARTIFACTS_FOLDER = "artifacts/sha256"
# From format 2 on, an artifact may instead be a line of this file, or be stored in parts in this folder.
ANSWERS_FILE = "answers.jsonl"
PARTS_FOLDER = "artifacts/parts"
PROOFS_FOLDER = "proofs"
PROOF_SUFFIX = ".tlog-proof"
# The policies of a bundle's later decisions. An exported log keeps them with its workflows.
POLICIES_FOLDER = "policies"
# Beside `checkpoint` and `manifest.json` in an exported log.
LOG_FILE = "log.jsonl"
WORKFLOWS_FOLDER = "workflows"
# Beside `workflow.json` in an uploaded archive.
SUITE_FOLDER = "files"
RESULTS_FOLDER = "results"

BUNDLE_FORMAT: Final = 2
MAX_MANIFEST_BYTES = 128 << 20

Presence = Literal["present", "omitted", "erased"]


class Manifest(Document):
    """Lists what a bundle's folder should hold. It is not signed: only the events say what is true."""

    format: Literal[1, 2] = Field(description="In format 1, each artifact is a file in `artifacts/sha256`.")
    team: Team
    run: RunId
    workflow: Digest
    governed_gates: list[Name] | None = Field(
        default=None,
        description="Those of the ledger that exported it. A bundle from an earlier release does not say.",
    )
    artifacts: dict[Digest, Presence]


class LogManifest(Document):
    """Says whose log an exported log is."""

    format: Literal[1]
    team: Team


class TrustFile(Document):
    """A team's keys, as the signed history that established them. Format 2 adds the checkpoint."""

    format: Literal[1, 2]
    team: Team
    keys: list[str] = Field(min_length=1, description="The lines of the stream `control/keys`.")
    checkpoint: str | None = Field(default=None, description="Of the log as it was when it had just these keys.")
