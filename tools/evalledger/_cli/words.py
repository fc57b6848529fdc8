"""The small words and styles that runs and passes share."""

import json
from typing import Any

from evalledger._cli.outcome import Line
from evalledger._cli.terminal import clip
from evalledger_schemas.views import Cost

SHORT_ID = 12
STYLES = {
    "pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow", "tainted": "bold red",
    "passed": "green", "failed": "red", "errored": "yellow", "unscored": "yellow",
}  # fmt: skip


def labelled(label: str, style: str, text: str) -> Line:
    return ["  ", (label, style), text]


def cost_words(cost: Cost) -> str:
    return {"complete": "${}", "partial": "at least ${}", "unknown": "unknown"}[cost.coverage].format(cost.known_usd)


def field_lines(fields: dict[str, Any], length: int = 160) -> list[Line]:
    """Under a row or an execution. Those with no value are left out."""
    texts = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in fields.items()
        if value
    }
    return [[(f"{'':11}{name:<8} ", "dim"), clip(text, length)] for name, text in texts.items()]
