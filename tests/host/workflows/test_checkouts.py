"""A suite's source names the commit that is checked out, and is clean only if the packed files are that commit's."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from evalledger_host.workflows.checkouts import full_commit, repository_of
from evalledger_host.workflows.resolution import resolve_workflow
from evalledger_host.workflows.review import resolve_to_run
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.source import Source
from tests.support.paths import write
from tests.support.repositories import commit_all, git, write_suite

SUITE = Path("repo/evals")
NOTES = SUITE / "data/notes.txt"
OTHER = "a" * 40


@pytest.fixture
def head():
    write_suite()
    write(NOTES, "one\ntwo\n")
    write("repo/README.md", "Agent")
    write("repo/.gitignore", "*.log\n")
    return commit_all("repo")


def checkout(suite=SUITE, gate=None):
    return resolve_workflow(Path(suite), gate, []).checkout


def doubts(suite=SUITE, gate=None):
    source, found = checkout(suite, gate)
    assert source.dirty == bool(found)
    return found


def in_repo(*arguments):
    return git(*arguments, folder="repo")


def set_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def test_changes_to_what_is_not_packed_leave_it_clean(head):
    in_repo("remote", "add", "origin", "https://user:word@example.org/team/agent.git")
    for path in ("repo/README.md", SUITE / "run.log", SUITE / ".env", SUITE / "__pycache__/agent.pyc"):
        write(path, "changed")
    write(SUITE / ".venv/.gitignore", "*")
    clean = Source(commit=head, branch="main", repository="example.org/team/agent", dirty=False, asserted=False)
    assert checkout() == (clean, [])


@pytest.mark.parametrize(
    "hide", [("status",), ("add",), ("update-index", "--assume-unchanged"), ("update-index", "--skip-worktree")]
)
def test_an_edit_is_seen_whatever_the_index_says(head, hide):
    write(NOTES, "edited")
    in_repo(*hide, NOTES.relative_to("repo"))
    assert doubts() == ["data/notes.txt was changed"]


def exclude_notes():
    in_repo("rm", "--cached", "evals/data/notes.txt")
    write("repo/.git/info/exclude", "notes.txt")


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda: write(SUITE / "new.txt", ""), "new.txt is not in the commit"),
        (NOTES.unlink, "data/notes.txt was removed, or is ignored"),
        (exclude_notes, "data/notes.txt was removed, or is ignored"),
        (
            lambda: write(SUITE / ".evalledgerignore", "data/\n.evalledgerignore"),
            "data/notes.txt was removed, or is ignored",
        ),
        (lambda: NOTES.chmod(0o755), "data/notes.txt has another mode"),
        (lambda: NOTES.write_bytes(b"one\r\ntwo\r\n"), "data/notes.txt was changed"),
        (lambda: append(SUITE / "gate.yaml", "maxTries: 9\n"), "gate.yaml was changed"),
        (lambda: append(SUITE / "evalledger.yaml", "expectCases: 1\n"), "evalledger.yaml was changed"),
    ],
)
def test_each_kind_of_difference_is_named(head, change, doubt):
    change()
    assert doubts() == [doubt]


def test_a_policy_from_elsewhere_and_an_included_ignored_file_are_not_the_commits(head):
    assert doubts(gate=Path(shutil.copy(SUITE / "gate.yaml", "other.yaml"))) == ["other.yaml is not in the commit"]
    write_suite(include=["seed.log"])
    write(SUITE / "seed.log", "1")
    commit_all("repo")
    assert doubts() == ["seed.log is not in the commit"]


def test_what_the_commit_itself_leaves_out_may_change(head):
    write(SUITE / ".evalledgerignore", "data/")
    shutil.copy(SUITE / "gate.yaml", SUITE / "nightly.yaml")
    commit_all("repo")
    NOTES.unlink()
    assert doubts() == []


def test_the_packed_copy_is_compared_and_not_the_folder_as_it_is_later(head):
    write(NOTES, "edited")
    resolved = resolve_workflow(SUITE, None, [], Path("copy"))
    in_repo("checkout", ".")
    assert resolved.checkout.source.dirty is True


def test_links_are_followed_as_the_commit_has_them(head):
    write(SUITE / ".evalledgerignore", "/data/")
    write(SUITE / "data/more.txt", "more")
    (SUITE / "linked").symlink_to("data")
    (SUITE / "alias").symlink_to("../evals/cases.csv")
    commit_all("repo")
    assert doubts() == []
    NOTES.unlink()
    (SUITE / "alias").unlink()
    (SUITE / "alias").symlink_to("agent.sh")
    assert doubts() == ["alias is not in the commit", "linked/notes.txt was removed, or is ignored"]


@pytest.mark.parametrize(("attributes", "autocrlf"), [("*.txt text eol=crlf", "false"), ("", "true")])
def test_a_shallow_detached_clone_with_gits_own_line_ends_is_clean(head, attributes, autocrlf):
    write("repo/.gitattributes", attributes)
    commit = commit_all("repo")
    git("clone", "--depth=1", "-c", f"core.autocrlf={autocrlf}", Path("repo").resolve().as_uri(), "clone")
    git("checkout", "--detach", folder="clone")
    assert Path("clone/evals/data/notes.txt").read_bytes() == b"one\r\ntwo\r\n"
    assert checkout("clone/evals").source == Source(commit=commit, dirty=False, asserted=False)


def test_a_large_file_is_held_to_its_pointer(head):
    digest = hashlib.sha256(b"large").hexdigest()
    write(NOTES, f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 5\n")
    commit_all("repo")
    write(NOTES, "large")
    assert doubts() == []
    write(NOTES, "other")
    assert doubts() == ["data/notes.txt was changed"]


def test_a_submodule_is_held_to_its_pinned_commit_and_is_unknown_if_absent(head):
    write("library/code.txt", "one")
    commit_all("library")
    in_repo("submodule", "add", Path("library").resolve(), "evals/library")
    commit_all("repo")
    assert doubts() == []
    write(SUITE / "library/code.txt", "two")
    commit_all(SUITE / "library")
    assert doubts() == ["library/code.txt was changed"]
    in_repo("submodule", "deinit", "--force", "--all")
    assert checkout().source.dirty is None


def test_a_root_at_or_above_the_top_is_compared_whole():
    runner = {"framework": "dataset", "entry": "cases.csv", "scorer": "equals"}
    write_suite("outer/repo", root="..", runner=runner)
    commit_all("outer/repo")
    assert doubts("outer/repo") == []
    write("outer/beside.txt", "")
    assert doubts("outer/repo") == ["beside.txt is not in the commit"]


def test_a_repository_with_sha256_ids_is_read():
    write_suite()
    in_repo("init", "--object-format=sha256")
    commit = commit_all("repo")
    assert (len(commit), checkout().source.commit, doubts()) == (64, commit, [])


def test_no_program_that_the_repository_names_is_run(head):
    write("repo/.git/info/attributes", "* filter=mark text eol=crlf")
    for key in ("core.fsmonitor", "filter.mark.clean", "filter.mark.smudge"):
        in_repo("config", key, f"touch {Path('ran').resolve()}; cat")
    NOTES.write_bytes(b"one\r\ntwo\r\n")
    assert (doubts(), Path("ran").exists()) == ([], False)


def test_a_replaced_commit_keeps_its_own_files(head):
    write(NOTES, "edited")
    in_repo("replace", head, commit_all("repo"))
    in_repo("update-ref", "HEAD", head)
    assert doubts() == ["data/notes.txt was changed"]


def test_with_no_commit_there_is_no_source():
    write_suite()
    assert checkout().source is None
    in_repo("init")
    assert checkout().source is None


def test_without_git_a_jobs_word_is_asserted_and_the_run_warns(head, monkeypatch):
    set_variables(monkeypatch, PATH="", CI_COMMIT_SHA=head, CI_COMMIT_BRANCH="main")
    resolved, warnings = resolve_to_run(SUITE, None, [], Path("copy"))
    assert resolved.checkout.source == Source(commit=head, branch="main", dirty=None, asserted=True)
    assert "this run will speak for no commit: git names no commit" in str(warnings[-1])


def described():
    source = checkout().source
    return source.commit, source.branch, source.repository, source.pull_request


def test_githubs_variables_count_only_for_the_commit_that_is_checked_out(head, monkeypatch):
    set_variables(monkeypatch, GITHUB_SERVER_URL="https://example.org", GITHUB_REPOSITORY="team/agent")
    set_variables(monkeypatch, GITHUB_SHA=head, GITHUB_REF="refs/pull/7/merge", GITHUB_HEAD_REF="fix")
    assert described() == (head, "fix", "example.org/team/agent", 7)
    set_variables(monkeypatch, GITHUB_SHA=OTHER)
    assert described() == (head, "main", None, None)
    event = {"pull_request": {"number": 7, "head": {"sha": head, "ref": "fix"}}}
    set_variables(monkeypatch, GITHUB_EVENT_PATH=write("event.json", json.dumps(event)))
    assert described() == (head, "fix", "example.org/team/agent", 7)


def test_gitlabs_variables_name_a_merge_request(head, monkeypatch):
    set_variables(monkeypatch, CI_COMMIT_SHA=head, CI_PROJECT_URL="https://example.org/group/team/agent")
    set_variables(monkeypatch, CI_MERGE_REQUEST_IID=3, CI_MERGE_REQUEST_SOURCE_BRANCH_NAME="fix")
    assert described() == (head, "fix", "example.org/group/team/agent", 3)


@pytest.mark.parametrize(
    "url",
    [
        "https://Example.org/team/agent/",
        "https://user:p@ss@example.org:8443/team/agent.git",
        "https://example.org/team/agent.git?private_token=word#part",
        "git@example.org:team/agent.git",
        "user:word@example.org:team/agent",
        "ssh://git@example.org:22/team/agent.git",
    ],
)
def test_only_the_host_and_path_of_a_remote_are_kept(url):
    assert repository_of(url) == "example.org/team/agent"


@pytest.mark.parametrize(
    "url",
    [
        "/home/someone/agent",
        "../agent",
        "file:///home/someone/agent",
        "C:/Users/someone/agent",
        "example.org:/home/someone/agent",
        "ssh://example.org/home/someone/agent",
        "https://user:12/34@example.org/agent",
        "https://user:12/3?4@example.org/agent",
        "ext::program word",
    ],
)
def test_a_local_or_ambiguous_remote_is_not_recorded(url):
    assert repository_of(url) is None


def test_git_expands_a_short_id_and_an_unknown_one_is_refused(head):
    assert [full_commit(text, SUITE) for text in ("HEAD", head[:7], head.upper())] == [head] * 3
    for text in ("", "--all", "aaaaaaa"):
        with pytest.raises(BadInputError, match="full id"):
            full_commit(text, SUITE)
