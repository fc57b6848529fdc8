"""Adds the console to the public app. It is loaded at its first visit, so a server that has none starts sooner."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from evalledger_schemas.evaluators import Evaluator
from evalledger_schemas.policy import Policy


class Readers(NamedTuple):
    """The command line's own, so that a file means the same in both places."""

    evaluators: Callable[[Path], list[Evaluator]]
    policy: Callable[[Path], Policy]
    public_key: Callable[[Path], str]


class _Console:
    def __init__(self, public: FastAPI, readers: Callable[[], Readers]) -> None:
        self._public, self._readers = public, readers

    @cached_property
    def _app(self) -> FastAPI:
        from evalledger_api.console.app import console_app

        (app := console_app()).state = self._public.state
        app.state.readers = self._readers()
        return app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path_params"] = {}
        await self._app(scope, receive, send)


def with_console(app: FastAPI, readers: Callable[[], Readers]) -> FastAPI:
    console = _Console(app, readers)
    app.router.routes += [Route(path, console) for path in ("/", "/console", "/console/{rest:path}")]
    return app
