"""Queries to Prometheus's HTTP API. Every failure is a UserError."""

import asyncio
import json
import math
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from agent import __version__
from agent.kube.credentials import trusting
from agent.kube.errors import jittered_delay
from agent.model.errors import UserError
from agent.replay.input.prometheus.metrics import CADVISOR, KUBE_STATE, Naming, exporter_of, unexported

TOKEN_VARIABLE = "DAEMONFIT_PROMETHEUS_TOKEN"
CONCURRENT_QUERIES = 4
ATTEMPTS = 4
BUSY_STATUSES = (429, 502, 503, 504)
POST_REFUSALS = (400, 401, 403, 404, 405, 501)
"""Proxies that let only GET through answer in all of these ways."""
FORM_BYTES, URL_BYTES = 14_000, 6_000
"""These are for the names in one query. VictoriaMetrics takes 16,384 bytes, and most proxies a URL of 8,192."""
UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
"""These are the codes of OpenSSL that a CA file can cure."""
MAX_ANSWER_BYTES = 2**28
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=180)


class Series(Struct, gc=False):
    metric: dict[str, str] = {}
    value: tuple[float, float] | None = None
    values: list[tuple[float, float]] = []

    def __getitem__(self, label: str) -> str:
        return self.metric.get(label, "")

    @property
    def amount(self) -> float | None:
        return self.value[1] if self.value and 0 <= self.value[1] < math.inf else None


class _Data(Struct):
    result: list[Series] | None = None


class _Answer(Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")
    """VictoriaMetrics's way to warn."""


# Values are sent as strings.
_ANSWERS = msgspec.json.Decoder(_Answer, strict=False)


def equals(label: str, value: str) -> str:
    return f"{label}={json.dumps(value, ensure_ascii=False)}"


def one_of(label: str, values: Iterable[str], then: str = "") -> str:
    """`then` is a pattern for what may follow the value."""
    patterns = (re.escape(value).replace(r"\-", "-") + then for value in values)
    return f"{label}=~{json.dumps('|'.join(patterns), ensure_ascii=False)}"


Connector = Callable[[], AbstractAsyncContextManager["Prometheus"]]


class Prometheus:
    def __init__(self, session: aiohttp.ClientSession, url: URL, selector: str, ca_file: str | None = None) -> None:
        self._session, self._url, self._ca_file = session, url, ca_file
        self.namings = {KUBE_STATE: Naming(), CADVISOR: Naming()}
        """Queries and their answers have the usual labels, whatever the server has."""
        self.selector = selector.strip().removeprefix("{").removesuffix("}").strip(" ,")
        self.address = str(url.with_user(None).with_query(None))
        """Without credentials."""
        self.warning = ""
        """The first that came with an answer, such as Thanos's of a partial response."""
        host = url.host or ""
        self._proxy = None if host in LOOPBACK or proxy_bypass(host) else getproxies().get(url.scheme)
        self._method: str | None = None
        """It is known once the server has answered."""

    def connector(self, sharing: int) -> Connector:
        """For each of `sharing` other processes, to go on where this one is."""
        headers, queries = list(self._session.headers.items()), max(CONCURRENT_QUERIES // sharing, 1)
        return partial(_open, self._url, headers, self._ca_file, self.selector, queries, self.namings, self._method)

    @property
    def room_for_names(self) -> int:
        """Returns how many bytes of names one query may hold, as they are written in a URL."""
        return URL_BYTES if self._method == "GET" else FORM_BYTES

    def select(self, metric: str, *matchers: str) -> str:
        absent = unexported(self.namings[exporter_of(f"{metric}{{")].absent)
        return f"{metric}{{{','.join(filter(None, (*matchers, *absent, self.selector)))}}}"

    async def at(self, query: str, time: int) -> list[Series]:
        return await self._ask("query", {"query": query, "time": time})

    async def over(self, query: str, start: int, end: int, step: int) -> list[Series]:
        return await self._ask("query_range", {"query": query, "start": start, "end": end, "step": step})

    async def _ask(self, endpoint: str, form: dict[str, str | int]) -> list[Series]:
        naming = self.namings[exporter_of(str(form["query"]))]
        form["query"] = naming.translate(str(form["query"]), self.selector)
        status, body = await self._send(method := self._method or "POST", endpoint, form)
        if self._method is None and status in POST_REFUSALS:
            status, body = await self._send(method := "GET", endpoint, form)
        result = self._result(status, body)
        self._method = method
        for series in result if naming.actual else ():
            series.metric = naming.usual(series.metric)
        return result

    async def _send(self, method: str, endpoint: str, form: dict[str, str | int]) -> tuple[int, bytearray]:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                status, body = await self._request(method, endpoint, form)
            except aiohttp.ClientConnectorCertificateError as error:
                cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
                lacks_issuer = getattr(error.certificate_error, "verify_code", 0) in UNKNOWN_ISSUER
                remedy = "pass its CA with --ca-file" if lacks_issuer else "check --prometheus and its certificate"
                raise UserError(f"cannot trust {self.address}: {cause}; {remedy}") from None
            except (aiohttp.ClientError, OSError) as error:
                # An address that never answered is more likely wrong than busy.
                if attempt == ATTEMPTS or self._method is None:
                    raise UserError(f"cannot reach {self.address}: {_cause(error)}; check --prometheus") from None
            else:
                if status not in BUSY_STATUSES or attempt == ATTEMPTS:
                    break
            await asyncio.sleep(jittered_delay(attempt, 1, 10))
        return status, body

    async def _request(self, method: str, endpoint: str, form: dict[str, str | int]) -> tuple[int, bytearray]:
        url = (self._url / "api/v1" / endpoint).with_query(self._url.query)
        data, params = (form, None) if method == "POST" else (None, form)
        # A redirect could take the token elsewhere.
        async with self._session.request(
            method, url, data=data, params=params, allow_redirects=False, proxy=self._proxy
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise UserError(f"an answer of {self.address} is too large; narrow it with -n or --selector")
            return response.status, body

    def _result(self, status: int, body: bytearray) -> list[Series]:
        if status == 403 and self._method:
            raise UserError(
                f"{self.address} answered some queries and then refused one (HTTP 403); check that the token has not "
                "run out, and that its proxy lets /api/v1/query_range and long queries through"
            )
        if status in (413, 414, 431):
            raise UserError(f"{self.address} refused a query as too long (HTTP {status}); raise its proxy's limit")
        if status in (401, 403):
            raise UserError(
                f"{self.address} refused access (HTTP {status}); give a valid token in --token-file "
                f"or {TOKEN_VARIABLE}, or a tenant as in --header 'X-Scope-OrgID: NAME'"
            )
        try:
            answer = _ANSWERS.decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            busy = status in BUSY_STATUSES
            remedy = "try again later" if busy else "give --prometheus the address that /api/v1/query follows"
            raise UserError(f"{self.address} gave no answer of Prometheus's API (HTTP {status}); {remedy}") from None
        if answer.status != "success" or answer.data is None:
            remedy = "check --selector" if status in (400, 422) and self.selector else "try again, or with -n"
            raise UserError(f"{self.address} refused a query: {answer.error[:300]} (HTTP {status}); {remedy}")
        partial_answer = "a part of its storage did not answer" if answer.is_partial else ""
        self.warning = self.warning or next(iter(answer.warnings or ()), partial_answer)[:300]
        return answer.data.result or []


def connect(
    address: str, token: str | None, ca_file: str | None, selector: str, headers: Sequence[tuple[str, str]] = ()
) -> AbstractAsyncContextManager[Prometheus]:
    url, named = _url(address), {name.lower() for name, _ in headers}
    logins = {
        "--prometheus has a user name": url.user or url.password,
        "there is a token": token,
        "--header has Authorization": "authorization" in named,
    }
    if len(given := [words for words, login in logins.items() if login]) > 1:
        raise UserError(f"{', and '.join(given)}; give only one")
    own = {"User-Agent": f"daemonfit-cli/{__version__}"} | ({"Authorization": f"Bearer {token}"} if token else {})
    headers = [*headers, *((name, value) for name, value in own.items() if name.lower() not in named)]
    return _open(url, headers, ca_file, selector, CONCURRENT_QUERIES)


@asynccontextmanager
async def _open(
    url: URL,
    headers: Sequence[tuple[str, str]],
    ca_file: str | None,
    selector: str,
    queries: int,
    namings: dict[str, Naming] | None = None,
    method: str | None = None,
) -> AsyncIterator[Prometheus]:
    """`namings` and `method` were learned by an earlier connection."""
    connector = aiohttp.TCPConnector(ssl=_trust(ca_file), limit=queries)
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=_TIMEOUT) as session:
        prometheus = Prometheus(session, url, selector, ca_file)
        if namings:
            prometheus.namings, prometheus._method = namings, method
        yield prometheus


def read_token(path: str | None) -> str | None:
    """Never from a flag, which other users of the machine could read."""
    try:
        text = Path(path).read_text("utf-8-sig", "replace") if path else os.environ.get(TOKEN_VARIABLE)
    except OSError as error:
        raise UserError(f"--token-file: cannot read {path}: {error.strerror}") from None
    if not path and not text:
        return None
    token = (text or "").strip().removeprefix("Bearer ")
    if not re.fullmatch("[!-~]+", token):
        raise UserError(f"{path or TOKEN_VARIABLE} must hold one bearer token and nothing else")
    return token


def _url(address: str) -> URL:
    try:
        url = URL(address)
        if url.scheme in ("http", "https") and url.host:
            return url.with_path(url.path.rstrip("/").removesuffix("/api/v1")).with_query(url.query)
    except ValueError:
        pass
    raise UserError("--prometheus must be an address such as http://localhost:9090")


def _trust(ca_file: str | None) -> ssl.SSLContext:
    try:
        return trusting(Path(ca_file).read_text("ascii", "ignore") if ca_file else None)
    except ssl.SSLError:
        raise UserError(f"--ca-file: {ca_file} holds no certificate in PEM") from None
    except OSError as error:
        raise UserError(f"--ca-file: cannot read {ca_file}: {error.strerror}") from None


def _cause(error: Exception) -> str:
    """Avoids aiohttp's own text, which may quote the address with its credentials."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "it does not speak TLS as expected"
    return getattr(error, "strerror", None) or type(error).__name__
