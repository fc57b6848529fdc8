import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalledger_kernel.events.lifecycle import RunState, case_digests, evolve
from evalledger_schemas.control import RunAbandoned
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import CallFinished, MeasurementsProjected, WorkflowCompleted
from tests.support.streams import Stream, accepted, artifact, ended, pin, row, started

ROWS = sorted((row(case) for case in range(30)), key=case_digests)
DECISION = Stream().measured().replay.decision()
OPENED = pin().opening("suite", None, None)

# The lifecycle again, written independently. V validated, S started, r result, l log, K succeeded, X stopped,
# A accepted (two rows), M one row, G decided, C completed.
WHOLE_RUN = re.compile(r"V(S[rl]*X)*(S[rl]*r[rl]*[KX]AMM|S[rl]*X)GC")


def body_of(letter, earlier):
    attempt = max(1, earlier.count("S"))
    return {
        "V": OPENED,
        "S": started(earlier.count("S") + 1),
        "r": artifact(attempt),
        "l": artifact(attempt, "log"),
        "K": ended(attempt),
        "X": ended(attempt, "runner_error"),
        "A": accepted(2, 2, attempt),
        "M": MeasurementsProjected(rows=[ROWS[earlier.count("M")]]),
        "G": DECISION,
        "C": WorkflowCompleted(),
    }[letter]


def after(*bodies):
    state = RunState(host="host", workflow="workflow")
    for body in bodies:
        state = evolve(state, body)
    return state


def spelt(word):
    return [body_of(letter, word[:place]) for place, letter in enumerate(word)]


def seals(word):
    try:
        return after(*spelt(word)).phase == "sealed"
    except RefusedError:
        return False


runs = st.from_regex(re.compile(r"V(S[rl]{0,2}X){0,2}(Sl?r[rl]?[KX]AMM|S[rl]{0,2}X)GC"), fullmatch=True)


@given(runs)
def test_every_whole_run_seals_and_no_part_of_one_does(word):
    assert seals(word)
    assert not any(seals(word[:length]) for length in range(len(word)))


@settings(max_examples=60)
@given(runs)
@pytest.mark.slow
def test_a_skipped_repeated_or_misplaced_step_seals_only_if_the_result_is_another_whole_run(word):
    for place in range(len(word) + 1):
        head, tail = word[:place], word[place:]
        near = [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        near += [head + letter + rest for letter in "VSrlKXAMGC" for rest in (tail, tail[1:])]
        for other in near:
            assert seals(other) == bool(WHOLE_RUN.fullmatch(other)), other


def measured(*found):
    return MeasurementsProjected(rows=list(found))


@pytest.mark.parametrize(
    ("before", "body"),
    [
        pytest.param("V", started(2), id="an attempt is skipped"),
        pytest.param("VSX", started(1), id="an attempt is repeated"),
        pytest.param("VS", artifact(2), id="an artifact of another attempt"),
        pytest.param("VSr", ended(2), id="the end of another attempt"),
        pytest.param("VSrK", accepted(2, 2, attempt=2), id="the result of another attempt"),
        pytest.param("VSrK", started(2), id="a retry after success"),
        pytest.param("VSrKAM", measured(ROWS[0]), id="a second result for one key"),
        pytest.param("VSrKA", measured(ROWS[0], ROWS[0]), id="the same within one event"),
        pytest.param("VSrKA", measured(ROWS[1], ROWS[0]), id="rows out of order"),
        pytest.param("VSrKA", measured(row(0, trial=2)), id="a trial is skipped"),
        pytest.param("VSrKA", measured(row(0), row(0, twin=3)), id="a twin is skipped"),
        pytest.param("VSrKA", measured(*ROWS[:3]), id="more rows than stated"),
    ],
)
def test_what_breaks_the_lifecycle_is_refused(before, body):
    state = after(*spelt(before))
    with pytest.raises(RefusedError) as raised:
        evolve(state, body)
    assert raised.value.code == "illegal_transition"


def test_the_plan_must_be_the_workflows_own():
    state = after(pin(expect_cases=10).opening("suite", None, None), started(), artifact(), ended())
    assert evolve(state, accepted(2, 10)).phase == "measuring"
    with pytest.raises(RefusedError, match="expectCases"):
        evolve(state, accepted(2, 2))


def test_without_a_required_sandbox_an_attempt_can_only_be_unsupported():
    state = after(pin(sandbox="required").opening("suite", None, None), started(isolation="none"))
    assert evolve(state, ended(status="unsupported")).phase == "stopped"
    for status in ("succeeded", "unsupported"):
        with pytest.raises(RefusedError, match="requires a sandbox"):
            evolve(evolve(state, artifact()), ended(status=status))


def test_a_case_cannot_have_more_trials_than_were_stated():
    state = after(*spelt("VSrK"), accepted(2, 2, trials=1))
    assert evolve(state, measured(row(0), row(0, twin=2))).phase == "measured"
    with pytest.raises(RefusedError, match="more trials"):
        evolve(state, measured(row(0), row(0, trial=2)))


def test_an_import_cannot_claim_a_sandbox():
    opened = OPENED.model_copy(update={"origin": "imported", "import_key": OPENED.suite})
    with pytest.raises(RefusedError, match="cannot claim isolation"):
        after(opened, started())


def test_an_abandoned_run_takes_no_more_events():
    state = after(*spelt("VSrKAMMG"), RunAbandoned(cause="host_lost", head=None))
    with pytest.raises(RefusedError, match="abandoned"):
        evolve(state, WorkflowCompleted())


def test_a_call_belongs_to_the_open_attempt():
    unknown = dict.fromkeys(["model", "http_status", "input_tokens", "output_tokens", "cost_usd", "trace"])
    call = CallFinished(attempt=1, zone="runner", upstream="KEY", outcome="stalled", duration_ms=1, **unknown)
    assert after(*spelt("VS"), call).phase == "attempting"
    for word in ("V", "VSX", "VSXS", "VSrK"):
        with pytest.raises(RefusedError):
            after(*spelt(word), call)
