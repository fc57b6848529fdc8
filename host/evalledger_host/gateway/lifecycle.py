"""Starts and stops one attempt's gateway, on an event loop in a thread of its own."""

import asyncio
import gc
import logging
from collections.abc import Collection, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread
from typing import Any, TypeVar

from evalledger_host.gateway.failures import FailureTracker
from evalledger_host.gateway.forwarder import Forwarder
from evalledger_host.gateway.listener import GatewayState
from evalledger_host.gateway.meter import Meter
from evalledger_host.grants.grant import Grants
from evalledger_host.sandbox.bubblewrap import Bubblewrap
from evalledger_host.sandbox.process import NoSandbox

Result = TypeVar("Result")

# For calls that the suite left behind, whose price is still worth knowing.
_DRAIN_SECONDS = 1
# One for each subject that may run at once, and some for looking up names.
_THREADS = 80

# It would log a suite's malformed request, bytes and all, to the host's own output.
logging.getLogger("aiohttp.server").disabled = True


async def _start(
    attempt: int, grants: Grants, confinement: Bubblewrap | NoSandbox, blocked: Collection[str], seconds: int
) -> GatewayState:
    upstreams = [*grants.runner.upstreams, *grants.subject.upstreams, grants.endpoint]
    estimator = None
    if any(upstream and upstream.api != "http" for upstream in upstreams):
        # The price table takes half a second to load.
        from evalledger_host.pricing.estimates import CostEstimator
        from evalledger_host.pricing.prices import Prices

        estimator = CostEstimator(Prices(grants.config.prices))
    failures = FailureTracker()
    meter = Meter(attempt, grants.budget, grants.config.fees, failures)
    forwarder = Forwarder(meter, failures, estimator, seconds)
    return GatewayState(asyncio.get_running_loop(), confinement, blocked, failures, meter, forwarder)


async def _stop(gateway: GatewayState) -> None:
    for listener in list(gateway.listeners):
        listener.stop_listening()
    if gateway.calls:
        await asyncio.wait(gateway.calls, timeout=_DRAIN_SECONDS)
    for task in gateway.calls:
        task.cancel()
    await gateway.forwarder.background.close()
    if gateway.tools:
        await gateway.tools.aclose()
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others)
    for listener in list(gateway.listeners):
        await listener.close()
    await gateway.forwarder.close()


@contextmanager
def running_gateway(
    attempt: int, grants: Grants, confinement: Bubblewrap | NoSandbox, blocked: Collection[str], seconds: int
) -> Iterator[GatewayState]:
    """Runs a gateway for the length of the block.

    Afterwards, every handle is revoked and every call is in the meter.
    """
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    thread = Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    try:
        gateway = run(_start(attempt, grants, confinement, blocked, seconds))
        # Otherwise each full collection walks the price table and all that was imported, while every call waits.
        gc.freeze()
        try:
            yield gateway
        finally:
            gc.unfreeze()
            run(_stop(gateway))
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
