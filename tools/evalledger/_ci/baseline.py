"""Fetches the target branch's last green bundle from the CI service, and verifies it."""

import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evalledger._ci.service import MAX_ARTIFACT_BYTES, CiService
from evalledger._local.verification import verify_with_trust
from evalledger_kernel.governance.commits import tested_commit
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.views import RunView

BUNDLE = "run.zip"
# The public keys that signed the run and its own baseline. Verifying the bundle takes both.
HOST_KEY, BASELINE_KEY = "host.pub.pem", "baseline.pub.pem"
# Only the job that starts a baseline leaves this file. Its bundle is like that of a job whose baseline did not verify.
START_NOTE = "starts-a-baseline.txt"


@dataclass(frozen=True)
class FetchedBaseline:
    """A verified bundle of the target branch, and the public keys under which it verified. The first signed its run."""

    bundle: Path
    keys: Sequence[Path]
    run: RunView


def _unpack(artifact: Path, folder: Path) -> None:
    """Copies the bundle and its keys out of an artifact, wherever in it they are."""
    try:
        with zipfile.ZipFile(artifact) as archive:
            for member in archive.infolist():
                name = PurePosixPath(member.filename).name
                if name in (BUNDLE, HOST_KEY, BASELINE_KEY, START_NOTE) and member.file_size <= MAX_ARTIFACT_BYTES:
                    with archive.open(member) as packed, (folder / name).open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise BadInputError("malformed", f"the artifact is not a whole zip file ({error})") from None
    if not (folder / BUNDLE).exists():
        raise BadInputError("malformed", f"the artifact has no {BUNDLE}")


def lacks_only_a_baseline(reason_codes: Iterable[str]) -> bool:
    """Says whether a run met every rule except those that compare it. As with `promote`, it may start a baseline."""
    return set(reason_codes) == {"baseline_missing"}


def _why_passed_over(run: RunView, branch: str, is_a_start: bool) -> str | None:
    if not run.source or run.source.branch != branch or run.source.pull_request:
        return "it was not made on that branch"
    if not tested_commit(run.source):
        return "its files were not its commit's"
    if is_a_start and lacks_only_a_baseline(reason.code for reason in run.gate.reasons):
        return None
    return None if run.gate.verdict == "pass" else f"its verdict was {run.gate.verdict}"


def fetch_baseline(
    service: CiService, branch: str, trusted_key: Path | None, scratch: Path, tell: Callable[[str], None]
) -> FetchedBaseline | None:
    """Returns the run of a branch's last green job, or None if there is none. Raises at a bundle that does not verify.

    A red job is passed over, or else a regression would pass as soon as its job was run again. Without a `trusted_key`,
    the keys in the artifact are taken, on the service's word that the branch's job made it.
    """
    folder = scratch / "baseline"
    for artifact in service.download_artifacts(branch, scratch / "artifact.zip"):
        folder.mkdir()
        _unpack(artifact, folder)
        earlier_key = [folder / BASELINE_KEY] if (folder / BASELINE_KEY).exists() else []
        keys = [trusted_key] if trusted_key else [folder / HOST_KEY, *earlier_key]
        facts = verify_with_trust(folder / BUNDLE, keys, None).facts
        run = facts.view(facts.total_cost)
        why = _why_passed_over(run, branch, (folder / START_NOTE).exists())
        if why is None:
            return FetchedBaseline(folder / BUNDLE, keys, run)
        tell(f"Run {run.run_id[:12]} is not the baseline of {branch}: {why}")
        shutil.rmtree(folder)
    return None
