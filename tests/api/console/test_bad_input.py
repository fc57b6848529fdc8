"""Every page's answer to an address or a form that makes no sense, and to a viewer who lacks a permission."""

import html
import re

import pytest

from evalledger_api.console.app import _PAGES
from tests.support.console import ConsoleClient
from tests.support.grading_driver import assertion, plan

pytestmark = pytest.mark.slow

VALIDATOR_TEXT = re.compile(
    r"(Input|String|List|Value) should|Field required|Value error|Extra inputs|validation error|pydantic"
    r"|\b(query|path|body)\.\w+:|openapi\.json"
)
NONSENSE = ("", "-1", "9" * 30, "é <\x00", "x" * 300)


def words_of(answer):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", answer.text)).split())


@pytest.fixture
def pages(served, team):
    """The route and a real address of each page that a graded run gives."""
    served.save(assertion("there", "/output"))
    served.answers("one", {"output": None}, options=["--plan", served.file(plan("there"))])
    graded = team.admin.runs.get(served.run).selected_pass
    known = {"run": served.run, "pass_id": graded, "row": "0", "evaluator": "there"}
    return [
        (route, re.sub(r"\{(\w+)[^}]*\}", lambda name: known.get(name[1], "0"), route.path.removeprefix("/console")))
        for page in _PAGES
        for route in page.router.routes
    ]


def test_no_query_or_form_gets_a_validators_text_or_a_fault(pages, team):
    visitor, answers = ConsoleClient(team), []
    for route, path in pages:
        if "GET" not in route.methods:
            continue
        queries = [{one.alias: value} for one in route.dependant.query_params for value in NONSENSE]
        answers += [visitor.http.get(path, params=query) for query in queries]
        page = visitor.get(path)
        for action, form in re.findall('<form[^>]* method="post" action="([^"]*)"(.*?)</form>', page.text, re.S):
            if "sign-out" in action:
                continue
            names = set(re.findall('<(?:input(?! type="hidden")|select|textarea)[^>]* name="([^"]*)"', form))
            hidden = dict(re.findall('type="hidden" name="([^"]*)" value="([^"]*)"', form))
            buttons = dict(re.findall('<button[^>]* name="([^"]*)" value="([^"]*)"', form))
            for value in NONSENSE if names else ():
                fields = hidden | buttons | dict.fromkeys(names, value)
                answers.append(visitor.http.post(page.url.join(html.unescape(action)), data=fields))
    assert sum(answer.status_code == 400 for answer in answers) > 40
    wrong = [one for one in answers if one.status_code >= 500 or VALIDATOR_TEXT.search(words_of(one))]
    assert [(one.request.method, str(one.url)[:150], words_of(one)[-200:]) for one in wrong] == []


def test_every_forbidden_names_a_permission(pages, team):
    visitor = ConsoleClient(team, team.token("viewer"))
    texts = {path: words_of(visitor.get(path)) for route, path in pages if "GET" in route.methods}
    refusals = [(path, rest[:80]) for path, text in texts.items() for rest in text.split("Forbidden")[1:]]
    # A page's title is followed by its menu, and its heading says the rest.
    refusals = [(path, rest) for path, rest in refusals if not rest.startswith(" · evalledger")]
    assert len(refusals) > 5
    assert [(path, rest) for path, rest in refusals if not re.search(r"needs? [a-z]+\.[a-z]+", rest)] == []
