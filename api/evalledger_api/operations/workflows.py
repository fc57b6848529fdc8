"""Lists the workflow versions that were uploaded."""

from evalledger_api.operations.handler import Handler
from evalledger_kernel.paging import page_of
from evalledger_projections import runs, workflows
from evalledger_schemas.api import Page
from evalledger_schemas.operations.workflows import UploadedWorkflow, WorkflowsApi


class WorkflowsHandler(Handler):
    group = WorkflowsApi

    def page(self, *, search: str | None, limit: int, cursor: str | None) -> Page[UploadedWorkflow]:
        self._catch_up()
        keys = self._keyring()
        used_at, _, workflow = (cursor or "").partition("_")
        before = (used_at, workflow) if cursor else None
        found = []
        with self._database.snapshot() as sql:
            for one in workflows.uploaded(sql, self._team, (search or "").casefold(), before, limit + 1):
                last_run = runs.find(sql, self._team, keys, one.last_run) if one.last_run else None
                view = UploadedWorkflow(workflow=one.workflow, used_at=one.used_at, last_run=last_run)
                found.append((f"{one.used_at}_{one.workflow}", view))
        return page_of(found, limit)
