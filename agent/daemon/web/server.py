"""Serves the agent's read-only endpoints.

What readers can take is bounded, since the agent must go on rescuing and answering its probes.
"""

import asyncio
import socket
import struct
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from agent.model.errors import UserError

READERS = 16
"""One path serves this many at a time, those that wait for their turn included."""
CONNECTIONS = 64
READ_SECONDS = 10
REST_PER_RENDER = 4
"""Rendering one path takes at most a fifth of the time."""
CHUNK_BYTES = 2**14
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}


class Observed(Protocol):
    def why_not_alive(self) -> str | None: ...
    def why_not_ready(self) -> str | None: ...
    def status(self) -> dict[str, Any]: ...
    def page(self) -> str: ...


@asynccontextmanager
async def serving(agent: Observed, registry: CollectorRegistry, host: str | None, port: int) -> AsyncIterator[None]:
    def check(path: str, why_not: Callable[[], str | None]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            problem = why_not()
            return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

        return web.get(path, handle)

    def document(path: str, render: Callable[[], bytes], content_type: str) -> web.RouteDef:
        return web.get(path, Document(render, {"Content-Type": content_type, **_HEADERS}).serve)

    async def make_room(request: web.Request, response: web.StreamResponse) -> None:
        if runner.server:
            _hang_up_on_oldest(runner.server)

    app = web.Application(client_max_size=1024)
    app.on_response_prepare.append(make_room)
    app.add_routes(
        [
            document("/", lambda: agent.page().encode(), "text/html; charset=utf-8"),
            check("/healthz", lambda: agent.why_not_alive()),
            check("/readyz", lambda: agent.why_not_ready()),
            document("/metrics", lambda: generate_latest(registry), CONTENT_TYPE_LATEST),
            document("/status", lambda: msgspec.json.encode(agent.status()), "application/json"),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UserError(f"cannot listen on {host or ''}:{port}: {error.strerror}; change --listen") from None
        yield
    finally:
        await runner.cleanup()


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


def _hang_up_on_oldest(server: web.Server) -> None:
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
