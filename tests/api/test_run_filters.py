"""The filters of the list of runs."""

from evalledger_kernel.paging import all_items
from tests.support.many_runs import commit_of, record, small_run
from tests.support.streams import ALL_PASS, HOST, OTHER_HOST, TIME, Stream


def names(team, **filters):
    """Lists the matching runs one to a page, and checks that no page is empty while another follows."""

    def full_page(**options):
        page = team.admin.runs.page(**options)
        assert page.items or not (page.next or "cursor" in options)
        return page

    return [run.name for run in all_items(full_page, limit=1, **filters)]


def test_each_filter_finds_its_runs_and_no_others(team):
    nightly = ALL_PASS | {"name": "nightly"}
    first, second, _ = record(
        team,
        [
            small_run(team, "Größe", cost="1"),
            small_run(team, "other 100%", "F", branch="fix", policy=nightly, cost="0"),
            small_run(team, "Größe", "E"),
        ],
    )
    (theirs,) = record(team, [small_run(team, "theirs", signer=OTHER_HOST, cost="1")], OTHER_HOST)
    record(team, [Stream(team=team.name).measured()])
    newest_of_name = team.admin.runs.page(name="größe").items[0].run_id

    for only in (
        {"id": second[:10].upper()},
        {"search": second[:10]},
        {"search": commit_of("other 100%")[:10].upper()},
        {"search": "%"},
        {"gate": "nightly"},
        {"verdict": "fail", "sealed": True, "erased": False, "managed": False, "origin": "executed"},
        {"reason": team.admin.runs.get(second).gate.reasons[0].code, "branch": "fix"},
    ):
        assert names(team, **only) == ["other 100%"], only
    assert names(team, search="GRÖSS") == ["Größe", "Größe"]
    assert names(team, host=OTHER_HOST.key_id) == ["theirs"]
    assert names(team, sealed=False) == names(team, reason="run_not_sealed") == ["suite"]
    assert names(team, unpriced_since=TIME[:10]) == ["suite", "Größe"]
    assert [run.run_id for run in team.admin.runs.page(preceding=newest_of_name).items] == [first]
    for nothing in (
        {"gate": "absent"},
        {"reason": "absent"},
        {"managed": True},
        {"origin": "imported"},
        {"erased": True},
        {"unpriced_since": "2026-01-03"},
        {"preceding": theirs},
    ):
        assert names(team, **nothing) == [], nothing


def test_a_revocation_moves_just_the_runs_that_it_taints(team):
    record(team, [small_run(team, "before")])
    index = team.size()
    record(team, [small_run(team, "passed"), small_run(team, "failed", "F")])
    record(team, [small_run(team, "theirs", "F", signer=OTHER_HOST)], OTHER_HOST)
    reason = team.admin.runs.get("latest").gate.reasons[0].code
    assert names(team, reason=reason) == ["theirs", "failed"]

    team.admin.hosts.revoke(HOST.key_id, distrusted_from=index)
    assert names(team, verdict="pass") == ["before"]
    assert names(team, verdict="fail") == names(team, reason=reason) == ["theirs"]
    assert names(team, verdict="inconclusive") == names(team, reason="tainted") == ["failed", "passed"]

    team.admin.hosts.revoke(HOST.key_id, distrusted_from=index - 1)  # This reaches the first run's last event.
    assert names(team, verdict="pass") == []
