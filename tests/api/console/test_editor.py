"""The editor never changes a saved choice silently."""

import json

import pytest
from playwright.sync_api import expect

from evalledger_kernel.canonical import canonical, digest
from tests.support.console import ConsoleClient, field, in_another_thread, press
from tests.support.fake_tool import HASH, SENT
from tests.support.grading_driver import CHECK, assertion, judge, settings, validator

pytestmark = pytest.mark.slow

NARROWER = {"type": "object", "properties": {"answer": {}, "locale": {}}, "required": ["answer"]}
MOVED = digest(canonical(NARROWER))


@pytest.fixture
def restart(served, team):
    """With each tool pinned to that hash, and a fresh report."""

    def with_hash(pinned):
        connectors = json.loads(json.dumps(settings(served.tool)["connectors"]).replace(HASH, pinned))
        in_another_thread(team.register, served.configure(team=team.name, connectors=connectors), reported=True)

    with_hash(HASH)
    served.save(validator())
    return with_hash


@pytest.fixture
def page(restart, visit):
    (opened := visit()).goto("/console/editor?evaluator=sources")
    return opened


def saved(team):
    found = team.admin.evaluators.get("sources")
    return found.saved.version, found.evaluator.tool_validator.model_dump(exclude_defaults=True)


def offered(page):
    return page.locator("#picker button b").all_text_contents()


def test_a_tool_that_is_no_longer_allowed_is_flagged_and_blocks_saving_until_another_is_picked(page, team):
    assert offered(page) == ["check", "free", "unpriced"]
    team.admin.grading.change_allowance({"withdraw": [CHECK]})
    page.reload()
    expect(page.locator(".notice.bad")).to_contain_text("This tool can no longer be used")
    expect(page.locator("#picked")).to_contain_text(CHECK)
    expect(page.get_by_role("button", name="Save")).to_be_disabled()
    field(page, "search").fill("tool:kb/act")
    expect(page.locator("#picker")).to_contain_text("must classify tool:kb/act")
    field(page, "search").fill("FREE")
    expect(page.locator("#picker button b")).to_have_text(["free"])
    press(page, "Pick tool:kb/free")
    press(page, "Save")
    assert saved(team) == (2, validator(tool="free")["toolValidator"])


def test_a_moved_schema_is_offered_and_a_dropped_argument_is_left_for_the_person(page, restart, served, team):
    served.tool.schema = NARROWER
    restart(HASH)
    page.reload()
    expect(page.locator(".notice.warn:visible")).to_contain_text(f"not registered: {MOVED}")

    restart(MOVED)
    page.reload()
    expect(page.locator(".notice.warn:visible")).to_contain_text("The tool's schema has changed")
    expect(page.locator("#picked")).to_contain_text(HASH)
    expect(page.locator("#document")).to_contain_text(HASH)
    press(page, "Pin the current schema")
    expect(page.locator("#picked")).to_contain_text(MOVED)
    expect(page.locator(".argument")).to_contain_text(
        ["answermandatory", "localeoptional", "does not list this argument"]
    )
    expect(page.get_by_label("Argument extra")).to_have_value(json.dumps(SENT))
    press(page, "Save")
    expect(page.locator(".argument .fault")).to_have_text("The tool has no argument extra")
    assert saved(team)[0] == 1

    press(page, "Remove extra")
    press(page, "Save")
    arguments = {"answer": {"fromPointer": "/output"}}
    assert saved(team) == (2, {"toolResourceId": CHECK, "schemaHash": MOVED, "arguments": arguments})


def test_a_refused_save_keeps_what_was_typed_explains_and_fetches_the_tools_afresh(page, restart, served, team):
    page.get_by_label("Argument answer").fill("/output/text")
    field(page, "timeout").fill("1234")
    served.tool.schema = NARROWER
    restart(MOVED)
    team.admin.grading.change_allowance({"withdraw": ["tool:kb/free"]})
    press(page, "Save")
    expect(page.locator(".fault:visible").first).to_contain_text("has another schema than the evaluator pins")
    expect(page.get_by_label("Argument answer")).to_have_value("/output/text")
    expect(field(page, "timeout")).to_have_value("1234")
    expect(page.get_by_role("button", name="Pin the current schema")).to_be_visible()
    assert (offered(page), saved(team)[0]) == (["check", "unpriced"], 1)


def test_each_wrong_field_is_named_and_kept_and_an_empty_pointer_is_unmapped(page, team):
    page.get_by_label("Argument answer").fill("")
    page.get_by_label("Argument extra").fill("no quotes")
    field(page, "timeout").fill("3600001")
    field(page, "max_bytes").fill("lots")
    press(page, "Save")
    expect(page.locator(".fault:visible")).to_contain_text(["requires this", "Write JSON", "3600000", "whole number"])
    expect(page.get_by_label("Argument extra")).to_have_value("no quotes")

    page.get_by_label("Argument answer").fill("/output")
    page.get_by_label("How extra is given").select_option("pointer")
    page.get_by_label("Argument extra").fill("")
    field(page, "timeout").fill("3600000")
    field(page, "max_bytes").fill("1000")
    field(page, "max_bytes").press("Enter")
    press(page, "Save")
    limits = {"timeoutMs": 3_600_000, "maxResponseBytes": 1_000}
    assert saved(team) == (2, validator(arguments={"answer": {"fromPointer": "/output"}}, **limits)["toolValidator"])


def test_a_new_evaluator_needs_an_unused_id_and_a_valid_score_before_the_next_step(page):
    page.goto("/console/editor")
    field(page, "id").fill("sources")
    field(page, "score_type").select_option("categorical")
    field(page, "score_categories").fill("yes")
    press(page, "Next")
    expect(page.locator(".fault:visible")).to_contain_text(
        ["has an evaluator with this id", "required", "label = number"]
    )
    field(page, "id").fill("another")
    field(page, "score_choice").select_option(label="sources: boolean")
    press(page, "Next")
    expect(page.locator("#picker")).to_be_visible()


def test_an_evaluator_that_is_saved_untouched_stays_exactly_as_it_was(page, team):
    categories = [{"label": " a = b ", "value": 0}, {"label": "é", "value": "1.5"}]
    odd = [
        validator("whole", arguments={"answer": {"fromPointer": ""}, "extra": {"value": {"a\r\n": [1.5, None, "<"]}}}),
        validator("spaced", arguments={"answer": {"fromPointer": "/metadata/a b "}, "extra": {"value": None}}),
        judge(
            "lines",
            "\n{{output}}\r\n</textarea> \r",
            score={"type": "categorical", "categories": categories, "passAt": 1},
        ),
        judge("plain", "\n\n{{output}}\n", maxOutputTokens=5, timeoutMs=7),
        assertion("empty", "", "equals", negate=True, fromPointer=""),
        assertion("there", "/output"),
    ]
    team.admin.evaluators.save(odd)
    for one in odd:
        page.goto(f"/console/editor?evaluator={one['id']}")
        press(page, "Back")
        press(page, "Save")
        expect(page.get_by_role("status")).to_contain_text("Nothing changed", timeout=1)


def test_an_evaluator_with_a_line_break_in_a_pointer_cannot_be_edited(team):
    team.admin.evaluators.save([assertion("broken", "/metadata/two\nlines")])
    assert "a form would drop" in ConsoleClient(team).get("/editor?evaluator=broken").text


def test_enter_adds_the_argument_that_was_named_and_another_button_keeps_its_name(page, restart, served):
    served.tool.schema = {"type": "object"}
    restart(digest(canonical(served.tool.schema)))
    page.reload()
    field(page, "new_argument").fill("locale")
    press(page, "Pin the current schema")
    expect(field(page, "new_argument")).to_have_value("locale", timeout=1_000)
    field(page, "new_argument").press("Enter")
    expect(page.locator(".argument code")).to_have_text(["answer", "extra", "locale"])
    expect(field(page, "new_argument")).to_have_value("")


def test_the_places_to_read_as_json_are_checked_saved_and_kept(team, visit):
    team.admin.evaluators.save([assertion("same", "/output/a", "equals", fromPointer="/expected_output")])
    page = visit()
    page.goto("/console/editor?evaluator=same")
    field(page, "parse_json").fill("output")
    press(page, "Save")
    expect(page.locator(".fault:visible")).to_contain_text("pointer starts with")
    field(page, "parse_json").fill("/output\n\n /expected_output\n")
    press(page, "Save")
    assert team.admin.evaluators.get("same").evaluator.assertion.parse_json == ["/output", "/expected_output"]
    page.goto("/console/editor?evaluator=same")
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Nothing changed")
