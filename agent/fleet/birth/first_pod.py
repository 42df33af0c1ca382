"""The size of a DaemonSet's first pod on a node, of which no agent can know anything yet."""

from collections.abc import Sequence

from msgspec import Struct

from agent.fleet.autoscaler.sample_log import NEW_NODE_SECONDS, Requests, pool_of, requests_in
from agent.fleet.birth.bounded import birth_sizes
from agent.fleet.birth.request_bounds import capped, within_policy
from agent.fleet.state import Fleet
from agent.model.node import Node
from agent.model.pod import Pod, QoS, Workload
from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import CPU, RESOURCES, STEP, Amounts, excess, round_up, total
from agent.model.report import NodeReport
from agent.model.rule import NodeShape
from agent.model.size import Size, Sizes
from agent.sizing.constraints.room import CRITICAL_MARGIN
from agent.sizing.recommend import MIN_REQUEST
from agent.sizing.reference import reference_requests


class Site(Struct, frozen=True):
    """What is known of the node."""

    node: Node
    free: Amounts
    pods: int
    present: frozenset[Workload | None]
    """The daemons that `free` and `pods` already count."""
    held_by_daemons: Amounts

    def for_daemons(self, share: float | None) -> Amounts:
        """The free room that the cap on the daemons' share leaves them."""
        if share is None:
            return self.free
        cap = {resource: int(amount * share) for resource, amount in self.node.allocatable.items()}
        return {r: min(left, self.free.get(r, 0)) for r, left in excess(cap, self.held_by_daemons).items()}

    @classmethod
    def reported(cls, node: Node, report: NodeReport) -> "Site":
        facts = report.spec.node
        free = {r: min(facts.free.get(r, 0), node.allocatable.get(r, 0)) for r in RESOURCES}
        present = frozenset(entry.workload for entry in report.spec.daemons)
        return cls(
            node, free, min(facts.running_pods, node.max_pods), present, total(e.held for e in report.spec.daemons)
        )

    @classmethod
    def listed(cls, node: Node, pods: Sequence[Pod] | None) -> "Site":
        """None stands for pods that could not be listed."""
        living = [pod for pod in pods or () if not pod.finished]
        free = excess(node.allocatable, total(pod.reserved() for pod in living)) if pods is not None else {}
        present = frozenset(pod.workload for pod in living if not pod.terminating)
        return cls(node, free, len(living), present, total(pod.reserved() for pod in living if pod.workload))


def is_new(node: Node, now: float) -> bool:
    return now - node.created_at < NEW_NODE_SECONDS


def is_bought(node: Node, policy: Policy, now: float) -> bool:
    """The pods that the autoscaler planned for this node may still be on their way."""
    return policy.fleet.autoscaler != Autoscaler.NONE and is_new(node, now)


def first_sizes(pod: Pod, workload: Workload, policy: Policy, site: Site, fleet: Fleet, now: float) -> Sizes:
    node, template = site.node, pod.spec_sizes
    awaited = {
        other: daemon_set
        for other, daemon_set in fleet.daemon_sets_for(node)
        if other != workload and other not in site.present
    }
    pods = site.pods + len(awaited) + 1
    predicted = _predicted(policy, template, node, pods)
    requests = _first_requests(policy, template, node, pods, now)
    best_effort = pod.qos() == QoS.BEST_EFFORT
    if best_effort:
        requests = {name: MIN_REQUEST | amounts for name, amounts in requests.items()}
    if is_bought(node, policy, now):
        set_aside = fleet.samples.set_aside(workload, pool_of(node, policy.fleet.autoscaler), node.created_at, template)
        caps = _as_caps(set_aside, template, best_effort)
        for name, floors in _floors(pod, policy, predicted).items():
            caps[name] = {resource: max(cap, floors.get(resource, 0)) for resource, cap in caps[name].items()}
        policy = capped(policy, caps)
    elif not any(requests.values()):
        return template

    wanted = {name: Size(requests[name], _limits(size, predicted[name])) for name, size in template.items()}
    growths = [_growth(requests, template, policy)]
    for other, daemon_set in awaited.items():
        if isinstance(theirs := fleet.policy_on(other, node), Policy):
            sizes = daemon_set.template
            growths.append(_growth(_first_requests(theirs, sizes, node, pods, now), sizes, theirs))
    reserved = [pod.requests(), *(daemon_set.requests for daemon_set in awaited.values())]
    if pod.critical:
        reserved.append({resource: int(amount * CRITICAL_MARGIN) for resource, amount in node.allocatable.items()})
    room = total([pod.requests(), _share(excess(site.for_daemons(fleet.max_daemon_share), total(reserved)), growths)])
    return birth_sizes(pod, wanted, template, policy, fleet.rules(pod.namespace), room, fleet.quota(pod))


def _predicted(policy: Policy, template: Sizes, node: Node, pods: int) -> Requests:
    """A node whose kubelet has not reported yet has no shape to go by."""
    shape = NodeShape.of(node, pods, policy.group_label)
    predicted: Requests = {name: {} for name in template}
    for name, size in template.items():
        for resource in RESOURCES:
            rule = policy.rule_for(name, resource)
            if rule and shape.cores and (amount := rule.predict(shape)) is not None:
                floor = size.requests.get(resource, 0) if policy.fleet.shrink_stop else 0
                predicted[name][resource] = max(round_up(amount, STEP[resource]), MIN_REQUEST[resource], floor)
    return predicted


def _first_requests(policy: Policy, template: Sizes, node: Node, pods: int, now: float) -> Requests:
    """On a bought node the pod may be the next sample, so it aims for the reference."""
    requests = _predicted(policy, template, node, pods)
    if is_bought(node, policy, now):
        for name, reference in reference_requests(policy, template).items():
            floors = template[name].requests if policy.fleet.shrink_stop else {}
            requests[name] |= {r: max(amount, floors.get(r, 0)) for r, amount in reference.items()}
    return requests


def _limits(template: Size, predicted: Amounts) -> Amounts:
    return {
        resource: round_up(limit * predicted[resource] / template.requests[resource], STEP[resource])
        for resource, limit in template.limits.items()
        if resource in predicted and template.requests.get(resource)
    }


def _as_caps(set_aside: Requests, template: Sizes, best_effort: bool) -> Requests:
    """A request cannot be removed, and a pod needs one, of a millicore, ever to be resized."""
    caps = {
        name: {r: set_aside[name][r] or min(size.requests.get(r, 0), MIN_REQUEST[r]) for r in RESOURCES}
        for name, size in template.items()
    }
    if best_effort and not any(any(amounts.values()) for amounts in caps.values()):
        caps[next(iter(caps))][CPU] = MIN_REQUEST[CPU]
    return caps


def _floors(pod: Pod, policy: Policy, predicted: Requests) -> Requests:
    """Where a low start would last for good, or would cut limits too, it is worse than a node that is too small."""
    template = requests_in(pod.spec_sizes)
    if not policy.mode.resizes:
        return within_policy({name: total([amounts]) for name, amounts in template.items()}, policy)
    if pod.qos() == QoS.GUARANTEED:
        return {
            name: {r: min(amount, predicted[name].get(r, amount)) for r, amount in amounts.items()}
            for name, amounts in template.items()
        }
    return {}


def _growth(requests: Requests, template: Sizes, policy: Policy) -> Amounts:
    every = {name: total([amounts]) | requests[name] for name, amounts in requests_in(template).items()}
    return total(excess(amounts, template[name].requests) for name, amounts in within_policy(every, policy).items())


def _share(surplus: Amounts, growths: list[Amounts]) -> Amounts:
    """The first one's part. Each replica of the coordinator arrives at the same parts without asking another."""
    together = total(growths)
    return {r: surplus[r] * growths[0][r] // together[r] if together[r] else surplus[r] for r in RESOURCES}
