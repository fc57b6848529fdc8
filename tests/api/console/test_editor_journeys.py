"""An evaluator's author is shown each mistake where it is, and loses nothing to Back, a second tab or a sign-in."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.console import ConsoleClient, end_sign_ins, field, press
from tests.support.grading_driver import assertion, judge, validator

pytestmark = pytest.mark.slow


def expect_step(page, label):
    expect(page.locator(".steps [aria-current]")).to_contain_text(label)


def refused(page, step, name, words, button="Next"):
    """Presses the button, and checks that the editor is at that step with only that field marked."""
    press(page, button)
    expect_step(page, step)
    expect(page.locator("[aria-invalid]:visible")).to_have_attribute("name", name)
    expect(page.locator(".fault:visible")).to_contain_text(words)


def fill(page, **values):
    for name, value in values.items():
        field(page, name).fill(value)


def begin_assertion(page, name):
    page.goto("/console/editor")
    page.get_by_label("Assertion").check()
    fill(page, id=name, score_name=name)


def latest(team, name):
    found = team.admin.evaluators.get(name)
    return found.saved.version, found.evaluator.assertion.pointer, found.evaluator.assertion.expected.value


def test_each_mistake_is_marked_on_its_field_at_its_step_and_stops_review(served, team, visit):
    served.save(validator(), judge())
    page = visit()
    begin_assertion(page, "new")
    field(page, "score_type").select_option("numeric")
    refused(page, "Kind and score", "score_pass_at", "with “Passes from” or “Passes up to”")
    fill(page, score_min="5", score_pass_at="9")
    refused(page, "Kind and score", "score_max", "more than the lowest, which is 5")
    fill(page, score_min="1", score_max="5")
    refused(page, "Kind and score", "score_pass_at", "9 is outside the score's range, which is 1 to 5", "3 Review")
    fill(page, score_pass_at="3")
    refused(page, "Kind and score", "score_min", "An assertion gives 0 or 1")
    field(page, "score_type").select_option("boolean")
    fill(page, score_pass_at="")
    press(page, "Next")

    fill(page, pointer="/answer", expected='"a"')
    refused(page, "Criteria", "pointer", "/answer, is not one of /input, /output")
    fill(page, pointer="/output", parse_json="/input")
    refused(page, "Criteria", "parse_json", "“Read as JSON” names /input")
    fill(page, parse_json="")
    for operator, expected, words in [
        ("matches", '"(a"', "missing )"),
        ("schema", '{"type": "text"}', "/type has a wrong value"),
        ("atMost", '"many"', "two numbers"),
    ]:
        field(page, "operator").select_option(operator)
        fill(page, expected=expected)
        refused(page, "Criteria", "expected", words)
    fill(page, expected="3")
    press(page, "Next")
    expect_step(page, "Review")

    page.goto("/console/editor?evaluator=judge")
    fill(page, template="Is {{answer}} right?")
    refused(page, "Criteria", "template", "{{answer}} is not one of {{input}}", "Save")
    fill(page, template="{{output}}", max_tokens="40000")
    refused(page, "Criteria", "max_tokens", "at most 32768")
    page.goto("/console/editor?evaluator=sources")
    fill(page, mapped_0="/answer")
    refused(page, "Criteria", "mapped_0", "is not one of")
    assert [one.version for one in team.admin.evaluators.page().items] == [1, 1]


@pytest.mark.parametrize(
    ("operator", "expected", "words"),
    [
        ("matches", r'"\d"', "write a backslash twice"),
        ("equals", "[" * 500 + "]" * 500, "nested 10 deep"),
        ("equals", r'"\ud800"', "must be finite JSON"),
        ("equals", json.dumps("x" * 70_000), "passes 65,536 bytes"),
        ("equals", json.dumps("ghp_" + "aB3dE5gH7jK9" * 3), "looks like a secret"),
        ("called", '"tool:kb/absent"', "is not registered"),
    ],
    ids=lambda value: value[:12],
)
def test_a_value_that_the_ledger_would_refuse_is_marked_on_its_field(team, operator, expected, words):
    draft = {"id": "a", "kind": "assertion", "score_name": "a", "score_type": "boolean", "pointer": "/tool_calls"}
    criteria = {"operator": operator, "expected_mode": "value", "expected": expected}
    answer = ConsoleClient(team).post("/editor", do="step:3", **draft, **criteria)
    marked = answer.text.partition('<input name="expected"')[2].partition("</label>")[0]
    assert (answer.status_code, 'aria-invalid="true"' in marked, words in marked) == (400, True, True)


def test_back_forward_reload_and_an_ended_sign_in_keep_the_newest_draft(team, visit):
    page = visit()
    begin_assertion(page, "kept")
    press(page, "Next")
    fill(page, expected='"never sent"')
    page.go_back()
    expect(field(page, "id")).to_have_value("kept")
    expect_step(page, "Kind and score")
    fill(page, score_name="renamed")
    press(page, "Next")
    expect(field(page, "expected")).to_have_value('"never sent"')
    press(page, "Next")
    page.go_back()
    expect_step(page, "Criteria")
    fill(page, pointer="/input")
    page.go_forward()
    expect_step(page, "Review")
    page.reload()
    expect_step(page, "Review")
    expect(page.locator("#document")).to_contain_text('"/input"')

    end_sign_ins(team)
    page.go_back()
    field(page, "token").fill(team.admin_token)
    press(page, "Sign in")
    expect(field(page, "pointer")).to_have_value("/input")
    press(page, "Next")
    end_sign_ins(team)
    press(page, "Save")
    field(page, "token").fill(team.admin_token)
    press(page, "Sign in")
    press(page, "Send it now")
    expect(page.get_by_role("status")).to_contain_text("Saved as a new version")
    assert latest(team, "kept") == (1, "/input", "never sent")
    assert team.admin.evaluators.get("kept").saved.score.name == "renamed"


def test_without_javascript_back_keeps_the_page_and_a_double_click_says_that_it_saved(team, visit):
    page = visit(java_script_enabled=False)
    begin_assertion(page, "plain")
    press(page, "Next")
    fill(page, expected='"typed"')
    press(page, "Next")
    page.go_back()
    expect(field(page, "expected")).to_have_value('"typed"')
    page.go_back()
    expect(field(page, "id")).to_have_value("plain")
    page.go_forward()
    expect(field(page, "expected")).to_have_value('"typed"')
    press(page, "Next")
    for _ in range(2):  # The same form is sent twice, as by two clicks.
        press(page, "Save")
        expect(page.get_by_role("status")).to_contain_text("Saved as a new version")
        page.go_back()
    assert latest(team, "plain") == (1, "/output", "typed")


def test_a_double_click_saves_once_and_a_second_editor_must_agree_to_undo_the_first(team, visit):
    team.admin.evaluators.save([assertion("shared", "/output", "contains", value="old")])
    first = visit()
    second = first.context.new_page()
    for page in (first, second):
        page.goto("/console/editor?evaluator=shared")
    fill(first, expected='"first"')
    first.get_by_role("button", name="Save").dblclick()
    expect(first.get_by_role("status")).to_contain_text("Saved as a new version")

    fill(second, pointer="/input")
    press(second, "Save")
    expect(second.get_by_role("alert")).to_contain_text("would undo a newer version")
    expect(second.locator("#changes li")).to_have_text(['Expected: from "old" to "first"'])
    expect(second.locator("#document")).to_contain_text('"/input"')
    assert latest(team, "shared") == (2, "/output", "first")

    second.get_by_label("Save my draft as version 3").check()
    first.go_back()
    expect(first.locator(".notice.good")).to_contain_text("This draft is saved, as version 2")
    fill(first, expected='"again"')
    press(first, "Save")
    press(second, "Save")
    expect(second.locator("#changes li")).to_have_text(['Expected: from "old" to "again"'])
    assert latest(team, "shared") == (3, "/output", "again")

    second.get_by_label("Save my draft as version 4").check()
    press(second, "Save")
    assert latest(team, "shared") == (4, "/input", "old")


def test_an_imported_file_names_each_line_as_the_command_line_does(served, team, visit):
    wrong = [assertion("a", "/answer"), validator(tool="chek"), judge(model="absent"), assertion("a", "/output")]
    file = served.file({})
    file.write_text(json.dumps({"evaluators": wrong}, indent=2))
    problems = served.cli("evaluator", "import", file).error["problems"]
    assert len(problems) == 4
    page = visit()
    page.goto("/console/evaluators")
    field(page, "file").set_input_files(file)
    press(page, "Import")
    for problem in problems:
        message = problem["message"].replace(str(file), file.name).replace("`", "")
        expect(page.get_by_role("alert")).to_contain_text(f"{file.name}:{problem['line']}: {message}")
    assert team.admin.evaluators.page().items == []
