"""`export` and `publish`. They decide no gate, so they exit 0 whatever the verdict."""

from pathlib import Path
from shlex import quote

from evalledger._audit import sources
from evalledger._audit.audit import as_finding
from evalledger._backend.connect import open_api, open_backend
from evalledger._cli.outcome import Outcome
from evalledger._cli.words import SHORT_ID
from evalledger._client import archives
from evalledger._local.home import Home
from evalledger_host.recording.bundle import write_folder
from evalledger_kernel.errors import BadInputError


def export_run(reference: str, out: Path | None) -> Outcome:
    with open_backend(Home.from_environment()) as backend:
        run = backend.api.runs.get(reference).run_id
        with write_folder(out := out or Path(f"bundle-{run[:SHORT_ID]}")) as draft:
            archives.export(backend.api, run, draft, proofs=True)
            backend.remember_keys()
    said = f"Wrote run {run[:SHORT_ID]} to {out}, with a checkpoint and proofs."
    return Outcome({"runId": run, "bundle": str(out)}, [said, "", f"Next: evalledger verify {quote(str(out))}"])


def export_log(reference: str | None, out: Path | None) -> Outcome:
    if reference:
        raise BadInputError("usage", "give a run or --log, not both")
    with as_finding(), open_backend(Home.from_environment(), as_found=True) as backend:
        source = sources.LedgerSource(backend.api, backend.team)
        size = source.checkpoint.size
        with write_folder(out := out or Path(f"log-{backend.team}-{size}")) as draft:
            sources.export_log(source, draft)
    said = f"Wrote the {size:,} events of team {backend.team} to {out}."
    return Outcome({"logSize": size, "folder": str(out)}, [said, "", f"Next: evalledger audit {quote(str(out))}"])


def publish(bundle: Path) -> Outcome:
    with open_api(writing=True) as api:
        accepted = archives.publish(api, bundle)
    run = accepted.run_id[:SHORT_ID]
    said = f"Run {run} was already in the ledger." if accepted.repeated else f"Published run {run}."
    return Outcome(accepted.model_dump(), [said, "", f"Next: evalledger show {run}"])
