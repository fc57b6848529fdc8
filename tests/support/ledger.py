"""One team of a local ledger, from the inside."""

from evalledger._local.ledger import LocalLedger
from evalledger_api.operations.traces import TracesHandler
from evalledger_ingestion.control import leases, runs
from evalledger_kernel.workflow import PinnedWorkflow


class TeamLedger:
    def __init__(self, home, database):
        self.local = LocalLedger(home, database)
        self.local.set_up()
        self.api, self.database = self.local.api, database
        whole = self.local.ledger
        self.content, self.admission, self.projector = whole.content, whole.admission, whole.projector
        self.checkpointer, self.plane = whole.checkpointer, whole.plane(home.team)
        self.store_spans = self.api.traces.take = TracesHandler(self.api.caller).store_export
        self.api.runs.pinned = lambda digest: PinnedWorkflow.of(self.api.runs.workflow(digest))
        self.enrol, self.find = self.api.hosts.enrol, self.api.runs.get
        self.put, self.put_file = self.local.dispatch().put, self.local.dispatch().put_file

    def append(self, lines):
        return self.admission.append(self.plane.team, lines)

    def assign(self, run, host):
        runs.assign(self.plane, run, host)

    def abandon_unattended(self, host=None):
        leases.abandon_unattended(self.plane, host)
