"""Keeps 32 model calls under way, and prints their mean time in seconds. It needs only the standard library."""

import asyncio
import json
import os
import time
from statistics import mean
from urllib.parse import urlsplit

AT_ONCE = 32
CALLS_EACH = 100
STREAMS_EACH = 10


async def _caller(count: int, stream: bool) -> list[float]:
    """Makes calls one after another on one connection.

    Returns each one's time, which for a stream is to its first event.
    """
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    times = []
    body = json.dumps({"model": "gpt-4o-mini", "stream": stream, "messages": [{"content": "word " * 200}]})
    head = f"POST {url.path}/chat/completions HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body)}\r\n"
    request = f"{head}Authorization: Bearer {os.environ['OPENAI_API_KEY']}\r\n\r\n{body}".encode()
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    for _ in range(count):
        start = time.perf_counter()
        writer.write(request)
        headers = (await reader.readuntil(b"\r\n\r\n")).lower()
        if not headers.startswith(b"http/1.1 200"):
            raise SystemExit(headers.decode())
        if stream:
            await reader.readuntil(b"\n\n")
            times.append(time.perf_counter() - start)
        if b"chunked" in headers:
            await reader.readuntil(b"\r\n0\r\n\r\n")
        else:
            await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
        if not stream:
            times.append(time.perf_counter() - start)
    writer.close()
    return times


async def _mean_time(count: int, stream: bool) -> float:
    callers = await asyncio.gather(*(_caller(count, stream) for _ in range(AT_ONCE)))
    return mean(seconds for times in callers for seconds in times)


if __name__ == "__main__":
    call = asyncio.run(_mean_time(CALLS_EACH, stream=False))
    first_event = asyncio.run(_mean_time(STREAMS_EACH, stream=True))
    print(json.dumps({"call": call, "firstEvent": first_event, "calls": AT_ONCE * (CALLS_EACH + STREAMS_EACH)}))
