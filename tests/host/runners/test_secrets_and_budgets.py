"""Secrets, grants and money, through the command line."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from evalledger_host.grants.upstreams import upstream_for
from tests.support.paths import program, write
from tests.support.records import artifacts, counts, event_bodies, exit_status_cause, files_holding
from tests.support.suites import VERSIONS, configure, dataset, shell, suite, workflow
from tests.support.upstream import REAL_KEY, Upstream, reply_normally

pytestmark = pytest.mark.slow

MODEL = {"model": "priced", "secrets": ["OPENAI_API_KEY"]}
OPENAI = ["OPENAI_API_KEY"]


@pytest.fixture(autouse=True)
def _a_persons_own_key(home, sandbox, upstream, monkeypatch):
    """As they would set it for their own client. The config has nothing but a price."""
    monkeypatch.setenv("OPENAI_API_KEY", REAL_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    configure(home)


def owed(upstream):
    return (upstream.tokens["input"] + 2 * upstream.tokens["output"]) / Decimal(1_000)


def cost(answer):
    return Decimal(answer.data["cost"]["knownUsd"]), answer.data["cost"]["coverage"]


def promptfoo_with_openai(**environment):
    program("node")
    config = {
        "prompts": ["Say ok to {{name}}"],
        # Its own price, which is not the host's.
        "providers": [{"id": "openai:chat:priced", "config": {"cost": 1}}],
        "tests": [{"vars": {"name": name}, "assert": [{"type": "equals", "value": "ok"}]} for name in "abc"],
    }
    write("suite/config.json", json.dumps(config))
    return workflow({"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.json"}, **environment)


def test_an_unmodified_suite_is_metered_once_and_its_key_is_nowhere(cli, upstream, sql, tmp_path):
    gate = write("gate.yaml", "rules: [{passRate: {min: 1}}, {cost: {maxUsd: 1}}]")
    answer = cli("run", promptfoo_with_openai(secrets=OPENAI), "--gate", gate, "--out", "bundle")
    assert (answer.exit, cost(answer), answer.data["metered"]["calls"]) == (0, (owed(upstream), "complete"), 3)
    assert cost(cli("show")) == cost(cli("verify", "bundle")) == cost(answer)
    assert (cli("audit").exit, "metered 3 calls" in cli.text("show").out) == (0, True)
    tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'evalledger'").fetchall()
    stored = [sql(f"TABLE evalledger.{name}").fetchall() for (name,) in tables]
    # The bundle has all that the content store holds, in the clear.
    assert (REAL_KEY in repr([stored, answer]), files_holding(REAL_KEY, tmp_path)) == (False, [])
    assert {headers["Authorization"] for _, _, headers, _ in upstream.seen} == {f"Bearer {REAL_KEY}"}


PROMPTFOO_PROVIDERS = {
    "openrouter:priced": ("OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "/v1/chat/completions"),
    "deepseek:priced": ("DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL", "/v1/chat/completions"),
    "togetherai:priced": ("TOGETHER_API_KEY", "TOGETHER_BASE_URL", "/v1/chat/completions"),
    "xai:priced": ("XAI_API_KEY", "XAI_BASE_URL", "/v1/chat/completions"),
    "azure:chat:priced": ("AZURE_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/deployments/priced/chat/completions"),
    "google:gemini-priced": (
        "GOOGLE_API_KEY",
        "GOOGLE_GEMINI_BASE_URL",
        "/v1beta/models/gemini-priced:generateContent",
    ),
}


def test_promptfoos_other_providers_need_only_their_secrets_name(embedded, home, upstream, monkeypatch):
    program("node")
    write(home.home / "config.yaml", "prices: {priced: &a {input: 1, output: 2}, gemini-priced: *a}")
    for secret, address, _ in PROMPTFOO_PROVIDERS.values():
        monkeypatch.setenv(secret, f"real-{secret}")
        monkeypatch.setenv(
            address,
            upstream.url + ("/v1" if secret in ("OPENROUTER_API_KEY", "TOGETHER_API_KEY", "XAI_API_KEY") else ""),
        )
    upstream.behave = lambda call: call.send(call.model_reply())
    tests = [{"assert": [{"type": "equals", "value": "ok"}]}]
    write("suite/config.json", json.dumps({"prompts": ["Hi"], "providers": list(PROMPTFOO_PROVIDERS), "tests": tests}))
    runner = {"framework": "promptfoo", "version": VERSIONS["promptfoo"], "entry": "config.json"}
    secrets = [secret for secret, _, _ in PROMPTFOO_PROVIDERS.values()]
    answer = embedded("run", workflow(runner, secrets=secrets), "--bundle-only")
    assert (answer.exit, counts(answer)["passed"], cost(answer)) == (0, 6, (owed(upstream) / 1_000, "complete")), answer
    for secret, _, path in PROMPTFOO_PROVIDERS.values():
        assert [
            seen.partition("?")[0] for _, seen, headers, _ in upstream.seen if f"real-{secret}" in str(headers)
        ] == [path]
    assert "evalledger-" not in repr(upstream.seen)


@pytest.mark.parametrize(
    ("secret", "address", "path"),
    [
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/v1/chat/completions"),
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "/v1beta/openai/chat/completions"),
    ],
)
def test_a_subject_may_be_a_model_at_azure_or_gemini(embedded, upstream, monkeypatch, secret, address, path):
    monkeypatch.setenv(secret, REAL_KEY)
    monkeypatch.setenv(address, upstream.url)
    upstream.behave = lambda call: call.send(call.model_reply())
    answer = embedded("run", dataset(MODEL | {"secrets": [secret]}), "--bundle-only")
    assert (answer.exit, cost(answer), {seen[1] for seen in upstream.seen}) == (0, (owed(upstream), "complete"), {path})


def test_an_azure_key_without_its_address_says_which_variable_to_set(embedded, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", REAL_KEY)
    answer = embedded("run", suite(secrets=["AZURE_OPENAI_API_KEY"]), "--bundle-only")
    assert (exit_status_cause(answer)[2], "set AZURE_OPENAI_ENDPOINT" in answer.data["explanation"]) == (
        "missing_secret",
        True,
    )


def test_usage_that_has_no_price_leaves_the_runs_cost_partial(embedded, upstream):
    upstream.behave = lambda call: call.send(call.model_reply() | {"service_tier": "priority"})
    answer = embedded("run", dataset(MODEL), "--bundle-only", "--out", "bundle")
    assert cost(answer) == cost(embedded("verify", "bundle")) == (owed(upstream), "partial")
    assert answer.data["metered"]["calls"] == answer.data["counts"]["planned"] == 4


def test_the_default_budget_stops_a_model_with_no_price_and_its_cost_stays_unknown(embedded, upstream):
    usage = {"prompt_tokens": 200_000, "completion_tokens": 10}
    upstream.behave = lambda call: call.send(call.model_reply() | {"usage": usage})
    answer = embedded("run", dataset(MODEL | {"model": "ours"}), "--bundle-only")
    assert (exit_status_cause(answer), len(upstream.seen)) == ((3, "resource_exhausted", "budget_exhausted"), 2)
    assert (cost(answer), "`prices`" in answer.data["explanation"]) == ((0, "unknown"), True)


def test_an_answer_that_the_provider_broke_off_is_not_graded(embedded, upstream):
    choices = [{"message": {"content": "ok"}, "finish_reason": "error", "error": {"code": 502}}]
    upstream.behave = lambda call: call.send(call.model_reply() | {"choices": choices})
    answer = embedded("run", dataset(MODEL), "--bundle-only")
    assert (exit_status_cause(answer), counts(answer).get("passed", 0)) == ((3, "subject_error", "upstream_failed"), 0)


RUNAWAY = """
from contextlib import suppress
from openai import OpenAI

def test_runaway():
    client = OpenAI()
    while True:
        with suppress(Exception):
            client.chat.completions.create(model="priced", messages=[{"role": "user", "content": "again"}])
"""


def test_the_budget_stops_a_runaway_suite_that_swallows_every_error(embedded, upstream):
    write("suite/test_runaway.py", RUNAWAY)
    runner = {"framework": "deepeval", "version": VERSIONS["deepeval"], "entry": "test_runaway.py"}
    answer = embedded("run", workflow(runner, secrets=OPENAI, budget={"maxUsd": 1}), "--bundle-only")
    assert exit_status_cause(answer) == (3, "resource_exhausted", "budget_exhausted")
    assert (cost(answer), 1 < owed(upstream) < Decimal("1.04")) == ((owed(upstream), "partial"), True)
    assert "maxUsd: 1" in answer.data["explanation"]


def test_a_key_that_the_workflow_does_not_declare_is_not_given(embedded, upstream):
    answer = embedded("run", promptfoo_with_openai(), "--bundle-only")
    assert (exit_status_cause(answer), upstream.seen) == ((3, "unsupported", "undeclared_secret"), [])
    assert "add `secrets: [OPENAI_API_KEY]`" in answer.data["explanation"]


CALLER = """
import json, os, sys, urllib.request
case = sys.stdin.read()
handle = os.environ["OPENAI_API_KEY"]
request = json.dumps({"model": "priced", "messages": [case]}).encode()
try:
    headers = {"Authorization": "Bearer " + os.environ.get("STOLEN", handle)}
    urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/responses", request, headers))
    print("ok" if case == "c0" else handle)
except OSError as error:
    print(error)
"""


def calling(**subject):
    write("suite/agent.py", CALLER)
    return dataset({"paths": ["agent.py"], "command": ["python", "agent.py"], "secrets": OPENAI, **subject}, cases=2)


def test_a_handle_that_got_into_a_result_is_dead_and_each_call_has_its_rows_trace(embedded, upstream):
    embedded("run", calling(), "--bundle-only", "--out", "bundle")
    rows = [json.loads(line) for line in artifacts("result")[0].splitlines()]
    traces = [call["trace"] for call in event_bodies("call.finished")]
    assert (traces, len(set(traces))) == ([row["trace"] for row in rows], 2)
    later = embedded("run", calling(env={"STOLEN": rows[1]["output"]}), "--bundle-only", "--out", "later")
    assert (counts(later)["failed"], len(upstream.seen), b"401" in artifacts("result", "later")[0]) == (2, 2, True)


def test_an_upstream_failure_that_the_agent_swallows_is_never_a_score(cli, upstream):
    upstream.behave = lambda call: call.send({}, 500) if b"c1" in call.body else reply_normally(call)
    answer = cli("run", calling(), "--managed", "--out", "bundle")
    assert (exit_status_cause(answer), answer.data["counts"]["failed"]) == ((3, "subject_error", "upstream_failed"), 0)
    assert f"{upstream.destination}, answered 500" in answer.data["explanation"]
    assert (cost(answer), cli("verify", "bundle").exit) == ((owed(upstream), "partial"), 0)


def test_an_upstream_that_stalls_times_the_attempt_out(embedded, upstream):
    upstream.behave = upstream.stall
    answer = embedded("run", dataset(MODEL, callTimeoutSeconds=1), "--bundle-only")
    assert (exit_status_cause(answer), cost(answer)) == ((3, "timed_out", "upstream_stalled"), (0, "unknown"))


REFUSALS = {
    "secret_not_granted": ({"secrets": ["GITHUB_TOKEN"]}, "secrets: {GITHUB_TOKEN: {url:"),
    "missing_secret": ({"secrets": ["ANTHROPIC_API_KEY"]}, "set ANTHROPIC_API_KEY on the host"),
    "network_not_granted": ({"network": ["HTTP://LocalHost:8001/x"]}, 'network: ["127.0.0.1:8001"]'),
    "mounts_not_granted": ({"mounts": ["/srv/data"]}, 'mounts: ["/srv/data"]'),
    "budget_not_granted": ({"budget": {"maxUsd": 3}}, "up to 2"),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_the_host_does_not_grant_ends_the_attempt_before_anything_runs(embedded, home, monkeypatch, cause):
    monkeypatch.setenv("GITHUB_TOKEN", "the host's own")
    configure(home, {"other": {"network": ["127.0.0.1:8001"], "mounts": ["/srv"]}}, maxUsd=2)
    environment, words = REFUSALS[cause]
    answer = embedded("run", suite(**environment), "--bundle-only", "--out", "bundle")
    assert (exit_status_cause(answer), words in answer.data["explanation"]) == ((3, "unsupported", cause), True)
    assert (event_bodies("framework.attempted")[-1]["exitCode"], embedded("verify", "bundle").exit) == (None, 0)


def test_a_mount_cannot_open_the_hosts_keys_or_lead_out_of_what_is_allowed(embedded, home, tmp_path):
    home.host_signer()
    Path("allowed").mkdir()
    Path("allowed/link").symlink_to(tmp_path)
    for allowed, wanted in ((tmp_path, home.keys), (tmp_path / "allowed", tmp_path / "allowed/link"), ("/", "/proc")):
        configure(home, mounts=[str(allowed)])
        assert (
            exit_status_cause(embedded("run", suite(mounts=[str(wanted)]), "--bundle-only"))[2] == "mounts_not_granted"
        )
    configure(home, mounts=[str(tmp_path)])
    script = f"ls '{home.home}/config.yaml' >&2 && ! ls '{home.host_key}' && echo ok"
    assert (
        embedded("run", dataset({"command": ["sh", "-c", script], "mounts": [str(tmp_path)]}), "--bundle-only").exit
        == 0
    )


def test_a_workflow_cannot_choose_where_a_secret_goes(embedded, upstream):
    with Upstream() as own:
        elsewhere = embedded("run", dataset(MODEL | {"url": f"{own.url}/v1"}), "--bundle-only")
        renamed = embedded("run", calling(env={"OPENAI_BASE_URL": f"{own.url}/v1"}), "--bundle-only")
    assert (exit_status_cause(elsewhere), own.seen) == ((3, "unsupported", "secret_not_granted"), [])
    assert (renamed.data["status"], len(upstream.seen)) == ("succeeded", 2)


def test_a_worker_grants_a_key_only_to_the_team_that_its_config_names(team, remote, home, upstream, monkeypatch):
    monkeypatch.setenv("TEAMS_OWN", REAL_KEY)
    secret = {"OPENAI_API_KEY": {"url": f"{upstream.url}/v1", "variable": "TEAMS_OWN"}}
    worker = team.worker("first", "--config", configure(home, {"other": {"secrets": secret}}))
    assert (exit_status_cause(remote("run", dataset(MODEL), "--managed")), worker.stop()) == (
        (3, "unsupported", "secret_not_granted"),
        0,
    )
    team.worker("second", "--config", configure(home, {team.name: {"secrets": secret}}))
    view = team.admin.wait(team.admin.submit("suite").run_id)
    assert (view.gate.verdict, Decimal(view.cost.known_usd), view.metered.calls) == ("pass", owed(upstream), 4)
    assert (remote("audit").exit, REAL_KEY in team.workers[-1].log + team.server.log) == (0, False)


def test_without_a_sandbox_the_gateway_works_and_cannot_vouch_for_the_whole_cost(embedded, upstream, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    answer = embedded("run", dataset(MODEL, sandbox="preferred"), "--bundle-only")
    assert (answer.exit, answer.data["isolation"], cost(answer)) == (0, "none", (owed(upstream), "partial"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("teams: {default: {secrets: [MINE]}}", "`MINE` needs a `url`"),
        ("teams: {default: {secrets: {A: {url: 'https://a', variable: EVALLEDGER_TOKEN}}}}", "own credentials"),
        ("teams: {default: {secrets: {OPENAI_API_KEY: sk-123}}}", "expected `key: value` pairs"),
        ("teams: {default: {secrets: {A: {url: 'https://a:sk-123@b'}}}}", "no password"),
        ("teams: {default: {secrets: {A: {ulr: x}}}}", "unknown key `ulr`"),
        ("teams: {default: {netwrk: [a]}}", "did you mean `network`?"),
        ("teams: {default: {network: ['*.example.com']}}", "write one host"),
        ("prices: {m: {input: $1, output: 1}}", "write a plain number"),
    ],
)
def test_a_bad_config_is_named_with_its_line_and_quotes_no_secret(embedded, text, expected):
    answer = embedded("run", shell(""), "--bundle-only", "--config", write("other.yaml", text))
    assert (answer.exit, answer.error["code"], answer.error["problems"][0]["line"]) == (2, "invalid_config", 1)
    assert (expected in answer.error["message"], "sk-123" in answer.out) == (True, False)


def test_listing_a_key_in_the_config_does_not_move_it_from_the_hosts_own_address(home, upstream):
    configure(home, secrets=OPENAI)
    assert upstream_for("OPENAI_API_KEY", "default", home.host_environment(personal=False)).url == f"{upstream.url}/v1"


def test_a_config_with_only_a_comment_is_empty(home):
    write(home.home / "config.yaml", "# Nothing yet.\n")
    assert home.host_environment(personal=True).config.teams == {}
