"""Gathers what a report says of a run under one of its decisions."""

from collections.abc import Sequence
from dataclasses import replace

from evalledger_api.reports.advice import next_steps
from evalledger_api.reports.cases import ROW_COLUMNS, ChangedCases, regressed_rows, row_item, value_text
from evalledger_api.reports.reader import ReportReader
from evalledger_api.reports.report import CaseList, Lead, Report, ReportItem
from evalledger_api.reports.survey import RowSurvey, states_words
from evalledger_kernel.gate.messages import cost_text, explain, variant_name, variant_summary
from evalledger_kernel.gate.quarantine import held_keys, quarantined_cases
from evalledger_kernel.governance.authority import DOUBT_MESSAGES
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.quarantine import QuarantineNote
from evalledger_schemas.releases import Comparison, ComparisonRequest, DecisionAuthority
from evalledger_schemas.source import Source

_NAMED_IN_SUMMARY = 5


def _authority_word(authority: DecisionAuthority) -> str:
    if authority.authoritative:
        return "authoritative"
    return "advisory" if authority.governed else "ungoverned"


def source_facts(source: Source | None) -> dict[str, str]:
    """Says which commit a run was made from, and what keeps that from being certain."""
    if source is None:
        return {}
    doubts = {True: "; the run's files differ from it", False: "", None: "; the run's files may differ from it"}
    commit = source.commit and source.commit + doubts[source.dirty] + (
        "; asserted by a client" if source.asserted else ""
    )
    facts = {
        "commit": commit,
        "branch": source.branch,
        "repository": source.repository,
        "pull request": source.pull_request,
    }
    return {name: str(value) for name, value in facts.items() if value}


def quarantine_summary(notes: Sequence[QuarantineNote]) -> list[str]:
    """Names the first of the cases that a verdict left out, and of those whose quarantine had expired."""
    sentences = []
    for words, expired in (
        ("quarantined, and left out of the rules", False),
        ("counted, as the quarantine expired", True),
    ):
        if names := [f"`{note.case}`" for note in notes if note.expired == expired]:
            more = f" and {len(names) - _NAMED_IN_SUMMARY:,} more" if len(names) > _NAMED_IN_SUMMARY else ""
            sentences.append(f"{words}: {', '.join(names[:_NAMED_IN_SUMMARY])}{more}")
    return sentences


class RunReportBuilder:
    """Reports a run's current verdict or, if one is named, a decision's."""

    def __init__(self, reader: ReportReader, run: str, decision: str | None) -> None:
        view = reader.api.runs.get(run)
        decided: DecisionView | None = None
        self._authority: DecisionAuthority | None = None
        if view.sealed:
            decided, self._authority = reader.decision(view, decision)
        self._reader = reader
        self._view = view.model_copy(update={"gate": decided.gate}) if decided and decision else view
        self._decided = decided
        self._pass_id = decided.pass_id if decided else view.selected_pass
        self._policy = reader.policy(decided.decision_id) if decided else None
        self._shown_policy = self._policy if reader.with_content else None
        self._quarantined = held_keys(self._view.gate, self._policy)

    def _facts(self) -> dict[str, str]:
        view, decided = self._view, self._decided
        facts = {
            "run": view.run_id,
            "status": view.status,
            "rows": value_text(view.counts.model_dump(exclude_none=True)),
            "cost": cost_text(view.cost, view.gate),
            **source_facts(view.source),
            "decision": _authority_word(self._authority) if self._authority else None,
            "policy": f"{self._policy.name} ({decided.policy})" if decided and self._policy else None,
            "grading pass": decided.pass_id if decided else None,
            "baseline": decided.baseline if decided else None,
            "suite": view.suite,
            "subject": view.subject,
            "host key": view.host,
        }
        return {name: value for name, value in facts.items() if value}

    def _report(self, items: list[ReportItem], total: int) -> Report:
        """Returns the report with its reasons, but with no more of a lead."""
        view, policy = self._view, self._shown_policy
        labels = self._reader.variant_labels(view)
        reasons = [CaseList(explain(reason, policy, labels), [], 0) for reason in view.gate.reasons]
        missing = (
            [ReportItem(f"{view.counts.missing} planned rows", "missing", "error", [])] if view.counts.missing else []
        )
        first_passed = next((place for place, item in enumerate(items) if item.outcome is None), len(items))
        return Report(
            title=view.name,
            verdict=view.gate.verdict,
            lead=Lead(summary=[], reasons=reasons, changes=[], steps=[]),
            facts=self._facts(),
            parts=[
                (f"variant {variant_name(one.variant, labels)}", variant_summary(one, view.gate, policy))
                for one in view.variants
            ],
            table_name="Cases",
            columns=ROW_COLUMNS,
            items=[*items[:first_passed], *missing, *items[first_passed:]],
            total=total + len(missing),
            quarantine=quarantined_cases(view.gate, policy),
        )

    def with_every_row(self) -> Report:
        rows = self._reader.rows(self._view.run_id, self._pass_id, answers=True)
        items = [row_item(shown, self._policy, self._quarantined) for shown in rows]
        return self._report(items, len(items))

    def _compare(self) -> tuple[Comparison | None, list[str]]:
        """Returns the comparison with the decision's baseline, if there can be one, and what to say of it."""
        if not (self._decided and self._decided.baseline):
            return None, []
        asked = ComparisonRequest(baseline=self._decided.baseline, candidate=self._view.run_id, policy=self._policy)
        try:
            found = self._reader.comparison(asked)
        except BadInputError as error:
            return None, [f"the cases that regressed cannot be listed: {error.message}"]
        if found.candidate.pass_id != self._pass_id:
            return None, ["the cases that regressed cannot be listed, since another grading pass has been selected"]
        regressed, improved = found.counts["regressed"], found.counts["improved"]
        return found, [f"against the baseline, {regressed:,} regressed and {improved:,} improved"]

    def _summary(self, survey: RowSurvey) -> list[str]:
        view, authority = self._view, self._authority
        missing = f", and {view.counts.missing:,} more were planned" if view.counts.missing else ""
        sentences = [states_words(survey.states) + missing]
        if view.source and view.source.commit:
            doubt = {True: ", with files that differ from it", False: "", None: ", with files that may differ from it"}
            sentences[0] += f" at commit `{view.source.commit[:12]}`{doubt[view.source.dirty]}"
        if authority and authority.governed and not authority.authoritative:
            doubts = " and ".join(DOUBT_MESSAGES.get(doubt, doubt) for doubt in authority.doubts)
            sentences.append(f"this decision is advisory, and cannot authorise a release: {doubts}")
        return sentences

    def with_lead(self, table_rows: int) -> Report:
        """Returns the report for people, with its worst `table_rows` rows. It reads the answers of no others."""
        reader, view = self._reader, self._view
        found, compared = self._compare()
        regressed = regressed_rows(found) if found else set()
        survey = RowSurvey(view.gate, self._policy, regressed, table_rows)
        survey.read(reader.rows(view.run_id, self._pass_id))

        worst = reader.with_answers(view.run_id, survey.worst.rows)
        report = self._report([row_item(one, self._policy, self._quarantined) for one in worst], survey.worst.total)
        changes = []
        if found:
            changes = ChangedCases(reader, found, view, self._quarantined).losses("the baseline", survey.fault_ranks)
        baseline = reader.reference(self._decided.baseline) if self._decided and self._decided.baseline else None
        others = "Other rows" if regressed or survey.fault_ranks else "Rows"
        lead = Lead(
            summary=[*self._summary(survey), *compared, *quarantine_summary(report.quarantine)],
            reasons=survey.reasons(reader, view, (one.sentence for one in report.lead.reasons)),
            changes=changes,
            steps=next_steps(view.gate.reasons, view, reader.reference(view.run_id), baseline, bool(regressed)),
            others=survey.listed(reader, view, f"{others} that did not pass ({survey.others.total:,})", survey.others),
        )
        slices = survey.slice_totals(reader, view.run_id) if reader.with_content else []
        return replace(report, lead=lead, parts=[*slices, *report.parts])
