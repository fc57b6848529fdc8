"""A host that records run after run through the real client, a few events at a time, and notes each receipt."""

from collections.abc import Sequence
from functools import partial
from random import Random
from threading import Event

from benchmarks.made_up import WORKFLOW, row, saved_answer
from evalledger._local.home import now
from evalledger_host.recording.recorder import Host, Recorder, new_run_id
from evalledger_host.remote.client import HostClient
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.events import MeasurementsProjected, ResultAccepted
from faults.notes import Notes
from faults.persisting import persist
from faults.tool import LONG_TEXT


class NotingClient(HostClient):
    def __init__(self, url: str, team: str, signer: Signer, notes: Notes) -> None:
        super().__init__(url, team, signer)
        self._notes = notes

    def append(self, lines: Sequence[bytes]) -> None:
        self._notes.receipts.extend(list(zip(lines, persist(self._notes, partial(self.admit, lines)), strict=True)))

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        persist(self._notes, partial(super().put, owner, documents))


class RecordingHost:
    def __init__(self, url: str, team: str, signer: Signer, notes: Notes, chance: Random) -> None:
        self.client = NotingClient(url, team, signer, notes)
        self._host = Host(signer, team, "developer", now, lambda _: None)
        self._notes, self._chance = notes, chance

    def record_a_run(self, hurry: Event) -> None:
        chance, run, outputs = self._chance, new_run_id(), list[str]()
        recorder, rows = Recorder(self._host, self.client, run, WORKFLOW), chance.randint(40, 100)
        recorder.open(WORKFLOW.opening("faults", None, None))
        recorder.start_attempt("1", "sandbox", "in_process")
        recorder.commit_document("result", f"{run} {LONG_TEXT}".encode())
        recorder.end_attempt(None)
        recorder.record(ResultAccepted(attempt=1, reader_version=1, rows=rows, planned=rows, trials=1, variants=1))
        while done := range(len(outputs), rows if hurry.is_set() else min(rows, len(outputs) + chance.randint(1, 3))):
            outputs += [LONG_TEXT if chance.random() < 0.1 else f"{run} {index}" for index in done]
            self.client.put(run_owner(run), answers := [saved_answer(outputs[index]) for index in done])
            for index, answer in zip(done, answers, strict=True):
                recorder.record(MeasurementsProjected(rows=[row(index, answer, chance.random() < 0.99)]))
            recorder.flush()
            self._notes.progress[self._host.signer.key_id] = run, len(outputs)
            hurry.wait(chance.uniform(0.1, 0.4))
        recorder.decide_and_seal()
        self._notes.recorded[run] = outputs
