"""A simulated host that records runs through the real client, a few events at a time, and keeps each receipt."""

from collections.abc import Sequence
from functools import partial
from random import Random
from threading import Event

from benchmarks.synthetic_results import WORKFLOW, row, saved_answer
from evalledger._home import now
from evalledger_host.recording.recorder import Recorder, SigningHost, new_run_id
from evalledger_host.remote.client import HostClient
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.keys import Signer
from evalledger_schemas.events import MeasurementsProjected, ResultAccepted
from faults.observations import Observations
from faults.paid_tool import LONG_TEXT
from faults.retries import with_retries


class ObservingClient(HostClient):
    """A host's client that retries through outages, and adds every receipt to the observations."""

    def __init__(self, url: str, team: str, signer: Signer, observations: Observations) -> None:
        super().__init__(url, team, signer)
        self._observations = observations

    def append(self, lines: Sequence[bytes]) -> None:
        receipts = with_retries(self._observations, partial(self.admit, lines))
        self._observations.receipts.extend(list(zip(lines, receipts, strict=True)))

    def put(self, owner: str, documents: Sequence[bytes]) -> None:
        with_retries(self._observations, partial(super().put, owner, documents))


class RecordingHost:
    """A host that records synthetic runs."""

    def __init__(self, url: str, team: str, signer: Signer, observations: Observations, random: Random) -> None:
        self.client = ObservingClient(url, team, signer, observations)
        self._host = SigningHost(signer, team, "developer", now, lambda _: None)
        self._observations, self._random = observations, random

    def record_a_run(self, finishing: Event) -> None:
        """Records and seals one run. Once `finishing` is set, it sends the remaining rows without pausing."""
        random = self._random
        run = new_run_id()
        outputs: list[str] = []
        recorder = Recorder(self._host, self.client, run, WORKFLOW)
        rows = random.randint(40, 100)
        recorder.open(WORKFLOW.opening("faults", None, None))
        recorder.start_attempt("1", "sandbox", "in_process")
        result = f"{run} {LONG_TEXT}".encode()
        recorder.commit_document("result", result)
        recorder.end_attempt(None)
        recorder.record(ResultAccepted(attempt=1, reader_version=1, rows=rows, planned=rows, trials=1, variants=1))
        while True:
            end = rows if finishing.is_set() else min(rows, len(outputs) + random.randint(1, 3))
            done = range(len(outputs), end)
            if not done:
                break
            outputs += [LONG_TEXT if random.random() < 0.1 else f"{run} {index}" for index in done]
            answers = [saved_answer(outputs[index]) for index in done]
            self.client.put(run_owner(run), answers)
            for index, answer in zip(done, answers, strict=True):
                recorder.record(MeasurementsProjected(rows=[row(index, answer, random.random() < 0.99)]))
            recorder.flush()
            self._observations.progress[self._host.signer.key_id] = run, len(outputs)
            finishing.wait(random.uniform(0.1, 0.4))
        recorder.decide_and_seal()
        self._observations.recorded[run] = outputs
        self._observations.result_files[run] = digest(result)
