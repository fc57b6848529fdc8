"""Declares the listing of the workflow versions that were uploaded."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import Page
from evalledger_schemas.base import Digest, Document, Name
from evalledger_schemas.operations.declaration import ApiGroup, operation
from evalledger_schemas.operations.parameters import Limit
from evalledger_schemas.permissions import SEE_RUNS
from evalledger_schemas.views import RunView

WorkflowSearch = Annotated[Name | None, Field(description="A part of its last run's name, or the start of its digest.")]
WorkflowCursor = Annotated[
    str | None, Field(pattern="^[0-9TZ:.-]{1,27}_sha256:[0-9a-f]{64}$", description="The `next` of the page before.")
]


class UploadedWorkflow(Document):
    """A workflow version whose files the ledger keeps, so that a worker can run it."""

    workflow: Digest
    used_at: str = Field(description="When it was last uploaded, or a run of it was last requested.")
    last_run: RunView | None = Field(description="Null if it has never run.")


class WorkflowsApi(ApiGroup):
    """Finds the workflow versions that a worker can run."""

    @operation("list_workflows", "GET", "/api/v1/workflows", needs=SEE_RUNS)
    def page(
        self, *, search: WorkflowSearch = None, limit: Limit = 100, cursor: WorkflowCursor = None
    ) -> Page[UploadedWorkflow]:
        """Lists the uploaded workflow versions whose files are kept, the last used first."""
