"""Keeps a SizingPolicy for each DaemonSet that a ClusterSizingPolicy covers, and writes the latter's status."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.policy_writer import RETRY_SECONDS, replace_status
from agent.fleet.coverage import (
    TARGET_GONE,
    CoverageFacts,
    GeneratedPolicy,
    Removal,
    Ruling,
    changes_for,
    cluster_status,
    rule,
)
from agent.kube import paths
from agent.kube.client import Client, Patch
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import KIND, parse_cluster_policy, parse_namespace
from agent.kube.decoders.policies import parse_policy
from agent.kube.decoding import parse_metadata
from agent.kube.errors import ApiError
from agent.kube.paths import NAMESPACES
from agent.model.cluster_policy import GENERATED_BY_LABEL
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload

log = logging.getLogger(__name__)

WRITES_PER_TURN = 20
"""Every agent hears each one."""
REVIEW_SECONDS = 60
"""No change is announced for a DaemonSet that cannot be read."""
RETURN_SECONDS = 120
"""A DaemonSet that is deleted and created again within this time finds its policy, with all that it has learned."""

Change = GeneratedPolicy | Removal


class _Failure(NamedTuple):
    aim: str
    workload: Workload | None
    at: float
    message: str


class ClusterPolicyWriter:
    def __init__(self, client: Client, mirrors: Mirrors, telemetry: Telemetry, may_write: Callable[[], bool]) -> None:
        self._client = client
        self._mirrors = mirrors
        self._telemetry = telemetry
        self._may_write: Callable[[], bool] = lambda: may_write() and mirrors.coverage_healthy
        self._planned_at = -math.inf
        self._planned_for: set[tuple[str, int]] = set()
        self._rulings: list[Ruling] = []
        self._changes: dict[str, Change] = {}
        self._failures: dict[str, _Failure] = {}
        self._orphaned_at: dict[str, float] = {}
        self._admitted: dict[str, tuple[str, str]] = {}
        """The fingerprints that were last sent and stored. They differ where a webhook changes policies."""
        self._reported = False
        self._status_failed_at: dict[str, float] = {}

    async def reconcile(self, now: float) -> None:
        if not self._may_write():
            return
        if self._mirrors.coverage_changed or abs(now - self._planned_at) >= REVIEW_SECONDS:
            facts, self._mirrors.coverage_changed = self._mirrors.facts(), False
            self._rulings, self._changes = await asyncio.to_thread(_plan, facts)
            self._planned_for = {(policy.uid, policy.generation) for policy in facts.cluster_policies}
            self._planned_at, self._reported = now, False
        for key, change in self._due(now)[:WRITES_PER_TURN]:
            if self._may_write():
                await self._carry_out(key, change, now)
        # A DaemonSet is listed as covered only once it has its policy.
        if not self._reported and all(key in self._failures for key, _ in self._due(now)):
            await self._report(now)

    def _due(self, now: float) -> list[tuple[str, Change]]:
        changes = self._changes
        self._failures = {
            key: each for key, each in self._failures.items() if key in changes and each.aim == _aim(changes[key])
        }
        self._admitted = {key: each for key, each in self._admitted.items() if key in changes}
        self._orphaned_at = {
            key: self._orphaned_at.get(key, now)
            for key, change in changes.items()
            if isinstance(change, Removal) and change.reason == TARGET_GONE
        }

        def waits(key: str, change: Change) -> bool:
            if (failure := self._failures.get(key)) and abs(now - failure.at) < RETRY_SECONDS:
                return True
            if isinstance(change, Removal):
                return key in self._orphaned_at and abs(now - self._orphaned_at[key]) < RETURN_SECONDS
            stored = change.current.fingerprint if change.current else None
            return self._admitted.get(key) == (change.fingerprint, stored)

        # What has not failed goes first, so that refusals hold nothing up.
        due = [(key, change) for key, change in changes.items() if not waits(key, change)]
        return sorted(due, key=lambda each: each[0] in self._failures)

    async def _carry_out(self, key: str, change: Change, now: float) -> None:
        try:
            if isinstance(change, Removal):
                await self._remove(change)
            else:
                await self._generate(key, change)
        except ApiError as error:
            if change.current and (
                error.status == 409 or (error.status == 404 and isinstance(change, GeneratedPolicy))
            ):
                return  # The watch brings what has happened to it.
            log.warning("generated SizingPolicy %s: %s", key, error)
            self._telemetry.errors.labels("cluster-policy").inc()
            workload = change.current.target if isinstance(change, Removal) else change.workload
            self._failures[key] = _Failure(_aim(change), workload, now, str(error))
        else:
            self._failures.pop(key, None)
            if isinstance(change, Removal):
                # The watch brings the deletion, or whatever has called it off.
                del self._changes[key]
        self._reported = False

    async def _generate(self, key: str, wanted: GeneratedPolicy) -> None:
        namespace, source = wanted.workload.namespace, wanted.owners[0]
        # Nothing else is copied from the source: GitOps tools know what is theirs by labels and annotations.
        owners = [
            {"apiVersion": paths.API_VERSION, "kind": KIND, "name": each.name, "uid": each.uid}
            | ({"controller": True} if each is source else {})
            for each in wanted.owners
        ]
        # An older CRD would otherwise drop a bound that it does not know.
        strict: dict[str, Any] = {"fieldValidation": "Strict"}
        if wanted.current:
            fields = {
                "/metadata/resourceVersion": wanted.current.resource_version,
                f"/metadata/labels/{GENERATED_BY_LABEL.replace('/', '~1')}": source.name,
                "/metadata/ownerReferences": owners,
                "/spec": wanted.spec,
            }
            patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
            raw = await self._client.patch(paths.policy(namespace, wanted.name), patch, Patch.JSON, **strict)
        else:
            metadata = {"name": wanted.name, "labels": {GENERATED_BY_LABEL: source.name}, "ownerReferences": owners}
            body = {"apiVersion": paths.API_VERSION, "kind": "SizingPolicy", "metadata": metadata, "spec": wanted.spec}
            raw = await self._client.post(_policies_in(namespace), body, **strict)
        stored, _ = self._mirrors.policies.store(raw)
        self._admitted[key] = wanted.fingerprint, stored.fingerprint
        self._changes[key] = replace(wanted, current=stored)
        reason = "Updated" if wanted.current else "Generated"
        self._audit(namespace, wanted.name, reason, f"for DaemonSet {wanted.workload.name}, from {KIND} {source.name}")

    async def _remove(self, removal: Removal) -> None:
        """Removing a policy restores its pods, and a watch can lag without saying so. So the facts are read again."""
        policy = removal.current
        _, changes = await asyncio.to_thread(_plan, await self._read_estate(policy.namespace))
        if isinstance(confirmed := changes.get(f"{policy.namespace}/{policy.name}"), Removal) and self._may_write():
            unchanged = {"preconditions": {"resourceVersion": confirmed.current.resource_version}}
            try:
                await self._client.delete(paths.policy(policy.namespace, policy.name), unchanged)
            except ApiError as error:
                if error.status != 404:
                    raise
            self._audit(policy.namespace, policy.name, "Removed", confirmed.message)

    async def _read_estate(self, namespace: str) -> CoverageFacts:
        """Without VPAs, which never lead to a removal."""
        client = self._client
        daemon_sets: list[DaemonSet] = []
        unreadable: dict[str, str] = {}
        for raw in await client.list(paths.daemon_sets(namespace), bytes):
            try:
                daemon_sets.append(parse_daemon_set(raw))
            except ValueError as error:
                unreadable[f"{namespace}/{parse_metadata(raw).name}"] = str(error)
        namespaces = await client.list(NAMESPACES, parse_namespace, fieldSelector=f"metadata.name={namespace}")
        return CoverageFacts(
            cluster_policies=await client.list(paths.CLUSTER_POLICIES, parse_cluster_policy),
            daemon_sets=daemon_sets,
            unreadable=unreadable,
            namespaces={each.name: each.labels for each in namespaces if not each.terminating},
            policies=await client.list(_policies_in(namespace), parse_policy),
        )

    async def _report(self, now: float) -> None:
        mirror, self._reported = self._mirrors.cluster_policies, True
        refusals = {each.workload: each.message for each in self._failures.values() if each.workload}
        self._status_failed_at = {n: at for n, at in self._status_failed_at.items() if abs(now - at) < RETRY_SECONDS}
        for name, (policy, current) in list(mirror.items.items()):
            if policy.terminating or (policy.uid, policy.generation) not in self._planned_for:
                continue
            status = await asyncio.to_thread(cluster_status, policy, current, self._rulings, refusals, now)
            if name in self._status_failed_at or not self._may_write():
                self._reported = False
            elif status != current:
                try:
                    path, body = f"{paths.CLUSTER_POLICIES}/{name}", msgspec.to_builtins(status)
                    mirror.store(await replace_status(self._client, path, policy.resource_version, body))
                except ApiError as error:
                    self._reported = False
                    if error.status not in (404, 409):
                        log.warning("%s %s: %s", KIND, name, error)
                        self._telemetry.errors.labels("cluster-policy").inc()
                        self._status_failed_at[name] = now

    def _audit(self, namespace: str, name: str, reason: str, message: str) -> None:
        about = f"SizingPolicy {name}: {message}"
        self._telemetry.audit("cluster-policy", reason, node="", namespace=namespace, pod="", message=about)


def _plan(facts: CoverageFacts) -> tuple[list[Ruling], dict[str, Change]]:
    rulings = rule(facts)
    return rulings, {_key(change): change for change in changes_for(rulings, facts.policies)}


def _key(change: Change) -> str:
    if isinstance(change, Removal):
        return f"{change.current.namespace}/{change.current.name}"
    return f"{change.workload.namespace}/{change.name}"


def _aim(change: Change) -> str:
    """A failure is not waited out once something else is wanted."""
    return change.reason if isinstance(change, Removal) else change.fingerprint


def _policies_in(namespace: str) -> str:
    return paths.collection(f"/apis/{paths.API_VERSION}", namespace, "sizingpolicies")
