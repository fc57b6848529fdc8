"""`verify` and `audit` as whole commands, start-up included, on events of one result each."""

import json
import statistics
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.hosts import Held, serving, signature_rate, signed_run
from benchmarks.measuring import EVALLEDGER, Measured, measure, report

_SMALL, _LARGE = 10_000, 100_000
_ROWS_A_RUN = 1_000


def _judged(name: str, events: int, small: Measured, command: Callable[[], Measured]) -> bool:
    rounds = [(command(), signature_rate()) for _ in range(3)]
    rate, signatures = (
        events / statistics.median(one.seconds for one, _ in rounds),
        statistics.median(s for _, s in rounds),
    )
    peak, before = max(one.peak_megabytes for one, _ in rounds), small.peak_megabytes
    detail = f"{rate:,.0f} / {signatures:,.0f} a second"
    is_quick = report(f"{name} / signatures on one core", rate / signatures, 0.5, detail, at_least=True)
    return (
        report(
            f"its memory at {_LARGE:,} results / at {_SMALL:,}", peak / before, 1.2, f"{peak:.0f} MB / {before:.0f} MB"
        )
        and is_quick
    )


def _verify(bundle: Path, rows: int, variables: dict[str, str]) -> Measured:
    done = measure([*EVALLEDGER, "verify", bundle, "--json"], variables, bundle.parent)
    if json.loads(done.output)["data"]["counts"]["passed"] != rows:
        raise SystemExit(f"wrong verification: {done.output}")
    return done


def verify_rate(scratch: Path) -> bool:
    """Of one run's exported bundle, with a file for each answer."""
    with serving(home := scratch / "verified") as (_, server), closing(Held(server["internalUrl"])) as host:
        variables, commands = {"EVALLEDGER_HOME": str(home)}, []
        for rows in (_SMALL, _LARGE):
            run = signed_run(host, rows, 1)
            host.send(host.lines)
            host.lines.clear()
            measure([*EVALLEDGER, "export", run, "--out", run], variables, scratch)
            commands.append(partial(_verify, scratch / run, rows, variables))
    return _judged("verify", _LARGE, commands[0](), commands[1])


def audit_rate(scratch: Path) -> bool:
    """Of an exported log, and of the server itself, which also has every projected row compared."""
    with serving(scratch / "audited") as (client, server), closing(Held(server["internalUrl"])) as host:
        variables = {"EVALLEDGER_SERVER": server["url"], "EVALLEDGER_TOKEN": Path(server["tokenFile"]).read_text()}
        variables["EVALLEDGER_HOME"], runs, small = "auditor", 0, list[Measured]()

        def audit(*source: str) -> Measured:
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
            small = small or [audit(f"log-{results}"), audit()]
        events = int(client.log.checkpoint().splitlines()[1])
        is_met = _judged("audit of an export", events, small[0], partial(audit, f"log-{_LARGE}"))
        return _judged("audit of a server", events, small[1], audit) and is_met
