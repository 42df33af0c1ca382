"""Keeps a pod that daemonfit has grown from stalling a `maxSurge` rollout."""

from agent.fleet.birth.stages.squeeze import squeezed
from agent.model.namespace import LimitRule
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes


def beside_old_pod(
    pod: Pod, sizes: Sizes, entry: DaemonReport, policy: Policy, rules: tuple[LimitRule, ...], quota: Size
) -> Sizes:
    """Where the old pod's growth took the room, the new one starts in what is left, and grows once that pod is gone."""
    needs, before = pod.requests(sizes), pod.requests(entry.template)
    short = [r for r in RESOURCES if entry.held.get(r, 0) > before[r] and needs[r] > entry.spare.get(r, 0)]
    if not policy.mode.resizes:
        return sizes
    return squeezed(pod, sizes, {r: entry.spare.get(r, 0) for r in short}, policy, rules, quota)
