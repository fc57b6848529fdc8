"""One team of a local ledger, from the inside."""

from evalledger._local.ledger import LocalLedger
from evalledger_api.operations.traces import TracesHandler
from evalledger_ingestion.control import leases, runs


class TeamLedger:
    def __init__(self, home, database):
        self.local = LocalLedger(home, database)
        self.local.set_up()
        self.api, self.database = self.local.api, database
        whole = self.local.ledger
        self.content, self.admission, self.projector = whole.content, whole.admission, whole.projector
        self.checkpointer, self.writer = whole.checkpointer, whole.writer(home.team)
        self.store_spans = TracesHandler(self.api.caller).store_export
        self.enrol, self.find = self.api.hosts.enrol, self.api.runs.get
        self.put, self.put_file = self.local.host_api().put, self.local.host_api().put_file

    def append(self, lines):
        return self.admission.append(self.writer.team, lines)

    def assign(self, run, host):
        runs.assign(self.writer, run, host)

    def abandon_unattended(self, host=None):
        leases.abandon_unattended(self.writer, host)
