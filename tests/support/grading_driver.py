"""Builds evaluators, plans and config files, and runs the grading commands with them."""

import json
import os
from itertools import count
from pathlib import Path

from tests.support.fake_tool import HASH, SENT
from tests.support.paths import write
from tests.support.upstream import chat

CHECK = "tool:kb/check"
BOOLEAN = {"type": "boolean"}


def validator(name="sources", tool="check", score=None, **changes):
    arguments = {"answer": {"fromPointer": "/output"}, "extra": {"value": SENT}}
    criteria = {"toolResourceId": f"tool:kb/{tool}", "schemaHash": HASH, "arguments": arguments} | changes
    return {"id": name, "score": {"name": name, **(score or BOOLEAN)}, "toolValidator": criteria}


def assertion(name, pointer, operator="exists", negate=False, **expected):
    criteria = {
        "pointer": pointer,
        "operator": operator,
        "negate": negate,
        **({"expected": expected} if expected else {}),
    }
    return {"id": name, "score": {"name": name, **BOOLEAN}, "assertion": criteria}


def judge(name="judge", template="{{output}}", model="priced", score=None, **changes):
    return {
        "id": name,
        "score": {"name": name, **(score or BOOLEAN)},
        "judge": {"model": model, "template": template, **changes},
    }


def plan(*judges, enrichment=None, dependents=()):
    """Returns a grading plan. Each evaluator is given as `name` or `name@version`."""

    def stage(name, **more):
        name, _, version = name.partition("@")
        return {"evaluatorId": name, "version": int(version or 1), **more}

    stages = [*map(stage, judges), *(stage(name, evidenceFrom="enrichment") for name in dependents)]
    return {"judges": stages, **({"enrichment": stage(enrichment)} if enrichment else {})}


def reply_as_judge(call, text='{"reasoning": "judged-90ab12", "value": true}'):
    """Replies, as `Upstream.behave`, with a judge's answer that uses 100 tokens in and 10 out."""
    call.send(chat(json.loads(call.body), text, (100, 10)))


def settings(tool, model=None, team="default", **changes):
    """Returns a host config with the fake tool as connector `kb`, and the models `priced` and `unpriced`."""
    fees = {"check": {"feeUsd": "0.002"}, "free": {"feeUsd": "0"}, "unpriced": {}, "act": {"classification": "action"}}
    tools = {name: {"schemaHash": HASH, "classification": "data"} | more for name, more in fees.items()}
    return {
        "connectors": {"kb": {"url": tool.url, "tools": tools}},
        "models": {name: {"url": f"{model.url}/v1"} for name in ("priced", "unpriced")} if model else {},
        "prices": {"priced": {"input": "1", "output": "10"}},
        "teams": {team: {"allowedTools": [f"tool:kb/{name}" for name in tools], "capture": "full"}},
    } | changes


class GradingDriver:
    """Runs grading commands against a fake tool and model, and remembers the latest run and grading pass."""

    def __init__(self, cli, tool, model):
        self.cli, self.tool, self.model = cli, tool, model
        self._numbers = count()
        model.behave = reply_as_judge

    def file(self, document, suffix=".json"):
        return write(f"file-{next(self._numbers)}{suffix}", json.dumps(document)).resolve()

    def configure(self, **changes):
        return write(
            Path(os.environ["EVALLEDGER_HOME"], "config.yaml"), json.dumps(settings(self.tool, self.model, **changes))
        )

    def save(self, *evaluators):
        answer = self.cli("evaluator", "import", self.file({"evaluators": evaluators}))
        assert answer.exit == 0, answer.out
        return answer.data

    def answers(self, *outputs, options=()):
        """Imports a run. Each argument is an output, or a whole row."""
        rows = [one if isinstance(one, dict) else {"output": one} for one in outputs]
        lines = "".join(
            json.dumps({"id": f"case-{n}", "input": "a question"} | row) + "\n" for n, row in enumerate(rows)
        )
        file = write(f"answers-{next(self._numbers)}.jsonl", lines)
        self.imported = self.cli("import", file, "--expect-cases", len(rows), *options)
        self.run = self.imported.data["runId"]
        return self.imported

    def grade(self, document, *options):
        answer = self.cli("grade", self.run, "--plan", self.file(document), *options)
        assert answer.exit == 0, answer.out
        self.last = answer.data["passId"]
        return answer.data

    def executions(self, pass_id=None):
        return self.cli("pass", "show", pass_id or self.last, "--all", "--limit", 1000).data["executions"]

    def outcomes(self, pass_id=None):
        """Returns each execution's error code, or else its value, or else its state, by row and then stage."""
        return [one["code"] or one["value"] or one["state"] for one in self.executions(pass_id)]

    def evidence(self, row, name, *options):
        return self.cli("evidence", self.run, "--row", row, "--evaluator", name, *options).data["executions"][0]

    def gate(self, *rules, **more):
        return self.cli("gate", self.run, "--gate", self.file({"rules": rules, **more}))

    def spent(self):
        return self.cli("funds", "show").data["spentUsd"]

    def is_sound(self):
        """Asserts that `audit` passes and that the run's bundle verifies."""
        out = f"bundle-{next(self._numbers)}"
        answers = [self.cli("audit"), self.cli("export", self.run, "--out", out), self.cli("verify", out)]
        assert [answer.exit for answer in answers] == [0, 0, 0], [answer.out for answer in answers]
        return True
