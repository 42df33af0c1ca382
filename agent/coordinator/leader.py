"""The one replica that writes: the lease that chooses it, and the loop that all its writers share."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple

from agent.coordinator.telemetry import Telemetry
from agent.kube.client import Body, Client, Param, Patch
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError

log = logging.getLogger(__name__)

LEASE_NAME = "daemonfit-coordinator"
DURATION_SECONDS = 15
RENEW_SECONDS = 3
WRITE_SECONDS = 10
"""The holder stops writing well before another replica may take over."""


class _Spec(Shape, frozen=True):
    holder_identity: str | None = None


class _Lease(Shape, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()


class Lease:
    """As in client-go, a lease has run out when it stays unchanged for its duration: no two clocks are compared."""

    def __init__(
        self, client: Client, namespace: str, identity: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._clock = clock
        self._version = ""
        self._unchanged_since = 0.0
        self._renewed_at = -math.inf

    def is_held(self) -> bool:
        return self._clock() - self._renewed_at < WRITE_SECONDS

    async def acquire_or_renew(self) -> float:
        """Returns the seconds until the next try."""
        started, lease = self._clock(), await self._read()
        if lease and lease.spec.holder_identity not in (None, "", self._identity):
            self._renewed_at = -math.inf
            if lease.metadata.resource_version != self._version:
                self._version, self._unchanged_since = lease.metadata.resource_version, self._clock()
            if self._clock() - self._unchanged_since < DURATION_SECONDS:
                return RENEW_SECONDS
        if await self._write(lease, self._identity):
            if not self.is_held():
                log.info("%s is now the writer", self._identity)
            self._renewed_at = started
        return RENEW_SECONDS

    async def release(self) -> None:
        """Lets a successor start at once."""
        self._renewed_at = -math.inf
        lease = await self._read()
        if lease and lease.spec.holder_identity == self._identity:
            await self._write(lease, "")

    async def _read(self) -> _Lease | None:
        try:
            return decode(await self._client.get(f"{self._collection}/{LEASE_NAME}"), _Lease)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _write(self, lease: _Lease | None, holder: str) -> bool:
        """Returns False when another replica was quicker."""
        renewed = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        body = {
            "metadata": {"name": LEASE_NAME, "resourceVersion": lease.metadata.resource_version if lease else ""},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": renewed},
        }
        try:
            if lease:
                await self._client.put(f"{self._collection}/{LEASE_NAME}", body)
            else:
                await self._client.post(self._collection, body)
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True


class NotLeadingError(Exception):
    """A write was not sent, because this replica may no longer write."""


class WriterContext(NamedTuple):
    client: Client
    telemetry: Telemetry
    may_write: Callable[[], bool]

    def only_if(self, condition: Callable[[], bool]) -> "WriterContext":
        return self._replace(may_write=lambda: self.may_write() and condition())


class LeaderClient:
    """A client that asks before each write whether it may, since the lease can be lost during any `await`."""

    def __init__(self, context: WriterContext) -> None:
        self._context = context
        self.get, self.list = context.client.get, context.client.list

    async def post(self, path: str, body: Body, **params: Param) -> bytes:
        return await self._permitted().post(path, body, **params)

    async def patch(self, path: str, body: Body, kind: Patch = Patch.MERGE, **params: Param) -> bytes:
        return await self._permitted().patch(path, body, kind, **params)

    async def delete(self, path: str, body: Body) -> bytes:
        return await self._permitted().delete(path, body)

    def _permitted(self) -> Client:
        if not self._context.may_write():
            raise NotLeadingError
        return self._context.client


class _Attempt(NamedTuple):
    inputs: object
    inputs_since: float
    rests_until: float
    failure: str | None

    def rests_at(self, now: float) -> bool:
        # The lower bound holds unless the clock was set back.
        return self.inputs_since <= now < self.rests_until


class Writer(ABC):
    """Keeps one kind of object up to date. A subclass says what to write, and `turn` decides whether and when.

    Each writer runs in a task of its own, so a slow one holds up no other.
    """

    step: ClassVar[str]
    """The label of its errors in the metrics."""
    kind: ClassVar[str]
    turn_seconds: ClassVar[float] = 1
    writes_per_turn: ClassVar[int | None] = None
    retry_seconds: ClassVar[float] = 30

    def __init__(self, context: WriterContext) -> None:
        self._api = LeaderClient(context)
        self._telemetry = context.telemetry
        self._may_write = context.may_write
        self._attempts: dict[str, _Attempt] = {}

    @abstractmethod
    async def wanted(self, now: float) -> Mapping[str, object]:
        """Returns the key of each object that may need a write, with the inputs whose change ends its rest."""

    @abstractmethod
    async def write(self, key: str, now: float) -> None:
        """Brings one object up to date. The caches may have moved on since `wanted`."""

    def rest_seconds(self, unchanged_seconds: float) -> float:
        """Returns how long an object is left alone after an attempt, given how long its inputs have stood."""
        return 0

    def is_overtaken(self, key: str, error: ApiError) -> bool:
        """Says whether the object has only changed or gone meanwhile, which its watch is about to tell."""
        return error.status in (404, 409)

    def stand_by(self, now: float) -> None:  # noqa: B027
        """Takes the place of a turn on a replica that may not write."""

    def failure(self, key: str, inputs: object) -> str | None:
        """Returns the error of the last attempt, if that was made with these inputs and failed."""
        attempt = self._attempts.get(key)
        return attempt.failure if attempt and attempt.inputs == inputs else None

    async def turn(self, now: float) -> float:
        """Attends to the objects that are due, and returns the seconds until the next turn."""
        if not self._may_write():
            self.stand_by(now)
            return self.turn_seconds
        started, wanted = time.monotonic(), await self.wanted(now)
        self._attempts = {key: each for key, each in self._attempts.items() if key in wanted or each.rests_at(now)}
        with suppress(NotLeadingError):
            for key in self._due(wanted, now)[: self.writes_per_turn]:
                await self._attempt(key, wanted[key], now, started)
                # Most attempts send nothing, and no webhook call may wait for thousands of them.
                await asyncio.sleep(0)
        return self.turn_seconds

    def _due(self, wanted: Mapping[str, object], now: float) -> list[str]:
        """Puts first those that have waited longest, so that objects which keep failing hold up no other."""
        untried = [key for key in wanted if key not in self._attempts]
        again = [
            (attempt.rests_until, key)
            for key, attempt in self._attempts.items()
            if key in wanted and (attempt.inputs != wanted[key] or not attempt.rests_at(now))
        ]
        return untried + [key for _, key in sorted(again)]

    async def _attempt(self, key: str, inputs: object, now: float, started: float) -> None:
        least_rest, failure = 0.0, None
        try:
            # A grant's lifetime must not count from the start of a long turn.
            await self.write(key, now + time.monotonic() - started)
        except NotLeadingError:
            raise
        except Exception as error:
            least_rest = self.retry_seconds
            if not (isinstance(error, ApiError) and self.is_overtaken(key, error)):
                failure = str(error)
                self._telemetry.report_error(self.step, f"{self.kind} {key}", error)
        last = self._attempts.get(key)
        since = min(last.inputs_since, now) if last and last.inputs == inputs else now
        self._attempts[key] = _Attempt(inputs, since, now + max(self.rest_seconds(now - since), least_rest), failure)
