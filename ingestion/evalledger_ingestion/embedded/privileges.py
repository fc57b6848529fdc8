"""Finds a way to run PostgreSQL as root or as a user with no name, both of which it refuses.

Containers often offer only those users. These ways change nothing outside the server's own folder.
"""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

from evalledger_schemas.errors import UnavailableError

# The one user besides root that every system's `passwd` has.
_NOBODY = 65534
_IN_USER_NAMESPACE = ["unshare", "--user", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}"]
# For root without user namespaces. The one capability lets the server reach a 0700 home.
_AS_NOBODY = [
    "setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--securebits", "+no_setuid_fixup",
    "--inh-caps", "+dac_override", "--ambient-caps", "+dac_override",
]  # fmt: skip


def _is_ordinary(user: int) -> bool:
    try:
        return pwd.getpwuid(user).pw_uid != 0
    except KeyError:
        return False


def _working_prefix(prefix: list[str], folder: Path, program: Path) -> list[str] | None:
    """Returns the prefix with its program's whole path, if the server and its folder can be reached through it."""
    if found := shutil.which(prefix[0], path=os.pathsep.join([*os.get_exec_path(), os.defpath])):
        words = [found, *prefix[1:]]
        probe = [*words, "/bin/sh", "-c", 'test -e "$0/start.lock" && test -e "$1"', str(folder), str(program)]
        if subprocess.run(probe, env={}, capture_output=True).returncode == 0:
            return words
    return None


def _change_owner(data: Path, owner: int) -> None:
    """Makes `owner` own the data folder.

    The server insists on owning its data, and a home may move between the two ways of running it.
    """
    if data.exists() and data.stat().st_uid != owner:
        for path in (*data.rglob("*"), data):
            os.lchown(path, owner, owner)


def unprivileged_prefix(data: Path, program: Path) -> list[str]:
    """Returns the words to put before a server's command so that it runs as an ordinary user."""
    user = os.geteuid()
    if _is_ordinary(user):
        return []
    for prefix, owner in ((_IN_USER_NAMESPACE, user), (_AS_NOBODY, _NOBODY)):
        if words := _working_prefix(prefix, data.parent, program):
            _change_owner(data, owner)
            return words
    raise UnavailableError(
        "database_unavailable",
        "PostgreSQL needs a user who has a name and is not root, and neither `unshare --user` nor `setpriv` "
        "works here; run as such a user, or set EVALLEDGER_DATABASE_URL",
    )
