"""Chooses the one replica that writes."""

import logging
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

from agent.kube.client import Client
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError

log = logging.getLogger(__name__)

NAME = "daemonfit-coordinator"
DURATION_SECONDS = 15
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

    async def acquire_or_renew(self) -> None:
        started, lease = self._clock(), await self._read()
        if lease and lease.spec.holder_identity not in (None, "", self._identity):
            self._renewed_at = -math.inf
            if lease.metadata.resource_version != self._version:
                self._version, self._unchanged_since = lease.metadata.resource_version, self._clock()
            if self._clock() - self._unchanged_since < DURATION_SECONDS:
                return
        if await self._write(lease, self._identity):
            if not self.is_held():
                log.info("%s is now the writer", self._identity)
            self._renewed_at = started

    async def release(self) -> None:
        """Lets a successor start at once."""
        self._renewed_at = -math.inf
        lease = await self._read()
        if lease and lease.spec.holder_identity == self._identity:
            await self._write(lease, "")

    async def _read(self) -> _Lease | None:
        try:
            return decode(await self._client.get(f"{self._collection}/{NAME}"), _Lease)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _write(self, lease: _Lease | None, holder: str) -> bool:
        """False when another replica was quicker."""
        renewed = datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        body = {
            "metadata": {"name": NAME, "resourceVersion": lease.metadata.resource_version if lease else ""},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": renewed},
        }
        try:
            if lease:
                await self._client.put(f"{self._collection}/{NAME}", body)
            else:
                await self._client.post(self._collection, body)
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True
