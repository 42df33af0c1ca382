"""Keeps a pod that daemonfit has grown from stalling a `maxSurge` rollout."""

from agent.fleet.autoscaler.sample_log import Requests
from agent.fleet.birth.bounded import fit_birth
from agent.fleet.birth.request_bounds import capped
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES, STEP, round_down
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.sizing.constraints import limit_range


def beside_old_pod(
    pod: Pod, sizes: Sizes, entry: DaemonReport, policy: Policy, rules: tuple[LimitRule, ...], quota: Size
) -> Sizes:
    """Where the old pod's growth took the room, the new one starts in what is left, and grows once that pod is gone."""
    needs, before = pod.requests(sizes), pod.requests(entry.template)
    short = [r for r in RESOURCES if entry.held.get(r, 0) > before[r] and needs[r] > entry.spare.get(r, 0)]
    # A Guaranteed pod's limits would be squeezed as well.
    if not short or not policy.mode.resizes or pod.qos() == QoS.GUARANTEED:
        return sizes
    most: Requests = {
        name: {
            r: round_down(size.requests[r] * entry.spare.get(r, 0) / needs[r], STEP[r])
            for r in short
            if r in size.requests and r in policy.for_container(name).controlled
        }
        for name, size in sizes.items()
    }
    some = {name: {r: max(amount, STEP[r]) for r, amount in amounts.items()} for name, amounts in most.items()}
    squeezed = fit_birth(pod, sizes, capped(policy, some), rules, needs, quota).sizes
    # On a node with nothing left, the scheduler passes only a request of zero.
    bare = {
        name: Size(size.requests | {r: 0 for r, amount in most[name].items() if not amount}, size.limits)
        for name, size in squeezed.items()
    }
    return bare if pod.qos(bare) == pod.qos(squeezed) and limit_range.admits(rules, pod, bare) else squeezed
