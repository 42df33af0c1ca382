"""What the fleet's reports teach about one DaemonSet."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from statistics import median_low

from msgspec import Struct

from agent.fleet.samples import Requests, requests_in
from agent.fleet.state import Member
from agent.model.policy import Autoscaler, FleetStatus, Policy
from agent.model.quantity import MEMORY, MI, RESOURCES, STEP, Amounts, Resource, describe_quantity, round_up
from agent.model.report import DaemonReport
from agent.model.rule import NodeShape, Rules
from agent.model.size import Size
from agent.sizing.fit import within_policy
from agent.sizing.recommend import MIN_CHANGE
from agent.sizing.rules.learning import Lesson, describe_rule, differs, learn

REFERENCE_QUANTILE = 0.9
REFERENCE_NODES = 3
REFERENCE_DRIFT = 0.1
MOST_GROUPS = 32
"""Node groups beyond the largest so many keep the template's requests."""

SURGE_OVER_PEERS = 1.5
"""A node is in a surge if its need is this much further above its usual use than the other nodes' is above theirs."""
SURGE_OVER_USUAL = 4
"""A need of this many times the usual use is a surge even on all nodes at once, as when a back end fails."""
USUAL_HEADROOM = 8 * MI
"""The need of the smallest daemon is this much above its use."""

BUSIEST_LEFT_OUT = 0.05
"""This share of the nodes may leak or lie without costing the others their reserve. From four nodes on, one may."""


class Model(Struct, frozen=True):
    rules: Rules
    reference: Requests
    groups: dict[str, Requests] = {}


class NeedReading(Struct, frozen=True, array_like=True):
    shape: NodeShape
    allocatable: Amounts
    need: Requests
    usual: Requests = {}
    gets: Requests = {}
    group: str = ""
    template: Requests = {}


def readings_of(policy: Policy, members: Iterable[Member]) -> list[NeedReading]:
    """A node has a say only about its own need and load, and only within what it could hold."""
    return [
        NeedReading(
            NodeShape.of(node, min(max(entry.pods_seen, 0), node.max_pods), policy.group_label),
            node.allocatable,
            entry.need,
            entry.usual,
            lasting_requests(entry),
            node.group,
            requests_in(entry.template) if policy.fleet.autoscaler == Autoscaler.CLUSTER_AUTOSCALER else {},
        )
        for node, report, entry in members
        if entry.need and not report.spec.dry_run
    ]


def lasting_requests(entry: DaemonReport) -> Requests:
    """Returns what a node's own evidence has its pod request outside an incident: need, reserve and CPU weight.

    A burst uses up the reserve and so hides it. What the burst takes within the template counts in its place.
    """
    lasting: Requests = {}
    for name, needs in entry.need.items():
        advised, burst, stated = (
            sizes.get(name, Size()).requests for sizes in (entry.recommended, entry.burst, entry.template)
        )
        lasting[name] = {
            r: max(need, advised.get(r, 0) - burst.get(r, 0), min(advised.get(r, 0), stated.get(r, 0)))
            for r, need in needs.items()
        }
    return lasting


def learn_model(policy: Policy, readings: Iterable[NeedReading], containers: Collection[str]) -> Model:
    """What is published stands until something differs enough, so it outlasts the nodes that taught it.

    `containers` are the template's. An injected container is known only for as long as nodes report it.
    """
    calm, known = _without_surges(list(readings)), policy.fleet
    lessons, requests = _lessons(policy, calm), _requests(calm)
    model = Model({}, {}, _groups(calm, known) if known.autoscaler == Autoscaler.CLUSTER_AUTOSCALER else {})
    for name in sorted({*containers, *(name for name, _ in lessons)}):
        for resource in RESOURCES:
            taught, rule = lessons.get((name, resource), []), known.rules.get(name, {}).get(resource)
            if differs(rule, learned := learn(resource, taught, rule)):
                rule = learned
            if rule:
                model.rules.setdefault(name, {})[resource] = rule
            previous = known.reference.get(name, {}).get(resource)
            if reference := _reference(requests.get((name, resource), []), previous):
                model.reference.setdefault(name, {})[resource] = reference
    return model


def describe_model(policy: Policy, model: Model) -> str:
    parts: list[str] = []
    for name in sorted({*model.rules, *policy.containers}):
        for resource in RESOURCES:
            stated = policy.for_container(name).size_rules.get(resource)
            if rule := stated or model.rules.get(name, {}).get(resource):
                parts.append(f"{name} {resource}: {describe_rule(resource, rule)}" + (" (stated)" if stated else ""))
    for name, amounts in sorted(model.reference.items()) if policy.learned_reference else ():
        parts += [f"{name} {r} reference: {describe_quantity(r, amounts[r])}" for r in RESOURCES if r in amounts]
    return "; ".join(parts) or "none yet: new nodes start from the template"


def _without_surges(readings: list[NeedReading]) -> list[NeedReading]:
    """Leaves out the nodes that are in a surge. Their CPU says no more of a new node than their memory does."""
    rises = [_rises(reading) for reading in readings]
    typical = {name: median_low(each[name] for each in rises if name in each) for name in set[str]().union(*rises)}
    most = {name: min(max(rise, 1) * SURGE_OVER_PEERS, SURGE_OVER_USUAL) for name, rise in typical.items()}
    return [reading for reading, own in zip(readings, rises, strict=True) if all(own[n] <= most[n] for n in own)]


def _rises(reading: NeedReading) -> dict[str, float]:
    """Returns each container's need of memory, as a multiple of its usual use."""
    return {
        name: reading.need.get(name, {}).get(MEMORY, 0) / (max(usual[MEMORY], 0) + USUAL_HEADROOM)
        for name, usual in reading.usual.items()
        if MEMORY in usual
    }


def _lessons(policy: Policy, readings: Iterable[NeedReading]) -> dict[tuple[str, Resource], list[Lesson]]:
    lessons: defaultdict[tuple[str, Resource], list[Lesson]] = defaultdict(list)
    for reading in readings:
        for name, amounts in within_policy(reading.need, policy).items():
            for resource, need in amounts.items():
                if 0 < need <= reading.allocatable.get(resource, 0):
                    lessons[name, resource].append(Lesson(reading.shape, need))
    return lessons


def _requests(readings: Iterable[NeedReading]) -> dict[tuple[str, Resource], list[int]]:
    """Returns what the nodes' pods get, in rising order."""
    requests: defaultdict[tuple[str, Resource], list[int]] = defaultdict(list)
    for reading in readings:
        for name, amounts in reading.gets.items():
            for resource, amount in amounts.items():
                if 0 < amount <= reading.allocatable.get(resource, 0):
                    requests[name, resource].append(amount)
    return {slot: sorted(amounts) for slot, amounts in requests.items()}


def _for_most(requests: list[int]) -> int:
    """Enough for most nodes, and never the largest one's alone."""
    return requests[max(min(int(REFERENCE_QUANTILE * len(requests)), len(requests) - 2), 0)]


def _reference(requests: list[int], previous: int | None) -> int | None:
    if len(requests) < REFERENCE_NODES:
        return previous
    reference = _for_most(requests)
    return previous if previous and abs(reference - previous) <= REFERENCE_DRIFT * previous else reference


def _groups(readings: Iterable[NeedReading], known: FleetStatus) -> dict[str, Requests]:
    """Returns one size for all the pods of each node group. An empty group keeps its own, as its sample does."""
    members: defaultdict[str, list[NeedReading]] = defaultdict(list)
    for reading in readings:
        members[reading.group].append(reading)
    groups: dict[str, Requests] = {}
    for group in sorted({*members, *known.groups}, key=lambda each: (-len(members[each]), each))[:MOST_GROUPS]:
        groups[group] = own = {name: dict(amounts) for name, amounts in known.groups.get(group, {}).items()}
        for (name, resource), requests in _requests(members[group]).items():
            stated = median_low(each.template.get(name, {}).get(resource, 0) for each in members[group])
            # Any node holds its group at up to the template, and it takes a tenth of them to go higher.
            busiest = requests[-1 - int(BUSIEST_LEFT_OUT * len(requests))]
            found, before = max(min(busiest, stated), _for_most(requests)), own.setdefault(name, {}).get(resource, 0)
            # With this margin, few changes resize the whole group.
            wanted = round_up(found * (1 + REFERENCE_DRIFT), STEP[resource])
            size = before if (1 - 2 * REFERENCE_DRIFT) * before <= found <= before else wanted
            own[name][resource] = min(size, stated) if found <= stated else size
    return groups


def busiest_need(entries: Iterable[DaemonReport]) -> Requests:
    """Returns the memory that each container usually needs on the fleet's busiest nodes."""
    needs: defaultdict[str, list[int]] = defaultdict(list)
    for entry in entries:
        for name, usual in entry.usual.items():
            needs[name].append(usual.get(MEMORY, 0))
    left_out = {name: max(int(BUSIEST_LEFT_OUT * len(each)), len(each) >= 4) for name, each in needs.items()}
    # One node shows no difference between nodes.
    return {name: {MEMORY: sorted(each)[-1 - left_out[name]]} for name, each in sorted(needs.items()) if len(each) > 1}


def steady_busiest(published: Requests, found: Requests, containers: Collection[str]) -> Requests:
    """Keeps each published figure until the nodes differ enough from it, since every agent hears each write."""

    def stands(name: str) -> bool:
        before = published.get(name, {}).get(MEMORY, 0)
        return before > 0 and abs(found[name][MEMORY] - before) <= max(REFERENCE_DRIFT * before, MIN_CHANGE[MEMORY])

    return {name: published[name] if stands(name) else amounts for name, amounts in found.items() if name in containers}
