"""Builds signed run streams, both valid and deliberately broken."""

import json
import secrets
from base64 import b64decode
from dataclasses import replace

from evalledger_kernel.canonical import canonical, digest
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.events.envelope import PAYLOAD_TYPE, EventAuthor, signed_bytes, wrap
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.events.lifecycle import case_digests
from evalledger_kernel.replay import Replay
from evalledger_kernel.rows import key_of_name
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.events import (
    ArtifactCommitted,
    AttemptEnded,
    AttemptStarted,
    MeasurementsProjected,
    ResultAccepted,
    WorkflowCompleted,
)
from evalledger_schemas.policy import Policy
from evalledger_schemas.rows import Row, Score
from evalledger_schemas.workflow import Environment, PinnedRunner, PinnedSuite, WorkflowVersion

HOST = Signer(b"h" * 32)
OTHER_HOST = Signer(b"o" * 32)
TIME = "2026-01-02T03:04:05Z"
ANSWER = b"an answer"
NATIVE = b"a native result"
OUTCOMES = {"P": "passed", "F": "failed", "E": "errored", "U": "unscored"}
ALL_PASS = {"rules": [{"passRate": {"min": 1}}]}


def row(case, outcome="P", *, trial=1, variant="", definition="", scores=None, cost=None, latency=None, **changes):
    fields = {
        "case": key_of_name(str(case)),
        "variant": digest(variant.encode()),
        "definition": digest(definition.encode()),
        "twin": 1,
        "trial": trial,
        "index": 0,
        "outcome": OUTCOMES[outcome],
        "scores": {name: Score(value=value, passed=passed) for name, (value, passed) in (scores or {}).items()},
        "input_tokens": None,
        "output_tokens": None,
        "latency_ms": latency,
        "cost_usd": cost,
        "cost_complete": cost is not None,
        "cached": False,
        "answer": digest(ANSWER),
    }
    return Row(**fields | changes)


def rows(*cases):
    """Returns rows from outcome marks. `rows("PF", "P")` is one case with two trials and one with a single trial."""
    return [row(case, mark, trial=trial) for case, marks in enumerate(cases) for trial, mark in enumerate(marks, 1)]


def started(attempt=1, isolation="sandbox", scope="developer", mode="in_process"):
    return AttemptStarted(
        status="started",
        attempt=attempt,
        framework_version="1",
        isolation=isolation,
        subject_mode=mode,
        host_scope=scope,
    )


def artifact(attempt=1, kind="result"):
    return ArtifactCommitted(attempt=attempt, kind=kind, digest=digest(NATIVE), size=len(NATIVE))


def ended(attempt=1, status="succeeded"):
    return AttemptEnded(status=status, attempt=attempt, cause=None, exit_code=0, duration_ms=1)


def accepted(count, planned, attempt=1, trials=None, variants=None):
    return ResultAccepted(
        attempt=attempt, reader_version=1, rows=count, planned=planned, trials=trials, variants=variants
    )


def pin(policy=ALL_PASS, expect_cases=None, sandbox="preferred"):
    runner = PinnedRunner(framework="inspect", version="1", entry="task.py")
    suite = PinnedSuite(runner=runner, expect_cases=expect_cases, environment=Environment(sandbox=sandbox))
    return PinnedWorkflow.of(WorkflowVersion(format=1, suite=suite, policy=Policy.model_validate(policy)))


class Stream:
    """Builds one run's signed events, which collect in `lines`."""

    def __init__(self, policy=ALL_PASS, team="default", signer=HOST, run=None):
        self.run = run or secrets.token_hex(16)
        self.workflow = pin(policy)
        self.author = EventAuthor(signer, team, f"run/{self.run}", self.run, self.workflow.digest)
        self.replay = Replay(self.workflow)
        self.lines = []

    def add(self, *bodies):
        for body in bodies:
            event = self.author.sign(body, self.replay.head, TIME)
            self.replay.follow(event)
            self.lines.append(event.line)
        return self

    def measured(self, found=None, planned=..., status="succeeded", trials=None, variants=None, chunk=3, **attempt):
        """Adds the events from the run's opening to its last rows."""
        found = sorted(
            rows("P", "F") if found is None else found, key=lambda one: (case_digests(one), one.twin, one.trial)
        )
        self.add(self.workflow.opening("suite", None, None), started(**attempt), artifact(), ended(status=status))
        self.add(accepted(len(found), len(found) if planned is ... else planned, trials=trials, variants=variants))
        return self.add(*(MeasurementsProjected(rows=found[at : at + chunk]) for at in range(0, len(found), chunk)))

    def sealed(self, *arguments, **options):
        """Adds the events of a whole run."""
        return self.measured(*arguments, **options).decided()

    def decided(self):
        """Adds the gate's decision and the seal."""
        return self.add(self.replay.decision(), WorkflowCompleted())

    def handed_to(self, signer):
        """Signs later events with another key."""
        self.author = replace(self.author, signer=signer)
        return self

    def upload(self, ledger):
        ledger.put(definition_owner(self.workflow.digest), [self.workflow.data])
        ledger.put(run_owner(self.run), [ANSWER, NATIVE])
        return self


def payload_of(line):
    return json.loads(b64decode(json.loads(line)["payload"]))


def resign(payloads, signer=HOST):
    """Signs payloads as a forger with the key would: renumbered, rechained, and with a decision's inputs updated."""
    lines, head = [], None
    for seq, payload in enumerate(payloads, 1):
        payload |= {"seq": seq, "prev": head, "signer": signer.key_id}
        if payload["type"] == "gate.decided":
            payload["data"]["inputs"] = [{"stream": payload["stream"], "seq": seq - 1, "hash": head}]
        lines.append(wrap(signer, canonical(payload)))
        head = digest(signed_bytes(PAYLOAD_TYPE, canonical(payload)))
    return lines


def altered(line, signer=HOST, **changes):
    """Returns the event with those header fields changed, validly signed."""
    return wrap(signer, canonical(payload_of(line) | {"signer": signer.key_id} | changes))


OTHER_DIGEST = "sha256:" + "0" * 64
# Each spoils the third event of a stream in one way, and is named for the refusal that this earns.
BREAKAGES = {
    "too_large": lambda line: line + b" " * 65_535,
    "malformed": lambda line: line[:-1],
    "unsupported_protocol": lambda line: altered(line, version=2),
    "unknown_key": lambda line: altered(line, OTHER_HOST),
    "bad_signature": lambda line: altered(line, time="2027-01-01T00:00:00Z")[:-95] + line[-95:],
    "wrong_team": lambda line: altered(line, team="another"),
    "wrong_workflow": lambda line: altered(line, workflow=OTHER_DIGEST),
    "wrong_run": lambda line: altered(line, run="0" * 32),
    "sequence_gap": lambda line: altered(line, seq=4),
    "broken_chain": lambda line: altered(line, prev=OTHER_DIGEST),
    "conflict": lambda line: altered(line, seq=2),
    "illegal_transition": lambda line: altered(line, type="workflow.completed", data={}),
    "artifact_missing": lambda line: altered(line, data=payload_of(line)["data"] | {"digest": OTHER_DIGEST}),
}
