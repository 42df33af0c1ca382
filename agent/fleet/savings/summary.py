"""What is known of a fleet, from its NodeReports or from a replay, and the report that follows from it."""

from collections.abc import Mapping

from msgspec.structs import replace

from agent.fleet.savings.bill import bill_of, fleet_bill
from agent.fleet.savings.document import (
    ContainerFigures,
    DaemonSetPart,
    Figures,
    Group,
    OwnCost,
    Pair,
    Period,
    Prices,
    Replayed,
    Report,
    RoomBalance,
)
from agent.fleet.savings.findings import findings, misleads_an_autoscaler
from agent.fleet.savings.money import less, per_month, summed, worth
from agent.fleet.savings.steps import next_steps, risk_of
from agent.fleet.savings.suggestion import evidence, suggest
from agent.fleet.savings.tally import MEANS, DaemonSetTally, PodTraits, Sums
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.policy import Autoscaler, Policy, governing
from agent.model.quantity import CPU, MEMORY, MI, Amounts, total
from agent.model.report import DaemonReport, NodeFacts, ReportSpec
from agent.model.wire import format_time, parse_time
from agent.model.wording import count

AGENT_REQUESTS: Amounts = {CPU: 10, MEMORY: 64 * MI}
COORDINATOR_REQUESTS: Amounts = {CPU: 50, MEMORY: 128 * MI}
COORDINATORS = 2
"""The chart's defaults, as are the two above."""


def default_cost(nodes: int) -> OwnCost:
    requests = total(
        [*[COORDINATOR_REQUESTS] * COORDINATORS, {r: amount * nodes for r, amount in AGENT_REQUESTS.items()}]
    )
    return OwnCost(agents=nodes, coordinators=COORDINATORS, requests=Pair.of(requests))


def own_cost(agents: list[DaemonSet], coordinators: list[Amounts]) -> OwnCost:
    """Agents count at their template's size: if a policy resizes them, their own row has the difference."""
    of_agents = [{r: amount * each.scheduled for r, amount in each.requests.items()} for each in agents]
    requests = Pair.of(total([*of_agents, *coordinators]))
    return OwnCost(agents=sum(each.scheduled for each in agents), coordinators=len(coordinators), requests=requests)


class FleetTally:
    def __init__(self, now: float, namespace: str | None = None) -> None:
        self._now = now
        self.namespace = namespace
        self.nodes = 0
        self.tallies: dict[Workload, DaemonSetTally] = {}
        self.policies: list[Policy] = []
        self.own_cost: OwnCost | None = None
        """None stands for the chart's defaults."""
        self.replayed: Replayed | None = None
        self.notes: list[str] = []
        self.period: Period | None = None
        self.group_by: str | None = None
        self.autoscaler: Autoscaler | None = None
        """The one that was found in the cluster. None if that is not known."""
        self.traits: Mapping[Workload, PodTraits] = {}
        """Of every DaemonSet, with or without pods."""
        self.agent_requests: Amounts = AGENT_REQUESTS
        self.created: dict[Workload, float] = {}
        """When each DaemonSet was made."""

    def add_node(
        self,
        spec: ReportSpec,
        traits: Mapping[Workload, PodTraits] | None,
        group: str | None = None,
        reports_since: float | None = None,
    ) -> None:
        """`traits` has every DaemonSet, or is None if they could not be listed."""
        self.nodes += 1
        seen: set[Workload] = set()
        for entry in spec.daemons:
            workload = entry.workload
            # An entry outlives its pod, and so also a DaemonSet that was deleted.
            deleted = traits is not None and workload.is_daemon_set and workload not in traits
            if not deleted and self.namespace in (None, entry.namespace):
                self.add(
                    spec.node,
                    entry,
                    (traits or {}).get(workload) or PodTraits(),
                    outgoing=workload in seen,
                    group=group,
                )
                if reports_since and workload not in seen:
                    since = max(reports_since, self.created.get(workload, 0))
                    self.tallies[workload].watched.append(max(self._now - since, 0))
                seen.add(workload)

    def add(
        self,
        node: NodeFacts,
        entry: DaemonReport,
        traits: PodTraits,
        outgoing: bool = False,
        weight: float = 1,
        group: str | None = None,
    ) -> None:
        workload = entry.workload
        if workload not in self.tallies:
            self.tallies[workload] = DaemonSetTally(traits)
        self.tallies[workload].add(node, entry, outgoing, weight, group)

    def report(self, prices: Prices | None = None) -> Report:
        cost = self._cost()
        # The coordinator tells only policies of an autoscaler, but it plans for every DaemonSet.
        told = (p.fleet.autoscaler for p in self.policies if p.fleet.autoscaler != Autoscaler.NONE)
        autoscaler = next(told, self.autoscaler)
        parts = _ranked([self._part(workload, autoscaler, prices) for workload in sorted(self.tallies)], prices)
        whole = Sums.over(sums for tally in self.tallies.values() for sums in tally.by_instance_type.values()).figures()
        notes = list(self.notes)
        if (warming := whole.pods - whole.measured_pods) and not self.period:
            notes.append(
                f"Warming up, without readings or not running: {warming:,} of {count(whole.pods, 'pod')}. "
                "They count at their applied size, and no suggestion rests on them."
            )
        if self.namespace:
            notes.append(f"Only {self.namespace} is counted, against all of daemonfit's own requests.")
        unknown = not self.policies and autoscaler is None
        if unknown and (off := [w for w in sorted(self.tallies) if misleads_an_autoscaler(self.tallies[w])]):
            notes.append(
                f"If a node autoscaler runs here, it plans with templates that are off: {', '.join(map(str, off))}. "
                "Commit the suggested values, or give their policies spec.referenceSize: Learned."
            )
        if prices and not (prices.cpu_core_hour and prices.memory_gib_hour):
            notes.append(f"{'Memory' if prices.cpu_core_hour else 'CPU'} has no price, and so counts for nothing.")
        applied, recommended = _rooms(whole, cost.requests, prices)
        return Report(
            time=format_time(self._now),
            estimate=self.replayed,
            namespace=self.namespace,
            nodes=self.nodes,
            own_cost=cost,
            applied=applied,
            recommended=recommended,
            daemon_sets=parts,
            notes=notes,
            period=self.period,
            prices=prices,
            risk=risk_of(parts, self.tallies),
            bill=fleet_bill(parts, autoscaler, cost, prices),
            next_steps=next_steps(parts, self.tallies, self.policies, prices),
            group_by=self.group_by,
            groups=self._groups(prices),
        )

    def _cost(self) -> OwnCost:
        """Over a period, of as many agents as there were on average."""
        if not self.period:
            return self.own_cost or default_cost(self.nodes)
        cost, agents = self.own_cost or default_cost(0), self.period.mean_nodes
        more = {r: round((agents - cost.agents) * amount) for r, amount in self.agent_requests.items()}
        return replace(cost, agents=round(agents), requests=summed([cost.requests, Pair.of(more)]))

    def _part(self, workload: Workload, autoscaler: Autoscaler | None, prices: Prices | None) -> DaemonSetPart:
        tally, (policy, _) = self.tallies[workload], governing(workload, self.policies, ())
        figures, suggestion = Sums.over(tally.by_instance_type.values()).figures(), suggest(tally)
        applied, recommended = _rooms(figures, Pair.of({}), prices)
        replayed = parse_time(self.replayed.end) - parse_time(self.replayed.start) if self.replayed else None
        planning = None if autoscaler == Autoscaler.NONE else autoscaler
        return DaemonSetPart(
            namespace=workload.namespace,
            name=workload.name,
            policy=policy.name if policy else None,
            mode=str(policy.mode) if policy else None,
            total=figures,
            instance_types=_commonest_first(tally.by_instance_type),
            suggested_template=suggestion.as_manifest() if suggestion else {},
            findings=list(findings(tally, figures, suggestion, policy, planning)),
            net=recommended.net,
            net_per_month=recommended.net_per_month,
            applied_per_month=applied.net_per_month,
            bill=bill_of(tally, applied.net, recommended.net, suggestion, policy, autoscaler, prices),
            evidence=evidence(tally, replayed),
            containers={name: _means(sums.figures()) for name, sums in sorted(tally.by_container.items())},
            groups=_commonest_first(tally.by_group),
            days=tally.days,
        )

    def _groups(self, prices: Prices | None) -> dict[str, Group]:
        """The most valuable first."""
        groups, tallies = {}, self.tallies.values()
        for name in sorted({name for tally in tallies for name in tally.by_group}):
            figures = Sums.over(tally.by_group[name] for tally in tallies if name in tally.by_group).figures()
            applied, recommended = _rooms(figures, Pair.of({}), prices)
            groups[name] = Group(pods=figures.pods, applied=applied, recommended=recommended)
        return dict(sorted(groups.items(), key=lambda item: -worth(item[1].recommended.net, prices)))


def _commonest_first(by_name: Mapping[str, Sums]) -> dict[str, Figures]:
    ordered = sorted(by_name.items(), key=lambda item: (-item[1].counts["pods"], item[0]))
    return {name: sums.figures() for name, sums in ordered}


def _means(figures: Figures) -> ContainerFigures:
    return ContainerFigures(**{name: getattr(figures, name) for name in MEANS})


def _ranked(parts: list[DaemonSetPart], prices: Prices | None) -> list[DaemonSetPart]:
    """In the order that they have."""
    by_value = sorted(range(len(parts)), key=lambda index: -worth(parts[index].net, prices))
    ranks = {index: rank for rank, index in enumerate(by_value, 1)}
    return [replace(part, rank=ranks[index]) for index, part in enumerate(parts)]


def _rooms(figures: Figures, cost: Pair, prices: Prices | None) -> tuple[RoomBalance, RoomBalance]:
    """As applied, and as recommended."""

    def room(freed: Pair, added: Pair) -> RoomBalance:
        net = less(freed, added, cost)
        return RoomBalance(freed=freed, added=added, net=net, net_per_month=per_month(net, prices))

    return room(figures.freed, figures.added), room(figures.would_free, figures.would_add)
