"""Commands that follow cases across runs: `history` and `flaky`. They decide no gate, so they exit 0."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import fetch_first, open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import STYLES, counted, next_step, short_id, table, to_minute
from evalledger._cli.options import Limit
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import clip

if TYPE_CHECKING:
    from evalledger_schemas.operations.cases import CaseTrial, FlakyCase, RowReference, RunsLookedAt
    from evalledger_schemas.operations.public import Api

app = CommandSet()

Case = Annotated[str, Argument(metavar="CASE", help="A case's name or key. An unnamed case goes by its input.")]
RunName = Annotated[str | None, Option("--name", metavar="NAME", help="Only the runs that have this name.")]
RunCount = Annotated[int, Option("--runs", metavar="N", min=1, max=1_000, help="Look at this many of the newest runs.")]


def _trials(api: Api, case: str, name: str | None, count: int) -> list[CaseTrial]:
    """Returns a case's newest trials. Only its key is sent, since a name is content and a URL may be logged."""
    from evalledger_kernel.rows import key_of_reference

    if found := fetch_first(count, api.cases.history, key_of_reference(case), name=name):
        return found

    from evalledger_host.results.common.rows import key_of_input

    return fetch_first(count, api.cases.history, key_of_input(case), name=name)


def _commit_words(trial: CaseTrial) -> str:
    source = trial.source
    if not (source and source.commit):
        return "-"
    return source.commit[:8] + {False: "", True: "+changes", None: "?"}[source.dirty]


def _variant_words(trial: CaseTrial, has_variants: bool) -> str:
    if trial.names:
        return clip(trial.names.variant, 40) or "-"
    return short_id(trial.row.variant) if has_variants else "-"


def _scores_words(trial: CaseTrial) -> str:
    names = trial.names.score_names if trial.names else {}
    scores = {names.get(key, key): score.value for key, score in trial.row.scores.items()}
    scores |= {score.name: score.value for score in trial.graded}
    return ", ".join(f"{name} = {value}" if value else f"{name} has no value" for name, value in scores.items())


def _trial_cells(trial: CaseTrial, has_variants: bool) -> tuple[str, ...]:
    marks = {"run erased": trial.erased, "cached": trial.row.cached, f"trial {trial.row.trial}": trial.row.trial > 1}
    return (
        short_id(trial.run_id),
        to_minute(trial.started_at),
        _commit_words(trial),
        "tainted" if trial.tainted else trial.outcome,
        str(trial.row.index),
        clip(trial.run_name, 30),
        _variant_words(trial, has_variants),
        " ".join(filter(None, [clip(_scores_words(trial), 160), *(f"({mark})" for mark in marks if marks[mark])])),
    )


@app.command("history")
def history(case: Case, name: RunName = None, limit: Limit = 50) -> Outcome:
    """Show how one case came out in each run, newest first."""
    from evalledger_schemas.errors import BadInputError

    with open_api() as api:
        found = _trials(api, case, name, limit + 1)
    if not found:
        runs = f"no run named `{clip(name, 80)}`" if name else "no run"
        advice = "give its whole name, in the same letter case, or the `case` key that `show RUN --all --json` prints"
        raise BadInputError("case_not_found", f"{runs} has a case `{clip(case, 80)}`; {advice}")
    trials = found[:limit]
    more = len(found) > limit
    has_variants = len({trial.row.variant for trial in trials}) > 1
    headings = ("RUN", "STARTED (UTC)", "COMMIT", "OUTCOME", "ROW", "NAME", "VARIANT", "SCORES")
    lines = table(headings, [_trial_cells(trial, has_variants) for trial in trials], STYLES)
    if more:
        lines.append("... and older ones; raise --limit to see them")
    data = {"case": trials[0].row.case, "trials": [trial.model_dump() for trial in trials], "more": more}
    return Outcome(data, [*lines, *next_step("show RUN --all")])


def _row_words(row: RowReference) -> str:
    return f"{short_id(row.run_id)} row {row.row}"


def _flaky_cells(case: FlakyCase) -> tuple[str, ...]:
    return (
        str(case.passed),
        str(case.failed),
        _row_words(case.last_passed),
        _row_words(case.last_failed),
        clip(case.run_name, 30),
        (clip(case.names.variant, 40) or "-") if case.names else short_id(case.variant),
        clip(case.names.label, 80) if case.names else case.case,
    )


def _coverage_lines(runs: RunsLookedAt) -> list[str]:
    """Says which runs could show a flaky case, so that an empty list is not taken for a steady suite."""
    own_trials = "only trials within one run were compared"
    counts = (
        (runs.repeated, "had the same subject and suite as another"),
        (runs.single, f"had a subject or suite that no other had, so {own_trials}"),
        (runs.unpinned, f"cannot show that nothing changed (an import, or no pinned subject), so {own_trials}"),
        (runs.tainted, "had an event of a revoked key, and did not count"),
    )
    lines = [f"{counted(count, 'run')} {words}." for count, words in counts if count]
    if runs.has_older:
        lines.append("Older runs were not looked at; give --name, or raise --runs.")
    return lines


def _history_command(case: FlakyCase) -> str:
    from evalledger_kernel.rows import key_of_name

    label = case.names.label if case.names else ""
    is_its_name = key_of_name(label) == case.case and label.isprintable() and not label.startswith("-")
    return f"history {shlex.quote(label) if is_its_name else case.case}"


@app.command("flaky")
def flaky(name: RunName = None, runs: RunCount = 100, limit: Limit = 50) -> Outcome:
    """List the cases that both passed and failed while the subject and the suite stayed the same."""
    from evalledger_schemas.api import MAX_PAGE_ITEMS
    from evalledger_schemas.errors import BadInputError

    with open_api() as api:
        page = api.cases.flaky(name=name, runs=runs, limit=min(limit, MAX_PAGE_ITEMS))
        cases = list(page.items)
        while page.next and len(cases) < limit:
            count = min(limit - len(cases), MAX_PAGE_ITEMS)
            page = api.cases.flaky(name=name, runs=runs, limit=count, cursor=page.next)
            cases += page.items
    data = {"cases": [case.model_dump() for case in cases], "runs": page.runs.model_dump(), "more": bool(page.next)}
    coverage = _coverage_lines(page.runs)
    if not coverage and name:
        message = f"no run is named `{clip(name, 80)}`; give a whole name, as `evalledger runs` lists it"
        raise BadInputError("run_not_found", message)
    if not coverage:
        return Outcome(data, ["No runs yet. Next: evalledger run DIR, or evalledger import FILE"])
    if not cases:
        return Outcome(data, ["No flaky case was found.", *coverage])
    headings = ("PASSED", "FAILED", "LAST PASSED", "LAST FAILED", "NAME", "VARIANT", "CASE")
    lines = table(headings, [_flaky_cells(case) for case in cases])
    if page.next:
        lines.append("... and more; raise --limit to see them")
    return Outcome(data, [*lines, "", *coverage, *next_step(_history_command(cases[0]))])
