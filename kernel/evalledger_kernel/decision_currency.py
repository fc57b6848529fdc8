"""Says whether deciding a run again could change a recorded decision."""

from collections.abc import Callable
from functools import partial

from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.replay import EventsOf, is_overturned, replay_inputs


def is_current(decided: RecordedDecision, count: Callable[[str], int], events_of: EventsOf) -> bool:
    """Says whether the decision read the selected pass and every label, and the current method upholds it.

    `count` gives the present length of a stream.
    """
    is_selected = decided.passes.get(decided.facts.run) == decided.facts.selected_pass
    if not (is_selected and decided.has_read_all_labels(count)):
        return False
    replay = partial(replay_inputs, decided.body, decided.facts, decided.workflow, decided.policy, events_of)
    return not is_overturned(decided.body, replay)
