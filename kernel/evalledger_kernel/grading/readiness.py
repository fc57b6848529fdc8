"""Checks whether a grading plan's calls would be permitted now, by the rules that admission applies to each call."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from evalledger_kernel.events import grading_settings
from evalledger_kernel.grading.views import plan_hash
from evalledger_schemas.grading import (
    CheckName,
    ConnectorReport,
    Funds,
    GradingSettings,
    Readiness,
    ReadinessCheck,
    ReportedTool,
)
from evalledger_schemas.passes import EvaluatorVersion, Stage
from evalledger_schemas.permissions import SEE_EVIDENCE

_REMEDIES = grading_settings.REMEDIES | {
    "not_reported": "no host has reported on {resource}; start a worker whose config.yaml has it",
    "tool_missing": "its connector does not list {resource}; `evalledger tools discover` shows what it does list",
    "connector_auth": "the credential for {resource} is missing or refused; set its `secret` variable on the host",
    "forbidden": f"it involves evidence, so it takes a role with {', '.join(SEE_EVIDENCE)}",
}
_UNREACHABLE = "a host could not reach {resource}; `evalledger tools discover` on that host says why"
# Less than any price. What a model's call reserves depends on its prompt.
_TINY_PRICE = "0." + "0" * 23 + "1"


def source_of(resource: str) -> tuple[str, str]:
    """Returns the name of the report that covers a tool or a model, and the tool's name in that report."""
    connector, _, name = resource.removeprefix("tool:").partition("/")
    return (connector, name) if resource.startswith("tool:") else (resource, "")


def reported_tool(reports: Mapping[str, ConnectorReport], resource: str) -> ReportedTool | None:
    connector, name = source_of(resource)
    return reports[connector].tools.get(name) if connector in reports else None


def _findings(
    evaluator: EvaluatorVersion, settings: GradingSettings, funds: Funds, reports: Mapping[str, ConnectorReport]
) -> Iterator[tuple[CheckName, str | None]]:
    """Yields each check of one evaluator, with the code of what is wrong or None."""
    resource = evaluator.resource
    if not resource:  # An assertion calls nothing, so it is ready once it is saved.
        yield "registration", None
        return
    report = reports.get(source_of(resource)[0])
    tool = settings.tools.get(resource)
    unreached = report.problem if report else "not_reported"
    if evaluator.kind == "judge":
        yield "registration", grading_settings.why_unauthorised(settings, resource) or unreached
        yield "funding", grading_settings.why_unfunded(funds, _TINY_PRICE if report and report.priced else None)
        return
    live = reported_tool(reports, resource)
    drift = "tool_missing" if live is None else "schema_drift" if live.schema_hash != evaluator.schema_hash else None
    yield "registration", grading_settings.why_unauthorised(settings, resource)
    yield "schema", grading_settings.why_drifted(settings, evaluator) or unreached or drift
    yield "capture", grading_settings.why_uncaptured(settings, evaluator)
    yield "funding", grading_settings.why_unfunded(funds, tool.fee_usd if tool else None)


def readiness(
    stages: Sequence[Stage],
    settings: GradingSettings,
    funds: Funds,
    reports: Mapping[str, ConnectorReport],
    granted: Collection[str],
    fit: Sequence[ReadinessCheck | str],
) -> Readiness:
    """Returns every check of a plan, with a remedy for each that fails.

    `granted` are the caller's permissions, and `fit` is what `plan_fit` found or could not check.
    """
    checks = []
    for evaluator in (stage.evaluator for stage in stages):
        found = list(_findings(evaluator, settings, funds, reports))
        if evaluator.protected:
            found.append(("content_authority", None if set(SEE_EVIDENCE) <= set(granted) else "forbidden"))
        for name, code in found:
            remedy = code and _REMEDIES.get(code, _UNREACHABLE).format(resource=evaluator.resource)
            checks.append(
                ReadinessCheck(check=name, evaluator_id=evaluator.evaluator_id, ok=not code, code=code, remedy=remedy)
            )
    checks += [one for one in fit if isinstance(one, ReadinessCheck)]
    return Readiness(
        ready=all(check.ok for check in checks),
        plan_hash=plan_hash(stages),
        checks=checks,
        unchecked=[one for one in fit if isinstance(one, str)],
    )
