"""A credential in a workflow or a result file is refused or masked."""

import io
import json
import zipfile
from pathlib import Path

import pytest

from evalledger._cli.terminal import clip
from evalledger_host.files import hash_file
from evalledger_host.recording.credential_search import credential_in, masked_copy
from evalledger_host.results.common.zip_archive import open_archive
from evalledger_kernel.credentials import MASK, mask_credentials
from evalledger_schemas.errors import BadInputError
from tests.support.fake_credentials import EVERY_KIND, FAKE_CREDENTIALS, KEY, leaked, leaked_under
from tests.support.grading_driver import judge
from tests.support.paths import INSPECT, MIXED, write
from tests.support.records import artifacts, counts
from tests.support.suites import dataset, edited, shell, suite


def hashed(path):
    return hash_file(Path(path), str(path), 1 << 30)


def leaking_promptfoo():
    def change(document):
        for row in document["results"]["results"]:
            row["response"] = (row.get("response") or {}) | {"output": EVERY_KIND}
            row["testCase"]["description"] = f"{row['testCase'].get('description')} {KEY}"
            row["provider"]["label"] = KEY

    return edited(MIXED, change)


def leaking_eval():
    with open_archive(hashed(INSPECT)) as source, zipfile.ZipFile("leak.eval", "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.members:
            value = source.read(name)
            if name.startswith("samples/"):
                value["metadata"] = {"said": EVERY_KIND}
            target.writestr(name, json.dumps(value))
    return Path("leak.eval")


@pytest.mark.parametrize(
    "subject",
    [
        {"command": ["agent", "--api-key", KEY]},
        {"command": ["agent", "--api-key", FAKE_CREDENTIALS["url"][1]]},
        {"command": ["curl", "-H", f"Authorization: {FAKE_CREDENTIALS['bearer'][0]}"]},
        {"command": ["agent"], "env": {"DATABASE": FAKE_CREDENTIALS["url"][0]}},
        {"command": ["agent"], "env": {FAKE_CREDENTIALS["github"][0]: "1"}},
        {"command": ["agent"], "packages": [FAKE_CREDENTIALS["url"][0]]},
        {"url": f"https://agent.internal/{KEY}"},
        {"url": "https://agent.internal/", "model": "m", "systemPrompt": EVERY_KIND},
        {"command": ["agent"], "version": KEY},
        {"command": ["agent"], "concurrency": KEY},
    ],
)
def test_a_workflow_with_a_secret_is_refused_without_showing_it(embedded, subject):
    answer = embedded("validate", dataset(subject))
    assert (answer.exit, "looks like" in answer.error["message"], leaked(answer.out)) == (2, True, [])


def test_a_policy_and_an_evaluator_with_a_secret_are_refused(cli):
    policy = write("gate.yaml", json.dumps({"rules": [{"mustPass": {"cases": [KEY]}}]}))
    evaluator = write("judge.json", json.dumps(judge(template=f"{KEY} {{{{output}}}}")))
    for answer in (cli("import", MIXED, "--gate", policy), cli("evaluator", "import", evaluator)):
        assert (answer.exit, "looks like a provider's key" in answer.out, leaked(answer.out)) == (2, True, [])


@pytest.mark.parametrize("options", [[], ["--managed"], ["--bundle-only"]])
def test_a_result_file_with_a_key_is_refused_before_anything_is_stored(embedded, home, options):
    rows = f'{{"input": "a", "output": "b"}}\n{{"input": "c", "output": "{KEY}"}}\n'
    places = {
        write("plain.jsonl", rows): "plain.jsonl, line 2, holds",
        write("wide.jsonl", rows.encode("utf-16")): "wide.jsonl, line 2, holds",
        write("escaped.jsonl", rows.replace("sk-", "\\u0073k\\u002d")): "escaped.jsonl, line 2, holds",
        leaking_eval(): "leak.eval, member samples/",
    }
    for file, place in places.items():
        answer = embedded("import", file, "--out", "bundle", *options)
        assert (answer.exit, answer.error["code"], leaked(answer.out + answer.err)) == (2, "credential_found", [])
        assert answer.error["message"].startswith(place)
    assert (home.postgres.exists(), Path("bundle").exists()) == (False, False)


def test_a_key_is_found_and_masked_wherever_a_block_ends():
    for before_the_end in (3, 20, 400, (32 << 10) + 3, (32 << 10) + 400):
        text = "\n" * ((1 << 20) - before_the_end) + EVERY_KIND + " " * (1 << 20)
        file = hashed(write("long.txt", text))
        assert f"line {(1 << 20) - before_the_end + 1}," in credential_in(file)
        is_same = masked_copy(file, Path("copy")).path.read_text() == mask_credentials(text)
        assert is_same


def test_a_member_that_a_later_one_supersedes_is_searched_too():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("first", KEY * 3)
        archive.writestr("other", "clean")
    file = hashed(write("twice.eval", data.getvalue().replace(b"other", b"first")))
    assert "member first" in credential_in(file)
    assert credential_in(masked_copy(file, Path("copy"))) is None


@pytest.mark.slow
@pytest.mark.parametrize(("make", "clean"), [(leaking_promptfoo, MIXED), (leaking_eval, INSPECT)])
def test_redact_stores_a_masked_copy_that_verifies_and_keeps_the_frameworks_grades(cli, make, clean):
    reports = ["--junit", "out/a.xml", "--markdown", "out/a.md", "--csv", "out/a.csv"]
    Path("out").mkdir()
    answer = cli("import", file := make(), "--redact", "--out", "out/bundle", *reports)
    assert ("a masked copy is stored" in answer.err, len(answer.data["masked"])) == (True, 1)
    assert MASK in json.dumps(cli("show", "--all").data)
    assert any("read again" in one for one in cli("verify", "out/bundle").data["checked"])
    assert (leaked_under("out"), leaked(answer.out + answer.err), bool(leaked_under(file))) == ({}, [], True)
    assert cli("import", file, "--redact").data["alreadyRecorded"]
    assert counts(answer) == counts(cli("import", clean))


def test_the_sdk_refuses_and_redacts_as_the_command_does(team):
    with pytest.raises(BadInputError, match="redact=True"):
        team.admin.submit_results([leaking_eval()])
    folder = dataset({"command": ["cat"]})
    write(folder / "id_rsa", "x")
    with pytest.raises(BadInputError, match="id_rsa"):
        team.admin.submit(folder)
    assert team.admin.runs.page().items == []
    with pytest.warns(UserWarning, match="a masked copy is stored"):
        accepted = team.admin.submit_results([leaking_eval()], redact=True)
    assert team.admin.runs.get(accepted.run_id).status == "queued"


def test_a_failed_attempts_explanation_is_masked(cli, sandbox):
    folder = shell(f"printf '%s%s' {KEY[:2]} {KEY[2:]} >&2; exit 3", cases=1)
    answer = cli("run", folder, "--out", "bundle")
    Path("bundle/workflow.json").unlink()  # It has the two halves that the command joins.
    assert (answer.exit, leaked_under("bundle"), leaked(answer.out + answer.err)) == (3, {}, [])
    assert MASK.encode() in b"".join(artifacts("log"))


def test_the_terminal_masks_a_credential(cli):
    for answer in (
        cli("import", KEY),
        cli.text("import", KEY),
        cli.text("show", KEY),
        cli.text("runs", KEY),
    ):
        assert (answer.exit, MASK in answer.out + answer.err, leaked(answer.out + answer.err)) == (2, True, [])


def test_text_is_masked_before_it_is_clipped():
    assert clip(f"it is {KEY}", 25) == f"it is {MASK}"


def test_a_new_token_is_not_masked(cli):
    cli("team", "add", "ann", "--role", "admin")
    assert cli("token", "create", "ann").data["token"].startswith("evl_")
    assert cli.text("token", "create", "ann").out.startswith("evl_")


@pytest.mark.slow
def test_an_executed_runs_archive_and_log_are_masked_and_its_grades_stay(cli, sandbox):
    said = f"{KEY[::-1]!r}[::-1]"
    inspect = suite(setup=f"print({said}, file=sys.stderr)", each=f"state.metadata['said'] = {said}")
    answer = cli("run", inspect, "--out", "bundle")
    assert (answer.exit, counts(answer)) == (0, {"planned": 4, "passed": 4})
    assert (answer.err.count("a masked copy is stored"), leaked_under("bundle")) == (2, {})
    assert any("read again" in one for one in cli("verify", "bundle").data["checked"])
