"""When a source goes, all that was made from it goes too, and the signed history still verifies."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import ANY

import pytest

from evalledger import LedgerError
from evalledger._cli.commands.retention import list_reads
from evalledger_api import background
from evalledger_api.operations.retention import sweep
from evalledger_schemas.releases import NewScore
from tests.support.cli import eventually
from tests.support.grading_driver import assertion, judge, plan, reply_as_judge, validator
from tests.support.paths import MIXED
from tests.support.scripted_subject import STEPS, agent_suite, generate
from tests.support.suites import suite

pytestmark = pytest.mark.usefixtures("sandbox")

PLANTED = "planted-b81f37"
# The judge is two steps from the subject's call, by way of the validator that was sent its arguments.
CHAIN = plan("alone", enrichment="relay", dependents=["judge"])


@pytest.fixture
def chained(grading_driver, monkeypatch, ledger):
    """Grades two answers, of which only the first has the marker. Returns the trace and span of its tool call."""
    generate(grading_driver, monkeypatch, f"check:{PLANTED}", "check:other")
    grading_driver.model.behave = lambda call: reply_as_judge(
        call, json.dumps({"reasoning": call.body.decode(), "value": True})
    )
    relay = validator("relay", "free", arguments={"answer": {"fromPointer": "/tool_calls/0/arguments/answer"}})
    grading_driver.save(relay, judge(template="{{evidence}}"), assertion("alone", "/output"))
    grading_driver.first = grading_driver.grade(CHAIN)["passId"]
    shown = ledger.api.evidence.of_execution(grading_driver.first, 0, "judge")
    assert PLANTED in shown.measurement.reasoning
    return shown.spans[0].trace_id, shown.spans[0].span_id


def later(monkeypatch, ledger, **time):
    now = f"{datetime.now(UTC) + timedelta(**time):%FT%T.%f}Z"
    monkeypatch.setattr("evalledger._local.ledger.now", lambda: now)
    ledger.local.ledger.clock = lambda: now


def reasons(ledger, run, pass_id, row):
    """Returns why each stage cannot be inspected, or None. Asking by execution and by measurement must agree."""
    found = []
    for name in ("relay", "alone", "judge"):
        codes = set()
        for inspect, first in ((ledger.api.evidence.of_execution, pass_id), (ledger.api.evidence.of_measurement, run)):
            try:
                codes.add(inspect(first, row, name).measurement and None)
            except LedgerError as error:
                codes.add(error.code)
        found += codes
    return found


def holding(ledger, sql, home, marker):
    """Returns the kinds of owner whose readable objects have the marker, and the tables and files that have it."""
    found = []
    for owner, name in sql("SELECT owner, digest FROM evalledger.content").fetchall():
        with suppress(LedgerError):
            if marker.encode() in ledger.content.read("default", owner, name):
                found.append(owner.partition("/")[0])
    for (table,) in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'evalledger'").fetchall():
        if marker in str(sql(f"TABLE evalledger.{table}").fetchall()):
            found.append(table)
    return {
        *found,
        *(str(file) for file in home.home.rglob("*") if file.is_file() and marker.encode() in file.read_bytes()),
    }


@pytest.mark.parametrize("fate", ["erased", "expired", "missing", "altered"])
@pytest.mark.slow
def test_without_its_source_nothing_downstream_is_shown_and_no_regrade_brings_it_back(
    grading_driver, chained, cli, sql, ledger, tool, monkeypatch, fate
):
    trace, span = chained
    if fate == "erased":
        assert cli("trace", "erase", f"{trace}/{span}", "--yes").exit == 0
    elif fate == "expired":
        cli("retention", "set", "--evidence", "1h", "--yes")
        sql("UPDATE evalledger.spans SET received_at = '2001-01-01T00:00:00.000000Z' WHERE span = %s", [span])
    elif fate == "missing":
        sql("DELETE FROM evalledger.spans WHERE span = %s", [span])
    else:
        sql(
            "UPDATE evalledger.content SET ciphertext = ciphertext || 'x' "
            "WHERE digest = (SELECT digest FROM evalledger.spans WHERE span = %s)",
            [span],
        )
    gone = f"evidence_{fate}"
    assert (
        reasons(ledger, grading_driver.run, grading_driver.first, 0),
        reasons(ledger, grading_driver.run, grading_driver.first, 1),
    ) == (
        [gone, None, gone],
        [None] * 3,
    )
    for copied in (one for one in grading_driver.executions(grading_driver.first)[:3] if one["calls"]):
        assert (
            cli("trace", "show", f"{copied['calls'][0]['traceId']}/{copied['calls'][0]['spanId']}").error["code"]
            == gone
        )
    tool.calls.clear()
    grading_driver.grade(CHAIN)
    assert (grading_driver.outcomes()[:3], tool.calls) == (
        ["evidence_unavailable", "1", "enrichment_unavailable"],
        [{"answer": "other"}],
    )
    assert grading_driver.is_sound()


@pytest.mark.parametrize("level", ["span", "trace", "answer", "run"])
@pytest.mark.slow
def test_after_erasure_no_stored_object_table_file_or_bundle_has_the_marker(
    grading_driver, chained, cli, sql, ledger, home, level
):
    """The question has it too, so the answer, the native file and the suite's own file keep it until they go."""
    trace, span = chained
    reported = {"traceId": trace, "spanId": span, "name": PLANTED}
    export = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [reported]}]}]}).encode()
    ledger.store_spans(export, True)
    assert holding(ledger, sql, home, PLANTED) == {"run", "evidence", "spans"}
    command = {
        "span": ["trace", "erase", f"{trace}/{span}"],
        "trace": ["trace", "erase", trace],
        "answer": ["erase", grading_driver.run, "--row", 0],
        "run": ["erase", grading_driver.run],
    }[level]
    assert cli(*command).error["code"] == "usage"
    assert [cli(*command, "--yes").data["repeated"] for _ in range(2)] == [False, True]
    assert holding(ledger, sql, home, PLANTED) == ({"run"} if level in ("span", "trace") else set())
    assert {one["unavailable"] for one in cli("trace", "show", trace).data["spans"]} == {"evidence_erased"}
    assert (
        reasons(ledger, grading_driver.run, grading_driver.first, 1)
        == ["evidence_erased" if level == "run" else None] * 3
    )
    if level != "run":
        assert (cli("rebuild").exit, ledger.store_spans(export, True).total()) == (0, 1)
        assert "spans" not in holding(ledger, sql, home, PLANTED)
    assert grading_driver.is_sound()
    cli("export", "--out", "bundle")
    in_bundle = any(PLANTED.encode() in file.read_bytes() for file in Path("bundle").rglob("*") if file.is_file())
    assert in_bundle == (level in ("span", "trace"))


@pytest.mark.slow
def test_erasing_an_answer_takes_the_later_turns_that_quote_it_and_publishing_brings_nothing_back(
    grading_driver, monkeypatch, cli, ledger
):
    generate(
        grading_driver, monkeypatch, *({"input": f"check:{turn}", "talk": 1} for turn in "abc"), conversation="talk"
    )
    cli("export", "--out", "bundle")
    traces = ledger.api.runs.answer(grading_driver.run, 2).traces
    assert sorted(cli("erase", grading_driver.run, "--row", 1, "--yes").data["keys"][1:]) == sorted(traces[1:])
    assert cli("publish", "bundle").data["repeated"]
    assert [ledger.api.runs.answer(grading_driver.run, row).answer is None for row in range(3)] == [False, True, False]
    assert [ledger.api.traces.page(trace).items[0].unavailable for trace in traces] == [None, *["evidence_erased"] * 2]


@pytest.mark.slow
def test_erasing_an_answer_takes_a_later_turn_that_failed(grading_driver, monkeypatch, cli, sql, ledger, home):
    """The second turn quotes the first to a tool, and then dies."""
    turns = [{"input": steps, "talk": 1} for steps in (f"check:{PLANTED}", f"check:{PLANTED} die")]
    path = agent_suite(grading_driver, monkeypatch, *turns, {"input": "check:other", "talk": 2}, conversation="talk")
    agent = Path("suite/agent.py")
    agent.write_text(
        agent.read_text().replace('    if name in ("model"', '    assert name != "die"\n    if name in ("model"')
    )
    run = cli("run", path).data["runId"]
    assert len(ledger.api.traces.newest().items) == 3
    assert cli("erase", run, "--row", 0, "--yes").exit == 0
    assert "spans" not in holding(ledger, sql, home, PLANTED)
    assert sum(one.unavailable is None for one in ledger.api.traces.newest().items) == 1


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.slow
def test_erasing_an_answer_takes_its_earlier_tries_and_the_traces_that_no_answer_is_tied_to(
    grading_driver, monkeypatch, cli, ledger, row
):
    """Two answers claim `a`. The third tried under `b` first, which could also be a turn of one of those."""
    agent_suite(grading_driver, monkeypatch, "unused")
    each = """
        parents = ["00-" + one * 32 + "-" + "1" * 16 + "-01" for one in ["a", "a", "be", "f"][int(case[1])]]
        for parent in parents:
            step("model:a", traceparent=parent)
        state.store.set("traceparent", parents)
    """
    run = cli("run", suite(STEPS, each, secrets=["OPENAI_API_KEY"])).data["runId"]
    assert [len(ledger.api.runs.answer(run, index).traces) for index in range(4)] == [0, 0, 2, 1]
    assert cli("erase", run, "--row", row, "--yes").exit == 0
    assert {one.trace_id[0] for one in ledger.api.traces.newest().items if not one.unavailable} == {"f"}


@pytest.mark.slow
@pytest.mark.parametrize("level", ["trace", "run"])
def test_what_others_report_under_an_erased_trace_goes_however_often_and_whenever_it_is_sent(
    grading_driver, monkeypatch, cli, sql, ledger, home, level
):
    """The second answer made no call."""
    generate(grading_driver, monkeypatch, "check:a", "claim")
    traces = [ledger.api.runs.answer(grading_driver.run, row).traces[0] for row in range(2)]

    def report(trace, name=PLANTED):
        spans = [{"traceId": trace, "spanId": "1" * 16, "name": name}]
        return ledger.store_spans(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode(), True)

    def score(trace):
        ledger.api.scores.post(NewScore(source="telemetry", trace_id=trace, name="liked", value=1, comment=PLANTED))

    for trace in traces * 2:
        assert not report(trace)
        score(trace)
    report("c" * 32, "unrelated")
    only_scored = "d" * 32
    score(only_scored)
    for command in (
        [["erase", grading_driver.run]] if level == "run" else [["trace", "erase", trace] for trace in traces]
    ):
        assert cli(*command, "--yes").exit == 0
    assert cli("trace", "erase", only_scored, "--yes").exit == 0
    assert (holding(ledger, sql, home, PLANTED), cli("rebuild").exit) == (set(), 0)
    for trace in traces:
        assert report(trace).total() == 1
        with pytest.raises(LedgerError, match="erased"):
            score(trace)
    assert (holding(ledger, sql, home, PLANTED), holding(ledger, sql, home, "unrelated")) == (set(), {"spans"})
    assert grading_driver.is_sound()


@pytest.mark.slow
def test_a_copy_expires_with_its_oldest_source_at_once_for_readers_and_for_good_at_the_sweep(
    grading_driver, chained, cli, sql, ledger, home, monkeypatch
):
    assert cli("retention", "set", "--evidence", "30d").error["code"] == "usage"
    assert cli("retention", "set", "--evidence", "30d", "--runs", "90d", "--yes").data == {
        "evidence": 2_592_000,
        "runs": 7_776_000,
        "suites": None,
        "storage": ANY,
    }
    later(monkeypatch, ledger, days=29)
    second = grading_driver.grade(CHAIN, "--select")["passId"]
    assert reasons(ledger, grading_driver.run, second, 0) == [None] * 3
    later(monkeypatch, ledger, days=31)
    ledger.api = type(ledger.api)(ledger.local.ledger, "default")
    expired = ["evidence_expired", None, "evidence_expired"]
    assert (reasons(ledger, grading_driver.run, second, 0), "spans" in holding(ledger, sql, home, PLANTED)) == (
        expired,
        True,
    )
    assert cli("retention", "set", "--evidence", "never").exit == 0
    assert (reasons(ledger, grading_driver.run, second, 0), holding(ledger, sql, home, PLANTED)) == (expired, {"run"})
    later(monkeypatch, ledger, days=91)
    sweep(ledger.local.ledger, "default")
    assert (cli("show").data["erased"], holding(ledger, sql, home, PLANTED), grading_driver.is_sound()) == (
        True,
        set(),
        True,
    )


def test_a_servers_own_sweeper_erases_what_has_expired(cli, ledger, monkeypatch):
    run = cli("import", MIXED).data["runId"]
    cli("retention", "set", "--runs", "1h", "--yes")
    later(monkeypatch, ledger, hours=2)
    with background.running(background.expirer(ledger.local.ledger)):
        assert eventually(lambda: ledger.find(run).erased)


@pytest.mark.slow
def test_each_read_of_protected_content_is_logged_and_no_other(grading_driver, chained, cli):
    trace, span = chained
    for command in (
        ["evidence", "--row", 1, "--evaluator", "alone"],
        ["trace", "show", trace],
        ["trace", "show", f"{trace}/{span}"],
    ):
        assert cli(*command).exit == 0
    found = [
        {key: value for key, value in one["read"].items() if value is not None}
        for one in cli("retention", "reads").data["reads"]
    ]
    assert found == [{"trace": trace, "span": span}, {"passId": grading_driver.first, "row": 0, "stage": 2}]
    assert list_reads(50).lines[-1][-1].endswith("row 0, judge")
