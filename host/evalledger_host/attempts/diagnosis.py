"""Finds, in a suite's own error messages, what the sandbox kept from it, and words the line that would give it that.

The text is the suite's, so a finding is a guess, and nothing on the host is looked at to confirm it: a worker would
then tell any suite which of its files exist.
"""

import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import PurePosixPath

from evalledger_host.providers import PROVIDERS
from evalledger_host.sandbox.bubblewrap import INSIDE, RESERVED_PATHS
from evalledger_host.sandbox.remedies import list_line, remedy_for_host
from evalledger_host.workflows.discovery.packages import python_packages
from evalledger_schemas.capabilities import Capabilities, destination_of
from evalledger_schemas.workflow import WorkflowVersion

_MOST_FINDINGS = 5
_MOST_MATCHES = 50
_MOST_NAMES = 10


def _patterns(*texts: str) -> list[re.Pattern[str]]:
    return [re.compile(text, re.ASCII) for text in texts]


_QUOTED_PATH = r"""\\?['"]([^'"\n\\]{1,300})\\?['"]"""
_BARE_PATH = r"(?<![\w./-])([\w./-]{1,300})"
_MISSING_FILE = _patterns(
    rf"No such file or directory:\s{{1,200}}{_QUOTED_PATH}",
    rf"ENOENT: no such file or directory, \w{{1,12}} {_QUOTED_PATH}",
    rf"can't open file {_QUOTED_PATH}",
    r"Cannot find module '([./][^'\n]{1,300})'",
    r"(?:File not found|File does not exist|No files found for [\w ]{1,40}): (?:file://)?([\w./-]{1,300})",
    rf"{_BARE_PATH}'?: (?:No such file|Directory nonexistent)",
)
_REFUSED_WRITE = _patterns(
    rf"Read-only file system:\s{{1,200}}{_QUOTED_PATH}",
    rf"EROFS: read-only file system, \w{{1,12}} {_QUOTED_PATH}",
    rf"{_BARE_PATH}['\u2019]?: Read-only file system",
)
_MISSING_MODULE = _patterns(r"No module named\s{1,200}\\?'([\w.]{1,100})\\?'")
_IMPORT = _patterns(r"from (\w{1,50}) import (\w{1,50})", r"(?:from|import) (\w{1,50})\.(\w{1,50})")
_ASKED_INSTALL = _patterns(
    r"(?is)(?:requires optional|not installed|could not import).{0,200}?"
    r"pip install (?:-U |--upgrade )?(\w[\w.-]{0,60}\w)"
)
_MISSING_NODE_PACKAGE = _patterns(r"Cannot find (?:module|package) '((?:@[\w.-]{1,100}/)?\w[\w.-]{0,100})[/']")
_HOST = r"([A-Za-z0-9][A-Za-z0-9.-]{0,252})"
_UNREACHED_HOST = _patterns(
    rf"Connection(?:Pool)?\(host='{_HOST}', port=(\d{{1,5}})\)(?=: (?:Max retries|Failed to))",
    rf"(?:Cannot connect to host|ECONNREFUSED|could not look up) {_HOST}:(\d{{1,5}})",
    rf"Connect call failed \('{_HOST}', (\d{{1,5}})\)",
    rf"Failed to connect to {_HOST} port (\d{{1,5}})",
)
_UNRESOLVED_HOST = _patterns(rf"(?:getaddrinfo (?:EAI_AGAIN|ENOTFOUND)|Could not resolve host:) {_HOST}")
FAILED_LOOKUP = re.compile("name resolution|getaddrinfo EAI_AGAIN")
_REFUSED_CONNECTION = re.compile(r"\[Errno 111\] Connection refused|All connection attempts failed")
_UNSET_VARIABLE = _patterns(r"KeyError: \\?'([A-Z][A-Z0-9]{0,40}(?:_[A-Z0-9]{1,40}){1,8})\\?'")
_KEY_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{0,60}_(?:KEY|TOKEN|SECRET)\b")
_LACK = re.compile(r"(?i)\b(?:not|no|set|unset|missing|needs?|requires?|required|provide|KeyError)\b")
# Clients whose complaint does not spell the variable that they read.
_KEY_COMPLAINTS = {
    "Could not resolve authentication method": "ANTHROPIC_API_KEY",
    "Missing key inputs argument": "GEMINI_API_KEY",
    **{f"{name.lower()}\n  Field required": name for name in PROVIDERS},
}

_PYTHON_DEPENDENCIES = re.compile(r"requirements[\w.-]*\.txt|pyproject\.toml")
_NODE_DEPENDENCIES = re.compile(r"package\.json")
# No path that leads up from the suite's folder is likely to start with one of these.
_MACHINE_FOLDERS = ("home", "Users", "root", "mnt", "media", "opt", "srv", "var")
# The sandbox has these, so a file that is missing there is not the workflow's to give.
_GIVEN_FOLDERS = (*map(str, RESERVED_PATHS), str(INSIDE.temporary), "/usr", "/bin", "/lib", "/etc")
_HIGHER_ROOT = "add `root: ..` (or one more `/..` to the `root` that is there)"


def _found(patterns: list[re.Pattern[str]], text: str) -> list[str]:
    """Returns what the patterns capture, once each. The groups of one match are joined by a colon."""
    matches = chain.from_iterable(islice(pattern.finditer(text), _MOST_MATCHES) for pattern in patterns)
    return list(dict.fromkeys(":".join(match.groups()) for match in matches))


def keys_named_in(text: str) -> set[str]:
    """Returns the well-known providers' keys whose names are in a text."""
    return set(_KEY_NAME.findall(text)).intersection(PROVIDERS)


def _destinations_in(text: str) -> list[str]:
    """Returns the `host:port` of each failed connection in a text. Where it gives no port, that is taken for 443."""
    named = _found(_UNREACHED_HOST, text)
    with_a_port = {name.partition(":")[0] for name in named}
    destinations = []
    for name in [*named, *(host for host in _found(_UNRESOLVED_HOST, text) if host not in with_a_port)]:
        with suppress(ValueError):
            destinations.append(destination_of(name))
    return destinations


def _packages_of(modules: list[str], text: str) -> list[str]:
    """Guesses the packages of missing modules. Of a namespace such as `google`, only the import's own line tells."""
    imported = (name.replace(":", ".") for name in _found(_IMPORT, text))
    inner = [name for name in imported if name.partition(".")[0] in modules]
    return sorted(python_packages([*modules, *inner], "")) or ["PACKAGE"]


@dataclass(frozen=True)
class Diagnosis:
    """Explains the errors of the runner's sandbox or, with `is_subject`, of a separate subject's."""

    version: WorkflowVersion
    is_subject: bool = False

    @property
    def _who(self) -> str:
        return "the subject" if self.is_subject else "the suite"

    @property
    def _section(self) -> str:
        return "under `subject`" if self.is_subject else "under `environment`"

    @property
    def _declared(self) -> Capabilities:
        return self.version.suite.subject_capabilities if self.is_subject else self.version.suite.environment

    def _packed(self, *, is_visible: bool = True) -> list[str]:
        """Returns the packed files that this sandbox has or, with `is_visible` false, those kept from it."""
        suite = [file.path for file in self.version.suite.files]
        subject = [file.path for file in self.version.subject.files] if self.version.subject else []
        if not self.version.separate_subject:
            return [*suite, *subject] if is_visible else []
        return subject if self.is_subject == is_visible else suite

    def findings(self, errors: str, log: str) -> list[str]:
        """Returns a sentence for each thing that is lacking, with its remedy.

        The log has stray warnings too, so it is searched only for what the errors do not tell.
        """
        return self._findings_in(errors, log) or self._findings_in(log, "")

    def _findings_in(self, text: str, log: str) -> list[str]:
        found = chain(
            self._keys(text),
            self._hosts(text, log),
            self._python_packages(text),
            self._node_packages(text),
            filter(None, map(self._missing_file, _found(_MISSING_FILE, text))),
            map(self._refused_write, _found(_REFUSED_WRITE, text)),
            self._variables(text),
        )
        return list(dict.fromkeys(islice(found, _MOST_FINDINGS)))

    def asks_for(self, keys: Iterable[str]) -> Iterator[str]:
        """Yields the sentence for those of the keys that the workflow does not declare, if there are any."""
        if names := sorted(set(keys).difference(self._declared.secrets))[:_MOST_NAMES]:
            line = list_line("secrets", self._declared.secrets, names)
            wanted = " and ".join(names)
            yield f"{self._who} asks for {wanted}, which the workflow does not declare; add {line} {self._section}"

    def _keys(self, text: str) -> Iterator[str]:
        keys = {name for complaint, name in _KEY_COMPLAINTS.items() if complaint in text}
        for line in text.splitlines():
            named = _KEY_NAME.findall(line)
            # A client lists every variable that it could read, and one is enough.
            if named and _LACK.search(line) and not set(named) & set(self._declared.secrets):
                keys |= keys_named_in(line) or {named[0]}
        return self.asks_for(keys)

    def _variables(self, text: str) -> Iterator[str]:
        for name in _found(_UNSET_VARIABLE, text):
            if not _KEY_NAME.fullmatch(name):
                remedy = f"if it is an environment variable, add `env: {{{name}: VALUE}}` {self._section}"
                yield f"{self._who} did not find {name}; {remedy}"

    def _hosts(self, text: str, log: str) -> Iterator[str]:
        destinations = _destinations_in(text) or _destinations_in(log if FAILED_LOOKUP.search(text) else "")
        for destination in destinations:
            if destination not in self.version.suite.environment.blocked:
                yield from self._unreached(destination)
        if not destinations and FAILED_LOOKUP.search(text):
            line = list_line("network", self._declared.network, ["HOST"])
            remedy = f"add {line} {self._section}, and have its client use the proxy in HTTPS_PROXY"
            yield f"{self._who} looked up a host that its error does not name; {remedy}"
        elif not destinations and _REFUSED_CONNECTION.search(text):
            line = list_line("network", self._declared.network, ["localhost:PORT"])
            yield f"{self._who} was refused a connection; for a server on this machine, add {line} {self._section}"

    def _unreached(self, destination: str) -> Iterator[str]:
        if destination not in self._declared.network:
            remedy = remedy_for_host(destination, self._declared.network, self._declared.secrets, self.is_subject)
            yield f"{self._who} tried to reach {destination}, which the workflow does not declare; {remedy}"
        elif not destination.startswith("127."):
            yield f"{self._who} can reach {destination} only through the proxy in HTTPS_PROXY, which its client ignores"

    def _unlisted_dependencies(self, kind: re.Pattern[str]) -> str | None:
        """Returns the remedy of installing from the project's own file, if the workflow lists none of that kind."""
        listed = self.version.suite.runner.dependencies
        files = [path for path in self._packed() if kind.fullmatch(posixpath.basename(path))]
        if self.is_subject or not files or set(files) & set(listed):
            return None
        nearest = min(files, key=lambda path: (path.count("/"), not path.endswith(".txt"), len(path)))
        return f"{list_line('dependencies', listed, [nearest])} under `runner`"

    def _packages_line(self, names: list[str]) -> str:
        if self.is_subject and self.version.separate_subject:
            return f"{list_line('packages', self.version.separate_subject.packages, names)} under `subject`"
        return f"{list_line('packages', self.version.suite.runner.packages, names)} under `runner`"

    def _own_module(self, module: str) -> str | None:
        """Explains a module that is among the packed files, and still could not be imported."""
        top = module.partition(".")[0]
        own = re.compile(rf"(.*/)?{top}(\.py|/.*\.py)")
        if found := next(filter(None, map(own.fullmatch, sorted(self._packed(), key=len))), None):
            if "." in module:  # Its package was found.
                return self._missing_file(f"{found[1] or ''}{module.replace('.', '/')}.py")
            separate = self.version.separate_subject if self.is_subject else None
            path = (separate or self.version.suite.environment).env.get("PYTHONPATH")
            folders = ":".join(filter(None, [path, (found[1] or ".").rstrip("/")]))
            line = f'`env: {{PYTHONPATH: "{folders}"}}`'
            return (
                f"{self._who} cannot import {module}, whose folder is not on Python's path; add {line} {self._section}"
            )
        if found := next(filter(None, map(own.fullmatch, self._packed(is_visible=False))), None):
            return self._kept_apart(found[0])
        return None

    def _python_packages(self, text: str) -> Iterator[str]:
        modules = []
        for module in _found(_MISSING_MODULE, text):
            if own := self._own_module(module):
                yield own
            elif module.partition(".")[0] not in sys.stdlib_module_names:
                modules.append(module)
        asked = [] if modules else _found(_ASKED_INSTALL, text)
        if not (modules or asked):
            return
        names = asked or _packages_of(modules, text)
        prefix = "pip:" if self.version.suite.runner.framework == "promptfoo" and not self.is_subject else ""
        remedy = self._packages_line([prefix + name for name in names[:_MOST_NAMES]])
        if from_file := self._unlisted_dependencies(_PYTHON_DEPENDENCIES):
            remedy = f"{from_file}, or {remedy}"
        wanted = " and ".join((modules or asked)[:_MOST_NAMES])
        if asked:
            yield f"{self._who} needs {wanted}, which is not installed; add {remedy}"
        else:
            yield f"{self._who} cannot import {wanted}; for a package, add {remedy}; for your own code, {_HIGHER_ROOT}"

    def _node_packages(self, text: str) -> Iterator[str]:
        if not (names := _found(_MISSING_NODE_PACKAGE, text)[:_MOST_NAMES]):
            return
        remedies = [self._unlisted_dependencies(_NODE_DEPENDENCIES)]
        if self.is_subject:
            remedies = ["it to the subject's own files, since `subject.packages` are Python's"]
        elif self.version.suite.runner.framework == "promptfoo":
            remedies.append(self._packages_line(names))
        elif not remedies[0]:
            remedies = ["it to a package.json, and have `dependencies: [package.json]` under `runner`"]
        wanted = " and ".join(names)
        yield f"{self._who} needs {wanted}, which is not installed; add {', or '.join(filter(None, remedies))}"

    def _kept_apart(self, path: str) -> str:
        if self.is_subject:
            return f"the subject needs {path}, and sees only its own files; add it to `paths` under `subject`"
        return f"the suite needs {path}, which only the separate subject sees; take it out of `paths` under `subject`"

    def _missing_file(self, written: str) -> str | None:
        path = PurePosixPath(posixpath.normpath(posixpath.join(INSIDE.suite, written)))
        if path.is_relative_to(INSIDE.suite):
            return self._missing_packed_file(str(path.relative_to(INSIDE.suite)), written)
        if any(path.is_relative_to(folder) for folder in (*_GIVEN_FOLDERS, *self._declared.mounts)):
            return None
        if _is_among(name := str(path).lstrip("/"), self._packed()):
            return f"{self._who} did not find {written}: it starts in the workflow's `root`, where that is {name}"
        folder = path.parent if len(path.parts) > 2 else path
        mount = f"add {list_line('mounts', self._declared.mounts, [str(folder)])} {self._section}"
        if name.partition("/")[0] in _MACHINE_FOLDERS and written.startswith("/"):
            return f"{self._who} did not find {written}, which is outside the sandbox; {mount}"
        outside = f"{self._who} did not find {written}, which is outside the workflow's root; {_HIGHER_ROOT}"
        if not written.startswith("/"):
            return f"{outside}. It then starts in that root, so a path from its working folder becomes {name}"
        return outside if ".." in written else f"{outside}, or if that is the whole path on your machine, {mount}"

    def _missing_packed_file(self, name: str, written: str) -> str | None:
        if _is_among(name, self._packed()):
            return None
        if _is_among(name, self._packed(is_visible=False)):
            return self._kept_apart(name)
        if elsewhere := next((path for path in self._packed() if path.endswith(f"/{name}")), None):
            return f"{self._who} did not find {written}: it starts in the workflow's `root`, where that is {elsewhere}"
        if not re.search("[./]", written):  # It may well be a program, and no file.
            return None
        remedy = f"if it is ignored, add {list_line('include', [], [name])}"
        return f"{self._who} did not find {name}, which is not among the packed files; {remedy}"

    def _refused_write(self, path: str) -> str:
        places = "the sandbox lets it write only below the workflow's root, $HOME and $TMPDIR"
        resolved = PurePosixPath(posixpath.normpath(posixpath.join(INSIDE.suite, path)))
        fixed = (*_GIVEN_FOLDERS, *self._declared.mounts, *(f"/{name}" for name in _MACHINE_FOLDERS))
        if any(resolved.is_relative_to(folder) for folder in fixed):
            return f"{self._who} tried to write {path}, and {places}; have it write there"
        return f"{self._who} tried to write {path}, and {places}; have it write there, or {_HIGHER_ROOT}"


def _is_among(name: str, files: list[str]) -> bool:
    """Says whether a name is that of one of the files, or of a folder that holds one."""
    return any(f"{path}/".startswith(f"{name}/") for path in files)
