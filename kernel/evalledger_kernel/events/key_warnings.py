"""Puts into words what retiring or revoking a host's key would do."""

from evalledger_schemas.access import HostImpact

_LAST_WORKER = (
    "This is the team's last active worker. Requested runs, grading passes and decisions will wait until another key "
    "is enrolled with the scope `managed`."
)


def _runs(count: int, adjective: str = "") -> str:
    return f"{count:,} {adjective}run{'' if count == 1 else 's'}"


def retirement_warnings(impact: HostImpact) -> list[str]:
    """Returns the sentences to read before a retirement, of which there are usually none."""
    return [_LAST_WORKER] if impact.last_worker else []


def revocation_warnings(impact: HostImpact) -> list[str]:
    """Returns the sentences to read before a revocation."""
    start = f" from event {impact.distrusted_from}" if impact.distrusted_from else ""
    already = f", counting {impact.already_tainted:,} that it has already tainted" if impact.already_tainted else ""
    sentences = [f"Revoking this key{start} taints {_runs(impact.tainted_runs)}{already}."]
    if impact.dependent_runs:
        sentences.append(
            f"It also takes the verdict from {_runs(impact.dependent_runs, 'other ')}, through a baseline, a "
            "calibration, or a later grading pass or decision."
        )
    return sentences + retirement_warnings(impact)
