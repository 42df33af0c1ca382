"""The commands' client. Where the agent and the coordinator back off by themselves, it tries again as kubectl does."""

import asyncio
import errno
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler
from msgspec import Raw
from yarl import URL

from agent.kube.client import CONNECT_TIMEOUT, JSON_TYPE, MAX_OBJECT_BYTES, Body, Client, ListMetadata, Param
from agent.kube.credentials import Credentials
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.kube.kubeconfig import SOCKS_PORT, is_socks

log = logging.getLogger(__name__)

RETRIES = 10
DROPPED_SECONDS = 1.0
UNANNOUNCED_SECONDS = 2.0
"""The longest wait that the user is not told of."""
WHOLE_PAGE_BYTES = 64 * 2**20


class _Page(Shape, frozen=True):
    items: tuple[Raw, ...]
    metadata: ListMetadata = ListMetadata()


class RetryingClient(Client):
    def __init__(self, credentials: Credentials, user_agent: str, request_seconds: float | None = None) -> None:
        """`request_seconds` replaces the usual limits, and counts a request's retries too. It may be infinite."""
        super().__init__(credentials, user_agent)
        self._request_seconds = request_seconds

    def _route(self) -> dict[str, Any]:
        proxy = self._credentials.proxy
        return {"connector": _SocksConnector(URL(proxy))} if proxy and is_socks(proxy) else super()._route()

    async def _read_page(
        self, response: aiohttp.ClientResponse, visit: Callable[[bytes], None], start: bytes = b""
    ) -> ListMetadata:
        """A command can afford to hold a page, which msgspec cuts into items twenty times as fast."""
        body = bytearray(start)
        while len(body) <= WHOLE_PAGE_BYTES and (chunk := await response.content.readany()):
            body += chunk
        try:
            page = decode(body, _Page) if len(body) <= WHOLE_PAGE_BYTES else None
        except ValueError:
            page = None
        # Whatever is too large or malformed is read as the agent reads it, and refused in the same words.
        if page is None or any(len(item) > MAX_OBJECT_BYTES for item in page.items):
            return await super()._read_page(response, visit, bytes(body))
        for item in page.items:
            visit(bytes(item))
        return page.metadata

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: Mapping[str, Param],
        seconds: float,
        body: Body | None = None,
        content_type: str = JSON_TYPE,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        # The time that a person takes over a plugin's prompt is not the request's.
        await self._credentials.identity()
        clock = asyncio.get_running_loop().time
        deadline = clock() + (self._request_seconds or math.inf)
        async with AsyncExitStack() as stack:
            for retries_left in range(RETRIES, -1, -1):
                limit = deadline - clock() if self._request_seconds else seconds
                try:
                    attempt = super()._open(method, path, params, limit, body, content_type)
                    response = await stack.enter_async_context(attempt)
                    break
                except ApiError as error:
                    delay = _delay_after(method, error)
                    if delay is None or not retries_left or clock() + delay >= deadline:
                        raise
                    if delay > UNANNOUNCED_SECONDS:
                        log.warning("the API server is busy (HTTP %d); trying again in %gs", error.status, delay)
                    await asyncio.sleep(delay)
            yield response


def _delay_after(method: str, error: ApiError) -> float | None:
    """Returns how long to wait, or None if the request is not to be sent again."""
    if error.status == 429 or error.status >= 500:
        return error.retry_after
    cause = error.__cause__
    dropped = isinstance(cause, aiohttp.ServerDisconnectedError) or getattr(cause, "errno", 0) == errno.ECONNRESET
    return DROPPED_SECONDS if dropped and method == "GET" else None


class _SocksConnector(aiohttp.TCPConnector):
    """Connects through a SOCKS proxy. The ready-made connector, aiohttp-socks, drops `tls-server-name`."""

    def __init__(self, proxy: URL) -> None:
        super().__init__()
        self._proxy = proxy

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: Any, **__: Any) -> ResponseHandler:
        from python_socks import ProxyConnectionError, ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        url, host = self._proxy, req.url.raw_host or ""
        # The proxy resolves the name, which often means something only beyond it.
        proxy = Proxy(ProxyType.SOCKS5, url.raw_host or "", url.port or SOCKS_PORT, url.user, url.password, rdns=True)
        try:
            tunnel = await proxy.connect(host, req.port or 0, CONNECT_TIMEOUT)
        except ProxyConnectionError as error:
            raise aiohttp.ClientProxyConnectionError(req.connection_key, error) from error
        except ProxyError as error:
            raise aiohttp.ClientConnectionError(f"the proxy answered: {error}") from error
        tls: dict[str, Any] = {"ssl": req.ssl, "server_hostname": req.server_hostname or host} if req.is_ssl() else {}
        return (await self._loop.create_connection(self._factory, sock=tunnel, **tls))[1]
