"""Ends a Python that uv starts to build a source package on the host, before any of the package's code is loaded.

Unlike the other scripts, it runs outside the sandbox: a `.pth` file imports it while Python starts. Only uv's question
about the interpreter goes ahead, which uv asks in isolated mode and in its own folder. A build always starts in the
package's source, which is copied to `EVALLEDGER_SOURCE` if that is set.
"""

import os
import shutil
import sys
from pathlib import Path

may_go_ahead = False
try:
    may_go_ahead = bool(sys.flags.isolated) and Path.cwd() == Path(os.environ["EVALLEDGER_UV_FOLDER"])
    if not may_go_ahead and (source := os.environ["EVALLEDGER_SOURCE"]):
        shutil.copytree(Path.cwd(), f"{source}.partial", symlinks=True)
        Path(f"{source}.partial").rename(source)
finally:
    # Python would report an exception in a `.pth` file, and then carry on.
    if not may_go_ahead:
        os._exit(1)
