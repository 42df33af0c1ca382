"""Requests below what a pod needs, so that it can start at all. Its limits stay, and it grows in place."""

from agent.fleet.birth.stages.bounded import fit_birth
from agent.fleet.birth.stages.request_bounds import capped
from agent.fleet.samples import Requests
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import STEP, Amounts, round_down
from agent.model.size import Size, Sizes
from agent.sizing.constraints import limit_range


def squeezed(pod: Pod, sizes: Sizes, room: Amounts, policy: Policy, rules: tuple[LimitRule, ...], quota: Size) -> Sizes:
    """`room` names the resources that are short."""
    # A Guaranteed pod's limits would be squeezed as well.
    if not room or pod.qos() == QoS.GUARANTEED:
        return sizes
    needs = pod.requests(sizes)
    most: Requests = {
        name: {
            r: round_down(size.requests[r] * room[r] / needs[r], STEP[r])
            for r in room
            if r in size.requests and r in policy.for_container(name).controlled
        }
        for name, size in sizes.items()
    }
    some = {name: {r: max(amount, STEP[r]) for r, amount in amounts.items()} for name, amounts in most.items()}
    fitted = fit_birth(pod, sizes, capped(policy, some), rules, needs, quota).sizes
    # On a node with nothing left, the scheduler passes only a request of zero.
    bare = {
        name: Size(size.requests | {r: 0 for r, amount in most[name].items() if not amount}, size.limits)
        for name, size in fitted.items()
    }
    return bare if pod.qos(bare) == pod.qos(fitted) and limit_range.admits(rules, pod, bare) else fitted
