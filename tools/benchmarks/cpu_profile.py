"""Reports how much processor time each kind of process spends on a result."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def _cpu_time(server: psutil.Process, postgres: psutil.Process) -> Counter[str]:
    """Returns the microseconds used so far, by kind of process. A process that has ended counts under its parent."""
    parts = [("listener", server), *(("PostgreSQL", one) for one in (postgres, *postgres.children()))]
    parts += [("projector and tree", child) for child in server.children()]
    spent = Counter({"command": round(sum(os.times()[:4]) * 1e6)})
    for name, process in parts:
        with suppress(psutil.NoSuchProcess):
            spent[name] += round(sum(process.cpu_times()[:4]) * 1e6)
    return spent


@contextmanager
def printing_cpu_time(server: int, postgres_folder: Path, results: int) -> Iterator[None]:
    """Prints the processor time that was used inside the block, for each result."""
    postmaster = int((postgres_folder / "data" / "postmaster.pid").read_text().split()[0])
    processes = psutil.Process(server), psutil.Process(postmaster)
    before = _cpu_time(*processes)
    yield
    spent = _cpu_time(*processes) - before
    shares = ", ".join(f"{name} {time / results:.0f}" for name, time in spent.most_common())
    print(f"{'':8}microseconds of a core for each result: {spent.total() / results:.0f} ({shares})", flush=True)
