"""The console names the quarantined cases under a run's verdict and under a comparison's."""

import pytest

from tests.support.releases import imported, policy

pytestmark = pytest.mark.slow


def test_a_verdict_names_its_quarantined_cases_to_those_who_may_read_the_policy(remote, team, visit):
    remote("host", "enrol", remote("host", "key").data["file"])
    quarantine = [{"case": "c1", "reason": "It is <i>flaky", "expires": "2999-01-01"}]
    gate = policy({"passRate": {"min": 1}}, quarantine=quarantine)
    old, new = (imported(remote, marks, "--gate", gate).data["runId"] for marks in ("++", "+-"))
    expected = {
        None: "c1 is left out of the rules through 2999-01-01: It is <i>flaky",
        team.token("viewer"): "case number 1 is left out of the rules",
    }
    for token, words in expected.items():
        page = visit(token)
        for path in (f"runs/{new}", f"compare?baseline={old}&candidate={new}"):
            page.goto(f"/console/{path}")
            assert page.locator("section.verdict li").all_inner_texts() == [f"Quarantine: {words}"]
