"""An operation is declared once, and its handler, route, in-process call and SDK method agree with that."""

import inspect

import pytest

import evalledger
from evalledger_api.operations.session import HANDLER_OF_GROUP, Session
from evalledger_schemas.operations.declaration import ApiGroup
from evalledger_schemas.operations.public import public_operations
from tests.support.paths import MIXED

OPERATIONS = public_operations()


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))
def test_its_handler_takes_exactly_the_declared_arguments(operation):
    handler = object.__new__(HANDLER_OF_GROUP[operation.group])
    method = getattr(handler, operation.function.__name__)
    inspect.signature(method).bind(**{parameter.name: None for parameter in operation.parameters})
    assert inspect.signature(method).return_annotation == operation.result_type


def test_no_two_operations_share_a_name_or_a_route():
    declared = [operation for group in HANDLER_OF_GROUP for operation in group.operations]
    assert sorted(operation.name for operation in declared) == sorted(OPERATIONS)
    assert len({(operation.http_method, operation.path) for operation in declared}) == len(declared)


def test_each_operation_says_what_it_does():
    assert [name for name, operation in OPERATIONS.items() if not inspect.getdoc(operation.function)] == []


def test_the_client_has_a_group_for_each_handler():
    with evalledger.Client("http://127.0.0.1:1", "evl_unused") as client:
        groups = {type(group) for group in vars(client).values() if isinstance(group, ApiGroup)}
    assert groups == set(HANDLER_OF_GROUP)


@pytest.fixture(params=["in this process", "over HTTP"])
def api(request):
    if request.param == "in this process":
        return request.getfixturevalue("ledger").api
    return request.getfixturevalue("team").admin


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda api: api.runs.page(limit=0), "invalid_request"),
        (lambda api: api.runs.page(cursor="next"), "invalid_request"),
        (lambda api: api.runs.page(verdict="green"), "invalid_request"),
        (lambda api: api.runs.get("../log/keys"), "run_not_found"),
        (lambda api: api.runs.workflow("a b"), "workflow_not_found"),
        (lambda api: api.log.workflow("a b"), "workflow_not_found"),
        (lambda api: api.runs.artifact("latest", "a b"), "artifact_not_found"),
        (lambda api: api.proposals.policy("a b"), "policy_not_found"),
        (lambda api: api.team.define_role("a b", []), "role_not_found"),
        (lambda api: api.passes.execution("abc", 0, "a b"), "execution_not_found"),
        (lambda api: api.evidence.of_execution("abc", 0, "a b"), "execution_not_found"),
        (lambda api: api.runs.cancel("latest"), "invalid_request"),
        (lambda api: api.runs.retry("0" * 32, idempotency_key="with a space"), "invalid_request"),
        (lambda api: api.runs.get("a" * 65), "run_not_found"),
        (lambda api: api.proposals.step("0" * 32, "merge", {}), "invalid_request"),
        (lambda api: api.team.add("a name", []), "invalid_request"),
        (lambda api: api.team.define_role("ours", ["no.such"]), "invalid_request"),
        (lambda api: api.grading.set_funds({"limit_usd": "1"}), "invalid_request"),
    ],
)
def test_a_bad_argument_is_refused_alike_in_this_process_and_over_http(api, call, code):
    with pytest.raises(evalledger.BadInputError) as raised:
        call(api)
    assert raised.value.code == code


def test_a_document_may_be_given_as_json(api):
    assert api.grading.set_funds({"limitUsd": "2"}).limit_usd == "2"


def test_a_call_in_this_process_needs_the_declared_permissions(ledger, cli):
    run = cli("import", MIXED).data["runId"]
    viewer = Session(ledger.local.ledger, "default", permissions=frozenset({"evaluation.read"}))
    assert viewer.runs.rows(run).items
    with pytest.raises(evalledger.NotAuthorisedError, match=r"evaluation\.content\.read"):
        viewer.runs.rows(run, answers=True)
