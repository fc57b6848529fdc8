"""Where a new run is recorded: the ledger, a bundle, or both."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from evalledger._local import reports
from evalledger._local.home import Home, now
from evalledger._local.reports import RunReport
from evalledger_host.recording.bundle import write_bundle
from evalledger_host.recording.recorder import Host, Recorder, new_run_id
from evalledger_kernel.facts import RunFacts
from evalledger_kernel.workflow import PinnedWorkflow

Work = Callable[[Recorder], RunFacts]


@dataclass(frozen=True)
class Recorded:
    report: RunReport
    bundle: Path | None
    already_recorded: bool = False


@dataclass(frozen=True)
class Destination:
    home: Home
    out: Path | None
    bundle_only: bool
    progress: Callable[[str], None]
    shown_rows: int

    def record(self, workflow: PinnedWorkflow, work: Work, import_key: str | None = None) -> Recorded:
        """`work` is not done if the ledger already has a sealed run with this `import_key`."""
        host = Host(self.home.host_signer(), self.home.team, "developer", now, self.progress)
        if self.bundle_only:
            return self._into_bundle(host, workflow, work)
        return self._into_ledger(host, workflow, work, import_key)

    def _into_bundle(self, host: Host, workflow: PinnedWorkflow, work: Work) -> Recorded:
        run = new_run_id()
        out = self.out or Path(f"bundle-{run[:12]}")
        with write_bundle(out) as bundle:
            facts = work(Recorder(host, bundle, run, workflow))
        return Recorded(reports.from_own_bundle(out, facts, self.shown_rows), out)

    def _into_ledger(self, host: Host, workflow: PinnedWorkflow, work: Work, import_key: str | None) -> Recorded:
        from evalledger._local.ledger import open_ledger  # Only here is a database driver needed.

        with ExitStack() as held:
            bundle = held.enter_context(write_bundle(self.out)) if self.out else None
            ledger = held.enter_context(open_ledger(self.home, writing=True))
            earlier = None
            if import_key:
                held.enter_context(ledger.database.lock(f"{ledger.team}/import/{import_key}"))
                earlier = ledger.sealed_import(import_key, host.signer.key_id)
            run = earlier or new_run_id()
            if not earlier:
                with ledger.control.attending(run):
                    work(Recorder(host, ledger, run, workflow))
            view = ledger.find(run)
            if bundle:
                ledger.export(view, bundle)
            return Recorded(reports.from_ledger(ledger, view, self.shown_rows), self.out, bool(earlier))
