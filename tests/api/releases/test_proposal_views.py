"""What an approver is shown of a proposal: its changes, its reason, its status and its steps."""

from contextlib import closing

import pytest

from evalledger import Client
from evalledger_api.operations.session import Session
from evalledger_kernel.canonical import digest
from evalledger_schemas.base import time_after
from evalledger_schemas.errors import BadInputError
from tests.support.proposals import HALF, cases_file, suite_run, take
from tests.support.releases import imported, policy, refusal
from tests.support.streams import payload_of
from tests.support.uploads import upload

OLD = {"easy": "ok", "hard": "never", "vague": "maybe"}
NEW = {"easy": "ok", "vague": "ok", "fresh": "ok"}


@pytest.fixture
def person(ledger):
    """Gives the API as a new person who may take every step."""

    def named(name):
        return Session(ledger.api.caller.ledger, "default", ledger.api.team.add(name, ["admin"]).id)

    return named


@pytest.fixture
def run(ledger):
    def recorded(cases):
        stream = suite_run(ledger, "default", cases)
        ledger.append(stream.lines)
        return stream

    return recorded


def propose_suite(ledger, cases, **more):
    workflow = upload(ledger.api, cases=cases_file(cases))
    return ledger.api.proposals.propose({"gate": "default", "workflow": workflow} | more)


def shown(api, proposal):
    proposals = api.proposals
    reads = (proposals.changes, proposals.cases, proposals.files, proposals.differences)
    return [*(read(proposal.id) for read in reads), proposals.effects(proposal.id).activation]


def test_a_deleted_failing_case_is_shown_and_stays_so_whatever_happens_to_the_gate(cli, ledger, person, run):
    approver, api = person("approver"), ledger.api
    old = run(OLD)
    take(approver, propose_suite(ledger, OLD, policy=HALF))
    made = propose_suite(ledger, NEW, reason="It is\r\nflaky.")
    unknown = api.proposals.cases(made.id)
    assert (unknown.counts, "proposed suite has no complete" in unknown.notes[0]) == (None, True)

    run(NEW)
    before = changes, cases, files, *_ = shown(api, made)
    assert (changes.reason, changes.policy, changes.suite.against) == ("It is\nflaky.", None, "active")
    assert [(one.change, one.label, one.before and one.before.outcome, one.lines) for one in cases.items] == [
        ("removed", "hard", "failed", ["-input: ask hard", "-expected: never"]),
        ("edited", "vague", "failed", [" input: ask vague", "-expected: maybe", "+expected: ok"]),
        ("added", "fresh", None, ["+input: ask fresh", "+expected: ok"]),
    ]
    assert '-{"id": "hard", "expected": "never"}' in files.items[0].lines
    assert api.proposals.cases(made.id, limit=1, cursor="1").items == cases.items[1:2]
    printed = cli.text("proposal", "show", made.id, "--limit", 1).out
    for words in ("| flaky.", "removed hard  (failed before)", "and 2 more", '-{"id": "hard"', "replaces the active"):
        assert words in printed

    take(approver, made)
    take(approver, propose_suite(ledger, {"other": "ok"}))
    run(OLD), run(NEW)
    assert (shown(api, made), api.proposals.get(made.id).status) == (before, "superseded")

    api.runs.erase(old.run)
    api.retention.erase_file(digest(cases_file(OLD)))
    _, cases, files, *_ = shown(api, made)
    assert (cases.counts, cases.items[0].label) == ({"removed": 1, "edited": 1, "added": 1}, None)
    assert ("cannot be shown" in cases.items[0].note, "earlier file was erased" in files.items[0].note) == (True, True)
    assert cli("audit").exit == 0


def test_files_that_were_never_uploaded_or_are_not_text_say_so(ledger, run):
    proposals = ledger.api.proposals
    local, binary = run(OLD).workflow.digest, upload(ledger.api, image=b"\x89PNG\0", nothing=b"")
    made = [proposals.propose({"gate": "default", "workflow": workflow}) for workflow in (local, binary)]
    notes = [file.note for one in made for file in proposals.files(one.id).items]
    assert [words in note for words, note in zip(("never uploaded", "not text", "empty"), notes, strict=True)] == [
        True
    ] * 3


def test_a_reason_is_signed_only_as_a_digest_which_the_approval_covers(team):
    asked, reason = {"policy": HALF}, "reason-7f3a"
    made, again = (team.admin.proposals.propose(asked | {"reason": reason}, idempotency_key="k") for _ in range(2))
    edited = team.admin.proposals.edit(made.id, asked | {"reason": "Another one."})
    assert (again, edited.digest != made.digest) == (made, True)
    with closing(Client(team.server.url, team.token("auditor"))) as auditor:
        events = [payload_of(entry.line) for entry in auditor.log.entries().items]
    assert reason not in str(events)
    stored = next(event["data"]["reason"] for event in events if event["type"] == "proposal.made")
    assert team.http("GET", f"/api/v1/log/workflows/{stored}").json()["code"] == "workflow_not_found"


def test_erasing_a_reason_takes_its_earlier_ones_and_leaves_the_proposal_and_other_reasons(cli, ledger, person, sql):
    proposals = ledger.api.proposals
    made, other = (proposals.propose({"policy": HALF, "reason": "Ann asked."}) for _ in range(2))
    made = proposals.edit(made.id, {"policy": HALF, "reason": "Ann Lee asked."})
    for arguments in (["--proposal", made.id], ["latest", "--proposal", made.id, "--yes"]):
        assert (cli("erase", *arguments).exit, proposals.changes(made.id).reason) == (2, "Ann Lee asked.")

    erased, again = (cli("erase", "--proposal", made.id[:12], "--yes").data for _ in range(2))
    assert (len(erased["keys"]), erased["repeated"], again["repeated"]) == (2, False, True)
    readable = sql("SELECT owner FROM evalledger.content WHERE owner ~ '^proposal/' AND wrapped_key IS NOT NULL")
    assert (readable.rowcount, proposals.changes(other.id).reason) == (1, "Ann asked.")
    assert "It was erased." in cli.text("proposal", "show", made.id).out
    assert (take(person("approver"), made).status, cli("audit").exit) == ("active", 0)


def test_a_status_and_its_steps_follow_the_approvals_the_clock_and_the_gate(ledger, person, monkeypatch):
    author, first, second = map(person, ("author", "first", "second"))
    ledger.api.proposals.set_rules({"approvers": 2})
    made, rival = (author.proposals.propose({"policy": HALF | {"maxTries": tries}}) for tries in (1, 2))

    def seen(api, proposal=made):
        view = api.proposals.get(proposal.id)
        return view.status_words, view.steps

    assert seen(first) == ("Proposed", ["review", "revoke"])
    take(author, made, "review")
    assert (seen(author), seen(first)) == (("Reviewed", ["revoke"]), ("Reviewed", ["review", "approve", "revoke"]))
    take(first, made, "review", "approve")
    assert seen(first) == ("1 of 2 approvals", ["revoke"])
    take(second, made, "review", "approve")
    assert seen(first) == ("Approved", ["publish", "revoke"])

    later = time_after(ledger.api.caller.ledger.clock(), 8 * 86_400)
    with monkeypatch.context() as patch:
        patch.setattr(ledger.api.caller.ledger, "clock", lambda: later)
        assert seen(first) == ("Approval expired", ["approve", "revoke"])

    take(first, rival, "review", "approve")
    take(second, rival, "approve", "publish", "activate")
    assert (seen(first), first.proposals.effects(made.id).activation) == (("Stale", ["revoke"]), [])
    with pytest.raises(BadInputError, match="propose it again"):
        take(first, made, "publish")


def test_only_a_teams_first_gate_is_made_without_saying_so(cli, ledger, person):
    rule = HALF["rules"][0]
    run = imported(cli, "++", "--gate", gate := policy(rule)).data["runId"]
    mistakes = (["--policy", policy(rule, name="default")], ["--suite", run, "--gate", "relaese"])
    for options in mistakes:
        assert refusal(cli("proposal", "create", *options)) == (2, "gate_not_found")
    first = cli.text("proposal", "create", "--policy", gate, "--suite", run, "--baseline", "latest")
    assert (first.exit, 'It makes a new gate, "release".' in first.out) == (0, True)
    take(person("approver"), *ledger.api.proposals.page().items)

    imported(cli, "++", "--gate", other := policy(rule, name="nightly"))
    assert refusal(cli("proposal", "create", "--policy", other)) == (2, "gate_not_found")
    assert cli("proposal", "create", "--policy", other, "--new-gate").exit == 0
