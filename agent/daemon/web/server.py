"""The agent's read-only HTTP endpoints."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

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
    def route(path: str, respond: Callable[[], web.Response]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            return respond()

        return web.get(path, handle)

    def check(problem: str | None) -> web.Response:
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    def body(content: bytes, content_type: str) -> web.Response:
        return web.Response(body=content, headers={"Content-Type": content_type, **_HEADERS})

    app = web.Application(client_max_size=1024)
    app.add_routes(
        [
            route("/", lambda: body(agent.page().encode(), "text/html; charset=utf-8")),
            route("/healthz", lambda: check(agent.why_not_alive())),
            route("/readyz", lambda: check(agent.why_not_ready())),
            route("/metrics", lambda: body(generate_latest(registry), CONTENT_TYPE_LATEST)),
            route("/status", lambda: body(msgspec.json.encode(agent.status()), "application/json")),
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
