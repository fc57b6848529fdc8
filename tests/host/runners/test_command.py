"""The command runner: where a program's results are found, how they are read, and what its exit code means."""

import json

import pytest

from evalledger_host.workflows.resolution import resolve_workflow
from tests.support.paths import MIXED, write
from tests.support.records import counts, exit_status_cause

PLAN, END = {"evalledger": {"planned": 2}}, {"evalledger": {"finished": True}}
GOOD, ALSO_GOOD, BAD = {"id": "a", "passed": True}, {"id": "b", "passed": True}, {"id": "b", "passed": False}
COPY = 'cp rows "$EVALLEDGER_RESULTS"'

pytestmark = pytest.mark.usefixtures("sandbox")


def suite(command, rows="", runner=None, **workflow):
    """Writes a suite with a file named `rows`. A command that is text is given to a shell."""
    write("suite/rows", rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
    words = ["sh", "-c", command] if isinstance(command, str) else command
    settings = {"framework": "command", "command": words, **(runner or {})}
    write("suite/evalledger.yaml", json.dumps({"name": "own", "runner": settings, **workflow}))
    return "suite"


def test_a_table_is_read_with_the_workflows_columns_and_threshold_and_verifies(embedded):
    runner = {"columns": {"id": "Fall"}, "scorer": "f1", "passAt": 0.5}
    made = suite(["cp", "rows", "${EVALLEDGER_RESULTS}.csv"], "Fall;f1\na;0,5\nb;1\n", runner, expectCases=2)
    answer = embedded("run", made, "--bundle-only", "--out", "bundle")
    assert (answer.exit, counts(answer)) == (0, {"planned": 2, "passed": 2})
    assert "2 rows against the native result, read again" in embedded("verify", "bundle").data["checked"]


@pytest.mark.slow
def test_a_worker_reads_a_frameworks_results_from_a_folder_as_an_import_does(cli):
    script = (
        'to="$EVALLEDGER_RESULTS/today"; mkdir -p "$to"; cp rows "$to/run.json"; '
        """echo '{"name": "settings"}' > "$to/config.json"; echo started > "$to/run.log" """
    )
    answer = cli("run", suite(script, MIXED.read_text()), "--managed", "--out", "bundle")
    assert (answer.data["status"], counts(answer)) == ("succeeded", counts(cli("import", MIXED)))
    assert any("read again" in check for check in cli("verify", "bundle").data["checked"])


ENDINGS = {
    "failed cases and exit 1": (f"{COPY}; exit 1", [PLAN, GOOD, BAD, END], (1, "runner_error", "exit_code"), "with 1"),
    "passes and exit 1": (f"{COPY}; exit 1", [PLAN, GOOD, ALSO_GOOD, END], (3, "runner_error", "exit_code"), "with 1"),
    "no end": (COPY, [PLAN, GOOD, ALSO_GOOD], (3, "runner_error", "log_unfinished"), "finished"),
    "no plan": (COPY, [GOOD, ALSO_GOOD], (3, "succeeded", None), ""),
    "no file": ("true", "", (3, "missing_evidence", "no_result"), "no result"),
    "an empty file": (COPY, "", (3, "missing_evidence", "truncated_result"), "results is empty"),
    "other headers": (COPY, "a,b\n1,2\n", (3, "missing_evidence", "unrecognised_result"), "It has `a`, `b`"),
    "no program": (["no-such-program"], "", (3, "missing_evidence", "no_result"), "no-such-program"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("command", "rows", "ending", "words"), ENDINGS.values(), ids=ENDINGS)
def test_a_command_that_did_not_end_well_never_passes(embedded, command, rows, ending, words):
    answer = embedded("run", suite(command, rows), "--bundle-only")
    assert exit_status_cause(answer) == ending, answer.out
    assert words in (answer.data["explanation"] or "")


@pytest.mark.slow
def test_a_gate_can_allow_a_failed_case_only_if_the_command_exits_with_0(embedded):
    gate = write("gate.yaml", "rules:\n  - passRate: {min: 0.5}\n")
    exits = [
        embedded("run", suite(f"{COPY}; exit {code}", [PLAN, GOOD, BAD, END]), "--gate", gate, "--bundle-only").exit
        for code in (0, 1)
    ]
    assert exits == [0, 3]


@pytest.mark.slow
def test_a_threshold_that_the_format_would_ignore_is_refused(embedded):
    answer = embedded("run", suite(COPY, MIXED.read_text(), {"passAt": 0.5}), "--bundle-only")
    assert (answer.exit, "leave out `scorer` and `passAt`" in answer.data["explanation"]) == (3, True)


@pytest.mark.parametrize(
    ("command", "runner", "words"),
    [
        ([], {}, "`runner.command` is required"),
        (["python eval.py"], {}, "put a comma between its words"),
        (["cat", "rows", ">", "$EVALLEDGER_RESULTS"], {}, "no shell reads `>`"),
        (["true"], {"passAt": 1}, "`passAt: 1` needs `scorer`"),
        (["true"], {"args": ["-v"]}, "put the arguments in `command`"),
        (["true"], {"columns": {"pased": "ok"}}, "`pased` is not a field"),
        (["true"], {"dependencies": ["requirements.txt"]}, "`requirements.txt` is not a file of the suite"),
        (["true"], {"dependencies": ["../requirements.txt"]}, "leaves the suite's root"),
        (["true"], {"dependencies": ["rows"]}, "rows"),
        (["true"], {"framework": "dataset", "entry": "rows"}, "remove `command`"),
        ([], {"framework": "dataset"}, "`runner.entry` is required"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_anything_runs(embedded, command, runner, words):
    answer = embedded("validate", suite(command, runner=runner))
    assert (answer.exit, words in answer.error["message"]) == (2, True), answer.out


def test_dependencies_are_pinned_from_the_root_and_belong_to_the_suite():
    write("suite/app/requirements.txt", "")
    write("suite/app/agent.py", "")
    runner = {"framework": "command", "command": ["true"], "dependencies": ["../app/requirements.txt"]}
    workflow = {"name": "own", "root": "..", "runner": runner, "subject": {"name": "app", "paths": ["../app"]}}
    version = resolve_workflow(write("suite/evals/evalledger.yaml", json.dumps(workflow)), None, []).pinned.version
    assert version.suite.runner.dependencies == [file.path for file in version.suite.files] == ["app/requirements.txt"]
    assert [file.path for file in version.subject.files] == ["app/agent.py"]
