"""Formats the answers of `check` and `promote`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evalledger._cli.bundle_output import with_signers
from evalledger._cli.formatting import INDENT, counted, labelled, quarantine_line, short_id
from evalledger._cli.outcome import Exit, Outcome
from evalledger._cli.terminal import Line, clip

if TYPE_CHECKING:
    from evalledger._backend.bundles.bundled_run import BundledRun
    from evalledger._backend.connection import OpenedRuns
    from evalledger_schemas.releases import Release, Tries

_SHOWN_DIFFERENCES = 20
_CHECK_HEADLINES = ("MAY SHIP", "MAY NOT SHIP")
_NOT_SHOWN_BY_A_BUNDLE = [
    "decisions, labels and revocations that came after the bundle was written",
    "other runs of the same subject or commit, which may have failed",
    "governance: whether a team approved this policy, suite and baseline",
]


def _tries_words(tries: Tries) -> str:
    runs = counted(tries.runs, "run")
    return f"{runs} and {counted(tries.passes, 'regrade')}" if tries.passes else runs


def _release_exit(release: Release) -> Exit:
    if release.allowed:
        return Exit.DONE
    if release.refusal == "not_passed" and release.verdict and release.verdict.verdict == "fail":
        return Exit.GATE_FAILED
    return Exit.GATE_INCONCLUSIVE


def _release_lines(
    release: Release, headlines: tuple[str, str], gate: str, more: Mapping[str, str | None]
) -> list[Line]:
    """Returns the answer under one of its `headlines`, for allowed and for refused, with its facts and `more`."""
    headline = (headlines[0], "bold green") if release.allowed else (headlines[1], "bold red")
    lines: list[Line] = [[headline, f"  {release.message}"], *map(quarantine_line, release.quarantined)]
    for difference in release.differences[:_SHOWN_DIFFERENCES]:
        lines.append(labelled("differs", "yellow", f"  {clip(difference, 200)}"))
    if len(release.differences) > _SHOWN_DIFFERENCES:
        lines.append(f"{INDENT}... and {len(release.differences) - _SHOWN_DIFFERENCES:,} more; --json lists them")
    facts = {
        "gate": gate,
        "subject": release.subject or "not identified separately from the suite",
        "suite": release.suite,
        "policy": release.policy,
        "run": release.run_id and short_id(release.run_id),
        **more,
    }
    return [*lines, "", *(f"  {name:<9}{value}" for name, value in facts.items() if value)]


def _ledger_outcome(release: Release, headlines: tuple[str, str], commit: str | None = None) -> Outcome:
    governance = "governed" if release.governed else "not governed, so any decision under this name counts"
    tries = (
        f"{_tries_words(release.subject_tries)} of this subject; "
        f"{_tries_words(release.gate_tries)} of this suite since the last promotion"
    )
    lines = _release_lines(release, headlines, f"{release.gate} ({governance})", {"commit": commit, "tries": tries})
    return Outcome(release.model_dump(), lines, _release_exit(release))


def promotion_outcome(release: Release) -> Outcome:
    return _ledger_outcome(release, ("PROMOTED", "NOT PROMOTED"))


def ledger_check_outcome(release: Release, commit: str | None) -> Outcome:
    outcome = _ledger_outcome(release, _CHECK_HEADLINES, commit)
    return replace(outcome, data=outcome.data | {"commit": commit})


def _run_data(run: BundledRun) -> dict[str, Any]:
    source = run.view.source
    return {"runId": run.run, "source": source.model_dump() if source else None, "signers": run.signers}


def bundle_check_outcome(release: Release, commit: str | None, opened: OpenedRuns) -> Outcome:
    """Returns the answer for a bundle, with the baseline that its verdict was against, and what it cannot show."""
    from evalledger._cli.source_output import source_words

    assert opened.bundles
    run = opened.bundles.own_run(opened.runs[0])
    stream = release.standing.decision if release.standing else None
    decided = next((one for one in run.decisions if one.stream == stream), None)
    baseline = run.baseline(decided.baseline) if decided and decided.baseline else None
    more = {"commit": source_words(run.view.source), "baseline": "none" if decided else None}
    if baseline:
        made = f"run {short_id(baseline.run)}, of commit {source_words(baseline.view.source)}"
        more["baseline"] = f"{made}, signed by {' and '.join(baseline.signers)}"
    lines = _release_lines(release, _CHECK_HEADLINES, release.gate + (" (governed)" if release.governed else ""), more)
    lines += ["", *(labelled("not shown", "yellow", f"  {what}") for what in _NOT_SHOWN_BY_A_BUNDLE)]
    unknown = dict.fromkeys(("standing", "subjectTries", "gateTries")) | {"governed": release.governed or None}
    data = (
        release.model_dump()
        | unknown
        | {
            "commit": commit,
            "source": _run_data(run)["source"],
            "baseline": _run_data(baseline) if baseline else None,
            "notShown": _NOT_SHOWN_BY_A_BUNDLE,
        }
    )
    return with_signers(Outcome(data, lines, _release_exit(release)), opened)
