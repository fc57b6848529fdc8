"""Benchmarks a run's page in the console, for a small run and a large one."""

import re
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.ledger_load import BufferingClient, running_server, signed_run
from benchmarks.measurement import median_seconds, report
from benchmarks.synthetic_results import VARIANTS


def run_page_time(scratch: Path) -> bool:
    """Times the page at 100 rows and at 100,000. Three rows in ten fail, so both list as many failing answers.

    Both have four variants and twenty categories.
    """
    with (
        running_server(scratch / "console") as (client, server),
        httpx2.Client(base_url=f"{server['url']}/console") as browser,
    ):
        form = dict(re.findall(r'name="(csrf)" value="([^"]+)"', browser.get("/sign-in").text))
        browser.post("/sign-in", data=form | {"token": Path(server["tokenFile"]).read_text()})
        pages = []
        for rows in (100, 100_000):
            with closing(BufferingClient(server["internalUrl"])) as host:
                run = signed_run(host, rows, 50, failing=3, is_grouped=True)
                host.send(host.lines)
            client.runs.get(run)
            pages.append(partial(browser.get, f"/runs/{run}"))
            page = pages[-1]().text
            totals = f"{rows * 3 // 10:,} failed", f"of {rows // VARIANTS:,} passed", "All categories"
            if not all(words in page for words in totals) or page.count("answer ") < 15:
                raise SystemExit(f"wrong page for {rows} rows:\n{page}")
        small, large = median_seconds(pages, 200)
    return report(
        "a run's page at 100,000 rows / at 100", large / small, 1.1, f"{large * 1e3:.1f} ms / {small * 1e3:.1f} ms"
    )
