"""A proxy in front of an S3 server of our own. It notes every request, and can delay or refuse them."""

import asyncio
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

REFUSAL = b"<Error><Code>AccessDenied</Code><Message>refused by the proxy</Message></Error>"


@dataclass
class Request:
    line: str  # such as "GET /bucket/key". A copy has COPY for its method, and a listing LIST
    start: float
    end: float
    answered_bytes: int = 0


def longest_chain(requests):
    """The most requests of which no two overlap."""
    count, free_from = 0, 0
    for request in sorted(requests, key=lambda request: request.end):
        if request.start >= free_from:
            count, free_from = count + 1, request.end
    return count


class Proxy:
    def __init__(self, server_port, delay=0.0):
        self.requests = []
        self.delay = delay
        self.refused = None  # a pattern for the lines of the requests to refuse
        self._server_port = server_port
        self._loop = asyncio.new_event_loop()
        self._listener = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        self._listener.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        latest = []  # a connection has one request at a time
        answers = asyncio.create_task(_pass_answers(from_server, to_client, latest))
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            while await self._pass_request(from_client, to_client, to_server, latest):
                pass
        answers.cancel()
        to_server.close()
        to_client.close()

    async def _pass_request(self, from_client, to_client, to_server, latest):
        head = await from_client.readuntil(b"\r\n\r\n")
        latest[:] = [Request(_line(head), time.monotonic(), time.monotonic())]
        self.requests += latest
        if self.refused and re.search(self.refused, latest[0].line):
            status = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(REFUSAL)
            to_client.write(status + REFUSAL)
            await from_client.read()
            return False
        await asyncio.sleep(self.delay)
        to_server.write(head)
        length = re.search(rb"(?im)^content-length: *(\d+)", head)
        remaining = int(length[1]) if length else 0
        while remaining:
            to_server.write(await from_client.readexactly(size := min(remaining, 2**18)))
            remaining -= size
            await to_server.drain()
        return True


async def _pass_answers(from_server, to_client, latest):
    with suppress(OSError):
        while chunk := await from_server.read(2**18):
            to_client.write(chunk)
            latest[0].end = time.monotonic()
            latest[0].answered_bytes += len(chunk)
            await to_client.drain()
    to_client.close()


def _line(head):
    method, target = head.decode().split(" ", 2)[:2]
    if b"\r\nx-amz-copy-source:" in head.lower():
        method = "COPY"
    return f"{'LIST' if 'list-type=2' in target else method} {unquote(target)}"
