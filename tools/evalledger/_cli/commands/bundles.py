"""Commands for bundles, which each hold one run's signed record: `verify`, `export` and `publish`.

They decide no gate, so they exit 0 for a true record whatever its verdict.
"""

from collections.abc import Sequence
from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Argument, Option

from evalledger._backend.connection import open_api, open_backend
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import labelled, next_step, short_id
from evalledger._cli.options import RUN_HELP, Key, Trust
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line
from evalledger_schemas.errors import BadInputError

app = CommandSet()

Bundle = Annotated[
    Path, Argument(metavar="BUNDLE", help="A folder or a .zip file that `export`, or a run's --out, wrote.")
]


def checked_lines(checked: Sequence[str], not_checked: Sequence[str]) -> list[Line]:
    """Lists what a verification or an audit checked, and what it could not."""
    return [
        *(f"  checked      {what}" for what in checked),
        *(labelled("not checked", "yellow", f"  {what}") for what in not_checked),
    ]


@app.command("verify")
def verify(
    bundle: Bundle,
    keys: Key = None,
    trust: Trust = None,
) -> Outcome:
    """Check a run's bundle offline, and recompute its verdict.

    Without --key or --trust, it trusts this machine's own host key, and the keys that its ledger had when it was last
    used. It changes nothing.
    """
    from evalledger._cli.pass_output import decision_line, pass_lines
    from evalledger._cli.run_output import view_data, view_lines
    from evalledger._local.verification import verify_with_trust

    verified = verify_with_trust(bundle, keys or [], trust)
    view = verified.facts.view(verified.facts.total_cost)
    lines: list[Line] = [
        [("VERIFIED", "bold green"), f"  {bundle} is unchanged since host {view.host} signed it"],
        *checked_lines(verified.checked, verified.not_checked),
        "",
        *view_lines(view, verified.policy, reference=str(bundle)),
    ]
    for grading_pass in verified.passes:
        lines += ["", *pass_lines(grading_pass)]
    if verified.decisions:
        lines += map(decision_line, [verified.own_decision, *verified.decisions])
    data = view_data(view, verified.policy) | {
        "events": verified.events,
        "checked": verified.checked,
        "notChecked": verified.not_checked,
        "logSize": verified.log_size,
        "passes": [grading_pass.model_dump() for grading_pass in verified.passes],
        "ownDecision": verified.own_decision.model_dump(),
        "decisions": [decision.model_dump() for decision in verified.decisions],
    }
    return Outcome(data, lines)


def _export_run(run: str, out: Path | None) -> Outcome:
    from evalledger._client import archives
    from evalledger_host.recording.bundle import bundle_draft

    with open_backend() as backend:
        run = backend.api.runs.get(run).run_id
        out = out or Path(f"bundle-{short_id(run)}")
        with bundle_draft(out) as draft:
            archives.export(backend.api, run, draft, proofs=True)
            backend.remember_keys()
    sentence = f"Wrote run {short_id(run)} to {out}, with proofs that it is in the team's log."
    return Outcome({"runId": run, "bundle": str(out)}, [sentence, *next_step(f"verify {quote(str(out))}")])


def _export_log(out: Path | None) -> Outcome:
    from evalledger._audit import sources
    from evalledger._audit.auditor import damage_as_finding
    from evalledger_host.recording.bundle import write_folder

    with damage_as_finding(), open_backend(as_found=True) as backend:
        source = sources.LedgerSource(backend.api, backend.team)
        size = source.checkpoint.size
        out = out or Path(f"log-{backend.team}-{size}")
        with write_folder(out) as draft:
            sources.export_log(source, draft)
    sentence = f"Wrote the {size:,} events of team {backend.team} to {out}."
    return Outcome({"logSize": size, "folder": str(out)}, [sentence, *next_step(f"audit {quote(str(out))}")])


@app.command("export")
def export(
    run: Annotated[str | None, Argument(metavar="RUN", help=f"{RUN_HELP} By default, the latest.")] = None,
    log: Annotated[bool, Option("--log", help="Write the team's whole log, without content, for `audit`.")] = False,
    out: Annotated[
        Path | None, Option(metavar="PATH", help="The new folder to write or, for a bundle, a .zip file.")
    ] = None,
) -> Outcome:
    """Write a run's bundle to a folder or a .zip file, or the team's whole log to a folder."""
    if log and run:
        raise BadInputError("usage", "give a run or --log, not both")
    if log and out and out.suffix.lower() == ".zip":
        raise BadInputError("usage", "a log is exported as a folder; give an --out that does not end in .zip")
    return _export_log(out) if log else _export_run(run or "latest", out)


@app.command("publish")
def publish(bundle: Bundle) -> Outcome:
    """Add a finished run's bundle to the ledger.

    The key that signed it must be enrolled.
    """
    from evalledger._client import archives

    with open_api(writing=True) as api:
        accepted = archives.publish(api, bundle)
    run = short_id(accepted.run_id)
    sentence = f"Run {run} was already in the ledger." if accepted.repeated else f"Published run {run}."
    return Outcome(accepted.model_dump(), [sentence, *next_step(f"show {run}")])
