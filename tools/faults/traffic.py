"""Keeps simulated hosts and clients at work for the length of a round, each in a thread."""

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
from faults.deployment import TEAM, Deployment
from faults.hosts import RecordingHost
from faults.observations import ViolationError

_HOSTS, _READERS = 3, 2
# One more than there are workers, so that neither is idle for long.
_GRADERS = 3
_CALL_SECONDS = 0.4


class Traffic:
    """The simulated hosts, readers and graders of one deployment."""

    def __init__(self, deployment: Deployment, seed: int) -> None:
        self._deployment = deployment
        self._finishing = Event()
        observations = deployment.observations
        self._steps: dict[str, Callable[[], None]] = {}
        for name in (f"host-{number}" for number in range(_HOSTS)):
            signer = Signer(os.urandom(32))
            deployment.admin.hosts.enrol(signer.public_key, "developer")
            host = RecordingHost(deployment.host_link.url, TEAM, signer, observations, Random(f"{seed} {name}"))
            self._steps[name] = partial(host.record_a_run, self._finishing)
        for name in (f"reader-{number}" for number in range(_READERS)):
            random = Random(f"{seed} {name}")
            self._steps[name] = partial(clients.read, self._client(), observations, random, name, self._finishing)
        for name in (f"grader-{number}" for number in range(_GRADERS)):
            folder = deployment.folder / name
            folder.mkdir()
            random = Random(f"{seed} {name}")
            self._steps[name] = partial(clients.have_answers_graded, self._client(), observations, random, folder)

    def _client(self) -> Client:
        client = Client(self._deployment.client_link.url, self._deployment.token)
        client.team.me()  # A client waits out a restart only once it has reached the server.
        return client

    def _repeat(self, name: str) -> None:
        try:
            while not self._finishing.is_set():
                self._steps[name]()
        except ViolationError as error:
            self._deployment.failures.append(f"{name}: {error}")
        except LedgerError as error:
            self._deployment.failures.append(f"{name} was told {error.code}: {error.message}")
        except Exception:
            self._deployment.failures.append(f"{name}: {traceback.format_exc()}")

    @contextmanager
    def running_traffic(self) -> Iterator[None]:
        """Runs the traffic inside the block, and then waits for all the work that was begun to finish."""
        self._finishing.clear()
        self._deployment.tool.seconds = _CALL_SECONDS
        threads = [Thread(target=self._repeat, args=[name], name=name, daemon=True) for name in self._steps]
        for thread in threads:
            thread.start()
        yield
        self._finishing.set()
        self._deployment.tool.seconds = 0
        for thread in threads:
            self._deployment.until(partial(_has_ended, thread), f"{thread.name} to finish")


def _has_ended(thread: Thread) -> bool:
    return not thread.is_alive()
