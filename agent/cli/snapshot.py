"""Reads the parts of the cluster that a command asks for, side by side, into one snapshot."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from agent.cli import probes
from agent.cli.listing import Lister, by_workload, home_among, list_agents, list_other_controllers, side_by_side
from agent.fleet.history.day import KEPT_DAYS, Day, day_of
from agent.fleet.missing import is_rolling_on, short_of_quota
from agent.fleet.state import find
from agent.insight.changes import ChangeTally
from agent.insight.harm import HarmTally
from agent.insight.need import short_reserve
from agent.insight.overview import recent_days
from agent.insight.snapshot import FROM_REPORTS, NOTHING, Occupant, Part, Replicas, RescueEvent, Scope, Snapshot, Spec
from agent.kube import paths
from agent.kube.client import Client, Param
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import (
    FAILED_DAEMONS,
    HISTORY_SELECTOR,
    history_name,
    parse_applicant,
    parse_day,
    parse_disruption_budget,
    parse_quota,
    parse_refused_pod,
)
from agent.kube.decoders.nodes import parse_passing_report, parse_tainted_node
from agent.kube.decoders.pods import UNSCHEDULED, UNSCHEDULED_DAEMONS, PodObject, parse_pod
from agent.kube.decoders.policies import parse_limit_range, parse_policy, parse_vpa
from agent.kube.decoding import Metadata, Shape, decode, read_time
from agent.kube.orders import parse_orders
from agent.kube.paths import policies_in
from agent.model.cluster_policy import ClusterCoverage
from agent.model.control import CONTROL_NAME, Orders
from agent.model.daemon_set import AGENT_LABELS, AGENT_SELECTOR, COORDINATOR_SELECTOR, DaemonSet
from agent.model.policy import Policy, Vpa
from agent.model.reason import Reason, Trait, reasons

Sizer = TypeVar("Sizer", Policy, Vpa)
Reader = Callable[[Lister, Snapshot], Awaitable[None]]

SECOND_LOOK_SECONDS = 2
"""By then a quota and a DaemonSet's counts have both followed a pod that came or went."""

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_AT_HOME = Part.AGENT | Part.AGENT_PODS | Part.ORDERS | Part.HISTORY | Part.PAST_HARM


async def read_cluster(
    client: Client, wanted: Part, scope: Scope, *, required: Part = NOTHING, optional: Part = NOTHING
) -> Snapshot:
    """A part that is forbidden or not served is a gap in the snapshot, and one that fails is an error.

    A `required` part is an error in either case, and an `optional` one a gap.
    """
    snapshot = Snapshot(scope=scope, now=time.time())
    await read_more(client, wanted, snapshot, required=required, optional=optional)
    return snapshot


async def read_more(
    client: Client, wanted: Part, snapshot: Snapshot, *, required: Part = NOTHING, optional: Part = NOTHING
) -> None:
    """Adds parts to a snapshot, for a command that knows only from the first ones what else it needs."""
    if wanted & _AT_HOME:
        await _find_home(client, wanted, snapshot)
    # These depend on what the others have found.
    later: dict[Part, Reader] = {
        Part.SHORTFALLS: _read_shortfalls,
        Part.BIRTH_WEBHOOK: probes.probe_birth_webhook,
    }
    last: dict[Part, Reader] = {FROM_REPORTS: partial(_read_reports, wanted)}
    for readers in (_READERS, later, last):
        listers = {
            part: Lister(client, required=bool(part & required), optional=bool(part & optional))
            for part in readers
            if part & wanted
        }
        await side_by_side(*(readers[part](lister, snapshot) for part, lister in listers.items()))
        snapshot.gaps |= {part & wanted: lister.gaps for part, lister in listers.items()}


async def _find_home(client: Client, wanted: Part, snapshot: Snapshot) -> None:
    """The list that finds daemonfit's namespace also gives the agent's DaemonSet."""
    agents = None if snapshot.scope.home else await list_agents(client, None)
    snapshot.home = snapshot.scope.home or home_among(agents)
    if agents is None and Part.AGENT in wanted:
        # The caller may see this namespace's DaemonSets and no others.
        lister = Lister(client)
        agents = await lister.list(paths.daemon_sets(snapshot.home), parse_daemon_set, labelSelector=AGENT_SELECTOR)
        snapshot.gaps[Part.AGENT] = lister.gaps
    snapshot.agent = agents[0] if agents else None


def _named(name: str | None) -> dict[str, Param]:
    return {"fieldSelector": f"metadata.name={name}"} if name else {}


async def _read_nodes(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.nodes = await lister.list(paths.NODES, parse_tainted_node, **_named(snapshot.scope.node))


async def _read_daemon_sets(lister: Lister, snapshot: Snapshot) -> None:
    scope = snapshot.scope
    name = scope.workload.name if scope.workload else None
    found = await lister.list(paths.daemon_sets(scope.namespace), parse_daemon_set, **_named(name))
    snapshot.daemons = by_workload(snapshot.daemons + found)


async def _read_other_controllers(lister: Lister, snapshot: Snapshot) -> None:
    found = await list_other_controllers(lister, snapshot.scope.namespace)
    snapshot.daemons = by_workload(found + snapshot.daemons)


class _Written(Shape, frozen=True):
    spec: Spec = {}


def _keeping_spec(parse: Callable[[bytes], Sizer], snapshot: Snapshot) -> Callable[[bytes], Sizer]:
    def parse_and_keep(raw: bytes) -> Sizer:
        sizer = parse(raw)
        snapshot.specs[type(sizer), sizer.namespace, sizer.name] = decode(raw, _Written).spec
        return sizer

    return parse_and_keep


async def _read_policies(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.policies = await lister.list(policies_in(snapshot.scope.namespace), _keeping_spec(parse_policy, snapshot))


async def _read_vpas(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.vpas = await lister.list(paths.vpas(snapshot.scope.namespace), _keeping_spec(parse_vpa, snapshot))


class _ClusterPolicy(Shape, frozen=True):
    status: ClusterCoverage = ClusterCoverage()


async def _read_cluster_policies(lister: Lister, snapshot: Snapshot) -> None:
    coverages = await lister.list(paths.CLUSTER_POLICIES, lambda raw: decode(raw, _ClusterPolicy).status)
    # Of several policies' reasons the last is kept.
    left_out = sorted((x for each in coverages for x in each.left_out), key=lambda each: -each.rank)
    snapshot.has_cluster_policy, snapshot.left_out = bool(coverages), {each.daemon_set: each for each in left_out}


async def _read_limit_ranges(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.limit_ranges = await lister.list(paths.limit_ranges(snapshot.scope.namespace), parse_limit_range)


async def _read_quotas(lister: Lister, snapshot: Snapshot) -> None:
    path = paths.collection("/api/v1", snapshot.scope.namespace, "resourcequotas")
    snapshot.quotas = await lister.list(path, parse_quota)


async def _read_budgets(lister: Lister, snapshot: Snapshot) -> None:
    path = paths.collection("/apis/policy/v1", snapshot.scope.namespace, "poddisruptionbudgets")
    snapshot.budgets = await lister.list(path, parse_disruption_budget)


async def _read_orders(lister: Lister, snapshot: Snapshot) -> None:
    found = await lister.list(paths.config_maps(snapshot.home), parse_orders, **_named(CONTROL_NAME))
    snapshot.orders = found[0].in_force(snapshot.now) if found else Orders()


async def _read_waiting_pods(lister: Lister, snapshot: Snapshot) -> None:
    pods = await lister.list(paths.pods(snapshot.scope.namespace), parse_pod, **UNSCHEDULED_DAEMONS)
    snapshot.waiting_pods = [pod for pod in pods if pod.workload]


async def _read_applicants(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.applicants = list(filter(None, await lister.list(paths.pods(), parse_applicant, **UNSCHEDULED)))


async def _read_shortfalls(lister: Lister, snapshot: Snapshot) -> None:
    """Asks nothing of a cluster in which every daemon is Ready."""
    namespace, daemon_sets = snapshot.scope.namespace, snapshot.fleet().daemon_sets.values()
    if any(each.ready < each.desired for each in daemon_sets):
        failed = await lister.list(paths.pods(namespace), parse_refused_pod, **FAILED_DAEMONS)
        snapshot.refused_pods = list(filter(None, failed))
    if all(each.scheduled >= each.desired for each in daemon_sets):
        return
    await _read_quotas(lister, snapshot)
    if snapshot.quotas:
        await _read_limit_ranges(lister, snapshot)
    if not (suspects := {each.workload for each in short_of_quota(snapshot.fleet(), snapshot.now)}):
        return
    await asyncio.sleep(SECOND_LOOK_SECONDS)
    snapshot.daemons = [each for each in snapshot.daemons if not each.workload.is_daemon_set]
    await side_by_side(_read_daemon_sets(lister, snapshot), _read_quotas(lister, snapshot))
    lasting = suspects & {each.workload for each in short_of_quota(snapshot.fleet(), snapshot.now)}
    for daemon_set in (each for each in snapshot.daemons if each.workload in lasting):
        workload, labels = daemon_set.workload, ",".join(f"{key}={value}" for key, value in daemon_set.labels.items())
        listed = await lister.list(paths.pods(workload.namespace), parse_pod, labelSelector=labels)
        pods = [pod for pod in listed if pod.workload == workload]
        if not is_rolling_on(daemon_set, (pod.created_at for pod in pods), snapshot.now):
            snapshot.short_of_quota[workload] = _nodes_without({pod.node for pod in pods}, daemon_set, snapshot)


def _nodes_without(served: set[str | None], daemon_set: DaemonSet, snapshot: Snapshot) -> tuple[str, ...]:
    """Names no node unless the DaemonSet's own count agrees, since an older template's pods may have other labels."""
    wanted = {site.node.name for site in snapshot.nodes if daemon_set.placement.why_not(site) is None}
    bare = tuple(sorted(name for name in wanted if name not in served))
    return bare if len(bare) == daemon_set.desired - daemon_set.scheduled else ()


async def _read_agent_pods(lister: Lister, snapshot: Snapshot) -> None:
    path, on_node = paths.pods(snapshot.home), f"spec.nodeName={snapshot.scope.node}"
    snapshot.agent_pods = await lister.list(path, parse_pod, labelSelector=AGENT_SELECTOR, fieldSelector=on_node)


async def _read_node_pods(lister: Lister, snapshot: Snapshot) -> None:
    on_node = f"spec.nodeName={snapshot.scope.node},{_UNFINISHED}"
    snapshot.node_pods = await lister.list(paths.pods(), parse_pod, fieldSelector=on_node)


def parse_occupant(raw: bytes) -> Occupant:
    pod = decode(raw, PodObject)
    running = [each for each in (pod.status and pod.status.container_statuses) or () if each.state.running]
    return Occupant(
        pod.spec.node_name,
        AGENT_LABELS.items() <= (pod.metadata.labels or {}).items(),
        any(each.resources is not None for each in running) if running else None,
    )


async def _read_occupants(lister: Lister, snapshot: Snapshot) -> None:
    snapshot.occupants = await lister.list(paths.pods(), parse_occupant, fieldSelector=_UNFINISHED)


class _Source(Shape, frozen=True):
    host: str = ""


class _Event(Shape, frozen=True):
    involved_object: Metadata
    message: str = ""
    last_timestamp: str | None = None
    source: _Source = _Source()


def _parse_rescue_event(raw: bytes) -> RescueEvent | None:
    """Returns None for a resize that had another reason."""
    event = decode(raw, _Event)
    reason, pod = event.message.partition(":")[0], event.involved_object
    if reason not in reasons(Trait.RESCUE):
        return None
    time = read_time(event.last_timestamp, "lastTimestamp") or 0
    return RescueEvent(time, Reason(reason), pod.namespace, pod.name, event.source.host)


async def _read_events(lister: Lister, snapshot: Snapshot) -> None:
    path, resizes = paths.events(snapshot.scope.namespace), "source=daemonfit,reason=Resized"
    snapshot.events = list(filter(None, await lister.list(path, _parse_rescue_event, fieldSelector=resizes)))


async def _read_history(lister: Lister, snapshot: Snapshot) -> None:
    for number in recent_days(snapshot.now):
        found = await lister.list(paths.config_maps(snapshot.home), parse_day, **_named(history_name(number)))
        # A ConfigMap holds an older day until its turn has come.
        snapshot.history += [day for day in found if day and day.number == number]


async def _read_past_harm(lister: Lister, snapshot: Snapshot) -> None:
    def parse_harms(raw: bytes) -> Day | None:
        return (day := parse_day(raw)) and replace(day, series=(), timelines=())

    found = await lister.list(paths.config_maps(snapshot.home), parse_harms, labelSelector=HISTORY_SELECTOR)
    snapshot.history = [day for day in found if day and 0 <= day_of(snapshot.now) - day.number <= KEPT_DAYS]


class _Replicas(Shape, frozen=True):
    replicas: int = 0
    ready_replicas: int = 0


class _Deployment(Shape, frozen=True):
    spec: _Replicas = _Replicas()
    status: _Replicas = _Replicas()


async def _read_coordinators(lister: Lister, snapshot: Snapshot) -> None:
    if not snapshot.is_uninstalled:
        path = paths.collection("/apis/apps/v1", snapshot.home, "deployments")
        found = await lister.list(path, lambda raw: decode(raw, _Deployment), labelSelector=COORDINATOR_SELECTOR)
        snapshot.coordinators = [Replicas(each.status.ready_replicas, each.spec.replicas) for each in found]


async def _read_reports(wanted: Part, lister: Lister, snapshot: Snapshot) -> None:
    """Parses each NodeReport once and keeps only what is wanted of it, since a large fleet's are too many to hold."""
    scope = snapshot.scope
    if Part.HARM in wanted:
        snapshot.harm = HarmTally(snapshot.now, scope.seconds)
        snapshot.harm.add_failures(snapshot.history)
    if Part.CHANGES in wanted:
        snapshot.changes = ChangeTally(snapshot.now - scope.seconds)
    waited_for = snapshot.nodes_waited_for
    in_events = {(event.namespace, event.pod) for event in snapshot.events}

    def take(raw: bytes) -> None:
        try:
            report = parse_passing_report(raw)
        except ValueError as error:
            snapshot.unreadable_reports.append(str(error))
            return
        entries = [each for each in report.spec.daemons if scope.namespace in (None, each.namespace)]
        if Part.HARM in wanted:
            snapshot.harm.add_node(report.name, report.spec.daemons)
        if Part.CHANGES in wanted:
            for entry in entries:
                if scope.workload in (None, entry.workload):
                    snapshot.changes.add(report.name, entry)
        if Part.NEED in wanted:
            for entry in entries:
                snapshot.need.add(report.name, entry)
                snapshot.kills += entry.kills
            if short := short_reserve(report.name, report.spec.node.reserve, entries):
                snapshot.short_reserves.append(short)
        if Part.CONTAINER_NAMES in wanted:
            for entry in entries:
                snapshot.container_names.setdefault(entry.workload, set()).update(entry.template)
                if not any(size.requests for size in entry.requested.values()):
                    snapshot.without_requests.add(entry.workload)
        if Part.ENTRIES in wanted and (own := find(entries, scope.workload)):
            snapshot.entries[report.name] = own
        if Part.WHOLE_REPORTS in wanted or report.name in waited_for:
            snapshot.reports.append(report)
        elif Part.REPORTS in wanted:
            kept = tuple(each for each in entries if (each.namespace, each.pod) in in_events)
            snapshot.reports.append(replace(report, spec=replace(report.spec, daemons=kept)))

    await lister.list(paths.REPORTS, take, **_named(scope.node))


_READERS: dict[Part, Reader] = {
    Part.DAEMON_SETS: _read_daemon_sets,
    Part.OTHER_CONTROLLERS: _read_other_controllers,
    Part.NODES: _read_nodes,
    Part.POLICIES: _read_policies,
    Part.CLUSTER_POLICIES: _read_cluster_policies,
    Part.VPAS: _read_vpas,
    Part.LIMIT_RANGES: _read_limit_ranges,
    Part.QUOTAS: _read_quotas,
    Part.BUDGETS: _read_budgets,
    Part.ORDERS: _read_orders,
    Part.WAITING_PODS: _read_waiting_pods,
    Part.APPLICANTS: _read_applicants,
    Part.AGENT_PODS: _read_agent_pods,
    Part.NODE_PODS: _read_node_pods,
    Part.OCCUPANTS: _read_occupants,
    Part.EVENTS: _read_events,
    Part.HISTORY: _read_history,
    Part.PAST_HARM: _read_past_harm,
    Part.COORDINATORS: _read_coordinators,
    Part.WEBHOOKS: probes.probe_webhooks,
    Part.API_SERVER: probes.probe_api_server,
    Part.NET: probes.probe_net,
    Part.PERMISSIONS: probes.probe_permissions,
    Part.AUTOSCALER: probes.probe_autoscaler,
}
