"""The size and the room of a DaemonSet's first pod on a node, of which no agent can know anything yet."""

from collections.abc import Iterator, Mapping
from math import inf

from agent.fleet.autoscaler import affordable
from agent.fleet.birth.site import Site, first_share
from agent.fleet.samples import Requests, requests_in
from agent.fleet.state import Fleet
from agent.model.node import Node
from agent.model.pod import Pod, QoS
from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import (
    CPU,
    MEMORY,
    MI,
    RESOURCES,
    STEP,
    Amounts,
    Resource,
    excess,
    round_down,
    round_up,
    total,
)
from agent.model.rule import NodeShape, SizeRule
from agent.model.size import Size, Sizes
from agent.sizing.decide.autoscaler import NEW_NODE_SECONDS, reference_requests
from agent.sizing.decide.orders import at_stated
from agent.sizing.fit import capped, within_policy
from agent.sizing.recommend import MIN_REQUEST
from agent.sizing.reserve import with_reserves
from agent.sizing.room import CRITICAL_MARGIN
from agent.sizing.start import boosted, boosts_for
from agent.sizing.state.template import authored_requests
from agent.sizing.weight import least_weight


def is_new(node: Node, now: float) -> bool:
    return now - node.created_at < NEW_NODE_SECONDS


def is_bought(node: Node, policy: Policy, now: float) -> bool:
    """The pods that the autoscaler planned for this node may still be on their way."""
    return policy.fleet.autoscaler != Autoscaler.NONE and is_new(node, now)


class FirstPod:
    """Daemons are born together on a new node, so each is sized with those that are still to come in mind."""

    def __init__(self, pod: Pod, policy: Policy, site: Site, fleet: Fleet, now: float) -> None:
        self.pod, self.fleet = pod, fleet
        self._policy, self._site, self._now = policy, site, now
        self._awaited = {
            other: daemon_set
            for other, daemon_set in fleet.daemon_sets_for(site.node)
            if other != pod.workload and other not in site.present
        }
        self._pods = site.pods + len(self._awaited) + 1
        self._predicted = _predicted(policy, pod, site.node, self._pods, fleet)

    def requests(self) -> Requests:
        """Returns the requests that a rule or an autoscaler's reference calls for. Others stay the template's."""
        requests = _first_requests(self._policy, self.pod, self._site.node, self._pods, self.fleet, self._now)
        least = MIN_REQUEST if self.pod.qos() == QoS.BEST_EFFORT else {}
        return {name: least | amounts for name, amounts in requests.items()}

    def sizes_and_room(self, caps: Requests) -> tuple[Sizes, Amounts]:
        """Returns the wanted sizes, and the most that the pod may request as its share of the free room."""
        pod, policy, site, template = self.pod, self._policy, self._site, self.pod.spec_sizes
        requests = self.requests()
        wanted = {name: Size(requests[name], _limits(size, self._predicted[name])) for name, size in template.items()}
        if pin := self.fleet.directive(pod.workload, site.node.name).pin:
            wanted = at_stated(wanted, pin.sizes, pod)
        own = total([_growth(requests, template, capped(policy, caps)), _boost(pod, policy, site.node)])
        growths = [own, *self._growths_of_others()]
        reserved = [pod.requests(), *(daemon_set.requests for daemon_set in self._awaited.values())]
        if pod.critical:
            reserved.append({r: int(amount * CRITICAL_MARGIN) for r, amount in site.node.allocatable.items()})
        room, for_limits = (
            total([pod.requests(), first_share(excess(free, total(reserved)), growths)])
            for free in (site.for_daemons(self.fleet.max_daemon_share), site.free)
        )
        if not policy.allow_displacement:
            wanted = with_limits_in(for_limits[MEMORY] - pod.requests(wanted)[MEMORY], wanted, template)
        return wanted, room

    def planned_for(self) -> Requests:
        """Returns what the autoscaler set aside for the pod when it bought the node."""
        pod, template = self.pod, self.pod.spec_sizes
        assert pod.workload is not None
        set_aside = affordable(pod.workload, template, self._policy, self._site.node, self.fleet, self._now)
        # A request cannot be removed, and a pod needs a millicore ever to be resized.
        caps = {
            name: {r: set_aside[name][r] or min(size.requests.get(r, 0), MIN_REQUEST[r]) for r in RESOURCES}
            for name, size in template.items()
        }
        if pod.qos() == QoS.BEST_EFFORT and not any(any(amounts.values()) for amounts in caps.values()):
            caps[next(iter(caps))][CPU] = MIN_REQUEST[CPU]
        for name, floors in self._floors().items():
            caps[name] = {resource: max(cap, floors.get(resource, 0)) for resource, cap in caps[name].items()}
        return caps

    def _floors(self) -> Requests:
        """Where a low start would last for good, or would cut limits too, it is worse than a node that is too small."""
        template = requests_in(self.pod.spec_sizes)
        if not self._policy.mode.resizes:
            return within_policy({name: total([amounts]) for name, amounts in template.items()}, self._policy)
        floors: Requests = {name: {} for name in template}
        for name, amounts in template.items():
            if self.pod.qos() == QoS.GUARANTEED:
                floors[name] = {r: min(amount, self._predicted[name].get(r, amount)) for r, amount in amounts.items()}
            if self.pod.heap_follows_request(name):
                floors[name][MEMORY] = amounts.get(MEMORY, 0)
        return floors

    def _growths_of_others(self) -> Iterator[Amounts]:
        node = self._site.node
        for other, daemon_set in self._awaited.items():
            if isinstance(theirs := self.fleet.policy_on(other, node), Policy):
                requests = _first_requests(theirs, daemon_set.pod, node, self._pods, self.fleet, self._now)
                yield total([_growth(requests, daemon_set.template, theirs), _boost(daemon_set.pod, theirs, node)])


def ruled_requests(
    rules: Mapping[Resource, SizeRule | None], shape: NodeShape, template: Amounts | None = None
) -> Amounts:
    """Returns what one container's rules call for on such a node. Beyond their reach, that is at least `template`."""
    requests: Amounts = {}
    for resource, rule in rules.items():
        if rule and (amount := rule.predict(shape)):
            least = (template or {}).get(resource, 0) if rule.is_outgrown_by(shape) else 0
            requests[resource] = max(round_up(amount, STEP[resource]), MIN_REQUEST[resource], least)
    return requests


def _predicted(policy: Policy, pod: Pod, node: Node, pods: int, fleet: Fleet) -> Requests:
    """Returns the rules' needs with their reserve. A node whose kubelet has not reported yet has no shape to go by."""
    shape, template = NodeShape.of(node, pods, policy.group_label), pod.spec_sizes
    rules = {name: {r: policy.rule_for(name, r) for r in RESOURCES if shape.cores} for name in template}
    needs = {name: ruled_requests(each, shape, template[name].requests) for name, each in rules.items()}
    return _with_floors(with_reserves(needs, policy, template, authored_requests(pod)), policy, pod, node, fleet)


def _first_requests(policy: Policy, pod: Pod, node: Node, pods: int, fleet: Fleet, now: float) -> Requests:
    """On a bought node the pod may be the next sample, so it aims for the reference."""
    requests = _predicted(policy, pod, node, pods, fleet)
    if is_bought(node, policy, now):
        references = _with_floors(reference_requests(policy, pod.spec_sizes, node), policy, pod, node, fleet)
        return {name: amounts | references[name] for name, amounts in requests.items()}
    return requests


def _with_floors(requests: Requests, policy: Policy, pod: Pod, node: Node, fleet: Fleet) -> Requests:
    """Raises predicted requests to what the agent would keep for a running pod, if that turns out to have work.

    The floors that follow from the policy and the template alone come later, with the fit that both go through.
    """
    report, template, authored = fleet.report_of(node.name), requests_in(pod.spec_sizes), authored_requests(pod)
    tight = CPU in policy.fleet.tight or bool(report and any(CPU in each.tight for each in report.spec.daemons))
    reserve = report.spec.node.reserve if report else None
    # The node's reserve has to cover this pod's return to its template too.
    spare = reserve.kept.get(MEMORY, 0) if reserve and reserve.applications_use_memory else inf
    raised: Requests = {}
    for name, amounts in requests.items():
        own, stated = policy.for_container(name), total([template[name]])
        floors = {
            CPU: least_weight(own, stated[CPU], authored.get(name, {}).get(CPU, 0), tight=tight),
            MEMORY: int(max(stated[MEMORY] - max(spare, 0), 0)) if own.reserve_percent else 0,
        }
        floors = stated if policy.fleet.shrink_stop else floors
        raised[name] = {resource: max(amount, floors[resource]) for resource, amount in amounts.items()}
        spare -= max(stated[MEMORY] - raised[name].get(MEMORY, stated[MEMORY]), 0)
    return raised


def _limits(template: Size, predicted: Amounts) -> Amounts:
    return {
        resource: round_up(limit * predicted[resource] / template.requests[resource], STEP[resource])
        for resource, limit in template.limits.items()
        if resource in predicted and template.requests.get(resource)
    }


def with_limits_in(spare: int, wanted: Sizes, template: Sizes) -> Sizes:
    """A memory limit above the template's draws on the same room as a request, as it does in a rescue."""
    raised = [
        name for name, size in wanted.items() if size.limits.get(MEMORY, 0) > template[name].limits.get(MEMORY, inf)
    ]
    sizes = dict(wanted)
    for name in raised:
        size = wanted[name]
        most = max(
            round_down(template[name].overlaid(size).requests.get(MEMORY, 0) + spare / len(raised), MI),
            template[name].limits[MEMORY],
        )
        sizes[name] = size.replacing(MEMORY, None, min(size.limits[MEMORY], most))
    return sizes


def _boost(pod: Pod, policy: Policy, node: Node) -> Amounts:
    boosts = boosts_for(pod, policy, node)
    return excess(pod.requests(boosted(pod.spec_sizes, boosts)), pod.requests()) if boosts else {}


def _growth(requests: Requests, template: Sizes, policy: Policy) -> Amounts:
    every = {name: total([amounts]) | requests[name] for name, amounts in requests_in(template).items()}
    return total(excess(amounts, template[name].requests) for name, amounts in within_policy(every, policy).items())
