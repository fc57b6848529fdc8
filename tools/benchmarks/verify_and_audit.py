"""Benchmarks `verify` and `audit` as whole commands, start-up included, on events of one result each."""

import json
import statistics
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.ledger_load import BufferingClient, running_server, signature_rate, signed_run
from benchmarks.measurement import EVALLEDGER, CommandResult, measure, report

_SMALL, _LARGE = 10_000, 100_000
_ROWS_A_RUN = 1_000


def _report_speed_and_memory(
    name: str, events: int, small: CommandResult, command: Callable[[], CommandResult]
) -> bool:
    """Reports a command's speed and memory against their targets, and returns whether it met both."""
    rounds = [(command(), signature_rate()) for _ in range(3)]
    rate = events / statistics.median(result.seconds for result, _ in rounds)
    signatures = statistics.median(signatures for _, signatures in rounds)
    peak, before = max(one.peak_megabytes for one, _ in rounds), small.peak_megabytes
    detail = f"{rate:,.0f} / {signatures:,.0f} a second"
    is_quick = report(f"{name} / signatures on one core", rate / signatures, 0.5, detail, at_least=True)
    detail = f"{peak:.0f} MB / {before:.0f} MB"
    is_small = report(f"its memory at {_LARGE:,} results / at {_SMALL:,}", peak / before, 1.2, detail)
    return is_quick and is_small


def _verify(bundle: Path, rows: int, variables: dict[str, str]) -> CommandResult:
    done = measure([*EVALLEDGER, "verify", bundle, "--json"], variables, bundle.parent)
    if json.loads(done.output)["data"]["counts"]["passed"] != rows:
        raise SystemExit(f"wrong verification: {done.output}")
    return done


def verify_rate(scratch: Path) -> bool:
    """Measures `verify` on one run's exported bundle."""
    home = scratch / "verified"
    with running_server(home) as (_, server), closing(BufferingClient(server["internalUrl"])) as host:
        variables = {"EVALLEDGER_HOME": str(home)}
        commands = []
        for rows in (_SMALL, _LARGE):
            run = signed_run(host, rows, 1)
            host.send(host.lines)
            host.lines.clear()
            measure([*EVALLEDGER, "export", run, "--out", run], variables, scratch)
            commands.append(partial(_verify, scratch / run, rows, variables))
    return _report_speed_and_memory("verify", _LARGE, commands[0](), commands[1])


def audit_rate(scratch: Path) -> bool:
    """Measures `audit` on an exported log, and on the server, where it also compares every projected row."""
    with (
        running_server(scratch / "audited") as (client, server),
        closing(BufferingClient(server["internalUrl"])) as host,
    ):
        variables = {"EVALLEDGER_SERVER": server["url"], "EVALLEDGER_TOKEN": Path(server["tokenFile"]).read_text()}
        variables["EVALLEDGER_HOME"] = "auditor"
        runs = 0
        small: list[CommandResult] = []

        def audit(*source: str) -> CommandResult:
            done = measure([*EVALLEDGER, "audit", *source, "--json"], variables, scratch)
            if json.loads(done.output)["data"]["decisions"] != runs:
                raise SystemExit(f"wrong audit: {done.output}")
            return done

        for results in (_SMALL, _LARGE):
            while runs * _ROWS_A_RUN < results:
                signed_run(host, _ROWS_A_RUN, 1)
                host.send(host.lines)
                host.lines.clear()
                runs += 1
            measure([*EVALLEDGER, "export", "--log", "--out", f"log-{results}"], variables, scratch)
            if not small:
                small = [audit(f"log-{results}"), audit()]
        events = int(client.log.checkpoint().splitlines()[1])
        is_met = _report_speed_and_memory("audit of an export", events, small[0], partial(audit, f"log-{_LARGE}"))
        return _report_speed_and_memory("audit of a server", events, small[1], audit) and is_met
