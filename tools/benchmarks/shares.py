"""Which process spends how much of the processor on each result."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def _spent(server: psutil.Process, postgres: psutil.Process) -> Counter[str]:
    """In microseconds. A process that has ended counts under its parent."""
    parts = [("listener", server), *(("PostgreSQL", one) for one in (postgres, *postgres.children()))]
    for child in server.children():
        parts.append(("signatures" if child.cmdline()[-1].endswith("checker.py") else "projector and tree", child))
    spent = Counter({"clients": round(time.process_time() * 1e6)})
    for name, process in parts:
        with suppress(psutil.NoSuchProcess):
            spent[name] += round(sum(process.cpu_times()[:4]) * 1e6)
    return spent


@contextmanager
def printed(server: int, postgres_folder: Path, results: int) -> Iterator[None]:
    postmaster = int((postgres_folder / "data" / "postmaster.pid").read_text().split()[0])
    before = _spent(*(processes := (psutil.Process(server), psutil.Process(postmaster))))
    yield
    spent = _spent(*processes) - before
    shares = ", ".join(f"{name} {time / results:.0f}" for name, time in spent.most_common())
    print(f"{'':8}microseconds of a core for each result: {spent.total() / results:.0f} ({shares})", flush=True)
