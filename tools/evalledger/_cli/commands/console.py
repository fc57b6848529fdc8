"""The `console` command, which signs a browser in to a server's console, or serves that of the local ledger."""

from __future__ import annotations

import os
import subprocess
import sys
from functools import partial
from threading import Thread
from typing import TYPE_CHECKING, Annotated

from typer import Option

from evalledger._backend.connection import current_home, open_api, refuse_token_without_server
from evalledger._backend.signals import until_signalled
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import to_minute
from evalledger._cli.outcome import Outcome, announce_ready
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger._local.console_process import RunningConsole

app = CommandSet()

# With none of these, Python would start a text browser in the terminal.
_BROWSER_VARIABLES = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


def _link_outcome(url: str, expires_at: str) -> Outcome:
    tell(f"This link signs one browser in as you. Open it before {to_minute(expires_at)} UTC.")
    return Outcome({"url": url, "expiresAt": expires_at}, [url], reveals_credential=True)


def _open_browser(url: str) -> None:
    """Opens the user's browser, apart from this command: it neither writes to our output nor gets our Ctrl-C."""
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
    run = partial(subprocess.run, command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    Thread(target=run, daemon=True).start()


def _announce(may_open_browser: bool, running: RunningConsole) -> None:
    announce_ready(_link_outcome(running.link, running.expires_at))
    tell("The console shows this machine's ledger, to this machine only. Ctrl-C stops it.")
    if may_open_browser and any(map(os.environ.get, _BROWSER_VARIABLES)):
        _open_browser(running.browser_url)


@app.command("console", with_config=True)
def console(
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65_535, help="With no server, the port; a free one by default.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="With no server, only print the link.")] = False,
) -> Outcome | None:
    """Open the web console, with a link that signs you in once.

    With no server, it serves this machine's ledger until you stop it.
    """
    home = current_home()
    if home.server:
        if port is not None:
            raise BadInputError("usage", "--port is for the console of a local ledger, and EVALLEDGER_SERVER is set")
        with open_api() as api:
            link = api.tokens.console_link()
        return _link_outcome(home.server.strip().rstrip("/") + link.path, link.expires_at)

    from evalledger._local.console_process import run_console

    refuse_token_without_server(home.client_token)
    with until_signalled() as stopping:
        run_console(home, port or 0, stopping, partial(_announce, not no_browser), tell)
    return None
