"""Simulated users of the SDK: one has answers graded by the paid tool, and one reads."""

import json
import secrets
import time
from functools import partial
from pathlib import Path
from random import Random
from threading import Event

from evalledger import Client, RunView
from evalledger_kernel.canonical import digest
from evalledger_kernel.log.checkpoint import Checkpoint
from faults.observations import Observations, ViolationError
from faults.retries import with_retries

_PLAN = {"enrichment": {"evaluatorId": "paid", "version": 1}}
_POLL_SECONDS = 0.5


def wait_until_closed(client: Client, observations: Observations, run: str) -> RunView:
    while not (view := with_retries(observations, partial(client.runs.get, run))).closed:
        time.sleep(_POLL_SECONDS)
    return view


def have_answers_graded(client: Client, observations: Observations, random: Random, folder: Path) -> None:
    """Imports answers and has them graded, by the import's own plan or by a later grading pass.

    No two answers are alike, so none may be paid for twice.
    """
    name = secrets.token_hex(8)
    is_pinned = random.random() < 0.5
    outputs = [f"{name} {index}" for index in range(random.randint(8, 16))]
    file = folder / "answers.jsonl"
    file.write_text("\n".join(json.dumps({"input": one, "output": one}) for one in outputs))
    plan = folder / "plan.json"
    plan.write_text(json.dumps(_PLAN))
    submit = partial(client.submit_results, [file], expect_cases=len(outputs), plan=plan if is_pinned else None)
    run = with_retries(observations, submit).run_id
    observations.graded[run] = outputs
    observations.result_files[run] = digest(file.read_bytes())
    view = wait_until_closed(client, observations, run)
    if (view.sealed, view.status) != (True, "succeeded"):
        raise ViolationError(f"run {run} ended as {view.status} ({view.cause})")
    if not is_pinned:
        asked = with_retries(observations, partial(client.passes.request, run, {"plan": _PLAN}, idempotency_key=name))
        while not with_retries(observations, partial(client.passes.get, asked.pass_id)).closed:
            time.sleep(_POLL_SECONDS)


def read(client: Client, observations: Observations, random: Random, name: str, finishing: Event) -> None:
    """Reads a checkpoint and some runs, and checks that none is older than what a host had already been told."""
    acknowledged = max((receipt.position for _, receipt in observations.receipts[-20:]), default=0)
    seen = Checkpoint.read(with_retries(observations, client.log.checkpoint))
    observations.checkpoints.setdefault(name, []).append(seen)
    if seen.size < acknowledged:
        raise ViolationError(f"a checkpoint of {seen.size} events came after a receipt for position {acknowledged}")
    if progress := list(observations.progress.values()):
        run, rows = random.choice(progress)
        counts = with_retries(observations, partial(client.runs.get, run)).counts
        if counts.passed + counts.failed < rows:
            raise ViolationError(f"run {run} showed {counts.passed + counts.failed} rows after {rows} were taken")
    for view in with_retries(observations, partial(client.runs.page, limit=10)).items:
        observations.views += 1
        if view.sealed and not view.managed and observations.sealed_views.setdefault(view.run_id, view) != view:
            raise ViolationError(f"the view of sealed run {view.run_id} changed")
    finishing.wait(random.uniform(0.3, 1.2))
