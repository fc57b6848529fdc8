"""Users of the SDK: one who has answers graded by the paid tool, and one who reads."""

import json
import secrets
import time
from functools import partial
from pathlib import Path
from random import Random
from threading import Event

from evalledger import Client
from evalledger_kernel.log.checkpoint import Checkpoint
from faults.notes import Notes, ViolationError
from faults.persisting import persist

_PLAN = {"enrichment": {"evaluatorId": "paid", "version": 1}}
_LOOK_SECONDS = 0.7


def have_answers_graded(client: Client, notes: Notes, chance: Random, folder: Path) -> None:
    """By the pass that an import pins, or by a later one. No two answers are alike, so none may be paid for twice."""
    name, is_pinned = secrets.token_hex(8), chance.random() < 0.5
    outputs = [f"{name} {index}" for index in range(chance.randint(15, 30))]
    (file := folder / "answers.jsonl").write_text(
        "\n".join(json.dumps({"input": one, "output": one}) for one in outputs)
    )
    (plan := folder / "plan.json").write_text(json.dumps(_PLAN))
    submit = partial(client.submit_results, [file], expect_cases=len(outputs), plan=plan if is_pinned else None)
    notes.graded[run := persist(notes, submit).run_id] = outputs
    while not (view := persist(notes, partial(client.runs.get, run))).closed:
        time.sleep(_LOOK_SECONDS)
    if (view.sealed, view.status) != (True, "succeeded"):
        raise ViolationError(f"run {run} ended as {view.status} ({view.cause})")
    if not is_pinned:
        asked = persist(notes, partial(client.passes.request, run, {"plan": _PLAN}, idempotency_key=name))
        while not persist(notes, partial(client.passes.get, asked.pass_id)).closed:
            time.sleep(_LOOK_SECONDS)


def read(client: Client, notes: Notes, chance: Random, name: str, hurry: Event) -> None:
    """Nothing that it is shown may be older than what a host had been told before it asked."""
    acknowledged = max((receipt.position for _, receipt in notes.receipts[-20:]), default=0)
    notes.checkpoints.setdefault(name, []).append(seen := Checkpoint.read(persist(notes, client.log.checkpoint)))
    if seen.size < acknowledged:
        raise ViolationError(f"a checkpoint of {seen.size} events came after a receipt for position {acknowledged}")
    if progress := list(notes.progress.values()):
        run, rows = chance.choice(progress)
        counts = persist(notes, partial(client.runs.get, run)).counts
        if counts.passed + counts.failed < rows:
            raise ViolationError(f"run {run} showed {counts.passed + counts.failed} rows after {rows} were taken")
    for view in persist(notes, partial(client.runs.page, limit=10)).items:
        notes.views += 1
        if view.sealed and not view.managed and notes.sealed_views.setdefault(view.run_id, view) != view:
            raise ViolationError(f"the view of sealed run {view.run_id} changed")
    hurry.wait(chance.uniform(0.3, 1.2))
