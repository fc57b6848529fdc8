"""Writes a report as a pull request's comment.

Users' text goes only in code spans, where nothing is markup, a link, a mention or a reference, and never starts a line,
where it could be a GitLab quick action or a workflow command.
"""

import re
from collections.abc import Iterable, Sequence

from evalledger_api.reports.report import CaseList, NamedCase, Report, capitalised, plain

_NAME_CHARS = 160
_VALUE_CHARS = 300
_SENTENCE_CHARS = 1_200
# Each section's share, in bytes, of the 65,536 characters that GitHub allows a comment. The rest is for headings.
_SUMMARY_BYTES = 2_000
_REASONS_BYTES = 14_000
_CHANGES_BYTES = 9_000
_STEPS_BYTES = 4_000
_OTHERS_BYTES = 4_000
_FACTS_BYTES = 4_000
_PARTS_BYTES = 6_000
_QUARANTINE_BYTES = 20_000

_WORDS = re.compile(r"(?:`[^`]*`|\S)+")
_PUNCTUATED = re.compile(r"(\(?)(.+?)([).,;:]*)")
# An ordinary word or a number. Seven hex digits would link to a commit.
_INERT = re.compile(r"(?![0-9a-fA-F]{7})(?:[A-Za-z]+(?:['-][a-z]+)*|[+-]?[0-9]+(?:[.,][0-9]+)*%?)")
# The form of command that CI runners obey anywhere in a printed line.
_LOG_COMMAND = re.compile(r"##(?=(?:vso)?\[)", re.IGNORECASE)


def _code(text: str, limit: int = _NAME_CHARS) -> str:
    text = _LOG_COMMAND.sub("## ", plain(text, limit)).replace("`", "'").strip()
    return f"`{text}`" if text else ""


def _word(word: str) -> str:
    parts = _PUNCTUATED.fullmatch(word)
    assert parts
    before, text, after = parts.groups()
    return before + (text if _INERT.fullmatch(text) else _code(text.strip("`"), _SENTENCE_CHARS)) + after


def _prose(sentence: str) -> str:
    """Writes a sentence that may hold users' text anywhere. All but its ordinary words and numbers go in code spans."""
    return " ".join(map(_word, _WORDS.findall(plain(capitalised(sentence), _SENTENCE_CHARS))))


def _table_row(*cells: str) -> str:
    # A backslash would undo the escape of a bar that follows it.
    return "| " + " | ".join(cell.replace("\\", "\u29f5").replace("|", "\\|") for cell in cells) + " |"


def _within(budget: int, blocks: Iterable[str], total: int, prefix: str = "\n") -> list[str]:
    """Returns the first blocks that fit in `budget` bytes, and then how many of the `total` are left out."""
    kept = []
    for block in blocks:
        budget -= len(block.encode()) + 1
        if budget < 0:
            break
        kept.append(block)
    return kept if len(kept) == total else [*kept, f"{prefix}And {total - len(kept):,} more."]


def _bullets(budget: int, sentences: Sequence[str]) -> list[str]:
    return _within(budget, (f"- {_prose(sentence)}." for sentence in sentences), len(sentences), "- ")


def _case_line(case: NamedCase, indent: str) -> str:
    variant = f" in {_code(case.variant, 80)}" if case.variant else ""
    scores = f": {_code(case.scores)}" if case.scores else ""
    return f"{indent}- **{_code(case.name)}** {case.state}{variant}{scores}"


def _case_lines(budget: int, listed: CaseList, indent: str = "") -> list[str]:
    return _within(budget, (_case_line(case, indent) for case in listed.cases), listed.total, f"{indent}- ")


def _reasons(reasons: Sequence[CaseList]) -> list[str]:
    """Lists the reasons, each over its cases. The cases share half of the room, so that they crowd no reason out."""
    share = _REASONS_BYTES // 2 // max(1, sum(1 for one in reasons if one.total))
    blocks = ("\n".join([f"- {_prose(one.sentence)}.", *_case_lines(share, one, "  ")]) for one in reasons)
    return _within(_REASONS_BYTES, blocks, len(reasons), "- ")


def _quarantine(report: Report) -> list[str]:
    """Writes the table of quarantined cases. The more there are, the shorter their reasons, so that each is named."""
    reason_chars = max(20, _QUARANTINE_BYTES // 3 // len(report.quarantine))
    rows = (
        _table_row(
            _code(note.case),
            f"{note.expires or ''}{' (expired, so it counts)' if note.expired else ''}",
            _code(note.reason or "", reason_chars),
        )
        for note in report.quarantine
    )
    return ["| Case | Last day | Reason |", "|---|---|---|", *_within(_QUARANTINE_BYTES, rows, len(report.quarantine))]


def _details(report: Report) -> list[str]:
    facts = (_table_row(name, _code(value, _VALUE_CHARS)) for name, value in report.facts.items())
    parts = (_table_row(_code(name), _code(value, _VALUE_CHARS)) for name, value in report.parts)
    lines = ["| | |", "|---|---|", *_within(_FACTS_BYTES, facts, len(report.facts))]
    if report.parts:
        lines += ["", "| Totals | |", "|---|---|", *_within(_PARTS_BYTES, parts, len(report.parts))]
    return lines


def _folded(summary: str, lines: list[str]) -> list[str]:
    return [f"<details><summary>{summary}</summary>", "", *lines, "", "</details>"]


def write_markdown(report: Report) -> str:
    lead = report.lead
    summary = (f"{_prose(sentence)}." for sentence in lead.summary)
    sections = [
        [f"### {report.verdict.upper()}: {_code(report.title)}"],
        _reasons(lead.reasons),
        [" ".join(_within(_SUMMARY_BYTES, summary, len(lead.summary), ""))],
    ]
    for changed in lead.changes:
        sections += [[f"#### {_prose(changed.sentence)}"], _case_lines(_CHANGES_BYTES // len(lead.changes), changed)]
    others = _case_lines(_OTHERS_BYTES, lead.others) if lead.others else []
    names_no_case = not any(one.total for one in (*lead.reasons, *lead.changes))
    if lead.others and others and names_no_case and report.verdict != "pass":
        sections += [[f"#### {lead.others.sentence}"], others]
        others = []
    if lead.steps:
        sections += [["#### What to do"], _bullets(_STEPS_BYTES, lead.steps)]
    if lead.others and others:
        sections.append(_folded(lead.others.sentence, others))
    if report.quarantine:
        sections.append(_folded(f"Quarantined cases ({len(report.quarantine):,})", _quarantine(report)))
    sections.append(_folded("Details", _details(report)))
    return "\n\n".join("\n".join(lines) for lines in sections if any(lines)) + "\n"
