"""Holds what the API shows of each run against the replay. The log may grow meanwhile."""

from collections.abc import Iterable
from itertools import zip_longest

from evalledger._audit.replay import LogReplay
from evalledger._audit.spool import fingerprint
from evalledger._backend.connect import Api
from evalledger._client.asking import every
from evalledger._verify import trust
from evalledger_kernel.cost import total
from evalledger_kernel.errors import RefusedError, VerificationError
from evalledger_kernel.events.envelope import authenticate
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.facts import RunFacts
from evalledger_schemas.api import MAX_PAGE_ITEMS
from evalledger_schemas.base import Document
from evalledger_schemas.views import RunView


def _mismatch(run: str, what: str) -> VerificationError:
    return VerificationError(
        "projection_mismatch",
        f"what is shown of run {run} is not what the log says: {what}; `evalledger rebuild` mends it",
    )


def _has_moved_on(api: Api, shown: RunView, size: int) -> bool:
    """A view is excused only by a signed event of its run, after the checkpoint."""
    if shown.position is None or shown.position <= size:
        return False
    entries = api.log.entries(limit=1, cursor=str(shown.position - 1)).items
    try:
        keys = trust.of_document(api.log.trust(), "the server").keys
        return bool(entries) and authenticate(entries[0].line.encode(), keys.find).header.run == shown.run_id
    except RefusedError:
        return False


def _differences(shown: RunView, facts: RunFacts, keys: Keyring) -> list[str]:
    return [name for name, value in facts.view(total([facts.cost]), keys) if value != getattr(shown, name)]


def _same(shown: Iterable[Document], due: Iterable[bytes]) -> bool:
    return all(one == other for one, other in zip_longest(map(fingerprint, shown), due))


def compare(api: Api, replay: LogReplay, size: int) -> int:
    """Gives the number of runs that have changed since the checkpoint, and so could not be compared."""
    spool, moved_on = replay.spool, 0
    for shown in every(api.runs.page, limit=MAX_PAGE_ITEMS):
        run, facts = shown.run_id, spool.take_for_comparison(shown.run_id)
        if _has_moved_on(api, shown, size):
            moved_on += 1
            continue
        if facts is None:
            raise _mismatch(run, "the log has no such run")
        if (differing := _differences(shown, facts, replay.history.keys)) and (
            not shown.tainted or _differences(shown, facts, trust.of_document(api.log.trust(), "the server").keys)
        ):
            raise _mismatch(run, f"its {', '.join(differing)}")
        if shown.closed:
            rows = (found.row for found in every(api.runs.rows, run, limit=MAX_PAGE_ITEMS))
            if not _same(rows, spool.fingerprints(run, "row")):
                raise _mismatch(run, "its rows")
            if not _same(every(api.runs.artifacts, run, limit=MAX_PAGE_ITEMS), spool.fingerprints(run, "artifact")):
                raise _mismatch(run, "its artifacts")
    if unlisted := next(spool.runs(only_uncompared=True), None):
        raise _mismatch(unlisted.run, "it is not listed")
    return moved_on
