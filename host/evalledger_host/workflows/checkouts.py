"""Finds the commit, branch, repository and pull request of a checkout, from git and from a CI job's variables.

The commit is the one that is checked out. The variables add to it only where they speak of that same commit.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evalledger_host.workflows.git import commit_named, git_value, top_of
from evalledger_kernel.credentials import credential_kind_in
from evalledger_schemas.base import Name, Ordinal
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.source import GitCommit, Repository, Source

# An `@` anywhere but before the host may end a password that has a `/` or a `?` in it, so it matches nothing.
_REMOTE = re.compile(
    r"""(?: (?:https?|ssh|git|git\+ssh):// (?:[^/?\#]*@)? (?P<host>[\w.-]+) (?::\d+)? /
          | (?:[^/]*@)? (?P<scp_host>[\w.-]+) : (?![/~]) )
        (?!home/|Users/|root/) (?P<path>[\w.~+%/-]+?) (?:\.git)? /* (?:[?\#][^@]*)?""",
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_SHORT_ID = re.compile(r"[0-9a-fA-F]{4,}")


def _recordable(kind: Any, text: object) -> Any:
    """Returns a value as this type, or None if it does not fit or looks like a credential."""
    if not text or credential_kind_in(str(text)):
        return None
    try:
        return TypeAdapter(kind).validate_python(text)
    except ValidationError:
        return None


def repository_of(url: str | None) -> str | None:
    """Returns the host and path of a remote's URL, and nothing else of it. A folder on a disk gives None."""
    found = _REMOTE.fullmatch(url or "")
    return f"{(found['host'] or found['scp_host']).lower()}/{found['path']}" if found else None


def _source(commit: str | None, branch: str | None, url: str | None, pull_request: object = None) -> Source:
    return Source(
        commit=_recordable(GitCommit, commit and commit.lower()),
        branch=_recordable(Name, branch),
        repository=_recordable(Repository, repository_of(url)),
        pull_request=_recordable(Ordinal, pull_request),
    )


def _branch_of(ref: str | None) -> str | None:
    return ref.removeprefix("refs/heads/") if ref and ref.startswith("refs/heads/") else None


def _github_sources() -> Iterator[Source]:
    """Yields the job's own commit, which for a pull request is a merge, and then the head of its pull request."""
    variable = os.environ.get
    if not variable("GITHUB_SHA"):
        return
    url = f"{variable('GITHUB_SERVER_URL') or 'https://github.com'}/{variable('GITHUB_REPOSITORY', '')}"
    if merge := re.fullmatch(r"refs/pull/(\d+)/\w+", variable("GITHUB_REF", "")):
        yield _source(variable("GITHUB_SHA"), variable("GITHUB_HEAD_REF"), url, merge[1])
    else:
        yield _source(variable("GITHUB_SHA"), _branch_of(variable("GITHUB_REF")), url)
    with suppress(OSError, ValueError, KeyError, TypeError):
        request = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        yield _source(request["head"]["sha"], request["head"]["ref"], url, request["number"])


def _gitlab_sources() -> Iterator[Source]:
    """Yields the job's own commit and then, where that is a merge, the head of its merge request."""
    variable = os.environ.get
    branch = variable("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME") or variable("CI_COMMIT_BRANCH")
    for name in ("CI_COMMIT_SHA", "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA"):
        if commit := variable(name):
            yield _source(commit, branch, variable("CI_PROJECT_URL"), variable("CI_MERGE_REQUEST_IID"))


def job_sources() -> list[Source]:
    """Returns what a CI job's variables say of each commit that the job may have checked out."""
    return [source for source in (*_github_sources(), *_gitlab_sources()) if source.commit]


def checkout_source(top: Path | None) -> Source | None:
    """Returns the source of the repository at `top`, or None if no commit is known. No file is compared.

    Where git names no commit, the CI job's word is recorded as asserted.
    """
    of_job = job_sources()
    commit = commit_named(top, "HEAD") if top else None
    if top is None or commit is None:
        return of_job[0] if of_job else None
    branch = _branch_of(git_value(top, "symbolic-ref", "--quiet", "HEAD"))
    source = _source(commit, branch, git_value(top, "config", "--get", "remote.origin.url"))
    known = next((one for one in of_job if one.commit == commit), source)
    return source.model_copy(update={name: value for name, value in known if value is not None} | {"asserted": False})


def import_source() -> Source | None:
    """Returns the source of an import: the working folder's checkout. Nothing shows that the results came from it."""
    source = checkout_source(top_of(Path.cwd()))
    return source.as_asserted() if source else None


def full_commit(text: str, folder: Path = Path()) -> str:
    """Returns a commit's full id. git is asked, in `folder`, for that of a short id or of a name such as `HEAD`.

    A prefix is never matched against runs, since a commit that was never run may share it.
    """
    text = text.strip()
    commit: str | None = _recordable(GitCommit, text.lower())
    if commit is None and text and (top := top_of(folder.resolve())):
        commit = commit_named(top, text)
    if commit is None:
        raise BadInputError("usage", f"git knows no commit {text!r} here; give the commit's full id")
    # git prefers a branch or a tag to a short id, so one that is named after a commit would stand in for it.
    if _SHORT_ID.fullmatch(text) and not commit.startswith(text.lower()):
        raise BadInputError(
            "usage",
            f"{text} looks like a commit's short id, but here it is a name for commit {commit[:12]}; "
            f"give the commit's full id, or write refs/tags/{text} or refs/heads/{text}",
        )
    return commit
