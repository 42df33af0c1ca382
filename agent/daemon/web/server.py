"""The agent's read-only HTTP endpoints."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from agent.daemon.web.readers import Document, hang_up_on_oldest
from agent.model.errors import UserError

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
            hang_up_on_oldest(runner.server)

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
