"""Raises a memory limit at once, ahead of a kill or after one, and lowers it when others need that memory.

No warm-up or cooldown applies.
"""

from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.pod import Container, Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES
from agent.model.reason import Reason
from agent.model.size import Size, Sizes, changes, describe_changes, increases
from agent.sizing.fit import Cap, Slot, admits_resize, fit
from agent.sizing.frames import birth_frame, in_place_frame, is_pressed, well_within
from agent.sizing.progress import Progress, applied_sizes, taken_back
from agent.sizing.recommend import bumped, matters
from agent.sizing.runtime import usable_limit
from agent.sizing.situation import Situation
from agent.sizing.state.record import Attempt, Obstacle, was_sized


def rescue(
    situation: Situation, policy: Policy, progress: Progress, obstacle: Obstacle | None
) -> tuple[Resize | None, tuple[Cap, ...]]:
    """The patch, if one is called for and possible, and what capped it."""
    pod = situation.pod
    # The kubelet admits a resize all or nothing, so a request that waits is undone in the same patch.
    refused = progress in (Progress.DEFERRED, Progress.INFEASIBLE)
    before = applied_sizes(pod) if refused else pod.spec_sizes
    needs = {each.name: _limit_needed(situation, each) for each in pod.sized_containers if not pod.has_completed(each)}
    short = {name: need for name, need in needs.items() if 0 < before[name].limits.get(MEMORY, 0) < need[0]}
    if not short or situation.record.backing_off(Attempt.RESCUE, situation.now):
        return None, ()

    base = taken_back(pod, situation.node) if refused else before
    wanted = base | {name: base[name].replacing(MEMORY, None, limit) for name, (limit, _) in short.items()}
    frame = in_place_frame(situation, birth_frame(situation, policy, base), _in_the_way(pod, obstacle))
    bystanders = {Slot(name, r): Reason.RESCUE for name in base for r in RESOURCES if name not in short or r != MEMORY}
    fitted = fit(wanted, replace(frame, pinned=frame.pinned | bystanders, limits_only=True))

    # A climb's limit is a projection, so what caps it is worth telling only if memory is really near the limit.
    caps = tuple(cap for cap in fitted.caps if cap.reason != Reason.RESCUE and is_pressed(situation, cap.container))
    # Every patch restarts a container that is in back-off, so a ceiling that creeps is not followed step by step.
    raised = [
        short[c.container][1]
        for c in changes(before, fitted.sizes)
        if (c.resource, c.kind) == (MEMORY, "limit") and c.container in short and c.after > c.before
        if matters(c) or (short[c.container][1] == Reason.OOM_KILLED and c.after >= short[c.container][0])
    ]
    possible = policy.mode.resizes and admits_resize(situation.rules, pod, fitted.sizes)
    if not (raised and possible) or fitted.sizes == pod.spec_sizes or (refused and _would_wait(pod, fitted.sizes)):
        return None, caps
    killed = Reason.OOM_KILLED in raised
    why = "killed for lack of memory" if killed else "memory is about to reach its limit"
    message = f"{why}: {describe_changes(pod.spec_sizes, fitted.sizes)}"
    return Resize(Reason.OOM_KILLED if killed else Reason.RESCUE, message, fitted.sizes), caps


def lower_raised_limits(
    situation: Situation, policy: Policy, progress: Progress, obstacle: Obstacle | None
) -> Resize | None:
    """Takes back what a limit has above the template's, once the node no longer has all that memory for it.

    The room is likely to go on falling, so the limit goes well below it.
    """
    pod, record, before = situation.pod, situation.record, situation.pod.spec_sizes
    if progress != Progress.DONE or policy.allow_displacement or not (policy.mode.resizes and was_sized(pod, record)):
        return None
    wanted: Sizes = {}
    for name, most in situation.room.may_stay_at.items():
        # A limit that a person has raised is theirs to answer for.
        stated = (situation.template.get(name, before[name]), record.raised_by_others.get(name, Size()))
        least = max(size.limits.get(MEMORY, 0) for size in stated)
        if max(most, least) < before[name].limits.get(MEMORY, 0):
            wanted[name] = before[name].replacing(MEMORY, None, well_within(situation, name, most, least))
    if not wanted:
        return None
    frame = in_place_frame(situation, birth_frame(situation, policy, before), obstacle)
    rest = {
        Slot(name, r): Reason.LIMIT_LOWERED for name in before for r in RESOURCES if name not in wanted or r != MEMORY
    }
    sizes = fit(before | wanted, replace(frame, pinned=frame.pinned | rest, limits_only=True)).sizes
    moves = list(changes(before, sizes))
    if increases(before, sizes) or not any(map(matters, moves)) or not admits_resize(situation.rules, pod, sizes):
        return None
    return Resize(Reason.LIMIT_LOWERED, f"other pods now need that memory: {describe_changes(before, sizes)}", sizes)


def is_climbing(situation: Situation, name: str) -> bool:
    return situation.record.containers[name].is_climbing(situation.now)


def climbs_unreported(situation: Situation) -> bool:
    """The kernel shows a container climbing, in a pod whose status has nothing running yet."""
    pod, seen = situation.pod, situation.kernel.containers if situation.kernel else {}
    starting = not (pod.finished or pod.terminating or any(container.running for container in pod.containers))
    return starting and any(is_climbing(situation, name) for name in seen)


def _in_the_way(pod: Pod, obstacle: Obstacle | None) -> Obstacle | None:
    """Swap forbids a new memory request but not a new limit, and a raise is what repairs a pod's cgroup."""
    if obstacle is None or obstacle.reason == Reason.POD_CGROUP_STALE:
        return None
    swap = obstacle.reason == Reason.INFEASIBLE and obstacle.of_requests and pod.qos() == QoS.BURSTABLE
    return None if swap else obstacle


def _would_wait(pod: Pod, sizes: Sizes) -> bool:
    """It needs room too, and hardly less of any resource than the patch that is waiting."""
    needs_room = any(c.kind == "request" and c.after > c.before for c in changes(applied_sizes(pod), sizes))
    asks_less = any(c.kind == "request" and c.after < c.before and matters(c) for c in changes(pod.spec_sizes, sizes))
    return needs_room and not asks_less


def _limit_needed(situation: Situation, container: Container) -> tuple[int, Reason]:
    name = container.name
    history = situation.record.containers[name]
    needs = [(0, Reason.RESCUE)]
    if history.climb and is_climbing(situation, name):
        climb = history.climb.amount
        needs.append((min(climb, usable_limit(situation, container) or climb), Reason.RESCUE))
    kill = history.current_kill(situation.now)
    # Once the limit is clear of the kill, any rest of the bump can go the ordinary way.
    if kill and situation.pod.sizes_in_force[name].limits.get(MEMORY, 0) <= kill.amount:
        needs.append((bumped(kill.amount, situation.container_policy(name)), Reason.OOM_KILLED))
    return max(needs)
