"""Writes the status of both kinds of policy, and the SizingPolicies that ClusterSizingPolicies generate."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agent import __version__
from agent.coordinator.analysis import FleetAnalysis
from agent.coordinator.leader import LeaderClient, Writer, WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Subject
from agent.fleet.conditions import after_uninstall
from agent.fleet.coverage import (
    TARGET_GONE,
    ClusterPolicyStatus,
    CoverageFacts,
    GeneratedPolicy,
    Removal,
    Ruling,
    changes_for,
    cluster_status,
    rule,
)
from agent.fleet.policy_status import PolicyStatus, next_status
from agent.kube import paths
from agent.kube.client import Client, Patch
from agent.kube.credentials import Credentials
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import KIND, parse_cluster_policy, parse_conditions, parse_namespace
from agent.kube.decoders.policies import parse_policy
from agent.kube.decoding import parse_metadata
from agent.kube.errors import ApiError
from agent.kube.paths import NAMESPACES
from agent.model.cluster_policy import GENERATED_BY_LABEL
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.policy import FleetStatus, Policy, by_target
from agent.model.wire import to_wire

log = logging.getLogger(__name__)

REVIEW_SECONDS = 60
"""No change is announced for a DaemonSet that cannot be read."""
RETURN_SECONDS = 120
"""A DaemonSet that is deleted and created again within this time finds its policy, with all that it has learned."""
Change = GeneratedPolicy | Removal


class PolicyStatusWriter(Writer):
    """Writes the status of SizingPolicies, as seldom as `next_status` allows."""

    step, kind = "policy", "SizingPolicy"

    def __init__(self, context: WriterContext, mirrors: Mirrors, analysis: FleetAnalysis) -> None:
        super().__init__(context)
        self._mirrors = mirrors
        self._analysis = analysis
        self._written_at: dict[str, float] = {}
        self._policies: dict[str, tuple[Policy, PolicyStatus]] = {}
        self._peers: Mapping[Workload | None, Sequence[Policy]] = {}

    async def wanted(self, now: float) -> Mapping[str, object]:
        await self._analysis.count(now)
        self._policies = dict(self._mirrors.policies.items)
        # A new leader starts the rest anew, so that a crash loop is no storm of writes.
        self._written_at = {key: self._written_at.get(key, now) for key in self._policies}
        # A cluster policy can make thousands, and each needs to know only those of its own DaemonSet.
        self._peers = by_target(self._mirrors.fleet.policies.values())
        return {key: policy.resource_version for key, (policy, _) in self._policies.items()}

    async def write(self, key: str, now: float) -> None:
        policy, current = self._policies[key]
        if (findings := self._analysis.findings(policy)) is None:
            return
        around = replace(self._mirrors.fleet, policies={peer.name: peer for peer in self._peers[policy.target]})
        if due := next_status(policy, current, around, findings, abs(now - self._written_at[key]), now):
            status, shared = due
            whole = to_wire(status) | {"fleet": {k: v for k, v in to_wire(shared).items() if v not in (None, [])}}
            path = paths.policy(policy.namespace, policy.name)
            self._mirrors.policies.store(await _replace_status(self._api, path, policy.resource_version, whole))
            self._written_at[key] = now
            self._audit(policy, current, status, shared)

    def _audit(self, policy: Policy, current: PolicyStatus, status: PolicyStatus, shared: FleetStatus) -> None:
        def audit(event: str, reason: str, message: str) -> None:
            self._telemetry.audit(event, reason, Subject(policy.namespace), f"SizingPolicy {policy.name}: {message}")

        if shared.shrink_stop and not policy.fleet.shrink_stop:
            audit("shrink-stop", "FailedAfterShrink", shared.shrink_stop.message)
        elif policy.fleet.shrink_stop and not shared.shrink_stop:
            audit("shrink-stop-ended", "Edited", "the policy or the DaemonSet's template has changed")
        if shared.rules != policy.fleet.rules and status.model != current.model:
            audit("model", "Learned", status.model)


async def _replace_status(api: LeaderClient, path: str, resource_version: str, status: object) -> bytes:
    """A merge patch would keep what has gone, such as the terms of an earlier rule."""
    patch: list[dict[str, object]] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]
    return await api.patch(f"{path}/status", patch, Patch.JSON)


class _Plan(NamedTuple):
    made_at: float = -math.inf
    made_for: frozenset[tuple[str, int]] = frozenset()
    """The UID and generation of each cluster policy."""
    rulings: Sequence[Ruling] = ()


class GeneratedPolicyWriter(Writer):
    """Keeps a SizingPolicy for each DaemonSet that a ClusterSizingPolicy covers."""

    step, kind = "cluster-policy", "generated SizingPolicy"
    writes_per_turn = 20
    """Every agent hears each one."""

    def __init__(self, context: WriterContext, mirrors: Mirrors) -> None:
        super().__init__(context.only_if(lambda: mirrors.coverage_healthy))
        self.plan = _Plan()
        self._mirrors = mirrors
        self._changes: dict[str, Change] = {}
        self._orphaned_at: dict[str, float] = {}
        self._admitted: dict[str, tuple[str, str]] = {}
        """The fingerprints that were last sent and stored. They differ where a webhook changes policies."""

    async def wanted(self, now: float) -> Mapping[str, object]:
        if self._mirrors.coverage_changed or abs(now - self.plan.made_at) >= REVIEW_SECONDS:
            facts, self._mirrors.coverage_changed = self._mirrors.coverage_facts(), False
            rulings, self._changes = await asyncio.to_thread(_plan, facts)
            self.plan = _Plan(now, frozenset((each.uid, each.generation) for each in facts.cluster_policies), rulings)
            self._admitted = {key: each for key, each in self._admitted.items() if key in self._changes}
            self._orphaned_at = {
                key: self._orphaned_at.get(key, now)
                for key, change in self._changes.items()
                if isinstance(change, Removal) and change.reason == TARGET_GONE
            }
        return {key: _inputs(change) for key, change in self._pending(now)}

    async def write(self, key: str, now: float) -> None:
        if isinstance(change := self._changes[key], Removal):
            await self._remove(change)
            # The watch brings the deletion, or whatever has called it off.
            del self._changes[key]
            self._orphaned_at.pop(key, None)
        else:
            await self._generate(key, change)

    def is_overtaken(self, key: str, error: ApiError) -> bool:
        """A new policy's 409 means that its name is taken, and a removal's 404 that a fact could not be read."""
        if isinstance(change := self._changes[key], Removal):
            return error.status == 409
        return change.current is not None and super().is_overtaken(key, error)

    def refusals(self, now: float) -> dict[Workload, str] | None:
        """Returns the error for each DaemonSet whose policy cannot be written, or None while others are under way."""
        refusals = {}
        for key, change in self._pending(now):
            if (failure := self.failure(key, _inputs(change))) is None:
                return None
            if workload := change.current.target if isinstance(change, Removal) else change.workload:
                refusals[workload] = failure
        return refusals

    def _pending(self, now: float) -> Iterator[tuple[str, Change]]:
        for key, change in self._changes.items():
            if isinstance(change, Removal):
                due = abs(now - self._orphaned_at.get(key, -math.inf)) >= RETURN_SECONDS
            else:
                stored = change.current.fingerprint if change.current else None
                due = self._admitted.get(key) != (change.fingerprint, stored)
            if due:
                yield key, change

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
            raw = await self._api.patch(paths.policy(namespace, wanted.name), patch, Patch.JSON, **strict)
        else:
            metadata = {"name": wanted.name, "labels": {GENERATED_BY_LABEL: source.name}, "ownerReferences": owners}
            body = {"apiVersion": paths.API_VERSION, "kind": "SizingPolicy", "metadata": metadata, "spec": wanted.spec}
            raw = await self._api.post(paths.policies_in(namespace), body, **strict)
        stored, _ = self._mirrors.policies.store(raw)
        self._admitted[key] = wanted.fingerprint, stored.fingerprint
        self._changes[key] = replace(wanted, current=stored)
        reason = "Updated" if wanted.current else "Generated"
        self._audit(namespace, wanted.name, reason, f"for DaemonSet {wanted.workload.name}, from {KIND} {source.name}")

    async def _remove(self, removal: Removal) -> None:
        """Removing a policy restores its pods, and a watch can lag without saying so. So the facts are read again."""
        policy = removal.current
        _, changes = await asyncio.to_thread(_plan, await self._read_facts(policy.namespace))
        if isinstance(confirmed := changes.get(f"{policy.namespace}/{policy.name}"), Removal):
            unchanged = {"preconditions": {"resourceVersion": confirmed.current.resource_version}}
            try:
                await self._api.delete(paths.policy(policy.namespace, policy.name), unchanged)
            except ApiError as error:
                if error.status != 404:
                    raise
            self._audit(policy.namespace, policy.name, "Removed", confirmed.message)

    async def _read_facts(self, namespace: str) -> CoverageFacts:
        """Reads one namespace's facts, but for its VPAs, which never lead to a removal."""
        daemon_sets: list[DaemonSet] = []
        unreadable: dict[str, str] = {}
        for raw in await self._api.list(paths.daemon_sets(namespace), bytes):
            try:
                daemon_sets.append(parse_daemon_set(raw))
            except ValueError as error:
                unreadable[f"{namespace}/{parse_metadata(raw).name}"] = str(error)
        namespaces = await self._api.list(NAMESPACES, parse_namespace, fieldSelector=f"metadata.name={namespace}")
        return CoverageFacts(
            cluster_policies=await self._api.list(paths.CLUSTER_POLICIES, parse_cluster_policy),
            daemon_sets=daemon_sets,
            unreadable=unreadable,
            namespaces={each.name: each.labels for each in namespaces if not each.terminating},
            policies=await self._api.list(paths.policies_in(namespace), parse_policy),
        )

    def _audit(self, namespace: str, name: str, reason: str, message: str) -> None:
        self._telemetry.audit("cluster-policy", reason, Subject(namespace), f"SizingPolicy {name}: {message}")


class ClusterStatusWriter(Writer):
    """Writes the status of ClusterSizingPolicies. A DaemonSet is listed as covered only once it has its policy."""

    step, kind = "cluster-policy", KIND

    def __init__(self, context: WriterContext, mirrors: Mirrors, generated: GeneratedPolicyWriter) -> None:
        super().__init__(context.only_if(lambda: mirrors.coverage_healthy))
        self._mirror = mirrors.cluster_policies
        self._generated = generated
        self._outcome: object = None
        self._outdated: dict[str, tuple[str, ClusterPolicyStatus]] = {}
        """By name, the resourceVersion of each policy and the status that it should have."""

    async def wanted(self, now: float) -> Mapping[str, object]:
        plan, refusals = self._generated.plan, self._generated.refusals(now)
        if refusals is None:
            return {}
        if (outcome := (plan.made_at, refusals)) != self._outcome:
            outdated = {}
            for name, (policy, current) in list(self._mirror.items.items()):
                if not policy.terminating and (policy.uid, policy.generation) in plan.made_for:
                    status = await asyncio.to_thread(cluster_status, policy, current, plan.rulings, refusals, now)
                    if status != current:
                        outdated[name] = policy.resource_version, status
            self._outcome, self._outdated = outcome, outdated
        return {name: version for name, (version, _) in self._outdated.items()}

    async def write(self, key: str, now: float) -> None:
        path, (version, status) = f"{paths.CLUSTER_POLICIES}/{key}", self._outdated[key]
        self._mirror.store(await _replace_status(self._api, path, version, msgspec.to_builtins(status)))
        del self._outdated[key]


def _plan(facts: CoverageFacts) -> tuple[list[Ruling], dict[str, Change]]:
    rulings = rule(facts)
    return rulings, {_key(change): change for change in changes_for(rulings, facts.policies)}


def _key(change: Change) -> str:
    if isinstance(change, Removal):
        return f"{change.current.namespace}/{change.current.name}"
    return f"{change.workload.namespace}/{change.name}"


def _inputs(change: Change) -> object:
    """A failure is not waited out once something else is wanted, or the policy has changed."""
    aim = change.reason if isinstance(change, Removal) else change.fingerprint
    return aim, change.current and change.current.resource_version


async def mark_uninstalled(credentials: Credentials) -> bool:
    """Says in each policy's status that daemonfit is gone, and returns whether every policy could be marked.

    It runs after the coordinator has stopped, which would undo that.
    """
    async with Client(credentials, f"daemonfit-coordinator/{__version__}") as client:
        marked = [
            await _mark(client, raw)
            for collection in (paths.CLUSTER_POLICIES, paths.POLICIES)
            for raw in await _list(client, collection)
        ]
    log.info("policies that are not Ready now: %d of %d", sum(marked), len(marked))
    return all(marked)


async def _list(client: Client, collection: str) -> list[bytes]:
    try:
        return await client.list(collection, bytes)
    except ApiError as error:
        if error.status != 404:
            raise
        return []


async def _mark(client: Client, raw: bytes) -> bool:
    metadata, current = parse_metadata(raw), parse_conditions(raw)
    name, namespace = metadata.name, metadata.namespace
    path = paths.policy(namespace, name) if namespace else f"{paths.CLUSTER_POLICIES}/{name}"
    try:
        if (conditions := after_uninstall(current, time.time())) != current:
            await client.patch(f"{path}/status", {"status": {"conditions": msgspec.to_builtins(conditions)}})
    except ApiError as error:
        # The garbage collector may be removing what a deleted ClusterSizingPolicy has generated.
        if error.status != 404:
            log.warning("cannot mark %s: %s", path, error)
            return False
    return True
