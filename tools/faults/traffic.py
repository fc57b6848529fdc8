"""Keeps the hosts and clients at work for the length of a round, each in a thread."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from random import Random
from threading import Event, Thread

from evalledger import Client, LedgerError
from evalledger_kernel.events.keys import Signer
from faults import clients
from faults.hosts import RecordingHost
from faults.notes import ViolationError
from faults.rig import TEAM, Rig

_HOSTS, _READERS = 3, 2
# One more than there are workers, so that neither is idle for long.
_GRADERS = 3
_CALL_SECONDS = 0.4


class Traffic:
    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, self._ending, notes = rig, Event(), rig.notes
        self._steps: dict[str, Callable[[], None]] = {}
        for name in (f"host-{number}" for number in range(_HOSTS)):
            rig.admin.hosts.enrol((signer := Signer(os.urandom(32))).public_key, "developer")
            host = RecordingHost(rig.host_link.url, TEAM, signer, notes, Random(f"{seed} {name}"))
            self._steps[name] = partial(host.record_a_run, self._ending)
        for name in (f"reader-{number}" for number in range(_READERS)):
            chance = Random(f"{seed} {name}")
            self._steps[name] = partial(clients.read, self._client(), notes, chance, name, self._ending)
        for name in (f"grader-{number}" for number in range(_GRADERS)):
            (folder := rig.folder / name).mkdir()
            chance = Random(f"{seed} {name}")
            self._steps[name] = partial(clients.have_answers_graded, self._client(), notes, chance, folder)

    def _client(self) -> Client:
        (client := Client(self._rig.client_link.url, self._rig.token)).team.me()  # It now knows the server is there.
        return client

    def _repeat(self, name: str) -> None:
        try:
            while not self._ending.is_set():
                self._steps[name]()
        except ViolationError as error:
            self._rig.failures.append(f"{name}: {error}")
        except LedgerError as error:
            self._rig.failures.append(f"{name} was told {error.code}: {error.message}")
        except Exception:
            self._rig.failures.append(f"{name}: {traceback.format_exc()}")

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """When the block ends, all that was begun must finish."""
        self._ending.clear()
        self._rig.tool.seconds = _CALL_SECONDS
        threads = [Thread(target=self._repeat, args=[name], name=name, daemon=True) for name in self._steps]
        for thread in threads:
            thread.start()
        yield
        self._ending.set()
        self._rig.tool.seconds = 0
        for thread in threads:
            self._rig.until(partial(_has_ended, thread), f"{thread.name} to finish")


def _has_ended(thread: Thread) -> bool:
    return not thread.is_alive()
