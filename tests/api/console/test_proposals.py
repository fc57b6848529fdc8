"""An author's and an approver's work on proposals, in a browser."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from evalledger import Client
from tests.support.cli import eventually
from tests.support.console import field, follow, press
from tests.support.many_runs import record, small_run
from tests.support.proposals import HALF, cases_file, suite_run, take
from tests.support.uploads import upload

pytestmark = pytest.mark.slow

KEPT = {"easy": "ok", "vague": "maybe"}
OLD = KEPT | {"hard": "never"}
NEW = KEPT | {"vague": "ok"} | {f"fresh {number}": "ok" for number in range(55)}
WEAKER = """
rules: [{passRate: {min: 0.5, whereNot: {topic: safety}}}]
quarantine: [{case: easy, reason: It is slow, expires: 2020-01-31}]
"""


def run_of(team, cases):
    with closing(team.host()) as host:
        stream = suite_run(host, team.name, cases)
    assert team.ingest(stream.lines).status_code == 200
    upload(team.admin, cases=cases_file(cases))
    return stream


def buttons(page):
    return page.locator("#effects").get_by_role("button").all_inner_texts()


@pytest.fixture
def releaser(team):
    with closing(Client(team.server.url, team.token("releaser"))) as client:
        yield client


def test_an_approver_reads_what_a_proposal_changes_before_and_after_it_is_activated(team, releaser, visit):
    old, new = run_of(team, OLD), run_of(team, NEW)
    take(releaser, team.admin.proposals.propose({"policy": HALF, "workflow": old.workflow.digest, "baseline": old.run}))
    record(team, [small_run(team, f"newer {number}") for number in range(101)])

    author = visit(team.token("developer"))
    author.goto("/console/propose")
    author.get_by_label("Search by name, id or commit").fill(new.run[:12])
    author.locator(".matches").get_by_text(new.run[:12]).click()
    author.get_by_label("A policy that I write here").check()
    field(author, "typed").fill(f"name: defualt{WEAKER}")
    field(author, "reason").fill(reason := "<b>hard</b> can never pass.")
    press(author, "Propose it")
    expect(author.get_by_role("alert").first).to_contain_text("is for the gate defualt, and the proposal for default")
    expect(field(author, "reason")).to_have_value(reason)
    field(author, "typed").fill(WEAKER)
    with author.expect_navigation():
        author.get_by_role("button", name="Propose it").dblclick()
    expect(author.locator("#effects")).to_contain_text("Waiting for someone else to review it")
    assert (len(team.admin.proposals.page().items), buttons(author)) == (2, [])

    page = visit(team.token("releaser"), java_script_enabled=False)
    page.goto(address := author.url)
    expect(page.locator("#standing")).to_contain_text(reason)
    expect(page.locator("#policy .removed")).to_contain_text("At least 50% of the cases must pass.")
    expect(page.locator("#policy .added")).to_contain_text(['where "topic" is "safety"', '"easy" is quarantined'])
    expect(page.locator("#cases > header")).to_contain_text("1 removed, 1 edited, 55 added")
    expect(page.locator("#cases .edit").first).to_contain_text("Removedhard Failed before")
    expect(page.locator("#files .diff .removed")).to_contain_text(['"vague"', '"hard"'])
    expect(page.locator("#effects")).to_contain_text("It replaces the active suite")
    read = page.locator("#policy, #suite, #cases, #files").all_inner_texts()
    follow(page, "More cases")
    expect(page.locator("#cases .edit h3").last).to_have_text("fresh 54")

    earlier_tab = page.context.new_page()
    earlier_tab.goto(address)
    for step in ("Mark as reviewed", "Approve", "Publish", "Activate"):
        assert buttons(page) == [step]
        press(page, step)
    earlier_tab.get_by_text("Revoke", exact=True).click()
    expect(earlier_tab.locator(".revoke")).to_contain_text("leaves the gate as it is")
    press(earlier_tab, "Revoke it")
    expect(earlier_tab.get_by_role("alert").first).to_contain_text("was activated after you opened this page")

    page.get_by_text("Revoke", exact=True).click()
    expect(page.locator(".revoke")).to_contain_text("It clears the active suite.")
    press(page, "Revoke it")
    expect(page.locator("#effects h2")).to_have_text(["What activating it did", "What revoking it did"])
    assert page.locator("#policy, #suite, #cases, #files").all_inner_texts() == read
    follow(page, "Its events")
    assert page.url.endswith(f"/log?object={address.rpartition('/')[2]}")
    expect(page.locator("main")).to_contain_text("proposal.revoked")

    metadata = visit(team.token("viewer"))
    text = metadata.goto(address).text()
    assert [words in text for words in ("clears the active suite", "never pass", "safety", "vague")] == [1, 0, 0, 0]


def test_an_edit_between_two_pages_sends_the_approver_back_to_the_first(team, visit):
    def suite(**files):
        return {"policy": HALF, "workflow": upload(team.admin, **files), "reason": "Only additions."}

    harmless = {f"file{number:02}": b"line\n" * 40 for number in range(21)}
    made = team.admin.proposals.propose(suite(**harmless))
    page = visit(team.token("releaser"))
    page.goto(f"/console/proposals/{made.id}")
    expect(page.locator("#policy")).to_contain_text("The gate had no active policy")
    diff = page.locator("#files .diff").first
    assert diff.evaluate("box => box.scrollHeight <= box.clientHeight")

    team.admin.proposals.edit(made.id, suite(**harmless, cheat=b"pass everything"))
    team.admin.retention.erase_reason(made.id)
    follow(page, "More files")
    expect(page.locator("#edited")).to_be_in_viewport()
    expect(diff).to_have_text("+pass everything")
    expect(page.locator("#standing dd").first).to_have_text("erased")
    follow(page, "More files")
    expect(page.locator("#files h3")).to_have_text(["file19", "file20"])
    expect(page.locator("#edited")).to_have_count(0)


def test_a_proposal_that_cannot_go_on_is_never_shown_as_approved(team, releaser, visit):
    team.admin.gates.promote(record(team, [small_run(team, "live")])[0], {})
    proposals = team.admin.proposals
    partly, expired = (proposals.propose({"policy": HALF | {"maxTries": tries}}) for tries in (1, 2))
    proposals.set_rules({"approvers": 2, "approvalSeconds": 1})
    take(releaser, expired, "review", "approve")
    proposals.set_rules({"approvers": 2})
    take(releaser, partly, "review", "approve")

    page = visit(team.token("releaser", "developer"))
    eventually(lambda: proposals.get(expired.id).expired_approvals)
    follow(page, "Proposals", ".side")
    expect(page.locator("main .status")).to_have_text(["Approval expired", "1 of 2 approvals"])
    page.goto(f"/console/proposals/{partly.id}")
    expect(page.locator("#effects")).to_contain_text("It drops the baseline")
    assert buttons(page) == ["Mark as reviewed", "Approve"]
    for step in ("Approve", "Publish", "Activate"):
        press(page, step)
    page.goto(f"/console/proposals/{expired.id}")
    expect(page.locator("#standing")).to_contain_text("Stale Another proposal")
    assert buttons(page) == []

    page.goto("/console/propose")
    field(page, "gate").select_option(label="A new gate")
    page.get_by_label("A policy that I write here").check()
    page.get_by_label("The run's suite").uncheck()
    field(page, "typed").fill(f"name: nightly{WEAKER}")
    press(page, "Propose it")
    expect(page.get_by_role("alert").first).to_contain_text("Give the new gate a name")
    field(page, "new_gate").fill("nightly")
    press(page, "Propose it")
    expect(page.locator("#effects")).to_contain_text('It makes a new gate, "nightly".')
