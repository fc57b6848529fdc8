"""Asks the kernel's release rules whether a bundle's run may ship, and refuses where only a ledger could say."""

from collections.abc import Callable
from functools import partial

from evalledger._backend.bundles.bundle_set import not_in_bundle
from evalledger._backend.bundles.bundled_run import OwnRun
from evalledger._backend.bundles.handlers import BundleHandler
from evalledger._home import now
from evalledger_kernel.decision_currency import is_current
from evalledger_kernel.events.work import signed_verdict
from evalledger_kernel.governance.authority import RecordedDecision, check_authority
from evalledger_kernel.governance.commits import commit_refusal
from evalledger_kernel.governance.gates import GATES, GateHistory
from evalledger_kernel.governance.release import ReleaseCandidate, ReleaseRules, ReleaseTarget, TryCounts, as_refusal
from evalledger_schemas.api import Page
from evalledger_schemas.operations.releases import GatesApi
from evalledger_schemas.releases import GateStatus, Release, Tries

_ASK_THE_LEDGER = "run `evalledger check RUN` against the ledger"
_REFUSALS = {
    "gate_governed": "its gate is governed, and a bundle cannot show that a decision is authoritative; "
    + _ASK_THE_LEDGER,
    "governance_unknown": "its bundle is from an earlier release, and does not say whether the gate is governed; "
    "export it, or run it, again",
    "tries_unknown": f"its policy limits the number of tries, and a bundle shows only one; {_ASK_THE_LEDGER}",
}


def _is_governed(run: OwnRun, gate: str) -> bool:
    """Says whether the manifest lists the gate as governed, or a decision under it read the gate's approval."""
    read = (head.stream for one in run.decisions if one.policy.name == gate for head in one.body.inputs)
    return gate in (run.bundle.manifest.governed_gates or ()) or any(stream.startswith(GATES) for stream in read)


def _why_only_a_ledger_can_say(run: OwnRun, decided: RecordedDecision) -> str | None:
    """Returns why a pass is not enough. The manifest is not signed, so it can only add a refusal."""
    if _is_governed(run, decided.policy.name):
        return "gate_governed"
    if run.bundle.manifest.governed_gates is None:
        return "governance_unknown"
    return "tries_unknown" if decided.policy.max_tries or decided.policy.max_gate_tries else None


def _stream_length(run: OwnRun, stream: str) -> int:
    head = run.bundle.head(stream)
    return head.seq if head else 0


def _candidate(run: OwnRun, decided: RecordedDecision) -> ReleaseCandidate:
    """Its verdict is the signed one, since a bundle that a distrusted key signed does not verify."""
    count: Callable[[str], int] = partial(_stream_length, run)
    authority = check_authority(decided, None, count, lambda digest: run.bundle.workflow)
    is_still_current = partial(is_current, decided, count, run.bundle.events)
    return ReleaseCandidate(decided, authority, signed_verdict(decided.body), is_still_current)


def _own_tries(run: OwnRun) -> TryCounts:
    """Counts the tries that the bundle shows: its run, and that run's regrades."""
    passes = sum(not one.sample for one in run.bundle.verified.passes)
    tries = Tries(runs=1, passes=max(passes - 1, 0))
    return TryCounts(tries, tries, tries)


class GatesHandler(BundleHandler):
    group = GatesApi

    def page(self, *, limit: int, cursor: str | None) -> Page[GateStatus]:
        """Lists the gates that were governed when the bundles were exported."""
        names = {name for run in self._bundles.own.values() for name in run.bundle.manifest.governed_gates or ()}
        return Page(items=[GateStatus(gate=name, governed=True) for name in sorted(names)], next=None)

    def check(
        self,
        gate: str,
        *,
        subject: str | None,
        run: str | None,
        suite: str | None,
        policy: str | None,
        rollback: bool,
        commit: str | None,
    ) -> Release:
        if rollback:
            raise not_in_bundle(f"a bundle does not show what was promoted; for --rollback, {_ASK_THE_LEDGER}")
        if run is None or subject or suite:
            raise not_in_bundle("a bundle answers only for its own run")
        own = self._bundles.own_run(run)
        found = [_candidate(own, one) for one in own.decisions if one.policy.name == gate]
        rules = ReleaseRules(
            GateHistory(gate, ()),
            lambda digest: own.bundle.workflow,
            lambda *_: _own_tries(own),
            now(),
            may_read_policy=True,
        )
        ruling = rules.may_ship(found, [own.run], ReleaseTarget(policy=policy))
        release = rules.release(ruling, own.view.subject).model_copy(update={"governed": _is_governed(own, gate)})
        if ruling.refusal or ruling.basis is None:
            return release
        if commit and (refusal := commit_refusal(own.view.source, commit)):
            return as_refusal(release, refusal)
        if refusal := _why_only_a_ledger_can_say(own, ruling.basis.decided):
            return release.model_copy(update={"allowed": False, "refusal": refusal, "message": _REFUSALS[refusal]})
        return release
