"""The admission net's entries: what the API server cuts a daemon's next pod to, while no coordinator answers."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth.admission import Admission, admitted, every_size
from agent.fleet.state import Fleet, Member
from agent.model.control import NO_DIRECTIVE
from agent.model.daemon_set import DaemonSet
from agent.model.namespace import LimitRule
from agent.model.pod import Container, Pod, QoS, with_defaults
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES, STEP, Amounts, Resource, excess, fits, total
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes, increases, with_values
from agent.model.wire import to_wire
from agent.sizing.fit import admits

NET_FORMAT = 1
MAX_BYTES = 2**20
"""Of one DaemonSet's entries. etcd takes half as much again."""
ENTRY_SLACK = 16
"""Bytes for the punctuation around an entry, and for amounts that are longer than the template's."""

Entry = dict[str, dict[str, dict[str, str]]]
"""Quantities by container, `requests` or `limits`, and resource."""


class HeldSizes(Struct, frozen=True, kw_only=True, rename="camel"):
    """The spec of a DaemonSet's HeldSizes. This is a stored format, which the chart's admission policy reads."""

    format: int = NET_FORMAT
    template_limits: dict[str, dict[str, str]] = {}
    nodes: dict[str, Entry] = {}


class PriorityClass(Struct, frozen=True):
    name: str
    value: int
    preempts: bool = True
    is_default: bool = False


class NetFacts(Struct, frozen=True, kw_only=True):
    """All that one DaemonSet's entries follow from. A thread may read it."""

    pod: Pod
    """The next pod as the net sees it: with its priority and LimitRange defaults, and before any webhook."""
    reports: Mapping[str, DaemonReport]
    """By node. They are not trusted."""
    rules: tuple[LimitRule, ...] = ()
    quota: Size = Size()
    regrown: Mapping[str, tuple[Resource, ...]] = {}
    """By node, the resources that Pending pods may well want, and that its agent would grow back in place."""


def facts_of(daemon_set: DaemonSet, fleet: Fleet, classes: Collection[PriorityClass]) -> NetFacts:
    name, rules = daemon_set.priority_class, fleet.rules(daemon_set.workload.namespace)
    pod = with_defaults(daemon_set.pod, rules)
    # Of several default classes, the API server takes the lowest.
    matching = (each for each in classes if (each.name == name if name else each.is_default))
    if priority := min(matching, key=lambda each: each.value, default=None):
        pod = replace(pod, priority=priority.value, preempts=priority.preempts)
    members = fleet.members(fleet.entries_of(daemon_set.workload))
    reports = {each.node.name: each.entry for each in members if not each.report.spec.dry_run}
    regrown = {each.node.name: _regrown(pod, each, fleet) for each in members if each.entry.tight}
    return NetFacts(pod=pod, reports=reports, rules=rules, quota=fleet.quota(pod), regrown=regrown)


def _regrown(pod: Pod, member: Member, fleet: Fleet) -> tuple[Resource, ...]:
    node, _, entry = member
    policy = fleet.policy_on(entry.workload, node)
    is_followed = fleet.directive(entry.workload, node.name) == NO_DIRECTIVE and fleet.is_attended(node.name)
    is_resizable = pod.qos() == QoS.BURSTABLE and not pod.pod_level and node.resizes_in_place
    if not (isinstance(policy, Policy) and is_followed and policy.mode.resizes and is_resizable):
        return ()

    def follows(container: Container, resource: Resource) -> bool:
        is_fixed = resource in container.restarts_on or (resource == MEMORY and container.reads_memory_request)
        return resource in policy.for_container(container.name).controlled and not is_fixed

    return tuple(r for r in RESOURCES if r in entry.tight and all(follows(each, r) for each in pod.sized_containers))


def held_sizes(facts: NetFacts) -> HeldSizes:
    """Lists the nodes where a sized daemon's next pod could do harm at its template's size.

    A daemon that may preempt is listed before any application takes the room. Where not all entries have a place,
    nodes that are full go first.
    """
    sized = {node: entry for node, entry in facts.reports.items() if entry.once_sized or entry.sized}
    everywhere = facts.pod.may_preempt or _outgrows_quota(facts, sized.values())
    nodes, left = {}, MAX_BYTES
    for node, entry in sorted(sized.items(), key=lambda item: (item[1].template_fits, item[0])):
        regrown = facts.regrown.get(node, ())
        if (everywhere or regrown or not entry.template_fits) and (cuts := _cuts(facts, entry, regrown)):
            wire = to_wire(cuts)
            if (left := left - len(msgspec.json.encode({node: wire}))) < 0:
                break
            nodes[node] = wire
    limits = {name: _positive(size.limits) for name, size in every_size(facts.pod).items()}
    return HeldSizes(template_limits=to_wire(limits), nodes=nodes)


def has_a_place_for_all(facts: NetFacts) -> bool:
    """Says whether every node could be listed. Going by those that are would stop and start the shrinking by turns."""
    limited = _limits_to_cut(facts)
    largest = {
        name: Size(size.requests, {r: limit for r, limit in size.limits.items() if r in limited})
        for name, size in every_size(facts.pod).items()
    }
    each = len(msgspec.json.encode(to_wire(largest))) + ENTRY_SLACK * len(largest)
    return sum(len(node) + each for node in facts.reports) <= MAX_BYTES


def has_injected_containers(facts: NetFacts) -> bool:
    """A webhook adds those after the net has run, and so at their full size."""
    own = every_size(facts.pod).keys()
    return any(not entry.template.keys() <= own for entry in facts.reports.values())


def _outgrows_quota(facts: NetFacts, entries: Collection[DaemonReport]) -> bool:
    """A rollout brings every pod back at its template's size, so the quota must have room for all of them."""
    pod, quota = facts.pod, facts.quota
    if quota == Size():
        return False
    full_requests, full_limits = pod.requests(), pod.limits()
    requests = total(excess(full_requests, entry.held) for entry in entries)
    limits = total(excess(full_limits, pod.limits(entry.requested)) for entry in entries)
    return not (fits(requests, requests | quota.requests) and fits(limits, limits | quota.limits))


def _limits_to_cut(facts: NetFacts) -> Collection[Resource]:
    """A limit takes no room on a node. It is cut only to keep a pod Guaranteed, or for a quota's sake."""
    return RESOURCES if facts.pod.qos() == QoS.GUARANTEED else facts.quota.limits.keys()


def _cuts(facts: NetFacts, entry: DaemonReport, regrown: Collection[Resource]) -> Sizes:
    """Returns the values that are below the template's, if a pod with them is valid.

    The net sees no Pending pod, so only a request of zero is sure to fit. What is not `regrown` stays as it was held.
    """
    template, rules, limited = facts.pod, facts.rules, _limits_to_cut(facts)
    full = every_size(template)
    held = {name: _as_held(name, size, entry, limited) for name, size in full.items()}
    pod = template.with_specs(held)
    room = total([entry.held]) | dict.fromkeys(regrown, 0)
    if fits(template.requests(), room) and pod.limits() == template.limits():
        return {}
    # Init containers, new containers and a changed LimitRange need more than the predecessor's own values.
    is_valid = admits(rules, pod, {})
    if not (is_valid and fits(pod.requests(), room)):
        pod = admitted(pod if is_valid else template, Admission(room, held), rules)
    cuts = {
        name: Size(_below(size.requests, full[name].requests), _positive(_below(size.limits, full[name].limits)))
        for name, size in every_size(pod).items()
    }
    born = {name: size.overlaid(cuts[name]) for name, size in full.items()}
    if template.qos(born) == QoS.BEST_EFFORT and (requested := increases({}, template.spec_sizes)):
        first = requested[0]
        cuts = with_values(cuts, [first._replace(after=min(first.after, STEP[first.resource]))])
    return {name: size for name, size in cuts.items() if size != Size()} if admits(rules, template, born) else {}


def _as_held(name: str, template: Size, entry: DaemonReport, limited: Collection[Resource]) -> Size:
    """While a resize is under way, the lower request and the higher limit count. A limit also allows for a start."""
    asked, ran = entry.requested.get(name, template), entry.applied.get(name)
    limits = dict(template.limits)
    for resource in limits.keys() & set(limited):
        if ran and ran.limits.get(resource):
            needed = (each.get(resource, 0) for each in (ran.limits, asked.limits, entry.start.get(name, {})))
            limits[resource] = min(limits[resource], max(needed))
    ceilings = asked.requests, (ran or asked).requests, limits
    requests = {r: min(most, *(each.get(r, most) for each in ceilings)) for r, most in template.requests.items()}
    return Size(requests, limits)


def _below(amounts: Amounts, template: Amounts) -> Amounts:
    return {resource: amount for resource, amount in amounts.items() if amount < template.get(resource, 0)}


def _positive(limits: Amounts) -> Amounts:
    """A limit of zero is none."""
    return {resource: limit for resource, limit in limits.items() if limit}
