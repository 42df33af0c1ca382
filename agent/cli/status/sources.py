"""Gathers what `daemonfit status` shows, from as much as the caller may list."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from agent.cli.doctor.cluster import check_agent_pods, check_coordinators, list_agents
from agent.cli.doctor.stranded import fleet_of, list_waiting
from agent.cli.doctor.surroundings import daemon_sets_if_allowed, read_sizers
from agent.cli.home import read_orders
from agent.cli.listing import Lister, resource_of
from agent.cli.status.events import RESIZE_EVENTS, parse_mishap
from agent.fleet.birth.recovery import stranded_pods
from agent.fleet.diagnosis.cluster import not_installed, sites_for
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.diagnosis.orders import shown_orders
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.fleet.history.day import STALE_SECONDS, Day
from agent.fleet.overview.governance import check_policies, governance_of
from agent.fleet.overview.mishaps import MishapEvent, recent_days, recent_mishaps
from agent.fleet.overview.need import NeedTally
from agent.fleet.overview.screen import RecentMishaps, Screen, StrandedPod
from agent.kube import paths
from agent.kube.decoders.history import history_name, parse_day
from agent.kube.decoders.nodes import parse_report
from agent.kube.errors import ApiError
from agent.model.control import Control
from agent.model.pod import Workload
from agent.model.quantity import DAY
from agent.model.reason import Reason
from agent.model.report import NodeReport
from agent.model.wire import format_time
from agent.model.wording import count

_REPORTS, _POLICIES = resource_of(paths.REPORTS), resource_of(paths.POLICIES)


class _Digest:
    """What is kept of the NodeReports, which are too many to hold."""

    def __init__(self, namespace: str | None, nodes: Collection[str | None], pods: Collection[tuple[str, str]]) -> None:
        self._namespace, self._nodes, self._pods = namespace, nodes, pods
        self.need, self.kills = NeedTally(), 0
        self.owners: dict[tuple[str, str], Workload] = {}
        """Of `pods`."""
        self.unreadable: list[str] = []

    def take(self, raw: bytes) -> NodeReport | None:
        """Only the reports of `nodes` keep their entries."""
        try:
            report = parse_report(raw)
        except ValueError as error:
            self.unreadable.append(str(error))
            return None
        for entry in report.spec.daemons:
            if self._namespace in (None, entry.namespace):
                self.need.add(report.name, entry)
                self.kills += entry.kills
                if (entry.namespace, entry.pod) in self._pods:
                    self.owners[entry.namespace, entry.pod] = entry.workload
        return report if report.name in self._nodes else replace(report, spec=replace(report.spec, daemons=()))


async def read_screen(lister: Lister, home: str, namespace: str | None) -> Screen:
    now, around = time.time(), await read_sizers(lister, namespace)
    daemons = await daemon_sets_if_allowed(lister, namespace)
    waiting = await list_waiting(lister, daemons or (), namespace)
    mishaps, failures = await _read_mishaps(lister, namespace)
    digest = _Digest(namespace, {pod.node for pod in waiting}, {(each.namespace, each.pod) for each in mishaps})
    reports = list(filter(None, await lister.list(paths.REPORTS, digest.take)))
    orders = shown_orders(await read_orders(lister, home), now)
    sees_orders, days = "configmaps" not in lister.forbidden, await _read_days(lister, home, now)
    health = await _check_health(lister, home, around, reports)

    def own(daemon_set: str | None) -> bool:
        return namespace is None or daemon_set is None or daemon_set.startswith(f"{namespace}/")

    agents = {str(each.workload) for each in daemons or () if each.is_agent}
    need = [
        each for each in digest.need.worst_first() if each.daemon_set not in agents or each.reason != Reason.NO_POLICY
    ]
    blind = lister.forbidden | lister.unserved
    coverage = None
    if daemons is not None and around.sees_policies:
        coverage = [governance_of(each.workload, around, each.managed_by) for each in daemons if not each.is_agent]
    stranded = [
        StrandedPod(namespace=pod.namespace, pod=pod.name, node=pod.node or "", since=format_time(since))
        for pod in stranded_pods(fleet_of(around, daemons or (), waiting, reports))
        if (since := pod.unschedulable_since) is not None
    ]
    is_kept_up = any(day.through > now - STALE_SECONDS for day in days)
    recent = RecentMishaps(
        since=format_time(min(day.number for day in days) * DAY) if is_kept_up else None,
        daemon_sets=[each for each in recent_mishaps(days, mishaps, digest.owners, now) if own(each.daemon_set)],
        undated_kills=None if _REPORTS in blind else digest.kills,
    )
    unchecked = [*lister.gaps, *failures]
    if digest.unreadable:
        unchecked.append(f"{count(len(digest.unreadable), 'NodeReport')} cannot be read, first {digest.unreadable[0]}")
    if not sees_orders and (paused := sum(each.spec.control != Control.RUNNING for each in reports)):
        health.append(
            Finding("Orders", Level.WARNING, f"the fleet is paused, by the reports of {count(paused, 'agent')}")
        )
    return Screen(
        home=home,
        health=sorted(
            [*health, *check_policies(coverage or (), around)], key=lambda each: -list(Level).index(each.level)
        ),
        coverage=coverage,
        orders=[each for each in orders if own(each.daemon_set)] if sees_orders else None,
        stranded=None
        if daemons is None or blind & {"pods", _REPORTS, _POLICIES}
        else sorted(stranded, key=lambda each: each.since),
        unmet_need=None if _REPORTS in blind else need,
        recent=None if _REPORTS in lister.unserved or (("events" in blind or failures) and not days) else recent,
        unchecked=unchecked,
    )


async def _read_mishaps(lister: Lister, namespace: str | None) -> tuple[list[MishapEvent], list[str]]:
    """And why there are none. In an incident Events abound, and theirs is the first list to fail."""
    path = paths.events(namespace)
    try:
        return list(filter(None, await lister.list(path, parse_mishap, fieldSelector=RESIZE_EVENTS))), []
    except ApiError as error:
        return [], [f"listing events failed: {error}"]


async def _read_days(lister: Lister, home: str, now: float) -> list[Day]:
    """A ConfigMap holds an older day until its turn has come."""
    days = []
    for number in recent_days(now):
        named = f"metadata.name={history_name(number)}"
        found = await lister.list(paths.config_maps(home), parse_day, fieldSelector=named)
        days += [day for day in found if day and day.number == number]
    return days


async def _check_health(lister: Lister, home: str, around: Surroundings, reports: list[NodeReport]) -> list[Finding]:
    # Of its own, since the caller may see this namespace's DaemonSets and no others.
    looking = Lister(lister.client)
    if agents := await list_agents(looking, home):
        findings = check_agent_pods(lister, agents[0], sites_for(agents[0], around.sites), reports)
    elif looking.forbidden:
        lister.forbidden |= looking.forbidden
        findings = [
            Finding(
                "Installation", Level.NOTE, f"the agents were not checked; {count(len(reports), 'NodeReport')} seen"
            )
        ]
    else:
        return [not_installed(home, reports)]
    return findings + await check_coordinators(lister, home, around.kubectl)
