"""`cost` and `funds`."""

from pydantic import TypeAdapter, ValidationError

from evalledger._backend.connect import open_api
from evalledger._cli.outcome import Line, Outcome
from evalledger._cli.pass_output import call_words
from evalledger._cli.table import table
from evalledger._cli.words import SHORT_ID
from evalledger._client.asking import valid
from evalledger_kernel.errors import BadInputError
from evalledger_kernel.gate.words import cost_words
from evalledger_schemas.grading import Adjustment, Funds, FundsChange, RunCost
from evalledger_schemas.typed import Money


def _amount(text: str) -> str:
    try:
        return TypeAdapter(Money).validate_python(text.strip().removeprefix("$"))
    except ValidationError:
        raise BadInputError("usage", "write an amount in US dollars with a point, such as 12.50") from None


def cost(reference: str | None, days: int) -> Outcome:
    with open_api() as api:
        view = api.costs.of_run(reference) if reference else api.costs.recent(days=days)
    lines: list[Line] = [f"Nothing was run or graded in the last {days} days."]
    if view.total:
        rows = [(part.day, part.kind, cost_words(part.cost)) for part in view.parts]
        lines = table(("DAY (UTC)", "KIND", "COST"), [*rows, ("total", "", cost_words(view.total))])
    if isinstance(view, RunCost) and view.selected_pass and view.selected_pass_cost:
        lines.append(
            f"Of that, the selected pass {view.selected_pass[:SHORT_ID]}: {cost_words(view.selected_pass_cost)}"
        )
    return Outcome(view.model_dump() | {"cost": view.total and view.total.model_dump()}, lines)


def _funds(funds: Funds) -> Outcome:
    unpriced = f"; a call with no price is {'allowed' if funds.allow_unpriced else 'refused'}"
    limit = f"of a limit of ${funds.limit_usd}{unpriced}" if funds.limit_usd else "with no limit"
    return Outcome(funds.model_dump(), [f"Grading has spent or reserved ${funds.spent_usd} on priced calls, {limit}."])


def show_funds() -> Outcome:
    with open_api() as api:
        return _funds(api.grading.funds())


def set_funds(limit: str, allow_unpriced: bool) -> Outcome:
    change = FundsChange(limit_usd=None if limit.lower() == "none" else _amount(limit), allow_unpriced=allow_unpriced)
    with open_api(writing=True) as api:
        return _funds(api.grading.set_funds(change))


def adjust(pass_id: str, row: int, evaluator: str, call: int, usd: str) -> Outcome:
    asked = valid(Adjustment, row=row, evaluator_id=evaluator, call=call, cost_usd=_amount(usd))
    with open_api(writing=True) as api:
        view = api.passes.adjust(api.passes.get(pass_id).pass_id, asked)
    return Outcome(view.model_dump(), [f"Call {call}: {call_words(view.calls[call - 1])}"])
