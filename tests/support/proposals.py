"""Records suites with files and cases, and takes proposals through their steps, with no framework."""

import json
from dataclasses import replace

from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.replay import Replay
from evalledger_schemas.rows import SavedAnswer
from tests.support.releases import STEPS
from tests.support.streams import Stream, row
from tests.support.uploads import version

HALF = {"rules": [{"passRate": {"min": 0.5}}]}


def cases_file(cases):
    return "".join(json.dumps({"id": name, "expected": expected}) + "\n" for name, expected in cases.items()).encode()


def _answer(name, expected):
    fields = {"format": 1, "salt": "", "variant": "", "output": "ok", "metadata": None, "score_names": {}}
    saved = SavedAnswer(label=name, input=f"ask {name}", expected_output=expected, detail=None, **fields)
    return saved.model_dump_json().encode()


def suite_run(host, team, cases, **files):
    """Records a run of the suite that has these cases, by name. A case passes if it expects `ok`."""
    stream = Stream(team=team)
    stream.workflow = version(cases=cases_file(cases), **files)
    stream.author = replace(stream.author, workflow=stream.workflow.digest)
    stream.replay = Replay(stream.workflow)
    answers = {name: _answer(name, expected) for name, expected in cases.items()}
    found = [
        row(name, "P" if expected == "ok" else "F", definition=expected, index=index, answer=digest(answers[name]))
        for index, (name, expected) in enumerate(cases.items())
    ]
    stream.sealed(found, chunk=50).upload(host)
    host.put(run_owner(stream.run), list(answers.values()))
    return stream


def take(api, proposal, *steps):
    """Takes those steps, by default all up to the activation, and returns the proposal."""
    for step in steps or STEPS:
        proposal = api.proposals.step(proposal.id, step, {"digest": proposal.digest})
    return proposal
