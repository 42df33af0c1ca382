"""Keeps the replacement of a shrunk daemon within its node, where others have taken the room that it gave up."""

from agent.fleet.birth.stages.bounded import fit_birth
from agent.fleet.birth.stages.request_bounds import capped
from agent.fleet.birth.stages.squeeze import squeezed
from agent.fleet.birth.wish import Wish
from agent.fleet.samples import Requests
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import STEP, Resource, round_down
from agent.model.size import Sizes
from agent.sizing.advice.recommend import MIN_REQUEST


def admissible(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    """Takes back what an edit added to the wish, which covers the pod's use. A new container is cut last.

    Where others have taken even the last pod's room, a request below its use is still better than no daemon.
    """
    sizes = _without_edits(pod, sizes, wish, policy, rules)
    needs = pod.requests(sizes)
    room = {resource: left.assured for resource, left in wish.left.items() if needs[resource] > left.at_best}
    return squeezed(pod, sizes, room, _allowing(policy, dict.fromkeys(sizes, room)), rules, wish.quota)


def _without_edits(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    needs = pod.requests(sizes)
    in_order = sorted(sizes.items(), key=lambda each: each[0] in wish.sizes)[::-1]
    most: Requests = {}
    for resource, left in wish.left.items():
        over = needs[resource] - left.assured if needs[resource] > left.at_best else 0
        for name, size in in_order:
            asked, least = size.requests.get(resource, 0), _least(pod, name, resource, wish)
            if over > 0 and least is not None and asked > least:
                cut = most.setdefault(name, {})[resource] = max(round_down(asked - over, STEP[resource]), least)
                over -= asked - cut
    return (
        fit_birth(pod, sizes, capped(_allowing(policy, most), most), rules, needs, wish.quota).sizes if most else sizes
    )


def _least(pod: Pod, name: str, resource: Resource, wish: Wish) -> int | None:
    if name in wish.sizes:
        return wish.sizes[name].requests.get(resource)
    renamed = sum(size.requests.get(resource, 0) for old, size in wish.sizes.items() if old not in pod.spec_sizes)
    # Of any other container nothing is known, and a Guaranteed pod's limit would be cut with its request.
    return MIN_REQUEST[resource] if pod.qos() != QoS.GUARANTEED else renamed or None


def _allowing(policy: Policy, cuts: Requests) -> Policy:
    """The policy may have been narrowed since it let the last pod shrink."""
    controlled = {name: {*amounts, *policy.for_container(name).controlled} for name, amounts in cuts.items()}
    limits = {"controls_limits": True, "allow_limits_below_template": True}
    return policy.changed({name: limits | {"controlled": tuple(sorted(each))} for name, each in controlled.items()})
