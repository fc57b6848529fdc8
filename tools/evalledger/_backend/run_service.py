"""Makes a run for a command, on this host or through a worker, into the ledger, a bundle or both."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import Protocol

from evalledger._backend import baselines, grading, reports
from evalledger._backend.connection import Backend, open_backend
from evalledger._backend.reports import RunReport
from evalledger._backend.signals import handled_by
from evalledger._client import archives
from evalledger._home import Home, now
from evalledger._verify.bundle import OpenBundle, open_bundle
from evalledger._verify.trust import trust_in_own_work
from evalledger_host.managed.ledger_retries import LedgerRetries
from evalledger_host.recording.bundle import bundle_draft, write_bundle
from evalledger_host.recording.recorder import Recorder, SigningHost, new_run_id
from evalledger_host.results.run_results import RunResults
from evalledger_host.runs.driver import BundledBaseline, RunDriver, RunSource
from evalledger_host.runs.imports import PreparedImport
from evalledger_host.runs.sources import ImportedResults, LocalSuite
from evalledger_host.sandbox.process import Workspace
from evalledger_host.workflows.resolution import PackedWorkflow
from evalledger_kernel.permissions import require
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import Accepted
from evalledger_schemas.base import HostScope
from evalledger_schemas.errors import BadInputError, NotAuthorisedError, UnavailableError
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.grading import DecisionRequest, DecisionView
from evalledger_schemas.operations.host import HostApi
from evalledger_schemas.operations.public import Api
from evalledger_schemas.permissions import EXPORT, SEE_RUNS
from evalledger_schemas.policy import Policy
from evalledger_schemas.releases import ReportFormat
from evalledger_schemas.views import RunView


class RunRequester(Protocol):
    """Asks the ledger for a run that a worker will make."""

    def __call__(self, api: Api, /, *, baseline: str | None) -> Accepted: ...


@dataclass(frozen=True)
class RecordedRun:
    """A finished run as a command reports it. `explanation` says why its attempt failed, if it did."""

    report: RunReport
    bundle: Path | None
    already_recorded: bool = False
    explanation: str | None = None


@dataclass
class _Signals:
    """Turns a signal into a request to cancel, so that the run is still sealed with what it has."""

    interrupted: Event
    was_received: bool = False

    def _receive(self, *_: object) -> None:
        self.was_received = True
        Thread(target=self.interrupted.set).start()  # The thread that was interrupted may hold the event's lock.

    def deferred(self) -> AbstractContextManager[None]:
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # Under `nohup`, a hang-up stays ignored.
            return handled_by(self._receive)
        return handled_by(self._receive, signal.SIGHUP)


@dataclass(frozen=True)
class RunService:
    """Makes runs under one command's options. `out` is the folder or ZIP file for the bundle, if one is wanted.

    `baseline` names a run of the ledger, or is a verified bundle.
    """

    home: Home
    out: Path | None
    bundle_only: bool
    progress: Callable[[str], None]
    shown_rows: int
    baseline: str | OpenBundle | None = None
    report_files: Mapping[ReportFormat, Path] = field(default_factory=dict)
    interrupted: Event = field(default_factory=Event)

    def under(self, policy: Policy) -> "RunService":
        """Returns the service for a run under this policy, and says what becomes of a baseline bundle.

        A CI job hands over the main branch's bundle whatever the policy is, so one that no rule reads is left out.
        """
        if not isinstance(self.baseline, OpenBundle):
            return self
        path = self.baseline.path
        if not policy.reads_baseline:
            self.progress(f"No rule of the policy reads a baseline, so {path} has no part in the verdict")
            return replace(self, baseline=None)
        verified = self.baseline.verified
        verdict = verified.facts.view(verified.facts.total_cost).gate.verdict
        self.progress(
            f"Comparing with run {verified.facts.run[:12]} from {path}, whose verdict under the gate "
            f"{verified.policy.name} was {verdict}"
        )
        return self

    def run_suite(self, resolved: PackedWorkflow, workspace: Workspace) -> RecordedRun:
        """Runs on this machine the suite that is packed in `workspace`, and records the run."""
        source = LocalSuite(
            resolved.pinned, resolved.opening(), workspace, self.home.host_environment(personal=True), self.home.cache
        )
        recorded = self._record(resolved.pinned, source)
        return replace(recorded, explanation=source.explanation)

    def import_results(self, prepared: PreparedImport, results: RunResults) -> RecordedRun:
        """Records result files as a run, unless the ledger already has a sealed run of them under these settings.

        If this home cannot sign for its server, a worker is asked to read the files instead.
        """
        request = partial(archives.request_import, prepared=prepared)
        recorded = self._record(prepared.workflow, ImportedResults(prepared, results), prepared.key, request)
        return replace(recorded, explanation=recorded.explanation or results.explanation or None)

    def _record(
        self,
        workflow: PinnedWorkflow,
        source: RunSource,
        import_key: str | None = None,
        keyless: RunRequester | None = None,
    ) -> RecordedRun:
        """Makes a run as this home's host. `keyless` asks a worker instead, if the server does not know that host."""
        plan = workflow.version.suite.grading
        policy = workflow.version.policy
        if self.bundle_only:
            if plan:
                raise BadInputError("usage", "grading needs a ledger; leave out --bundle-only")
            return self._into_bundle(workflow, source)
        with self._open_backend(plan, executes=not import_key) as (backend, draft), ExitStack() as held:
            try:
                host_api = backend.retrying_host_api(LedgerRetries(self.interrupted, self.progress))
                scope = host_api.scope()
            except (NotAuthorisedError, UnavailableError) as error:
                if not self.home.server:
                    raise
                if keyless and error.code != "key_inactive":
                    self.progress(f"A worker will read the files, since {error.message}")
                    return self._managed(backend, draft, keyless, False, policy)
                remedy = "to have a worker do it, with no key, add --managed"
                raise type(error)(error.code, f"{error.message}; {remedy}") from None
            baseline = self._baseline(backend.api, policy)
            earlier = None
            if import_key:
                held.enter_context(backend.import_lock(import_key))
                earlier = host_api.earlier_import(import_key)
            run = earlier or new_run_id()
            is_repeated = earlier is not None and backend.api.runs.get(run).sealed
            if not is_repeated:
                recorder = Recorder(self._host(backend.team, scope), host_api, run, workflow, host_api.grading)
                with backend.holding_run(run) as heartbeat:
                    if earlier:
                        self.progress(f"Resuming run {run}, which was stopped while it was graded")
                        recorder.resume(host_api.events(run))
                    self._driver(recorder, host_api, heartbeat.is_cancelled, baseline).finish(source)
            terms = DecisionRequest(policy=policy, baseline=baseline, reuse=True)
            return self._report(backend, draft, backend.api.runs.get(run), is_repeated, terms)

    def _driver(
        self,
        recorder: Recorder,
        api: HostApi | None,
        is_cancelled: Callable[[], bool],
        baseline: str | BundledBaseline | None,
    ) -> RunDriver:
        """Returns a driver whose run is cancelled by a signal, as well as by `is_cancelled`."""
        signals = _Signals(self.interrupted)
        environment = partial(self.home.host_environment, personal=True)
        return RunDriver(
            recorder, api, environment, lambda: signals.was_received or is_cancelled(), signals.deferred, baseline
        )

    def request(
        self, request: RunRequester, executes: bool, plan: GradingPlan | None = None, policy: Policy | None = None
    ) -> RecordedRun:
        """Has a worker make the run, and waits for it.

        `policy` is an import's. If the files were already imported, that run is decided again under it.
        """
        if self.bundle_only:
            raise BadInputError("usage", "a managed run is made in a ledger; give --managed or --bundle-only")
        with self._open_backend(plan, executes) as (backend, draft):
            return self._managed(backend, draft, request, executes, policy)

    def _decision(self, backend: Backend, view: RunView, repeated: bool, terms: DecisionRequest) -> DecisionView | None:
        """Returns the run's own decision. A repeated import gets one under the policy and baseline that it gave."""
        if not view.sealed:
            return None
        if not repeated:
            return backend.api.decisions.get(view.run_id)
        return grading.wait_for_decision(backend, lambda api: api.decisions.request(view.run_id, terms), self.progress)

    def _baseline(self, api: Api, policy: Policy | None = None) -> str | None:
        """Returns the full id of the baseline that the command named, once it is known to be usable."""
        if self.baseline is None:
            return None
        if policy and not policy.reads_baseline:
            raise BadInputError("usage", "no rule of the policy reads a baseline; add `regressions` or `nonInferior`")
        if isinstance(self.baseline, OpenBundle):
            return baselines.publish_baseline(api, self.baseline, self.progress)
        return baselines.sealed_run(api, self.baseline)

    def _host(self, team: str, scope: HostScope) -> SigningHost:
        return SigningHost(self.home.host_signer(), team, scope, now, self.progress)

    def _into_bundle(self, workflow: PinnedWorkflow, source: RunSource) -> RecordedRun:
        """Makes a run with no ledger. Its bundle gets those of a baseline's events that its decision read."""
        if isinstance(self.baseline, str):
            raise BadInputError(
                "usage",
                f"the baseline {self.baseline} is taken for a run, which needs a ledger; "
                f"give a bundle's path, such as ./{self.baseline}, or leave out --bundle-only",
            )
        run = new_run_id()
        out = self.out or Path(f"bundle-{run[:12]}")
        host = self._host(self.home.team, "developer")
        baseline = None
        with write_bundle(out) as bundle:
            if self.baseline:
                baseline = BundledBaseline(baselines.baseline_heads(self.baseline, run, workflow), self.baseline.events)
                for head in baseline.heads:
                    bundle.add_context(baseline.events_of(head.stream))
            facts = self._driver(Recorder(host, bundle, run, workflow), None, lambda: False, baseline).finish(source)
            report = reports.from_own_bundle(bundle.folder, facts, self.shown_rows)
        if self.report_files:
            self._report_on_bundle(out, host, self.baseline)
        return RecordedRun(replace(report, reference=str(out)), out)

    def _report_on_bundle(self, out: Path, host: SigningHost, baseline: OpenBundle | None) -> None:
        """Writes the reports that were asked for, from the bundle that this command has just written."""
        from evalledger._backend.bundles.api import BundleApi

        trust = trust_in_own_work(host.signer.public_key, baseline.trust if baseline else None)
        with open_bundle(out, lambda team: trust) as own:
            bundles = [own, baseline] if baseline else [own]
            # A CI job's bundles are in a scratch folder. Its reader has the new one, which holds the baseline too.
            lasting = (one for one in bundles if not one.path.resolve().is_relative_to(self.home.work.resolve()))
            references = {own.verified.facts.run: out.name} | {one.verified.facts.run: str(one.path) for one in lasting}
            with closing(BundleApi(bundles, references)) as api:
                reports.write_report_files(self.report_files, partial(api.reports.of_run, own.verified.facts.run))

    @contextmanager
    def _open_backend(self, plan: GradingPlan | None, executes: bool) -> Iterator[tuple[Backend, Path | None]]:
        """Yields the backend, and the draft folder of the bundle if one is wanted.

        Before any work is spent, it checks that the result can be read, and written where it was asked for.
        """
        with ExitStack() as held:
            draft = held.enter_context(bundle_draft(self.out)) if self.out else None
            backend = held.enter_context(open_backend(writing=True))
            require(backend.api.team.me().permissions, EXPORT if draft else SEE_RUNS)
            if draft:
                backend.remember_keys()
            if executes:
                backend.apply_config()
            for check in grading.readiness(backend, plan).checks if plan else ():
                if check.code == "forbidden":
                    raise NotAuthorisedError("forbidden", f"evaluator `{check.evaluator_id}`: {check.remedy}")
                if check.code:
                    self.progress(f"warning: evaluator `{check.evaluator_id}` is not ready: {check.remedy}")
            yield backend, draft

    def _managed(
        self, backend: Backend, draft: Path | None, request: RunRequester, executes: bool, policy: Policy | None
    ) -> RecordedRun:
        """Requests the run and waits until it is closed. Ctrl-C cancels it, unless it is someone else's run too."""
        with backend.worker(executes, self.progress) as work_on:
            baseline = self._baseline(backend.api)
            accepted = request(backend.api, baseline=baseline)
            work_on(accepted.run_id)
            try:
                view = self._follow(backend.api, accepted.run_id)
            except KeyboardInterrupt:
                if accepted.repeated:  # It is someone else's run too.
                    raise
                self.progress("Cancelling the run; interrupt again to stop waiting")
                with suppress(BadInputError):  # It has just ended.
                    backend.api.runs.cancel(accepted.run_id)
                view = self._follow(backend.api, accepted.run_id)
        terms = DecisionRequest(policy=policy, baseline=baseline, reuse=True)
        return self._report(backend, draft, view, accepted.repeated, terms)

    def _follow(self, api: Api, run: str) -> RunView:
        """Reports the run's progress until it is closed, and returns its last view."""
        last_state = None
        for view in api.runs.follow(run):
            state = (
                "waiting for a worker (one runs in `serve` or `worker`)"
                if view.status == "queued"
                else f"in attempt {max(view.attempts, 1)}"
            )
            if view.closed:
                break
            if state != last_state:
                self.progress(f"Run {run} is {state}")
                last_state = state
        return view

    def _report(
        self, backend: Backend, draft: Path | None, view: RunView, repeated: bool, terms: DecisionRequest
    ) -> RecordedRun:
        """Writes the reports and the bundle that were asked for, and returns what the command shows."""
        decision = self._decision(backend, view, repeated, terms)
        decision_id = decision.decision_id if decision else None
        view = backend.api.runs.get(view.run_id)
        reports.write_report_files(
            self.report_files, lambda kind: backend.api.reports.of_run(view.run_id, kind, decision=decision_id)
        )
        if draft and view.sealed:
            archives.export(backend.api, view.run_id, draft, proofs=view.managed)
            backend.remember_keys()
        report = reports.from_ledger(backend.api, view, self.shown_rows, decision=decision)
        explanation = reports.read_explanation(backend.api, view) if view.managed else None
        return RecordedRun(report, self.out if view.sealed else None, repeated, explanation)
