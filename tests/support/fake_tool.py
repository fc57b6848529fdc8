"""A loopback MCP server that speaks the protocol by hand, so that it can misbehave. It counts its own calls."""

import json

from evalledger_kernel.canonical import canonical, digest
from tests.support.upstream import Upstream

SCHEMA = {
    "type": "object",
    "properties": {"answer": {}, "extra": {"pattern": r"^[\p{L}\P{L}]*$"}},
    "required": ["answer"],
}
HASH = digest(canonical(SCHEMA))
# Each is planted where only someone who may see evidence should find it.
SENT, FOUND, REASONED = "sent-7c1f0a", "found-52be9d", "reasoned-e3a644"


def source(name="s1", text=FOUND):
    return {"id": name, "content": {"text": text}, "hash": digest(canonical({"text": text}))}


def verdict(value=1, sources=None, used=None, **measurement):
    """Returns a tool validator's reply that scores the answer."""
    sources = [source()] if sources is None else sources
    measured = {"disposition": "scored", "value": value, "reasoning": REASONED} | measurement
    return {
        "measurement": {name: given for name, given in measured.items() if given is not None},
        "sources": sources,
        "usedSourceIds": [one["id"] for one in sources] if used is None else used,
    }


def declined(disposition="abstained", **changes):
    """Returns a tool validator's reply that gives no score."""
    return verdict(**{"value": None, "disposition": disposition, "reasonCode": "unsure"} | changes)


def structured(payload):
    return {"content": [], "structuredContent": payload}


class FakeTool(Upstream):
    """A fake MCP server, which lists its tools over two pages.

    `replies` maps an answer to a result, or to a function that handles the call.
    """

    def __init__(self):
        super().__init__()
        self.behave = self._speak
        self.schema = SCHEMA
        self.replies = {}
        self.calls = []
        self.more = {}
        self.names = ["check", "free", "unpriced", "act"]
        self.on_listing = None
        self.on_call = None

    def _speak(self, call):
        message = json.loads(call.body or "{}")
        method, params = message.get("method"), message.get("params") or {}
        call.message = lambda result: json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
        if "id" not in message:
            return call.send("", 202)
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tool", "version": "1"}}
            return call.send(call.message({"protocolVersion": "2025-06-18", **about}))
        if method == "tools/list":
            if self.on_listing:
                return self.on_listing(call)
            tools = [
                {"name": name, "inputSchema": self.schema, "annotations": {"readOnlyHint": True}, **self.more}
                for name in self.names
            ]
            return call.send(
                call.message({"tools": tools[:1]} if params.get("cursor") else {"tools": tools[1:], "nextCursor": "2"})
            )
        if method != "tools/call":
            return call.send({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "unknown"}})
        self.calls.append(params["arguments"])
        if self.on_call:
            self.on_call(len(self.calls))
        answer = str(params["arguments"]["answer"])
        reply = self.replies.get(answer) or structured(verdict(int(not answer.startswith("bad"))))
        return reply(call) if callable(reply) else call.send(call.message(reply))
