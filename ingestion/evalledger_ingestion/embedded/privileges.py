"""PostgreSQL will not run as root. These ways around that change nothing outside its own folder."""

import os
import shutil
import subprocess
from pathlib import Path

from evalledger_kernel.errors import UnavailableError

_NOBODY = 65534
_IN_USER_NAMESPACE = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
# For containers without user namespaces. The one capability lets the server reach a 0700 home.
_AS_NOBODY = [
    "setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--securebits", "+no_setuid_fixup",
    "--inh-caps", "+dac_override", "--ambient-caps", "+dac_override",
]  # fmt: skip


def _works(prefix: list[str], *paths: Path) -> bool:
    probe = [*prefix, "ls", "-d", *map(str, paths)]
    return bool(shutil.which(prefix[0])) and subprocess.run(probe, capture_output=True).returncode == 0


def _hand_over(data: Path, owner: int) -> None:
    """The server insists on owning its data, and a home may move between the two ways."""
    if data.exists() and data.stat().st_uid != owner:
        for path in (*data.rglob("*"), data):
            os.lchown(path, owner, owner)


def unprivileged(data: Path, program: Path) -> list[str]:
    """The words to put before a server's command."""
    if os.geteuid() != 0:
        return []
    for prefix, owner in ((_IN_USER_NAMESPACE, 0), (_AS_NOBODY, _NOBODY)):
        if _works(prefix, data.parent, program):
            _hand_over(data, owner)
            return prefix
    raise UnavailableError(
        "database_unavailable",
        "PostgreSQL will not run as root, and neither `unshare --user` nor `setpriv` works here; "
        "run as another user or set EVALLEDGER_DATABASE_URL",
    )
