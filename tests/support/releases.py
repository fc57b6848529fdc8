"""Builds runs to compare and gate policies, and takes a proposal through its steps."""

import json
import uuid
from itertools import count

from tests.support.paths import MIXED, write

STEPS = ("review", "approve", "publish", "activate")
NO_REGRESSION = {"regressions": {"max": 0}}
_NUMBERS = count()


def policy(*rules, name="release", **more):
    return write(f"gate-{next(_NUMBERS)}.yaml", json.dumps({"name": name, "rules": rules, **more}))


def imported(cli, marks, *options, names=None):
    """Imports a new run with a case for each mark: `+` passes and `-` fails."""
    number = next(_NUMBERS)
    rows = (
        {"id": name, "input": name, "expected": "ok", "output": f"{'ok' if mark == '+' else 'no'} {number}"}
        for name, mark in zip(names or (f"c{place}" for place in count()), marks, strict=False)
    )
    file = write(f"answers-{number}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return cli("import", file, "--scorer", "contains", "--expect-cases", len(marks), *options)


def matrix(variants, prompt="Route {{text}}"):
    """Writes a Promptfoo result, and returns the arguments that import it.

    `variants` gives each provider a mark for each case. The providers `a` and `a'` have the same id.
    """
    real = json.loads(MIXED.read_bytes())["results"]["results"]
    models = {"+": real[0], "-": next(row for row in real if not row["success"])}
    rows = []
    for column, (provider, marks) in enumerate(variants.items()):
        for case, mark in enumerate(marks):
            place = {"id": str(uuid.uuid4()), "testIdx": case, "promptIdx": column}
            named = {"provider": {"id": provider.rstrip("'")}, "prompt": {"raw": prompt, "label": prompt}}
            rows.append(models[mark] | place | named | {"testCase": real[0]["testCase"] | {"description": f"c{case}"}})
    file = write(f"matrix-{next(_NUMBERS)}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return file, "--expect-cases", len(rows)


def take_steps(cli, proposal, *steps):
    """Takes those steps of a proposal in order, and returns the last command's result."""
    for step in steps:
        answer = cli("proposal", step, proposal["id"], "--digest", proposal["digest"])
        assert step == steps[-1] or answer.exit == 0, answer.out
    return answer


def refusal(answer):
    return answer.exit, answer.error["code"]


def is_sound(cli, run):
    """Asserts that the log, an export of it and the run's bundle all replay."""
    number = next(_NUMBERS)
    answers = [
        cli("audit"),
        cli("export", "--log", "--out", f"log-{number}"),
        cli("trust", "export", "--out", f"trust-{number}.json"),
        cli("audit", f"log-{number}", "--trust", f"trust-{number}.json"),
        cli("export", run, "--out", f"bundle-{number}"),
        cli("verify", f"bundle-{number}", "--trust", f"trust-{number}.json"),
    ]
    assert [answer.out for answer in answers if answer.exit] == []
    return True
