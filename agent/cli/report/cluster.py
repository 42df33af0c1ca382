"""Reads a fleet from the API server, one NodeReport at a time."""

import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from agent.fleet.savings.summary import COORDINATOR_REQUESTS, FleetTally, own_cost
from agent.fleet.savings.tally import PodTraits
from agent.fleet.wording import long_count
from agent.kube import paths
from agent.kube.client import ApiError, Client
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.namespaces import parse_limit_range
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_policy
from agent.kube.decoders.reports import parse_report
from agent.model.control import Control
from agent.model.daemon_set import COORDINATOR_SELECTOR, DaemonSet
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.pod import Role, Workload, with_defaults

T = TypeVar("T")


async def read_fleet(client: Client, namespace: str | None) -> FleetTally:
    fleet = FleetTally(time.time(), namespace)
    daemon_sets = await _list_if_allowed(fleet, client, paths.DAEMON_SETS, parse_daemon_set)
    traits = None if daemon_sets is None else await _read_traits(fleet, client, daemon_sets)
    await _read_reports(fleet, client, traits)
    fleet.policies = await _list_if_allowed(fleet, client, paths.POLICIES, parse_policy) or []
    coordinators = await _list_if_allowed(fleet, client, paths.pods(), parse_pod, labelSelector=COORDINATOR_SELECTOR)
    agents = [daemon_set for daemon_set in daemon_sets or () if daemon_set.is_agent]
    if agents:
        placed = [pod.reserved() for pod in coordinators or () if pod.node and not pod.finished]
        fleet.own_cost = own_cost(agents, [COORDINATOR_REQUESTS] if coordinators is None else placed)
        if coordinators is None:
            fleet.notes.append("The chart's default requests stand in for the coordinator's.")
        if (silent := fleet.own_cost.agents - fleet.nodes) > 0:
            fleet.notes.append(f"Without a report yet: {long_count(silent, 'node')} with an agent.")
    else:
        fleet.notes.append("daemonfit's own pods were not seen, so the chart's default requests stand in for them.")
    return fleet


async def _read_traits(fleet: FleetTally, client: Client, daemon_sets: list[DaemonSet]) -> dict[Workload, PodTraits]:
    ranges = []
    # The entries have what LimitRanges gave the running containers.
    if any(container.role == Role.INIT for each in daemon_sets for container in each.pod.containers):
        try:
            ranges = await client.list(paths.limit_ranges(fleet.namespace), parse_limit_range)
        except ApiError as error:
            fleet.notes.append(f"What LimitRanges give init containers is not taken in: {error}.")
    return {
        each.workload: PodTraits.of(with_defaults(each.pod, rules_in(each.workload.namespace, ranges)), each.critical)
        for each in daemon_sets
    }


async def _read_reports(fleet: FleetTally, client: Client, traits: dict[Workload, PodTraits] | None) -> None:
    states: Counter[str] = Counter()
    unreadable: list[str] = []

    def visit(raw: bytes) -> None:
        try:
            spec = parse_report(raw).spec
        except ValueError as error:
            unreadable.append(str(error))
            return
        fleet.add_node(spec, traits)
        states["in a dry run" if spec.dry_run else "" if spec.control == Control.RUNNING else "paused"] += 1

    await client.scan(paths.REPORTS, visit, {})
    if not fleet.nodes:
        cause = f"no NodeReport can be read: {unreadable[0]}" if unreadable else "no agent has reported yet"
        raise UserError(f"{cause}; see `kubectl -n daemonfit get pods`, or run `daemonfit doctor`")
    fleet.notes += [
        f"The agents of {long_count(nodes, 'node')} are {state}." for state, nodes in states.items() if state
    ]
    if unreadable:
        fleet.notes.append(f"Left out: {long_count(len(unreadable), 'unreadable NodeReport')}, first {unreadable[0]}.")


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
