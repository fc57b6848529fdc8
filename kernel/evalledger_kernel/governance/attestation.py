"""Builds the in-toto statement that attests to a decision."""

from typing import Any

from evalledger_kernel.governance.authority import RecordedDecision
from evalledger_kernel.governance.commits import tested_commit
from evalledger_schemas.releases import DecisionAuthority, Release
from evalledger_schemas.views import GateView

PAYLOAD_TYPE = "application/vnd.in-toto+json"
PREDICATE_TYPE = "urn:evalledger:decision:v1"


def may_ship(release: Release, authority: DecisionAuthority, is_stray_gate: bool) -> bool:
    """Says whether the subject may ship on this very decision, under a gate that its author did not make up."""
    return release.allowed and release.standing == authority and not is_stray_gate


def statement_of(
    decided: RecordedDecision,
    verdict: GateView,
    authority: DecisionAuthority,
    *,
    team: str,
    log_origin: str | None,
    is_shippable: bool,
    time: str,
) -> dict[str, Any]:
    """Returns the statement. Its subject is the run's subject or, where none is pinned, its workflow version.

    The run's commit is a second subject, if the signing host saw that the run's files were that commit's.
    """
    facts = decided.facts
    subject_digest = facts.opened.subject or facts.workflow
    subjects = [
        {
            "name": facts.opened.subject_name or facts.opened.name,
            "digest": {"sha256": subject_digest.removeprefix("sha256:")},
        }
    ]
    source = facts.opened.source
    if source and (commit := tested_commit(source)):
        subjects.append({"name": source.repository or facts.opened.name, "digest": {"gitCommit": commit}})
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "team": team,
            "log": log_origin,
            "run": facts.run,
            "workflow": facts.workflow,
            "subject": facts.opened.subject,
            "suite": facts.opened.suite,
            "source": source.model_dump() if source else None,
            "policy": decided.body.policy,
            "pass": decided.passes.get(facts.run),
            "baseline": decided.baseline,
            "inputs": [head.model_dump() for head in decided.body.inputs],
            **verdict.model_dump(),
            **authority.model_dump(),
            "mayShip": is_shippable,
            "attestedAt": time,
        },
    }
