"""Who may take each step of a proposal, in which order, and what it lets the gate's stream record."""

import pytest

from evalledger_kernel.events.access import PRINCIPALS
from evalledger_kernel.governance.gates import gate_stream
from evalledger_kernel.governance.proposals import GOVERNANCE, PROPOSALS, digest_of
from evalledger_schemas.control import PrincipalAdded, PrincipalRemoved
from evalledger_schemas.governance import (
    Activated,
    Approved,
    GateChanged,
    GovernanceRules,
    GovernanceSet,
    Proposed,
    Published,
    Reviewed,
    Revoked,
)
from tests.kernel.governing import (
    GATE,
    OTHER_POLICY,
    POLICY,
    PROPOSAL,
    append,
    change,
    new_history,
    refused_with,
)
from tests.support.streams import TIME

AUTHOR, APPROVER, SECOND_APPROVER, AUTHORS_AGENT = "a" * 16, "b" * 16, "c" * 16, "d" * 16
EXPIRY = "2026-02-01T00:00:00Z"
CHANGE = change(policy=POLICY)
STEPS = ["propose", "review", "approve", "publish", "activate"]


class Proposal:
    """One proposal in a team of three people and an agent. An approval's id is its approver's, twice."""

    def __init__(self, history, proposal_id=PROPOSAL):
        self.history = history
        self.id = proposal_id
        self.change = CHANGE

    @property
    def state(self):
        return self.history.states[PROPOSALS + self.id]

    def step(self, model, by, time=TIME, **fields):
        body = model(**{"gate": self.change.gate, "digest": digest_of(self.change), "by": by} | fields)
        append(self.history, PROPOSALS + self.id, body, time=time)

    def propose(self, change=CHANGE, by=AUTHOR, **fields):
        self.change = change
        self.step(Proposed, by, change=change, **fields)

    def review(self, by=APPROVER, **fields):
        self.step(Reviewed, by, **fields)

    def approve(self, by=APPROVER):
        self.step(Approved, by, approval=by * 2, expires_at=EXPIRY)

    def publish(self, approvers=(APPROVER,), time=TIME):
        self.step(Published, APPROVER, time, approvals=[one * 2 for one in approvers], request="0" * 32)

    def activate(self):
        self.step(Activated, APPROVER)

    def revoke(self):
        self.step(Revoked, APPROVER)

    def through(self, last):
        for name in STEPS[: STEPS.index(last) + 1]:
            getattr(self, name)()

    def change_gate(self, change=CHANGE, revoked=False, stream=None):
        body = GateChanged(proposal=self.id, change=change, revoked=revoked, by=None)
        append(self.history, stream or gate_stream(GATE), body)

    def set_rules(self, **rules):
        append(self.history, GOVERNANCE, GovernanceSet(rules=GovernanceRules(**rules), by=None))


@pytest.fixture
def proposal():
    history = new_history()
    for person in (AUTHOR, APPROVER, SECOND_APPROVER):
        append(history, PRINCIPALS + person, PrincipalAdded(kind="person", owner=None, roles=[], by=None))
    append(history, PRINCIPALS + AUTHORS_AGENT, PrincipalAdded(kind="agent", owner=AUTHOR, roles=[], by=None))
    return Proposal(history)


def test_a_proposal_that_takes_every_step_governs_its_gate(proposal):
    proposal.through("activate")
    proposal.change_gate()
    state = proposal.history.states[gate_stream(GATE)]
    assert (proposal.state.phase, state.governed, state.policy) == ("active", True, POLICY)


@pytest.mark.parametrize(
    ("done", "step"),
    [
        ("propose", "approve"),
        ("review", "publish"),
        ("approve", "activate"),
        ("publish", "propose"),
        ("publish", "review"),
        ("publish", "approve"),
        ("activate", "activate"),
    ],
)
def test_a_step_out_of_order_is_refused(proposal, done, step):
    proposal.through(done)
    with refused_with("out_of_order"):
        getattr(proposal, step)()


@pytest.mark.parametrize("done", STEPS)
def test_a_proposal_can_be_revoked_at_any_point(proposal, done):
    proposal.through(done)
    proposal.revoke()
    assert proposal.state.phase == "revoked"


@pytest.mark.parametrize("step", [*STEPS, "revoke"])
def test_a_revoked_proposal_takes_no_more_steps(proposal, step):
    proposal.through("approve")
    proposal.revoke()
    with refused_with("out_of_order"):
        getattr(proposal, step)()


@pytest.mark.parametrize("fields", [{"change": change()}, {"digest": OTHER_POLICY}, {"gate": "other"}])
def test_a_proposal_must_change_something_and_state_its_own_digest_and_gate(proposal, fields):
    with refused_with("illegal_transition", "not a change with its digest"):
        proposal.propose(**fields)


def test_an_edit_cannot_move_a_proposal_to_another_gate(proposal):
    proposal.propose()
    with refused_with("out_of_order", "same gate"):
        proposal.propose(change(gate="other", policy=POLICY))


def test_an_edit_voids_every_review_and_approval(proposal):
    proposal.through("approve")
    proposal.propose(change(policy=OTHER_POLICY))
    assert (proposal.state.phase, proposal.state.reviewed_by, proposal.state.approvals) == ("proposed", [], [])


def test_a_step_that_names_an_earlier_text_is_refused(proposal):
    proposal.propose()
    proposal.propose(change(policy=OTHER_POLICY))
    with refused_with("digest_mismatch"):
        proposal.review(digest=digest_of(CHANGE))


def test_a_proposal_that_was_never_made_cannot_be_reviewed(proposal):
    with refused_with("digest_mismatch"):
        proposal.review()


def test_an_agent_cannot_propose_by_default(proposal):
    with refused_with("forbidden"):
        proposal.propose(by=AUTHORS_AGENT)


@pytest.mark.parametrize(("maker", "approver"), [(AUTHOR, AUTHOR), (AUTHOR, AUTHORS_AGENT), (AUTHORS_AGENT, AUTHOR)])
def test_neither_the_author_nor_their_agent_or_owner_can_approve(proposal, maker, approver):
    proposal.set_rules(agents_may_propose=True)
    proposal.propose(by=maker)
    proposal.review()
    with refused_with("self_approval"):
        proposal.approve(approver)


@pytest.mark.parametrize("approver", [AUTHOR, APPROVER])
def test_an_editor_becomes_an_author_beside_the_first(proposal, approver):
    proposal.propose()
    proposal.propose(by=APPROVER)
    proposal.review()
    with refused_with("self_approval"):
        proposal.approve(approver)


def test_an_unknown_principal_takes_no_step(proposal):
    with refused_with("illegal_transition", "no such principal"):
        proposal.propose(by="e" * 16)


def test_a_removed_principal_takes_no_step(proposal):
    append(proposal.history, PRINCIPALS + AUTHOR, PrincipalRemoved(by=None))
    with refused_with("illegal_transition", "no such principal"):
        proposal.propose()


def test_publishing_with_an_approval_that_the_proposal_lacks_is_refused(proposal):
    proposal.through("approve")
    with refused_with("approval_mismatch"):
        proposal.publish([SECOND_APPROVER])


def test_an_approval_is_void_from_the_moment_that_it_expires(proposal):
    proposal.through("approve")
    with refused_with("approval_expired"):
        proposal.publish(time=EXPIRY)


def test_one_approval_given_twice_is_not_two(proposal):
    proposal.set_rules(approvers=2)
    proposal.through("approve")
    with refused_with("approvals_lacking"):
        proposal.publish([APPROVER, APPROVER])


def test_a_second_approval_by_the_same_person_replaces_their_first(proposal):
    proposal.through("approve")
    proposal.step(Approved, APPROVER, approval="9" * 32, expires_at=EXPIRY)
    assert [one.id for one in proposal.state.approvals] == ["9" * 32]


def test_two_people_meet_a_rule_of_two_approvers(proposal):
    proposal.set_rules(approvers=2)
    proposal.through("approve")
    proposal.approve(SECOND_APPROVER)
    proposal.publish([APPROVER, SECOND_APPROVER])
    assert proposal.state.phase == "published"


def test_approvals_are_used_only_once(proposal):
    proposal.through("publish")
    with refused_with("approval_used"):
        proposal.publish()


def test_a_proposal_cannot_be_activated_once_its_gate_has_changed(proposal):
    proposal.through("publish")
    rival = Proposal(proposal.history, "e" * 32)
    rival.through("activate")
    rival.change_gate()
    with refused_with("proposal_stale"):
        proposal.activate()


@pytest.mark.parametrize(
    ("done", "asked"),
    [
        pytest.param("publish", {}, id="it is not active"),
        pytest.param("activate", {"change": change(policy=OTHER_POLICY)}, id="it says something else"),
        pytest.param("activate", {"revoked": True}, id="it is not revoked"),
    ],
)
def test_a_gate_changes_only_as_its_proposal_says(proposal, done, asked):
    proposal.through(done)
    with refused_with("illegal_transition", "no proposal makes this change"):
        proposal.change_gate(**asked)


def test_a_proposal_changes_its_gate_only_once(proposal):
    proposal.through("activate")
    proposal.change_gate()
    with refused_with("illegal_transition", "no proposal makes this change"):
        proposal.change_gate()


def test_a_change_cannot_be_recorded_in_another_gates_stream(proposal):
    proposal.through("activate")
    with refused_with("illegal_transition", "out of place"):
        proposal.change_gate(stream=gate_stream("other"))


def test_revoking_a_proposal_that_was_never_active_does_not_change_the_gate(proposal):
    proposal.through("publish")
    proposal.revoke()
    with refused_with("illegal_transition", "no proposal makes this change"):
        proposal.change_gate(revoked=True)
