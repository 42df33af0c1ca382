"""Reads a fleet from the API server, one NodeReport at a time, and the history that the coordinator keeps."""

import gc
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from agent.cli.failures import describe_failure
from agent.cli.flags import duration
from agent.cli.listing import home_among
from agent.cli.snapshot import read_cluster, read_more
from agent.coordinator.analysis import detect_autoscaler
from agent.fleet.forgetting import day_without
from agent.fleet.history.day import KEPT_DAYS, Day
from agent.insight.savings.summary import COORDINATOR_REQUESTS, COORDINATORS, FleetTally, own_cost
from agent.insight.snapshot import NOTHING, Part, Scope
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import HISTORY_SELECTOR, parse_day
from agent.kube.decoders.nodes import parse_node, parse_passing_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_limit_range, parse_policy
from agent.kube.decoding import Shape, decode, read_time
from agent.kube.errors import ApiError
from agent.model.control import Control
from agent.model.daemon_set import COORDINATOR_SELECTOR
from agent.model.errors import UserError
from agent.model.quantity import DAY
from agent.model.target import refuse_unknown
from agent.model.wording import count, some

T = TypeVar("T")


class _Times(Shape, frozen=True):
    creation_timestamp: str | None = None


class _Dated(Shape, frozen=True):
    metadata: _Times = _Times()


def add_since_argument(parser: ArgumentParser, default: str | None) -> None:
    help = f"use this much history, with the nodes that have gone (default: {default or 'only the nodes alive now'})"
    parser.add_argument("--since", type=_kept, default=default, metavar="DURATION", help=help)


@contextmanager
def without_collector() -> Iterator[None]:
    """A month's history is a million objects without a cycle, which Python's collector would search again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def read_fleet(client: Client, fleet: FleetTally, home: str | None, *, for_plots: bool) -> None:
    """Reads the cluster into a new tally."""
    namespace, group_by = fleet.namespace, fleet.group_by
    daemon_sets = await _list_if_allowed(fleet, client, paths.DAEMON_SETS, parse_daemon_set)
    if daemon_sets is not None:
        fleet.daemon_sets = {each.workload: each for each in daemon_sets}
        try:
            fleet.limit_ranges = await client.list(paths.limit_ranges(namespace), parse_limit_range)
        except ApiError as error:
            fleet.notes.append(f"LimitRanges are not taken in: {error}.")
    # A reader who may not look for it still gets the report, which then says that it does not know.
    with suppress(ApiError):
        fleet.autoscaler = await detect_autoscaler(client)
    fleet.policies = await _list_if_allowed(fleet, client, paths.POLICIES, parse_policy) or []
    await _read_history(fleet, client, home, for_plots=for_plots)
    await _read_missing(fleet, client)
    await read_reports(fleet, client, await _read_groups(fleet, client, group_by) if group_by else None)
    refuse_unknown(fleet.targets, [*filter(fleet.counts, fleet.daemon_sets or ()), *fleet.tallies])
    if for_plots or fleet.since:
        fleet.add_trends(for_plots=for_plots)
    coordinators = await _list_if_allowed(fleet, client, paths.pods(), parse_pod, labelSelector=COORDINATOR_SELECTOR)
    agents = [daemon_set for daemon_set in daemon_sets or () if daemon_set.is_agent]
    if agents:
        fleet.agent_requests = agents[0].requests
        placed = [pod.reserved() for pod in coordinators or () if pod.node and not pod.finished]
        fleet.own_cost = own_cost(agents, [COORDINATOR_REQUESTS] * COORDINATORS if coordinators is None else placed)
        if coordinators is None:
            fleet.notes.append("The chart's default requests stand in for the coordinator's.")
        if (silent := fleet.own_cost.agents - fleet.nodes) > 0:
            fleet.notes.append(f"Without a report yet: {count(silent, 'node')} with an agent.")
    else:
        fleet.notes.append("daemonfit's own pods were not seen, so the chart's default requests stand in for them.")


async def _read_missing(fleet: FleetTally, client: Client) -> None:
    """Finds the daemons that cannot start. The nodes are many, and are listed only if one lacks a pod."""
    snapshot = fleet.snapshot
    if fleet.daemon_sets is not None:
        snapshot.daemons, snapshot.gaps[Part.DAEMON_SETS] = list(fleet.daemon_sets.values()), []
    lacks_pods = any(each.scheduled < each.desired for each in snapshot.daemons)
    wanted = Part.WAITING_PODS | Part.SHORTFALLS | (Part.NODES if lacks_pods else NOTHING)
    await read_more(client, wanted, snapshot, optional=wanted)
    fleet.notes += [f"A daemon may be missing unseen: {why}." for why in snapshot.unchecked]


async def _read_history(fleet: FleetTally, client: Client, home: str | None, *, for_plots: bool) -> None:
    """Adds the orders and the stored days. Without `fleet.since` a report can do without either."""
    try:
        home = home or home_among([each for each in (fleet.daemon_sets or {}).values() if each.is_agent])
        await read_days(fleet, client, home, fleet.since or KEPT_DAYS * DAY)
    except (ApiError, UserError) as error:
        if fleet.since:
            raise
        lost = "There are no plots over time, and suggestions" if for_plots else "Suggestions"
        fleet.notes.append(
            f"{lost} rest only on the nodes that are alive, so `export` may differ: {describe_failure(error)}."
        )
        return
    if fleet.since and not fleet.days:
        fleet.notes.append(no_history(home))
    elif fleet.since and fleet.group_by and not any(fleet.group_by in day.labels for day in fleet.days):
        raise UserError(
            f"the history is not kept by {fleet.group_by}, but by {some(fleet.days[-1].labels)}; "
            "leave out --since, or give that label to the coordinator's --history-labels"
        )


def no_history(home: str) -> str:
    return (
        f"Namespace {home} has no history of that time, so only the nodes that are alive count. "
        "The coordinator keeps it; see also --daemonfit-namespace."
    )


async def _read_groups(fleet: FleetTally, client: Client, label: str) -> dict[str, str]:
    """Returns each node's value of the label."""

    def group_of(raw: bytes) -> tuple[str, str]:
        node = parse_node(raw)
        return node.name, node.labels.get(label, "")

    groups = dict(await client.list(paths.NODES, group_of))
    if not any(groups.values()):
        fleet.notes.append(f"No node has the label {label} now.")
    return groups


def _created_at(raw: bytes) -> float | None:
    return read_time(decode(raw, _Dated).metadata.creation_timestamp, "metadata.creationTimestamp")


async def read_reports(fleet: FleetTally, client: Client, groups: dict[str, str] | None = None) -> None:
    states: Counter[str] = Counter()
    unreadable: list[str] = []
    waited_for = fleet.snapshot.nodes_waited_for

    def visit(raw: bytes) -> None:
        try:
            report, since = parse_passing_report(raw), _created_at(raw)
        except ValueError as error:
            unreadable.append(str(error))
            return
        spec = report.spec
        if report.name in waited_for:
            fleet.snapshot.reports.append(report)
        fleet.add_node(report.name, spec, None if groups is None else groups.get(report.name, ""), since)
        states["in a dry run" if spec.dry_run else "" if spec.control == Control.RUNNING else "paused"] += 1

    await client.scan(paths.REPORTS, visit, {})
    if not fleet.nodes:
        cause = f"no NodeReport can be read: {unreadable[0]}" if unreadable else "no agent has reported yet"
        raise UserError(f"{cause}; run `daemonfit doctor`")
    fleet.note_failed_shrinks()
    fleet.add_past()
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


async def read_days(fleet: FleetTally, client: Client, home: str, seconds: float) -> None:
    """Gives the fleet the orders, and the days that overlap the last so many seconds."""
    orders = (await read_cluster(client, Part.ORDERS, Scope(home=home), optional=Part.ORDERS)).orders
    fleet.snapshot.orders = orders
    days: list[Day] = []
    unreadable: list[str] = []

    def visit(raw: bytes) -> None:
        try:
            days.extend(filter(None, [parse_day(raw)]))
        except ValueError as error:
            unreadable.append(str(error))

    await client.scan(paths.config_maps(home), visit, {"labelSelector": HISTORY_SELECTOR})
    if unreadable:
        fleet.notes.append(f"Left out: {count(len(unreadable), 'unreadable day')}, first {unreadable[0]}.")
    # No coordinator may have taken out yet what somebody has had forgotten.
    fleet.take_days([day_without(day, orders.forgets) for day in fleet.days_within(days, seconds)], seconds)


def _kept(text: str) -> float:
    if not 0 < (seconds := duration(text)) <= KEPT_DAYS * DAY:
        raise ArgumentTypeError(f"{text!r} is not within the {KEPT_DAYS}d that are kept")
    return seconds
