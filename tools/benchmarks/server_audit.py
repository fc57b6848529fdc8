"""Benchmarks `audit` of a server against exporting its log and auditing that, for many small runs and one large one."""

import json
import resource
import statistics
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.ledger_load import BufferingClient, running_server, signed_run
from benchmarks.measurement import EVALLEDGER, measure, report

_TARGET = 1.5
_ROUNDS = 3
_ROWS_AN_EVENT = 50


class _Spent(NamedTuple):
    seconds: float
    cpu_seconds: float


def _cpu_seconds(services: list[psutil.Process]) -> float:
    """Returns the CPU time so far of the finished commands, and of these processes with all of their descendants."""
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = commands.ru_utime + commands.ru_stime
    for process in {one for service in services for one in (service, *service.children(recursive=True))}:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def compare_with_an_export(scratch: Path, runs: int, rows: int) -> bool:
    """Fills a server with this many runs of this many rows, and reports the audit's ratios of time and of CPU time."""
    folder = scratch / f"audit-{runs}-{rows}"
    folder.mkdir()
    home = folder / "server"
    with running_server(home) as (client, server), closing(BufferingClient(server["internalUrl"])) as host:
        for _ in range(runs):
            signed_run(host, rows, _ROWS_AN_EVENT, failing=3)
            host.send(host.lines)
            host.lines.clear()
        client.runs.page(limit=1)  # A read brings the projections up to date, so the audit has them all to compare.
        token = client.tokens.create(client.team.add("auditor", ["auditor"]).id).token
        assert token
        variables = {"EVALLEDGER_SERVER": server["url"], "EVALLEDGER_TOKEN": token, "EVALLEDGER_HOME": "auditor"}
        postgres = int(next(home.rglob("postmaster.pid")).read_text().split()[0])
        services = [psutil.Process(server["pid"]), psutil.Process(postgres)]

        def spent_on(*commands: list[str]) -> _Spent:
            """Runs the commands, of which the last is an audit."""
            before = _cpu_seconds(services)
            done = [measure([*EVALLEDGER, *command, "--json"], variables, folder) for command in commands]
            if json.loads(done[-1].output)["data"]["decisions"] != runs:
                raise SystemExit(f"wrong audit: {done[-1].output}")
            return _Spent(sum(one.seconds for one in done), _cpu_seconds(services) - before)

        rounds = [
            (spent_on(["audit"]), spent_on(["export", "--log", "--out", out], ["audit", out]))
            for out in (f"log-{number}" for number in range(_ROUNDS))
        ]
    met = []
    for field, unit in (("seconds", "time"), ("cpu_seconds", "CPU")):
        online, offline = (statistics.median(getattr(one, field) for one in side) for side in zip(*rounds, strict=True))
        name = f"server's audit / export's, {runs:,} x {rows:,}, {unit}"
        met.append(report(name, online / offline, _TARGET, f"{online:.1f} s / {offline:.1f} s"))
    return all(met)


def server_audit(scratch: Path) -> bool:
    """Measures 2,000 runs of 10 rows, and one run of 100,000."""
    met = [compare_with_an_export(scratch, 2_000, 10), compare_with_an_export(scratch, 1, 100_000)]
    return all(met)
