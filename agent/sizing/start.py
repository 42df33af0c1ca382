"""What a new pod gets on top of its steady size, for its start alone."""

from collections.abc import Collection, Mapping

from agent.model.node import Node
from agent.model.pod import Pod, QoS, Role
from agent.model.policy import Boost, Policy
from agent.model.quantity import CPU, RESOURCES, Amounts
from agent.model.size import Size, Sizes


def able_to_start(pod: Pod, sizes: Sizes, template: Sizes, needs: Mapping[str, Amounts], policy: Policy) -> Sizes:
    """A limit of which `needs` says nothing goes back to the template's. Only a stated ceiling keeps one lower."""
    guaranteed, able = pod.qos(sizes) == QoS.GUARANTEED, dict(sizes)
    for name, size in sizes.items():
        own = policy.for_container(name)
        for resource, most in template.get(name, Size()).limits.items():
            most = min(most, own.max_limit.get(resource, most))
            most = min(most, own.max_allowed.get(resource, most)) if guaranteed else most
            if (needed := min(needs.get(name, {}).get(resource, most), most)) > size.limits.get(resource, needed):
                able[name] = able[name].replacing(resource, needed if guaranteed else None, needed)
    return able


def boosts_for(pod: Pod, policy: Policy, node: Node) -> dict[str, Boost]:
    """None is given that could not be taken back in place, without a restart."""
    if pod.pod_level or not node.resizes_in_place:
        return {}
    fit_for_one = (each for each in pod.containers if each.role != Role.INIT and CPU not in each.restarts_on)
    boosts = {each.name: policy.boost_for(each.name) for each in fit_for_one}
    return {name: boost for name, boost in boosts.items() if boost.applied_to(1) > 1}


def boosted(sizes: Sizes, boosts: Mapping[str, Boost]) -> Sizes:
    raised = dict(sizes)
    for name in boosts.keys() & sizes.keys():
        request, limit = sizes[name].requests.get(CPU, 0), sizes[name].limits.get(CPU)
        more = boosts[name].applied_to
        raised[name] = sizes[name].replacing(CPU, more(request) or None, more(limit) if limit else None)
    return raised


def without_boost(sizes: Sizes, unboosted: Sizes) -> Sizes:
    """A request that the boost added cannot be removed, so it falls to a millicore."""
    steady = dict(sizes)
    for name in unboosted.keys() & sizes.keys():
        request = unboosted[name].requests.get(CPU, 1) if CPU in sizes[name].requests else None
        steady[name] = sizes[name].replacing(CPU, request, unboosted[name].limits.get(CPU))
    return steady


def unbounded(policy: Policy, sizes: Sizes, names: Collection[str]) -> Policy:
    """Lets these containers have these sizes. A policy's bounds are on the steady size."""
    free = {"controlled": RESOURCES, "allow_limits_below_template": True, "min_allowed": {}, "max_allowed": {}}
    ceilings = {name: sizes[name].limits | policy.for_container(name).max_limit for name in names}
    return policy.changed({name: free | {"max_limit": ceiling} for name, ceiling in ceilings.items()})
