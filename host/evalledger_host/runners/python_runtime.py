"""Installs what a suite needs: its framework, the workflow's packages, and the project's own dependencies."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from uv import find_uv_bin

from evalledger_host.runners.base import WorkflowIssue
from evalledger_host.runners.dependencies.declared import Declared, is_plain_requirement, need_of
from evalledger_host.runners.dependencies.project import read_dependencies
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.node_packages import with_node_projects
from evalledger_host.runners.node_runtime import NODE_PROGRAMS
from evalledger_host.runners.python_install import Wanted, python_environment
from evalledger_host.runners.python_versions import find_python, own_python
from evalledger_host.runners.runtime_cache import cached_install
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.workflow import PinnedRunner

_UV_STARTER = """#!/bin/sh
python=$(command -v python)
UV_PROJECT_ENVIRONMENT=${{python%/bin/python}} UV_PYTHON=$python UV_NO_SYNC=1 UV_OFFLINE=1 exec {uv} "$@"
"""


def review_requirements(place: tuple[str, str], requirements: Sequence[str]) -> Iterator[WorkflowIssue]:
    """Refuses each requirement that is not a plain name and version."""
    for number, text in enumerate(requirements):
        if not is_plain_requirement(text):
            message = f"`{text}` is not a package's name with an optional version, such as numpy==2.1.3"
            yield WorkflowIssue((*place, number), message)


def python_runtime(requirements: Sequence[str], installer: Installer) -> Runtime:
    """Returns a runtime of evalledger's own Python with these requirements, and installs it on first use."""
    needs = [need_of(text, "the workflow's `packages`") for text in requirements]
    return python_environment(Wanted(needs), own_python(), installer)


def declared_dependencies(settings: PinnedRunner, installer: Installer, frameworks: Sequence[str] = ()) -> Declared:
    """Reads the dependency files that the workflow lists."""
    assert installer.root or not settings.dependencies
    return read_dependencies(settings, installer.root or installer.cache, frameworks)


def _with_uv(runtime: Runtime, installer: Installer) -> Runtime:
    """Gives a runtime a `uv`, with which `uv run` starts a program in that runtime and installs nothing."""
    program = Path(find_uv_bin()).resolve()

    def write(folder: Path) -> dict[str, str]:
        folder.mkdir()
        (folder / "uv").write_text(_UV_STARTER.format(uv=shlex.quote(str(program))))
        (folder / "uv").chmod(0o755)
        return {}

    folder, _ = cached_install(installer, ["uv", str(program)], [_UV_STARTER], write)
    return replace(runtime, required_folders=[*runtime.required_folders, program, folder], program_folders=[folder])


def project_python(
    framework: Sequence[str], settings: PinnedRunner, declared: Declared, installer: Installer
) -> Runtime:
    """Returns the Python runtime for a project. Without `runner.version`, the framework's pins are only preferred."""
    pinned = [need_of(text, "`runner.version`") for text in framework]
    names = [need.name for need in pinned]
    own = pinned if settings.version else [need_of(name, "`runner.framework`") for name in names]
    projects = {name: project for name, project in declared.projects.items() if name not in names}
    added = [need_of(text, "`runner.packages`") for text in settings.packages]
    wanted = Wanted(
        [need for need in (*own, *added, *declared.requirements) if need.name not in projects],
        declared.constraints,
        [need for need in declared.overrides if not (settings.version and need.name in names)],
        preferred=() if settings.version else pinned,
        projects=list(projects.values()),
        import_folders=declared.import_folders,
    )
    runtime = python_environment(wanted, find_python(declared.pythons, installer), installer)
    return _with_uv(runtime, installer) if declared.projects else runtime


def suite_runtime(framework: Sequence[str], settings: PinnedRunner, installer: Installer) -> Runtime:
    """Returns the runtime with a framework's requirements and all that the workflow adds to them, for Node too.

    `framework` pins `runner.version` or, if there is none, the version that evalledger is tested with.
    """
    declared = declared_dependencies(settings, installer, [need_of(text, "the runner").name for text in framework])
    runtime = project_python(framework, settings, declared, installer)
    if declared.node_projects or set(settings.command[:1]) & set(NODE_PROGRAMS):
        return with_node_projects(runtime, declared.node_projects, installer)
    return runtime
