"""The collections that the coordinator follows, and the view of the fleet that they keep current."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy
from sys import intern
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from agent.fleet.birth.site import attended_node
from agent.fleet.birth.succession import FAILURE_KEPT, failure_of
from agent.fleet.conditions import Condition, report_conditions
from agent.fleet.coverage import ClusterPolicyStatus, CoverageFacts
from agent.fleet.policy_status import PolicyStatus
from agent.fleet.queue import Applicant
from agent.fleet.samples import SampleLog
from agent.fleet.state import Fleet, Unplaced
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import (
    FAILED_DAEMONS,
    SAMPLES_NAME,
    parse_applicant,
    parse_cluster_policy,
    parse_cluster_policy_status,
    parse_conditions,
    parse_namespace,
    parse_node_claim,
    parse_policy_status,
    parse_quota,
    parse_refused_pod,
    parse_samples,
)
from agent.kube.decoders.net import parse_priority_class
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.decoders.pods import UNSCHEDULED, UNSCHEDULED_DAEMONS, parse_pod
from agent.kube.decoders.policies import parse_limit_range, parse_policy, parse_vpa
from agent.kube.decoding import NULL, Metadata, Shape, decode
from agent.kube.orders import OrdersMirror
from agent.kube.paths import NAMESPACES, NODE_CLAIMS, QUOTAS
from agent.kube.watch import Mirror
from agent.model.cluster_policy import ClusterPolicy
from agent.model.daemon_set import AGENT_SELECTOR, DaemonSet
from agent.model.node import Node
from agent.model.pod import Pod, Workload
from agent.model.policy import Policy
from agent.model.report import DaemonReport, NodeReport, ReportStatus

log = logging.getLogger(__name__)

AGENT_NAME = "daemonfit-agent"
PolicyObject = tuple[Policy, PolicyStatus]


class LiveFleet(Fleet, frozen=True, kw_only=True):
    """The fleet as the coordinator keeps it. It changes on the event loop only; a thread gets a snapshot."""

    unplaced: dict[tuple[str | None, Workload | None], Unplaced] = {}
    entries: dict[Workload, dict[str, DaemonReport]] = {}

    def index(self, old: NodeReport | None, new: NodeReport | None) -> None:
        """Keeps `entries` in step with a report that has come, changed or gone."""
        kept = {entry.workload: entry for entry in reversed(new.spec.daemons)} if new else {}
        if new:
            for workload, entry in kept.items():
                self.entries.setdefault(workload, {})[new.name] = entry
        if old:
            for workload in {entry.workload for entry in old.spec.daemons} - kept.keys():
                del self.entries[workload][old.name]
                if not self.entries[workload]:
                    del self.entries[workload]

    def note_departure(self, pod: Pod, now: float) -> None:
        """Each replica remembers for itself which pods found no room, so that any of them can size the next."""
        if pod.lacks:
            for key in [key for key, failure in self.unplaced.items() if now - failure.seen_at >= FAILURE_KEPT]:
                del self.unplaced[key]
            self.unplaced[pod.node, pod.workload] = failure_of(pod, self, now)

    def adopt(self, samples: SampleLog) -> None:
        self.samples.lows.clear()
        self.samples.lows.update(samples.lows)

    async def snapshot(self, workloads: Iterable[Workload], pause_seconds: float) -> Fleet:
        """Copies the fleet with only these DaemonSets' `entries`, pausing for webhook calls before each."""
        entries = {}
        for workload in workloads:
            await asyncio.sleep(pause_seconds)
            entries[workload] = dict(self.entries.get(workload, {}))
        # The records in the mappings never change, and so can be shared.
        copies = {name: copy(value) for name, value in asdict(self).items()}
        return replace(Fleet(**copies), entries=entries, samples=SampleLog(dict(self.samples.lows)))


class StoredReport(NodeReport, frozen=True, kw_only=True):
    conditions: tuple[Condition, ...] = ()
    """The conditions in its status, which no agent reads."""


class Mirrors:
    def __init__(
        self, client: Client, namespace: str, on_birth: Callable[[Pod], None], max_daemon_share: float | None
    ) -> None:
        self._on_birth = on_birth
        self.on_node_change: Callable[[Node | None, Node | None], None] = lambda old, new: None
        self.on_report_change: Callable[[NodeReport | None, NodeReport | None], None] = lambda old, new: None
        self.outdated_conditions: set[str] = set()
        self.active_reports: set[str] = set()
        """Those with a request or a status: few, even in a large fleet."""
        self.coverage_changed = True
        """Set when `coverage_facts` has changed. Its reader clears it."""
        self._specs: dict[str, Policy] = {}
        self._ready_agents: Counter[str] = Counter()
        """By node. A surge has two."""
        self.policies = Mirror(client, paths.POLICIES, _parse_policy_object, on_change=self._policy_changed)
        self.reports = Mirror(client, paths.REPORTS, _parse_stored_report, on_change=self._report_changed)
        vpas = Mirror(client, paths.vpas(), parse_vpa, on_change=self._coverage_fact_changed, optional=True)
        self.daemon_sets = Mirror(client, paths.DAEMON_SETS, parse_daemon_set, on_change=self._daemon_set_changed)
        self.namespaces = Mirror(client, NAMESPACES, parse_namespace, on_change=self._coverage_fact_changed)
        self.cluster_policies = Mirror(
            client,
            paths.CLUSTER_POLICIES,
            _parse_cluster_policy_object,
            on_change=self._coverage_fact_changed,
            optional=True,
        )
        limit_ranges = Mirror(client, paths.limit_ranges(), parse_limit_range)
        quotas = Mirror(client, QUOTAS, parse_quota)
        unscheduled = Mirror(client, paths.pods(), parse_pod, params=UNSCHEDULED_DAEMONS, on_change=self._pod_changed)
        pending = Mirror(client, paths.pods(), parse_applicant, params=UNSCHEDULED, on_change=self._applicant_changed)
        nodes = Mirror(client, paths.NODES, parse_node, on_change=lambda old, new: self.on_node_change(old, new))
        own = {"labelSelector": AGENT_SELECTOR}
        self.agents = Mirror(client, paths.pods(namespace), _parse_agent, params=own, on_change=self._agent_changed)
        control = OrdersMirror(client, namespace)
        by_name = {"fieldSelector": f"metadata.name={SAMPLES_NAME}"}
        samples = Mirror(client, paths.config_maps(namespace), parse_samples, params=by_name)
        claims = Mirror(client, NODE_CLAIMS, parse_node_claim, optional=True)
        self.held_sizes = Mirror(client, paths.held_sizes(), bytes.strip, optional=True)
        """As JSON. Decoded, they would take seven times the memory."""
        self.priority_classes = Mirror(client, paths.PRIORITY_CLASSES, parse_priority_class)
        self._needed: list[Mirror[Any]] = [
            self.policies,
            self.reports,
            vpas,
            self.daemon_sets,
            limit_ranges,
            quotas,
            unscheduled,
            pending,
            nodes,
            self.agents,
            control,
            samples,
        ]
        # Births can do without these, and so depend neither on Karpenter's API nor on that of cluster policies.
        self.all: list[Mirror[Any]] = [*self._needed, claims, self.namespaces, self.cluster_policies]
        self.refused = Mirror(client, paths.pods(), parse_refused_pod, params=FAILED_DAEMONS)
        self.all += [self.held_sizes, self.priority_classes, self.refused]
        self.fleet = LiveFleet(
            policies=self._specs,
            vpas=vpas.items,
            daemon_sets=self.daemon_sets.items,
            limit_ranges=limit_ranges.items,
            quotas=quotas.items,
            reports=self.reports.items,
            unscheduled=unscheduled.items,
            nodes=nodes.items,
            control=control.items,
            max_daemon_share=max_daemon_share,
            agents=Workload(namespace, AGENT_NAME),
            attended=self._ready_agents,
            claims=claims.items,
            saved_samples=samples.items,
        )
        """A live view: it may change across any `await`."""

    @property
    def synced(self) -> bool:
        return all(mirror.synced.is_set() for mirror in self._needed)

    async def until_synced(self) -> None:
        for mirror in self._needed:
            await mirror.synced.wait()

    @property
    def healthy(self) -> bool:
        return all(mirror.healthy for mirror in self._needed)

    @property
    def coverage_healthy(self) -> bool:
        return self.namespaces.healthy and self.cluster_policies.healthy

    def coverage_facts(self) -> CoverageFacts:
        """Returns a copy, which a thread may read."""
        return CoverageFacts(
            cluster_policies=[policy for policy, _ in self.cluster_policies.items.values()],
            daemon_sets=list(self.daemon_sets.items.values()),
            unreadable=dict(self.daemon_sets.unreadable),
            namespaces={name: each.labels for name, each in self.namespaces.items.items() if not each.terminating},
            policies=list(self._specs.values()),
            vpas=list(self.fleet.vpas.values()),
        )

    def _coverage_fact_changed(self, old: object, new: object) -> None:
        self.coverage_changed = True

    def _daemon_set_changed(self, old: DaemonSet | None, new: DaemonSet | None) -> None:
        # Its status changes with every node.
        before, after = (ds and (ds.own_labels, ds.stated_modes, ds.is_agent, ds.managed_by) for ds in (old, new))
        self.coverage_changed |= before != after

    def _policy_changed(self, old: PolicyObject | None, new: PolicyObject | None) -> None:
        self.coverage_changed = True
        if new:
            self._specs[f"{new[0].namespace}/{new[0].name}"] = new[0]
        elif old:
            del self._specs[f"{old[0].namespace}/{old[0].name}"]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not old:
            self._on_birth(new)
        elif old and not new:
            self.fleet.note_departure(old, time.time())

    def _applicant_changed(self, old: Applicant | None, new: Applicant | None) -> None:
        self.fleet.queue.follow(old, new, time.time())

    def _agent_changed(self, old: str | None, new: str | None) -> None:
        if new:
            self._ready_agents[new] += 1
        if old:
            self._ready_agents[old] -= 1
            if not self._ready_agents[old]:
                del self._ready_agents[old]

    def _report_changed(self, old: StoredReport | None, new: StoredReport | None) -> None:
        self.fleet.index(old, new)
        self.on_report_change(old, new)
        if old:
            self.outdated_conditions.discard(old.name)
            self.active_reports.discard(old.name)
        if new:
            if new.status != ReportStatus() or any(entry.request for entry in new.spec.daemons):
                self.active_reports.add(new.name)
            if report_conditions(new) != tuple(replace(each, last_transition_time="") for each in new.conditions):
                self.outdated_conditions.add(new.name)


class _WithoutSpec(Shape, frozen=True):
    metadata: Metadata
    status: msgspec.Raw = NULL


def _parse_agent(raw: bytes) -> str:
    return attended_node(parse_pod(raw))


def _parse_stored_report(raw: bytes) -> StoredReport:
    """Leaves out what only the commands read. The size changes would outweigh all the rest."""
    report = parse_report_keeping_status(raw)
    daemons = tuple(
        replace(each, changes=(), message="", sized_at=None, group=intern(each.group)) for each in report.spec.daemons
    )
    report = replace(report, spec=replace(report.spec, daemons=daemons))
    return StoredReport(**asdict(report), conditions=parse_conditions(raw))


def parse_report_keeping_status(raw: bytes) -> NodeReport:
    """An agent must not be able to hide the slot that its node holds by writing a spec that cannot be read."""
    try:
        return parse_report(raw)
    except ValueError as error:
        report = parse_report(msgspec.json.encode(decode(raw, _WithoutSpec)))
        log.warning("ignoring the spec of NodeReport %s: %s", report.name, error)
        return report


def _parse_cluster_policy_object(raw: bytes) -> tuple[ClusterPolicy, ClusterPolicyStatus]:
    return parse_cluster_policy(raw), parse_cluster_policy_status(raw)


def _parse_policy_object(raw: bytes) -> PolicyObject:
    return parse_policy(raw), parse_policy_status(raw)
