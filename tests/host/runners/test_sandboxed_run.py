"""The real Inspect, in the real sandbox. Each denial is tried on a file or server that the test made."""

import json
import secrets
import shutil
import signal
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from evalledger_host.runners import RUNNERS
from evalledger_host.runners.installer import Installer
from evalledger_host.sandbox.process import Command, ProcessTree, Workspace
from evalledger_host.sandbox.runtime import Runtime
from evalledger_schemas.workflow import Environment, PinnedRunner
from tests.support.cli import eventually, finish, processes_naming, start
from tests.support.paths import EXAMPLE, unshare, write
from tests.support.records import artifacts, event_bodies, exit_status_cause
from tests.support.streams import payload_of
from tests.support.suites import shell, suite

pytestmark = pytest.mark.slow

STALL = """
if case == "c2":
    print("stalling", flush=True)
    import anyio
    await anyio.sleep(600)
"""


def stalled(home):
    return any(b"stalling" in log.read_bytes() for log in home.work.glob("**/writable/log"))


def test_the_example_runs_is_admitted_passes_and_verifies(embedded, home, sandbox):
    before = sorted(EXAMPLE.rglob("*"))
    answer = embedded("run", EXAMPLE, "--out", "bundle")
    assert (answer.exit, answer.data["origin"], answer.data["isolation"]) == (0, "executed", "sandbox")
    assert answer.data["counts"] == {
        "planned": 20,
        "passed": 19,
        "failed": 1,
        "errored": 0,
        "unscored": 0,
        "missing": 0,
    }
    assert answer.data["workflow"] == embedded("validate", EXAMPLE).data["workflow"]
    assert [row["label"] for row in embedded("show").data["rows"]] == ["endless-spinner"]
    assert embedded("verify", "bundle").data["gate"]["verdict"] == "pass"
    types = [payload_of(line)["type"] for line in Path("bundle/events.jsonl").read_bytes().splitlines()]
    assert types == [
        "workflow.validated", "framework.attempted", *["artifact.committed"] * 3, "framework.attempted",
        "framework.result.accepted", "measurements.projected", "gate.decided", "workflow.completed",
    ]  # fmt: skip
    installed = json.loads(artifacts("packages")[0])["packages"]
    assert (installed["inspect_ai"], "pydantic" in installed) == ("0.3.298", True)
    assert (sorted(EXAMPLE.rglob("*")), list(home.work.iterdir())) == (before, [])


def test_an_installed_suite_needs_no_network_or_database_and_a_worse_agent_fails_its_gate(embedded, home, sandbox):
    RUNNERS["inspect"].install(PinnedRunner(framework="inspect", version="0.3.298"), Installer(home.cache, print))
    answer = embedded("validate", EXAMPLE)
    shutil.copytree(EXAMPLE, "worse")
    write("worse/router.py", Path("worse/router.py").read_text().replace("(5, [", "(1, ["))
    offline = unshare("--map-current-user", "--net")
    worse = finish(start("run", "worse", "--bundle-only", prefix=offline, EVALLEDGER_DATABASE_URL="nonsense"))
    assert (worse.exit, worse.codes) == (1, ["pass_rate_below_min", "must_pass_failed"])
    assert (worse.data["suite"], "Installing" in worse.err) == (answer.data["suite"], False)
    assert worse.data["subject"] != answer.data["subject"]


def test_a_suite_sees_only_what_it_was_given(embedded, home, sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("PLANTED", "in the host's environment")
    write("suite/.env", "FROM_FILE=1")
    daemon = f"daemon-{secrets.token_hex(8)}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hidden = [
            home.host_key,
            home.postgres,
            write("outside.txt", "x").resolve(),
            "/suite/.env",
            "/suite/evalledger.yaml",
        ]
        probe = f"""
            import glob, json, resource
            def allowed(action):
                try:
                    action()
                    return True
                except OSError:
                    return False
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            targets = ("/suite/task.py", "/suite/new", "/runtime/new", "/new", "/dev/new", "/out/new")
            print("FOUND", json.dumps({{
                "readable": [path for path in {list(map(str, hidden))} if allowed(lambda: os.stat(path))],
                "writable": [path for path in targets if allowed(lambda: open(path, "a"))],
                "network": allowed(lambda: socket.create_connection({listener.getsockname()}, 5)),
                "interfaces": [name for _, name in socket.if_nameindex()],
                "sockets": glob.glob("/tmp/evalledger-pg-*"),
                "variables": list({{"PLANTED", "FROM_FILE", "EVALLEDGER_HOME", "MODE"}} & set(os.environ)),
                "inherited": any(b"PLANTED" in open(path, "rb").read() for path in glob.glob("/proc/*/environ")
                                 if allowed(lambda: open(path, "rb").read())),
                "capabilities": [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")],
                "user": os.getuid(),
                "ownNamespace": os.system("unshare --user true") == 0,
                "processes": len(glob.glob("/proc/[0-9]*")),
                "fileSize": resource.getrlimit(resource.RLIMIT_FSIZE)[1] >> 20,
                "home": [name for name in os.listdir(pathlib.Path.home()) if name not in (".local", ".cache")],
            }}))
            (pathlib.Path.home() / "token").write_text("left" + " in the home")
            subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", "{daemon}"], start_new_session=True)
        """
        answer = embedded("run", suite(probe, env={"MODE": "x"}, ignoreEnv=["FROM_FILE"]), "--out", "bundle")
    assert answer.exit == 0, answer.err
    assert json.loads(artifacts("log")[0].split(b"FOUND")[1].splitlines()[0]) == {
        "readable": [],
        "writable": ["/suite/task.py", "/suite/new", "/out/new"],
        "network": False,
        "interfaces": ["lo"],
        "sockets": [],
        "variables": ["MODE"],
        "inherited": False,
        "capabilities": [0, 0, 0],
        "user": 1000,
        "ownNamespace": "--disable-userns" not in sandbox.options,
        "processes": 2,
        "fileSize": 1024,
        "home": [],
    }
    assert processes_naming(daemon) == []
    assert not any(b"left in the home" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_home_inside_the_interpreters_folder_is_covered(sandbox, tmp_path):
    prefix, workspace = tmp_path / "prefix", Workspace(tmp_path / "work")
    write(prefix / "share/keys/host.pem", "secret")
    write(prefix / "lib.py", "needed")
    command = Command(["/bin/cat", str(prefix / "lib.py"), str(prefix / "share/keys/host.pem")], {})
    covering = replace(sandbox, private=[prefix / "share/keys"])
    with covering.start(command, workspace, Runtime("", workspace.suite, [prefix], {}), Environment()) as tree:
        tree.process.wait()
    assert ("needed" in workspace.log.read_text(), "secret" in workspace.log.read_text()) == (True, False)


def test_a_terminated_run_is_sealed_as_cancelled_with_what_it_has(cli, home, sandbox):
    lenient = write("gate.yaml", "rules: [{passRate: {min: 0}}]\nminCoverage: 0\n")
    process = start("run", suite(each=STALL), "--gate", lenient, "--out", "bundle")
    eventually(lambda: stalled(home) or process.poll() is not None)
    assert cli("show").data["status"] == "running"
    process.send_signal(signal.SIGTERM)
    answer = finish(process)
    assert exit_status_cause(answer) == (3, "cancelled", "interrupted")
    assert (answer.data["counts"]["passed"], answer.data["counts"]["planned"]) == (2, 4)
    assert cli("verify", "bundle").data["status"] == "cancelled"


def test_a_killed_run_takes_its_suite_with_it_and_is_abandoned_by_the_next_command(embedded, home, sandbox):
    marker = f"marker-{secrets.token_hex(8)}"
    process = start("run", shell(f"echo stalling >&2; sleep 600  # {marker}"))
    eventually(lambda: stalled(home) or process.poll() is not None)
    assert processes_naming(marker)
    process.kill()
    finish(process)
    eventually(lambda: not processes_naming(marker) and not processes_naming(home.postgres))
    (run,) = embedded("runs").data["runs"]
    assert (run["status"], run["gate"]["verdict"], list(home.work.iterdir())) == ("abandoned", "inconclusive", [])


ENDINGS = {
    "the subject raises": (
        {"each": "if case == 'c2': raise ConnectionError('backend is down')"},
        ("subject_error", "framework_reported_error", "backend is down"),
    ),
    "exit 0 with no result": ({"setup": "os._exit(0)"}, ("missing_evidence", "no_result", "exited with 0")),
    "a broken task": ({"setup": "import absent_module"}, ("missing_evidence", "no_result", "absent_module")),
    "exit 0 in mid-run": ({"each": "if case == 'c2': os._exit(0)"}, ("runner_error", "log_unfinished", "before it")),
    "a crash after a good log": (
        {"setup": "import atexit; atexit.register(os._exit, 7)"},
        ("runner_error", "exit_code", "exited with 7"),
    ),
    "a foreign log": (
        {"setup": "os.makedirs('/out/logs', exist_ok=True); open('/out/logs/x.json', 'w').write('[]')\nos._exit(0)"},
        ("missing_evidence", "unrecognised_result", "logs/x.json"),
    ),
    "a pipe in the output": (
        {"setup": "os.mkfifo('/out/pipe'); os._exit(0)"},
        ("runner_error", "unsafe_output", "pipe"),
    ),
    "too much memory": (
        {"setup": "held = b'x' * (600 << 20); time.sleep(600)", "memoryMb": 500},
        ("resource_exhausted", "memory_limit", "memoryMb: 500"),
    ),
    "too many processes": (
        {"setup": "[subprocess.Popen(['sleep', '600']) for _ in range(20)]; time.sleep(600)", "maxProcesses": 10},
        ("resource_exhausted", "process_limit", "maxProcesses: 10"),
    ),
    "too much output": (
        {"setup": "[open(f'/tmp/{n}', 'w').write('x' * 900_000) for n in range(9)]; time.sleep(600)", "maxOutputMb": 5},
        ("resource_exhausted", "output_limit", "maxOutputMb: 5"),
    ),
}


@pytest.mark.parametrize(("settings", "expected"), ENDINGS.values(), ids=ENDINGS)
def test_an_attempt_that_goes_wrong_is_sealed_with_its_status_and_never_passes(cli, sandbox, settings, expected):
    status, cause, words = expected
    answer = cli.text("run", suite(**settings), "--out", "bundle")
    assert words in answer.out + answer.err
    verified = cli("verify", "bundle").data
    assert (answer.exit, verified["status"], verified["cause"]) == (3, status, cause)


def test_a_suite_that_ignores_the_interrupt_is_killed(cli, sandbox, monkeypatch):
    monkeypatch.setattr("evalledger_host.sandbox.supervisor._GRACE_SECONDS", 0.2)
    monkeypatch.setattr(ProcessTree, "interrupt", lambda tree: None)
    answer = cli("run", shell("sleep 600", timeoutSeconds=1), "--out", "bundle")
    assert exit_status_cause(answer) == (3, "timed_out", "time_limit")
    assert event_bodies("framework.attempted")[-1]["exitCode"] == 128 + signal.SIGKILL


def test_forked_workers_are_not_charged_for_the_memory_that_they_share(cli, sandbox):
    forks = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(12): time.sleep(0.5)"
    assert exit_status_cause(cli("run", suite(forks, memoryMb=700))) == (0, "succeeded", None)


def test_a_limit_leaves_cases_missing_though_inspect_reports_success(cli, sandbox):
    answer = cli("run", suite(args=["--limit", "2", "--epochs", "2"]))
    assert (*exit_status_cause(answer), answer.data["counts"]["missing"]) == (3, "succeeded", None, 4)


def test_a_required_sandbox_that_is_absent_runs_nothing(cli, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    answer = cli("run", suite())
    assert (answer.exit, answer.error["code"], cli("runs").data["runs"]) == (6, "sandbox_unavailable", [])


def test_a_preferred_sandbox_that_is_absent_is_on_the_record(home):
    folder = suite("assert 'EVALLEDGER_HOME' not in os.environ", sandbox="preferred")
    RUNNERS["inspect"].install(PinnedRunner(framework="inspect", version="0.3.298"), Installer(home.cache, print))
    policy = write("gate.yaml", "rules: [{passRate: {min: 1}}, {provenance: {isolation: sandbox}}]")
    offline = unshare("--map-current-user", "--net")
    answer = finish(start("run", folder, "--gate", policy, "--bundle-only", prefix=offline, PATH="/nowhere"))
    assert (answer.data["status"], answer.data["isolation"]) == ("succeeded", "none")
    assert (answer.codes, "without a sandbox" in answer.err) == (["isolation_not_allowed"], True)


def test_without_a_sandbox_a_timeout_still_ends_the_whole_tree(home):
    daemon = f"daemon-{secrets.token_hex(8)}"
    script = f"setsid sh -c 'sleep 600; true' {daemon[:9]}''{daemon[9:]} & sleep 600"
    folder = shell(script, sandbox="preferred", timeoutSeconds=2)
    process = start("run", folder, "--bundle-only", PATH="/nowhere")
    eventually(lambda: processes_naming(daemon) or process.poll() is not None)
    assert processes_naming(daemon)
    answer = finish(process)
    assert (*exit_status_cause(answer), answer.data["subjectMode"]) == (3, "timed_out", "time_limit", "in_process")
    eventually(lambda: not processes_naming(daemon), seconds=30)


def test_a_framework_that_cannot_be_installed_is_named_and_records_nothing(cli, monkeypatch, tmp_path):
    """Against an index that the test made, with nothing in it."""
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("EVALLEDGER_CACHE", str(tmp_path / "cache"))
    answer = cli("run", suite(sandbox="preferred"))
    assert (answer.exit, "inspect-ai==0.3.298" in answer.error["message"]) == (2, True)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1/")
    assert (cli("run", "suite").exit, cli("runs").data["runs"]) == (6, [])
