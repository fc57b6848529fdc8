"""Fetches the target branch's last bundle from the CI service, and verifies it."""

import shutil
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evalledger._ci.service import MAX_ARTIFACT_BYTES, CiService
from evalledger._local.verification import verify_with_trust
from evalledger_schemas.errors import BadInputError, VerificationError
from evalledger_schemas.views import RunView

BUNDLE = "run.zip"
# The public keys that signed the run and its own baseline. Verifying the bundle takes both.
HOST_KEY, BASELINE_KEY = "host.pub.pem", "baseline.pub.pem"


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
                if name in (BUNDLE, HOST_KEY, BASELINE_KEY) and member.file_size <= MAX_ARTIFACT_BYTES:
                    with archive.open(member) as packed, (folder / name).open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise BadInputError("malformed", f"the artifact is not a whole zip file ({error})") from None
    if not (folder / BUNDLE).exists():
        raise BadInputError("malformed", f"the artifact has no {BUNDLE}")


def fetch_baseline(service: CiService, branch: str, trusted_key: Path | None, folder: Path) -> FetchedBaseline | None:
    """Returns the last run of a branch, or None if it has left no artifact. Raises if the artifact will not do.

    Without a `trusted_key`, the keys in the artifact are taken, on the service's word that the branch's job made it.
    """
    artifact = folder / "artifact.zip"
    if not service.download_last_artifact(branch, artifact):
        return None
    _unpack(artifact, folder)
    earlier_key = [folder / BASELINE_KEY] if (folder / BASELINE_KEY).exists() else []
    keys = [trusted_key] if trusted_key else [folder / HOST_KEY, *earlier_key]
    facts = verify_with_trust(folder / BUNDLE, keys, None).facts
    run = facts.view(facts.total_cost)
    if not run.source or run.source.branch != branch or run.source.pull_request:
        raise VerificationError("wrong_source", "its run was not made on that branch")
    return FetchedBaseline(folder / BUNDLE, keys, run)
