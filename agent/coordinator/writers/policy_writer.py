"""Writes the status of SizingPolicies. Runs on the leader."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from agent.coordinator.analysis import FleetAnalysis
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.fleet.policy_status import PolicyStatus, next_status
from agent.kube import paths
from agent.kube.client import Client, Patch
from agent.kube.errors import ApiError
from agent.model.policy import FleetStatus, Policy, by_target
from agent.model.wire import to_wire

log = logging.getLogger(__name__)

RETRY_SECONDS = 30


class PolicyWriter:
    def __init__(
        self,
        client: Client,
        mirrors: Mirrors,
        analysis: FleetAnalysis,
        telemetry: Telemetry,
        may_write: Callable[[], bool],
    ) -> None:
        self._client = client
        self._mirrors = mirrors
        self._analysis = analysis
        self._telemetry = telemetry
        self._may_write = may_write
        self._written_at: dict[str, float] = {}
        self._failed_at: dict[str, float] = {}

    async def reconcile(self, now: float) -> None:
        fleet, policies = self._mirrors.fleet, self._mirrors.policies
        await self._analysis.count(now)
        # A new leader starts the rest anew, so that a crash loop is no storm of writes.
        self._written_at = {key: self._written_at.get(key, now) for key in policies.items}
        self._failed_at = {key: at for key, at in self._failed_at.items() if abs(now - at) < RETRY_SECONDS}
        # A cluster policy can make thousands, and each needs to know only those of its own DaemonSet.
        peers = by_target(fleet.policies.values())
        for key, (policy, current) in list(policies.items.items()):
            await asyncio.sleep(0)
            if key in self._failed_at or (findings := self._analysis.findings(policy)) is None:
                continue
            around = replace(fleet, policies={peer.name: peer for peer in peers[policy.target]})
            due = next_status(policy, current, around, findings, abs(now - self._written_at[key]), now)
            if due is None or not self._may_write():
                continue
            try:
                await self._write(policy, current, *due)
                self._written_at[key] = now
            except ApiError as error:
                if error.status not in (404, 409):
                    log.warning("SizingPolicy %s: %s", key, error)
                    self._telemetry.errors.labels("policy").inc()
                    self._failed_at[key] = now

    async def _write(self, policy: Policy, current: PolicyStatus, status: PolicyStatus, shared: FleetStatus) -> None:
        path, whole = paths.policy(policy.namespace, policy.name), to_wire(status) | {"fleet": _without_nulls(shared)}
        self._mirrors.policies.store(await replace_status(self._client, path, policy.resource_version, whole))

        def audit(event: str, reason: str, message: str) -> None:
            about = f"SizingPolicy {policy.name}: {message}"
            self._telemetry.audit(event, reason, node="", namespace=policy.namespace, pod="", message=about)

        if shared.shrink_stop and not policy.fleet.shrink_stop:
            audit("shrink-stop", "FailedAfterShrink", shared.shrink_stop.message)
        elif policy.fleet.shrink_stop and not shared.shrink_stop:
            audit("shrink-stop-ended", "Edited", "the policy or the DaemonSet's template has changed")
        if shared.rules != policy.fleet.rules and status.model != current.model:
            audit("model", "Learned", status.model)


async def replace_status(client: Client, path: str, resource_version: str, status: object) -> bytes:
    """A merge patch would keep what has gone, such as the terms of an earlier rule."""
    patch: list[dict[str, object]] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]
    return await client.patch(f"{path}/status", patch, Patch.JSON)


def _without_nulls(shared: FleetStatus) -> dict[str, object]:
    return {key: value for key, value in to_wire(shared).items() if value not in (None, [])}
