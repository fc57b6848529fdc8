"""Commands about money: `cost` shows what was spent, and the `funds` group limits what grading may spend."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from evalledger._backend.connection import open_api
from evalledger._cli.command_set import CommandSet
from evalledger._cli.formatting import counted, short_id, table
from evalledger._cli.options import GradingPass, Row
from evalledger._cli.outcome import Outcome
from evalledger._cli.terminal import Line
from evalledger_schemas.errors import BadInputError

if TYPE_CHECKING:
    from evalledger_schemas.grading import Funds

app = CommandSet()


@app.command("cost", with_config=True)
def show_cost(
    run: Annotated[str | None, Argument(metavar="RUN", help="A run. Without one, the whole team's cost.")] = None,
    days: Annotated[int, Option(metavar="N", min=1, max=366, help="Without a run, how many days to cover.")] = 7,
) -> Outcome:
    """Show what a run cost, or what the team has spent lately."""
    from evalledger_kernel.gate.messages import cost_text
    from evalledger_schemas.grading import RunCost
    from evalledger_schemas.operations.passes import RecentCost

    with open_api() as api:
        view = api.costs.of_run(run) if run else api.costs.recent(days=days)
    lines: list[Line] = [f"Nothing was run or graded in the last {counted(days, 'day')}."]
    if view.total:
        rows = [(part.day, part.kind, cost_text(part.cost)) for part in view.parts]
        lines = table(("DAY (UTC)", "KIND", "COST"), [*rows, ("total", "", cost_text(view.total))])
    if isinstance(view, RecentCost) and view.unpriced_runs:
        lines.append(f"The cost of {counted(view.unpriced_runs, 'run')} is not wholly known.")
    if isinstance(view, RunCost) and view.selected_pass and view.selected_pass_cost:
        cost = cost_text(view.selected_pass_cost)
        lines.append(f"That includes the selected grading pass, {short_id(view.selected_pass)}: {cost}")
    return Outcome(view.model_dump() | {"cost": view.total and view.total.model_dump()}, lines)


group = app.group("funds", "Limit what the team may spend on grading.")


def _parse_amount(text: str) -> str:
    from pydantic import TypeAdapter, ValidationError

    from evalledger_schemas.typed import Money

    try:
        return TypeAdapter(Money).validate_python(text.strip().removeprefix("$"))
    except ValidationError:
        raise BadInputError("usage", "write an amount in US dollars with a point, such as 12.50") from None


def _funds_outcome(funds: Funds) -> Outcome:
    from evalledger_kernel.gate.numbers import dollars_text, exact_dollars_text

    amount = dollars_text(funds.spent_usd, maximum=funds.limit_usd)
    spent = f"Grading has spent or reserved {amount} on calls that have a price."
    limit = "There is no limit."
    if funds.limit_usd:
        unpriced = "allowed" if funds.allow_unpriced else "refused"
        limit = f"The limit is {exact_dollars_text(funds.limit_usd)}, and calls with no price are {unpriced}."
    return Outcome(funds.model_dump(), [f"{spent} {limit}"])


@group.command("show")
def show_funds() -> Outcome:
    """Show the spending limit, and what has been spent."""
    with open_api() as api:
        return _funds_outcome(api.grading.funds())


@group.command("set")
def set_funds(
    limit: Annotated[str, Argument(metavar="USD", help="The limit on all that the team has ever spent, or `none`.")],
    allow_unpriced: Annotated[bool, Option("--allow-unpriced", help="Allow calls that have no price.")] = False,
) -> Outcome:
    """Set the spending limit. It applies from the next call."""
    from evalledger_schemas.grading import FundsChange

    limit_usd = None if limit.lower() == "none" else _parse_amount(limit)
    change = FundsChange(limit_usd=limit_usd, allow_unpriced=allow_unpriced)
    with open_api(writing=True) as api:
        return _funds_outcome(api.grading.set_funds(change))


@group.command("adjust")
def adjust_cost(
    pass_id: GradingPass,
    usd: Annotated[str, Argument(metavar="USD", help="What the call really cost.")],
    row: Row,
    evaluator: Annotated[str, Option(metavar="ID", help="The evaluator that made the call.")],
    call: Annotated[int, Option(metavar="N", min=1, max=100, help="Which of its calls, counting from 1.")] = 1,
) -> Outcome:
    """Correct the cost of one call.

    The earlier figure stays in the log.
    """
    from evalledger._cli.pass_output import call_words

    adjustment = {"row": row, "evaluatorId": evaluator, "call": call, "costUsd": _parse_amount(usd)}
    with open_api(writing=True) as api:
        execution = api.passes.adjust(api.passes.get(pass_id).pass_id, adjustment)
    return Outcome(execution.model_dump(), [f"Call {call}: {call_words(execution.calls[call - 1])}"])
