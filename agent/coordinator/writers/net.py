"""Writes the admission net's entries: one HeldSizes for each DaemonSet that needs any, or may at any moment."""

import asyncio
import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agent.coordinator.analysis import NODES_PER_SLICE, PAUSE_SECONDS
from agent.coordinator.leader import Writer, WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.fleet.net import HeldSizes, NetFacts, facts_of, has_a_place_for_all, has_injected_containers, held_sizes
from agent.kube import paths
from agent.kube.client import Patch
from agent.kube.decoders.net import parse_held_sizes
from agent.kube.decoding import parse_metadata
from agent.kube.errors import ApiError
from agent.kube.net import is_net_installed
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.quantity import Resource
from agent.model.report import DaemonReport

LOOK_SECONDS = 15
"""The time between two looks at the net's policy and binding."""
REST_SECONDS_PER_NODE = 0.006
"""A write of 5,000 entries costs the API server a second, so it is made twice a minute at most."""


class _Plan(NamedTuple):
    """It holds neither reports nor entries, which would stay in memory while it rests."""

    made_at: float
    nodes: int
    settled: object = None
    """What the stored object was last found or made right for, and that object."""

    def rests_at(self, now: float) -> bool:
        return 0 <= now - self.made_at < REST_SECONDS_PER_NODE * self.nodes


class NetWriter(Writer):
    step, kind = "net", "HeldSizes"
    retry_seconds = 5

    def __init__(self, context: WriterContext, mirrors: Mirrors, netted: dict[Workload, bool]) -> None:
        """It keeps `netted` current: whether each DaemonSet may preempt, and has the net to keep it from that."""
        super().__init__(context.only_if(lambda: mirrors.held_sizes.healthy and mirrors.priority_classes.healthy))
        self._mirrors, self._fleet, self._netted = mirrors, mirrors.fleet, netted
        self._installed, self._looked_at = False, -math.inf
        self._targets: set[Workload] = set()
        self._plans: dict[str, _Plan] = {}

    def stand_by(self, now: float) -> None:
        self._netted.clear()
        self._plans.clear()
        self._looked_at = -math.inf

    async def wanted(self, now: float) -> Mapping[str, object]:
        if abs(now - self._looked_at) >= LOOK_SECONDS:
            self._installed, self._looked_at = await is_net_installed(self._api.get), now
        self._targets = {policy.target for policy in self._fleet.policies.values() if policy.target}
        keys = set(self._mirrors.held_sizes.items)
        if self._installed:
            keys |= set(map(str, self._targets | self._fleet.entries.keys())) & self._fleet.daemon_sets.keys()
        self._plans = {key: plan for key, plan in self._plans.items() if key in keys}
        for workload in self._netted.keys() - self._targets:
            del self._netted[workload]
        self._netted |= {workload: False for workload in self._targets if str(workload) not in keys}
        return {key: None for key in keys if not (key in self._plans and self._plans[key].rests_at(now))}

    async def write(self, key: str, now: float) -> None:
        workload, daemon_set = Workload(*key.split("/", 1)), self._fleet.daemon_sets.get(key)
        if not (daemon_set and self._installed):
            self._netted[workload] = False
            await self._remove(key)
            return
        (facts, digest), last = await self._facts(daemon_set), self._plans.get(key)
        plan = self._plans[key] = _Plan(now, len(facts.reports))
        # An empty object shows that entries could be written, before any agent relies on them.
        is_relied_on = facts.pod.may_preempt and workload in self._targets
        inputs, stored = (digest, daemon_set.owner, is_relied_on), self._mirrors.held_sizes.items.get(key)
        if not last or last.settled != (inputs, stored):
            spec = await asyncio.to_thread(held_sizes, facts)
            try:
                stored = None
                if spec.nodes or is_relied_on:
                    stored = await self._store(daemon_set, spec)
                else:
                    await self._remove(key)
            except ApiError as error:
                if not self.is_overtaken(key, error):
                    self._netted[workload] = False
                raise
        self._plans[key] = plan._replace(settled=(inputs, stored))
        self._netted[workload] = is_relied_on and self._is_whole(daemon_set, facts)

    def is_overtaken(self, key: str, error: ApiError) -> bool:
        """A 404 for a new object means that the CRD is gone."""
        return error.status == 409 or (error.status == 404 and key in self._mirrors.held_sizes.items)

    async def _facts(self, daemon_set: DaemonSet) -> tuple[NetFacts, object]:
        """Gathers them in slices, so that no webhook call waits. Also returns a digest of them."""
        workload, classes = daemon_set.workload, self._mirrors.priority_classes.items.values()
        entries = self._fleet.entries_of(workload)
        reports: dict[str, DaemonReport] = {}
        regrown: dict[str, tuple[Resource, ...]] = {}
        hashes = []
        for start in range(0, max(len(entries), 1), NODES_PER_SLICE):
            if start:
                await asyncio.sleep(PAUSE_SECONDS)
            part = replace(self._fleet, entries={workload: dict(entries[start : start + NODES_PER_SLICE])})
            facts = facts_of(daemon_set, part, classes)
            reports |= facts.reports
            regrown |= facts.regrown
            hashes.append(hash(msgspec.json.encode((facts.reports, facts.regrown))))
        return replace(facts, reports=reports, regrown=regrown), (replace(facts, reports={}, regrown={}), hashes)

    def _is_whole(self, daemon_set: DaemonSet, facts: NetFacts) -> bool:
        """Says whether the net can cut every container, on every node."""
        if not has_injected_containers(facts):
            return has_a_place_for_all(facts)
        # In a rollout they may as well be an earlier template's, so what was known before stands.
        policy = self._fleet.governing_policy(daemon_set.workload)
        return daemon_set.rolling_out and policy is not None and policy.fleet.net

    async def _store(self, daemon_set: DaemonSet, spec: HeldSizes) -> bytes:
        """Returns the stored object that has this spec."""
        (namespace, name), mirror = daemon_set.workload, self._mirrors.held_sizes
        owners = [msgspec.to_builtins(daemon_set.owner)]
        if (raw := mirror.items.get(str(daemon_set.workload))) is None:
            metadata = {"namespace": namespace, "name": name, "ownerReferences": owners}
            body = {"apiVersion": paths.API_VERSION, "kind": self.kind, "metadata": metadata, "spec": _wire(spec)}
            return mirror.store(await self._api.post(paths.held_sizes(namespace), body))
        stored = await asyncio.to_thread(parse_held_sizes, raw)
        if (stored.spec, stored.owner_uids) == (spec, (daemon_set.owner.uid,)):
            return raw
        fields = {
            "/metadata/resourceVersion": stored.resource_version,
            "/metadata/ownerReferences": owners,
            "/spec": _wire(spec),
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        return mirror.store(await self._api.patch(_path(namespace, name), patch, Patch.JSON))

    async def _remove(self, key: str) -> None:
        if raw := self._mirrors.held_sizes.items.get(key):
            stored = parse_metadata(raw)
            unchanged = {"preconditions": {"resourceVersion": stored.resource_version}}
            await self._api.delete(_path(stored.namespace, stored.name), unchanged)


def _wire(spec: HeldSizes) -> dict[str, object]:
    """The entries are plain JSON values already, and need no copy."""
    return {**msgspec.to_builtins(replace(spec, nodes={})), "nodes": spec.nodes}


def _path(namespace: str, name: str) -> str:
    return f"{paths.held_sizes(namespace)}/{name}"
