"""Builds the reasons that a decision records, and puts their numbers into a message."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from evalledger_kernel.canonical import decimal_text
from evalledger_kernel.gate.numbers import dollars_text, exact_dollars_text, lower_bound_text, number_text, percent_text
from evalledger_schemas.conditions import Condition
from evalledger_schemas.events import Reason

Quantity = Fraction | int | str | None

# A template for `fill_message`, or a function that picks one. The condition is None if the policy cannot be read.
Message = str | Callable[[Reason, Any], str]

_SHOWN_CASES = 10
_CASE_CHARS = len("sha256:") + 64


def observed_text(value: Quantity) -> str | None:
    """Returns a value as a decision records it: a number is rounded down to 12 places."""
    return value if value is None or isinstance(value, str) else decimal_text(Fraction(value), places=12)


def undecided(code: str, observed: Quantity, bound: Quantity, cases: Sequence[int] = ()) -> Reason:
    """Returns a reason that makes the verdict inconclusive, because something is unknown."""
    return Reason(
        code=code,
        effect="inconclusive",
        rule=None,
        observed=observed_text(observed),
        bound=observed_text(bound),
        cases=list(cases),
    )


def broken(code: str, observed: Quantity, bound: Quantity, cases: Sequence[int] = ()) -> Reason:
    """Returns a reason that makes the verdict a fail."""
    return undecided(code, observed, bound, cases).model_copy(update={"effect": "fail"})


def of_score(condition: Condition | None) -> str:
    """Returns " of `name`" if the rule names a score, and otherwise nothing."""
    return f" of `{condition.named_score}`" if condition and condition.named_score else ""


def case_name(reference: str) -> str:
    """Returns a case's name or key, as a policy has it, on one line."""
    return " ".join(reference.split())[:_CASE_CHARS]


def case_names(reason: Reason, condition: Condition | None) -> list[str]:
    """Returns the cases that a reason is about, each on one line. Without the policy, they go by number."""
    if condition is None or not condition.named_cases:
        return [f"number {place + 1}" for place in reason.cases]
    return [case_name(condition.named_cases[place]) for place in reason.cases]


def fill_message(message: Message, reason: Reason, condition: Condition | None, cases: Sequence[str]) -> str:
    """Returns a message with these placeholders filled in.

    {observed}, {bound}    the reason's values, as recorded
    {observed%}, {bound%}  the same as percentages; the observed one is rounded, but never across the bound
    {at_least%}            the observed value as a percentage that is rounded down, for a lower bound
    {observed~}            the observed number, rounded likewise
    {observed$}, {bound$}  the same as dollars; the observed one is rounded likewise
    {s}                    "s", unless the observed value is 1
    {of}, {named}, {in}    " of `score`" and so on, if the rule names a score
    {cases}                the first few of `cases`, which are the names of the reason's cases
    """
    template = message if isinstance(message, str) else message(reason, condition)
    values = {"observed": reason.observed, "bound": reason.bound, "s": "" if reason.observed == "1" else "s"}
    score = condition.named_score if condition else None
    for word in ("of", "named", "in"):
        values[word] = f" {word} `{score}`" if score else ""
    more = f" and {len(cases) - _SHOWN_CASES} more" if len(cases) > _SHOWN_CASES else ""
    values["cases"] = ", ".join(cases[:_SHOWN_CASES]) + more
    if reason.bound and "{bound%}" in template:
        values["bound%"] = percent_text(reason.bound, minimum=reason.bound, maximum=reason.bound)
    if reason.observed and "{at_least%}" in template:
        values["at_least%"] = lower_bound_text(reason.observed)
    if reason.bound and "{bound$}" in template:
        values["bound$"] = exact_dollars_text(reason.bound)
    if reason.observed and "{observed$}" in template:
        values["observed$"] = dollars_text(reason.observed, maximum=reason.bound)
    for name, text_of in (("observed%", percent_text), ("observed~", number_text)):
        if reason.observed and f"{{{name}}}" in template:
            values[name] = text_of(reason.observed, minimum=reason.bound, maximum=reason.bound)
    return template.format_map(values)
