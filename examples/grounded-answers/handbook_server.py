"""An MCP server whose one tool checks an answer against a small staff handbook."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import rfc8785
from mcp.server.mcpserver import MCPServer

SECTIONS = json.loads(Path(__file__).with_name("handbook.json").read_text(encoding="utf-8"))

server = MCPServer("handbook")


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))


@server.tool(name="check-answer")
def check_answer(question: str, answer: str) -> dict[str, Any]:
    """Finds the section that a question is about. An answer is supported if that section has all its figures."""
    name = max(SECTIONS, key=lambda name: len(words(question) & words(SECTIONS[name])))
    if not words(question) & words(SECTIONS[name]):
        why = "No section of the handbook is about this."
        measurement = {"disposition": "not_applicable", "reasonCode": "no_section", "reasoning": why}
        return {"measurement": measurement, "sources": [], "usedSourceIds": []}
    content = {"text": SECTIONS[name]}
    source = {"id": name, "content": content, "hash": f"sha256:{hashlib.sha256(rfc8785.dumps(content)).hexdigest()}"}
    invented = sorted(set(re.findall(r"\d+", answer)) - set(re.findall(r"\d+", SECTIONS[name])))
    why = f"The section does not say {' or '.join(invented)}." if invented else "The section has every figure."
    measurement = {"disposition": "scored", "value": 0 if invented else 1, "reasoning": why}
    return {"measurement": measurement, "sources": [source], "usedSourceIds": [name]}


if __name__ == "__main__":
    server.run()
