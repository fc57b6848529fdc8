"""Shows a proposal in the terminal: where it stands, what it changes, and what its steps do to its gate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from evalledger._cli.formatting import next_step, short_id, to_minute
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line, clip
from evalledger_schemas.errors import NotAuthorisedError

if TYPE_CHECKING:
    from evalledger_schemas.operations.public import Api
    from evalledger_schemas.proposal_changes import (
        CaseEdits,
        ChangedLines,
        EditKind,
        FileEdits,
        ProposalChanges,
        ProposalEffects,
    )
    from evalledger_schemas.releases import ProposalView

Edits = TypeVar("Edits", "CaseEdits", "FileEdits")

_PAGE_ITEMS = 200
_MARKS = {"removed": "-", "added": "+", "kept": " "}
_MARK_STYLES = {"-": "red", "+": "green", "@": "dim"}
_NEEDS_CONTENT = "To see what it changes, you need the permission evaluation.content.read."


def _heading(title: str, remark: str = "") -> list[Line]:
    return ["", [(title, "bold"), f"  {remark}" if remark else ""]]


def _marked(line: str, indent: int) -> Line:
    return [" " * indent, (line.expandtabs(4), _MARK_STYLES.get(line[:1], ""))]


def _effect_lines(view: ProposalView, effects: ProposalEffects) -> Iterator[Line]:
    sections = [("What activating it did" if view.was_active else "What activating it will do", effects.activation)]
    if view.was_active:
        title = "What revoking it did" if view.phase == "revoked" else "What revoking it would do"
        sections.append((title, effects.revocation))
    for title, listed in sections:
        if listed:
            yield from _heading(title)
            yield from ([(f"  {one.words}", "yellow" if one.is_warning else "")] for one in listed)


def proposal_lines(view: ProposalView, effects: ProposalEffects, details: Sequence[Line] = ()) -> list[Line]:
    """Returns a proposal's status, its `details`, its effects, and the step that it waits for."""
    title = f"  proposal {short_id(view.id)} changes the {', '.join(view.change.parts)} of gate {view.change.gate}"
    lines: list[Line] = [[(view.status_words.upper(), "bold"), title]]
    if view.status_explanation:
        lines.append(f"  {view.status_explanation}")
    lines.append(f"  digest   {view.digest}")
    if view.change.baseline:
        lines.append(f"  baseline run {view.change.baseline.run}")
    for approval in view.approvals:
        term = "expired" if approval.id in view.expired_approvals else "until"
        validity = f", {term} {to_minute(approval.expires_at)} UTC" if view.approvals_needed else ""
        lines.append(f"  approved by {approval.by or 'the operator'}{validity}")
    lines += [*details, *_effect_lines(view, effects)]
    if view.next_step:
        digest = f" --digest {view.digest}" if view.next_step == "approve" else ""
        command = f"proposal {view.next_step} {short_id(view.id)}{digest}"
        if view.next_step_refusal:
            return [*lines, "", f"Someone else must run `evalledger {command}`: {view.next_step_refusal}."]
        lines += next_step(command)
    return lines


def _first(fetch: Callable[..., Edits], proposal: str, limit: int) -> Edits:
    """Returns the first `limit` edits as one page."""
    page = fetch(proposal, limit=min(limit, _PAGE_ITEMS))
    items: list[Any] = list(page.items)
    while page.next and len(items) < limit:
        page = fetch(proposal, limit=min(limit - len(items), _PAGE_ITEMS), cursor=page.next)
        items += page.items
    return page.model_copy(update={"items": items})


def _count_words(counts: Mapping[EditKind, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())


def _diff_lines(changed: ChangedLines) -> Iterator[Line]:
    yield from (_marked(line, 4) for line in changed.lines)
    if changed.note:
        yield [(f"    {changed.note}", "yellow")]


def _rest(counts: Mapping[EditKind, int], shown: int) -> list[Line]:
    more = sum(counts.values()) - shown
    return [f"  and {more:,} more; raise --limit to list them"] if more else []


def _case_lines(cases: CaseEdits) -> Iterator[Line]:
    yield from _heading("Cases", _count_words(cases.counts) if cases.counts else "unknown")
    if cases.after:
        earlier = f", against run {short_id(cases.before)}" if cases.before else ""
        yield f"  As in run {short_id(cases.after)}{earlier}."
    yield from ([(f"  {note}", "yellow")] for note in cases.notes)
    for case in cases.items:
        outcomes = (f"{side.outcome} {when}" for when, side in (("before", case.before), ("now", case.after)) if side)
        name = clip(case.label or f"case {short_id(case.case)}", 100)
        yield [(f"  {case.change:<8}", "bold"), name, (f"  ({', '.join(outcomes)})", "dim")]
        yield from _diff_lines(case)
    yield from _rest(cases.counts or {}, len(cases.items))


def _file_lines(files: FileEdits) -> Iterator[Line]:
    yield from _heading("Files", _count_words(files.counts))
    for file in files.items:
        yield [(f"  {file.change:<8}", "bold"), file.path]
        yield from _diff_lines(file)
    yield from _rest(files.counts, len(files.items))


def _change_lines(changes: ProposalChanges) -> Iterator[Line]:
    yield from _heading("Reason")
    if changes.reason:
        yield from (f"  | {line}" for line in changes.reason.splitlines())
    else:
        yield "  It was erased." if changes.is_reason_erased else "  None was given."
    if changes.policy:
        yield from _heading("Policy")
        yield from (_marked(f"{_MARKS[one.change]} {one.words}", 2) for one in changes.policy)
    if changes.suite:
        yield from _heading("Suite", changes.suite.words)
        for setting in changes.suite.settings:
            values = (("-", setting.before), ("+", setting.after))
            yield from (_marked(f"{mark} {setting.name}: {value}", 2) for mark, value in values if value)


def _baseline_lines(api: Api, view: ProposalView, effects: ProposalEffects) -> Iterator[str]:
    if not view.change.baseline:
        return
    for mark, baseline in (("-", effects.baseline_before), ("+", view.change.baseline)):
        if baseline:
            run = api.runs.get(baseline.run)
            planned = "an unknown number of" if run.counts.planned is None else f"{run.counts.planned:,}"
            passed = f"{run.counts.passed:,} of {planned} rows passed"
            yield f"{mark} baseline {short_id(run.run_id)}, {run.origin}: {passed}"


def describe(api: Api, view: ProposalView, limit: int) -> Outcome:
    """Returns all that an approver reads of a proposal, with up to `limit` of its cases and of its files."""
    effects = api.proposals.effects(view.id)
    data = view.model_dump() | {"effects": effects.model_dump(), "changes": None, "cases": None, "files": None}
    details: list[Line] = []
    try:
        changes = api.proposals.changes(view.id)
    except NotAuthorisedError:
        differences = [_NEEDS_CONTENT]
        details += ["", _NEEDS_CONTENT]
    else:
        differences = api.proposals.differences(view.id).items
        data["changes"] = changes.model_dump()
        details += _change_lines(changes)
        if changes.suite:
            cases, files = _first(api.proposals.cases, view.id, limit), _first(api.proposals.files, view.id, limit)
            data |= {"cases": cases.model_dump(), "files": files.model_dump()}
            details += [*_case_lines(cases), *_file_lines(files)]
    if baselines := list(_baseline_lines(api, view, effects)):
        details += [*_heading("Baseline"), *(_marked(line, 2) for line in baselines)]
    return Outcome(data | {"differences": [*differences, *baselines]}, proposal_lines(view, effects, details))
