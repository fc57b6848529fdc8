"""Says who signed the bundles that a command read, and under which keys they were verified."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Argument

from evalledger._backend.connection import OpenedRuns
from evalledger._cli.formatting import labelled
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line

RunOrBundle = Annotated[
    str, Argument(metavar="RUN|BUNDLE", help="A run's id, a unique prefix of it, `latest`, or the path of a bundle.")
]


def bundles_data(opened: OpenedRuns) -> dict[str, Any]:
    """Returns what --json adds for runs that were read from bundles. It is empty for a ledger's runs."""
    if opened.bundles is None:
        return {}
    described = [
        {
            "path": str(run.bundle.path),
            "runId": run.run,
            "signers": run.signers,
            "trusted": run.bundle.trust.source,
            "notChecked": run.bundle.verified.not_checked,
        }
        for run in opened.bundles.own.values()
    ]
    return {"bundles": described}


def with_signers(outcome: Outcome, opened: OpenedRuns) -> Outcome:
    """Returns the outcome with who signed each bundle. That of a ledger's runs is left as it is."""
    if opened.bundles is None:
        return outcome
    lines: list[Line] = [*outcome.lines, ""]
    for run in opened.bundles.own.values():
        bundle = run.bundle
        lines.append(f"  verified {bundle.path}, signed by {' and '.join(run.signers)}, trusting {bundle.trust.source}")
        if unconfirmed := bundle.verified.unconfirmed_rows:
            words = f"  its rows against the native result: {unconfirmed.message}"
            lines.append(labelled("not checked", "yellow", words))
    return replace(outcome, data=outcome.data | bundles_data(opened), lines=lines)
