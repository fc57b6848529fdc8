"""Chooses the project's dependency files for a suite, and guesses the packages that they leave out."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from evalledger_host.runners.dependencies.declared import is_plain_requirement
from evalledger_host.runners.dependencies.package_json import NPM_LOCKS, SECTIONS
from evalledger_host.runners.dependencies.project import read_dependencies
from evalledger_host.runners.dependencies.pyproject import LOCK_FILES
from evalledger_host.runners.node_packages import is_plain_package
from evalledger_host.workflows.discovery.project import exists, text_of
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.workflow import PinnedRunner

_REQUIREMENTS = re.compile(r"((dev|tests?|evals?)[._-])?requirements([._-](dev|tests?|testing|evals?))?\.txt")
# What shows that each of these files describes a project, and is not only the settings of tools.
_PROJECT_FILES = {
    "pyproject.toml": r"(?m)^\[(project|tool\.poetry|dependency-groups)\b",
    "setup.py": "install_requires",
    "setup.cfg": "install_requires",
}
_BESIDE = (".python-version", *NPM_LOCKS)
# The packages whose names are not those of their modules. The longest module that matches decides.
_PACKAGES = {
    "allure": "allure-pytest", "lmformatenforcer": "lm-format-enforcer", "pythonjsonlogger": "python-json-logger",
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
    "pytest-mock": r"def \w+\([^)]*\bmocker\b",
    "pytest-cov": r"--cov\b",
    "pytest-timeout": r"--timeout\b|mark\.timeout",
    "pytest-html": r"--html\b",
    "pytest-xdist": r"addopts.*(-n ?(auto|\d)|--numprocesses)",
}


def _package_of(imported: str) -> str | None:
    names = imported.split(".")
    if names[0] == "llama_index" and len(names) > 3 and names[1] != "core":
        return canonicalize_name("-".join(names[:3]))
    known = _PACKAGES.get(".".join(names[:2])) or _PACKAGES.get(names[0])
    return known or (None if names[0] in _NAMESPACES or names[0].startswith("_") else canonicalize_name(names[0]))


def python_packages(imported: Collection[str], test_code: str) -> set[str]:
    """Guesses the packages that some imports come from, and the pytest plugins that some tests and settings use."""
    plugins = {name for name, sign in _PLUGINS.items() if re.search(sign, test_code)}
    return plugins.union(filter(None, map(_package_of, imported)))


@dataclass
class DependencyFiles:
    """The dependency files that a workflow lists, and what they declare.

    `related` has all that installing them reads. `installed` has each package that they ask for, by its name, and
    `pinned` each that a lock file holds. `problem` says why the folder's other files were passed over.
    """

    files: list[Path] = field(default_factory=list)
    related: set[Path] = field(default_factory=set)
    import_folders: set[Path] = field(default_factory=set)
    installed: dict[str, str] = field(default_factory=dict)
    pinned: dict[str, str] = field(default_factory=dict)
    problem: str | None = None

    def only_versions(self) -> "DependencyFiles":
        """Returns the versions alone, for a suite that cannot list the files."""
        return DependencyFiles(pinned=self.installed | self.pinned)

    def missing(self, wanted: Collection[str]) -> list[str]:
        """Returns a requirement for each wanted package that is not asked for, with the project's version if any."""
        found = []
        for name in sorted(wanted):
            stem = name.removesuffix("-headless").removesuffix("-binary").removesuffix("-cpu")
            spellings = {name, stem, f"python-{stem}", f"py{stem}", f"{stem}-python"}
            if spellings.isdisjoint(self.installed) and is_plain_requirement(name):
                found.append(name if self.files else self.pinned.get(name, name))
        return found


def _read(files: list[Path], top: Path, frameworks: Collection[str]) -> DependencyFiles:
    """Reads some files as the installer will. Raises if it would refuse them."""
    names = [file.relative_to(top).as_posix() for file in files]
    declared = read_dependencies(PinnedRunner(framework="command", dependencies=names), top, frameworks)
    origins = {need.origin.partition(":")[0] for need in (*declared.requirements, *declared.constraints)}
    related = {*files, *(top / name for name in origins), *(file.with_name(one) for file in files for one in _BESIDE)}
    found = DependencyFiles(files, set(filter(exists, related)))
    # The workflow's root is importable too, but that need not be `top`.
    of_root = set() if files[0].parent == top else {top, top / "src"}
    found.import_folders = {top / name for name in declared.import_folders} - of_root
    found.installed = {need.name: need.text for need in declared.requirements} | {
        name: name for name in declared.projects
    }
    found.pinned = {need.name: need.text for need in declared.constraints if need.marker is None}
    for project in declared.node_projects:
        found.installed |= {name: name for section in SECTIONS for name in project.manifest.get(section, {})}
    return found


def _first_readable(options: Sequence[list[Path]], top: Path, frameworks: Collection[str]) -> DependencyFiles:
    problem = None
    for files in filter(None, options):
        try:
            return replace(_read(files, top, frameworks), problem=problem)
        except BadInputError as error:
            problem = problem or error.message
    return DependencyFiles(problem=problem)


def _ways_to_list(folder: Path) -> list[list[Path]]:
    """Returns the sets of a folder's Python dependency files that a workflow could list, the fullest first.

    A lock file is preferred to the `requirements.txt` beside it, which is then an export of it, and often stale.
    """
    project = [folder / name for name, sign in _PROJECT_FILES.items() if re.search(sign, text_of(folder / name))][:1]
    listed = sorted(folder.glob("*requirements*.txt"), key=lambda path: (len(path.name), path))
    listed = [path for path in listed if _REQUIREMENTS.fullmatch(path.name)]
    is_locked = project and any(exists(folder / name) for name in LOCK_FILES)
    further = [path for path in listed if not (is_locked and path.name == "requirements.txt")]
    return [files for files in (project + further, project, listed, listed[:1]) if files]


def python_dependencies(
    folders: Sequence[Path], frameworks: Collection[str], code: Collection[Path]
) -> DependencyFiles:
    """Returns the Python dependency files of the first of these folders that has any. The last holds all the others.

    If some of the `code` is outside that folder, the files of the next such folder are added.
    """
    homes = [folder for folder in folders if _ways_to_list(folder)]
    options = _ways_to_list(homes[0]) if homes else []
    if len(homes) > 1 and not all(path.is_relative_to(homes[0]) or path.name == "conftest.py" for path in code):
        options.insert(0, _ways_to_list(homes[1])[0] + options[0])
    return _first_readable(options, folders[-1], frameworks)


def node_dependencies(folders: Sequence[Path]) -> DependencyFiles:
    """Returns the `package.json` of the first of these folders that has one. The last holds all the others."""
    files = [folder / "package.json" for folder in folders if exists(folder / "package.json")]
    return _first_readable([files[:1]], folders[-1], ())


def missing_node_packages(imported: Collection[str], files: DependencyFiles) -> list[str]:
    return sorted(filter(is_plain_package, set(imported).difference(files.installed, ["promptfoo"])))
