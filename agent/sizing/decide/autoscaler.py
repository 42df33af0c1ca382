"""What a node autoscaler needs of a running pod.

A pod that it may sample stays at the reference size, unless it needs more. Karpenter samples the newest pod, and
Cluster Autoscaler any pod of a node group. And since neither reserves anything, no daemon grows while the pods that a
node was bought for are still landing.
"""

from agent.model.node import INITIALIZED_LABEL, Node
from agent.model.pod import Container
from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import MEMORY, MI, RESOURCES, Amounts, Resource, larger, round_up
from agent.model.reason import Reason
from agent.model.size import Size, Sizes
from agent.sizing.fit import within_policy
from agent.sizing.recommend import MIN_REQUEST, Advice, standing_request, why_not_shrink
from agent.sizing.situation import Situation

NEWCOMER_SECONDS = 30
"""Karpenter samples the newest pod, and the coordinator needs this long to say whether a new one still is."""
SAMPLE_BOUND = 3
"""Every purchase follows the sample, so one node's need takes it to no more than this many references."""


def reference_requests(policy: Policy, template: Sizes, node: Node | None = None) -> dict[str, Amounts]:
    """Returns what the autoscaler is to plan a node with. Under Cluster Autoscaler that depends on its group."""
    learned = policy.fleet.reference if policy.learned_reference else {}
    if policy.fleet.autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
        group = policy.fleet.groups.get(node.group, {}) if node else {}
        most = sample_bounds(policy, template)
        learned = {
            name: {r: min(amount, most[name].get(r, amount)) for r, amount in group[name].items()}
            for name in group.keys() & template.keys()
        }
    return {name: size.requests | learned.get(name, {}) for name, size in template.items()}


def held_requests(policy: Policy, template: Sizes, node: Node) -> dict[str, Amounts]:
    """What the template does not request is held at the least that a pod can be given."""
    return {name: MIN_REQUEST | reference for name, reference in reference_requests(policy, template, node).items()}


def sample_bounds(policy: Policy, template: Sizes) -> dict[str, Amounts]:
    """Returns the most that a sample may request. What most nodes need is not one node's excess."""
    bounds: dict[str, Amounts] = {}
    for name, stated in within_policy({n: MIN_REQUEST | s.requests for n, s in template.items()}, policy).items():
        usual = policy.fleet.reference.get(name, {})
        bounds[name] = {r: SAMPLE_BOUND * max(amount, usual.get(r, 0)) for r, amount in stated.items()}
    return bounds


def is_sampled(situation: Situation, policy: Policy) -> bool:
    return situation.sampled and policy.fleet.autoscaler != Autoscaler.NONE


def _may_be_sampled(situation: Situation, policy: Policy) -> bool:
    """The coordinator has not had the time to say."""
    now, autoscaler = situation.now, policy.fleet.autoscaler
    if autoscaler == Autoscaler.KARPENTER and abs(now - situation.pod.created_at) < NEWCOMER_SECONDS:
        return True
    new_policy = abs(now - policy.created_at) < min(NEWCOMER_SECONDS, 3 * situation.settings.cooldown)
    return new_policy and (autoscaler != Autoscaler.NONE or not policy.has_status)


def held_for_autoscaler(
    situation: Situation, policy: Policy, advice: dict[str, dict[Resource, Advice]], current: Sizes, wanted: Sizes
) -> Sizes:
    """`wanted`, with its requests held. Limits follow the node, and the pod's own need comes before the reference."""
    autoscaler, sampled = policy.fleet.autoscaler, is_sampled(situation, policy)
    if sampled or autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
        goals = held_requests(policy, situation.template, situation.node)
    elif _may_be_sampled(situation, policy):
        goals = {name: size.requests for name, size in current.items()}
    else:
        return wanted
    bounds = _bounds(situation, policy, goals)
    held = dict(wanted)
    for container in situation.pod.sized_containers:
        name = container.name
        for resource, reference in goals.get(name, {}).items():
            if resource in situation.room.asked_back and not sampled:
                continue
            one, request = advice[name][resource], current[name].requests.get(resource, 0)
            # Consolidation trusts requests, and would move the pods of an understated node to one that is too small.
            needs_more = _needs_more(situation, name, resource, one, reference)
            goal = max(reference, wanted[name].requests.get(resource, 0) if needs_more else 0)
            if most := bounds.get(name, {}).get(resource):
                least = _least_as_a_sample(situation, name, resource, one)
                most = max(most, least)
                planned = situation.planned.get(name, {}).get(resource, most)
                kept = max(min(request, max(reference, least)), standing_request(situation, name, resource).amount)
                goal = min(goal, max(min(planned, most), kept))
            if not _may_shrink(situation, policy, container, resource):
                goal = max(goal, request)
            held[name] = held[name].replacing(resource, goal, None)
    return held


def _bounds(situation: Situation, policy: Policy, goals: dict[str, Amounts]) -> dict[str, Amounts]:
    """Cluster Autoscaler soon samples a pod that stands out, and then buys a spare node. So a group rises together."""
    if policy.fleet.autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
        bounds = {name: larger(goal, situation.template[name].requests) for name, goal in goals.items()}
        if situation.node.group in policy.fleet.groups:
            return bounds
        # The group may yet turn out to need what this pod has.
        own = situation.pod.spec_sizes
        return {name: larger(most, own.get(name, Size()).requests) for name, most in bounds.items()}
    return sample_bounds(policy, situation.template) if is_sampled(situation, policy) else {}


def _needs_more(situation: Situation, name: str, resource: Resource, advice: Advice, reference: int) -> bool:
    """A rule's guess is not enough, since purchases would follow it."""
    estimate = situation.estimate(name, resource)
    own = (estimate.target if estimate else 0) if advice.rule == "node-rule" else advice.target or 0
    return max(own, standing_request(situation, name, resource).amount) > reference


def _least_as_a_sample(situation: Situation, name: str, resource: Resource, advice: Advice) -> int:
    """No bound leaves more memory in use and unrequested than the template could."""
    template = situation.template.get(name, Size())
    if resource == MEMORY and (limit := template.limits.get(MEMORY)):
        unrequested = limit - template.requests.get(MEMORY, 0)
        return round_up((advice.target or 0) - unrequested, MI)
    return 0


def _may_shrink(situation: Situation, policy: Policy, container: Container, resource: Resource) -> bool:
    """The reference rests on the fleet's evidence, as a birth does, so a pod's own warm-up is not waited for."""
    why_not = why_not_shrink(situation, container, resource)
    if situation.node_short_of_memory or why_not in (Reason.UNHEALTHY, Reason.SHRINKING_STOPPED):
        return False
    return why_not in (None, Reason.WARMING_UP) or is_sampled(situation, policy)


NEW_NODE_SECONDS = 15 * 60
"""The longest that those pods are waited for."""
LEAST_QUIET_SECONDS = 30
START_UP_TAINTS = frozenset(
    {
        "node.kubernetes.io/not-ready",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "karpenter.sh/unregistered",
        "node.cilium.io/agent-not-ready",
        "ebs.csi.aws.com/agent-not-ready",
        "efs.csi.aws.com/agent-not-ready",
    }
)
START_UP_PREFIXES = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_POOL_LABEL = "karpenter.sh/nodepool"


def is_landing(situation: Situation, policy: Policy) -> bool:
    """Pods are on their way to a new node, or arriving on an older one as they do from a consolidation."""
    if awaits_first_pods(situation, policy):
        return True
    return policy.fleet.autoscaler != Autoscaler.NONE and not situation.room.quiet and _can_wait(situation)


def awaits_first_pods(situation: Situation, policy: Policy) -> bool:
    """The node is new, and still closed to applications or filling up with them."""
    if policy.fleet.autoscaler == Autoscaler.NONE or situation.now - situation.node.created_at >= NEW_NODE_SECONDS:
        return False
    return _is_closed(situation) or situation.quiet_seconds < max(situation.settings.cooldown, LEAST_QUIET_SECONDS)


def _can_wait(situation: Situation) -> bool:
    """Pods may never stop arriving on an older node, so only headroom waits for them."""
    if situation.sampled or situation.node_short_of_memory:
        return False
    return not any(_is_short(situation, each.name, r) for each in situation.pod.sized_containers for r in RESOURCES)


def _is_closed(situation: Situation) -> bool:
    """Any taint may be a start-up taint until an application has passed it."""
    node = situation.node
    if any(situation.empty or key in START_UP_TAINTS or key.startswith(START_UP_PREFIXES) for key in node.taints):
        return True
    return _POOL_LABEL in node.labels and INITIALIZED_LABEL not in node.labels


def _is_short(situation: Situation, name: str, resource: Resource) -> bool:
    """Says whether a container lacks what it uses, or what a person asked for, and not only headroom."""
    short_at = situation.record.containers[name].short_at.get(resource)
    lately = short_at is not None and situation.now - short_at < situation.settings.warmup
    least = situation.container_policy(name).min_allowed.get(resource, 0)
    asked = max(least, standing_request(situation, name, resource).amount)
    return lately or asked > situation.pod.sizes_in_force[name].requests.get(resource, 0)
