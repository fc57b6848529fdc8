"""Packs a suite's folder into a sorted list of files, each with its path, executable bit and digest.

The ignore files inside the root always hold. Those outside it leave out only what git does not track, which another
clone would not have, so the same commit gives the same digest on any machine.
"""

import re
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from evalledger_host.files import hash_file, open_input, read_input
from evalledger_host.recording.bundle import is_bundle
from evalledger_host.recording.credential_search import find_credential, find_credential_in_text
from evalledger_host.workflows.git_ignores import GitIgnores, GitRepository
from evalledger_kernel.canonical import digest
from evalledger_kernel.credentials import credential_kind_in, mask_credentials
from evalledger_kernel.report_files import REPORT_OPENING_BYTES, REPORT_SUFFIXES, is_report_start
from evalledger_kernel.workflow import MAX_SUITE_BYTES, MAX_SUITE_DEPTH, MAX_SUITE_FILES
from evalledger_schemas.errors import BadInputError, FileProblem
from evalledger_schemas.workflow import PackedFile

_CREDENTIAL_NAME = re.compile(
    r"""/(
        id_(rsa|dsa|ecdsa|ed25519)(_sk)?
        | [^/]*\.(pem|key|p8|p12|pfx|jks|keystore|ppk|kdbx|tfstate|tfstate\.backup|env)
        | \.env[-_][^/.]* | [^/]*\.env\.(local|dev|development|staging|prod|production|bak|backup|old|orig)
        | \.(envrc|npmrc|netrc|pypirc|pgpass|git-credentials|htpasswd|dockercfg|s3cfg|vault-token|dev\.vars) | _netrc
        | \.aws/credentials | \.docker/config\.json | \.kube/config | kubeconfig | \.streamlit/secrets\.toml
        | ([^/]*service[-_]?account[^/]*|client_secrets?(_[^/]*)?|(application_default_)?credentials)\.json
    )$""",
    re.IGNORECASE | re.VERBOSE,
)
_TEMPLATE = re.compile(r"([^/]*[._-])?(example|sample|template)(\.env|\.json)?", re.IGNORECASE)
_PUBLIC_PEM = re.compile(rb"-----BEGIN [A-Z0-9 ]*(CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL)")
_SWITCH = re.compile(rb"[a-z-]+ *= *(true|false)")
_OPENING_BYTES = 1 << 16

IGNORE_FILE = ".evalledgerignore"
_REMEDY = f"remove it or list it in {IGNORE_FILE}"
_CREDENTIAL_REMEDY = f"{_REMEDY}, or, if it is no secret, name it under the workflow's `include`"

IgnoreFiles = tuple[tuple[str, GitIgnoreSpec], ...]


def _has_only_switches(opening: bytes) -> bool:
    """Tells whether each line is such as `engine-strict=true`, which leaves no place for a secret."""
    lines = [line.strip() for line in opening.splitlines() if line.strip()]
    return len(opening) < _OPENING_BYTES and bool(lines) and all(map(_SWITCH.fullmatch, lines))


def _has_credential_name(path: Path, opening: bytes) -> bool:
    """Says whether a file is named like a credential file.

    A template or a certificate with such a name does not count. Its content is searched like any other file's.
    """
    if path.name == ".npmrc" and _has_only_switches(opening):
        return False
    is_public = _PUBLIC_PEM.search(opening) and b"PRIVATE KEY" not in opening
    return bool(_CREDENTIAL_NAME.search(str(path))) and not _TEMPLATE.fullmatch(path.name) and not is_public


def credential_problem(name: str, source: Path, packed: Path) -> FileProblem | None:
    """Says why a file must not be packed. `packed` has the bytes that were pinned, and may be a copy of `source`."""
    with open_input(packed, name) as file:
        opening = file.read(_OPENING_BYTES)
        if _has_credential_name(source, opening) or _has_credential_name(source.resolve(), opening):
            return FileProblem(name, None, "this has the name of a credential file")
        try:
            found = find_credential(file, name)
        except BadInputError:  # A suite may hold an archive that we cannot read.
            found = find_credential_in_text(file)
    if found is None:
        return None
    if found.member:
        return FileProblem(
            name, None, f"its member {mask_credentials(found.member)} holds what looks like {found.kind}"
        )
    return FileProblem(name, found.line, f"this holds what looks like {found.kind}")


def never_packed(name: str) -> bool:
    # Bytecode differs between machines, and follows the subject's source into the suite's digest.
    return name in (".git", ".env", "__pycache__") or name.startswith((".env.", ".evalledger-"))


def is_own_output(path: Path) -> bool:
    """Says whether evalledger wrote this: a bundle, or a report."""
    if is_bundle(path):
        return True
    if path.suffix not in REPORT_SUFFIXES or path.is_symlink() or not path.is_file():
        return False
    with open_input(path) as file:
        return is_report_start(file.read(REPORT_OPENING_BYTES))


def is_ignored(ignores: IgnoreFiles, path: str) -> bool:
    """Says whether the suite's own ignore files leave out a path.

    As in git, the innermost file that has something to say decides.
    """
    for prefix, spec in reversed(ignores):
        if (verdict := spec.check_file(path.removeprefix(prefix)).include) is not None:
            return verdict
    return False


def ignores_in(folder: Path, prefix: str, counts: Callable[[Path], bool] = Path.is_file) -> IgnoreFiles:
    """Reads each of a folder's own ignore files that `counts`."""
    found = []
    for path in (folder / ".gitignore", folder / IGNORE_FILE):
        if counts(path) and not path.is_symlink():
            try:
                lines = read_input(path, 1 << 20).decode("utf-8-sig").splitlines()
                found.append((prefix, GitIgnoreSpec.from_lines(lines)))
            except ValueError as error:
                raise BadInputError("invalid_workflow", f"{path} is not a UTF-8 ignore file: {error}") from None
    return tuple(found)


def pack_empty(name: str, copy_to: Path | None) -> PackedFile:
    """Packs an empty file in place of one whose content must stay out of the suite."""
    if copy_to:
        (copy_to / name).parent.mkdir(parents=True, exist_ok=True)
        (copy_to / name).touch(0o444)
    return PackedFile(path=name, executable=False, digest=digest(b""))


@dataclass
class Packer:
    """Walks a suite's root, and packs each file that is neither ignored nor refused.

    `root`, `left_out` and `private` are real paths. Nothing under a private folder is ever packed.

    `included` has the paths that the workflow names outright. `refused` gets the other credential files, by path.
    """

    root: Path
    left_out: Collection[Path]
    private: Sequence[Path]
    git: GitIgnores | None
    included: Collection[str]
    problems: list[FileProblem] = field(default_factory=list)
    refused: dict[str, FileProblem] = field(default_factory=dict)
    repositories: set[GitRepository] = field(default_factory=set)
    _entries_seen: int = 0

    def pack(self, copy_to: Path | None = None) -> list[PackedFile]:
        """Returns the suite's files, and copies them if there is a `copy_to`.

        A file in `refused` is listed, but not copied.
        """
        files = []
        bytes_left = MAX_SUITE_BYTES
        sources = dict(self._walk(self.root, "", (), self.git, ())) | dict(self._included_files())
        for name, source in sorted(sources.items()):
            status = source.stat()
            if status.st_size > bytes_left:
                raise BadInputError("too_large", f"{name} takes the suite past {MAX_SUITE_BYTES:,} bytes; {_REMEDY}")
            executable = bool(status.st_mode & stat.S_IXUSR)
            if copy_to:
                (copy_to / name).parent.mkdir(parents=True, exist_ok=True)
            hashed = hash_file(source, name, bytes_left, copy_to / name if copy_to else None)
            problem = None if name in self.included else credential_problem(name, source, hashed.path)
            if problem:
                self.refused[name] = replace(problem, message=f"{problem.message}; {_CREDENTIAL_REMEDY}")
                if copy_to:
                    hashed.path.unlink()
            elif copy_to:
                hashed.path.chmod(0o555 if executable else 0o444)
            bytes_left -= hashed.size
            files.append(PackedFile(path=name, executable=executable, digest=hashed.digest))
        return files

    def _is_private(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in self.private)

    def _may_be_packed(self, path: Path) -> bool:
        if not path.is_relative_to(self.root) or self._is_private(path) or path in self.left_out:
            return False
        return not any(map(never_packed, path.relative_to(self.root).parts))

    def _included_files(self) -> Iterator[tuple[str, Path]]:
        for name in self.included:
            path = self.root / name
            if path.is_file() and self._may_be_packed(path) and self._may_be_packed(path.resolve()):
                yield name, path

    def _git_in(self, folder: Path, git: GitIgnores | None) -> GitIgnores | None:
        """Returns git's rules for a folder's entries. A repository inside another has only its own."""
        if folder != self.root and (folder / ".git").exists():
            git = GitIgnores.at_top(folder)
        if git is None:
            return None
        self.repositories.add(git.repository)
        return git.with_files([folder / ".gitignore", folder / IGNORE_FILE])

    def _walk(
        self, folder: Path, prefix: str, ignores: IgnoreFiles, git: GitIgnores | None, parents: tuple[Path, ...]
    ) -> Iterator[tuple[str, Path]]:
        """Yields the name in the suite, and the path, of each file to pack under a folder."""
        ignores += ignores_in(folder, prefix)
        git = self._git_in(folder, git)
        for path in sorted(folder.iterdir()):
            name = prefix + path.name
            is_folder = path.is_dir()
            if never_packed(path.name) or path in self.left_out or self._is_private(path):
                continue
            if is_ignored(ignores, f"{name}/" if is_folder else name) or is_own_output(path):
                continue
            if git and git.leaves_out(path, is_folder):
                continue
            self._entries_seen += 1
            if self._entries_seen > MAX_SUITE_FILES or len(parents) > MAX_SUITE_DEPTH:
                raise BadInputError(
                    "too_large",
                    f"{self.root} has more than {MAX_SUITE_FILES:,} files and folders, or is more than "
                    f"{MAX_SUITE_DEPTH} deep; list what the suite does not need in {IGNORE_FILE}",
                )
            if reason := self._why_unpackable(path, (*parents, folder)):
                shown = mask_credentials(name.encode(errors="replace").decode())
                self.problems.append(FileProblem(shown, None, f"{reason}; {_REMEDY}"))
            elif is_folder:
                inner = git.entering(path) if git and not path.is_symlink() else git
                yield from self._walk(path.resolve(), f"{name}/", ignores, inner, (*parents, folder))
            else:
                yield name, path

    def _why_unpackable(self, path: Path, parents: tuple[Path, ...]) -> str | None:
        if any("\ud800" <= letter <= "\udfff" for letter in path.name):
            return "its name is not UTF-8"
        if kind := credential_kind_in(path.name):
            return f"its name holds what looks like {kind}"
        if path.is_symlink():
            if not path.exists():
                return f"this link to {path.readlink()} leads nowhere"
            target = path.resolve()
            if not target.is_relative_to(self.root):
                return f"this link to {path.readlink()} leaves the suite's root"
            if self._is_private(target) or any(map(never_packed, target.relative_to(self.root).parts)):
                return f"this link leads to {path.readlink()}, which is never packed"
            if target in parents:
                return "this link leads to a folder that contains it"
        return None if path.is_file() or path.is_dir() else "this is neither a file nor a folder"
