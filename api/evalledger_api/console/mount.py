"""Mounts the console on the public app. It is imported at its first visit, so that the server starts sooner."""

from collections.abc import Callable
from functools import cached_property

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from evalledger_api.console import forms
from evalledger_api.console.sign_in_store import SignInStore


class _LazyConsole:
    """An ASGI app that builds the console on its first request. The console shares the public app's state."""

    def __init__(self, public: FastAPI, load_readers: Callable[[], forms.FileReaders]) -> None:
        self._public = public
        self._load_readers = load_readers

    @cached_property
    def _app(self) -> FastAPI:
        from evalledger_api.console.app import console_app

        app = console_app()
        app.state = self._public.state
        app.state.readers = self._load_readers()
        return app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path_params"] = {}
        await self._app(scope, receive, send)


def with_console(app: FastAPI, load_readers: Callable[[], forms.FileReaders], sign_ins: SignInStore) -> FastAPI:
    """Adds the console's paths to `app`, and returns it."""
    app.state.sign_ins = sign_ins
    console = _LazyConsole(app, load_readers)
    app.router.routes += [Route(path, console) for path in ("/", "/console", "/console/{rest:path}")]
    return app
