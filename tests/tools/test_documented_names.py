"""Checks that the names which released user docs show still exist, and that a user's type checker understands the SDK.

The lists come from docs/api.md and docs/cli.md as they were released. They forbid only removal: a new name needs no
entry until a release documents it.
"""

import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

import evalledger
from evalledger._cli.root import root_command

EXPORTS = (
    "Accepted BadInputError Client LedgerError NotAuthorisedError Page RunView UnavailableError Verification "
    "VerificationError verify"
)

CLIENT_METHODS = "submit submit_results wait check publish export"
GROUP_METHODS = {
    "runs": "page get follow rows answer artifacts artifact events workflow request retry cancel erase",
    "evaluators": "page get save",
    "grading": "settings reports change_allowance set_capture rules set_rules funds set_funds readiness",
    "passes": "page get request sample cancel select executions execution adjust",
    "evidence": "of_execution of_measurement",
    "costs": "of_run recent",
    "traces": "newest page span",
    "retention": "get set reads erase_span erase_trace erase_answer erase_suite erase_file erase_reason storage",
    "decisions": "page get policy request",
    "comparisons": "compare",
    "reports": "of_run of_comparison",
    "attestations": "of_run",
    "gates": "page standing check promote",
    "proposals": "page get changes cases files effects differences policy propose edit step rules set_rules",
    "labels": "queue page add definitions define",
    "scores": "post page",
    "log": "checkpoint entries inclusion_proof consistency_proof workflow trust keys rotate rebuild",
    "team": "me principals add grant remove roles define_role",
    "tokens": "page create revoke console_link",
    "hosts": "page enrol retire revoke rotate",
}

SUBCOMMANDS = {
    "pass": "list show select cancel",
    "proposal": "create edit list show review approve publish activate revoke rules",
    "label": "queue add list define",
    "evaluator": "import list export",
    "tools": "discover list allow withdraw rules",
    "config": "check show capture",
    "funds": "show set adjust",
    "trace": "list show erase",
    "retention": "show set reads",
    "team": "create list show add grant remove role",
    "token": "create list revoke",
    "host": "key list enrol retire rotate revoke",
    "trust": "show export rotate",
    "runner": "key serve",
}

# The options that the docs show for each command. Every command also takes --json.
OPTIONS = {
    "init": "",
    "pack": "--gate",
    "validate": "--gate",
    "run": "--gate --baseline --out --bundle-only --managed --config",
    "import": "--expect-cases --gate --baseline --scorer --pass-at --plan --redact --out --bundle-only --managed",
    "runs": "--limit",
    "show": "--all --limit",
    "verify": "--key --trust",
    "ready": "",
    "sample": "--row",
    "grade": "--plan",
    "gate": "--gate --baseline",
    "compare": "",
    "report": "",
    "attest": "",
    "promote": "",
    "check": "--gate --rollback",
    "evidence": "--pass --row --evaluator --all",
    "cost": "--days",
    "cancel": "",
    "retry": "--out",
    "export": "--out --log",
    "publish": "",
    "audit": "--trust --reset",
    "erase": "--row --suite --file --yes",
    "console": "",
    "serve": "--config",
    "worker": "--config",
    "migrate": "",
    "rebuild": "",
    "doctor": "",
    "trust rotate": "--recovery-key",
}

COMMANDS = sorted({*OPTIONS, *(f"{group} {name}" for group, names in SUBCOMMANDS.items() for name in names.split())})
METHODS = [
    *CLIENT_METHODS.split(),
    *(f"{group}.{name}" for group, names in GROUP_METHODS.items() for name in names.split()),
]


@pytest.fixture(scope="module")
def client():
    """A client that is never used to send a request."""
    with evalledger.Client("http://127.0.0.1:1", "evl_unused") as unconnected:
        yield unconnected


@pytest.mark.parametrize("name", EXPORTS.split())
def test_the_package_exports_a_documented_name(name):
    assert name in evalledger.__all__
    assert callable(getattr(evalledger, name))


@pytest.mark.parametrize("method", METHODS)
def test_the_client_has_a_documented_method(client, method):
    assert callable(attrgetter(method)(client))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_documented_command_takes_its_documented_options(name):
    words = name.split()
    command = root_command()
    for word in words:
        command = command.get_command(command.context_class(command), word)
    options = {option for parameter in command.params for option in parameter.opts}
    assert options >= {"--json", *OPTIONS.get(name, "").split()}


def type_check(*statements):
    """Runs mypy on a user's program in the test's own folder, where it sees evalledger as an installed package."""
    program = ["import evalledger", "client = evalledger.Client()", *statements]
    Path("program.py").write_text("\n".join(program) + "\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "program.py"]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()


@pytest.mark.slow
def test_a_users_type_checker_knows_the_sdks_types():
    *messages, summary = type_check(
        'reveal_type(client.runs.get("latest").gate.verdict)',
        'client.runs.gett("latest")',
        "client.runs.get(1)",
    )
    assert summary.startswith("Found 2 errors in 1 file"), messages
    revealed, misspelt, wrong_type = messages
    assert revealed.startswith("program.py:3: note: Revealed type")
    assert all(f"Literal['{verdict}']" in revealed for verdict in ("pass", "fail", "inconclusive"))
    assert misspelt.startswith("program.py:4: error")
    assert misspelt.endswith("[attr-defined]")
    assert wrong_type.startswith("program.py:5: error")
    assert wrong_type.endswith("[arg-type]")
