"""A judge's or a validator's call is never paid for twice, and never made without a permit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

import psycopg
import pytest

from evalledger import UnavailableError
from evalledger_schemas.evaluators import ToolRule, ToolRules
from evalledger_schemas.grading import AllowanceChange, CaptureChange, FundsChange
from tests.support.cli import eventually
from tests.support.crashes import is_killed_at, start_crashing
from tests.support.fake_tool import SENT
from tests.support.grading_driver import CHECK, assertion, judge, plan, validator
from tests.support.paths import write

pytestmark = pytest.mark.slow


@contextmanager
def collector_paused(database_url):
    with psycopg.connect(database_url) as connection:
        connection.execute("LOCK TABLE evalledger.spans IN SHARE MODE")
        yield


def test_a_worker_killed_before_or_after_any_step_never_calls_or_spends_twice(grading_driver, tool, sql):
    grading_driver.save(validator(), assertion("reads", "/evidence/sources/0"))
    grading_driver.answers("yes")
    whole, endings = plan(enrichment="sources", dependents=["reads"]), []
    for step in count(1):
        tool.calls.clear()
        if not is_killed_at(step, ["grade", grading_driver.run, "--plan", grading_driver.file(whole)], grading=True):
            break
        sql("DELETE FROM evalledger.leases")
        if (latest := grading_driver.cli("pass", "list").data["passes"][0])["status"] != "completed":
            latest = grading_driver.grade(whole)
        assert (latest["cost"]["knownUsd"], len(tool.calls) <= 1) == ("0.002", True), step
        endings.append((*grading_driver.outcomes(latest["passId"]), len(tool.calls)))
    unknown = ("outcome_unknown", "enrichment_unavailable")
    assert endings == [("1", "1", 1)] * 3 + [(*unknown, 0)] + [(*unknown, 1)] * 3 + [("1", "1", 1)] * 13
    assert (grading_driver.spent(), grading_driver.is_sound()) == ("0.042", True)


def test_a_result_waits_for_its_span_through_restarts_and_is_never_asked_for_again(
    grading_driver, tool, cli, sql, database_url
):
    grading_driver.save(validator())
    grading_driver.answers("yes", "bad")
    command = ["grade", grading_driver.run, "--plan", grading_driver.file(plan("sources"))]
    with collector_paused(database_url):
        for _ in range(2):
            worker = start_crashing(0, command, grading=True)
            eventually(lambda: sql("SELECT 1 FROM evalledger.leases").fetchone())
            eventually(lambda: cli("pass", "list").data["passes"][0]["counts"]["waiting"] == 2)
            eventually(
                lambda: sql(
                    "SELECT 1 FROM pg_locks WHERE relation = 'evalledger.spans'::regclass AND NOT granted"
                ).fetchone()
            )
            worker.kill()
            worker.join()
            sql("DELETE FROM evalledger.leases")
        assert (grading_driver.outcomes(cli("show").data["selectedPass"]), grading_driver.spent()) == (
            ["waiting"] * 2,
            "0.004",
        )
        assert cli("erase", grading_driver.run, "--yes").error["code"] == "run_open"
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), len(tool.calls), grading_driver.spent()) == (["1", "0"], 2, "0.004")
    assert [len(one["calls"]) for one in grading_driver.executions()] == [1, 1]


def test_after_five_minutes_without_its_span_the_evidence_is_unavailable(
    grading_driver, tool, database_url, monkeypatch
):
    grading_driver.save(validator())
    grading_driver.answers("yes")
    start, minutes = datetime.now(UTC), [0]

    def deliver(*_):
        minutes.append(minutes[-1] + 1)
        raise UnavailableError("database_unavailable", "paused")

    monkeypatch.setattr("evalledger._local.worker.now", lambda: f"{start + timedelta(minutes=minutes[-1]):%FT%T}Z")
    monkeypatch.setattr("evalledger_ingestion.evidence.store.EvidenceStore.store_spans", deliver)
    assert grading_driver.grade(plan("sources"))["cost"]["knownUsd"] == "0.002"
    assert (grading_driver.outcomes(), len(tool.calls), minutes[-1]) == (["evidence_unavailable"], 1, 5)


@pytest.mark.parametrize(
    ("withdrawal", "code"),
    [
        (lambda grading: grading.change_allowance(AllowanceChange(withdraw=[CHECK])), "tool_not_allowed"),
        (lambda grading: grading.set_funds(FundsChange(limit_usd="0")), "funds_exhausted"),
        (lambda grading: grading.set_capture(CaptureChange(capture="metadata")), "capture_not_full"),
        (lambda grading: grading.set_rules(ToolRules(rules={CHECK: ToolRule(deny=True)})), "tool_denied"),
    ],
)
def test_a_withdrawal_in_the_middle_of_a_pass_stops_the_next_call_and_no_retry_restores_it(
    grading_driver, tool, ledger, withdrawal, code
):
    grading_driver.configure(concurrency=1)
    grading_driver.save(validator())
    grading_driver.answers(*"abcde")
    tool.on_call = lambda number: number == 2 and withdrawal(ledger.api.grading)
    first = grading_driver.grade(plan("sources"))
    assert grading_driver.outcomes() == ["1", "1", code, code, code]
    grading_driver.grade(plan("sources"), "--carry-over", first["passId"])
    assert (grading_driver.outcomes(), len(tool.calls), grading_driver.spent()) == (
        ["1", "1", code, code, code],
        2,
        "0.004",
    )


def test_a_rule_that_is_set_in_the_middle_of_a_pass_holds_from_the_next_call(grading_driver, tool, ledger):
    grading_driver.configure(concurrency=1)
    grading_driver.save(validator())
    grading_driver.answers(*"ab")
    tool.on_call = lambda _: ledger.api.grading.set_rules(ToolRules(rules={CHECK: ToolRule(arguments={"extra": 0})}))
    grading_driver.grade(plan("sources"))
    assert [call["extra"] for call in tool.calls] == [SENT, 0]


def test_under_a_limit_a_free_call_goes_on_and_an_unpriced_one_only_if_the_limit_allows_it(grading_driver, cli):
    grading_driver.save(validator("free", "free"), validator("unpriced", "unpriced"), judge())
    grading_driver.answers("yes")
    found = []
    # The judge's call costs $0.0002, and reserves over $0.01 for the 1,024 tokens that it may write.
    for options in (["0.01"], ["0.02", "--allow-unpriced"], ["0", "--allow-unpriced"]):
        cli("funds", "set", *options)
        grading_driver.grade(plan("free", "unpriced", "judge"))
        found.append(grading_driver.outcomes())
    assert found == [
        ["1", "unpriced_call", "funds_exhausted"],
        ["1", "1", "1"],
        ["1", "funds_exhausted", "funds_exhausted"],
    ]
    assert grading_driver.spent() == "0.0002"


def test_two_workers_cannot_overspend_and_a_cancelled_or_stopped_one_loses_no_paid_call(served, team, tool, remote):
    served.save(validator(), validator("other"))
    served.answers(*map(str, range(40)))
    workers, passes = [served.worker(name) for name in ("one", "two")], team.admin.passes
    eventually(lambda: remote("ready", "--evaluator", "sources").exit == 0)

    def ended(view):
        return eventually(lambda: (now := passes.get(view.pass_id)).closed and now)

    remote("funds", "set", "0.051")
    both = threading.Event()
    tool.on_call = lambda number: both.set() if number > 8 else both.wait(60)  # One worker makes eight at once.
    views = list(map(ended, [passes.request(served.run, {"plan": plan(name)}) for name in ("sources", "other")]))
    assert (len(tool.calls), served.spent(), all(view.counts.scored for view in views)) == (25, "0.05", True)
    assert sum(view.stages[0].errors.get("funds_exhausted", 0) for view in views) == 55

    remote("funds", "set", "none")
    tool.on_call = lambda _: both.wait(60)

    def interrupted(stop):
        both.clear()
        tool.calls.clear()
        view = passes.request(served.run, {"plan": plan("sources")})
        assert passes.request(served.run, {"plan": plan("sources")}).pass_id == view.pass_id
        eventually(lambda: len(tool.calls) == 8)
        stop(view.pass_id)
        threading.Timer(1.5, both.set).start()  # It hears within half a second.
        return view

    cancelled = ended(interrupted(passes.cancel))
    view = interrupted(lambda _: [worker.process.terminate() for worker in workers])
    assert [worker.process.wait(60) for worker in workers] == [0, 0]
    assert (cancelled.status, cancelled.counts.scored, cancelled.counts.cancelled) == ("cancelled", 8, 32)
    served.worker("three")
    assert (ended(view).counts.scored, len(tool.calls), served.is_sound()) == (40, 40, True)


def test_an_import_that_was_killed_while_it_graded_is_resumed_by_the_same_command(grading_driver, tool, cli):
    grading_driver.configure(concurrency=1)
    grading_driver.save(validator())
    file = write("answers.jsonl", "".join(f'{{"input": "{name}", "output": "{name}"}}\n' for name in "abc"))
    command = ["import", file, "--plan", grading_driver.file(plan("sources"))]
    tool.on_call = lambda number: number == 2 and worker.kill()
    (worker := start_crashing(0, command, grading=True)).join()
    assert cli("runs").data["runs"][0]["status"] == "running"
    made = cli(*command).data
    assert (made["sealed"], len(tool.calls), made["cost"]["knownUsd"], len(cli("runs").data["runs"])) == (
        True,
        3,
        "0.006",
        1,
    )
    assert (grading_driver.outcomes(made["selectedPass"])[1:], cli("audit").exit) == (["outcome_unknown", "1"], 0)


def test_the_same_plan_asked_for_at_once_is_one_pass(served, team):
    served.save(validator())
    served.answers("yes")
    with ThreadPoolExecutor(8) as pool:
        views = pool.map(lambda _: team.admin.passes.request(served.run, {"plan": plan("sources")}), range(8))
    assert len({view.pass_id for view in views}) == 1


def test_judges_wait_for_each_others_reservations(grading_driver, cli):
    grading_driver.save(judge())
    grading_driver.answers(*"abcd")
    cli("funds", "set", "0.015")
    grading_driver.grade(plan("judge"))
    assert (grading_driver.outcomes(), grading_driver.spent()) == (["1"] * 4, "0.0008")


def test_an_internal_error_ends_only_its_own_execution(grading_driver, monkeypatch):
    grading_driver.save(judge(), assertion("faulty", "/output"))
    grading_driver.answers(*"abcd")
    monkeypatch.setattr("evalledger_host.grading.execution.assertion_holds", lambda *_: 1 / 0)
    grading_driver.grade(plan("judge", "faulty"))
    assert (grading_driver.outcomes(), grading_driver.spent()) == (["1", "internal_error"] * 4, "0.0008")
