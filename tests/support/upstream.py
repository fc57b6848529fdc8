"""A loopback server that stands in for a model provider, or any HTTP API. It keeps its own count of what it served."""

import json
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REAL_KEY = "sk-REAL-3f9c1e7a5b2d8046"


def events(*documents):
    """Encodes documents as server-sent events."""
    encoded = []
    for document in documents:
        name = f"event: {document['type']}\n" if "type" in document else ""
        encoded.append(f"{name}data: {json.dumps(document)}\n\n")
    return encoded


def chat(request, text, used):
    """Returns an OpenAI Chat Completions reply, whole or as a stream. `used` is the tokens in and out."""
    head = {"id": "c", "created": 1, "model": request["model"]}
    usage = {"prompt_tokens": used[0], "completion_tokens": used[1], "total_tokens": sum(used)}
    message = {"role": "assistant", "content": text}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    chunks = [head | {"choices": [{"index": 0, "delta": {"content": part}}]} for part in (text[:1], text[1:])]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": usage})
    return [*events(*chunks), "data: [DONE]\n\n"]


def responses(request, text, used):
    """Returns an OpenAI Responses reply, whole or as a stream."""
    content = [{"type": "output_text", "text": text, "annotations": []}]
    whole = {
        "id": "r", "object": "response", "created_at": 1, "model": request["model"], "status": "completed",
        "error": None, "usage": {"input_tokens": used[0], "output_tokens": used[1], "total_tokens": sum(used)},
        "output": [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}],
    }  # fmt: skip
    delta, last = {"type": "response.output_text.delta", "delta": text}, {"type": "response.completed"}
    return events(delta, last | {"response": whole}) if request.get("stream") else whole


def messages(request, text, used):
    """Returns an Anthropic Messages reply, whole or as a stream."""
    whole = {"id": "m", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    if not request.get("stream"):
        usage = {"input_tokens": used[0], "output_tokens": used[1]}
        return whole | {"content": [{"type": "text", "text": text}], "usage": usage}
    return events(
        {"type": "message_start", "message": whole | {"usage": {"input_tokens": used[0], "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": used[1]}},
        {"type": "message_stop"},
    )


def gemini(path, text, used):
    """Returns a Gemini reply for the method in the path. A stream reports its usage so far in each event."""
    model, _, method = path.partition("?")[0].rpartition("/")[2].partition(":")
    usage = {"promptTokenCount": used[0], "candidatesTokenCount": 2, "thoughtsTokenCount": used[1] - 2}

    def piece(text, usage, **ending):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **ending}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}

    if method == "streamGenerateContent":
        return events(piece(text[:1], {"promptTokenCount": used[0]}), piece(text[1:], usage, finishReason="STOP"))
    return {
        "generateContent": piece(text, usage, finishReason="STOP"),
        "batchEmbedContents": {"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": used[0]}},
        "countTokens": {"totalTokens": used[0]},
    }[method]


class Handler(BaseHTTPRequestHandler):
    """One request to the fake server, with the ways to reply to it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def send(self, reply, status=200, **headers):
        """Sends a reply. A list is sent as a stream, and a function in it is called when its turn comes."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if not isinstance(reply, list):
            body = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in reply:
            if callable(piece):
                piece()
            else:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece.encode()), piece.encode()))
        self.wfile.write(b"0\r\n\r\n")

    def hang_up(self):
        self.close_connection = True
        raise ConnectionAbortedError

    def model_reply(self, text="ok"):
        request = {"model": "priced"} | json.loads(self.body)
        used = (len(self.body) // 4, 7)
        with self.server.counting:
            self.server.tokens.update(input=used[0], output=used[1])
        kind = self.path.partition("?")[0].rpartition("/")[2]
        if ":" in kind:
            return gemini(self.path, text, used)
        return {"completions": chat, "responses": responses, "messages": messages}[kind](request, text, used)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "chunked" in self.headers.get("Transfer-Encoding", ""):
            size = int(self.rfile.readline(), 16)
            self.body += self.rfile.read(size + 2)[:size]
            if not size:
                break
        self.server.seen.append((self.command, self.path, dict(self.headers), self.body))
        self.server.behave(self)

    do_GET = do_POST  # noqa: N815


def reply_normally(call):
    """Replies as a working provider would, checking the key. It is the default `Upstream.behave`."""
    if not call.path.startswith("/v1/"):
        call.send({"output": "ok"})
    elif call.server.key in (call.headers.get("Authorization", "")[7:], call.headers.get("x-api-key")):
        call.send(call.model_reply())
    else:
        call.send({"error": {"message": "wrong key"}}, 401)


class Upstream(ThreadingHTTPServer):
    """A fake HTTP server whose `behave` handles each call.

    `released` is set when the test ends, to free a stalled call.
    """

    request_queue_size = 256
    block_on_close = False

    def __init__(self, host="127.0.0.1", key=REAL_KEY, tls=None):
        super().__init__((host, 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.key = key
        self.behave = reply_normally
        self.seen = []
        self.tokens = Counter()
        self.counting = threading.Lock()
        self.released = threading.Event()
        self.destination = f"{host}:{self.server_port}"
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://{self.destination}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def stall(self, call):
        self.released.wait(600)
