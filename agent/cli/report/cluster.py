"""Reads a fleet from the API server, one NodeReport at a time."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msgspec import Raw

from agent.fleet.savings.document import OwnCost, Pair
from agent.fleet.savings.summary import COORDINATOR_REQUESTS, FleetTally
from agent.fleet.savings.tally import PodTraits
from agent.kube import paths
from agent.kube.client import ApiError, Client
from agent.kube.decoders.pod_shapes import PodMetadata
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_policy
from agent.kube.decoders.reports import parse_report
from agent.kube.decoding import Shape, decode
from agent.model.control import Control
from agent.model.errors import UserError
from agent.model.pod import SYSTEM_CRITICAL_CLASSES, Workload
from agent.model.quantity import Amounts, total
from agent.replay.output.wording import count

T = TypeVar("T")

DAEMON_SETS = "/apis/apps/v1/daemonsets"
AGENT_LABELS = {"app.kubernetes.io/name": "daemonfit", "app.kubernetes.io/component": "agent"}
COORDINATOR_SELECTOR = "app.kubernetes.io/name=daemonfit,app.kubernetes.io/component=coordinator"


class _Template(Shape, frozen=True):
    spec: Raw


class _Spec(Shape, frozen=True):
    template: _Template


class _Status(Shape, frozen=True):
    current_number_scheduled: int = 0


class _Object(Shape, frozen=True):
    metadata: PodMetadata
    spec: _Spec
    status: _Status = _Status()


class _Priority(Shape, frozen=True):
    priority_class_name: str = ""


class _DaemonSet(NamedTuple):
    workload: Workload
    traits: PodTraits
    is_agent: bool
    pods: int
    requests: Amounts


async def read_fleet(client: Client, namespace: str | None) -> FleetTally:
    fleet = FleetTally(namespace)
    daemon_sets = await _list_if_allowed(fleet, client, DAEMON_SETS, _parse_daemon_set)
    await _read_reports(fleet, client, None if daemon_sets is None else {d.workload: d.traits for d in daemon_sets})
    fleet.policies = await _list_if_allowed(fleet, client, paths.POLICIES, parse_policy) or []
    coordinators = await _list_if_allowed(fleet, client, paths.pods(), parse_pod, labelSelector=COORDINATOR_SELECTOR)
    agents = [daemon_set for daemon_set in daemon_sets or () if daemon_set.is_agent]
    if agents:
        placed = [pod.reserved() for pod in coordinators or () if pod.node and not pod.finished]
        fleet.own_cost = _own_cost(agents, [COORDINATOR_REQUESTS] if coordinators is None else placed)
        if coordinators is None:
            fleet.notes.append("The chart's default requests stand in for the coordinator's.")
        if (silent := fleet.own_cost.agents - fleet.nodes) > 0:
            fleet.notes.append(f"Without a report yet: {count(silent, 'node')} with an agent.")
    else:
        fleet.notes.append("daemonfit's own pods were not seen, so the chart's default requests stand in for them.")
    return fleet


async def _read_reports(fleet: FleetTally, client: Client, traits: dict[Workload, PodTraits] | None) -> None:
    states: Counter[str] = Counter()
    unreadable: list[str] = []
    ordinary = PodTraits()

    def visit(raw: bytes) -> None:
        try:
            spec = parse_report(raw).spec
        except ValueError as error:
            unreadable.append(str(error))
            return
        fleet.nodes += 1
        states["in a dry run" if spec.dry_run else "" if spec.control == Control.RUNNING else "paused"] += 1
        for entry in spec.daemons:
            workload = entry.workload
            # An entry outlives its pod, and so also a DaemonSet that was deleted.
            deleted = traits is not None and workload.is_daemon_set and workload not in traits
            if not deleted and fleet.namespace in (None, entry.namespace):
                fleet.add(spec.node, entry, (traits or {}).get(workload, ordinary))

    await client.scan(paths.REPORTS, visit, {})
    if not fleet.nodes:
        cause = f"no NodeReport can be read: {unreadable[0]}" if unreadable else "no agent has reported yet"
        raise UserError(f"{cause}; see `kubectl -n daemonfit get pods`, or run `daemonfit doctor`")
    fleet.notes += [f"The agents of {count(nodes, 'node')} are {state}." for state, nodes in states.items() if state]
    if unreadable:
        fleet.notes.append(f"Left out: {count(len(unreadable), 'unreadable NodeReport')}, first {unreadable[0]}.")


async def _list_if_allowed(
    fleet: FleetTally, client: Client, path: str, parse: Callable[[bytes], T], **params: str
) -> list[T] | None:
    try:
        return await client.list(path, parse, **params)
    except ApiError as error:
        if error.status != 403:
            raise
        fleet.notes.append(f"You may not list {path.rpartition('/')[2]} across the cluster, so they are not taken in.")
        return None


def _parse_daemon_set(raw: bytes) -> _DaemonSet:
    parsed = decode(raw, _Object)
    metadata, spec = parsed.metadata, parsed.spec.template.spec
    pod = parse_pod(b'{"spec":%b}' % bytes(spec))
    traits = PodTraits.of(pod, critical=decode(spec, _Priority).priority_class_name in SYSTEM_CRITICAL_CLASSES)
    is_agent = AGENT_LABELS.items() <= (metadata.labels or {}).items()
    workload = Workload(metadata.namespace, metadata.name)
    return _DaemonSet(workload, traits, is_agent, parsed.status.current_number_scheduled, pod.requests())


def _own_cost(agents: list[_DaemonSet], coordinators: list[Amounts]) -> OwnCost:
    """Agents count at their template's size: if a policy resizes them, their own row has the difference."""
    of_agents = [{r: amount * each.pods for r, amount in each.requests.items()} for each in agents]
    requests = total([*of_agents, *coordinators])
    return OwnCost(agents=sum(each.pods for each in agents), coordinators=len(coordinators), requests=Pair.of(requests))
