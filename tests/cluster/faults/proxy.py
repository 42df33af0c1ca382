"""A loopback proxy in front of the real API server, for the faults that it will not produce on request."""

import asyncio
import json
import ssl
import threading
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from aiohttp import web
from yarl import URL


class Call(NamedTuple):
    method: str
    path: str
    body: bytes
    authorization: str

    @property
    def is_watch(self):
        return "watch=true" in self.path

    @property
    def is_resize(self):
        return "/resize" in self.path


class ErrorEvent(NamedTuple):
    """A watch that is answered with 200 and then fails, which is how the API server says that a version is too old."""

    code: int


class FaultProxy:
    def __init__(self, server, tls: ssl.SSLContext, serving: ssl.SSLContext):
        """It serves TLS itself, because a plain HTTP server is sent no token."""
        self.calls = []
        self.before = lambda call: None
        """May return a code, a Status or an ErrorEvent, which is then answered in the API server's place."""
        self.after = lambda call, status: None
        self.silent = False
        """Open watches stay open, and carry nothing any more."""
        self._server, self._tls, self._serving, self._watches = server, tls, serving, set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exception):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut_watches(self):
        for task in list(self._watches):
            self._loop.call_soon_threadsafe(task.cancel)

    async def _start(self):
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(), connector=aiohttp.TCPConnector(force_close=True)
        )
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._serving).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        call = Call(request.method, request.raw_path, await request.read(), request.headers.get("Authorization", ""))
        self.calls.append(call)
        status = self.before(call)
        if isinstance(status, ErrorEvent):
            event = {"type": "ERROR", "object": {"kind": "Status", "code": status.code, "message": "injected"}}
            return web.Response(text=json.dumps(event) + "\n", content_type="application/json")
        if status:
            body = status if isinstance(status, dict) else {"code": status, "message": "injected"}
            return web.json_response({"kind": "Status", **body}, status=body["code"])
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        url, response = URL(self._server + call.path, encoded=True), web.StreamResponse()
        try:
            async with self._session.request(
                call.method, url, data=call.body, headers=headers, ssl=self._tls
            ) as answer:
                self.after(call, answer.status)
                response.set_status(answer.status)
                await response.prepare(request)
                await self._relay(call, answer, response)
        except (aiohttp.ClientError, OSError):
            if request.transport:
                request.transport.abort()
        return response

    async def _relay(self, call, answer, response):
        task = asyncio.current_task()
        self._watches.update([task] if call.is_watch else [])
        try:
            async for chunk in answer.content.iter_any():
                if self.silent and call.is_watch:
                    await asyncio.Future()
                await response.write(chunk)
        finally:
            with suppress(KeyError):
                self._watches.remove(task)
