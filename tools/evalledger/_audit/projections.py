"""Holds what the API shows against the replay.

The log may grow meanwhile. So a difference is looked at again between two replays of the new events, which are
checked like any others, and it is a finding unless those events changed the run.
"""

from collections.abc import Iterable
from itertools import zip_longest

from evalledger._audit.replay import LogReplay
from evalledger._audit.sources import LedgerSource, fetched_ahead
from evalledger._audit.spool import fingerprint
from evalledger._backend.connect import Api
from evalledger_kernel.cost import total
from evalledger_kernel.errors import BadInputError, VerificationError
from evalledger_kernel.events.work import PASSES, DecisionState, PassState, id_of
from evalledger_kernel.grading.views import decision_view, pass_view
from evalledger_kernel.paging import every
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.base import Document
from evalledger_schemas.views import RunView


def _mismatch(run: str, what: str) -> VerificationError:
    message = f"what is shown of run {run} is not what the log says: {what}; `evalledger rebuild` mends it"
    return VerificationError("projection_mismatch", message)


def _due(replay: LogReplay, run: str) -> RunView | None:
    facts = replay.spool.facts_of(run)
    return (
        facts.view(total([facts.total_cost]), replay.history.keys, replay.spool.facts_of(facts.baseline))
        if facts
        else None
    )


def _catch_up(api: Api, replay: LogReplay) -> None:
    source = LedgerSource(api, replay.history.team)
    replay.run(source.checkpoint, source.entries(replay.tree.size), [])


def _holds_still(api: Api, replay: LogReplay, shown: RunView) -> bool:
    """False for a run that changes too often to be compared."""
    if shown == _due(replay, run := shown.run_id):
        return True
    _catch_up(api, replay)
    if (due := _due(replay, run)) is None:
        raise _mismatch(run, "the log has no such run")
    if (shown := api.runs.get(run)) == due:
        return True
    _catch_up(api, replay)
    if due == _due(replay, run):
        raise _mismatch(run, f"its {', '.join(name for name, value in due if value != getattr(shown, name))}")
    return False


def _same(shown: Iterable[Document], due: Iterable[bytes]) -> bool:
    return all(one == other for one, other in zip_longest(map(fingerprint, shown), due))


def _work_differs(api: Api, replay: LogReplay, run: str) -> str | None:
    facts, keys, work = replay.spool.facts_of(run), replay.history.keys, replay.spool.work_of(run)
    assert facts
    passes = [pass_view(id_of(name), one, facts, keys) for name, one in work if isinstance(one, PassState)]
    decisions = [
        decision_view(id_of(name), one, facts, keys, replay.spool.facts_of(one.baseline))
        for name, one in work
        if isinstance(one, DecisionState)
    ]
    if passes != list(every(api.passes.page, run)) or decisions != list(every(api.decisions.page, run)):
        return "its passes or later decisions"
    for standing in replay.spool.standings(run) if facts.sealed else ():
        try:
            shown = api.gates.standing(run, decision=id_of(standing.decision))
        except BadInputError:
            shown = None
        if shown != standing:
            return "which of its decisions are authoritative"
    for view in passes:
        stages = view.stages
        due = (
            fingerprint(one.view(view.pass_id, row, stages[stage], not view.closed))
            for row, stage, one in replay.spool.executions(PASSES + view.pass_id)
        )
        if not _same(every(api.passes.executions, view.pass_id, limit=MAX_PAGE_ITEMS), due):
            return f"the executions of pass {view.pass_id}"
    return None


def _work_holds_still(api: Api, replay: LogReplay, run: str) -> bool:
    if _work_differs(api, replay, run):
        _catch_up(api, replay)
        before = _due(replay, run)
        if what := _work_differs(api, replay, run):
            _catch_up(api, replay)
            if before == _due(replay, run):
                raise _mismatch(run, what)
            return False
    return True


def compare(api: Api, replay: LogReplay) -> int:
    """Gives the number of runs that could not be compared."""
    spool, size, moving, later = replay.spool, replay.tree.size, 0, None
    if api.log.trust().keys[: len(replay.key_lines)] != replay.key_lines:
        raise VerificationError("log_rewritten", "the trust files that the ledger gives out lack keys of its log")
    for shown in every(api.runs.page, limit=MAX_PAGE_ITEMS):
        run = shown.run_id
        moving += not (_holds_still(api, replay, shown) and _work_holds_still(api, replay, run))
        if (opened := spool.mark_listed(run)) >= (later or opened + 1):
            raise _mismatch(run, "its place in the list, which decides `latest`")
        later = opened
        if shown.closed:
            rows = (found.row for found in fetched_ahead(api.runs.rows, run, limit=MAX_PAGE_ITEMS))
            if not _same(rows, spool.fingerprints(run, "row")):
                raise _mismatch(run, "its rows")
            if not _same(every(api.runs.artifacts, run, limit=MAX_PAGE_ITEMS), spool.fingerprints(run, "artifact")):
                raise _mismatch(run, "its artifacts")
    if unlisted := spool.unlisted(size):
        raise _mismatch(unlisted, "it is not listed")
    return moving
