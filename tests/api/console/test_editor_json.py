"""The editor's field for text that an assertion reads as JSON."""

import pytest
from playwright.sync_api import expect

from tests.support.console import field, press
from tests.support.desk import assertion

pytestmark = pytest.mark.slow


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
