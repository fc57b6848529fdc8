"""A loopback model that answers in 50 ms. A stream's first event comes then, and its last 200 ms later.

It prints its URL, and ends when its standard input does.
"""

import asyncio
import json
import socket
import sys

from aiohttp import web

_REPLY = {
    "model": "gpt-4o-mini",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "word " * 100}}],
    "usage": {"prompt_tokens": 250, "completion_tokens": 100},
}


async def _answer(request: web.BaseRequest) -> web.StreamResponse:
    asked = await request.json()
    await asyncio.sleep(0.05)
    if not asked["stream"]:
        return web.json_response(_REPLY)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b'data: {"choices": [{"delta": {"content": "word"}}]}\n\n')
    await asyncio.sleep(0.2)
    await response.write(f"data: {json.dumps(_REPLY)}\n\ndata: [DONE]\n\n".encode())
    return response


async def _serve() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    await asyncio.get_running_loop().create_server(web.Server(_answer, access_log=None), sock=listener)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve())
