"""Formats a run and its rows, as text and as JSON."""

from collections.abc import Mapping
from typing import Any

from evalledger._backend.reports import RunReport
from evalledger._cli.formatting import INDENT, STYLES, counted, field_lines, labelled, quarantine_line, short_id
from evalledger._cli.pass_output import decision_line, pass_report_data, pass_report_lines
from evalledger._cli.source_output import source_words
from evalledger._cli.terminal import Line, clip
from evalledger_kernel.gate.messages import cost_text, explain, variant_name, variant_summary
from evalledger_kernel.gate.quarantine import held_keys, quarantined_cases
from evalledger_kernel.governance.authority import DOUBT_MESSAGES
from evalledger_schemas.api import RowView
from evalledger_schemas.policy import Policy, every_case_passes
from evalledger_schemas.releases import DecisionAuthority
from evalledger_schemas.rows import SavedAnswer, Score
from evalledger_schemas.views import Counts, RunView

_ANSWER_FIELDS = ("variant", "input", "output", "expected_output", "metadata", "tags", "detail")
_SHOWN_VARIANTS = 20
_ISOLATION_WORDS = {"sandbox": "ran in a sandbox", "none": "ran without a sandbox", None: "has not started"}


def view_data(view: RunView, policy: Policy | None, variant_labels: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Returns a run's summary for --json. `gate.reasons` is what was signed, and `gate.messages` the same in words."""
    data = view.model_dump()
    data["gate"]["messages"] = [explain(reason, policy, variant_labels) for reason in view.gate.reasons]
    if view.gate.quarantine:
        data["gate"]["quarantined"] = [note.model_dump() for note in quarantined_cases(view.gate, policy)]
    for variant in data["variants"]:
        variant["label"] = (variant_labels or {}).get(variant["variant"])
    return data


def _named_scores(shown: RowView) -> dict[str, Score]:
    names = shown.answer.score_names if shown.answer else {}
    return {names.get(key, key): score for key, score in shown.row.scores.items()}


def _row_data(shown: RowView, in_full: bool) -> dict[str, Any]:
    answer = shown.answer
    data = shown.row.model_dump() | {
        "scores": {name: score.model_dump() for name, score in _named_scores(shown).items()},
        "label": answer.label if answer else None,
    }
    if in_full:
        data["savedAnswer"] = {name: getattr(answer, name) for name in _ANSWER_FIELDS} if answer else None
    return data


def report_data(report: RunReport, in_full: bool = False) -> dict[str, Any]:
    """Returns a run with its listed rows, for --json. `in_full` adds each row's input and whole answer."""
    return view_data(report.view, report.policy, report.variant_labels) | {
        "rows": [_row_data(shown, in_full) for shown in report.rows],
        "moreRows": report.more,
        "pass": pass_report_data(report.graded) if report.graded else None,
        "standing": report.authority.model_dump() if report.authority else None,
        "latestDecision": report.decision.model_dump() if report.decision else None,
    }


def _counts_words(counts: Counts) -> str:
    parts = []
    if counts.passed or counts.failed or not counts.unscored:
        parts.append(f"{counts.passed:,} passed")
    for name, count in counts:
        if count and name not in ("planned", "passed"):
            parts.append(f"{count:,} {'not scored by the suite' if name == 'unscored' else name}")
    if counts.planned is None:
        return f"{', '.join(parts)}; the number planned is unknown"
    return f"{', '.join(parts)}, of {counts.planned:,} planned"


def _attempt_words(view: RunView) -> str:
    words = f"{view.status} ({view.cause})" if view.cause else view.status
    if view.origin == "imported":
        words += "; the results were imported"
    else:
        words += f"; the suite {_ISOLATION_WORDS[view.isolation if view.subject_mode else None]}"
    if view.subject_mode == "separate":
        words += ", separately from the subject"
    if view.attempts > 1:
        words += f"; it was the last of {view.attempts} attempts"
    return words


def _run_cost_words(view: RunView) -> str:
    words = cost_text(view.cost, view.gate)
    if metered := view.metered:
        words += f"; the gateway metered {counted(metered.calls, 'call')}"
        if metered.input_tokens or metered.output_tokens:
            words += f", with {metered.input_tokens:,} input and {metered.output_tokens:,} output tokens"
    return words


def _variant_lines(view: RunView, policy: Policy | None, labels: Mapping[str, str] | None) -> list[Line]:
    lines: list[Line] = [
        ["  variant  ", (variant_name(one.variant, labels), "bold"), f"  {variant_summary(one, view.gate, policy)}"]
        for one in view.variants[:_SHOWN_VARIANTS]
    ]
    if len(view.variants) > _SHOWN_VARIANTS:
        lines.append(f"{INDENT}... and {len(view.variants) - _SHOWN_VARIANTS:,} more; --json lists them")
    return lines


def view_lines(
    view: RunView, policy: Policy | None, variant_labels: Mapping[str, str] | None = None, reference: str | None = None
) -> list[Line]:
    """Returns a run's verdict, the reasons for it, and a summary of the run. `reference` is its bundle's path."""
    verdict = view.gate.verdict
    lines: list[Line] = [
        [(verdict.upper(), STYLES[verdict]), "  ", (view.name, "bold"), f"  run {short_id(view.run_id)}"],
        *(
            labelled(reason.effect, STYLES[reason.effect], f": {explain(reason, policy, variant_labels)}")
            for reason in view.gate.reasons
        ),
        *map(quarantine_line, quarantined_cases(view.gate, policy)),
        "",
        f"  rows     {_counts_words(view.counts)}",
        *_variant_lines(view, policy, variant_labels),
        f"  attempt  {_attempt_words(view)}",
    ]
    if view.source:
        lines.append(f"  commit   {source_words(view.source)}")
    if view.remote_runner:
        lines.append(f"  runner   {view.remote_runner}")
    lines.append(f"  cost     {_run_cost_words(view)}")
    if policy:
        lines.append(f"  policy   {'every planned case must pass' if policy == every_case_passes() else policy.name}")
    if view.baseline:
        lines.append(f"  baseline run {short_id(view.baseline)}")
        if verdict != "pass":
            command = f"evalledger compare {short_id(view.baseline)} {reference or short_id(view.run_id)}"
            lines.append(f"{INDENT}`{command}` lists the cases that changed")
    if view.parent:
        lines.append(f"  retry of run {short_id(view.parent)}")
    if view.erased:
        lines.append("  content  erased")
    return lines


def _authority_lines(authority: DecisionAuthority | None) -> list[Line]:
    """Says whether the decision can authorise a release, if its gate is governed."""
    if not (authority and authority.governed):
        return []
    if authority.authoritative:
        return ["  decision authoritative: it counts under the governed gate"]
    doubts = " and ".join(DOUBT_MESSAGES[doubt] for doubt in authority.doubts if doubt in DOUBT_MESSAGES)
    return [labelled("advisory", "yellow", f" this decision cannot authorise a release: {doubts}")]


def _unused_grading_lines(report: RunReport) -> list[Line]:
    """Warns of graded scores that had no part in the verdict."""
    if not report.graded:
        return []
    if report.view.sealed and report.view.selected_pass != report.view.decided_pass:
        selected = short_id(report.view.selected_pass or "")
        words = f" grading pass {selected} was selected after this decision; `evalledger gate` decides again"
        return [labelled("outdated", "yellow", words)]
    if not report.policy:
        return []
    unread = report.policy.unread([stage.evaluator.score.name for stage in report.graded.view.stages])
    if not unread:
        return []
    return [labelled("ungated", "yellow", f"  no rule reads {clip(', '.join(unread), 200)}, so the verdict ignores it")]


def _is_deciding(name: str, shown: RowView, report: RunReport) -> bool:
    """Says whether a score that failed counts against its row, by the row's own outcome or by a rule that reads it."""
    if report.policy and name in report.policy.scores:
        return True
    is_chosen = not report.scorers or name in report.scorers or name.partition(".")[0] in report.scorers
    return shown.row.outcome == "failed" and is_chosen


def _scores_words(shown: RowView, report: RunReport) -> str:
    words = []
    for name, score in _named_scores(shown).items():
        mark = " (failed)" if score.passed is False and _is_deciding(name, shown, report) else ""
        words.append(f"{name} = {score.value}{mark}" if score.value else f"{name} has no value{mark}")
    return ", ".join(words)


def _outcome_piece(shown: RowView) -> tuple[str, str]:
    return f"{shown.row.outcome:<9}", STYLES[shown.row.outcome]


def _heading(shown: RowView, answer: SavedAnswer, report: RunReport, in_full: bool) -> Line:
    notes = [
        clip(answer.variant, 60) if report.view.variants else "",
        "quarantined" if shown.row.case in held_keys(report.view.gate, report.policy) else "",
        f"trial {shown.row.trial}" if shown.row.trial > 1 else "",
        clip(_scores_words(shown, report), 160),
        f"row {shown.row.index}" if in_full else "",
    ]
    label = (clip(answer.label, 80), "bold")
    return ["  ", _outcome_piece(shown), label, *((f"  {note}", "dim") for note in notes if note)]


def _row_lines(shown: RowView, report: RunReport, in_full: bool, with_detail: bool = True) -> list[Line]:
    answer = shown.answer
    if answer is None:
        return [["  ", _outcome_piece(shown), shown.row.case], f"{INDENT}{shown.unavailable}"]
    lines = [_heading(shown, answer, report, in_full)]
    if shown.row.outcome != "passed":
        detail = answer.detail if with_detail else "the same as above"
        fields = {
            # Inputs can hold credentials, so only `show` prints them, and never the commands of a CI job.
            "input": answer.input if in_full else None,
            "output": answer.output,
            # Promptfoo's expected output is its list of assertions, which the detail explains better.
            "expected": None if isinstance(answer.expected_output, list) and answer.detail else answer.expected_output,
            "detail": None if answer.detail == answer.output else detail,
        }
        lines += field_lines(fields)
    return lines


def _grouped_by_error(rows: list[RowView]) -> list[list[RowView]]:
    """Groups the rows that have nothing to show but the same error. Any other row is a group of its own."""
    groups: dict[object, list[RowView]] = {}
    for shown in rows:
        answer = shown.answer
        error = answer.detail if answer and answer.output in (None, "", answer.detail) else None
        is_groupable = error and shown.row.outcome != "passed"
        groups.setdefault((shown.row.outcome, error) if is_groupable else shown.row.index, []).append(shown)
    return list(groups.values())


def _group_lines(group: list[RowView], report: RunReport, in_full: bool) -> list[Line]:
    """Returns the lines of rows that share an error, which is given once."""
    first, *others = group
    if in_full or not others:
        repeats = (line for shown in others for line in _row_lines(shown, report, in_full, with_detail=False))
        return [*_row_lines(first, report, in_full), *repeats]
    answers = [shown.answer for shown in group if shown.answer]
    labels = ", ".join(dict.fromkeys(clip(answer.label, 80) for answer in answers))
    heading: Line = ["  ", _outcome_piece(first), (labels, "bold"), (f"  {len(group):,} rows", "dim")]
    return [heading, *field_lines({"detail": answers[0].detail})]


def explanation_words(view: RunView, explanation: str) -> str:
    """Introduces the host's explanation of a failed attempt, or its advice on the rows of one that succeeded."""
    if view.status == "succeeded":
        return f"The sandbox may be why some rows did not pass: {explanation}"
    return f"The attempt did not succeed: {explanation}"


def logs_commands(view: RunView) -> list[str]:
    """Returns the command that prints the framework's output, if the run's suite started and the run did not pass."""
    has_output = view.origin == "executed" and view.subject_mode and not view.erased
    return [f"logs {short_id(view.run_id)}"] if has_output and view.gate.verdict != "pass" else []


def report_lines(report: RunReport, in_full: bool = False) -> list[Line]:
    """Returns a run with its listed rows and its grading pass. `in_full` adds each row's input and number."""
    lines = view_lines(report.view, report.policy, report.variant_labels, report.reference)
    lines += _authority_lines(report.authority)
    lines += _unused_grading_lines(report)
    if report.decision:
        lines.append(decision_line(report.decision))
    # A row that was left for a grading pass to score is reported with that grading pass.
    rows = [shown for shown in report.rows if not (report.graded and shown.row.outcome == "unscored")]
    if rows:
        lines.append("")
        for group in _grouped_by_error(rows):
            lines += _group_lines(group, report, in_full)
        if report.more:
            lines.append("  ... and more; `evalledger show --limit N` lists them")
    if report.graded:
        lines += ["", *pass_report_lines(report.graded)]
    return lines
