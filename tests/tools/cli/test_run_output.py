"""What `import`, `show` and `runs` print about a run."""

import re

from tests.support.paths import MIXED, shared_file, write
from tests.support.suites import edited

HOSTILE = "\x1b[2J\x9b31m[bold red]x[/nothing]\u202e\r\n::error::x\0\ud800"


def test_people_get_the_verdict_its_reasons_the_failing_cases_and_a_next_step(cli):
    out = cli.text("import", MIXED).out
    assert out.startswith("FAIL")
    assert all(
        words in out for words in ("70% of cases, under the minimum of 100%", "T07", "T10", "Next: evalledger show")
    )
    assert " T01" not in out


def test_show_lists_rows_that_passed_on_request(cli):
    cli("import", MIXED)
    assert "T01" in cli.text("show", "--all").out


def test_show_says_when_it_left_rows_out(cli):
    cli("import", MIXED)
    assert "and more" in cli.text("show", "--limit", 1).out


def test_show_numbers_each_row_and_erase_names_the_case_of_that_number_before_it_acts(cli):
    cli("import", MIXED)
    (row,) = re.findall("T07 .*  row ([0-9]+)$", cli.text("show").out, re.MULTILINE)
    assert "(case T07" in cli("erase", "latest", "--row", row).error["message"]
    assert cli("erase", "latest", "--row", row, "--yes").exit == 0
    out = cli.text("show").out
    assert (" T07" in out, " T10" in out) == (False, True)  # Without the space, a time of day may match.


def test_erase_names_no_case_to_one_who_may_not_read_it(served, team, monkeypatch):
    run = served.cli("import", MIXED).data["runId"]
    monkeypatch.setenv("EVALLEDGER_TOKEN", team.token(permissions=["content.erase"]))
    assert served.cli("erase", run, "--row", 0).error["message"].endswith(f"of run {run} cannot be undone; add --yes")


def test_a_row_that_passed_but_failed_another_score_is_listed_with_it(cli):
    answer = cli.text("import", shared_file("results/inspect/multi_scorer.eval"), "--scorer", "two_numbers.length")
    assert (answer.exit, "passed   T07  match = 0" in answer.out, " T01" in answer.out) == (0, True, False)
    assert "(failed)" not in answer.out


def test_only_a_score_that_decides_a_row_is_marked_as_failed(cli):
    log = shared_file("results/inspect/multi_scorer.eval")
    assert "failed   T07  match = 0 (failed)" in cli.text("import", log, "--scorer", "match").out
    policy = write("gate.yaml", "rules: [{passRate: {min: 1, score: match}}]")
    assert "match = 0 (failed)" in cli.text("import", log, "--scorer", "two_numbers.length", "--gate", policy).out


def test_rows_with_the_same_error_give_it_once(cli):
    errors = ["the backend is down", "it timed out", "the backend is down", "the backend is down"]
    rows = "".join(f"c{number},question,,{error}\n" for number, error in enumerate(errors))
    out = cli.text("import", write("answers.csv", f"id,input,output,error\n{rows}")).out
    assert (out.count("the backend is down"), out.count("it timed out"), "c0, c2, c3  3 rows" in out) == (1, 1, True)
    shown = cli.text("show").out
    assert (shown.count("the backend is down"), len(re.findall("errored  c[0-3]  row", shown))) == (1, 4)


def test_inputs_are_shown_only_on_request(cli):
    assert "No refund needed" not in cli.text("import", MIXED).out + cli("import", MIXED).out
    assert "No refund needed" in cli.text("show").out
    assert cli("show").data["rows"][0]["savedAnswer"]["input"]["text"].startswith("No refund needed")


def test_an_unknown_cost_is_never_shown_as_zero(cli):
    for out in (cli.text("import", MIXED).out, cli.text("runs").out, cli.text("show").out):
        assert ("unknown" in out, "$" in out) == (True, False)


def test_the_list_of_runs_says_when_it_left_runs_out(cli):
    for count in (10, 11):
        cli("import", MIXED, "--expect-cases", count)
    assert [cli("runs", "--limit", limit).data["more"] for limit in (1, 2)] == [True, False]


def test_users_text_reaches_the_terminal_as_text(cli):
    def hostile(document):
        result = document["results"]["results"][6]
        result["testCase"]["description"] = result["response"]["output"] = result["error"] = HOSTILE
        result["namedScores"][HOSTILE] = 1

    file = edited(MIXED, hostile)
    answers = [cli.text("import", file, "--out", "bundle"), cli.text("show"), cli.text("verify", "bundle")]
    answers += [cli.text("show", HOSTILE), cli.text("import", write(HOSTILE[:-2].replace("/", ""), "x"))]
    assert [answer.exit for answer in answers] == [1, 0, 0, 2, 2]
    assert "[bold red]x[/nothing]" in answers[0].out
    for text in (answer.out + answer.err for answer in answers):
        assert not set(text) & set("\x1b\x9b\u202e\r\0")
        assert not any(line.lstrip().startswith("::") for line in text.splitlines())
