"""What a shortage has shown a container to need, whatever was sampled."""

from agent.model.decision import Hold
from agent.model.pod import Container
from agent.model.policy import ContainerPolicy
from agent.model.quantity import CPU, HOUR, MI, WEEK, Resource, round_up
from agent.model.reason import Reason
from agent.sizing.situation import Situation
from agent.sizing.usage.history import STARVED_MARKUP

WAITING_RULE = "waiting"
"""A request that is raised under this rule waits for no cooldown."""
WEIGHT_RULE = "weight"
WEIGHT_SHARE = 0.5
"""Among busy neighbours, work takes less than twice as long with half the weight."""
USUAL_WEIGHT = 50
"""In millicores. More than this is kept only where room is likely to be taken."""


def bumped(killed_at: int, policy: ContainerPolicy) -> int:
    return round_up(max(killed_at * policy.oom_bump_up_ratio, killed_at + max(policy.oom_min_bump_up, MI)), MI)


def request_floor(situation: Situation, container: Container, resource: Resource) -> tuple[int, str]:
    """What a shortage has shown the request must be, whatever was sampled."""
    history, has_limit = situation.record.containers[container.name], container.spec.limits.get(resource)
    floors = [(0, "none")]
    if resource == CPU:
        floors.append(_weight(situation, container))
        if history.starvation and situation.now - history.starvation.time < HOUR:
            floors.append((round(history.starvation.amount * STARVED_MARKUP), "starved"))
        return max(floors)
    if history.kill and situation.now - history.kill.time < WEEK:
        killed_at = history.kill.amount
        floors.append(
            (killed_at if has_limit else bumped(killed_at, situation.container_policy(container.name)), "oom")
        )
    # Under pressure the kubelet first evicts pods whose working set, cache and all, is above their request.
    if history.last_memory and situation.node_short_of_memory and not situation.pod.critical:
        floors.append((history.last_memory.working_set, "eviction-rank"))
    return max(floors)


def why_unmeasurable(situation: Situation) -> Hold | None:
    """A pod whose cgroups do not show its use is left alone."""
    if any(history.sandboxed for history in situation.record.containers.values()):
        why = "its runtime, such as gVisor or Kata, hides its containers' use from their cgroups; size it by hand"
        return Hold(Reason.SANDBOXED, why)
    return None


def _weight(situation: Situation, container: Container) -> tuple[int, str]:
    """A request is also a share of busy cores. Room that is given up may be gone when that is needed again."""
    waits, now = situation.record.containers[container.name].waits, situation.now
    template = situation.template.get(container.name, container.spec).requests.get(CPU, 0)
    if template and waits.is_waiting(now, situation.settings):
        return template, WAITING_RULE
    if not (template and waits.has_work(now, situation.settings)):
        return 0, "none"
    share = int(template * WEIGHT_SHARE)
    return share if situation.is_tight(CPU) else min(share, USUAL_WEIGHT), WEIGHT_RULE
