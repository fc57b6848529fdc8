"""Commands that write a run's decision to a file for other tools: `report` and `attest`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from evalledger._backend.connection import open_api, open_runs
from evalledger._cli.bundle_output import RunOrBundle, with_signers
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import quarantine_line
from evalledger._cli.options import Csv, Html, Junit, Key, Markdown, Run, Trust, report_files
from evalledger._cli.outcome import Outcome
from evalledger_schemas.errors import BadInputError

app = CommandSet()

Decision = Annotated[str | None, Option(metavar="ID", help="Use this decision instead of the run's latest.")]


@app.command("report")
def report(
    run: RunOrBundle = "latest",
    decision: Decision = None,
    junit: Junit = None,
    markdown: Markdown = None,
    csv: Csv = None,
    html: Html = None,
    keys: Key = None,
    trust: Trust = None,
) -> Outcome:
    """Write a run's report as JUnit XML, Markdown, HTML or CSV."""
    from evalledger._backend import reports

    files = report_files(junit, markdown, csv, html)
    if not files:
        raise BadInputError("usage", "give --junit FILE, --markdown FILE, --html FILE or --csv FILE")
    with open_runs([run], keys, trust) as opened:
        (run,) = opened.runs
        reports.write_report_files(files, lambda kind: opened.api.reports.of_run(run, kind, decision=decision))
    paths: dict[str, str] = {kind: str(path) for kind, path in files.items()}
    return with_signers(Outcome({"runId": run, **paths}, [f"Wrote {path}." for path in files.values()]), opened)


@app.command("attest")
def attest(
    run: Run = "latest",
    decision: Decision = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write it. The public key goes beside it.")] = Path(
        "attestation.json"
    ),
) -> Outcome:
    """Write a run's verdict as a signed in-toto attestation."""
    from evalledger._backend import reports
    from evalledger_host.keyfiles import public_pem

    with open_api() as api:
        attestation = api.attestations.of_run(run, decision=decision)
        quarantined = reports.attested_quarantine(api, attestation)
    try:
        out.write_text(attestation.envelope + "\n", encoding="utf-8")
        key_file = out.with_name(f"{out.stem}.pub.pem")
        key_file.write_bytes(public_pem(attestation.public_key))
    except (PermissionError, IsADirectoryError, FileNotFoundError) as error:
        raise BadInputError("unwritable_file", f"cannot write {out}: {error.strerror}") from None
    predicate = attestation.statement["predicate"]
    may = "may" if predicate["mayShip"] else "may not"
    lines = [
        f"Wrote {out}: the verdict is {predicate['verdict']}, and the subject {may} ship.",
        *map(quarantine_line, quarantined),
        f"  subject  {predicate['subject'] or 'not identified separately from the suite'}",
        f"  suite    {predicate['suite']}",
        f"  signer   {attestation.key_id}, whose public key is in {key_file}",
    ]
    data = {
        "file": str(out),
        "publicKeyFile": str(key_file),
        "keyId": attestation.key_id,
        "statement": attestation.statement,
    }
    return Outcome(data, lines)
