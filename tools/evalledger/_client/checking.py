"""Checks whether a suite's folder, exactly as it is now, may ship."""

from contextlib import suppress
from functools import partial

from evalledger_host.workflows.env_names import env_problems
from evalledger_host.workflows.resolution import PackedWorkflow
from evalledger_kernel.governance.commits import commit_refusal
from evalledger_kernel.governance.release import as_refusal
from evalledger_kernel.paging import all_items
from evalledger_kernel.workflow import differences
from evalledger_schemas.errors import NotAuthorisedError
from evalledger_schemas.operations.public import Api
from evalledger_schemas.releases import Release


def _last_tested(api: Api, name: str) -> str | None:
    """Returns the workflow version of the newest executed run of this name. An import may have any name."""
    runs = all_items(api.runs.page, name=name)
    return next((run.workflow for run in runs if run.name == name and run.origin == "executed"), None)


def _differences(api: Api, resolved: PackedWorkflow, release: Release) -> list[str]:
    """Names what the folder has that was not tested. Without content permission, no file can be named."""
    pinned = resolved.pinned
    found: list[str] = []
    tested = release.workflow or _last_tested(api, resolved.workflow.name)
    with suppress(NotAuthorisedError):
        found += differences(api.runs.workflow(tested), pinned.version) if tested else ()
    if pinned.version.policy.name == release.gate and release.policy not in (None, pinned.policy):
        source = resolved.policy_source
        found.append(f"{source.path.name if source else 'the default policy'} is not the policy that decided it")
    return found


def check_folder(api: Api, resolved: PackedWorkflow, gate: str, rollback: bool, commit: str | None = None) -> Release:
    """Asks whether the folder's subject may ship with just this suite and, if it names the gate, this policy.

    With a `commit`, the folder must be that commit's too. Its digests then bear out a run whose source is asserted.
    """
    pinned = resolved.pinned
    policy = pinned.policy if pinned.version.policy.name == gate else None
    ask = partial(api.gates.check, gate, subject=pinned.subject, suite=pinned.suite, policy=policy, rollback=rollback)
    if commit and commit_refusal(resolved.checkout.source, commit):
        doubts = resolved.checkout.doubts or ["another commit is checked out"]
        return as_refusal(ask(), "folder_not_commit").model_copy(update={"differences": doubts})
    release = ask(commit=commit)
    if not release.allowed:
        return release.model_copy(update={"differences": _differences(api, resolved, release)})
    # A .env file is never packed, so no digest shows that one has been added or edited since the run.
    if untested := env_problems(resolved):
        return as_refusal(release, "suite_differs").model_copy(update={"differences": list(map(str, untested))})
    return release
