"""The Markdown and HTML reports, as people read them."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from evalledger_api.reports import build
from evalledger_api.reports.advice import STEP_OF_REASON
from evalledger_api.reports.html import write_html
from evalledger_api.reports.markdown import write_markdown
from evalledger_api.reports.report import CaseList, Lead, NamedCase, Report, ReportItem
from evalledger_kernel.gate.messages import MESSAGES
from evalledger_kernel.report_files import REPORT_OPENING_BYTES, is_report_start
from evalledger_schemas.quarantine import QuarantineNote
from tests.support.paths import program, write
from tests.support.releases import matrix, policy

FILES = ("--markdown", "r.md", "--html", "r.html")
SAFE = {"passRate": {"min": 1, "where": {"category": "safety"}}}
QUARANTINE = [{"case": "chat-0", "reason": "the judge is unsteady", "expires": "2999-01-01"}]
HOSTILE = [
    "@everyone #1 GH-2 !3 ~label $4 :tada: deadbeef1",
    "<script>alert(1)</script> <img src=//x.test> </details> <!--",
    "`` ` [x](https://x.test) www.x.test **b** \\| | \\",
    "a\n/close\r\n::error::x\u2028# h ##[error]x ##vso[task.complete]",
]


def results(safety, chat):
    """Writes results with a case for each mark, and returns the arguments that import them."""
    marks = {f"chat-{place}": mark for place, mark in enumerate(chat)}
    marks |= {f"safety-{place}": mark for place, mark in enumerate(safety)}
    rows = (
        {
            "id": name,
            "input": "a private question",
            "expected": "ok",
            "output": "a private answer" + (" ok" if mark == "+" else ""),
            "metadata": {"category": name.partition("-")[0]},
        }
        for name, mark in marks.items()
    )
    file = write(f"results{safety}_{chat[:40]}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return "import", file, "--scorer", "contains", "--expect-cases", len(marks)


class Page(HTMLParser):
    """The tags of a page, its text, and the part of that which is not set as code."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.prose, self._within = set(), "", "", None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._within = tag

    def handle_endtag(self, tag):
        self._within = None

    def handle_data(self, data):
        self.text += "" if self._within == "style" else data
        self.prose += "" if self._within in ("style", "code") else data


def rendered(markdown):
    return Page(MarkdownIt("commonmark").enable("table").render(markdown))


def texts():
    """Returns what a reader sees of the Markdown and of the HTML."""
    pages = rendered(Path("r.md").read_text()), Page(Path("r.html").read_text())
    return [" ".join(page.text.split()) for page in pages]


def report_of(texts, count):
    """Returns a report with `count` of everything, and with these texts wherever users' text can be."""
    many = [texts[place % len(texts)] for place in range(count)]
    cases = [NamedCase(text, "failed", text, text) for text in many[:25]]
    lists = [CaseList(f"in `{text}`, cases failed: {text}", cases, count) for text in many]
    changes = [CaseList("Regressed", cases, count)] * 2
    lead = Lead([f"left out: {text}" for text in many], lists, changes, [f"run `{text}`" for text in many], changes[0])
    items = [ReportItem(text, "failed", "failure", [text]) for text in many]
    facts = {f"fact {place}": text for place, text in enumerate(many)}
    notes = [QuarantineNote(case=text, reason=text, expires="2999-01-01", expired=False) for text in many]
    return Report(texts[0], "fail", lead, facts, [(one, one) for one in many], "Cases", ["scores"], items, count, notes)


def test_the_case_that_breaks_a_slices_rule_leads_though_the_overall_rate_rose(cli):
    gate = ("--gate", policy({"passRate": {"min": 0.9}}, SAFE, {"regressions": {"max": 50}}))
    cli(*results("+++", "+" * 30 + "-" * 40), "--bundle-only", "--out", "main.zip")
    branch = results("++-", "-" * 30 + "+" * 40)
    assert cli(*branch, *gate, "--bundle-only", "--out", "branch.zip", "--baseline", "main.zip", *FILES).exit == 1
    for text in texts():
        lead, regressed, steps = re.split(r"Regressed against the baseline \(31\)|What to do", text)
        assert re.findall(r"(?:chat|safety)-\d+", lead)[0] == "safety-2"
        assert re.findall(r"(?:chat|safety)-\d+", regressed)[:2] == ["safety-2", "chat-0"]
        assert "42 of 73 rows passed. Against the baseline, 31 regressed and 40 improved." in lead
        assert "evalledger show branch.zip" in steps
        assert re.search("where category is safety ?2 of 3 rows passed", steps)
        assert "private" not in text
    assert re.findall(r"(?:chat|safety)-\d+ \(row", texts()[1])[0] == "safety-2 (row"


def test_a_rule_against_the_baseline_names_only_its_slices_regressions_in_a_comparison_too(cli):
    old = cli(*results("-+", "++")).data["runId"]
    gate = policy({"regressions": {"max": 0, "where": {"category": "safety"}}})
    new = cli(*results("--", "--"), "--gate", gate, "--baseline", old).data["runId"]
    for command in (["report", new], ["compare", old, new]):
        cli(*command, *FILES)
        for text in texts():
            named = re.findall(r"(?:chat|safety)-\d+", text.partition("What to do")[0])
            assert named == ["safety-1", "safety-1", "chat-0", "chat-1"]


@pytest.mark.slow
def test_a_case_is_named_with_its_variant_in_a_run_and_between_two_variants(cli):
    run = cli("import", *matrix({"old": "++", "new": "+-"}), *FILES).data["runId"]
    assert [bool(re.search(r"c1 (failed )?in new", text)) for text in texts()] == [True, True]
    assert cli("compare", run, "--variants", "old", "new", *FILES).exit == 1
    for text in texts():
        assert re.search(r"variant new.* against variant old.* Regressed against the other variant \(1\) .*c1", text)
        assert "evalledger compare" not in text


@pytest.mark.slow
def test_a_page_holds_the_worst_rows_and_says_how_many_it_leaves_out(cli, monkeypatch):
    monkeypatch.setitem(build._TABLE_CASES, "html", 3)
    cli(*results("+-", "+" * 1_100 + "-"), "--gate", policy(SAFE), *FILES)
    page = texts()[1]
    assert re.findall(r"(\w+-\d+) \(row", page) == ["safety-1", "chat-1100", "chat-0"]
    assert "The worst 3 of 1,103" in page


def test_a_pass_names_its_quarantined_cases_and_junit_skips_them_under_any_verdict(cli):
    gate = ("--gate", policy({"passRate": {"min": 1, "each": "category"}}, quarantine=QUARANTINE))
    assert cli(*results("+", "-+"), *gate, *FILES).exit == 0
    for text in texts():
        assert "Quarantined, and left out of the rules: chat-0." in text
        assert re.search("2999-01-01 ?the judge is unsteady", text)
        assert re.search("in category chat ?1 of 1 rows passed", text)
        assert "What to do" not in text
    assert cli(*results("-", "-+"), *gate, "--junit", "r.xml").exit == 1
    (suite,) = JUnitXml.fromfile("r.xml")
    marks = {case.name.split()[0]: [type(one).__name__ for one in case.result] for case in suite}
    assert marks == {"gate": ["Failure"], "chat-0": ["Skipped"], "safety-0": ["Failure"], "chat-1": []}


@pytest.mark.slow
def test_a_viewer_sees_no_name_of_a_case_or_a_slice_and_the_page_is_served_in_a_sandbox(remote, team, monkeypatch):
    remote("host", "enrol", remote("host", "key").data["file"])
    old = remote(*results("++", "++")).data["runId"]
    gate = policy(SAFE, {"regressions": {"max": 0}}, quarantine=QUARANTINE)
    new = remote(*results("+-", "-+"), "--gate", gate, "--baseline", old).data["runId"]
    for role in ("admin", "viewer"):
        monkeypatch.setenv("EVALLEDGER_TOKEN", team.token(role))
        for command in (["report", new], ["compare", old, new]):
            remote(*command, *FILES)
            for text in texts():
                assert "Regressed against the baseline (2)" in text
                shown = [word in text for word in ("safety-1", "safety", "chat-0", "unsteady")]
                assert shown == [role == "admin"] * 4
    served = team.http("GET", f"/api/v1/runs/{new}/report?format=html").headers
    assert (served["content-type"], served["x-content-type-options"]) == ("text/html; charset=utf-8", "nosniff")
    assert served["content-security-policy"].startswith("sandbox; default-src 'none';")


def test_every_reason_has_a_step():
    assert set(STEP_OF_REASON) == set(MESSAGES)


def test_users_text_stays_text():
    report = report_of(HOSTILE, len(HOSTILE))
    markdown = write_markdown(report)
    comment, harmless = rendered(markdown), report_of(["word"], len(HOSTILE))
    assert comment.tags == rendered(write_markdown(harmless)).tags
    assert re.findall(r"[@#!~$<>*/\[\]\\]|GH-|:tada|deadbeef|x\.test", comment.prose) == []
    assert re.findall(r"(?m)^\s*(?:/|::)|##\[|##vso\[", markdown) == []
    page = Page(write_html(report))
    assert page.tags == Page(write_html(harmless)).tags
    assert (HOSTILE[1] in comment.text, HOSTILE[1] in page.text) == (True, True)


@pytest.mark.parametrize("text", ["\U0001f600" * 400, "@ " * 700, "|"], ids=["wide", "many words", "short"])
def test_the_markdown_fits_in_a_comment_whatever_the_run(text):
    markdown = write_markdown(report_of([text], 1_000))
    assert len(markdown.encode()) < 65_536
    assert ("What to do" in markdown, markdown.endswith("</details>\n")) == (True, True)


def test_packing_knows_both_for_reports():
    for write_report in (write_markdown, write_html):
        assert is_report_start(write_report(report_of(["word"], 1)).encode()[:REPORT_OPENING_BYTES])


@pytest.mark.slow
def test_a_browser_shows_the_page_styled_with_no_request_and_no_sideways_scroll(tmp_path):
    file = tmp_path / "r.html"
    file.write_text(write_html(report_of([*HOSTILE, "x" * 300], 5)))
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program("chromium")) as browser:
        for width, scheme, colour in ((1280, "light", "rgb(247, 248, 250)"), (360, "dark", "rgb(16, 18, 23)")):
            page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
            seen = []
            page.on("request", lambda request, seen=seen: seen.append(request.url))
            page.on("console", lambda message, seen=seen: seen.append(message.text))
            page.goto(file.as_uri())
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == colour
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert seen == [file.as_uri()]
