"""Checks that the runs which the API lists, with their verdicts, match the replay of the log.

The log may grow during the audit. So after a difference the new events are replayed and the run is compared again,
and the difference is a finding unless still newer events have changed the run.
"""

from evalledger._audit.replay import LogReplay
from evalledger._audit.sources import LedgerSource, prefetched_items
from evalledger_kernel.cost import sum_costs
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.errors import VerificationError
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


def _difference(replay: LogReplay, shown: RunView) -> str | None:
    """Returns which fields of the run's view differ from the log, or None. Raises if the log has no such run."""
    expected = _expected_view(replay, shown.run_id)
    if expected is None:
        raise _mismatch(shown.run_id, "the log has no such run")
    if shown == expected:
        return None
    return f"its {', '.join(name for name, value in expected if value != getattr(shown, name))}"


def _compare_again(api: Api, replay: LogReplay, listed: RunView, audited_size: int) -> bool:
    """Raises if a difference remains once the replay has caught up. Returns False if the run changed meanwhile."""
    run = listed.run_id
    _catch_up(api, replay)
    before = _expected_view(replay, run)
    # Only a log that has grown can explain why the run was listed otherwise.
    has_grown = replay.tree.size > audited_size
    difference = _difference(replay, api.runs.get(run) if has_grown and before else listed)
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
    for shown in prefetched_items(api.runs.page, limit=MAX_PAGE_ITEMS):
        run = shown.run_id
        if shown != _expected_view(replay, run) and not _compare_again(api, replay, shown, size):
            changing += 1
        position = store.mark_listed(run)
        if previous_position and position >= previous_position:
            raise _mismatch(run, "its place in the list, which decides `latest`")
        previous_position = position
    if unlisted := store.unlisted(size):
        raise _mismatch(unlisted, "it is not listed")
    return changing
