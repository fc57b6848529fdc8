"""Gathers what a report says of a comparison."""

from evalledger_api.reports.advice import next_steps
from evalledger_api.reports.cases import CHANGE_COLUMNS, ChangedCases, regressed_rows
from evalledger_api.reports.reader import ReportReader
from evalledger_api.reports.report import Lead, Report
from evalledger_api.reports.run import quarantine_summary, source_facts
from evalledger_api.reports.survey import RowSurvey
from evalledger_kernel.gate.messages import comparison_breakdown, comparison_summary, variant_name
from evalledger_kernel.gate.quarantine import held_keys
from evalledger_kernel.gate.run_data import OUTCOME
from evalledger_kernel.grading.views import current_decision_id
from evalledger_schemas.releases import Comparison, ComparisonRequest, RunSummary


def _variant_of(run: RunSummary) -> str:
    assert run.variant
    return variant_name(run.variant, {run.variant: run.variant_label or ""})


def _summary(found: Comparison, against: str) -> list[str]:
    old, new = found.baseline, found.candidate
    return [
        f"{new.passed:,} of {new.cases:,} cases passed, against {old.passed:,} of {old.cases:,} in {against}",
        f"{found.counts['regressed']:,} regressed and {found.counts['improved']:,} improved",
        f"a comparison releases nothing, and the run's own verdict is {found.candidate_verdict}",
    ]


def comparison_report(reader: ReportReader, asked: ComparisonRequest, table_cases: int | None) -> Report:
    """Returns a comparison's report, with its worst `table_cases` changed cases, or with all of them."""
    found = reader.comparison(asked)
    view = reader.api.runs.get(asked.candidate)
    policy = asked.policy or reader.policy(current_decision_id(view))
    changed = ChangedCases(reader, found, view, held_keys(found.gate, policy))
    # Only a policy that was given, or that reads a baseline, has its own rules applied in a comparison.
    survey = RowSurvey(found.gate, policy if asked.policy or policy.reads_baseline else None, regressed_rows(found), 0)
    if survey.faults and table_cases is not None and not asked.variants:
        survey.read(reader.rows(view.run_id, found.candidate.pass_id))
    run = reader.reference(view.run_id)
    if asked.variants:
        title = f"{view.name}: variant {_variant_of(found.candidate)} against variant {_variant_of(found.baseline)}"
        against, baseline = "the other variant", None
    else:
        title = f"{view.name} against its baseline"
        against, baseline = "the baseline", reader.reference(found.baseline.run_id)
    lead = Lead(
        summary=[*_summary(found, against), *quarantine_summary(found.quarantined)],
        reasons=survey.reasons(reader, view, found.messages),
        changes=changed.losses(against, survey.fault_ranks),
        steps=next_steps(found.gate.reasons, view, run, baseline, bool(found.counts["regressed"])),
    )
    return Report(
        title=title,
        verdict=found.gate.verdict,
        lead=lead,
        facts={"score": found.score or OUTCOME} | comparison_summary(found) | source_facts(view.source),
        parts=comparison_breakdown(found, reader.variant_labels(view)),
        table_name="Cases that changed",
        columns=CHANGE_COLUMNS,
        items=changed.items(table_cases),
        total=len(found.cases),
        quarantine=found.quarantined,
    )
