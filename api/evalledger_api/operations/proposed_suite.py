"""Compares a proposed suite's files and cases with those of the suite that it was proposed against."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.runs import RunsHandler, with_answers
from evalledger_ingestion.content.store import ContentLookup
from evalledger_kernel.content import SUITE_FILES
from evalledger_kernel.governance import suite_changes
from evalledger_kernel.governance.gates import GateState
from evalledger_kernel.governance.suite_changes import EDIT_KINDS, CaseInRun, FilePair
from evalledger_kernel.governance.visible_text import spelt_out
from evalledger_kernel.rows import row_state
from evalledger_kernel.tags import tag_fingerprint
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_projections import rows, suite_cases
from evalledger_schemas.api import RowView
from evalledger_schemas.governance import Baseline, Change
from evalledger_schemas.proposal_changes import (
    CaseEdit,
    CaseEdits,
    CaseRow,
    ChangedLines,
    EditKind,
    FileEdit,
    FileEdits,
    SuiteChange,
)
from evalledger_schemas.views import RunView

_MAX_FILE_BYTES = 16 << 20
_PAGE_BYTES = 32 << 20
_WORST_FIRST = ("failed", "errored", "unscored", "passed")
_LABEL_CHARS = 500


class ProposalBasis(NamedTuple):
    """A change, with the position at which it was proposed or last edited, and its gate's state at that point."""

    change: Change
    position: int
    gate: GateState


class _Side(NamedTuple):
    """A case in one run: its worst row, and that row with its saved answer."""

    place: CaseRow
    shown: RowView


def _next_cursor(shown: int, total: int) -> str | None:
    return str(shown) if shown < total else None


def _file_text(stored: ContentLookup | None, which: str) -> str | ChangedLines:
    """Returns a file's text, which is empty if the suite lacks the file, or else a note of why it cannot be read."""
    if stored is None:
        return ""
    if stored.presence == "absent":
        why = "was never uploaded. A managed run uploads a suite's files, and so does `proposal create --suite DIR`"
    elif stored.presence == "erased":
        why = "was erased, or has expired"
    elif stored.size > _MAX_FILE_BYTES:
        why = f"has more than {_MAX_FILE_BYTES >> 20} MiB"
    else:
        data = b"".join(stored.segments)
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8", "backslashreplace")
        if "\0" not in text:
            return text
        why = "is not text"
    return ChangedLines(note=f"The lines cannot be shown: the {which} file {why}.")


def _file_notes(pair: FilePair, subject_paths: set[str]) -> list[str]:
    notes = []
    if (path := spelt_out(pair.path)) != pair.path:
        notes.append(f"Its path has invisible characters: {path}.")
    if pair.before and pair.after and pair.before.executable != pair.after.executable:
        notes.append("It becomes executable." if pair.after.executable else "It is no longer executable.")
    if pair.path in subject_paths:
        notes.append("It becomes one of the subject's files, which change without approval.")
    return notes


def _case_lines(before: _Side | None, after: _Side | None) -> ChangedLines:
    texts = []
    for side in (before, after):
        if side and side.shown.answer is None:
            return ChangedLines(note=f"Its text cannot be shown: {side.shown.unavailable}.")
        texts.append(suite_changes.case_text(side.shown.answer) if side and side.shown.answer else "")
    changed = suite_changes.changed_lines(*texts, max_lines=100, max_chars=10_000)
    if before and after and not (changed.lines or changed.note):
        return ChangedLines(
            note="Its input and expected answer are the same. Its assertions, settings or copies differ."
        )
    return changed


def _run_notes(runs: Sequence[RunView]) -> list[str]:
    notes = [
        f"Run {run.run_id[:12]} does not say how many cases it planned, so it may lack some."
        for run in runs
        if run.counts.planned is None
    ]
    if any(run.origin == "imported" for run in runs):
        notes.append("An imported suite does not pin its cases, so another import of it may have other ones.")
    return notes


class ProposedSuites(Handler):
    """Reads the suites of proposals. It has no operations of its own."""

    def _earlier(self, gate: GateState) -> tuple[Literal["active", "baseline", "nothing"], PinnedWorkflow | None]:
        if gate.suite and gate.workflow:
            return "active", self._workflow(gate.workflow)
        if gate.baseline:
            return "baseline", self._workflow(self._run(gate.baseline.run).workflow)
        return "nothing", None

    def summary(self, basis: ProposalBasis) -> SuiteChange | None:
        if not basis.change.workflow:
            return None
        against, earlier = self._earlier(basis.gate)
        proposed = self._workflow(basis.change.workflow).version
        settings = suite_changes.changed_settings(earlier.version if earlier else None, proposed)
        return SuiteChange(against=against, settings=settings)

    def _file_edit(self, pair: FilePair, subject_paths: set[str]) -> tuple[FileEdit, int]:
        """Returns a file's change, and how many bytes were read for it."""
        changed, size = ChangedLines(), 0
        if not (pair.before and pair.after and pair.before.digest == pair.after.digest):
            files = (pair.before, pair.after)
            old, new = (self._content.find(self._team, SUITE_FILES, [one.digest])[0] if one else None for one in files)
            size = sum(one.size for one in (old, new) if one and one.size <= _MAX_FILE_BYTES)
            before, after = _file_text(old, "earlier"), _file_text(new, "proposed")
            if isinstance(after, ChangedLines):
                changed = after
            elif isinstance(before, ChangedLines):
                changed = before
            else:
                changed = suite_changes.changed_lines(before, after, max_lines=2_000, max_chars=200_000)
                if not (changed.lines or changed.note):
                    changed = ChangedLines(note="Only its encoding differs." if old and new else "It is empty.")
        note = " ".join(filter(None, [*_file_notes(pair, subject_paths), changed.note]))
        return FileEdit(path=pair.path, change=pair.change, lines=changed.lines, note=note or None), size

    def files(self, basis: ProposalBasis, offset: int, limit: int) -> FileEdits:
        if not basis.change.workflow:
            return FileEdits(items=[], next=None, counts=suite_changes.count_edits([]))
        _, earlier = self._earlier(basis.gate)
        proposed = self._workflow(basis.change.workflow).version
        pairs = suite_changes.changed_files(earlier.version if earlier else None, proposed)
        subject_paths = {file.path for file in (proposed.subject.files if proposed.subject else ())}
        edits: list[FileEdit] = []
        bytes_left = _PAGE_BYTES
        for pair in pairs[offset : offset + limit]:
            edit, size = self._file_edit(pair, subject_paths)
            edits.append(edit)
            bytes_left -= size
            if bytes_left < 0:
                break
        counts = suite_changes.count_edits(pair.change for pair in pairs)
        return FileEdits(items=edits, next=_next_cursor(offset + len(edits), len(pairs)), counts=counts)

    def _run_of(self, workflow: PinnedWorkflow, baseline: Baseline | None, position: int) -> RunView | None:
        """Finds a trusted run that has all of a suite's cases: the baseline, or else the nearest to the proposal."""
        self._catch_up()
        found = self._query(suite_cases.runs_around, workflow.suite, workflow.digest, position)
        preferred = [baseline.run] if baseline and baseline.suite == workflow.suite else []
        views = map(self._run, [*preferred, *found])
        whole = (run for run in views if run.sealed and run.status == "succeeded" and not run.counts.missing)
        return next((run for run in whole if not run.tainted), None)

    def _side(self, run: RunView | None, case: CaseInRun | None) -> _Side | None:
        if run is None or case is None:
            return None
        trials = [RowView(row=row) for row in self._query(rows.by_index, run.run_id, case.rows).values()]
        if run.decided_pass:
            trials = RunsHandler(self._caller).with_grades(run.run_id, run.decided_pass, trials)
        worst = min(trials, key=lambda trial: _WORST_FIRST.index(row_state(trial, None)))
        place = CaseRow(run_id=run.run_id, row=worst.row.index, outcome=row_state(worst, None))
        return _Side(place, with_answers(self._caller, run.run_id, [worst.row])[0])

    def _case_edit(self, change: EditKind, before: _Side | None, after: _Side | None) -> CaseEdit:
        shown = [side.shown for side in (after, before) if side]
        changed = _case_lines(before, after)
        return CaseEdit(
            case=shown[0].row.case,
            label=next((one.answer.label[:_LABEL_CHARS] for one in shown if one.answer), None),
            change=change,
            before=before.place if before else None,
            after=after.place if after else None,
            lines=changed.lines,
            note=changed.note,
        )

    def cases(self, basis: ProposalBasis, offset: int, limit: int) -> CaseEdits:
        change, position, gate = basis
        if not change.workflow:
            return CaseEdits(items=[], next=None, counts=None, notes=["It proposes no suite."])
        _, earlier = self._earlier(gate)
        before = self._run_of(earlier, gate.baseline, position) if earlier else None
        after = self._run_of(self._workflow(change.workflow), change.baseline, position)
        if after is None or (earlier and before is None):
            which = "earlier" if after else "proposed"
            note = f"The cases cannot be compared: the {which} suite has no complete, trusted run yet. Run it once."
            return CaseEdits(items=[], next=None, counts=None, notes=[note])
        policy = change.policy or gate.policy
        sliced = frozenset(map(tag_fingerprint, self._policy(policy).tag_keys if policy else ()))
        before_id = before.run_id if before else None
        found = self._query(suite_cases.differing, before_id, after.run_id)
        changed = [(kind, old, new) for old, new in found if (kind := suite_changes.case_change(old, new, sliced))]
        changed.sort(key=lambda one: EDIT_KINDS.index(one[0]))
        page = changed[offset : offset + limit]
        return CaseEdits(
            items=[self._case_edit(kind, self._side(before, old), self._side(after, new)) for kind, old, new in page],
            next=_next_cursor(offset + limit, len(changed)),
            counts=suite_changes.count_edits(kind for kind, _, _ in changed),
            before=before_id,
            after=after.run_id,
            notes=_run_notes([run for run in (before, after) if run]),
        )
