"""Chooses the project's dependency files for a suite, and guesses the packages that they leave out."""

import json
import re
import tomllib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalledger_host.runners.node_runtime import is_plain_package
from evalledger_host.runners.python_runtime import is_plain_requirement
from evalledger_host.workflows.discovery.project import text_of

_REQUIREMENTS = re.compile(r"((dev|tests?|evals?)[._-])?requirements([._-](dev|tests?|testing|evals?))?\.txt")
_LOCKS = ("uv.lock", "poetry.lock")
# The packages whose names are not those of their modules. The longest module that matches decides.
_PACKAGES = {
    "agents": "openai-agents", "attr": "attrs", "autogen": "pyautogen", "azure.identity": "azure-identity",
    "bs4": "beautifulsoup4", "bson": "pymongo", "Crypto": "pycryptodome", "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil", "decouple": "python-decouple", "docx": "python-docx", "dotenv": "python-dotenv",
    "faiss": "faiss-cpu", "fitz": "pymupdf", "frontmatter": "python-frontmatter", "git": "gitpython",
    "github": "pygithub", "google.adk": "google-adk", "google.api_core": "google-api-core",
    "google.auth": "google-auth", "google.genai": "google-genai", "google.generativeai": "google-generativeai",
    "google.oauth2": "google-auth", "google.protobuf": "protobuf", "googleapiclient": "google-api-python-client",
    "jose": "python-jose", "jwt": "pyjwt", "magic": "python-magic", "multipart": "python-multipart",
    "opentelemetry": "opentelemetry-sdk", "PIL": "pillow", "pkg_resources": "setuptools", "pptx": "python-pptx",
    "psycopg2": "psycopg2-binary", "serial": "pyserial", "skimage": "scikit-image", "sklearn": "scikit-learn",
    "slugify": "python-slugify", "tavily": "tavily-python", "telegram": "python-telegram-bot",
    "weaviate": "weaviate-client", "yaml": "pyyaml", "_pytest": "pytest",
}  # fmt: skip
# Many packages share these names, so an import does not say which it is of.
_NAMESPACES = ("google", "azure")
# The pytest plugins that a test or a setting uses without importing them.
_PLUGINS = {
    "pytest-asyncio": r"mark\.asyncio|asyncio_mode",
    "pytest-mock": r"\bmocker\b",
    "pytest-cov": r"--cov\b",
    "pytest-timeout": r"--timeout\b|mark\.timeout",
    "pytest-html": r"--html\b",
    "pytest-xdist": r"addopts.*(-n ?(auto|\d)|--numprocesses)",
}


def package_name(requirement: str) -> str:
    """Returns the one spelling of the name in a requirement."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def _package_of(imported: str) -> str | None:
    names = imported.split(".")
    if names[0] == "llama_index" and len(names) > 3 and names[1] != "core":
        return package_name("-".join(names[:3]))
    known = _PACKAGES.get(".".join(names[:2])) or _PACKAGES.get(names[0])
    return known or (None if names[0] in _NAMESPACES or names[0].startswith("_") else package_name(names[0]))


def python_packages(imported: Collection[str], test_code: str) -> set[str]:
    """Guesses the packages that some imports come from, and the pytest plugins that some tests and settings use."""
    plugins = {name for name, sign in _PLUGINS.items() if re.search(sign, test_code)}
    return plugins.union(filter(None, map(_package_of, imported)))


def _texts(value: Any) -> Iterator[str]:
    """Yields the requirements in a list, or in a table of lists."""
    if isinstance(value, dict):
        for inner in value.values():
            yield from _texts(inner)
    elif isinstance(value, list):
        yield from (item for item in value if isinstance(item, str))


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text_of(path))
    except tomllib.TOMLDecodeError:
        return {}


def _requirement_lines(path: Path, seen: set[Path]) -> Iterator[str]:
    """Yields the requirements of a file, and of those that it includes, which it adds to `seen`."""
    seen.add(path)
    for line in text_of(path).splitlines():
        text = line.partition("#")[0].strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", text):
            if (inner := (path.parent / included[1]).resolve()) not in seen:
                yield from _requirement_lines(inner, seen)
        elif text and not text.startswith("-"):
            yield text


@dataclass
class DependencyFiles:
    """The dependency files of one folder.

    `installed` has the name of each package that they install. `stated` has each requirement that they state, even in
    an optional part, by its name. `related` has every file that installing reads.
    """

    files: list[Path] = field(default_factory=list)
    related: set[Path] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    stated: dict[str, str] = field(default_factory=dict)

    def _state(self, requirements: Sequence[str], is_installed: bool) -> None:
        for text in requirements:
            self.stated.setdefault(package_name(text), text.partition(";")[0].strip())
        self.installed.update(map(package_name, requirements if is_installed else ()))

    def add_pyproject(self, path: Path) -> None:
        settings = _toml(path)
        project, poetry = settings.get("project", {}), settings.get("tool", {}).get("poetry", {})
        self._state([*_texts(project.get("dependencies")), *poetry.get("dependencies", {})], is_installed=True)
        groups = [name for group in poetry.get("group", {}).values() for name in group.get("dependencies", {})]
        optional = [*_texts(project.get("optional-dependencies")), *_texts(settings.get("dependency-groups")), *groups]
        self._state(optional, is_installed=False)
        if project or poetry:
            self.files.append(path)
        for lock in (path.with_name(name) for name in _LOCKS if self.files):
            locked = {package_name(name) for name in re.findall(r'(?m)^name = "(.+)"', text_of(lock))}
            self.installed |= locked.difference(map(package_name, optional))
            self.related.update([lock] if locked else [])

    def add_requirements(self, path: Path) -> None:
        self._state(list(_requirement_lines(path, self.related)), is_installed=True)
        self.files.append(path)

    def missing(self, wanted: Collection[str]) -> list[str]:
        """Returns a requirement for each wanted package that is not installed, with the project's version if any."""
        found = []
        for name in sorted(set(wanted) - self.installed):
            stem = name.removesuffix("-headless").removesuffix("-binary").removesuffix("-cpu")
            is_provided = any(one in (stem, f"python-{stem}", f"py{stem}", f"{stem}-python") for one in self.installed)
            stated = self.stated.get(name, name)
            if not is_provided and is_plain_requirement(name):
                found.append(stated if is_plain_requirement(stated) else name)
        return found


def python_dependencies(folders: Sequence[Path]) -> DependencyFiles:
    """Returns the Python dependency files of the first of these folders that has any.

    A lock file is preferred to the `requirements.txt` beside it, which is then an export of it, and often stale.
    """
    for folder in folders:
        found = DependencyFiles()
        found.add_pyproject(folder / "pyproject.toml")
        is_locked = bool(found.related)
        for path in sorted(folder.glob("*requirements*.txt"), key=lambda path: len(path.name)):
            if _REQUIREMENTS.fullmatch(path.name) and not (is_locked and path.name == "requirements.txt"):
                found.add_requirements(path)
        if not found.files and "install_requires" in text_of(folder / "setup.py"):
            found.files.append(folder / "setup.py")
        if found.files:
            found.related.update(found.files, folder.glob(".python-version"))
            return found
    return DependencyFiles()


def node_dependencies(folders: Sequence[Path]) -> DependencyFiles:
    """Returns the `package.json` of the first of these folders that has one."""
    for path in (folder / "package.json" for folder in folders):
        try:
            settings = json.loads(text_of(path))
            names = {*settings.get("dependencies", {}), *settings.get("devDependencies", {})}
        except (ValueError, AttributeError, TypeError):
            continue
        return DependencyFiles([path], {path, *path.parent.glob("package-lock.json")}, names)
    return DependencyFiles()


def missing_node_packages(imported: Collection[str], files: DependencyFiles) -> list[str]:
    return sorted(filter(is_plain_package, set(imported) - files.installed - {"promptfoo"}))
