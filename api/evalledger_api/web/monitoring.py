"""The server's Prometheus metrics, and the middleware that logs and counts each request."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalledger_api.logs import logger
from evalledger_api.web.problems import problem_response
from evalledger_schemas.errors import UnavailableError

# Routes that probes and workers call many times a second. They are logged only when they fail.
_QUIET_ROUTES = ("healthz", "readyz", "metrics", "claim", "renew", "append")
_LIMIT_CODES = ("rate_limited", "too_many_uploads", "server_busy", "too_large")
_HEADERS = {b"x-content-type-options": b"nosniff", b"cache-control": b"no-store"}


class Metrics:
    """The server's Prometheus metrics. No label names a team, since anyone who can reach a listener can read them."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "evalledger_requests", "Requests answered", ["listener", "route", "status", "code"], registry=registry
        )
        self.seconds = Histogram(
            "evalledger_request_seconds", "Time to answer", ["listener", "route"], registry=registry
        )
        self.refusals = Counter(
            "evalledger_refusals",
            "Requests and connections refused by a limit",
            ["listener", "code"],
            registry=registry,
        )
        self.events = Counter("evalledger_events_acknowledged", "Hosts' events given a receipt", registry=registry)
        self.lag = Gauge("evalledger_projection_lag_events", "Events not yet projected", registry=registry)
        self.unsigned = Gauge("evalledger_checkpoint_lag_teams", "Logs ahead of their checkpoint", registry=registry)

    def count_refusal(self, listener: str, code: str) -> None:
        self.refusals.labels(listener, code).inc()


class MonitoringMiddleware:
    """Middleware that logs and counts each request, adds default headers, and turns a crash into a 500 response."""

    def __init__(self, app: ASGIApp, listener: str, metrics: Metrics) -> None:
        self._app = app
        self._listener = listener
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        status = 0
        state = scope.setdefault("state", {})

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                own = dict(message["headers"])
                defaults = [(name, value) for name, value in _HEADERS.items() if name not in own]
                message["headers"] = [*message["headers"], *defaults]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            state["code"] = "internal_error"
            if status:  # The server breaks the connection off, and logs why.
                raise
            logger.exception("fault")
            fault = UnavailableError("internal_error", "the server had an internal error; its log has the details")
            await problem_response(fault)(scope, receive, send_with_headers)
        finally:
            route = getattr(scope.get("route"), "name", "unknown")
            seconds = time.perf_counter() - start
            self._metrics.requests.labels(self._listener, route, status, state.get("code", "")).inc()
            self._metrics.seconds.labels(self._listener, route).observe(seconds)
            if state.get("code") in _LIMIT_CODES and not state["connection"].refusal:
                self._metrics.count_refusal(self._listener, state["code"])
            # An anonymous caller must not be able to fill the log.
            if (status >= 400 or route not in _QUIET_ROUTES) and not state.get("is_rate_limited"):
                details = {name: state[name] for name in ("team", "caller", "code", "cause") if name in state}
                logger.info(
                    "request", listener=self._listener, route=route, status=status, ms=round(seconds * 1e3), **details
                )
