"""Builds the gates, proposals and decisions that the tests of governance need."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from evalledger_kernel.canonical import digest
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.governance.gates import GateHistory
from evalledger_kernel.history.team_history import History
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import StreamHead
from evalledger_schemas.governance import Baseline, BaselinePromoted, Change, GateChanged
from tests.support.streams import ALL_PASS, HOST, TIME, Stream, pin, rows

CONTROL = Signer(b"c" * 32)
GATE = "default"
PROPOSAL = "f" * 32
RUN, OTHER_RUN, BASELINE_RUN = "1" * 32, "2" * 32, "3" * 32
SUITE, OTHER_SUITE = pin().suite, digest(b"another suite")
POLICY, OTHER_POLICY = pin().policy, digest(b"another policy")
# A workflow version with the same suite, whose subject has another command.
OTHER_ENTRY = digest(b"another command")
COMPARING = {"rules": [{"regressions": {"max": 0}}]}


@contextmanager
def refused_with(code, words=None):
    with pytest.raises(RefusedError, match=words) as raised:
        yield
    assert raised.value.code == code


def new_history():
    hosts = Keyring.of_hosts([HOST.public_key], "managed").hosts
    return History("default", Keyring(control_key=CONTROL.public_key, hosts=hosts))


def append(history, stream, body, signer=CONTROL, time=TIME):
    history.apply(EventAuthor(signer, history.team, stream).sign(body, history.heads.get(stream), time))


def find_workflow(name):
    if name == OTHER_ENTRY:
        return SimpleNamespace(suite=SUITE, version=SimpleNamespace(subject_entry="another command"))
    return pin()


def baseline(run=BASELINE_RUN, suite=SUITE):
    return Baseline(run=run, pass_id=None, suite=suite)


def change(**parts):
    return Change(**{"gate": GATE, "policy": None, "suite": None, "workflow": None, "baseline": None} | parts)


def activated(**parts):
    return GateChanged(proposal=PROPOSAL, change=change(**parts), revoked=False, by=None)


def revoked(**parts):
    return GateChanged(proposal=PROPOSAL, change=change(**parts), revoked=True, by=None)


def promoted(run=BASELINE_RUN, suite=SUITE):
    return BaselinePromoted(gate=GATE, baseline=baseline(run, suite), decision=f"run/{run}", by=None)


def governed(policy=ALL_PASS, **parts):
    return activated(**{"policy": pin(policy).policy, "suite": SUITE} | parts)


def gate(*events):
    """Returns a gate whose events are at positions 10, 20 and so on."""
    return GateHistory(GATE, [(10 * number, event) for number, event in enumerate(events, 1)])


def decision(policy=ALL_PASS, marks="P", run=RUN, position=15, **attempt):
    """Returns the decision on a run that a managed host made in a sandbox."""
    stream = Stream(policy, run=run).measured(rows(*marks), **{"scope": "managed"} | attempt)
    replay = stream.replay
    return RecordedDecision(
        f"run/{run}", position, replay.decision(), replay.facts, replay.policy, stream.workflow, None
    )


def with_body(decided, **changes):
    return replace(decided, body=decided.body.model_copy(update=changes))


def compared_with(run, decided):
    """Returns the decision as if it had read this baseline, and passed."""
    head = StreamHead(stream=f"run/{run}", seq=1, hash=digest(b""))
    return with_body(decided, inputs=[*decided.body.inputs, head], verdict="pass", reasons=[])
