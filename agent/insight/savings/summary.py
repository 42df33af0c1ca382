"""What is known of a fleet, from its NodeReports, its history or a replay, and the report that follows from it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import fields, replace

from agent.fleet.history.day import EVERY_NODE, KEPT_DAYS, ROOMS, STALE_SECONDS, Day, PodTraits, day_of
from agent.insight.harm import HarmTally
from agent.insight.overview import harms_in
from agent.insight.priority import with_assumed_priority
from agent.insight.savings.assessment import Assessment, Setting, fleet_bill, step_to_stop, urgency
from agent.insight.savings.document import (
    NOTHING,
    Cluster,
    Clusters,
    ContainerFigures,
    DaemonSetPart,
    Figures,
    Group,
    NextStep,
    OwnCost,
    Pair,
    Period,
    Prices,
    Replayed,
    Report,
    Resources,
    Risk,
    RoomBalance,
    Total,
    less,
    per_month,
    summed,
    worth,
)
from agent.insight.savings.tally import By, DaemonSetTally, StoredDay, distinct_nodes, stretches_of
from agent.insight.savings.template import MEASURED_SHARE
from agent.insight.snapshot import Scope, Snapshot
from agent.model.daemon_set import DaemonSet
from agent.model.harm import KEPT_SECONDS
from agent.model.namespace import LimitRange, rules_in
from agent.model.pod import Workload
from agent.model.policy import Autoscaler, Policy, governing
from agent.model.quantity import CPU, DAY, MEMORY, MI, RESOURCES, Amounts, format_quantity, total
from agent.model.report import ReportSpec
from agent.model.size import Size
from agent.model.target import Target, is_targeted
from agent.model.wire import format_time
from agent.model.wording import count, some

# These three are the chart's defaults.
AGENT_REQUESTS: Amounts = {CPU: 10, MEMORY: 64 * MI}
COORDINATOR_REQUESTS: Amounts = {CPU: 50, MEMORY: 128 * MI}
COORDINATORS = 2

STEPS_SHOWN = 3
NOT_RECORDED = "The history has too little of it, so its figures are those of the nodes that are alive."


class FleetTally:
    """The tallies of a fleet's DaemonSets, and what a report needs to know besides."""

    def __init__(
        self,
        now: float,
        namespace: str | None,
        group_by: str | None = None,
        targets: Collection[Target] = (),
        since: float | None = None,
    ) -> None:
        self.now, self.namespace, self.group_by, self.targets = now, namespace, group_by, targets
        self.since = since
        """The figures are of so many seconds. Without it they are of the present."""
        scope, harm = Scope(namespace=namespace, targets=targets), HarmTally(now, since or KEPT_SECONDS)
        self.snapshot = Snapshot(scope=scope, now=now, harm=harm)
        """Harm is told from this, as in every other command."""
        self._history_seconds: float = KEPT_DAYS * DAY
        self.days: Sequence[Day] = ()
        self._stored: dict[Workload, list[StoredDay]] = {}
        self.nodes = 0
        self.tallies: dict[Workload, DaemonSetTally] = {}
        self.daemon_sets: Mapping[Workload, DaemonSet] | None = None
        """This has every DaemonSet, with or without pods. It is None if they could not be listed."""
        self.limit_ranges: list[LimitRange] = []
        self.policies: list[Policy] = []
        self.autoscaler: Autoscaler | None = None
        """This is the one that was found in the cluster, or None if that is not known."""
        self.own_cost: OwnCost | None = None
        """None stands for the chart's defaults."""
        self.agent_requests: Amounts = AGENT_REQUESTS
        self.replayed: Replayed | None = None
        self.period: Period | None = None
        self.notes: list[str] = []

    def counts(self, workload: Workload) -> bool:
        return self.namespace in (None, workload.namespace) and is_targeted(workload, self.targets)

    def tally_of(self, workload: Workload, traits: PodTraits | None = None) -> DaemonSetTally:
        """Returns the DaemonSet's tally. A new one gets the traits of its listed DaemonSet, or else these."""
        if workload not in self.tallies:
            if daemon_set := (self.daemon_sets or {}).get(workload):
                traits = PodTraits.of_daemon_set(with_assumed_priority(daemon_set), self.limit_ranges)
            self.tallies[workload] = DaemonSetTally(traits or PodTraits(), daemon_set)
            if self._planner() == Autoscaler.KARPENTER:
                self.tallies[workload].lasting = defaultdict(list)
        return self.tallies[workload]

    def add_node(self, name: str, spec: ReportSpec, group: str | None, reports_since: float | None) -> None:
        self.nodes += 1
        self.snapshot.harm.add_node(name, spec.daemons)
        seen: set[DaemonSetTally] = set()
        for entry in spec.daemons:
            tally = self.tallies.get(workload := entry.workload) or self._tally_if_counted(workload)
            if tally is None:
                continue
            outgoing = tally in seen
            tally.add_pod(spec.node, entry, outgoing=outgoing, group=group)
            if reports_since and not outgoing:
                since = max(reports_since, tally.daemon_set.created_at if tally.daemon_set else 0)
                tally.present.watched.append(max(self.now - since, 0))
            seen.add(tally)

    def _tally_if_counted(self, workload: Workload) -> DaemonSetTally | None:
        # An entry outlives its pod, and so also a DaemonSet that was deleted.
        deleted = self.daemon_sets is not None and workload.is_daemon_set and workload not in self.daemon_sets
        return self.tally_of(workload) if self.counts(workload) and not deleted else None

    def note_failed_shrinks(self) -> None:
        """Marks those whose sizes may have hurt them or a neighbour. It needs all the live nodes first."""
        self.snapshot.policies = self.policies
        for workload, tally in self.tallies.items():
            tally.shrink_failed = self.snapshot.has_failed_shrink(workload, self._history_seconds)

    def days_within(self, days: Iterable[Day], seconds: float) -> list[Day]:
        """Picks the days that overlap the last so many seconds, the oldest first."""
        # The coordinator's clock may be ahead of this one.
        wanted = range(day_of(self.now - seconds), day_of(self.now + STALE_SECONDS) + 1)
        return sorted((day for day in days if day.number in wanted and day.seconds), key=lambda day: day.number)

    def take_days(self, days: Sequence[Day], seconds: float) -> None:
        """Takes the history, the oldest day first, before the live nodes. Figures that it has are not summed anew."""
        self.days, self._stored, self._history_seconds = days, _by_workload(days), seconds
        self.snapshot.history = list(days)
        self.snapshot.harm.add_failures(days)
        for workload, daemon_set in (self.daemon_sets or {}).items() if self.since else ():
            if (own := self._stored.get(workload)) and self.counts(workload):
                tally = self.tally_of(workload)
                if _has_enough(own, max(daemon_set.desired, daemon_set.scheduled)):
                    tally.unsummed = {each.container for stored in own for each in stored.series if each.seconds}

    def add_past(self) -> None:
        """Gives a past to each DaemonSet of which the history has enough. It needs the live nodes first."""
        if not (days := self.days):
            return
        seconds, is_stale = sum(day.seconds for day in days), self.now - days[-1].through > STALE_SECONDS
        for workload, tally in self.tallies.items():
            own = self._stored.get(workload, [])
            tally.add_mishaps(own)
            if _has_enough(own, tally.needs_now.nodes):
                tally.add_past(own, self.now)
                tally.is_past_stale = is_stale
            if self.since and (tally.past or tally.unsummed):
                tally.add_past_figures(own, seconds, self.group_by)
            elif self.since:
                tally.caveats.append(NOT_RECORDED)
        if not any(tally.past or tally.basis is not tally.present for tally in self.tallies.values()):
            return
        if is_stale:
            self.notes.append("The history ends over an hour ago; see whether the coordinator runs.")
        if not self.since:
            return
        nodes = self._stored.get(EVERY_NODE, [])
        self.nodes = max(self.nodes, distinct_nodes(nodes))
        self.period = Period(
            start=format_time(max(days[0].number * DAY, days[0].through - days[0].seconds)),
            end=format_time(days[-1].through),
            seconds=seconds,
            mean_nodes=round(sum(each.seconds for stored in nodes for each in stored.series) / seconds, 1),
        )

    def add_trends(self, *, for_plots: bool) -> None:
        for workload, tally in self.tallies.items():
            own = [each for each in self._stored.get(workload, ()) if each.series]
            tally.days = list(map(tally.day_figures, own))
            if for_plots and tally.basis is not tally.present:
                tally.add_past_points(own)
        for day in self.days if for_plots else ():
            for timeline in day.timelines:
                if timeline.workload in self.tallies:
                    self.tallies[timeline.workload].stretches += stretches_of(day, timeline.moments)

    def report(self, prices: Prices | None) -> Report:
        autoscaler, cost = self._planner(), self._cost()
        harm = None if self.replayed else harms_in(self.snapshot.harm, self.snapshot)
        setting = Setting(autoscaler, prices, self.since, harm)
        assessments = [
            Assessment(
                workload,
                tally,
                governing(workload, self.policies, ())[0],
                rules_in(workload.namespace, self.limit_ranges),
                setting,
            )
            for workload, tally in sorted(self.tallies.items())
        ]
        by_value = sorted(assessments, key=lambda each: -worth(each.recommended, prices))
        parts = [_part(each, by_value.index(each) + 1, prices) for each in assessments]
        totals = [part.total for part in parts]
        applied, recommended = _rooms(totals, cost.requests, prices)
        reserve = summed(part.total.reserve_would_free for part in parts)
        is_unknown = not self.policies and autoscaler is None
        misleading = [each.workload for each in assessments if is_unknown and each.would_mislead_an_autoscaler()]
        return Report(
            time=format_time(self.now),
            harm=harm,
            estimate=self.replayed,
            namespace=self.namespace,
            nodes=self.nodes,
            own_cost=cost,
            applied=applied,
            recommended=recommended,
            daemon_sets=parts,
            notes=self._all_notes(totals, misleading, prices),
            period=self.period,
            prices=prices,
            risk=_risk(assessments),
            bill=fleet_bill(parts, autoscaler, cost, prices),
            next_steps=_most_urgent(
                filter(None, [step_to_stop(harm), *(each.next_step() for each in assessments)]), prices
            ),
            group_by=self.group_by,
            groups=_groups(parts, prices),
            reserve_would_free=reserve,
            reserve_would_free_per_month=per_month(reserve, prices),
        )

    def _planner(self) -> Autoscaler | None:
        """The coordinator tells only policies of an autoscaler, but it plans for every DaemonSet."""
        told = (p.fleet.autoscaler for p in self.policies if p.fleet.autoscaler != Autoscaler.NONE)
        return next(told, self.autoscaler)

    def _all_notes(self, totals: list[Figures], misleading: list[Workload], prices: Prices | None) -> list[str]:
        notes, pods = list(self.notes), sum(each.pods for each in totals)
        if (warming := pods - sum(each.measured_pods for each in totals)) and not self.period:
            notes.append(
                f"Warming up, without readings or not running: {warming:,} of {count(pods, 'pod')}. "
                "They count at their applied size, and no suggestion rests on them."
            )
        if only := some(map(str, self.targets)) or self.namespace:
            notes.append(f"Only {only} is counted, against all of daemonfit's own requests.")
        if off := ", ".join(map(str, misleading)):
            notes.append(
                f"If a node autoscaler runs here, it plans with templates that are off: {off}. "
                "Commit what `daemonfit export` prints, or give their policies spec.referenceSize: Learned."
            )
        if prices and not (prices.cpu_core_hour and prices.memory_gib_hour):
            notes.append(f"{'Memory' if prices.cpu_core_hour else 'CPU'} has no price, and so counts for nothing.")
        return notes

    def _cost(self) -> OwnCost:
        """Returns daemonfit's own requests. Over a period, it counts as many agents as there were on average."""
        if not self.period:
            return self.own_cost or default_cost(self.nodes)
        cost, agents = self.own_cost or default_cost(0), self.period.mean_nodes
        more = {r: round((agents - cost.agents) * amount) for r, amount in self.agent_requests.items()}
        return replace(cost, agents=round(agents), requests=summed([cost.requests, Pair.of(more)]))


def default_cost(nodes: int) -> OwnCost:
    requests = total(
        [*[COORDINATOR_REQUESTS] * COORDINATORS, {r: amount * nodes for r, amount in AGENT_REQUESTS.items()}]
    )
    return OwnCost(agents=nodes, coordinators=COORDINATORS, requests=Pair.of(requests))


def own_cost(agents: list[DaemonSet], coordinators: list[Amounts]) -> OwnCost:
    """Sums daemonfit's requests. Agents count at their template's size, and their own row has any difference."""
    of_agents = [{r: amount * each.scheduled for r, amount in each.requests.items()} for each in agents]
    requests = Pair.of(total([*of_agents, *coordinators]))
    return OwnCost(agents=sum(each.scheduled for each in agents), coordinators=len(coordinators), requests=requests)


def together(reports: Mapping[str, Report], failed: Mapping[str, str], prices: Prices | None) -> Clusters:
    """Makes one report of several clusters'. `failed` says why each of the others could not be read."""
    every = reports.values()
    bills = [report.bill for report in every]
    acts_on, releases = summed(bill.acts_on for bill in bills), summed(bill.releases for bill in bills)
    reserve = summed(report.reserve_would_free for report in every)
    steps = [replace(step, context=context) for context, report in reports.items() for step in report.next_steps]
    return Clusters(
        total=Total(
            nodes=sum(report.nodes for report in every),
            applied=_summed_room([report.applied for report in every], prices),
            recommended=_summed_room([report.recommended for report in every], prices),
            acts_on=acts_on,
            acts_on_per_month=per_month(acts_on, prices),
            releases=releases,
            releases_per_month=per_month(releases, prices),
            reserve_would_free=reserve,
            reserve_would_free_per_month=per_month(reserve, prices),
        ),
        risk=Risk(**{field.name: _by_cluster(reports, field.name) for field in fields(Risk)}),
        next_steps=_most_urgent(steps, prices),
        clusters=[
            *(Cluster(context=context, report=report) for context, report in reports.items()),
            *(Cluster(context=context, error=error) for context, error in failed.items()),
        ],
    )


def as_manifest(size: Size) -> Resources:
    requests, limits = (
        {str(resource): format_quantity(resource, amounts[resource]) for resource in RESOURCES if resource in amounts}
        for amounts in (size.requests, size.limits)
    )
    return Resources(requests=requests, limits=limits)


def _by_workload(days: Sequence[Day]) -> dict[Workload, list[StoredDay]]:
    found: defaultdict[Workload, list[StoredDay]] = defaultdict(list)
    for day in days:
        of_day: dict[tuple[str, str], StoredDay] = defaultdict(partial(StoredDay, day))
        for series in day.series:
            of_day[series.namespace, series.daemon_set].series.append(series)
        for workload, stored in of_day.items():
            found[Workload(*workload)].append(stored)
    return dict(found)


def _has_enough(days: Sequence[StoredDay], live_nodes: int) -> bool:
    has_sums = any(each.seconds for stored in days for each in stored.series)
    return has_sums and distinct_nodes(days) >= MEASURED_SHARE * live_nodes


def _groups(parts: Sequence[DaemonSetPart], prices: Prices | None) -> dict[str, Group]:
    """Sums each group over the DaemonSets, and puts the most valuable first."""
    groups = {}
    for name in sorted({name for part in parts for name in part.groups}):
        figures = [part.groups[name] for part in parts if name in part.groups]
        applied, recommended = _rooms(figures, NOTHING, prices)
        groups[name] = Group(pods=sum(each.pods for each in figures), applied=applied, recommended=recommended)
    return dict(sorted(groups.items(), key=lambda item: -worth(item[1].recommended.net, prices)))


def _part(assessment: Assessment, rank: int, prices: Prices | None) -> DaemonSetPart:
    tally, policy, advice = assessment.tally, assessment.policy, assessment.advice
    return DaemonSetPart(
        namespace=assessment.workload.namespace,
        name=assessment.workload.name,
        policy=policy.name if policy else None,
        mode=str(policy.mode) if policy else None,
        total=assessment.figures,
        instance_types=_commonest_first(assessment, By.INSTANCE_TYPE),
        suggested_template={name: as_manifest(size) for name, size in advice.commit.sizes.items()} if advice else {},
        findings=list(assessment.findings()),
        rank=rank,
        net=assessment.recommended,
        net_per_month=per_month(assessment.recommended, prices),
        applied_per_month=per_month(assessment.applied, prices),
        bill=assessment.bill,
        evidence=tally.evidence,
        containers={
            container: ContainerFigures(**{name: getattr(figures, name) for name in ContainerFigures.__struct_fields__})
            for container, figures in sorted(tally.figures(By.CONTAINER).items())
        },
        groups=_commonest_first(assessment, By.GROUP),
        days=tally.days,
    )


def _commonest_first(assessment: Assessment, by: By) -> dict[str, Figures]:
    by_name = {name: assessment.after_floors(figures) for name, figures in assessment.tally.figures(by).items()}
    return dict(sorted(by_name.items(), key=lambda item: (-item[1].pods, item[0])))


def _risk(assessments: Sequence[Assessment]) -> Risk:
    def by_daemon_set(number: Callable[[Assessment], int]) -> dict[str, int]:
        return _highest_first({str(each.workload): number(each) for each in assessments if number(each) > 0})

    return Risk(
        kills=by_daemon_set(lambda each: each.figures.kills),
        rescues=by_daemon_set(lambda each: each.figures.rescues),
        pods_above_request=by_daemon_set(lambda each: each.tally.pods_above_request),
        nodes_without_room_for_template=by_daemon_set(lambda each: each.tally.nodes_without_room),
    )


def _by_cluster(reports: Mapping[str, Report], risk: str) -> dict[str, int]:
    counts = {
        f"{daemon_set} in {context}": count
        for context, report in reports.items()
        for daemon_set, count in getattr(report.risk, risk).items()
    }
    return _highest_first(counts)


def _highest_first(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: -item[1]))


def _most_urgent(steps: Iterable[NextStep], prices: Prices | None) -> list[NextStep]:
    return sorted(steps, key=lambda step: urgency(step, prices))[:STEPS_SHOWN]


def _rooms(figures: Sequence[Figures], cost: Pair, prices: Prices | None) -> tuple[RoomBalance, RoomBalance]:
    """Balances the room as applied, and as recommended."""

    def room(freed: Pair, added: Pair) -> RoomBalance:
        net = less(freed, added, cost)
        return RoomBalance(freed=freed, added=added, net=net, net_per_month=per_month(net, prices))

    freed, added, would_free, would_add = (summed(getattr(each, name) for each in figures) for name in ROOMS)
    return room(freed, added), room(would_free, would_add)


def _summed_room(rooms: list[RoomBalance], prices: Prices | None) -> RoomBalance:
    freed, added, net = (summed(getattr(room, name) for room in rooms) for name in ("freed", "added", "net"))
    return RoomBalance(freed=freed, added=added, net=net, net_per_month=per_month(net, prices))
