"""A claim on room that a pod needs again: a resize that the kubelet defers, and the scheduler counts as taken."""

from msgspec.structs import replace

from agent.model.decision import Hold, Resize
from agent.model.pod import Pod, QoS
from agent.model.quantity import MEMORY, RESOURCES, Amounts, Resource, excess, fits, larger, total
from agent.model.reason import Reason
from agent.model.size import Size, Sizes, changes, describe_changes, is_near
from agent.sizing.decide.eviction import meets_requirements
from agent.sizing.decide.rescue import is_climbing
from agent.sizing.fit import Frame, admits_resize, fit
from agent.sizing.progress import taken_back
from agent.sizing.recommend import matters, standing_request
from agent.sizing.situation import Situation
from agent.sizing.state.pod_state import InFlight
from agent.sizing.state.record import Attempt, DaemonRecord

LEFT_ALONE = "daemonfit is to leave this pod alone"
CLAIM_DRIFT = 0.1
REST_SECONDS = 60
"""At most, between a claim or its withdrawal and the next claim."""


def has_claimed(record: DaemonRecord, pod: Pod) -> bool:
    patches = (record.resize, record.state.patch if isinstance(record.state, InFlight) else None)
    return any(each and each.claims and not each.verified and each.after == pod.spec_sizes for each in patches)


def keep_claim(situation: Situation, hold: Hold, goal: Sizes, frame: Frame) -> Hold | Resize:
    """For a pod that has all of `goal` that it can get now, within `frame`."""
    pod, wanted = situation.pod, _claimable(situation, goal, frame)
    if wanted is None:
        return withdraw(situation, "the room is no longer needed") if pod.claims else hold
    stands = pod.claims and is_near(pod.spec_sizes, wanted, CLAIM_DRIFT)
    if not stands and hold.reason != Reason.COOLDOWN and _may_ask(situation):
        message = f"claiming the next room that comes free: {describe_changes(frame.current, wanted)}"
        return Resize(Reason.GROW, message, wanted, claims=True)
    if not pod.claims:
        return hold
    return replace(hold, message=f"{hold.message}; it has a claim on the next room that comes free")


def withdraw(situation: Situation, why: str) -> Hold | Resize:
    pod, sizes = situation.pod, taken_back(situation.pod, situation.node)
    if backoff := situation.record.backing_off(Attempt.RESCUE, situation.now):
        return Hold(backoff.reason, backoff.message)
    if sizes == pod.spec_sizes or not admits_resize(situation.rules, pod, sizes):
        return Hold(Reason.DEFERRED, f"{why}, but a LimitRange does not let the claim on room be withdrawn")
    message = f"{why}; withdrawing the claim for {describe_changes(sizes, pod.spec_sizes)}"
    return Resize(Reason.DEFERRED, message, sizes, takes_back=True)


def _claimable(situation: Situation, goal: Sizes, frame: Frame) -> Sizes | None:
    """For a critical pod the kubelet would not wait, but kill its neighbours."""
    pod, current, policy = situation.pod, frame.current, frame.policy
    if pod.critical or policy.allow_displacement or situation.making_way or situation.outgoing:
        return None
    if frame.budget_reason != Reason.NO_ROOM or not admits_resize(situation.rules, pod, current):
        return None
    needed = {name: _needed(situation, name, size, goal[name]) for name, size in current.items()}
    sizes = fit(needed, replace(frame, budget=entitlement(situation))).sizes
    moves = list(changes(current, sizes))
    if fits(pod.requests(sizes), frame.budget) or not any(map(matters, moves)):
        return None
    # A limit that is part of a claim would look raised, and on 1.33 could not be taken back.
    for change in moves:
        follows = pod.qos() == QoS.GUARANTEED and (change.resource != MEMORY or situation.node.lowers_memory_limits)
        if change.after < change.before or (change.kind == "limit" and not follows):
            return None
    return sizes if meets_requirements(policy, current, sizes) else None


def entitlement(situation: Situation) -> Amounts:
    """What the template gives it or it has had, but not what other daemons hold: they never leave."""
    pod = situation.pod
    daemons = total(each.reserved() for each in situation.neighbours if each.workload and each.uid != pod.uid)
    attainable = excess(situation.node.allocatable, daemons)
    had = larger(pod.requests(situation.template), situation.record.most_held)
    return {resource: min(had[resource], attainable[resource]) for resource in RESOURCES}


def _needed(situation: Situation, name: str, size: Size, goal: Size) -> Size:
    guaranteed = situation.pod.qos() == QoS.GUARANTEED
    for resource, request in goal.requests.items():
        if guaranteed:
            request = max(request, goal.limits[resource])
        elif limit := size.limits.get(resource):
            request = min(request, limit)
        if request > size.requests.get(resource, 0) and is_short(situation, name, resource):
            size = size.replacing(resource, request, request if guaranteed else None)
    return size


def is_short(situation: Situation, name: str, resource: Resource) -> bool:
    """Of what it uses, or of what a person asked for. Headroom alone is no reason to keep a Pending pod waiting."""
    short_at = situation.record.containers[name].short_at.get(resource)
    lately = short_at is not None and situation.now - short_at < situation.settings.warmup
    least = situation.container_policy(name).min_allowed.get(resource, 0)
    asked = max(least, standing_request(situation, name, resource).amount)
    return lately or asked > situation.pod.sizes_in_force[name].requests.get(resource, 0)


def _may_ask(situation: Situation) -> bool:
    """The kubelet is slow to apply a patch that follows another, and the next rescue must not be that one."""
    record, now = situation.record, situation.now
    needs_no_room = situation.pod.qos() != QoS.GUARANTEED
    rescue_may_follow = needs_no_room and any(is_climbing(situation, name) for name in record.containers)
    if record.backing_off(Attempt.RESIZE, now) or rescue_may_follow:
        return False
    last, rest = record.resize, min(situation.settings.cooldown, REST_SECONDS)
    return not (last and (last.claims or last.undoes) and now - last.time < rest)
