"""The `audit` command, which checks a team's whole log. It exits 0 for a true record, whatever the verdicts in it."""

from base64 import b64encode
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evalledger._backend.connection import current_home, open_backend
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.bundles import checked_lines
from evalledger._cli.formatting import counted, labelled, short_id
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line

app = CommandSet()


def _by_reason(unchecked_tables: dict[str, str]) -> list[str]:
    """Returns a line for each reason, with the tables that it is for."""
    tables = defaultdict[str, list[str]](list)
    for table, reason in unchecked_tables.items():
        tables[reason].append(table)
    return [f"{', '.join(names)}: {reason}" for reason, names in tables.items()]


@app.command("audit")
def audit_log(
    folder: Annotated[
        Path | None, Argument(metavar="EXPORT", help="A folder that `export --log` wrote. By default, the ledger.")
    ] = None,
    trust: Annotated[
        Path | None, Option(metavar="FILE", help="Also check that the log continues from this trust file.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Accept the log as it is now, after a deliberate restore.")] = False,
) -> Outcome:
    """Replay the whole log, and check that nobody has rewritten it or what follows from it."""
    from evalledger._audit.auditor import audit, damage_as_finding, ledger_source
    from evalledger._audit.sources import ExportSource

    home = current_home()
    home.create()
    with damage_as_finding(), ExitStack() as stack:
        if folder:
            result = audit(home, ExportSource(folder), trust, reset)
        else:
            backend = stack.enter_context(open_backend(as_found=True))
            result = audit(home, ledger_source(home, backend.api, backend.team), trust, reset)
    checkpoint = result.checkpoint
    earlier_size = max((seen.checkpoint.size for seen in result.earlier if seen.checkpoint), default=None)
    checked = [
        f"the signatures, keys, chains and lifecycles of {checkpoint.size:,} events",
        f"{counted(result.decisions, 'verdict')}, recomputed",
        "that the events give the root of the signed checkpoint",
    ]
    not_checked = []
    if earlier_size:
        checked.append(f"that the log continues the one seen before, at {earlier_size:,} events")
    else:
        not_checked.append("that the log was not rewritten before now: no earlier checkpoint of it is known here")
    if result.changing_runs is None:
        not_checked.append("the ledger's tables, which an export does not have")
    else:
        checked.append("that the stored principals, roles, tokens, keys, gates, proposals and funds match the log")
        checked.append("that the runs, rows, labels, grading passes, costs and every other projection match the log")
    if result.changing_runs:
        not_checked.append(f"the listing of {counted(result.changing_runs, 'run')} that kept changing during the audit")
    data = {
        "team": result.team,
        "origin": checkpoint.origin,
        "logSize": checkpoint.size,
        "root": b64encode(checkpoint.root).decode(),
        "earlierSize": earlier_size,
        "runs": result.runs,
        "decisions": result.decisions,
        "tainted": result.tainted,
        "checked": checked,
        "notChecked": not_checked,
        "tablesNotChecked": result.unchecked_tables,
    }
    lines: list[Line] = [
        [
            ("AUDITED", "bold green"),
            f"  {counted(result.runs, 'run')} of team {result.team}, in log {checkpoint.origin}",
        ],
        *checked_lines(checked, [*not_checked, *_by_reason(result.unchecked_tables)]),
        *(labelled("tainted", "red", f"      run {short_id(run)}") for run in result.tainted),
        "",
        f"The next audit will check that the log continues from here. That is saved in {result.saved_to}",
    ]
    return Outcome(data, lines)
