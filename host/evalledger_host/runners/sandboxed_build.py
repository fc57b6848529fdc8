"""Runs a package's own build code, in a sandbox with no network."""

from collections.abc import Callable

from evalledger_host.files import tail_of
from evalledger_host.runners.installer import INSTALL_SECONDS, Installer
from evalledger_host.sandbox.failures import CANCELLED
from evalledger_host.sandbox.process import Command, RunnerPaths, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_host.sandbox.supervisor import supervise
from evalledger_schemas.workflow import Environment

_LIMITS = Environment(timeout_seconds=INSTALL_SECONDS, max_output_mb=8192)


def run_build(
    command_at: Callable[[RunnerPaths], Command], workspace: Workspace, tools: Runtime, installer: Installer
) -> str | None:
    """Runs the command that `command_at` gives for the sandbox's paths. Returns why it failed, or None."""
    assert installer.sandbox
    command = command_at(installer.sandbox.runner_paths(workspace, tools))
    with installer.sandbox.start(command, workspace, tools, _LIMITS) as tree:
        ending = supervise(
            tree, workspace, _LIMITS, lambda: CANCELLED if installer.is_cancelled() else None, list, lambda text: None
        )
    installer.stop_if_cancelled()
    if ending.failure:
        return f"it went past a build's {(ending.failure.cause or 'limit').replace('_', ' ')}"
    return "\n".join(["its output ends with:", *tail_of(workspace.log)]) if ending.exit_code else None
