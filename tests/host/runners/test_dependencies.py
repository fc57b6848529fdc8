"""A project's own dependencies, installed by the real uv and npm from a registry that the test made."""

import json
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest

from evalledger_host.runners.dependencies.project import read_dependencies
from evalledger_host.runners.installer import InstallCancelledError, Installer
from evalledger_host.runners.node_packages import framework_version
from evalledger_host.runners.python_runtime import suite_runtime
from evalledger_schemas.errors import BadInputError, LedgerError, UnavailableError
from evalledger_schemas.workflow import PinnedRunner
from tests.support.cli import eventually, finish, processes_naming, start
from tests.support.paths import program, write
from tests.support.records import artifacts
from tests.support.registry import Registry

pytestmark = pytest.mark.slow

WRITE_A_ROW = """printf 'id,input,output,expected\\na,b,c,c\\n' > "$EVALLEDGER_RESULTS" """


@pytest.fixture
def registry(tmp_path, monkeypatch):
    with closing(Registry(tmp_path / "registry")) as running:
        for name, value in {**running.variables, "EVALLEDGER_CACHE": str(tmp_path / "the cache")}.items():
            monkeypatch.setenv(name, value)
        yield running


def project(files, script="true", **runner):
    """Writes a project whose suite is a shell script, and which lists the first of its files."""
    for name, content in files.items():
        write(f"app/{name}", json.dumps(content) if isinstance(content, dict) else content)
    command = ["sh", "-ec", f"{script}\n{WRITE_A_ROW}"]
    runner = {"framework": "command", "command": command, "scorer": "equals", "dependencies": list(files)[:1], **runner}
    write(
        "app/evalledger.yaml",
        json.dumps(
            {
                "name": "app",
                "include": [name for name in files if name.endswith(".npmrc")],
                "expectCases": 1,
                "runner": runner,
            }
        ),
    )


def printed(command):
    """Runs the project, and returns the words that its suite printed."""
    shutil.rmtree("bundle", ignore_errors=True)
    answer = command("run", "app", "--bundle-only", "--out", "bundle")
    assert answer.exit == 0, answer.out + answer.err
    return artifacts("log")[0].decode().split()


def install(
    requirements, sandbox=None, framework=(), is_cancelled=lambda: False, listed="requirements.txt", **settings
):
    write("app/requirements.txt", requirements)
    runner = PinnedRunner(framework="command", dependencies=[listed], **settings)
    installer = Installer(Path("the cache").resolve(), print, Path("app"), is_cancelled, sandbox)
    return suite_runtime(framework, runner, installer).packages


def test_a_locked_project_in_a_src_layout_is_installed_once_and_its_code_is_always_this_run_s(
    embedded, registry, sandbox
):
    registry.wheel("direct", "1.0", ["indirect"])
    for version in ("1.0", "2.0"):
        registry.wheel("indirect", version)
    code = "import indirect, importlib.metadata as m\ndef main(): print('first', indirect.VERSION, m.version('my-app'))"
    files = {
        "pyproject.toml": "project = {name='my-app', version='3.1', dependencies=['direct'], scripts={go='app:main'}}",
        "uv.lock": "package = [{name = 'indirect', version = '1.0', source = {registry = 'x'}}]",
        "uv.toml": f"index-url = '{registry.url}/elsewhere'",
        "src/app/__init__.py": code,
    }
    project(files, 'env -i PATH="$PATH" HOME="$HOME" uv run go')
    assert printed(embedded) == ["first", "1.0", "3.1"]
    assert json.loads(artifacts("packages")[0])["packages"] == {"direct": "1.0", "indirect": "1.0", "my-app": "3.1"}
    assert not any("elsewhere" in path for path in registry.requests)

    registry.requests.clear()
    write("app/src/app/__init__.py", code.replace("first", "second"))
    assert (printed(embedded), registry.requests) == (["second", "1.0", "3.1"], [])
    write("app/uv.lock", files["uv.lock"].replace("1.0", "2.0"))
    assert printed(embedded) == ["second", "2.0", "3.1"]


def test_the_project_is_importable_with_no_sandbox_too(embedded, registry, monkeypatch):
    def refuse(private):
        raise UnavailableError("sandbox_unavailable", "there is none")

    monkeypatch.setattr("evalledger_host.runs.attempt_recording.find_bubblewrap", refuse)
    project({"requirements.txt": "", "src/app.py": "print('found')"}, "python -c 'import app'")
    workflow = json.loads(Path("app/evalledger.yaml").read_bytes())
    write("app/evalledger.yaml", json.dumps(workflow | {"environment": {"sandbox": "preferred"}}))
    assert printed(embedded) == ["found"]


def test_the_tested_framework_is_preferred_and_a_pinned_one_holds(registry):
    for version in ("1.0", "2.0", "3.0"):
        registry.wheel("framework", version)
    assert install("", framework=["framework==2.0"]) == {"framework": "2.0"}
    assert install("framework<2", framework=["framework==2.0"]) == {"framework": "1.0"}
    with pytest.raises(BadInputError) as refusal:
        install("\nframework<2", framework=["framework==2.0"], version="2.0")
    assert refusal.value.message.endswith("`runner.version`: framework==2.0\n  requirements.txt:2: framework<2")


def test_a_package_for_windows_alone_is_told_its_marker(registry):
    write(registry.folder / "simple/pywin32/pywin32-306-py3-none-win_amd64.whl", "")
    with pytest.raises(BadInputError, match=r'(?s)requirements.txt:1: pywin32==306.*sys_platform == "win32"'):
        install("pywin32==306")


@pytest.mark.parametrize("kind", ["wheel", "source"])
def test_a_package_must_have_its_stated_hash(registry, sandbox, kind):
    right = getattr(registry, kind)("hashed", "1.0")
    assert install(f"hashed==1.0 --hash={right}", sandbox) == {"hashed": "1.0"}
    with pytest.raises(BadInputError, match="Hash mismatch"):
        install(f"hashed==1.0 --hash=sha256:{'0' * 64}", sandbox)


@pytest.mark.parametrize(
    ("lock", "kind", "files"),
    [
        ("uv.lock", "wheel", "wheels = [{hash = 'HASH'}]"),
        ("uv.lock", "source", "sdist = {hash = 'HASH'}"),
        ("poetry.lock", "wheel", "files = [{hash = 'HASH'}]"),
        ("poetry.lock", "wheel", "[metadata.files]\nhashed = [{hash = 'HASH'}]"),
    ],
)
def test_a_package_must_have_its_locked_hash(registry, sandbox, lock, kind, files):
    def install_locked(stated):
        write(f"app/{lock}", f"[[package]]\nname = 'hashed'\nversion = '1.0'\n{files.replace('HASH', stated)}")
        return install("", sandbox, listed="pyproject.toml")

    write("app/pyproject.toml", "project = {dependencies = ['hashed']}")
    assert install_locked(getattr(registry, kind)("hashed", "1.0")) == {"hashed": "1.0"}
    with pytest.raises(BadInputError, match="Hash mismatch"):
        install_locked(f"sha256:{'0' * 64}")


def test_a_wheel_s_start_up_code_is_not_run_though_the_machine_s_uv_compiles(registry, tmp_path, monkeypatch):
    write("uv.toml", "compile-bytecode = true")
    monkeypatch.setenv("UV_CONFIG_FILE", str(Path("uv.toml").resolve()))
    monkeypatch.setenv("UV_COMPILE_BYTECODE", "1")
    registry.wheel("eager", "1.0", on_start=f"import os; os.mkdir({str(tmp_path / 'escaped')!r})")
    assert (install("eager"), (tmp_path / "escaped").exists()) == ({"eager": "1.0"}, False)


def test_packages_reach_the_sandbox_though_the_machine_s_uv_makes_links(embedded, registry, sandbox, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    registry.wheel("direct", "1.0")
    project({"requirements.txt": "direct"}, "python -c 'import direct; print(direct.VERSION)'")
    assert printed(embedded) == ["1.0"]


def test_a_worker_runs_pytest_with_the_project_s_dependencies_and_this_run_s_code(team, remote, sandbox):
    runner = {"framework": "pytest", "entry": "evals", "dependencies": ["pyproject.toml"]}
    write("app/evalledger.yaml", json.dumps({"name": "app", "runner": runner}))
    write("app/pyproject.toml", "project = {name = 'app', version = '1'}")
    write("app/evals/test_it.py", "import app\ndef test_it(): assert app.ANSWER == 'Paris'")
    team.worker("worker")
    for answer, exit_code in [("Paris", 0), ("Lyon", 1)]:
        write("app/src/app.py", f"ANSWER = {answer!r}")
        assert remote("run", "app", "--managed").exit == exit_code


def test_the_project_s_own_release_does_not_stand_in_for_its_code(embedded, registry, sandbox):
    registry.wheel("app", "1.0")
    files = {
        "requirements.txt": "app==1.0",
        "pyproject.toml": "project.name = 'app'",
        "src/app.py": "VERSION = 'edited'",
    }
    project(files, "python -c 'import app; print(app.VERSION)'")
    assert printed(embedded) == ["edited"]


def test_source_packages_are_built_only_in_the_sandbox_and_never_passed_over_for_older_wheels(
    registry, sandbox, tmp_path
):
    escape = f"""
try: open({str(tmp_path / "escaped")!r}, "w")
except OSError: pass
try: __import__("urllib.request").request.urlopen("{registry.url}/escaped")
except OSError: pass"""
    registry.wheel("top", "1.0")
    registry.wheel("top", "2.0", ["outer"])
    registry.source("outer", "1.0", ["inner"], ["tool"], ["asked"], on_import=escape, on_build="import tool, asked")
    registry.source("inner", "1.0", on_import=escape, is_static=True)
    registry.source("tool", "1.0", on_import=escape)
    registry.wheel("asked", "1.0")
    assert install("", sandbox, packages=["top"]) == {"top": "2.0", "outer": "1.0", "inner": "1.0"}
    assert ((tmp_path / "escaped").exists(), "/escaped" in registry.requests) == (False, False)


def test_a_build_that_cannot_be_made_says_why_unless_a_wheel_will_do(registry, sandbox):
    registry.source("broken", "2.0", on_build="raise SystemExit('no compiler')")
    registry.source("greedy", "1.0", tools=[f"tool @ {registry.url}/tool.whl"])
    registry.source("circular", "1.0", tools=["circular"])
    for requirement, confinement, words in [
        ("broken", sandbox, r"(?s)broken==2.0 has no wheel.*no compiler"),
        ("broken", None, "only in a sandbox"),
        ("greedy", sandbox, "tool comes from an address"),
        ("circular", sandbox, "needs itself"),
    ]:
        with pytest.raises(BadInputError, match=words):
            install(requirement, confinement)
    assert "/tool.whl" not in registry.requests
    registry.wheel("broken", "1.0")
    assert install("broken", sandbox) == {"broken": "1.0"}


@pytest.mark.parametrize("is_static", [True, False])
def test_a_package_cannot_send_the_installer_to_an_address(registry, sandbox, is_static):
    registry.source("sender", "1.0", [f"tool @ {registry.url}/tool-1.0.tar.gz"], is_static=is_static)
    with pytest.raises(LedgerError, match="URL dependenc"):
        install("sender", sandbox)
    assert "/tool-1.0.tar.gz" not in registry.requests


def test_a_cancelled_build_ends_and_leaves_nothing_that_is_trusted(registry, sandbox):
    registry.source("slow", "1.0", on_build="print('stalling', flush=True); __import__('time').sleep(600)")

    def is_building():
        return any(b"stalling" in log.read_bytes() for log in Path("the cache").glob("installing/*/*/writable/log"))

    with pytest.raises(InstallCancelledError):
        install("slow", sandbox, is_cancelled=is_building)
    kept = [path.read_text() for path in Path("the cache").glob("runtimes/*/installed.json")]
    assert (kept, list(Path("the cache/installing").iterdir())) == (["{}"], [])  # The build's empty set of tools.


@pytest.mark.parametrize("kind", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_install_and_the_next_run_makes_it_again(embedded, registry, sandbox, tmp_path, kind):
    registry.wheel("direct", "1.0")
    project({"requirements.txt": "direct"}, "python -c 'import direct; print(direct.VERSION)'")
    registry.is_open.clear()
    process = start("run", "app", "--bundle-only")
    eventually(lambda: registry.requests)
    process.send_signal(kind)
    assert finish(process).exit not in (0, 1)
    assert processes_naming(tmp_path / "the cache") == []
    registry.is_open.set()
    assert printed(embedded) == ["1.0"]


def test_while_it_installs_a_stopping_worker_hands_its_run_on_and_a_cancellation_is_heard(
    team, remote, registry, sandbox, tmp_path
):
    project({"requirements.txt": "direct"})
    registry.is_open.clear()
    first, client = team.worker("first"), start("run", "app", "--managed")
    eventually(lambda: registry.requests)
    assert first.stop() == 0
    registry.requests.clear()
    team.worker("second")
    eventually(lambda: registry.requests)
    assert remote("cancel", "latest").exit == 0
    assert (finish(client).data["status"], processes_naming(tmp_path / "the cache")) == ("cancelled", [])
    assert list(Path("the cache").glob("runtimes/*/installed.json")) == []


def test_a_stated_python_is_found_or_its_absence_explained(embedded, registry, sandbox, monkeypatch):
    project({"requirements.txt": "", ".python-version": "3.29"}, "python -V")
    message = embedded("run", "app", "--bundle-only").out
    assert ".python-version asks for Python ==3.29.*" in message
    assert "set `runner.python`" in message
    own = f"3.{sys.version_info.minor}"
    monkeypatch.setattr("platform.python_version", lambda: "3.99.0")  # So that uv has to look for it.
    project({"requirements.txt": ""}, "python -V", python=own)
    assert printed(embedded)[1].startswith(f"{own}.")


def test_node_packages_come_locked_from_the_user_s_registry_beside_python_s(embedded, registry, sandbox, tmp_path):
    program("npm")
    Path("real cache").mkdir()
    Path("the cache").symlink_to("real cache")
    registry.wheel("direct", "1.0")
    escape = {"postinstall": f"touch '{tmp_path}/escaped' || true"}
    locked = registry.node_package("left", "1.0.0", scripts=escape)
    registry.node_package("left", "1.1.0")
    locked |= {"resolved": f"{registry.url}/elsewhere.tgz", "hasInstallScript": True}
    files = {
        "web/package.json": {"dependencies": {"left": "^1.0.0"}, "scripts": escape | {"go": "node go.mjs"}},
        "web/package-lock.json": {"lockfileVersion": 3, "packages": {"node_modules/left": locked}},
        "web/.npmrc": f"registry={registry.url}/elsewhere",
        "web/go.mjs": "import left from 'left'; console.log(left)",
        "requirements.txt": "direct",
    }
    script = "cd web; npm run -s go; python -c 'import direct; print(direct.VERSION)'"
    project(files, script, dependencies=["web/package.json", "requirements.txt"])
    assert printed(embedded) == ["1.0.0", "1.0"]
    assert json.loads(artifacts("packages")[0])["packages"] == {"direct": "1.0", "npm:web/left": "1.0.0"}
    assert ((tmp_path / "escaped").exists(), any("elsewhere" in path for path in registry.requests)) == (False, False)


def test_a_native_addon_s_script_runs_in_the_sandbox_and_its_failure_is_told(embedded, registry, sandbox, tmp_path):
    program("npm")
    script = f"touch '{tmp_path}/escaped'; echo 'module.exports = process.version' > index.js"
    registry.node_package("addon", "1.0.0", {"binding.gyp": "{}"}, scripts={"install": script})
    registry.node_package("addon", "2.0.0", {"binding.gyp": "{}"}, scripts={"install": "echo no compiler; false"})
    project({"package.json": {"dependencies": {"addon": "1.0.0"}}}, """node -p 'require("addon")'""")
    assert (printed(embedded)[0][0], (tmp_path / "escaped").exists()) == ("v", False)
    project({"package.json": {"dependencies": {"addon": "2.0.0"}}})
    answer = embedded("run", "app", "--bundle-only")
    assert (answer.data["cause"], "no compiler" in answer.err) == ("build_failed", True)


@pytest.mark.parametrize(
    ("wanted", "lock", "expected"),
    [
        ("^1.0.0", {}, "1.2.0"),
        (">=1.9.0", {}, "1.10.0"),
        ("^1.0.0", {"node_modules/tool": {"version": "1.9.0"}}, "1.9.0"),
    ],
)
def test_a_node_framework_s_version_follows_the_project(registry, wanted, lock, expected):
    program("npm")
    for version in ("1.2.0", "1.10.0", "1.9.0"):
        registry.node_package("tool", version)
    project({"package.json": {"devDependencies": {"tool": wanted}}, "package-lock.json": {"packages": lock}})
    declared = read_dependencies(PinnedRunner(framework="promptfoo", dependencies=["package.json"]), Path("app"))
    installer = Installer(Path("the cache").resolve(), print)
    assert framework_version("tool", None, "1.2.0", declared.node_projects, installer) == expected
