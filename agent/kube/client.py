"""Sends requests to the API server.

Lists and watches are cut into objects as they arrive, so that memory follows the largest object and not the body.
"""

import asyncio
import builtins
import logging
import math
import os
import re
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from enum import StrEnum
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from agent.kube.credentials import Credentials, from_service_account, has_service_account
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError, refusal
from agent.model.errors import UserError

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_OBJECT_BYTES = 16 * 2**20
"""etcd stores up to 1.5 MiB, which JSON's escapes can make six times as long."""

_NEXT_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+[{}]', re.DOTALL)
_WHOLE_STRINGS = re.compile(rb'[^"]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^"]*)*', re.DOTALL)
_REST_OF_STRING = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL)
_OPENING = ord("{")
Body = Mapping[str, Any] | Sequence[Mapping[str, Any]]
Param = str | int | None

CONNECT_TIMEOUT = 10.0
REQUEST_TIMEOUT = 30.0
PAGE_TIMEOUT = 90.0
PAGE_SIZE = 500
WATCH_GRACE = 15.0
"""How long past its `timeoutSeconds` a watch may stay open before its connection counts as dead."""

JSON_TYPE = "application/json"
_CHUNK_BYTES = 2**15
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Patch(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    JSON = "application/json-patch+json"


class ListMetadata(Shape, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Envelope(Shape, frozen=True):
    items: tuple[int, ...] | None
    metadata: ListMetadata = ListMetadata()


class Client:
    """Use inside `async with`. Every failure is an ApiError, and retrying is left to the caller."""

    def __init__(
        self,
        credentials: Credentials,
        user_agent: str,
        on_request: Callable[[str, int], None] | None = None,
        max_lookups: int | None = None,
    ) -> None:
        """`max_lookups` bounds how many of `get` and `list` run at once. Writes and mirrors never wait for them."""
        self._credentials = credentials
        self._user_agent = user_agent
        self._on_request = on_request
        self._lookup_slot = asyncio.Semaphore(max_lookups) if max_lookups else nullcontext()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": self._user_agent, "Accept": JSON_TYPE},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            read_bufsize=_CHUNK_BYTES,
            **self._route(),
        )
        # aiohttp resends a PUT or DELETE whose connection dropped, and has no public switch for that.
        self._session._retry_connection = False
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    async def get(self, path: str, **params: Param) -> bytes:
        async with self._lookup_slot:
            return await self._call("GET", path, params)

    async def post(self, path: str, body: Body, **params: Param) -> bytes:
        return await self._call("POST", path, params, body)

    async def put(self, path: str, body: Body) -> bytes:
        return await self._call("PUT", path, {}, body)

    async def patch(self, path: str, body: Body, kind: Patch = Patch.MERGE, **params: Param) -> bytes:
        return await self._call("PATCH", path, params, body, kind.value)

    async def delete(self, path: str, body: Body | None = None) -> bytes:
        """`body` holds DeleteOptions, such as a precondition on the UID."""
        return await self._call("DELETE", path, {}, body)

    async def list(
        self, path: str, parse: Callable[[bytes], T], *, queued: Param = True, **params: Param
    ) -> builtins.list[T]:
        """A list that is not `queued` does not wait for other look-ups."""
        items: builtins.list[T] = []

        def keep(raw: bytes) -> None:
            try:
                items.append(parse(raw))
            except ValueError as error:
                log.warning("skipping an unreadable item of %s: %s", path, error)

        async with self._lookup_slot if queued else nullcontext():
            await self.scan(path, keep, params)
        return items

    async def scan(self, path: str, visit: Callable[[bytes], None], params: Mapping[str, Param]) -> str:
        """Hands over each item of a list as it arrives, and returns the list's resourceVersion."""
        query: dict[str, Param] = {"limit": PAGE_SIZE, **params}
        while True:
            async with self._open("GET", path, query, PAGE_TIMEOUT) as response:
                metadata = await self._read_page(response, visit)
            if not metadata.next_page:
                return metadata.resource_version
            query |= {"continue": metadata.next_page, "resourceVersion": None, "resourceVersionMatch": None}

    async def watch(
        self, path: str, seconds: int, params: Mapping[str, Param], on_open: Callable[[], None]
    ) -> AsyncGenerator[bytes, None]:
        """Yields the events of one watch, which the server ends after `seconds`."""
        query = {**params, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        async with self._open("GET", path, query, seconds + WATCH_GRACE) as response:
            _probe_when_idle(response)
            on_open()
            splitter = EventSplitter()
            async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
                for event in splitter.feed(chunk):
                    yield event
                await asyncio.sleep(0)

    async def _read_page(
        self, response: aiohttp.ClientResponse, visit: Callable[[bytes], None], start: bytes = b""
    ) -> ListMetadata:
        """`start` is what has been read of the body already."""
        splitter = ListSplitter()
        for at in range(0, len(start), _CHUNK_BYTES):
            for item in splitter.feed(start[at : at + _CHUNK_BYTES]):
                visit(item)
        async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
            for item in splitter.feed(chunk):
                visit(item)
            await asyncio.sleep(0)  # Reading buffered data does not yield to other tasks.
        return decode(splitter.envelope, _Envelope, "list").metadata

    def _route(self) -> dict[str, Any]:
        """Returns the session's arguments that say how to get to the server."""
        return {"proxy": self._credentials.proxy}

    async def _call(
        self,
        method: str,
        path: str,
        params: Mapping[str, Param],
        body: Body | None = None,
        content_type: str = JSON_TYPE,
    ) -> bytes:
        async with self._open(method, path, params, REQUEST_TIMEOUT, body, content_type) as response:
            return await _read(response)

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
        """Opens a successful response, which must be read to its end within `seconds`."""
        try:
            async with await self._send(method, path, params, seconds, body, content_type) as response:
                if response.status == 401:
                    self._credentials.expire()
                if response.status >= 300:
                    raise refusal(await _read(response), response.status, response.headers.get("Retry-After", ""))
                yield response
        except TimeoutError as error:
            raise ApiError(0, f"{method} {path} timed out{self._by_way_of()}") from error
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError, UserError) as error:
            raise ApiError(0, f"{method} {path}: {_cause_of(error)}{self._by_way_of()}") from error

    def _by_way_of(self) -> str:
        proxy = self._credentials.proxy
        return f" (through the proxy {URL(proxy).origin()})" if proxy else ""

    async def _send(
        self, method: str, path: str, params: Mapping[str, Param], seconds: float, body: Body | None, content_type: str
    ) -> aiohttp.ClientResponse:
        status, limit = 0, seconds if math.isfinite(seconds) else None
        try:
            # The headers of a watch come at once, however long its body may take.
            async with asyncio.timeout(min(seconds, PAGE_TIMEOUT) if "watch" in params else limit):
                identity = await self._credentials.identity()
                headers = self._credentials.impersonation.headers()
                if body is not None:
                    headers.append(("Content-Type", content_type))
                if identity.authorization:
                    headers.append(("Authorization", identity.authorization))
                response = await self._session.request(
                    method,
                    URL(self._credentials.server + path, encoded=True),
                    params={name: str(value) for name, value in params.items() if value is not None},
                    data=None if body is None else msgspec.json.encode(body),
                    headers=headers,
                    ssl=identity.tls or True,
                    server_hostname=self._credentials.server_name,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(total=limit, sock_connect=CONNECT_TIMEOUT),
                )
            status = response.status
            return response
        finally:
            if self._on_request:
                self._on_request(method, status)


class TooLargeError(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"refused {what} above the limit of {MAX_OBJECT_BYTES / 2**20:g} MiB")


class EventSplitter:
    """Takes the events out of a watch, which sends one a line."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            self._extend(ending)
            line = bytes(self._line)
            self._line.clear()
            if line and not line.isspace():
                yield line
        self._extend(rest)

    def _extend(self, part: bytes) -> None:
        if len(self._line) + len(part) > MAX_OBJECT_BYTES:
            raise TooLargeError("a watch event")
        self._line += part


class ListSplitter:
    """Takes the items out of a list. Paging is not enough: a list from the API server's cache ignores `limit`."""

    def __init__(self) -> None:
        self._envelope = bytearray()
        self._pending = bytearray()
        self._scanned = 0
        self._in_string = False
        self._depth = 0

    @property
    def envelope(self) -> bytes:
        """Returns the list with a 0 in the place of each item."""
        return bytes(self._envelope + self._pending)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._pending += chunk
        while self._pass_brace():
            opens = self._pending[self._scanned - 1] == _OPENING
            self._depth += 1 if opens else -1
            if opens and self._depth == 2:
                self._envelope += self._take(self._scanned - 1).rstrip()
            elif not opens and self._depth == 1:
                member = self._take(self._scanned)
                is_item = self._envelope.endswith((b"[", b","))
                self._envelope += b"0" if is_item else member
                if is_item:
                    yield member
        if max(len(self._pending), len(self._envelope)) > MAX_OBJECT_BYTES:
            raise TooLargeError("a listed object")

    def _pass_brace(self) -> bool:
        """Moves past the next brace, or else as far as it can: to scan a value anew for each chunk is quadratic."""
        if self._in_string:
            if not self._pass_quote(_REST_OF_STRING):
                return False
            self._in_string = False
        if match := _NEXT_BRACE.match(self._pending, self._scanned):
            self._scanned = match.end()
            return True
        self._in_string = self._pass_quote(_WHOLE_STRINGS)
        return False

    def _pass_quote(self, before: re.Pattern[bytes]) -> bool:
        """Moves past `before`, and past the quote that follows if it has arrived."""
        if match := before.match(self._pending, self._scanned):
            self._scanned = match.end()
        if found := self._pending.startswith(b'"', self._scanned):
            self._scanned += 1
        return found

    def _take(self, length: int) -> bytes:
        taken = bytes(self._pending[:length])
        del self._pending[:length]
        self._scanned -= length
        return taken


def _cause_of(error: BaseException) -> str:
    """Words the cause of a failure. aiohttp's own messages show its internals, and a proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered: {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"the answer is not HTTP: {error.message}"
    if isinstance(error, aiohttp.ClientConnectorError):
        peer = "the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else f"{error.host}:{error.port}"
        return f"cannot connect to {peer}: {_cause_of(error.os_error)}"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"certificate verify failed: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {(getattr(error, 'reason', None) or str(error)).lower().replace('_', ' ')}"
    if isinstance(error, socket.gaierror):
        return str(error.strerror)
    if isinstance(error, aiohttp.ClientOSError) and isinstance(error.__cause__, OSError):
        return _cause_of(error.__cause__)
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_OBJECT_BYTES:
            raise TooLargeError("a response")
    return bytes(body)


def _probe_when_idle(response: aiohttp.ClientResponse) -> None:
    """Turns on TCP's probes, which find a dead peer and keep a load balancer from dropping a quiet watch."""
    transport = response.connection.transport if response.connection else None
    if transport is None or (connection := transport.get_extra_info("socket")) is None:
        return
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def load_credentials(kubeconfig: str | None) -> Credentials:
    """Logs a service in by the given kubeconfig, else its pod's service account, else the default kubeconfig."""
    if not kubeconfig and has_service_account():
        return from_service_account()
    # An agent in a pod must not pay memory for these.
    from agent.kube.exec_plugin import PluginTerms
    from agent.kube.kubeconfig import find_kubeconfig, from_kubeconfig, is_socks

    credentials = from_kubeconfig(find_kubeconfig(kubeconfig), None, PluginTerms())
    if is_socks(credentials.proxy):
        raise UserError("the agent and the coordinator need an HTTP or HTTPS proxy; only the commands can use SOCKS")
    return credentials
