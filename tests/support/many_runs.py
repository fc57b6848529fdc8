"""Records many small runs quickly, each with a name, a commit and a gate of its own choosing."""

from contextlib import closing
from hashlib import sha256

from evalledger_schemas.events import MeasurementsProjected
from evalledger_schemas.source import Source
from tests.support.streams import ALL_PASS, HOST, Stream, accepted, artifact, ended, row, started


def commit_of(name):
    return sha256(name.encode()).hexdigest()[:40]


def small_run(team, name, outcome="P", *, branch="main", policy=ALL_PASS, signer=HOST, cost=None):
    """Returns the stream of a sealed run with one row. Its commit is `commit_of(name)`."""
    stream = Stream(policy, team.name, signer)
    opening = stream.workflow.opening(name, None, None, Source(commit=commit_of(name), branch=branch))
    measured = MeasurementsProjected(rows=[row(0, outcome, cost=cost)])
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
