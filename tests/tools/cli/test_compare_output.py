"""What `compare` calls a score that the log has only by its key."""

import re

import pytest

from tests.support.paths import MIXED
from tests.support.suites import edited


def with_clarity(value):
    def add_score(document):
        for row in document["results"]["results"]:
            row["namedScores"] = {"clarity": value}
        first = document["results"]["results"][0]
        if value < 0.5:
            first |= {"success": False, "failureReason": 1, "gradingResult": first["gradingResult"] | {"pass": False}}

    return add_score


@pytest.fixture
def runs(remote):
    remote("host", "enrol", remote("host", "key").data["file"])
    return [remote("import", edited(MIXED, with_clarity(value))).data["runId"] for value in (0.75, 0.25)]


def test_a_score_is_named_in_the_means_and_in_each_case(remote, runs):
    shown = remote.text("compare", *runs).out
    assert (shown.count("clarity 0.75 to 0.25"), "sha256:" in shown) == (2, False)


def test_json_keeps_the_key_of_a_score(remote, runs):
    assert any(key.startswith("sha256:") for key in remote("compare", *runs).data["candidate"]["scores"])


def test_a_caller_who_may_not_read_a_scores_name_is_told_so(remote, runs, team, monkeypatch):
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token("viewer"))
    shown = remote.text("compare", *runs).out
    assert re.search(r"means .*score [0-9a-f]{12} \(name not available\) 0.75 to 0.25", shown)
    assert "clarity" not in shown
