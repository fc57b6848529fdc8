"""The `ci` command, which is all that the GitHub Action and the GitLab template do once evalledger is installed."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from evalledger._backend.connection import current_home
from evalledger._cli.command_set import CommandSet
from evalledger._cli.commands.runs import run_suite
from evalledger._cli.options import Suite
from evalledger._cli.outcome import Exit, Outcome, as_ledger_error
from evalledger._cli.terminal import tell
from evalledger_schemas.errors import BadInputError

app = CommandSet()


@app.command("ci", with_config=True)
def gate_commit(
    suite: Suite = Path(),
    out: Annotated[
        Path, Option(metavar="FOLDER", help="Write the bundle and the reports to this new or empty folder.")
    ] = Path("evalledger-results"),
    branch: Annotated[
        str | None,
        Option(
            metavar="NAME",
            envvar="EVALLEDGER_CI_BRANCH",
            help="Compare with this branch. By default, the pull request's base or the default branch.",
        ),
    ] = None,
    reset: Annotated[
        bool,
        Option("--reset", envvar="EVALLEDGER_CI_RESET", help="On that branch, start a new baseline without comparing."),
    ] = False,
    artifact: Annotated[
        str, Option(metavar="NAME", help="On GitHub, the name under which the job uploads that folder.")
    ] = "evalledger",
) -> Outcome:
    """Gate a commit in GitHub Actions or GitLab CI, with no server.

    It fetches the target branch's last green bundle, runs the suite against it, writes the job's summary, and keeps
    one comment on the pull request up to date.
    """
    from evalledger._ci.baseline import BUNDLE, lacks_only_a_baseline
    from evalledger._ci.job import HTML, JUNIT, MARKDOWN, CiJob, find_service
    from evalledger._ci.readiness import require_ready
    from evalledger_host.scratch import scratch_folder

    service = find_service(os.environ, artifact)
    home = current_home()
    home.create()
    with scratch_folder(home.work) as scratch:
        job = CiJob(service, home, branch or service.target_branch, scratch, tell)
        try:
            if out.exists() and (not out.is_dir() or any(out.iterdir())):
                raise BadInputError("already_exists", f"{out} is not empty; give --out a new folder")
            require_ready(suite, home)
            job.prepare(reset)
            outcome = run_suite(
                suite,
                out=job.results / BUNDLE,
                bundle_only=True,
                baseline=str(job.baseline.bundle) if job.baseline else None,
                keys=list(job.baseline.keys) if job.baseline else None,
                junit=job.results / JUNIT,
                markdown=job.results / MARKDOWN,
                html=job.results / HTML,
            )
        except (Exception, KeyboardInterrupt) as error:
            job.publish_error(as_ledger_error(error))
            raise
        gate = outcome.data["gate"]
        if job.starts_a_baseline and lacks_only_a_baseline(reason["code"] for reason in gate["reasons"]):
            job.start_baseline()
            outcome = replace(outcome, exit=Exit.DONE)
        job.note_changes(outcome.data["policy"], outcome.data["suite"])
        job.publish(gate["verdict"], out)
    lines = [line for line in outcome.lines if str(scratch) not in str(line)]
    lines += [*(f"Note: {notice}" for notice in job.notices), f"Wrote the bundle and the reports to {out}."]
    return Outcome(outcome.data | {"bundle": str(out / BUNDLE), "notices": job.notices}, lines, outcome.exit)
