"""Records many small runs quickly, and checks the filters that list them."""

from contextlib import closing
from dataclasses import replace
from hashlib import sha256

from evalledger_kernel.replay import Replay
from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.source import Source
from tests.support.streams import ALL_PASS, HOST, Stream, accepted, artifact, ended, pin, row, started


def commit_of(name):
    return sha256(name.encode()).hexdigest()[:40]


def small_run(team, name, outcome="P", *, branch="main", policy=ALL_PASS, signer=HOST, cost=None, suite=None):
    """Returns the stream of a sealed run with one row. Its commit is `commit_of(name)`.

    All such runs have one suite's digest, unless `suite` gives the settings of `pin` for another.
    """
    stream = Stream(policy, team.name, signer)
    if suite:
        stream.workflow = pin(policy, **suite)
        stream.author = replace(stream.author, workflow=stream.workflow.digest)
        stream.replay = Replay(stream.workflow)
    opening = stream.workflow.opening(name, None, None, Source(commit=commit_of(name), branch=branch))
    measured = MeasurementsProjected(rows=[row(0, outcome, cost=cost, grader="0" * 16)])
    return stream.add(opening, started(), artifact(), ended(), accepted(1, 1), measured).decided()


def record(team, streams, signer=HOST):
    """Records the streams in order, and returns their runs' ids."""
    with closing(team.host(signer)) as host:
        for stream in streams:
            stream.upload(host)
    token = team.host_token(signer, 300)
    for stream in streams:
        answer = team.ingest(stream.lines, token)
        assert answer.status_code == 200, answer.text
    return [stream.run for stream in streams]


def assert_filters_agree_with_verdicts(team):
    """Asserts that the filters by verdict and by reason, which are SQL, go by the verdicts that the kernel gives."""
    runs = team.admin.runs.page().items
    for verdict in ("pass", "fail", "inconclusive"):
        assert team.admin.runs.page(verdict=verdict).items == [run for run in runs if run.gate.verdict == verdict]
    codes = {run.run_id: {reason.code for reason in run.gate.reasons} for run in runs}
    for code in {"tainted", "baseline_tainted", "calibration_tainted"}.union(*codes.values()):
        assert team.admin.runs.page(reason=code).items == [run for run in runs if code in codes[run.run_id]], code
