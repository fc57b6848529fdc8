"""The entry point of `evalledger.verify` and the `verify` command: chooses the keys to trust, and verifies a bundle."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from evalledger._home import Home
from evalledger._verify.bundle import OpenBundle, VerifiedBundle, open_bundle, verify_bundle
from evalledger._verify.trust import Trust, trust_from_file, trust_from_keys
from evalledger_kernel.events.keyring import Keyring
from evalledger_kernel.events.keys import key_id
from evalledger_schemas.errors import BadInputError, VerificationError
from evalledger_schemas.grading import DecisionView
from evalledger_schemas.views import RunView

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Verification:
    """The result of verifying a bundle. It shows that the record is authentic, not that the run passed.

    Read `run.gate.verdict` for that. `log_size` is None unless a trusted log is proven to hold the run. `decisions` are
    those that came after the run's own, oldest first.
    """

    run: RunView
    events: int
    checked: list[str]
    not_checked: list[str]
    log_size: int | None
    decisions: Sequence[DecisionView] = ()


def _trust_of_home(home: Home, team: str) -> Trust:
    """Returns trust in the team's keys as this home last saw them, and in the home's own key."""
    file = home.trust_file_of(team)
    known = trust_from_file(file) if file.exists() else None
    own = home.own_public_key()
    if own and not (known and known.keys.key(key_id(own))):
        own_keyring = Keyring.of_hosts([own], "developer")
        if known is None:
            return Trust(f"this home's own key, {home.host_key_source}", own_keyring, is_explicit=False)
        known = replace(known, keys=known.keys.model_copy(update={"hosts": known.keys.hosts | own_keyring.hosts}))
    if known is None:
        raise VerificationError(
            "unknown_key",
            "nothing says whose signature to trust; pass the signer's public key with --key, or --trust",
        )
    return replace(known, is_explicit=False)


def _chosen_trust(keys: Sequence[Path], trust_file: Path | None) -> Callable[[str], Trust]:
    """Returns what gives a team's trust: these keys, or this trust file, or else the keys that the home knows."""
    if keys and trust_file:
        raise BadInputError("usage", "give --key or --trust, not both")
    if trust_file:
        return lambda team: trust_from_file(trust_file)
    if keys:
        return lambda team: trust_from_keys(keys)
    return lambda team: _trust_of_home(Home.from_environment(), team)


def verify_with_trust(bundle: Path, keys: Sequence[Path], trust_file: Path | None) -> VerifiedBundle:
    """Verifies a bundle against these keys, or this trust file, or else the keys that the home knows."""
    return verify_bundle(bundle, _chosen_trust(keys, trust_file))


@contextmanager
def open_with_trust(
    bundle: Path, keys: Sequence[Path], trust_file: Path | None, role: str = "the bundle"
) -> Iterator[OpenBundle]:
    """Verifies a bundle as `verify_with_trust` does, and keeps it open. An error calls it `role`, with its path."""
    with ExitStack() as held:
        try:
            opened = held.enter_context(open_bundle(bundle, _chosen_trust(keys, trust_file)))
        except VerificationError as error:
            raise VerificationError(error.code, f"{role} {bundle} does not verify: {error.message}") from None
        yield opened


def verify(bundle: AnyPath, *, keys: Sequence[AnyPath] = (), trust: AnyPath | None = None) -> Verification:
    """Checks a bundle offline, as the command does. Raises `VerificationError` at the first bad event or file."""
    verified = verify_with_trust(Path(bundle), list(map(Path, keys)), None if trust is None else Path(trust))
    view = verified.facts.view(verified.facts.total_cost)
    return Verification(
        view, verified.events, verified.checked, verified.not_checked, verified.log_size, verified.decisions
    )
