"""Installs a framework's npm package, and the packages of a project's package.json."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalledger_host.runners.dependencies.declared import NodeProject, dependency_error
from evalledger_host.runners.dependencies.package_json import SECTIONS
from evalledger_host.runners.installer import Installer
from evalledger_host.runners.node_runtime import NodeInstallation, Npm, find_node, program_links
from evalledger_host.runners.runtime_cache import cached_install, install_error
from evalledger_host.sandbox.failures import UnsupportedError
from evalledger_host.sandbox.runtime import Runtime

_PACKAGE = re.compile(r"(@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*(@[~^]?[0-9][\w.+-]*)?", re.ASCII)
# Their native code comes as one optional package for each platform.
_NATIVE = ("libsql", "esbuild")


def is_plain_package(text: str) -> bool:
    """Says whether a text is a registry package's name with an optional version, and not a path or a URL."""
    return bool(_PACKAGE.fullmatch(text)) and not text.lower().endswith((".tgz", ".tar", ".gz"))


def _native_packages(modules: Path, node: NodeInstallation) -> list[str]:
    """Returns the optional packages that hold this platform's native code."""
    manifests = [json.loads(path.read_bytes()) for name in _NATIVE for path in modules.glob(f"{name}/package.json")]
    offered = [f"{name}@{pin}" for one in manifests for name, pin in one.get("optionalDependencies", {}).items()]
    return [text for text in offered if re.search(rf"/{node.platform}(-gnu)?@", text) and is_plain_package(text)]


def _install(npm: Npm, framework: str, others: Sequence[str]) -> dict[str, str]:
    (npm.folder / "bin").mkdir(parents=True)
    (npm.folder / "bin" / "node").symlink_to(npm.node.program)
    wanted = ", ".join([framework, *others])
    # npm judges the range itself, for the framework alone: some of its dependencies ask for more than they need.
    needed = npm.run(framework, "view", framework, "engines.node").strip()
    (npm.folder / "package.json").write_text(json.dumps({"engines": {"node": needed or "*"}}), encoding="utf-8")
    npm.run(framework, "install", "--engine-strict", "--dry-run")
    npm.installer.progress(f"Installing {wanted}; later runs reuse it")
    # Promptfoo's optional packages, the SDKs of some providers, are seven times its own size.
    install = ["install", "--no-engine-strict", "--include=optional" if others else "--omit=optional"]
    npm.run(wanted, *install, *others, framework)
    native = [] if others else _native_packages(npm.folder / "node_modules", npm.node)
    if native:
        npm.run(wanted, *install, *native)
    return npm.finish()


def node_runtime(name: str, version: str, others: Sequence[str], installer: Installer) -> Runtime:
    """Returns the runtime with a framework's npm package and the `others`, and installs it on first use."""
    node = find_node()
    framework = f"{name}@{version}"
    folder, packages = cached_install(
        installer,
        [node.version, str(node.program)],
        [framework, *others],
        lambda folder: _install(Npm(folder, node, installer), framework, others),
    )
    if packages.get(name) != version:
        raise UnsupportedError("wrong_version", f"npm installed {name} {packages.get(name)}, not the pinned {version}")
    return Runtime(f"Node {node.version}", folder, node.folders, packages)


def _versions_in_range(name: str, wanted: str, installer: Installer) -> list[str]:
    """Returns the released versions of a package that a range allows, the newest last."""

    def look_up(folder: Path) -> dict[str, str]:
        package = f"{name}@{wanted}"
        found = json.loads(
            Npm(folder, find_node(), installer).run(package, "view", package, "version", "--json") or "[]"
        )
        return dict.fromkeys([found] if isinstance(found, str) else found, name)

    versions = cached_install(installer, ["versions", name], [wanted], look_up)[1]
    return sorted(versions, key=lambda version: [int(number) for number in re.findall(r"\d+", version)])


def framework_version(
    name: str, pinned: str | None, tested: str, projects: Sequence[NodeProject], installer: Installer
) -> str:
    """Returns the version of a framework to install: the pinned one, the locked one, or the tested one if it fits."""
    if pinned:
        return pinned
    for project in projects:
        ranges = [project.manifest[section][name] for section in SECTIONS if name in project.manifest.get(section, {})]
        if ranges and (locked := (project.lock or {}).get(f"node_modules/{name}")):
            return str(locked["version"])
        if ranges and ranges[0] not in ("", "*", "latest"):
            allowed = _versions_in_range(name, ranges[0], installer)
            if not allowed:
                raise dependency_error(project.origin, f"no released version of {name} fits {ranges[0]}; correct it")
            return tested if tested in allowed else allowed[-1]
    return tested


def without_package(project: NodeProject, name: str) -> NodeProject:
    """Returns a project that does not ask for a package, which is installed apart from it."""
    manifest = {
        section: {other: text for other, text in wanted.items() if other != name}
        for section, wanted in project.manifest.items()
    }
    return replace(project, manifest=manifest)


def _install_project(npm: Npm, project: NodeProject) -> dict[str, str]:
    (npm.folder / "node_modules").mkdir(parents=True)
    (npm.folder / "package.json").write_text(json.dumps(project.manifest))
    if project.lock is not None:
        lock = {"lockfileVersion": 3, "packages": {"": project.manifest, **project.lock}}
        (npm.folder / "package-lock.json").write_text(json.dumps(lock))
    npm.installer.progress(f"Installing the packages of {project.origin}; later runs reuse them")
    install = ["install", "--package-lock", "--no-engine-strict", "--include=dev", "--include=optional"]
    done = npm.start(*install)
    if "ERESOLVE" in done.stderr:  # Other package managers, and an .npmrc that is not read here, allow such conflicts.
        done = npm.start(*install, "--legacy-peer-deps")
    if done.returncode:
        is_unknown = any(code in done.stderr for code in ("E404", "ETARGET", "EINTEGRITY", "EBADPLATFORM", "EOVERRIDE"))
        raise install_error(f"the packages of {project.origin}", done.stderr, is_unknown, f"check {project.origin}")
    addons = npm.addons()
    if others := [name for name, one in npm.installed().items() if one.get("hasInstallScript") and name not in addons]:
        message = "are not run; a package that downloads its own program that way will not work"
        npm.installer.progress(f"The install scripts of {', '.join(others)} {message}")
    return npm.finish()


def _project_modules(project: NodeProject, node: NodeInstallation, installer: Installer) -> tuple[Path, dict[str, str]]:
    key = [json.dumps([project.manifest, project.lock], sort_keys=True)]
    return cached_install(
        installer,
        [node.version, str(node.program)],
        key,
        lambda to: _install_project(Npm(to, node, installer), project),
    )


def with_node_projects(runtime: Runtime, projects: Sequence[NodeProject], installer: Installer) -> Runtime:
    """Adds Node to a runtime, and installs each project's packages. A link beside its package.json leads to them."""
    node = find_node()
    programs = program_links(node, installer)
    folders, program_folders = [*node.folders, programs], [programs]
    packages = dict(runtime.packages)
    for project in projects:
        assert installer.root
        link = installer.root / project.folder / "node_modules"
        if not any(project.manifest.get(section) for section in SECTIONS):
            continue
        if link.exists():
            raise dependency_error(project.origin, "the node_modules beside it is packed; take it out of `include`")
        folder, versions = _project_modules(project, node, installer)
        link.symlink_to(folder / "node_modules")
        folders.append(folder)
        program_folders.append(folder / "node_modules" / ".bin")
        packages |= {f"npm:{Path(project.folder, name)}": version for name, version in versions.items()}
    return replace(
        runtime,
        name=runtime.name if runtime.name.startswith("Node") else f"{runtime.name}, Node {node.version}",
        required_folders=list(dict.fromkeys([*runtime.required_folders, *folders])),
        packages=packages,
        program_folders=[*runtime.program_folders, *program_folders],
    )
