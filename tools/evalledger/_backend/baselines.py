"""Resolves `--baseline`, which names a run of the ledger or a bundle. A bundle is verified before it is used."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evalledger._backend.connection import names_a_bundle
from evalledger._client import archives
from evalledger._local.verification import open_with_trust
from evalledger._verify.bundle import OpenBundle
from evalledger_kernel.events.work import PASSES, PassState
from evalledger_kernel.replay import streams_to_read
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError
from evalledger_schemas.events import StreamHead
from evalledger_schemas.operations.public import Api


@contextmanager
def open_baseline(baseline: str | None, keys: Sequence[Path], trust: Path | None) -> Iterator[OpenBundle | None]:
    """Yields the verified bundle that `baseline` names, or None if it names a run or nothing."""
    if baseline is None or not names_a_bundle(baseline):
        if baseline is not None and (keys or trust):
            raise BadInputError("usage", f"--key and --trust are for a bundle, and the baseline {baseline} is a run")
        yield None
        return
    with open_with_trust(Path(baseline), keys, trust, role="the baseline") as bundle:
        yield bundle


def baseline_heads(bundle: OpenBundle, run: str, workflow: PinnedWorkflow) -> list[StreamHead]:
    """Returns the heads of those of a baseline bundle's streams that the decision of `run` reads.

    The baseline's own baseline is not among them, so bundles do not grow along a chain of comparisons.
    """
    facts = bundle.verified.facts
    selected = bundle.history.runs[facts.run].selected
    grading_pass = bundle.history.state(PASSES + selected, PassState) if selected else None
    closed = selected if grading_pass and grading_pass.closed else None
    streams = streams_to_read(run, facts.opened.suite, workflow.version.policy, facts.run, None, lambda _: closed)
    return [head for stream in streams if (head := bundle.head(stream))]


def publish_baseline(api: Api, bundle: OpenBundle, tell: Callable[[str], None]) -> str:
    """Adds a baseline's bundle to the ledger, unless it has the run, and returns the run's id.

    A ledger admits only a decision that it can recompute from its own log.
    """
    try:
        accepted = archives.publish_folder(api, bundle.folder)
    except UnavailableError:
        raise
    except LedgerError as error:
        raise type(error)(
            error.code,
            f"a ledger compares only runs that it holds, and it refused the baseline {bundle.path}: {error.message}; "
            "to compare without a ledger, use `run` or `import` with --bundle-only",
        ) from None
    if not accepted.repeated:
        tell(f"Published the baseline, run {accepted.run_id}, to the ledger")
    return accepted.run_id


def sealed_run(api: Api, baseline: str) -> str:
    """Returns the full id of the ledger's run that is named as a baseline, once it is known to have finished."""
    view = api.runs.get(baseline)
    if not view.sealed:
        raise BadInputError("not_sealed", f"the baseline, run {view.run_id}, has not finished")
    return view.run_id


def ledger_baseline(
    api: Api, baseline: str | None, keys: Sequence[Path], trust: Path | None, tell: Callable[[str], None]
) -> str | None:
    """Returns the full id of a baseline in the ledger. A bundle is verified, and then published."""
    with open_baseline(baseline, keys, trust) as bundle:
        if bundle:
            return publish_baseline(api, bundle, tell)
    return None if baseline is None else sealed_run(api, baseline)
