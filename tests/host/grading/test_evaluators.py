"""Saving evaluators, who may call what, plans and readiness."""

import json

import pytest

from evalledger_kernel.canonical import canonical
from tests.support.fake_tool import HASH, SCHEMA
from tests.support.grading_driver import CHECK, assertion, judge, plan, settings, validator
from tests.support.paths import write
from tests.support.server import problem
from tests.support.streams import payload_of


def events(sql, *types):
    found = (payload_of(line) for (line,) in sql("SELECT state FROM evalledger.events ORDER BY notification_id"))
    return [event["data"] for event in found if not types or event["type"] in types]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def of_size(size):
    """Its configuration has exactly that many bytes."""
    made = validator(arguments={"answer": {"value": ""}})
    made["toolValidator"]["arguments"]["answer"]["value"] = "x" * (size - len(canonical(made["toolValidator"])))
    return made


def test_an_edit_is_a_new_version_and_an_export_imports_as_no_change(grading_driver, cli, sql):
    first = assertion("short", "/output", "equals", value={"n": 1.5, "none": None, "text": "1", "far": "\U0001f600"})
    assert grading_driver.save(first, validator())["new"] == ["short", "sources"]
    assert [one["version"] for one in grading_driver.save(assertion("short", "/input"), validator())["saved"]] == [2, 1]
    assert (
        cli("evaluator", "export", "short@1").data["evaluators"][0]["assertion"]["expected"]
        == first["assertion"]["expected"]
    )
    assert cli("evaluator", "export", "--out", "all.json").exit == 0
    assert cli("evaluator", "import", "all.json").data["new"] == []
    assert [(one["evaluatorId"], one["version"]) for one in cli("evaluator", "list").data["evaluators"]] == [
        ("short", 1), ("short", 2), ("sources", 1),
    ]  # fmt: skip
    assert len(events(sql, "evaluator.saved")) == 3


def test_yaml_means_what_the_same_json_does(grading_driver, cli):
    typed = (
        "\ufeffid: a\r\nscore: {name: a, type: Boolean}\r\nassertion:\r\n  pointer: /output\r\n  operator: equals\r\n"
        "  expected: {value: [1, '1', 1.50, no, true, null, 007]}\r\n"
    )
    assert cli("evaluator", "import", write("typed.yaml", typed)).exit == 0
    same = assertion("a", "/output", "equals", value=[1, "1", 1.5, "no", True, None, "007"])
    assert cli("evaluator", "import", write("tabs.json", json.dumps(same, indent="\t"))).data["new"] == []
    wrong = cli("evaluator", "import", write("wrong.yaml", typed.replace("/output", "output")))
    assert wrong.error["message"].startswith("wrong.yaml:4: `assertion.pointer`: a pointer is empty, or starts with")


def test_each_limit_of_an_evaluator_accepts_its_bound_and_refuses_one_more(grading_driver, cli, tool):
    tool.schema = SCHEMA | {"title": "another, so that any argument's name can be saved"}
    makers = {
        65_536: of_size,
        100: lambda count: validator(arguments={f"a{n}": {"value": 1} for n in range(count)}),
        10: lambda depth: validator(arguments={"answer": {"value": nested(depth)}}),
        3_600_000: lambda limit: validator(timeoutMs=limit),
        262_144: lambda limit: validator(maxResponseBytes=limit),
    }
    for bound, make in makers.items():
        assert [cli("evaluator", "import", grading_driver.file(make(size))).exit for size in (bound, bound + 1)] == [
            0,
            2,
        ], bound


def test_a_number_that_json_cannot_carry_exactly_is_refused(grading_driver, cli):
    for value in (float("inf"), float("nan"), 2**53):
        assert (
            cli("evaluator", "import", grading_driver.file(validator(arguments={"answer": {"value": value}}))).exit == 2
        )


def test_a_file_of_evaluators_may_have_16_mib(grading_driver, cli):
    file = json.dumps(assertion("padded", "/output"))
    for size, due in ((16 << 20, 0), ((16 << 20) + 1, 2)):
        assert cli("evaluator", "import", write("large.json", file.ljust(size))).exit == due


def test_a_management_request_may_have_64_kib_and_an_import_16_mib(team):
    evaluator = assertion("padded", "/output", "atMost", value=0.5)
    for path, document, bound in (
        ("evaluators", evaluator, 64 << 10),
        ("evaluator-imports", {"evaluators": [evaluator]}, 16 << 20),
    ):
        at, past = (
            team.http(
                "POST",
                f"/api/v1/{path}",
                content=json.dumps(document).ljust(size),
                headers={"Content-Type": "application/json"},
            )
            for size in (bound, bound + 1)
        )
        assert (at.status_code, problem(past)) == (200, (413, "too_large"))


@pytest.mark.slow
def test_what_could_never_work_is_refused_and_nothing_beside_it_is_saved(grading_driver, cli):
    numeric = {"type": "numeric", "min": 1, "max": 5}
    for evaluator, words in [
        (validator(tool="act"), "classify"),
        (validator(tool="absent"), "register"),
        (validator(url="http://127.0.0.1:1"), "unknown key `url`"),
        (validator(arguments={}), "requires `answer`"),
        (validator(arguments={"answer": {"value": 1}, "locale": {"value": 1}}), "no argument `locale`"),
        (validator(arguments={"answer": {"fromPointer": "/answer"}}), "is not one of"),
        (validator(score=numeric), "say what passes"),
        (assertion("a", "/output", "matches", value="(a)\\1"), "RE2"),
        (assertion("a", "/output", "schema", value={"type": 7}), "not a JSON Schema"),
        (judge(template="{{ secrets }}"), "is not one of"),
        (judge(template="{{output}} {{expected output}}"), "is not one of"),
        *(
            (assertion("a", "/output", "schema", value=schema), words)
            for schema, words in [
                ({"items": {"format": "email"}}, "`format`"),
                ({"$ref": "#"}, "and ends"),
                ({"items": {"$ref": "#/absent"}}, "only to itself"),
                ({"items": {"pattern": "(?=a)"}}, "RE2"),
            ]
        ),
        (judge(model="absent"), "register"),
    ]:
        refused = cli(
            "evaluator", "import", grading_driver.file({"evaluators": [assertion("fine", "/output"), evaluator]})
        )
        assert (refused.exit, words in refused.error["message"]) == (2, True), refused.out
    assert cli("evaluator", "list").data["evaluators"] == []


@pytest.mark.slow
def test_only_a_save_grants_or_repairs_the_execution_identity(grading_driver, cli, tool):
    def identity():
        return cli("config", "show").data["identity"]

    grading_driver.save(validator(), validator("other", "free"))
    assert identity() == [CHECK, "tool:kb/free"]
    cli("tools", "withdraw", CHECK)
    assert cli("evaluator", "import", grading_driver.file(validator())).error["code"] == "tool_not_allowed"
    grading_driver.save(judge())
    assert identity() == ["model:priced", "tool:kb/free"]
    cli("tools", "allow", CHECK)
    grading_driver.answers("yes")
    assert cli("ready", "--evaluator", "sources").data["checks"][0]["code"] == "not_in_identity"
    cli("sample", grading_driver.run, "--evaluator", "sources", "--row", 0)
    grading_driver.grade(plan("sources"))
    assert (grading_driver.outcomes(), tool.calls, CHECK in identity()) == (["not_in_identity"], [], False)
    assert grading_driver.save(validator())["new"] == []
    assert grading_driver.grade(plan("sources"))["counts"]["scored"] == 1


def test_a_change_of_config_is_recorded_once_and_never_undoes_an_administrators(grading_driver, cli, sql, tool):
    cli("tools", "withdraw", CHECK)
    cli("config", "capture", "off")
    connectors = settings(tool)["connectors"]
    connectors["kb"]["tools"]["check"]["feeUsd"] = "0.50"
    grading_driver.configure(connectors=connectors)
    shown = [cli("config", "show").data for _ in range(2)][1]
    assert (CHECK in shown["allowance"], shown["capture"]) == (False, {"team": "off"})
    assert [event["tools"][CHECK]["feeUsd"] for event in events(sql, "config.recorded")] == ["0.002", "0.5"]
    assert {one["id"]: one["refusal"] for one in cli("tools", "list").data["tools"]}["tool:kb/act"] == "tool_not_usable"


@pytest.mark.slow
def test_a_server_records_its_config_when_it_starts_and_not_before(grading_driver, serve, database_url, monkeypatch):
    file = grading_driver.configure(capture="off")
    running = serve(database_url, "--only", "public", "--config", file)
    team = running.first_team()
    grading_driver.configure(capture="full")
    monkeypatch.setenv("EVALLEDGER_HOME", str(running.home))
    assert grading_driver.cli("config", "show", "--config", file).data["defaultCapture"] == "off"
    assert (team.admin.grading.settings().default_capture, len(team.admin.grading.settings().allowance)) == ("off", 4)
    team.close()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("connectors: {kb: {}}", "either `command` or `url`"),
        ("connectors: {kb: {command: [a], tools: {t: {schemaHash: abc}}}}", "expected the form sha256:"),
        (f"connectors: {{kb: {{command: [a], tools: {{t: {{schemaHash: '{HASH}', feeUsd: -1}}}}}}}}", "0 or more"),
        ("connectors: {kb: {command: [a], secret: EVALLEDGER_TOKEN}}", "never sent on"),
        ("teams: {default: {allowedTools: ['tool:kb/t']}}", "not among the connectors' tools"),
        ("models: {m: {secret: OTHER_API_KEY}}", "needs the `url`"),
    ],
)
def test_config_check_names_the_line_and_the_cause(embedded, text, words):
    error = embedded("config", "check", "--config", write("wrong.yaml", f"capture: full\n{text}\n")).error
    assert (error["problems"][0]["line"], words in error["message"]) == (2, True), error


@pytest.mark.parametrize(
    ("secret", "variable", "path"),
    [
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/v1/messages"),
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/deployments/priced/chat/completions"),
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "/v1beta/openai/chat/completions"),
    ],
)
def test_a_known_providers_key_is_all_that_a_judges_model_needs(grading_driver, monkeypatch, secret, variable, path):
    monkeypatch.setenv(secret, grading_driver.model.key)
    monkeypatch.setenv(variable, grading_driver.model.url)
    grading_driver.configure(models={"priced": {"secret": secret}})
    grading_driver.save(judge())
    grading_driver.answers("yes")
    grading_driver.grade(plan("judge"))
    assert [seen[1].partition("?")[0] for seen in grading_driver.model.seen] == [path]


@pytest.mark.slow
def test_a_plan_that_cannot_be_followed_is_refused(grading_driver, cli):
    twin = assertion("twin", "/input") | {"score": {"name": "a0", "type": "boolean"}}
    grading_driver.save(validator(), twin, *(assertion(f"a{n}", "/output") for n in range(10)))
    grading_driver.answers("yes")
    ten = [f"a{n}" for n in range(10)]
    assert grading_driver.grade(plan(*ten))["counts"]["scored"] == 10
    cycle = {"enrichment": {"evaluatorId": "sources", "version": 1, "evidenceFrom": "enrichment"}}
    for document in (
        {},
        plan(*ten, enrichment="sources"),
        plan("a0", "a0"),
        plan(dependents=["a0"]),
        cycle,
        plan(enrichment="a0"),
        plan("a0", "twin"),
    ):
        assert (
            cli("grade", grading_driver.run, "--plan", grading_driver.file(document)).error["code"] == "invalid_plan"
        ), document
    assert (
        cli("grade", grading_driver.run, "--plan", grading_driver.file(plan("a0@2"))).error["code"]
        == "evaluator_not_found"
    )
    assert len(cli("pass", "list", grading_driver.run).data["passes"]) == 1


def test_readiness_names_each_problem_with_its_remedy_and_changes_and_spends_nothing(grading_driver, cli, sql, tool):
    grading_driver.save(validator(), assertion("reads", "/evidence"), judge(model="unpriced"))
    whole = grading_driver.file(plan("judge", enrichment="sources", dependents=["reads"]))
    ready = cli("ready", "--plan", whole)
    assert (ready.exit, {one["check"] for one in ready.data["checks"]}) == (
        0, {"registration", "schema", "capture", "content_authority", "funding", "evidence"},
    )  # fmt: skip
    assert (
        cli("ready", "--plan", grading_driver.file(plan("judge", "reads", enrichment="sources"))).data["planHash"]
        != ready.data["planHash"]
    )
    for command in (
        ["tools", "withdraw", CHECK],
        ["config", "capture", "metadata", "--identity"],
        ["funds", "set", "0.001"],
    ):
        cli(*command)
    before, unready = events(sql), cli("ready", "--plan", whole)
    problems = {one["code"]: one["remedy"] for one in unready.data["checks"] if not one["ok"]}
    assert (unready.exit, list(problems)) == (
        2,
        ["tool_not_allowed", "capture_not_full", "funds_exhausted", "unpriced_call"],
    )
    assert all("evalledger " in remedy for remedy in problems.values())
    assert (events(sql), tool.calls, grading_driver.model.seen) == (before, [], [])
