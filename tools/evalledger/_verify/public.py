"""`evalledger.verify`."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from evalledger._local.home import Home
from evalledger._verify import trust as trusting
from evalledger._verify.bundle import Verified, verify_bundle
from evalledger._verify.folder import require_bundle
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.views import RunView

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Verification:
    """A true record, of any verdict: read `run.gate.verdict`. `log_size` is None unless a trusted log holds it.

    `decisions` are those that came after the run's own, oldest first.
    """

    run: RunView
    events: int
    checked: list[str]
    not_checked: list[str]
    log_size: int | None
    decisions: Sequence[DecisionView] = ()


def check(bundle: Path, keys: Sequence[Path], trust_file: Path | None) -> Verified:
    require_bundle(bundle)
    if keys and trust_file:
        raise BadInputError("usage", "give --key or --trust, not both")
    if keys or trust_file:
        chosen = trusting.of_file(trust_file) if trust_file else trusting.of_keys(keys)
        return verify_bundle(bundle, lambda team: chosen)
    return verify_bundle(bundle, lambda team: trusting.of_home(Home.from_environment(), team))


def verify(bundle: AnyPath, *, keys: Sequence[AnyPath] = (), trust: AnyPath | None = None) -> Verification:
    """Checks a bundle offline, as the command does. Raises `VerificationError` at the first bad event or file."""
    found = check(Path(bundle), list(map(Path, keys)), None if trust is None else Path(trust))
    view = found.facts.view(found.facts.total_cost)
    return Verification(view, found.events, found.checked, found.not_checked, found.log_size, found.decisions)
