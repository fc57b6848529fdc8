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
from faults import clients, suites
from faults.deployment import TEAM, Deployment
from faults.hosts import RecordingHost
from faults.observations import ViolationError

_HOSTS = 3
# Together they are more than there are workers, so that none is idle for long.
_GRADERS, _SUITE_OWNERS = 3, 2
_CALL_SECONDS = 0.4


class Traffic:
    """The simulated hosts, readers, graders and suite owners of one deployment."""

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
        for server in deployment.servers:
            name = f"reader-of-{server.process.name}"
            random, client = Random(f"{seed} {name}"), self._client(server.url)
            self._steps[name] = partial(clients.read, client, observations, random, name, self._finishing)
        users = {f"grader-{number}": clients.have_answers_graded for number in range(_GRADERS)}
        users |= {f"suite-owner-{number}": suites.have_a_suite_run for number in range(_SUITE_OWNERS)}
        for name, step in users.items():
            folder = deployment.folder / name
            folder.mkdir()
            random, client = Random(f"{seed} {name}"), self._client(deployment.client_link.url)
            self._steps[name] = partial(step, client, observations, random, folder)

    def _client(self, url: str) -> Client:
        client = Client(url, self._deployment.token)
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
