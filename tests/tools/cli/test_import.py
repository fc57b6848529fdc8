"""The `import` command: what it counts, decides, stores and refuses."""

import json
import subprocess
import zipfile
from base64 import b64decode
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.cli import EVALLEDGER
from tests.support.paths import (
    ALL_PASS_LINES,
    CANCELLED,
    DEEPEVAL,
    FIXTURES,
    INSPECT,
    MIXED,
    SHARED,
    shared_file,
    unshare,
    write,
)
from tests.support.records import answers
from tests.support.streams import payload_of
from tests.support.suites import edited, promptfoo_lines

LISTING = SHARED / "results" / "expected.json"
EXPECTED = json.loads(LISTING.read_bytes())["files"] if LISTING.exists() else {"expected.json": None}
COUNTS = ("planned", "passed", "failed", "errored", "unscored", "missing")
LENIENT = [
    "{passRate: {min: 0}}",
    "{mustPass: {cases: [T04]}}",
    "{provenance: {origin: imported}}",
    "{cost: {maxUsd: 1000}}",
    "{latency: {percentile: 1, maxMs: 1000000}}",
]


def gate(rule, more=""):
    return write("gate.yaml", f"rules: [{rule}]\n{more}")


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.slow
def test_each_real_result_gives_its_counts_and_cost_and_no_incomplete_one_passes(cli, name):
    file, expected = shared_file(f"results/{name}"), EXPECTED[name]
    states_no_plan = name.endswith(".jsonl") or expected["framework"] == "deepeval"
    options = ["--expect-cases", expected["planned"]] if states_no_plan else []
    if name == "inspect/cost_partial.eval":  # Its listed counts leave out a second scorer, which gave no verdict.
        options = ["--scorer", "match"]
    answer = cli("import", file, *options, "--out", "bundle")
    assert answer.data["counts"] == {key: expected[key] for key in COUNTS}
    assert Decimal(answer.data["cost"]["knownUsd"]) == Decimal(str(expected["known_cost_usd"]))
    known = "partial" if expected["known_cost_usd"] else "unknown"
    assert answer.data["cost"]["coverage"] == ("complete" if expected["cost_complete"] else known)
    assert answer.exit == (1 if expected["failed"] else 0 if expected["passed"] == expected["planned"] else 3)
    assert cli("verify", "bundle").data["counts"] == answer.data["counts"]

    whole = expected["passed"] + expected["failed"] == expected["planned"]
    for rule in LENIENT[:1] if whole else LENIENT:
        assert (cli("import", file, *options, "--gate", gate(rule), "--bundle-only").exit == 0) == whole
    if whole:
        cost_gate = cli("import", file, *options, "--gate", gate(LENIENT[3]), "--bundle-only")
        assert cost_gate.exit == (0 if expected["cost_complete"] else 3)
    if states_no_plan:
        assert cli("import", file, "--gate", gate(LENIENT[0]), "--bundle-only").exit == 3


def test_every_real_result_has_an_expectation():
    assert {f"{path.parent.name}/{path.name}" for path in shared_file("results").glob("*/*.*")} == set(EXPECTED)


def test_an_unknown_plan_is_inconclusive_and_names_the_flag(cli):
    answer = cli("import", ALL_PASS_LINES)
    assert (answer.exit, answer.json["ok"], answer.codes) == (3, False, ["plan_unknown"])
    assert (answer.data["counts"]["planned"], answer.data["counts"]["missing"]) == (None, None)
    assert "--expect-cases" in answer.data["gate"]["messages"][0]
    assert "--expect-cases" in cli.text("import", ALL_PASS_LINES).out
    assert [cli("import", ALL_PASS_LINES, "--expect-cases", count).exit for count in (6, 7, 8)] == [3, 0, 3]


def test_a_cancelled_run_is_cancelled_and_no_policy_passes_it(cli):
    answer = cli("import", CANCELLED, "--expect-cases", 5, "--gate", gate(LENIENT[0], "minCoverage: 0"))
    assert (answer.exit, answer.data["status"], answer.codes) == (3, "cancelled", ["attempt_not_succeeded"])


def test_an_import_says_so_and_cannot_meet_a_rule_that_asks_for_execution(cli):
    answer = cli("import", INSPECT, "--gate", gate("{provenance: {origin: executed, isolation: sandbox}}"))
    assert (answer.data["origin"], answer.data["isolation"]) == ("imported", "none")
    assert (answer.exit, answer.codes) == (1, ["origin_not_allowed", "isolation_not_allowed"])


@pytest.mark.slow
def test_the_same_bytes_under_the_same_settings_are_the_same_run(cli):
    first = cli("import", MIXED, "--out", "first")
    again = cli("import", write("renamed.txt", MIXED.read_bytes()), MIXED, "--out", "again")
    assert (again.exit, again.data["runId"], again.data["alreadyRecorded"]) == (1, first.data["runId"], True)
    assert Path("again/events.jsonl").read_bytes() == Path("first/events.jsonl").read_bytes()
    others = [cli("import", MIXED, *options) for options in (["--expect-cases", 11], ["--gate", gate(LENIENT[0])])]
    newest_first = [answer.data["runId"] for answer in (*reversed(others), first)]
    assert [run["runId"] for run in cli("runs").data["runs"]] == newest_first


def test_several_files_make_one_run_in_any_order(cli):
    files = [shared_file(f"results/deepeval/evaluate_twice_{number}.json") for number in (1, 2)]
    data = cli("import", *files, "--expect-cases", 10, "--out", "bundle").data
    assert (data["counts"]["passed"], data["counts"]["failed"], data["counts"]["missing"]) == (7, 3, 0)
    assert cli("import", *reversed(files), "--expect-cases", 10).data["runId"] == data["runId"]
    assert cli("verify", "bundle").exit == 0


@pytest.mark.slow
def test_another_scorer_or_threshold_can_decide_an_inspect_log(cli):
    file = shared_file("results/inspect/multi_scorer.eval")
    assert cli("import", file, "--scorer", "two_numbers.length", "--out", "bundle").data["counts"]["passed"] == 10
    assert cli("verify", "bundle").exit == 0
    assert cli("import", file, "--scorer", "two_numbers.length", "--pass-at", 99).data["counts"]["failed"] == 10
    assert cli("import", file, "--scorer", "two_numbers").data["counts"]["failed"] == 3
    assert cli("import", file, "--scorer", "absent").codes[0] == "nothing_scored"
    assert [cli("import", MIXED, "--scorer", "x").exit, cli("import", file, "--pass-at", "high").exit] == [2, 2]


@pytest.mark.slow
def test_each_rule_decides_through_the_command_line(cli):
    for rule, code in {
        "{passRate: {min: 0.7, score: right_queue}}": None,
        "{passRate: {min: 0.71}}": "pass_rate_below_min",
        "{mustPass: {cases: [T01, T04]}}": None,
        "{mustPass: {cases: [T07]}}": "must_pass_failed",
        "{mean: {score: right_queue, min: 0.7}}": None,
        "{mean: {score: right_queue, max: 0.69}}": "mean_above_max",
        "{latency: {percentile: 100, maxMs: 1000}}": None,
        "{latency: {maxMs: 0}}": "latency_above_max",
    }.items():
        answer = cli("import", MIXED, "--gate", gate(rule))
        assert (answer.exit, answer.codes) == ((1, [code]) if code else (0, []))


def test_a_name_matches_however_its_accents_were_composed(cli):
    file = edited(DEEPEVAL, lambda document: document["testCases"][0].update(name="caf\u00e9"))
    assert cli("import", file, "--expect-cases", 10, "--gate", gate("{mustPass: {cases: [cafe\u0301]}}")).exit == 0


@pytest.mark.slow
def test_many_rows_are_recorded_in_chunks_and_verify(cli):
    answer = cli("import", promptfoo_lines(3_500), "--expect-cases", 3_500, "--out", "bundle")
    assert (answer.exit, answer.data["counts"]["passed"]) == (0, 3_500)
    assert cli("verify", "bundle").data["events"] > 40


MARKER = "MARKER-7f3a"


def plant_markers(document):
    result = document["results"]["results"][6]
    result["testCase"] |= {"description": MARKER, "vars": {MARKER: MARKER}, "metadata": {"key": MARKER}}
    result |= {"error": MARKER, "provider": {"label": MARKER}, "prompt": {"label": MARKER}}
    result["response"]["output"] = MARKER
    result["namedScores"][f"claims {MARKER}"] = 0.25


@pytest.mark.slow
def test_no_content_is_signed_projected_or_left_readable_in_the_home(embedded, home):
    file, policy = edited(MIXED, plant_markers, f"{MARKER}.json"), gate(f"{{mustPass: {{cases: [{MARKER}]}}}}")
    assert embedded("import", file, "--gate", policy, "--out", "bundle").codes == ["must_pass_failed"]
    lines = Path("bundle/events.jsonl").read_bytes().splitlines()
    payloads = b"".join(b64decode(json.loads(line)["payload"]) for line in lines)
    assert not any(word.encode() in payloads for word in (MARKER, '"T01"', "billing"))
    stored = [path for path in home.home.rglob("*") if path.is_file()]
    assert len(stored) > 100
    assert [path for path in stored if MARKER.encode() in path.read_bytes()] == []
    assert MARKER in embedded.text("show").out


def test_a_score_named_at_run_time_is_signed_by_key_and_still_read_by_name(cli):
    answer = cli(
        "import", edited(MIXED, plant_markers), "--gate", gate(f"{{mean: {{score: claims {MARKER}, min: 0}}}}")
    )
    assert (answer.codes[0], answer.data["gate"]["reasons"][0]["observed"]) == ("coverage_below_min", "0.1")
    assert set(answer.data["rows"][0]["scores"]) == {"right_queue", f"claims {MARKER}"}


@pytest.mark.slow
def test_a_bundle_can_be_written_into_a_mounted_folder_and_over_a_killed_draft():
    Path("volume").mkdir()
    script = 'mount -t tmpfs tmpfs volume && mkdir -p volume/.evalledger-draft/old && "$@" >/dev/null; ls -A volume'
    command = [*unshare("--map-root-user", "--mount"), "sh", "-c", script, "sh", *EVALLEDGER]
    listed = subprocess.check_output([*command, "import", MIXED, "--bundle-only", "--out", "volume"], text=True)
    assert listed.split() == ["answers.jsonl", "artifacts", "events.jsonl", "manifest.json", "workflow.json"]


def test_two_imports_of_a_file_share_only_that_file_since_answers_are_salted(cli):
    kept = []
    for _ in range(2):
        bundle = Path(cli("import", DEEPEVAL, "--bundle-only").data["bundle"])
        kept.append({path.read_bytes() for path in bundle.glob("artifacts/sha256/*")} | set(answers(bundle)))
    assert kept[0] & kept[1] == {DEEPEVAL.read_bytes()}
    answer = next(answer for answer in map(json.loads, kept[0]) if answer.get("label") == "T07")
    assert (answer["output"], answer["expected_output"], answer["input"][:9]) == ("billing", "account", "No refund")


def test_the_reported_gate_is_the_signed_one_with_or_without_a_database(cli):
    shown = [cli("import", MIXED, "--out", "one").data, cli("import", MIXED, "--out", "two", "--bundle-only").data]
    shown += [cli("show", "latest").data, cli("runs").data["runs"][0], cli("verify", "two").data]
    signed = payload_of(Path("one/events.jsonl").read_bytes().splitlines()[-2])["data"]
    for data in shown:
        assert (data["gate"]["verdict"], data["gate"]["reasons"]) == (signed["verdict"], signed["reasons"])
        assert [data[key] for key in ("status", "origin", "isolation")] == ["succeeded", "imported", "none"]
        assert (data["counts"], data["cost"]) == (shown[0]["counts"], {"knownUsd": "0", "coverage": "unknown"})
    assert [[row["label"] for row in data["rows"]] for data in shown[:3]] == [["T07", "T08", "T10"]] * 3


def foreign_zip():
    with zipfile.ZipFile("book.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "<x/>")
    return "book.xlsx"


def cut(source):
    return write("cut", source.read_bytes()[:-50])


BAD_FILES = {
    "a cut-off document": (lambda: cut(MIXED), "cut off"),
    "a cut-off last line": (lambda: cut(ALL_PASS_LINES), "cut, line 7: the file is cut off"),
    "a cut-off DeepEval file": (lambda: cut(DEEPEVAL), "cut off"),
    "a cut-off archive": (lambda: cut(INSPECT), "cut off"),
    "an empty file": (lambda: write("empty", "\n"), "is empty"),
    "other JSON": (lambda: write("package.json", '{"name": "x", "results": []}'), "not a result file"),
    "a table": (lambda: write("table.csv", "a,b\n1,2\n"), "not a result file"),
    "a picture": (lambda: write("picture.png", b"\x89PNG\r\n\x1a\n\xff"), "not JSON text"),
    "another archive": (foreign_zip, "not an Inspect log"),
    "a stray comma": (lambda: write("comma", DEEPEVAL.read_bytes().replace(b"9}]", b"9,}]")), "not valid JSON"),
    "scores as text": (lambda: write("text", DEEPEVAL.read_bytes().replace(b": 1.0", b': "1.0"')), "0.score"),
    "two documents": (lambda: write("two", DEEPEVAL.read_bytes() * 2), "more after the JSON"),
    "a row of another shape": (lambda: write("odd", '{"testCases": [{"name": "a", "success": "yes"}]}'), "success"),
    "deep nesting": (lambda: write("deep", '{"testCases": ' + "[" * 200_000), "nested too deeply"),
    "no file": (lambda: "absent.json", "No such file"),
    "a folder": (lambda: ".", "has no result file"),
}


@pytest.mark.parametrize(("make", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named_with_its_cause_and_records_nothing(embedded, home, make, cause):
    answer = embedded("import", make(), "--out", "bundle")
    assert (answer.exit, answer.json["ok"], answer.json["command"]) == (2, False, "import")
    assert cause in answer.error["message"]
    assert (home.postgres.exists(), Path("bundle").exists(), list(home.work.iterdir())) == (False, False, [])


def test_files_of_two_frameworks_are_not_one_run(embedded):
    assert embedded("import", MIXED, DEEPEVAL).error["code"] == "mixed_results"


def test_a_bundle_is_never_overwritten(cli):
    write("bundle/mine.txt", "keep me")
    assert cli("import", MIXED, "--out", "bundle").error["code"] == "already_exists"
    assert (Path("bundle/mine.txt").read_text(), cli("runs").data["runs"]) == ("keep me", [])


def test_an_import_says_when_a_metric_is_on_only_some_rows(cli):
    def renamed(document):
        document["testCases"][0]["metricsData"][0]["name"] = "Tone"

    assert 'The metric "Tone" is on only 1 of 10 rows' in cli.text("import", edited(DEEPEVAL, renamed)).err


def test_an_import_says_when_its_rows_are_trials_of_fewer_cases(cli):
    repeated = cli.text("import", shared_file("results/deepeval/repeat.json"), "--expect-cases", 20)
    assert "The 20 rows are trials of only 10 cases" in repeated.err


@pytest.mark.parametrize("how", [[], ["--managed"]], ids=["here", "by a worker"])
def test_an_import_keeps_its_name_and_columns_and_another_name_is_another_run(cli, how):
    command = ["import", write("a.csv", "Fall,Urteil\na,yes\nb,no\n"), "--expect-cases", 2, *how]
    command += ["--column", "id=Fall", "--column", "passed=Urteil"]
    first = cli(*command, "--name", "nightly", "--out", "bundle")
    assert (first.exit, first.data["name"], first.data["counts"]["failed"]) == (1, "nightly", 1)
    assert "2 rows against the native result, read again" in cli("verify", "bundle").data["checked"]
    assert cli(*command, "--name", "nightly").data["runId"] == first.data["runId"]
    unnamed = cli(*command).data
    assert (unnamed["name"], unnamed["alreadyRecorded"], unnamed["suite"]) == (
        "dataset-import",
        False,
        first.data["suite"],
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--name", " "], "--name takes"),
        (["--name", "two\nlines"], "--name takes"),
        (["--column", "passed"], "as in passed=NAME"),
        (["--column", "verdict=x"], "`verdict` is not a field"),
        (["--column", "id=x", "--column", "input=X"], "repeats a field or a column"),
        (["--column", "passed=success"], "leave out --column"),
    ],
)
def test_a_bad_name_or_column_is_refused(embedded, options, words):
    answer = embedded("import", MIXED, *options, "--bundle-only")
    assert (answer.exit, words in answer.error["message"]) == (2, True), answer.out


def test_a_folder_gives_its_result_files_and_no_table_in_it_is_skipped(embedded):
    write("out/a/rows.csv", "id,passed\na,true\n")
    write("out/b/rows.jsonl", '{"id": "b", "passed": true}')
    write("out/settings.json", '{"temperature": 0}')
    write("out/run.log", "started")
    assert embedded("import", "out", "--expect-cases", 2, "--bundle-only").exit == 0
    write("out/c/rows.csv", "Fall,Urteil\nc,no\n")
    assert "out/c/rows.csv is not a result file" in embedded("import", "out", "--bundle-only").error["message"]


def test_an_import_says_why_its_run_stopped(embedded):
    lines = '{"evalledger": {"planned": 1}}\n{"id": "a", "passed": true}\n{"evalledger": {"error": "out of credit"}}'
    answer = embedded("import", write("a.jsonl", lines), "--bundle-only", "--out", "bundle")
    assert (answer.exit, "out of credit" in answer.data["explanation"]) == (3, True)
    assert "1 rows against the native result, read again" in embedded("verify", "bundle").data["checked"]


def planned_rows(planned, *cases):
    rows = [{"id": case, "passed": True} for case in cases]
    return "\n".join(map(json.dumps, [{"evalledger": {"planned": planned}}, *rows, {"evalledger": {"finished": True}}]))


def test_nothing_makes_up_for_a_row_that_a_files_own_plan_lacks(embedded):
    short, long = write("a.jsonl", planned_rows(2, "a")), write("b.jsonl", planned_rows(1, "b", "c"))
    for arguments in ([short, "--expect-cases", 1], [short, long]):
        answer = embedded("import", *arguments, "--bundle-only")
        assert (answer.exit, "lack 1 of the rows" in answer.data["explanation"]) == (3, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.json", '[{"Fall": "b", "Urteil": "no"}]'),
        ("b.json", '[{"id": "b", "passed": false}]'),
        ("b.json", "["),
        ("b.json", "\0\0\0\0\0"),
        ("b.xml", '<?xml version="1.0"?>\n<testsu'),
    ],
    ids=["other headers", "graded rows", "cut-off JSON", "zeros", "cut-off XML"],
)
def test_a_folder_leaves_out_no_file_that_may_hold_a_failure(embedded, name, text):
    write("out/a.xml", '<testsuite><testcase name="a"/></testsuite>')
    write("out/cases.json", '[{"input": "a"}]')
    write("out/settings.xml", "<settings/>")
    assert embedded("import", "out", "--expect-cases", 1, "--bundle-only").exit == 0
    write(f"out/{name}", text)
    answer = embedded("import", "out", "--expect-cases", 1, "--bundle-only")
    assert (answer.exit, f"out/{name}" in answer.error["message"]) == (2, True)


@pytest.mark.parametrize("target", ["../elsewhere", "../absent"])
def test_a_folder_with_a_link_that_would_go_unread_is_refused(embedded, target):
    write("out/a.jsonl", planned_rows(1, "a"))
    write("elsewhere/b.csv", "id,passed\nb,false\n")
    Path("out/more.csv").symlink_to(target)
    answer = embedded("import", "out", "--bundle-only")
    assert (answer.exit, "out/more.csv" in answer.error["message"]) == (2, True)


def test_a_folder_with_two_runs_of_a_tool_is_refused(embedded):
    runs = FIXTURES / "results" / "terminal-bench"
    write("out/results.json", (runs / "whole" / "results.json").read_text())
    write("out/second.json", (runs / "faults" / "results.json").read_text())
    assert embedded("import", "out", "--bundle-only").error["code"] == "mixed_results"


def test_a_stated_mark_of_one_is_never_ignored(embedded):
    command = ["import", write("a.csv", "id,passed,score\na,true,0.2\n"), "--expect-cases", 1, "--bundle-only"]
    assert "--pass-at 1 needs --scorer" in embedded(*command, "--pass-at", "1.0").error["message"]
    assert embedded(*command, "--pass-at", 1, "--scorer", "score").exit == 1
