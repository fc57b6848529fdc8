"""`verify`. It exits 0 for a true record of any verdict, and creates nothing."""

from collections.abc import Sequence
from pathlib import Path

from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.run_output import labelled, view_data, view_lines
from evalledger._local.home import Home
from evalledger._verify import trust
from evalledger._verify.bundle import verify_bundle
from evalledger._verify.folder import require_bundle
from evalledger_kernel.errors import BadInputError


def _trust(keys: Sequence[Path], trust_file: Path | None) -> trust.Trust:
    if keys and trust_file:
        raise BadInputError("usage", "give --key or --trust, not both")
    if trust_file:
        return trust.of_file(trust_file)
    return trust.of_keys(keys) if keys else trust.of_home(Home.from_environment().host_key)


def verify(bundle: Path, keys: Sequence[Path], trust_file: Path | None) -> Outcome:
    require_bundle(bundle)
    verified = verify_bundle(bundle, _trust(keys, trust_file))
    view, policy = verified.facts.view(verified.facts.cost), verified.workflow.version.policy
    lines: list[Line] = [
        [("VERIFIED", "bold green"), f"  {bundle} is as {view.host} signed it"],
        *(f"  checked      {what}" for what in verified.checked),
        *(labelled("not checked", "yellow", f"  {what}") for what in verified.not_checked),
        "",
        *view_lines(view, policy),
    ]
    scope = {
        "events": verified.events,
        "checked": verified.checked,
        "notChecked": verified.not_checked,
        "logSize": None,
    }
    return Outcome(view_data(view, policy) | scope, lines)
