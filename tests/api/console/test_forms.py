"""Submitting the console's forms: forged, oversized, mistyped and repeated ones."""

import json

import pytest

from evalledger_api.console.forms import MAX_FORM_BYTES
from evalledger_host.keyfiles import public_pem
from tests.support.console import ConsoleClient, hidden_field
from tests.support.grading_driver import assertion, plan
from tests.support.paths import DATASET
from tests.support.streams import OTHER_HOST

pytestmark = pytest.mark.slow

ENROLMENT = {"do": "enrol", "pem": public_pem(OTHER_HOST.public_key).decode().replace("\n", "\r\n"), "scope": "ci"}


def test_a_form_from_another_site_or_sign_in_is_refused(team):
    admin, other, size = ConsoleClient(team), ConsoleClient(team, team.token("auditor")), team.size()
    refused = [
        admin.post("/hosts", **ENROLMENT, csrf=""),
        admin.post("/hosts", **ENROLMENT, csrf=other.csrf),
        admin.post("/hosts", **ENROLMENT, headers={"Sec-Fetch-Site": "same-site"}),
    ]
    assert ([answer.status_code for answer in refused], team.size()) == ([403, 403, 403], size)


def test_a_form_needs_the_permission_of_its_operation(team):
    auditor, size = ConsoleClient(team, team.token("auditor")), team.size()
    refused = [
        auditor.post("/hosts", **ENROLMENT),
        auditor.post("/evaluators", files={"file": ("a.json", json.dumps(assertion("a", "/output")))}),
    ]
    assert ([answer.status_code for answer in refused], team.size()) == ([403, 403], size)


def test_an_oversized_form_is_refused(team):
    admin, size = ConsoleClient(team), team.size()
    assert (admin.post("/hosts", **ENROLMENT, padding="x" * MAX_FORM_BYTES).status_code, team.size()) == (413, size)


def test_a_form_sent_to_an_unknown_page_is_not_found(team):
    assert ConsoleClient(team).post("/nowhere").status_code == 404


def test_a_pasted_private_key_is_refused_and_not_echoed(team):
    admin, size = ConsoleClient(team), team.size()
    refused = admin.post("/hosts", **ENROLMENT | {"pem": "-----BEGIN PRIVATE KEY-----\nsecret-part"})
    assert (refused.status_code, "secret-part" in refused.text, team.size()) == (400, False, size)


def test_a_host_is_enrolled_and_then_revoked_from_a_whole_number(team):
    admin, auditor = ConsoleClient(team), ConsoleClient(team, team.token("auditor"))
    assert admin.post("/hosts", **ENROLMENT).status_code == 303
    mistyped = admin.post("/hosts", do="revoke", host=OTHER_HOST.key_id, **{"from": "soon"})
    assert (mistyped.status_code, 'value="soon"' in mistyped.text) == (400, True)
    assert admin.post("/hosts", do="revoke", host=OTHER_HOST.key_id, counted="3", **{"from": "3"}).status_code == 303
    assert "distrusted from event 3" in auditor.get("/hosts").text


@pytest.mark.parametrize("name", ["a.yaml", "A.JSON"])
def test_a_file_of_evaluators_is_read_as_the_command_line_reads_it(team, name):
    visitor, document = ConsoleClient(team), assertion("there", "/output")
    wrong = visitor.post("/evaluators", files={"file": (name, json.dumps(document | {"scor": 1}))})
    assert (wrong.status_code, f">{name}:" in wrong.text, "did you mean" in wrong.text) == (
        400,
        True,
        True,
    )
    saved = b"\xef\xbb\xbf" + json.dumps(document, indent=1).replace("\n", "\r\n").encode()
    answers = [visitor.post("/evaluators", files={"file": (name, saved)}) for _ in range(2)]
    assert [answer.headers["location"].partition("=")[2] for answer in answers] == ["imported", "unchanged"]


def test_a_start_form_that_is_sent_twice_makes_one_run_and_another_plan_makes_another_suite(served, team):
    served.save(assertion("there", "/output"))
    first = team.admin.runs.get(team.admin.submit(DATASET).run_id)
    visitor = ConsoleClient(team)
    form = {"do": "start", "name": "again", "key": hidden_field(visitor.get("/start").text, "key")}
    unnamed = visitor.post("/start", **form | {"name": " ", "use:there": "on"})
    assert (unnamed.status_code, 'name="use:there" checked' in unnamed.text) == (400, True)

    path = f"/start?run={first.run_id}"
    (same,) = {visitor.post(path, **form).headers["location"] for _ in range(2)}
    graded = visitor.post(path, **form | {"key": "another", "use:there": "on"}).headers["location"]
    same, graded = (team.admin.runs.get(location[-32:]) for location in (same, graded))
    assert (same.workflow, graded.subject, len(team.admin.runs.page().items)) == (first.workflow, first.subject, 3)
    assert graded.suite != first.suite
    assert team.admin.runs.workflow(graded.workflow).suite.grading.model_dump(exclude_defaults=True) == plan("there")
    assert visitor.post(f"/runs/{same.run_id}", do="cancel").status_code == 303
    assert team.until(same.run_id, lambda view: view.closed).status == "abandoned"
