"""Finds how one suite differs from another: in its settings, its files, their lines, and its cases."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple, get_args

from evalledger_kernel.common_prefix import common_prefix_length
from evalledger_kernel.credentials import MASK, mask_credentials
from evalledger_kernel.governance.visible_text import spelt_out
from evalledger_kernel.tags import Tags, tags_differ
from evalledger_schemas.proposal_changes import ChangedLines, EditKind, SettingChange
from evalledger_schemas.rows import SavedAnswer
from evalledger_schemas.workflow import PackedFile, WorkflowVersion

# The order in which edits are listed: what can hide a failure comes first.
EDIT_KINDS: tuple[EditKind, ...] = get_args(EditKind)

_CONTEXT_LINES = 3
# Aligning lines takes time in the square of their number, so a longer stretch is compared without regard to order.
_MAX_ALIGNED_LINES = 2_000


class FilePair(NamedTuple):
    """One path in two suites. It is None in a suite that lacks it."""

    path: str
    change: EditKind
    before: PackedFile | None
    after: PackedFile | None


class CaseInRun(NamedTuple):
    """A case's rows in one run, with the distinct definitions and tags that they have."""

    rows: list[int]
    definitions: list[str]
    tags: list[Tags | None]


def count_edits(changes: Iterable[EditKind]) -> dict[EditKind, int]:
    counted = Counter(changes)
    return {kind: counted[kind] for kind in EDIT_KINDS}


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _flattened(inner, f"{name}.{key}" if name else key)
    elif value not in (None, {}, []):
        yield spelt_out(name), spelt_out(json.dumps(value, ensure_ascii=False))


def _approved_settings(version: WorkflowVersion, with_defaults: bool) -> dict[str, str]:
    suite = version.suite.model_dump(mode="json", exclude={"files"}, exclude_defaults=not with_defaults)
    subject = suite.pop("subjectCapabilities", {}) | version.subject_entry
    return dict(_flattened(suite | {"subject": subject}))


def changed_settings(before: WorkflowVersion | None, after: WorkflowVersion) -> list[SettingChange]:
    """Returns the settings that need approval and differ. With no earlier suite, those that are not defaults."""
    old = _approved_settings(before, with_defaults=True) if before else {}
    new = _approved_settings(after, with_defaults=before is not None)
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return [SettingChange(name=name, before=old.get(name), after=new.get(name)) for name in names]


def _kind_of(before: object, after: object) -> EditKind:
    return "edited" if before and after else "removed" if before else "added"


def changed_files(before: WorkflowVersion | None, after: WorkflowVersion) -> list[FilePair]:
    """Returns the suite's files that differ. The subject's own files need no approval, and are left out."""
    old = {file.path: file for file in (before.suite.files if before else ())}
    new = {file.path: file for file in after.suite.files}
    pairs = (
        FilePair(path, _kind_of(old.get(path), new.get(path)), old.get(path), new.get(path))
        for path in old.keys() | new.keys()
        if old.get(path) != new.get(path)
    )
    return sorted(pairs, key=lambda pair: (EDIT_KINDS.index(pair.change), pair.path))


def case_change(before: CaseInRun | None, after: CaseInRun | None, sliced: frozenset[str]) -> EditKind | None:
    """Returns how a case changed between two runs, if it did. `sliced` has the tags that the policy reads."""
    is_same = before and after and before.definitions == after.definitions
    if is_same and before and after and not tags_differ(before.tags, after.tags, sliced):
        return None
    return _kind_of(before, after)


def case_text(answer: SavedAnswer) -> str:
    """Returns what a saved answer has of its case's definition, as lines to compare."""
    fields = {"input": answer.input, "expected": answer.expected_output, "tags": answer.tags}
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)}"
        for name, value in fields.items()
        if value is not None
    )


def _lines_of(text: str, credentials: dict[bytes, int]) -> list[str]:
    """Splits a text into lines. Each mask has its credential's number in `credentials`, so a changed one shows."""

    def mask_of(credential: bytes) -> str:
        return f"{MASK.removesuffix(']')} {credentials.setdefault(credential, len(credentials) + 1)}]"

    plain = mask_credentials(text.removeprefix("\ufeff").replace("\r\n", "\n"), mask_of)
    return plain.removesuffix("\n").split("\n") if plain else []


def _aligned(old: Sequence[str], new: Sequence[str], skipped: int) -> Iterator[str]:
    """Yields a unified diff of two stretches, each of which comes after `skipped` lines."""
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT_LINES):
        if skipped or group[0][1]:
            yield f"@@ line {skipped + group[0][1] + 1:,}"
        for action, old_start, old_end, new_start, new_end in group:
            yield from ((" " if action == "equal" else "-") + line for line in old[old_start:old_end])
            if action != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _unaligned(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    old_counts, new_counts = Counter(old), Counter(new)
    yield from ("-" + line for line in (old_counts - new_counts).elements())
    yield from ("+" + line for line in (new_counts - old_counts).elements())


def _within(lines: Iterator[str], max_lines: int, max_chars: int) -> tuple[list[str], int]:
    """Returns the lines that fit, with invisible characters spelt out, and how many changed ones were cut or left."""
    shown: list[str] = []
    left_out = 0
    for line in lines:
        has_room = len(shown) < max_lines and max_chars > 0
        if has_room:
            shown.append(spelt_out(line[:max_chars]) + ("…" if len(line) > max_chars else ""))
        if line[0] in "+-" and (not has_room or len(line) > max_chars):
            left_out += 1
        max_chars -= len(line)
    return shown, left_out


def changed_lines(before: str, after: str, *, max_lines: int, max_chars: int) -> ChangedLines:
    """Returns the lines in which two texts differ, whatever their line endings. Credentials are masked."""
    credentials: dict[bytes, int] = {}
    old, new = _lines_of(before, credentials), _lines_of(after, credentials)
    if old == new:
        is_same = before == after
        return ChangedLines(note=None if is_same else "Only line endings or a byte order mark differ.")
    start = common_prefix_length(old, new)
    end = max(common_prefix_length(reversed(old[start:]), reversed(new[start:])) - _CONTEXT_LINES, 0)
    start = max(start - _CONTEXT_LINES, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    is_aligned = len(old) * len(new) <= _MAX_ALIGNED_LINES**2
    lines, left_out = _within(_aligned(old, new, start) if is_aligned else _unaligned(old, new), max_lines, max_chars)
    notes = []
    if not is_aligned:
        notes.append("The changes are far apart, so lines that only moved are not shown, nor are unchanged ones.")
    if left_out:
        notes.append(f"It is too long to show whole. Changed lines that are cut or left out: {left_out:,}.")
    return ChangedLines(lines=lines, note=" ".join(notes) or None)
