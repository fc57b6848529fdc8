"""What is read from a project's requirement, project and lock files, and what is refused."""

import json
from pathlib import Path

import pytest

from evalledger_host.runners.dependencies.project import read_dependencies, review_dependencies
from evalledger_host.runners.python_install import Wanted
from evalledger_host.runners.python_versions import Python
from evalledger_schemas.workflow import PinnedRunner
from tests.support.paths import write

PYTHON = Python(Path("/python"), "CPython", "3.12.1", [])


def settings_for(files, **settings):
    """Writes the files, and returns a runner that lists the first."""
    for name, content in files.items():
        write(f"root/{name}", json.dumps(content) if isinstance(content, dict) else content)
    return PinnedRunner(framework="deepeval", dependencies=list(files)[:1], **settings)


def read(files, **settings):
    return read_dependencies(settings_for(files, **settings), Path("root"), ["deepeval"])


def texts(needs):
    return [need.text for need in Wanted(needs).on(PYTHON).requirements]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_however_it_was_saved(encoding):
    lines = [
        "Some_Name[b,a] >= 1.0  # why", "", "-r more/base.txt", "-cbounds.txt", "--pre",
        "old==1 ; python_version < '3.12'", "pywin32==306; sys_platform == 'win32'",
        "hashed==2 ; python_version == '3.12' \\", "  --hash=sha256:ab \\", "  --hash=sha256:cd", "  # via x",
    ]  # fmt: skip
    files = {"more/base.txt": "base\n-r ../requirements.txt", "bounds.txt": "base<3"}
    declared = read({"requirements.txt": "\r\n".join(lines).encode(encoding), **files})
    assert texts(declared.requirements) == ["some-name[a,b]>=1.0", "base", "hashed==2"]
    hashed = declared.requirements[-1]
    assert (hashed.origin, hashed.hashes) == ("requirements.txt:8", ["sha256:ab", "sha256:cd"])
    assert (texts(declared.constraints), declared.warnings) == (["base<3"], [])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"r.txt": "a\nsix @ file:///tmp/build/six"}, "r.txt:2: six comes from a file on the machine that wrote this"),
        ({"r.txt": "tool @ git+https://me:hunter2@git.example/tool"}, "r.txt:1: tool comes from an address"),
        ({"r.txt": "-e git+https://me:hunter2@git.example/tool#egg=tool"}, "comes from an address"),
        ({"r.txt": "https://me:hunter2@files.example/tool.whl"}, "comes from an address"),
        ({"r.txt": "tool.tar.gz"}, "comes from an address"),
        ({"r.txt": "./dist/tool.whl", "dist/tool.whl": ""}, "tool.whl comes from an address"),
        ({"r.txt": "-r https://me:hunter2@files.example/r.txt"}, "an address is not followed"),
        ({"r.txt": "-r ../outside.txt"}, "outside the root; set `root`"),
        ({"r.txt": "-e ../.."}, "outside the root; set `root`"),
        ({"r.txt": "-r absent.txt"}, "'absent.txt' is not among the suite's files"),
        ({"r.txt": "Resolved 75 packages in 2ms"}, "r.txt:1: 'Resolved 75 packages in 2ms' is not a requirement"),
        ({"r.txt": "tool===${TOKEN}"}, "write the version of tool with numbers"),
        ({"r.txt": "--config-file x"}, "`--config-file` is not an option"),
        ({"environment.yml": ""}, "this kind of file is not read"),
        ({"uv.lock": ""}, "'pyproject.toml' is not among the suite's files"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": "project = 3"}, "does not follow its format"),
        ({"pyproject.toml": "[project]\ndependencies = ['a']\n[tool.uv.sources]\na = {git = 'x'}"}, "a comes from"),
        ({"package.json": "{"}, "not valid JSON"),
        *(
            ({"package.json": {section: {"tool": wanted}}}, "'tool' comes from an address")
            for section in ("dependencies", "overrides")
            for wanted in ("https://me:hunter2@files.example/t", "me/tool", "file:..", "..", "t.tgz", "npm:a@file:b")
        ),
        (
            {"package.json": {}, "package-lock.json": {"packages": {"node_modules/a": {"version": "file:../a"}}}},
            "node_modules/a has no plain name and version",
        ),
    ],
)
def test_what_cannot_be_installed_is_refused_with_its_place_and_without_its_address(files, words):
    (issue,) = review_dependencies(settings_for(files), Path("root"))
    assert (issue.severity, words in issue.message, "hunter2" in issue.message) == ("cannot_run", True, False)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"r.txt": "--extra-index-url https://me:hunter2@index.example"}, "`--extra-index-url` is not followed"),
        ({"package.json": {}, "yarn.lock": ""}, "yarn.lock: this lock file is not read"),
        ({"setup.py": "setup(install_requires=open('r').readlines())"}, "`install_requires` is computed"),
    ],
)
def test_what_is_not_followed_is_said(files, words):
    (issue,) = review_dependencies(settings_for(files), Path("root"))
    assert (issue.severity, words in issue.message, "hunter2" in issue.message) == ("warning", True, False)


def test_a_pyproject_gives_the_groups_and_extras_of_a_suite_and_its_lock_gives_versions():
    project = """
        [project]
        name = "My.App"
        version = "1.2"
        dependencies = ["main", "core"]
        optional-dependencies = {gpu = ["torch"], test = ["my-app[web]"], web = ["flask"], quality = ["deepeval"]}
        [dependency-groups]
        dev = [{include-group = "lint"}]
        lint = ["ruff"]
        docs = ["sphinx"]
        [tool.uv.sources]
        core = {workspace = true}
    """
    lock = """package = [
        {name = "my-app", version = "1.2", source = {editable = "."}},
        {name = "main", version = "2+cpu", source = {registry = "x"}},
        {name = "two", version = "1", source = {registry = "x"}, resolution-markers = ["python_version < '3.12'"]},
        {name = "two", version = "2", source = {registry = "x"}, resolution-markers = ["python_version >= '3.12'"]},
    ]"""
    member = {"libs/core/pyproject.toml": "project = {name = 'core', dependencies = ['inner']}", "libs/core/src/x": ""}
    declared = read({"pyproject.toml": project, "uv.lock": lock, **member})
    assert texts(declared.requirements) == ["main", "inner", "flask", "deepeval", "ruff"]
    assert texts(declared.constraints) == ["main==2", "two==2"]
    assert (list(declared.projects), declared.import_folders) == (
        ["my-app", "core"],
        [".", "libs/core/src", "libs/core"],
    )


def test_poetry_s_tables_are_read():
    project = """
        [tool.poetry]
        name = "app"
        [tool.poetry.dependencies]
        python = "^3.10"
        a = "^0.2.3"
        b = {version = "~1.4", extras = ["x"]}
        c = [{version = "1.0", python = "<3.12"}, {version = "2.*", python = ">=3.12"}]
        d = {version = "*", optional = true}
        [tool.poetry.group.test.dependencies]
        e = "*"
    """
    declared = read({"pyproject.toml": project, "poetry.lock": "package = [{name = 'a', version = '0.2.9'}]"})
    assert texts(declared.requirements) == ["a<0.3,>=0.2.3", "b[x]<1.5,>=1.4", "c==2.*", "e"]
    assert (texts(declared.constraints), declared.pythons) == (["a==0.2.9"], {"pyproject.toml": ">=3.10,<4"})


def test_an_editable_line_reads_the_project_without_running_it():
    script = "NEEDS = ['a']\nraise SystemExit\nsetup(name='app', install_requires=NEEDS, extras_require={'x': ['b']})"
    declared = read({"evals/requirements.txt": "-e .[x]", "setup.py": script, "src/app.py": ""})
    assert (texts(declared.requirements), declared.import_folders) == (["a", "b"], ["src", ".", "evals"])


def test_the_workflow_s_python_comes_before_the_version_file_and_that_before_the_project_s_range():
    files = {"app/pyproject.toml": "project = {requires-python = '>=3.10'}"}
    assert read(files).pythons == {"app/pyproject.toml": ">=3.10"}
    assert read(files | {".python-version": "# ours\r\n3.12.4\r\n"}).pythons == {".python-version": "==3.12.*"}
    assert read(files, python="3.13").pythons == {"`runner.python`": "==3.13.*"}
    (issue,) = review_dependencies(settings_for(files, python="/bin/sh"), Path("root"))
    assert 'such as "3.12"' in issue.message
