"""Works out which of a run's traces must be erased with one of its answers."""

from collections.abc import Mapping

from evalledger_schemas.retention import RowLink


def traces_to_erase(row: int, links: Mapping[int, RowLink], captured: set[str]) -> set[str]:
    """Returns every trace of the run, except those of linked answers that cannot quote this one.

    `links` ties rows to their traces, of which a row's own is the last. `captured` has all of the run's traces.
    """
    linked = {trace for link in links.values() for trace in link.traces}
    if row in links:
        *earlier, last = links[row].traces
        earlier_turns = {trace for link in links.values() if link.traces[-1] in earlier for trace in link.traces}
        own = (set(earlier) - earlier_turns) | {last}
    else:
        own = linked - {link.traces[-1] for link in links.values()}
    unrelated = {trace for link in links.values() if own.isdisjoint(link.traces) for trace in link.traces}
    return (captured | linked) - unrelated
