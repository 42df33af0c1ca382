"""Keeps what a rescue gave in vain from the pod's successor and from the advice.

A rescue cannot know where a climb ends, so its limit is a projection. Only what the climb reached is passed on.
"""

from msgspec.structs import replace

from agent.model.decision import Evict, Hold
from agent.model.pod import Container, QoS
from agent.model.quantity import MEMORY, RESOURCES
from agent.model.reason import Reason
from agent.model.size import Size
from agent.sizing.decide.resizer import Plan
from agent.sizing.decide.start import start_requests
from agent.sizing.fit import Slot, fit
from agent.sizing.frames import birth_frame
from agent.sizing.recommend import Advice, after_spike, standing_limit, standing_request
from agent.sizing.situation import Situation
from agent.sizing.usage.memory import FULL_SHARE


def without_unneeded_raises(situation: Situation, plan: Plan) -> Plan:
    """The decision stays as it is: the running pod keeps its limit in case the climb goes on."""
    if situation.directive.pin:
        return plan
    for container in situation.pod.sized_containers:
        name, advice = container.name, plan.advice[container.name][MEMORY]
        if situation.record.containers[name].climb and advice.limit:
            most = _enough(situation, container, advice)
            if advice.limit > most.limits[MEMORY]:
                plan = replace(plan, advice=plan.advice | {name: plan.advice[name] | {MEMORY: _within(advice, most)}})
            if plan.birth.get(name, Size()).limits.get(MEMORY, 0) > most.limits[MEMORY]:
                plan = _with_birth_within(situation, plan, name, most)
    return plan


def _enough(situation: Situation, container: Container, advice: Advice) -> Size:
    """Returns the limit that would have done, and the most that a pod with that limit has reason to request."""
    name, history = container.name, situation.record.containers[container.name]
    template = situation.template.get(name, container.spec)
    request = max(
        (advice.target or 0) - advice.reserve,
        template.requests.get(MEMORY, 0),
        standing_request(situation, name, MEMORY).amount,
        situation.container_policy(name).min_allowed.get(MEMORY, 0),
    )
    usual = template.limits.get(MEMORY) or container.spec.limits.get(MEMORY, 0)
    was_short = max(history.climb_peak, advice.peak or 0) > usual * FULL_SHARE or history.current_kill(situation.now)
    needed = after_spike(situation, container, situation.estimate(name, MEMORY)) if was_short else usual
    limit = max(needed, request, standing_limit(situation, name, MEMORY).amount)
    # A raised limit is requested, as far as the node's reserve does not cover it.
    return Size({MEMORY: limit if limit > usual or situation.pod.qos() == QoS.GUARANTEED else request}, {MEMORY: limit})


def _within(advice: Advice, most: Size) -> Advice:
    target = advice.target and min(advice.target, most.requests[MEMORY])
    reserve = advice.reserve - ((advice.target or 0) - (target or 0))
    request = advice.request and min(advice.request, most.requests[MEMORY])
    return replace(advice, request=request, limit=most.limits[MEMORY], target=target, reserve=reserve)


def _with_birth_within(situation: Situation, plan: Plan, name: str, most: Size) -> Plan:
    decision, size = plan.decision, plan.birth[name]
    # A grant is for one size.
    if situation.policy is None or isinstance(decision, Evict) or (isinstance(decision, Hold) and decision.request):
        return plan
    request = min(size.requests[MEMORY], most.requests[MEMORY]) if MEMORY in size.requests else None
    wanted = plan.birth | {name: size.replacing(MEMORY, request, most.limits[MEMORY])}
    rest = {Slot(each, r): Reason.RESCUE for each in wanted for r in RESOURCES if (each, r) != (name, MEMORY)}
    frame = birth_frame(situation, situation.policy, plan.birth)
    birth = fit(wanted, replace(frame, pinned=rest, limits_only=True)).sizes
    return replace(plan, birth=birth, start_requests=start_requests(situation, birth, frame))
