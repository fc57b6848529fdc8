"""Runs record their commit, can be found by it, and release it only if their files were its own."""

from pathlib import Path

import pytest

from evalledger import Client
from evalledger_schemas.source import Source
from tests.support.paths import MIXED, write
from tests.support.releases import STEPS, is_sound, policy, take_steps
from tests.support.repositories import commit_all, git, write_suite


@pytest.fixture
def head(monkeypatch):
    write_suite()
    write("repo/.gitignore", "/*.yaml\n")
    monkeypatch.chdir("repo")
    return commit_all()


def checked(cli, commit, *given):
    answer = cli("check", *given, "--commit", commit, "--gate", "release")
    assert (answer.exit == 0) == answer.data["allowed"]
    return answer.data["refusal"]


def attested(run):
    """Returns the commits among the subjects of a run's attestation, and whether it may ship."""
    with Client() as client:
        statement = client.attestations.of_run(run).statement
    commits = [one["digest"]["gitCommit"] for one in statement["subject"] if "gitCommit" in one["digest"]]
    return commits, statement["predicate"]["mayShip"]


@pytest.mark.parametrize(("kind", "folder"), [("tag", "tags"), ("branch", "heads")])
def test_a_name_that_looks_like_a_short_id_does_not_stand_in_for_that_commit(cli, head, kind, folder):
    other = commit_all()
    git(kind, head[:7], other)
    refused = cli.text("check", "--commit", head[:7], "--gate", "release")
    assert (refused.exit, f"a name for commit {other[:12]}" in refused.err) == (2, True)
    assert cli("check", "--commit", f"refs/{folder}/{head[:7]}", "--gate", "release").data["commit"] == other


@pytest.mark.slow
def test_only_a_clean_run_speaks_for_its_commit(cli, sandbox, head):
    write("evals/agent.sh", "echo ok # edited")
    dirty = cli("run", "evals").data
    assert (dirty["source"]["commit"], dirty["source"]["dirty"]) == (head, True)
    assert (checked(cli, head), attested(dirty["runId"])) == ("commit_dirty", ([], True))
    assert checked(cli, head, "evals") == "folder_not_commit"
    git("checkout", ".")
    clean = cli("run", "evals").data["runId"]
    assert [checked(cli, "HEAD", *given) for given in ([], ["evals"], [clean])] == [None] * 3
    assert (checked(cli, head, dirty["runId"]), attested(clean)) == ("commit_dirty", ([head], True))
    assert [checked(cli, commit_all(), *given) for given in ([], ["evals"])] == ["commit_not_tested"] * 2
    assert checked(cli, head, "--rollback") == "never_promoted"
    cli("promote", clean)
    assert checked(cli, head, "--rollback") is None


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--managed",)])
def test_one_suites_pass_does_not_hide_anothers_failure(cli, sandbox, head, options):
    write_suite("safety", agent="echo no")
    commit = commit_all()
    cli("run", "safety", *options)
    run = cli("run", "evals").data["runId"]
    assert (checked(cli, commit), attested(run)) == ("not_passed", ([commit], False))
    assert checked(cli, commit, "evals") is None


@pytest.mark.slow
def test_a_later_failure_of_the_same_files_refuses_the_commit(cli, sandbox, head):
    cli("run", "evals")
    later = commit_all()
    run = cli("run", "evals").data["runId"]
    assert cli("gate", run, "--gate", policy({"mustPass": {"cases": ["absent"]}})).exit
    assert (checked(cli, head), checked(cli, later)) == ("not_passed", "not_passed")


@pytest.mark.slow
def test_a_managed_run_is_asserted_and_counts_only_beside_the_commits_own_files(cli, sandbox, head):
    run = cli("run", "evals", "--managed").data
    assert (run["source"]["commit"], run["source"]["dirty"], run["source"]["asserted"]) == (head, False, True)
    assert (checked(cli, head), checked(cli, head, run["runId"])) == ("commit_asserted", "commit_asserted")
    assert (checked(cli, head, "evals"), attested(run["runId"])) == (None, ([], True))
    commit_all()
    assert cli("retry", run["runId"]).data["source"] == run["source"]
    assert is_sound(cli, run["runId"])


def test_a_bundle_made_with_no_ledger_has_its_source(embedded, sandbox, head):
    source = embedded("run", "evals", "--bundle-only", "--out", "evals/bundle").data["source"]
    assert (source["commit"], source["branch"], source["dirty"], source["asserted"]) == (head, "main", False, False)
    assert [embedded(command, "evals/bundle").data["source"] for command in ("verify", "show")] == [source] * 2
    assert [checked(embedded, commit, "evals/bundle") for commit in (head, "a" * 40)] == [None, "commit_not_tested"]


@pytest.mark.slow
def test_a_server_records_any_clients_source_as_asserted(team, head):
    queued = team.admin.runs.get(team.admin.submit("evals").run_id)
    assert queued.source == Source(commit=head, branch="main", dirty=False, asserted=True)
    claimed = Source(commit=head, pull_request=7, dirty=False, asserted=False)
    run = team.admin.runs.request(queued.workflow, "agent", source=claimed).run_id
    assert team.admin.runs.get(run).source == claimed.as_asserted()


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), pytest.param(("--managed",), marks=pytest.mark.slow)])
def test_an_import_belongs_to_one_commit_and_never_speaks_for_it(cli, head, options):
    arguments = ("import", MIXED, "--gate", policy({"passRate": {"min": 0}}), *options)
    first = cli(*arguments).data
    assert (first["source"]["commit"], first["source"]["dirty"], first["source"]["asserted"]) == (head, None, True)
    assert (checked(cli, head), cli(*arguments).data["runId"]) == ("commit_unknown", first["runId"])
    later = commit_all()
    second = cli(*arguments).data
    assert (second["source"]["commit"], second["alreadyRecorded"]) == (later, False)
    assert is_sound(cli, second["runId"])


@pytest.mark.slow
def test_runs_are_filtered_across_pages(either, head):
    lenient = policy({"passRate": {"min": 0}})
    day = either("import", MIXED, "--name", "Größe", "--gate", lenient, "--expect-cases", 4).data["startedAt"][:10]
    git("switch", "-c", "fix")
    commit_all()
    for name in ("b", "c"):
        either("import", MIXED, "--name", name)

    def names(*filters):
        return [run["name"] for run in either("runs", *filters).data["runs"]]

    for only in (("--name", "GRÖSS"), ("--gate", "release"), ("--gate", Path(lenient)), ("--commit", head[:6].upper())):
        assert names(*only, "--limit", 1) == ["Größe"]
    assert names("--branch", "fix") == names("--commit", "HEAD") == names("--verdict", "FAIL") == ["c", "b"]
    assert names("--since", day, "--until", "today") == names("--since", "1h") == ["c", "b", "Größe"]
    assert names("--until", "2020-01-01") == names("--branch", "main", "--name", "b") == []
    assert names("--id", either("runs", "--name", "b").data["runs"][0]["runId"][:10].upper()) == ["b"]
    assert "0-9 and a-f" in either("runs", "--id", "b*").error["message"]
    assert f"{head[:8]}?  main" in either.text("runs").out
    assert either("runs", "--since", "today", "--until", "2020-01-01").error["code"] == "invalid_request"


@pytest.mark.slow
def test_under_a_governed_gate_only_an_authoritative_run_releases_its_commit(remote, team, sandbox, head, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    before = remote("run", "evals").data["runId"]
    assert checked(remote, head) is None
    proposal = remote("proposal", "create", "--policy", "evals/gate.yaml", "--suite", "evals").data
    with monkeypatch.context() as patch:
        patch.setenv("EVALLEDGER_TOKEN", team.token("releaser"))
        take_steps(remote, proposal, *STEPS)
    after = remote("run", "evals").data["runId"]
    refusals = [checked(remote, head, *given) for given in ([], ["evals"], [before], [after])]
    assert (refusals, attested(after)) == (["no_authoritative_decision"] * 4, ([head], False))
    team.worker("../worker")
    remote("run", "evals", "--managed")
    assert (checked(remote, head), checked(remote, head, "evals")) == ("no_authoritative_decision", None)
    write("evals/agent.sh", "echo no")
    broken = commit_all()
    remote("run", "evals", "--managed")
    assert (checked(remote, broken, "evals"), checked(remote, head, "evals")) == ("not_passed", "folder_not_commit")
