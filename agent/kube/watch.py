"""A local copy of a collection, kept current by one list and then a watch."""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import aclosing
from typing import Generic, TypeVar

import msgspec

from agent.kube.client import Client, TooLargeError
from agent.kube.decoding import Metadata, Named, Shape, decode
from agent.kube.errors import ApiError, jittered_delay, refusal

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_BASE = 1.0
RETRY_CAP = 30.0
ABSENT_RETRY = 60.0
WATCH_SECONDS = (180, 300)
SETTLE_SECONDS = 1.0
"""A watch is answered with 200 before it is checked or has caught up, so it proves nothing for this long."""
STABLE_SECONDS = 30.0
"""A watch that lasts this long ends a run of failures."""


class _Event(Shape, frozen=True):
    type: str
    object: msgspec.Raw


class _GapError(ApiError):
    """An event could not be read. Resuming would bring it again, so only a list leads past it."""


class Mirror(Generic[T]):
    def __init__(
        self,
        client: Client,
        path: str,
        parse: Callable[[bytes], T],
        *,
        params: dict[str, str] | None = None,
        on_change: Callable[[T | None, T | None], None] | None = None,
        optional: bool = False,
    ) -> None:
        self.items: dict[str, T] = {}
        """By `namespace/name`, or `name`."""
        self.unreadable: dict[str, str] = {}
        """Objects that exist but are not in `items`, each with its error."""
        self.synced = asyncio.Event()
        self.healthy = False
        """Whether `items` is known to be current."""
        self._client = client
        self._path = path
        self._parse = parse
        self._params = params or {}
        self._on_change = on_change
        self._optional = optional
        self._absent = False
        self._resume_from: str | None = None
        self._position = 0
        """The latest version that a list or the watch has brought."""
        self._ahead: dict[str, int] = {}
        """The versions of stored writes that the watch has yet to bring."""
        self._failures = 0

    async def run(self) -> None:
        """Runs until it is cancelled."""
        try:
            while True:
                try:
                    if self._resume_from is None:
                        await self._list()
                    await self._watch()
                    continue
                except ApiError as error:
                    absent = error.status == 404 and self._optional and await self._is_absent()
                    delay = self._treat_as_empty() if absent else self._recover(error)
                await asyncio.sleep(delay)
        finally:
            self.healthy = False

    def store(self, raw: bytes) -> T:
        """Takes in the response to a write, unless something later is known. Returns that response, parsed."""
        value = self._parse(raw)
        metadata = decode(raw, Named).metadata
        key, version = _key(metadata), _number(metadata.resource_version)
        if not version or version >= max(self._position, self._ahead.get(key, 0)):
            if version > self._position:
                self._ahead[key] = version
            self._set(key, value)
        return value

    async def _list(self) -> None:
        # A cache can lag behind what was already seen, so only the first list may come from one.
        from_cache = not self.synced.is_set()
        if not from_cache:
            self._ahead.clear()
        listed: set[str] = set()

        def visit(raw: bytes) -> None:
            try:
                metadata = decode(raw, Named).metadata
            except ValueError as error:
                log.warning("skipping an item of %s that has no readable name: %s", self._path, error)
                return
            listed.add(_key(metadata))
            self._apply(metadata, raw)

        params = {**self._params, "resourceVersion": "0" if from_cache else None}
        self._resume_from = await self._client.scan(self._path, visit, params)
        self._position, self._absent = _number(self._resume_from), False
        self._ahead = {key: version for key, version in self._ahead.items() if version > self._position}
        self._keep_only(listed | self._ahead.keys())

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        started, start_version = loop.time(), self._resume_from
        timers: list[asyncio.TimerHandle] = []

        def on_open() -> None:
            timers.append(loop.call_later(SETTLE_SECONDS, self._mark_healthy))
            timers.append(loop.call_later(STABLE_SECONDS, self._forget_failures))

        params = {**self._params, "resourceVersion": start_version}
        try:
            async with aclosing(
                self._client.watch(self._path, random.randint(*WATCH_SECONDS), params, on_open)
            ) as lines:
                async for line in lines:
                    self._handle(line)
        finally:
            for timer in timers:
                timer.cancel()
        if self._resume_from == start_version and loop.time() - started < SETTLE_SECONDS:
            raise ApiError(0, "the watch ended as soon as it began")

    def _handle(self, line: bytes) -> None:
        try:
            event = decode(line, _Event)
            if event.type == "ERROR":
                raise refusal(event.object)
            metadata = decode(event.object, Named).metadata
        except ValueError as error:
            raise _GapError(0, f"unreadable watch event: {error}") from None
        if event.type in ("ADDED", "MODIFIED", "DELETED"):
            self._apply(metadata, None if event.type == "DELETED" else bytes(event.object))
        self._resume_from = metadata.resource_version or self._resume_from

    async def _is_absent(self) -> bool:
        """A gateway with no API server behind it says 404 too, so only a 404 that follows a real answer counts."""
        if self._absent:
            return True
        self.healthy = False
        return await self._status_of("/version") in (200, 403) and await self._status_of(self._path, limit=1) == 404

    async def _status_of(self, path: str, **params: int) -> int:
        try:
            await self._client.get(path, **params)
        except ApiError as error:
            return error.status
        return 200

    def _treat_as_empty(self) -> float:
        log.debug("%s is not served; treating it as empty", self._path)
        self._resume_from, self._failures, self._position, self._absent = None, 0, 0, True
        self._ahead.clear()
        self._keep_only(set())
        return ABSENT_RETRY * random.uniform(0.75, 1.25)

    def _recover(self, error: ApiError) -> float:
        """Decides where to go on from, and returns how long to wait first."""
        if _needs_list(error):
            self._resume_from = None
        self.healthy = False
        self._failures += 1
        delay = (error.retry_after or 0) + jittered_delay(self._failures, RETRY_BASE, RETRY_CAP)
        level = logging.INFO if error.status == 410 else logging.WARNING
        log.log(level, "cannot follow %s: %s; trying again in %.1fs", self._path, error, delay)
        return delay

    def _apply(self, metadata: Metadata, raw: bytes | None) -> None:
        key, version = _key(metadata), _number(metadata.resource_version)
        self._position = max(self._position, version)
        if 0 < version < self._ahead.get(key, 0):
            return
        self._ahead.pop(key, None)
        try:
            value = None if raw is None else self._parse(raw)
        except ValueError as error:
            if self.unreadable.get(key) != str(error):
                log.warning("skipping %s of %s: %s", key, self._path, error)
            self._set(key, None, str(error))
        else:
            self._set(key, value)

    def _keep_only(self, keys: set[str]) -> None:
        for key in sorted((self.items.keys() | self.unreadable.keys()) - keys):
            self._set(key, None)
        self._mark_healthy()
        self.synced.set()

    def _set(self, key: str, new: T | None, error: str | None = None) -> None:
        if error is None:
            self.unreadable.pop(key, None)
        else:
            self.unreadable[key] = error
        old = self.items.get(key)
        if new == old:
            return
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        if self._on_change:
            try:
                self._on_change(old, new)
            except Exception:
                log.exception("handling a change to %s of %s failed", key, self._path)

    def _mark_healthy(self) -> None:
        self.healthy = True

    def _forget_failures(self) -> None:
        self._failures = 0


def _needs_list(error: ApiError) -> bool:
    return (
        error.status in (404, 410)
        or isinstance(error, _GapError)
        or isinstance(error.__cause__, TooLargeError)
        or any(cause.reason == "ResourceVersionTooLarge" for cause in error.causes)
    )


def _key(metadata: Metadata) -> str:
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def _number(resource_version: str) -> int:
    """Versions of one resource are ordered as integers. Zero stands for one that cannot be compared."""
    return int(resource_version) if resource_version.isdecimal() and len(resource_version) < 40 else 0
