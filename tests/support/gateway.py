"""Runs a gateway with no sandbox, whose every upstream is one loopback server."""

import json
import socket
from contextlib import ExitStack, closing
from decimal import Decimal
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from evalledger_host.gateway import listener
from evalledger_host.gateway.lifecycle import running_gateway
from evalledger_host.grants.grant import Grants, Zone
from evalledger_host.grants.upstreams import Upstream as Granted
from evalledger_host.sandbox.process import NoSandbox
from evalledger_schemas.capabilities import Budget
from evalledger_schemas.config import HostConfig
from tests.support.upstream import REAL_KEY

CONFIG = HostConfig.model_validate(
    {"prices": {"priced": {"input": 1_000, "output": 2_000, "cacheRead": 100}}, "fees": {"PAID": "0.25"}}
)
HELLO = [{"role": "user", "content": "hello"}]


def enter(shared, zone):
    """Opens the zone's ports on loopback, and returns the variables that a suite in it would get."""
    opened = listener.SandboxListener(shared, zone)
    opened.forwarded_ports.serve([socket.create_server(address) for address in opened.forwarded_ports.addresses])
    return opened.variables()


class Gateway:
    """A running gateway, with methods that call it as a suite would."""

    def __init__(self, upstream, seconds=300, network=(), blocked=(), **budget):
        granted = [
            Granted("OPENAI", f"{upstream.url}/v1", "openai", REAL_KEY, url_variables=("OPENAI_URL",), prices="openai"),
            Granted("ANTHROPIC", upstream.url, "anthropic", REAL_KEY, "x-api-key", ("ANTHROPIC_URL",), "anthropic"),
            Granted("AZURE", upstream.url, "azure", REAL_KEY, "api-key", ("AZURE_URL",), "azure"),
            Granted("GEMINI", upstream.url, "gemini", REAL_KEY, "x-goog-api-key", ("GEMINI_URL",), "google"),
            Granted("ROUTER", f"{upstream.url}/v1", "openai", REAL_KEY, "Authorization", ("ROUTER_URL",), "openrouter"),
            Granted("PAID", f"{upstream.url}/api", "http", REAL_KEY, "X-Token", ("PAID_URL",)),
        ]
        self.zone = Zone("runner", granted, list(network), [])
        self._held = ExitStack()
        grants = Grants(self.zone, self.zone, None, Budget(**budget), CONFIG)
        self.shared = self._held.enter_context(running_gateway(1, grants, NoSandbox(), blocked, seconds))
        self.variables = self.enter(self.zone)

    def enter(self, zone):
        return enter(self.shared, zone)

    def open(self, path="/chat/completions", name="OPENAI", handle=None, method="POST", headers=None, **request):
        base = urlsplit(self.variables[f"{name}_URL"])
        connection = HTTPConnection(base.netloc, timeout=60)
        headers = {"Authorization": f"Bearer {handle or self.variables[name]}", **(headers or {})}
        body = request.get("body") or json.dumps({"model": "priced", "messages": HELLO} | request)
        connection.request(method, base.path + path, body, headers)
        return connection

    def call(self, *arguments, **options):
        with closing(self.open(*arguments, **options)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode(), str(response.headers)

    def close(self):
        """Stops the gateway. Returns the attempt's status and cause if the gateway failed it, and otherwise None."""
        self._held.close()
        self.calls = list(self.shared.meter.finished)
        self.failure = self.shared.failures.worst_failure()
        return self.failure and (self.failure.status, self.failure.cause)

    @property
    def cost(self):
        return sum(Decimal(call.cost_usd) for call in self.calls)


@pytest.fixture(name="start")
def start_gateway(upstream):
    with ExitStack() as held:
        yield lambda **options: held.enter_context(closing(Gateway(upstream, **options)))
