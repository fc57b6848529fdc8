"""Refuses, before anything is spent, a job whose green would not mean that its commit passed the gate."""

from pathlib import Path

from evalledger._home import Home
from evalledger_host.workflows.checkouts import job_sources
from evalledger_host.workflows.resolution import resolve_workflow
from evalledger_kernel.governance.commits import tested_commit
from evalledger_schemas.errors import BadInputError

_WITH_A_SERVER = "with a server, the job runs `evalledger run --managed` and then `evalledger check`"


def require_ready(suite: Path, home: Home) -> None:
    """Raises unless the suite needs no ledger, and its files are those of the commit that the job is for."""
    if home.server:
        raise BadInputError(
            "usage", f"EVALLEDGER_SERVER is set, but `ci` would not ask that server or its gates; {_WITH_A_SERVER}"
        )
    resolved = resolve_workflow(suite, None, home.private)
    if resolved.workflow.grading:
        raise BadInputError("usage", f"the workflow's `grading` needs a ledger, and `ci` has none; {_WITH_A_SERVER}")
    checkout = resolved.checkout
    if tested_commit(checkout.source) not in {source.commit for source in job_sources()}:
        cause = "; ".join(checkout.doubts) or "another commit is checked out"
        raise BadInputError(
            "not_the_commit",
            f"the suite's files are not known to be those of the job's commit: {cause}. Check that commit out with "
            "git, and have git ignore what earlier steps write. To test other files, use `run --bundle-only`",
        )
