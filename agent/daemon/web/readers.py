"""Bounds what readers can take of the agent, which must go on rescuing and answering its probes."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

READERS = 16
"""Of one path at a time, those that wait for their turn included."""
CONNECTIONS = 64
READ_SECONDS = 10
REST_PER_RENDER = 4
"""Rendering one path takes at most a fifth of the time."""
CHUNK_BYTES = 2**14
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Document:
    """A response that is costly to make. All who wait for it share one copy."""

    def __init__(self, render: Callable[[], bytes], headers: dict[str, str]) -> None:
        self._render, self._headers = render, headers
        self._readers = 0
        self._next: asyncio.Task[bytes] | None = None
        self._rested_at = 0.0

    async def serve(self, request: web.Request) -> web.StreamResponse:
        if self._readers >= READERS:
            refusal = web.Response(status=503, text="too many readers\n", headers={"Retry-After": str(READ_SECONDS)})
            refusal.force_close()
            return refusal
        self._readers += 1
        try:
            self._next = self._next or asyncio.create_task(self._rendered())
            return await self._send(request, await asyncio.shield(self._next))
        finally:
            self._readers -= 1

    async def _rendered(self) -> bytes:
        await asyncio.sleep(self._rested_at - time.monotonic())
        self._next, started = None, time.thread_time()
        body = self._render()
        self._rested_at = time.monotonic() + REST_PER_RENDER * (time.thread_time() - started)
        return body

    async def _send(self, request: web.Request, body: bytes) -> web.StreamResponse:
        response = web.StreamResponse(headers=self._headers)
        response.content_length = len(body)
        # What the kernel holds for a slow reader is charged to the agent too.
        _set_option(request.transport, socket.SO_SNDBUF, CHUNK_BYTES)
        try:
            async with asyncio.timeout(READ_SECONDS):
                await response.prepare(request)
                for start in range(0, len(body) if request.method != "HEAD" else 0, CHUNK_BYTES):
                    await response.write(body[start : start + CHUNK_BYTES])
                await response.write_eof()
        except (TimeoutError, ConnectionError):
            _hang_up(request.transport)
        return response


def hang_up_on_oldest(server: web.Server) -> None:
    """The newest may be the kubelet's probe."""
    for connection in server.connections[:-CONNECTIONS]:
        _hang_up(connection.transport)


def _hang_up(transport: asyncio.Transport | None) -> None:
    if transport:
        _set_option(transport, socket.SO_LINGER, _RESET_ON_CLOSE)
        transport.abort()


def _set_option(transport: asyncio.Transport | None, option: int, value: int | bytes) -> None:
    if transport:
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, option, value)
