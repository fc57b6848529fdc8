"""Every page that can be reached by its links: what it gives away, and what users' text can do in it."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.cli import eventually
from tests.support.fake_tool import FOUND, REASONED, SENT, source, structured, verdict
from tests.support.grading_driver import judge, plan, validator
from tests.support.releases import policy

pytestmark = pytest.mark.slow

MARKUP = "\"'></textarea></title><img class=planted src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}`"
MARKERS = (
    "label-41d9",
    "input-8c02",
    "bad-77e1",
    "template-5b3f",
    "comment-c6a8",
    "judged-90ab12",
    SENT,
    FOUND,
    REASONED,
)
# Every template that a link leads to.
PAGES = (
    "runs", "runs/ID", "runs/ID/cases", "runs/ID/cases/N", "runs/ID/cost", "runs/ID/timeline", "runs/ID/regrade",
    "passes/ID", "passes/ID/N/sources", "traces/ID", "traces/ID/ID", "compare", "cost", "evaluators",
    "evaluators/sources", "editor", "start", "review", "review/ID", "proposals", "proposals/ID", "propose", "hosts",
    "log", "log/N", "log/reads", "hosts/key",
    "compare/variants", "compare/answers", "find-run", "runs/ID/passes", "runs/ID/decisions",
)  # fmt: skip


@pytest.fixture
def planted(served, team):
    """Gives pages that take a choice to reach."""
    served.tool.more = {"description": MARKUP}
    served.tool.replies[answer := f"bad-77e1 {MARKUP}"] = structured(
        verdict(0, [source(MARKUP), source("s2", MARKUP)], reasoning=REASONED + MARKUP)
    )
    team.register(served.configure(team=team.name), reported=True)
    named = validator() | {"score": {"name": MARKUP, "type": "boolean"}}
    served.save(named, judge("judge", "template-5b3f {{evidence}}" + MARKUP[:-8]))
    gate = policy({"passRate": {"score": MARKUP, "min": 1}}, {"mustPass": {"cases": ["label-41d9"]}}, name=MARKUP)
    options = ["--plan", served.file(plan(enrichment="sources", dependents=["judge"])), "--gate", gate]
    case = {"id": f"label-41d9 {MARKUP}", "input": f"input-8c02 {MARKUP}", "metadata": {MARKUP: MARKUP}}
    old = served.answers(case | {"output": "good"}, "good", options=options).data["runId"]
    served.answers(case | {"output": answer}, "good", options=options)
    team.admin.labels.add(served.run, {"row": 0, "value": False, "comment": f"comment-c6a8 {MARKUP}"})
    assert served.cli("proposal", "create", "--policy", gate).exit == 0
    return [f"compare?baseline={old}&candidate={served.run}", f"evaluators/sources?run={served.run}", "find-run"]


def kind_of(url):
    return re.sub(r"/[0-9]{1,9}\b", "/N", re.sub("[0-9a-f]{16,}", "ID", url.partition("/console/")[2]))


def crawl(page, more):
    """Each page's source, by address. Of the log's many events it opens the newest few."""
    waiting, seen = [f"/console/{path}" for path in ("runs", *more)], {}
    while waiting:
        if (path := waiting.pop()) in seen:
            continue
        seen[path] = page.goto(path).text()
        assert page.locator(".planted, main script, [onerror]").count() == 0, path
        links = page.evaluate("[...document.querySelectorAll('a[href]:not(.skip)')].map(a => a.getAttribute('href'))")
        links = [path.partition("?")[0] * link.startswith("?") + link for link in links if "/artifacts/" not in link]
        events = sum(kind_of(one) == "log/N" for one in (*seen, *waiting))
        waiting += [link for link in links if kind_of(link) != "log/N"] + [
            link for link in links if kind_of(link) == "log/N"
        ][: max(0, 8 - events)]
    return seen


def test_a_metadata_viewer_finds_no_marker_on_any_page_and_markup_is_text_for_everyone(planted, team, visit):
    page = visit(viewport={"width": 390, "height": 800})
    everything = crawl(page, planted)
    assert {kind_of(path).partition("?")[0] for path in everything} >= set(PAGES)
    assert [marker for marker in MARKERS if marker not in "".join(everything.values())] == []
    for path in (
        "editor?evaluator=sources",
        "runs/latest",
        "runs/latest/cases/0",
        "evaluators",
        "proposals",
        planted[0],
    ):
        page.goto(f"/console/{path}")
        expect(page.locator("main")).to_contain_text(MARKUP[:60], timeout=1)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path

    for role in ("viewer", "auditor"):
        page = visit(team.token(role))
        withheld = crawl(page, [path.removeprefix("/console/") for path in everything])
        assert [(path, marker) for path, text in withheld.items() for marker in MARKERS if marker in text] == []
        for path in ("runs/latest", "runs/latest/cases/0", "evaluators/sources", "editor", "review/latest"):
            page.goto(f"/console/{path}")
            expect(page.locator("main")).to_contain_text("Forbidden", timeout=1)


def test_erased_expired_and_forbidden_content_each_say_so(served, team, visit):
    served.save(validator())
    served.answers("bad 0", "bad 1", "bad 2", options=["--plan", served.file(plan("sources"))])
    page, graded = visit(), team.admin.runs.get(served.run).selected_pass

    def said(row, reader=page):
        reader.goto(f"/console/passes/{graded}/{row}/sources")
        return [
            text.partition(".")[0] for text in reader.locator(".absent").all_inner_texts()
        ], REASONED in reader.content()

    assert said(0) == ([], True)
    assert said(0, visit(team.token("ci"))) == (["Forbidden"], False)
    team.admin.retention.erase_trace(team.admin.passes.execution(graded, 0, "sources").calls[0].trace_id)
    assert said(0) == (["Erased"], False)
    team.admin.retention.erase_answer(served.run, 1)
    assert said(1) == (["Erased", "Erased"], False)
    team.admin.retention.set({"evidence": 1})
    eventually(lambda: said(2) == (["Expired"], False), 30)
    team.admin.runs.erase(served.run)
    page.goto(f"/console/runs/{served.run}")
    expect(page.locator(".absent")).to_contain_text("its events and its verdict stay")
