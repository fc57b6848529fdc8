"""Checks that what the API shows matches the replay of the log.

The log may grow during the audit. So after a difference the new events are replayed and the run is compared again,
and the difference is a finding unless still newer events have changed the run.
"""

from collections.abc import Callable, Iterable
from itertools import zip_longest

from evalledger._audit.replay import LogReplay
from evalledger._audit.replay_store import fingerprint
from evalledger._audit.sources import LedgerSource, prefetched_items
from evalledger_kernel.cost import sum_costs
from evalledger_kernel.events.work import PASSES, DecisionState, PassState, id_of
from evalledger_kernel.grading.views import decision_view, pass_view
from evalledger_kernel.paging import all_items
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.base import Document
from evalledger_schemas.errors import BadInputError, VerificationError
from evalledger_schemas.operations.public import Api
from evalledger_schemas.views import RunView


def _mismatch(run: str, what: str) -> VerificationError:
    message = f"what is shown of run {run} is not what the log says: {what}; `evalledger rebuild` repairs it"
    return VerificationError("projection_mismatch", message)


def _expected_view(replay: LogReplay, run: str) -> RunView | None:
    """Returns the view of a run that the replay implies, or None if the log has no such run."""
    facts = replay.store.facts_of(run)
    if facts is None:
        return None
    baseline = replay.store.facts_of(facts.baseline)
    calibration = [one for one in map(replay.store.facts_of, facts.calibration_runs) if one]
    return facts.view(sum_costs([facts.total_cost]), replay.history.keys, baseline, calibration)


def _catch_up(api: Api, replay: LogReplay) -> None:
    """Replays the events that were added since the replay stopped."""
    source = LedgerSource(api, replay.history.team)
    replay.run(source.checkpoint, source.entries(replay.tree.size), [])


def _run_difference(api: Api, replay: LogReplay, run: str) -> str | None:
    """Returns which fields of the run's view differ from the log, or None. Raises if the log has no such run."""
    expected = _expected_view(replay, run)
    if expected is None:
        raise _mismatch(run, "the log has no such run")
    shown = api.runs.get(run)
    if shown == expected:
        return None
    return f"its {', '.join(name for name, value in expected if value != getattr(shown, name))}"


def _fingerprints_match(shown: Iterable[Document], expected: Iterable[bytes]) -> bool:
    return all(one == other for one, other in zip_longest(map(fingerprint, shown), expected))


def _work_difference(api: Api, replay: LogReplay, run: str) -> str | None:
    """Returns what differs from the log among the run's grading passes, executions and decisions, or None."""
    facts = replay.store.facts_of(run)
    keys = replay.history.keys
    work = replay.store.work_of(run)
    assert facts
    passes = [pass_view(id_of(name), state, facts, keys) for name, state in work if isinstance(state, PassState)]
    decisions = [
        decision_view(
            id_of(name),
            state,
            facts,
            keys,
            replay.store.facts_of(state.baseline),
            map(replay.store.facts_of, state.calibration_runs),
        )
        for name, state in work
        if isinstance(state, DecisionState)
    ]
    if passes != list(all_items(api.passes.page, run)) or decisions != list(all_items(api.decisions.page, run)):
        return "its grading passes or later decisions"
    for authority in replay.store.authorities(run) if facts.sealed else ():
        try:
            shown = api.gates.standing(run, decision=id_of(authority.decision))
        except BadInputError:
            shown = None
        if shown != authority:
            return "which of its decisions are authoritative"
    for view in passes:
        stages = view.stages
        expected = (
            fingerprint(state.view(view.pass_id, row, stages[stage], not view.closed))
            for row, stage, state in replay.store.executions(PASSES + view.pass_id)
        )
        listed = all_items(api.passes.executions, view.pass_id, limit=MAX_PAGE_ITEMS)
        # A sample's value is read from its saved result, and is in neither the log nor a projection.
        signed = (one.model_copy(update={"sampled": None}) if one.sampled else one for one in listed)
        if not _fingerprints_match(signed, expected):
            return f"the executions of grading pass {view.pass_id}"
    return None


def _compare_again(
    api: Api, replay: LogReplay, run: str, find_difference: Callable[[Api, LogReplay, str], str | None]
) -> bool:
    """Raises if a difference remains once the replay has caught up. Returns False if the run changed meanwhile."""
    _catch_up(api, replay)
    before = _expected_view(replay, run)
    difference = find_difference(api, replay, run)
    if not difference:
        return True
    _catch_up(api, replay)
    if before == _expected_view(replay, run):
        raise _mismatch(run, difference)
    return False


def compare(api: Api, replay: LogReplay) -> int:
    """Checks every run that the API lists, and that none is missing. Returns how many could not be compared."""
    store = replay.store
    size = replay.tree.size
    changing = 0
    previous_position = None
    if api.log.trust().keys[: len(replay.key_lines)] != replay.key_lines:
        raise VerificationError("log_rewritten", "the trust files that the ledger gives out lack keys of its log")
    for shown in all_items(api.runs.page, limit=MAX_PAGE_ITEMS):
        run = shown.run_id
        matches = shown == _expected_view(replay, run) or _compare_again(api, replay, run, _run_difference)
        if matches and _work_difference(api, replay, run):
            matches = _compare_again(api, replay, run, _work_difference)
        if not matches:
            changing += 1
        position = store.mark_listed(run)
        if previous_position and position >= previous_position:
            raise _mismatch(run, "its place in the list, which decides `latest`")
        previous_position = position
        if shown.closed:
            rows = (view.row for view in prefetched_items(api.runs.rows, run, limit=MAX_PAGE_ITEMS))
            if not _fingerprints_match(rows, store.fingerprints(run, "row")):
                raise _mismatch(run, "its rows")
            if not _fingerprints_match(
                all_items(api.runs.artifacts, run, limit=MAX_PAGE_ITEMS), store.fingerprints(run, "artifact")
            ):
                raise _mismatch(run, "its artifacts")
    if unlisted := store.unlisted(size):
        raise _mismatch(unlisted, "it is not listed")
    return changing
