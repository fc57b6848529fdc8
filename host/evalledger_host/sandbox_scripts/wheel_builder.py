"""Builds a wheel from the source in the current folder, through its build backend (PEP 517).

Its arguments are the output folder, the step, the backend and the backend's path. In the step `ask`, a backend that
needs more packages gets no further than listing them in `requires.json`.
"""

import json
import os
import shutil
import sys
import tempfile
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any


def main(out: str, step: str, backend_name: str, backend_path: str) -> None:
    source = Path(tempfile.mkdtemp(), "source")
    shutil.copytree(Path.cwd(), source, symlinks=True)
    os.chdir(source)
    sys.path[:0] = [str(source / folder) for folder in backend_path.split(os.pathsep) if folder]
    module, _, attributes = backend_name.partition(":")
    backend: Any = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    is_asked = step == "ask" and hasattr(backend, "get_requires_for_build_wheel")
    if is_asked and (more := backend.get_requires_for_build_wheel()):
        Path(out, "requires.json").write_text(json.dumps(more))
    else:
        backend.build_wheel(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
