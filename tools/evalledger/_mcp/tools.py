"""The tools that a coding agent gets. A tool's arguments, description and permissions are its operation's."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from evalledger._sdk.client import Client
from evalledger_kernel.arguments import build_request
from evalledger_schemas.base import Document
from evalledger_schemas.operations.declaration import Arguments, operation_of
from evalledger_schemas.permissions import Permissions
from evalledger_schemas.views import RunView

_LOG_BYTES = 40_000
_PAGE_ITEMS = 20
_SUITE = "The folder that holds evalledger.yaml."


@dataclass(frozen=True)
class AgentTool:
    """One tool. `call` takes JSON that fits the model `arguments`, and returns a document or text."""

    name: str
    description: str
    arguments: type[BaseModel]
    needs: Permissions
    is_read_only: bool
    call: Callable[[Arguments], Document | str]


class _RunArguments(Document):
    suite: str = Field(default=".", description=_SUITE)
    baseline: str | None = Field(default=None, description="A run's whole id, in place of the promoted baseline.")


class _CheckArguments(Document):
    suite: str = Field(default=".", description=_SUITE)
    gate: str = Field(description="The gate's name, which is the `name` in its policy.")


class _ExplainedRun(Document):
    """A run, and its report: the reasons for its verdict in words, and what to do."""

    report: str
    run: RunView


def _declared(
    name: str,
    method: Callable[..., Any],
    *,
    fixed: Mapping[str, Any] = {},
    defaults: Mapping[str, Any] = {},
    present: Callable[[Any], Document | str] = lambda result: result,
    remark: str = "",
    is_read_only: bool = True,
) -> AgentTool:
    """Returns the tool for a declared operation. The agent cannot set its `fixed` arguments."""
    operation = operation_of(method)
    description = f"{inspect.getdoc(method)} {remark}".strip()
    offered = [one for one in operation.parameters if one.name not in fixed and one.location != "header"]
    if body := next((one for one in offered if one.location == "body"), None):
        return AgentTool(
            name, description, body.annotation, operation.needs, is_read_only, lambda given: present(method(given))
        )
    fields: dict[str, Any] = {}
    for one in offered:
        default = defaults.get(one.name, ... if one.default is inspect.Parameter.empty else one.default)
        fields[one.name] = (one.annotation, default)
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    def call(given: Arguments) -> Document | str:
        return present(method(**dict(build_request(model, **given)), **fixed))

    return AgentTool(name, description, model, operation.needs, is_read_only, call)


def _end_of_log(blocks: Iterator[bytes]) -> str:
    size, end = 0, b""
    for block in blocks:
        size += len(block)
        end = (end + block)[-_LOG_BYTES:]
    left_out = f"[The first {size - len(end):,} bytes are left out.]\n" if size > len(end) else ""
    return left_out + end.decode(errors="replace")


def agent_tools(client: Client, permissions: Collection[str]) -> list[AgentTool]:
    """Returns the tools that these permissions allow. None approves, promotes, labels or erases."""

    def explained(run: RunView) -> _ExplainedRun:
        return _ExplainedRun(report=client.reports.of_run(run.run_id, "markdown").decode(), run=run)

    def run_suite(given: Arguments) -> _ExplainedRun:
        asked = build_request(_RunArguments, **given)
        return explained(client.wait(client.submit(asked.suite, baseline=asked.baseline).run_id))

    def check_folder(given: Arguments) -> Document:
        asked = build_request(_CheckArguments, **given)
        return client.check(asked.suite, asked.gate)

    def is_allowed(needs: Permissions) -> bool:
        return set(needs) <= set(permissions)

    runs = client.runs
    latest = {"run": "latest"}
    may_read_answers = is_allowed(operation_of(runs.rows_with_answers).needs)
    tools = [
        AgentTool(
            "run",
            'Runs a suite as its files are now, and waits for the verdict. Only `run.gate.verdict` "pass" is a pass.',
            _RunArguments,
            (*operation_of(runs.request).needs, *operation_of(runs.get).needs),
            False,
            run_suite,
        ),
        _declared("runs", runs.page, fixed={"position": None}, defaults={"limit": _PAGE_ITEMS}),
        _declared("show", runs.get, fixed={"position": None}, defaults=latest, present=explained),
        _declared(
            "failing_cases",
            runs.rows_with_answers if may_read_answers else runs.rows_without_answers,
            fixed={"passed": False},
            defaults=latest | {"limit": _PAGE_ITEMS},
            remark="Only rows that did not pass, or have a failed score, are listed. Missing rows are not.",
        ),
        _declared("logs", runs.log, defaults=latest, present=_end_of_log, remark="Only its end is given."),
        _declared("compare", client.comparisons.compare),
        AgentTool(
            "check",
            "Says whether a suite's folder, exactly as it is now, may ship. Only `allowed` says that it may.",
            _CheckArguments,
            operation_of(client.gates.check).needs,
            True,
            check_folder,
        ),
        _declared("check_run", client.gates.check),
        _declared(
            "propose",
            client.proposals.propose,
            remark="To propose a suite, give the `workflow` of a run of it. Somebody else must approve it.",
            is_read_only=False,
        ),
    ]
    return [tool for tool in tools if is_allowed(tool.needs)]
