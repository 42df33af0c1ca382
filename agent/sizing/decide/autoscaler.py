"""What a node autoscaler needs of a running pod.

The pod that it samples stays at the fleet's reference size, unless it needs more. And since an autoscaler reserves
nothing, no daemon grows while the pods that a node was bought for are still landing.
"""

from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.size import Sizes
from agent.sizing.recommend import MIN_REQUEST, Advice, request_floor, standing_request
from agent.sizing.reserve import with_reserves
from agent.sizing.situation import Situation

NEWCOMER_SECONDS = 30
"""Karpenter samples the newest pod, and the coordinator needs this long to say whether a new one still is."""


def reference_requests(policy: Policy, template: Sizes) -> dict[str, Amounts]:
    learned = with_reserves(policy.fleet.reference, policy, template, {}) if policy.learned_reference else {}
    return {name: size.requests | learned.get(name, {}) for name, size in template.items()}


def held_requests(policy: Policy, template: Sizes) -> dict[str, Amounts]:
    """What the template does not request is held at the least that a pod can be given."""
    return {name: MIN_REQUEST | reference for name, reference in reference_requests(policy, template).items()}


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
    """`wanted`, with its requests held. Limits follow the node, and the pod's own need comes before the sample."""
    pod = situation.pod
    if is_sampled(situation, policy):
        goals = held_requests(policy, situation.template)
    elif _may_be_sampled(situation, policy):
        goals = {name: size.requests for name, size in current.items()}
    else:
        return wanted
    may_shrink = pod.ready and not situation.node_short_of_memory and policy.fleet.shrink_stop is None
    held = dict(wanted)
    for container in pod.sized_containers:
        name = container.name
        for resource, reference in goals.get(name, {}).items():
            shortage, _ = request_floor(situation, container, resource)
            # Consolidation trusts requests, and would move the pods of an understated node to one that is too small.
            # A rule's guess is not enough, since every purchase would follow it.
            estimate = situation.estimate(name, resource)
            standing = standing_request(situation, name, resource).amount
            needs_more = shortage or max(standing, estimate.target if estimate else 0) > reference
            goal = max(reference, wanted[name].requests.get(resource, 0) if needs_more else 0)
            if not may_shrink or advice[name][resource].withheld in (Reason.UNHEALTHY, Reason.SHRINKING_STOPPED):
                goal = max(goal, current[name].requests.get(resource, 0))
            held[name] = held[name].replacing(resource, goal, None)
    return held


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
_POOL_LABEL, _INITIALIZED_LABEL = "karpenter.sh/nodepool", "karpenter.sh/initialized"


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
    return _POOL_LABEL in node.labels and _INITIALIZED_LABEL not in node.labels


def _is_short(situation: Situation, name: str, resource: Resource) -> bool:
    """Says whether a container lacks what it uses, or what a person asked for, and not only headroom."""
    short_at = situation.record.containers[name].short_at.get(resource)
    lately = short_at is not None and situation.now - short_at < situation.settings.warmup
    least = situation.container_policy(name).min_allowed.get(resource, 0)
    asked = max(least, standing_request(situation, name, resource).amount)
    return lately or asked > situation.pod.sizes_in_force[name].requests.get(resource, 0)
