"""The wish for a DaemonSet's first pod on a node, of which no agent can know anything yet."""

from collections.abc import Mapping
from math import inf

from agent.fleet.autoscaler import affordable
from agent.fleet.birth.site import Site, first_share
from agent.fleet.birth.stages.request_bounds import capped, within_policy
from agent.fleet.birth.wish import Source, Wish
from agent.fleet.samples import Requests, requests_in
from agent.fleet.state import Fleet
from agent.model.node import Node
from agent.model.pod import Pod, QoS, Workload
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
from agent.sizing.advice.recommend import MIN_REQUEST
from agent.sizing.autoscaler.landing import NEW_NODE_SECONDS
from agent.sizing.autoscaler.reference import reference_requests
from agent.sizing.constraints.room import CRITICAL_MARGIN
from agent.sizing.pin import pinned_sizes
from agent.sizing.start.sizes import boosted, boosts_for


def is_new(node: Node, now: float) -> bool:
    return now - node.created_at < NEW_NODE_SECONDS


def is_bought(node: Node, policy: Policy, now: float) -> bool:
    """The pods that the autoscaler planned for this node may still be on their way."""
    return policy.fleet.autoscaler != Autoscaler.NONE and is_new(node, now)


def first_wish(pod: Pod, workload: Workload, policy: Policy, site: Site, fleet: Fleet, now: float) -> Wish:
    """Without sizes, it wants the template's."""
    node, template = site.node, pod.spec_sizes
    awaited = {
        other: daemon_set
        for other, daemon_set in fleet.daemon_sets_for(node)
        if other != workload and other not in site.present
    }
    pods = site.pods + len(awaited) + 1
    predicted = _predicted(policy, template, node, pods)
    requests = _first_requests(policy, template, node, pods, now)
    if pod.qos() == QoS.BEST_EFFORT:
        requests = {name: MIN_REQUEST | amounts for name, amounts in requests.items()}
    ruled = any(policy.rule_for(name, resource) for name in template for resource in RESOURCES)
    source = Source.RULE if ruled else Source.BEST_EFFORT
    caps: Requests = {}
    if pin := fleet.directive(workload, node.name).pin:
        source = Source.PIN
    if is_bought(node, policy, now):
        source, caps = Source.AUTOSCALER, _planned_for(pod, workload, policy, node, predicted, fleet)
    elif not (pin or any(requests.values())):
        if not boosts_for(pod, policy, node):
            return Wish(source, {}, template, {})
        source = Source.BOOST

    wanted = {name: Size(requests[name], _limits(size, predicted[name])) for name, size in template.items()}
    wanted = pinned_sizes(wanted, pin, pod) if pin else wanted
    growths = [total([_growth(requests, template, capped(policy, caps)), _boost(pod, policy, node)])]
    for other, daemon_set in awaited.items():
        if isinstance(theirs := fleet.policy_on(other, node), Policy):
            sizes = daemon_set.template
            growth = _growth(_first_requests(theirs, sizes, node, pods, now), sizes, theirs)
            growths.append(total([growth, _boost(daemon_set.pod, theirs, node)]))
    reserved = [pod.requests(), *(daemon_set.requests for daemon_set in awaited.values())]
    if pod.critical:
        reserved.append({resource: int(amount * CRITICAL_MARGIN) for resource, amount in node.allocatable.items()})
    room, for_limits = (
        total([pod.requests(), first_share(excess(free, total(reserved)), growths)])
        for free in (site.for_daemons(fleet.max_daemon_share), site.free)
    )
    if not policy.allow_displacement:
        wanted = with_limits_in(for_limits[MEMORY] - pod.requests(wanted)[MEMORY], wanted, template)
    return Wish(source, wanted, template, room, fleet.quota(pod), caps)


def ruled_requests(rules: Mapping[Resource, SizeRule | None], shape: NodeShape) -> Amounts:
    """What one container's rules call for on such a node."""
    predicted = {resource: rule.predict(shape) for resource, rule in rules.items() if rule}
    return {r: max(round_up(amount, STEP[r]), MIN_REQUEST[r]) for r, amount in predicted.items() if amount}


def _predicted(policy: Policy, template: Sizes, node: Node, pods: int) -> Requests:
    """A node whose kubelet has not reported yet has no shape to go by."""
    shape = NodeShape.of(node, pods, policy.group_label)
    predicted: Requests = {}
    for name, size in template.items():
        ruled = ruled_requests({r: policy.rule_for(name, r) for r in RESOURCES}, shape) if shape.cores else {}
        predicted[name] = _unless_shrinking_is_stopped(ruled, size, policy)
    return predicted


def _first_requests(policy: Policy, template: Sizes, node: Node, pods: int, now: float) -> Requests:
    """On a bought node the pod may be the next sample, so it aims for the reference."""
    requests = _predicted(policy, template, node, pods)
    if is_bought(node, policy, now):
        for name, reference in reference_requests(policy, template).items():
            requests[name] |= _unless_shrinking_is_stopped(reference, template[name], policy)
    return requests


def _unless_shrinking_is_stopped(requests: Amounts, template: Size, policy: Policy) -> Amounts:
    floors = template.requests if policy.fleet.shrink_stop else {}
    return {resource: max(amount, floors.get(resource, 0)) for resource, amount in requests.items()}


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


def _planned_for(
    pod: Pod, workload: Workload, policy: Policy, node: Node, predicted: Requests, fleet: Fleet
) -> Requests:
    """What the autoscaler set aside. A request cannot be removed, and a pod needs a millicore ever to be resized."""
    template = pod.spec_sizes
    set_aside = affordable(workload, template, policy, node, fleet)
    caps = {
        name: {r: set_aside[name][r] or min(size.requests.get(r, 0), MIN_REQUEST[r]) for r in RESOURCES}
        for name, size in template.items()
    }
    if pod.qos() == QoS.BEST_EFFORT and not any(any(amounts.values()) for amounts in caps.values()):
        caps[next(iter(caps))][CPU] = MIN_REQUEST[CPU]
    for name, floors in _floors(pod, policy, predicted).items():
        caps[name] = {resource: max(cap, floors.get(resource, 0)) for resource, cap in caps[name].items()}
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


def _boost(pod: Pod, policy: Policy, node: Node) -> Amounts:
    boosts = boosts_for(pod, policy, node)
    return excess(pod.requests(boosted(pod.spec_sizes, boosts)), pod.requests()) if boosts else {}


def _growth(requests: Requests, template: Sizes, policy: Policy) -> Amounts:
    every = {name: total([amounts]) | requests[name] for name, amounts in requests_in(template).items()}
    return total(excess(amounts, template[name].requests) for name, amounts in within_policy(every, policy).items())
