"""Searching the log by actor, type, object and date."""

import pytest

from evalledger import Client
from evalledger_kernel.paging import all_items
from evalledger_schemas.errors import BadInputError
from tests.support.grading_driver import assertion, plan
from tests.support.releases import NO_REGRESSION
from tests.support.streams import HOST, OTHER_HOST


def found(client, **filters):
    return list(all_items(client.log.search, limit=4, **filters))


def types(client, **filters):
    return [event.type for event in found(client, **filters)]


@pytest.mark.slow
def test_a_search_gives_the_logs_own_events_that_match_every_filter(team):
    own, other = team.recorded(), team.recorded(signer=OTHER_HOST)
    admin = team.admin
    admin.hosts.retire(OTHER_HOST.key_id)
    everything = found(admin)
    assert [(one.index, one.line) for one in everything[::-1]] == [
        (one.index, one.line) for one in admin.log.entries().items
    ]
    for filters in ({"object": own.run}, {"object": own.run[:12].upper()}, {"actor": HOST.key_id}):
        assert [one.line.encode() for one in found(admin, **filters)[::-1]] == own.lines
    assert types(admin, object=OTHER_HOST.key_id) == ["host.retired", "host.enrolled"]
    assert types(admin, object=OTHER_HOST.key_id[7:19], type=" Host.Retired") == ["host.retired"]
    assert types(admin, actor=admin.team.me().principal.id) == ["host.retired", "host.enrolled", "host.enrolled"]
    assert types(admin, actor="ledger") == ["log.opened"]
    assert found(admin, object=other.run, actor=HOST.key_id) == found(admin, object="nothing") == []
    for since, until, count in [
        ("2026-01-02 03:04:05", "2026-01-02 03:04:05", len(own.lines)),
        ("2 Jan 2026", "2026-01-02", len(own.lines)),
        ("2026-01-02 03:04:06", None, 0),
        (None, "2026-01-02 03:04:04", 0),
    ]:
        assert len(found(admin, actor=HOST.key_id, since=since, until=until)) == count
    admin.log.rebuild()
    assert found(admin) == everything


@pytest.mark.slow
def test_proposals_grading_passes_and_evaluators_have_their_events(served, team):
    served.save(assertion("there", "/output"))
    run = served.answers("good", options=["--plan", served.file(plan("there"))]).data
    admin, graded = team.admin, run["selectedPass"]
    admin.labels.add(run["runId"], {"row": 0, "value": True})
    admin.evidence.of_execution(graded, 0, "there")
    proposal = admin.proposals.propose({"policy": {"name": "release", "rules": [NO_REGRESSION]}, "newGate": True})
    assert types(admin, object=proposal.id) == types(admin, object="release") == ["proposal.made"]
    assert types(admin, object="there") == ["pass.planned", "evaluator.saved"]
    assert {"pass.planned", "pass.completed", "gate.decided"} <= set(types(admin, object=graded))
    assert {"label.recorded", *types(admin, object=graded)} <= set(types(admin, object=run["runId"]))


def test_a_runs_name_is_given_only_to_those_who_may_see_runs(team):
    run = team.recorded().run
    team.admin.hosts.rename(HOST.key_id, "laptop")
    for permissions, name in ((["audit.read"], None), (["audit.read", "evaluation.read"], "suite")):
        with Client(team.server.url, team.token(permissions=permissions)) as client:
            event = client.log.search(object=run).items[0]
        assert (event.actor_name, [(one.kind, one.name) for one in event.objects]) == ("laptop", [("run", name)])


def test_a_filter_that_cannot_be_read_says_why(team):
    for filters, words in [
        ({"type": "proposal.aproved"}, "try proposal.approved"),
        ({"since": "03/04/2026"}, "only one way"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "swap them"),
        ({"object": "a\0"}, "object"),
    ]:
        with pytest.raises(BadInputError, match=words):
            team.admin.log.search(**filters)
