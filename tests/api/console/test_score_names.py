"""A comparison's page, reports and command all give the same name to a score that the log has only by its key."""

import re
from pathlib import Path

import pytest

from tests.support.paths import MIXED
from tests.support.suites import edited

pytestmark = pytest.mark.slow


def with_scores(scores):
    def add_scores(document):
        for row in document["results"]["results"]:
            row["namedScores"] = scores
        first = document["results"]["results"][0]
        if scores["clarity"] < 0.5:
            first |= {"success": False, "failureReason": 1, "gradingResult": first["gradingResult"] | {"pass": False}}

    return add_scores


@pytest.fixture
def runs(remote):
    """A baseline and a candidate in which one case regressed. Only the baseline has the score `<i>brevity`."""
    remote("host", "enrol", remote("host", "key").data["file"])
    scores = ({"clarity": 0.75, "<i>brevity": 1}, {"clarity": 0.25})
    return [remote("import", edited(MIXED, with_scores(one))).data["runId"] for one in scores]


def comparisons_shown(remote, page, runs):
    """Returns the text of the command, of each report and of the console's page."""
    command = remote.text("compare", *runs, "--junit", "r.xml", "--markdown", "r.md", "--csv", "r.csv").out
    page.goto(f"/console/compare?baseline={runs[0]}&candidate={runs[1]}")
    reports = {name: Path(name).read_text() for name in ("r.xml", "r.md", "r.csv")}
    return {"command": command, "page": page.locator("main").inner_text(), **reports}


def test_a_score_has_its_name_wherever_a_comparison_is_shown(remote, visit, runs):
    page = visit()
    shown = comparisons_shown(remote, page, runs)
    assert "The grader changed for <i>brevity" in shown["page"]
    assert "changed for <i>brevity" in shown["r.md"]
    for text in shown.values():
        assert re.search(r"clarity\s0.75", text)
        assert "sha256:" not in text
    assert page.locator("#scores option[value=clarity]").count() == 1


def test_a_scores_name_is_kept_from_a_caller_without_content_permission(remote, visit, runs, team, monkeypatch):
    token = team.token("viewer")
    monkeypatch.setenv("EVALLEDGER_TOKEN", token)
    page = visit(token)
    for text in comparisons_shown(remote, page, runs).values():
        assert re.search(r"score [0-9a-f]{12} \(name not available\)\s0.75", text)
        assert not re.search("clarity|brevity", text + page.content())
