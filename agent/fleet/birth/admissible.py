"""Keeps the replacement of a shrunk daemon within its node, where others have taken the room that it gave up."""

from agent.fleet.autoscaler.sample_log import Requests
from agent.fleet.birth.bounded import fit_birth
from agent.fleet.birth.request_bounds import capped
from agent.fleet.birth.wish import Wish
from agent.model.namespace import LimitRule
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import STEP, round_down
from agent.model.size import Size, Sizes
from agent.sizing.recommend import MIN_REQUEST


def admissible(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    """Takes back what an edit added to the wish, which covers the pod's use. A new container is cut last."""
    needs = pod.requests(sizes)
    in_order = sorted(sizes.items(), key=lambda each: each[0] in wish.sizes)[::-1]
    most: Requests = {}
    for resource, left in wish.left.items():
        over = needs[resource] - left.assured if needs[resource] > left.at_best else 0
        for name, size in in_order:
            asked = size.requests.get(resource, 0)
            least = wish.sizes.get(name, Size(MIN_REQUEST)).requests.get(resource, asked)
            if over > 0 and asked > least and resource in policy.for_container(name).controlled:
                cut = most.setdefault(name, {})[resource] = max(round_down(asked - over, STEP[resource]), least)
                over -= asked - cut
    return fit_birth(pod, sizes, capped(policy, most), rules, needs, wish.quota).sizes if most else sizes
