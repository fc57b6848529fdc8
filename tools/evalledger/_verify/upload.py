"""Verifies a bundle that is being published, with the verifier that `verify` uses."""

from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from evalledger._verify.bundle import verify_bundle
from evalledger._verify.folder import BundleFolder, is_bundle_file, stray_artifact_error
from evalledger._verify.trust import Trust
from evalledger_host.recording.credential_search import refuse_in_bundle
from evalledger_host.scratch import scratch_folder
from evalledger_kernel.archive import read_archive
from evalledger_kernel.events.keyring import Keyring
from evalledger_schemas.bundle import ARTIFACTS_FOLDER, PARTS_FOLDER
from evalledger_schemas.errors import RefusedError


def _unpack(archive: BinaryIO, folder: Path) -> None:
    """Writes the archive's bundle files into `folder`. No other member's name is ever used as a path."""
    archive.seek(0)
    for member in read_archive(archive.read):
        if is_bundle_file(member.name):
            path = folder / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.writelines(member.blocks)
            continue
        for artifacts in (ARTIFACTS_FOLDER, PARTS_FOLDER):
            if member.name.startswith(f"{artifacts}/") and not member.name.startswith(f"{artifacts}/."):
                raise stray_artifact_error(member.name)


def check_upload(work: Path, archive: BinaryIO, team: str, keys: Keyring, adds_events: bool) -> None:
    """Raises unless the archive verifies under the team's keys. It is unpacked in a scratch folder under `work`.

    A bundle that adds events to the log must also have had its rows confirmed against its native result.
    """
    refuse_in_bundle(archive)
    trust = Trust("this ledger", keys, team, is_explicit=False)
    with scratch_folder(work) as folder:
        _unpack(archive, folder)
        unconfirmed = verify_bundle(folder, lambda _: trust, work=folder).unconfirmed_rows
        if (folder / PARTS_FOLDER).exists():
            with closing(BundleFolder(folder, work=folder)) as files:
                files.refuse_credentials_in_parts()
    if adds_events and unconfirmed:
        message = f"the rows cannot be confirmed against the native result: {unconfirmed.message}"
        raise RefusedError(unconfirmed.code, message)
