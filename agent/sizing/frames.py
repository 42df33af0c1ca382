"""What limits a change to a running pod, and what limits the size of its successor."""

from math import inf

from msgspec.structs import replace

from agent.model.node import Node
from agent.model.pod import WHOLE_POD, Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import CPU, MEMORY, MI, RESOURCES, round_down
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Sizes
from agent.sizing.fit import Bound, Frame, Slot, would_add_defaults
from agent.sizing.recommend import lowest_cut
from agent.sizing.room import Room
from agent.sizing.runtime import heap_floors
from agent.sizing.situation import Situation
from agent.sizing.state.record import Obstacle
from agent.sizing.usage.memory import FULL_SHARE, MIN_HEADROOM

NODE_MEMORY_SHARE = 0.9
"""Of the node's available memory, what one limit may promise."""
REFUSED_ROOM_TIMEOUTS = 12
"""Room that looked free, and that the kubelet refused, is not asked for again for this many resize timeouts."""
SLACK_SHARE = 0.5
"""A raised limit that must come down gives up this share of what is left of the raise too, so that it stays there."""


def well_within(situation: Situation, name: str, most: int, template: int) -> int:
    """Returns a memory limit that need not come down again as soon as the node's room falls from `most`.

    A container that climbs gives up no more than the least step.
    """
    share = 0 if situation.record.containers[name].is_climbing(situation.now) else SLACK_SHARE
    limit = round_down(most - max((most - template) * share, MIN_HEADROOM), MI)
    return limit if limit >= template + MIN_HEADROOM else template


def is_pressed(situation: Situation, name: str) -> bool:
    """Says whether memory is really near the limit, and not only by a climb's projection."""
    history, limit = situation.record.containers[name], situation.pod.sizes_in_force[name].limits.get(MEMORY, 0)
    kill = history.current_kill(situation.now)
    return max(history.need_bytes, kill.amount if kill else 0) >= limit * FULL_SHARE


def birth_frame(situation: Situation, policy: Policy, current: Sizes, displace: bool = False) -> Frame:
    pod, room = situation.pod, situation.room
    most = room.budget(pod, situation.node, displace=displace)
    short_of = Reason.SCHEDULING_BUSY if pod.critical and not (room.quiet or displace) else Reason.NO_ROOM
    if refused := _refused_room(situation):
        most, short_of = most | dict.fromkeys(refused.resources, 0), refused.reason
    return Frame(
        pod=pod,
        policy=policy,
        template=situation.template,
        current=current,
        budget=most,
        budget_reason=short_of,
        share=room.share,
        rules=situation.rules,
        limit_floors=heap_floors(pod, situation.template),
        limit_ceilings=_memory_ceilings(situation, policy),
        raised_by_others=situation.record.raised_by_others,
    )


def _memory_ceilings(situation: Situation, policy: Policy) -> dict[Slot, Bound]:
    """A limit rises only as far as the node's room allows, and as its memory is really available."""
    pod = situation.pod
    room = Room(situation.room.free) if policy.allow_displacement else situation.room
    ceilings: dict[Slot, Bound] = {}
    for container in pod.sized_containers:
        name, bounds = container.name, []
        if (available := situation.host.memory_available_bytes) is not None:
            used = situation.record.containers[name].need_bytes if container.running else 0
            bounds.append(used + available * NODE_MEMORY_SHARE - room.promised)
        # A Guaranteed pod's request rises with its limit, so the free room may be the bound to name.
        by_request = container.spec.limits.get(MEMORY, 0) + room.free[MEMORY] if pod.qos() == QoS.GUARANTEED else inf
        template = situation.template.get(name, container.spec).limits.get(MEMORY, 0)
        if room.may_rise_to.get(name, inf) < by_request:
            most, limit = room.may_rise_to[name], container.spec.limits.get(MEMORY, 0)
            is_a_crumb = well_within(situation, name, most, template) < limit + MIN_HEADROOM
            bounds.append(min(most, limit) if is_a_crumb and _stays_lowered(situation, name) else most)
        if bounds:
            ceilings[Slot(name, MEMORY)] = Bound(max(round_down(min(bounds), MI), template), Reason.NODE_MEMORY)
    return ceilings


def _stays_lowered(situation: Situation, name: str) -> bool:
    """The slack that a lowered limit has just left is not taken again, unless the container is about to be killed."""
    sent = situation.record.resize
    if sent is None or sent.reason != Reason.LIMIT_LOWERED or situation.now - sent.time >= situation.settings.cooldown:
        return False
    return sent.before.get(name) != sent.after.get(name) and not is_pressed(situation, name)


def in_place_frame(situation: Situation, birth: Frame, obstacle: Obstacle | None, may_restart: bool = False) -> Frame:
    pinned: dict[Slot, Reason] = {}
    floors, ceilings = dict(birth.limit_floors), dict(birth.limit_ceilings)
    whole_pod = _why_never_in_place(situation, birth.policy)
    for container in situation.pod.sized_containers:
        for resource in RESOURCES:
            slot = Slot(container.name, resource)
            if whole_pod:
                pinned[slot] = whole_pod
            elif obstacle and obstacle.reason not in reasons(Trait.LACKS_ROOM) and resource in obstacle.resources:
                pinned[slot] = obstacle.reason
            elif resource in container.restarts_on and not may_restart:
                pinned[slot] = Reason.RESTART_REQUIRED
            elif resource == CPU and container.name in situation.record.unboosted:
                pinned[slot] = Reason.WARMING_UP
        # The kubelet would leave the pod's cgroup at its old quota, and on cgroup v1 the container could not start.
        if not container.running and Slot(container.name, CPU) not in pinned:
            ceilings[Slot(container.name, CPU)] = Bound(0, Reason.UNHEALTHY)
        if limit := birth.current[container.name].limits.get(MEMORY):
            slot, floor = Slot(container.name, MEMORY), lowest_cut(situation, container, limit)
            floors[slot] = max(floor, floors.get(slot, floor), key=lambda bound: bound.amount)
    counted = _counted_for_life(situation, birth.current)
    return replace(birth, pinned=pinned, request_floors=counted, limit_floors=floors, limit_ceilings=ceilings)


def _counted_for_life(situation: Situation, current: Sizes) -> dict[Slot, Bound]:
    """A cut that the scheduler would not count frees nothing, so it is left to the next pod."""
    if (applied := situation.pod.pod_level_applied) is None or situation.node.frees_pod_level_memory:
        return {}
    request = min(size.requests.get(MEMORY, 0) for size in (applied, current[WHOLE_POD]))
    return {Slot(WHOLE_POD, MEMORY): Bound(request, Reason.POD_LEVEL_RESOURCES)}


def _refused_room(situation: Situation) -> Obstacle | None:
    obstacle = situation.record.obstacle
    if obstacle and obstacle.reason in reasons(Trait.LACKS_ROOM) and obstacle.resources:
        lately = situation.now - obstacle.time < REFUSED_ROOM_TIMEOUTS * situation.settings.resize_timeout
        return obstacle if lately else None
    return None


def refusing_pressure(pod: Pod, node: Node) -> Reason | None:
    """Returns the pressure under which the kubelet admits neither a resize of the pod nor its replacement."""
    pressures = (each for each in (Reason.DISK_PRESSURE, Reason.PID_PRESSURE) if each in node.conditions)
    return None if pod.critical else next(pressures, None)


def _why_never_in_place(situation: Situation, policy: Policy) -> Reason | None:
    if situation.pod.qos() == QoS.BEST_EFFORT:
        return Reason.BEST_EFFORT
    if pressure := refusing_pressure(situation.pod, situation.node):
        return pressure
    if would_add_defaults(situation.rules, situation.pod):
        return Reason.LIMIT_RANGE
    if not policy.mode.resizes:
        return Reason.MODE_RECREATE
    if situation.pod.pod_level and situation.pod.pod_level_applied is None:
        return Reason.POD_LEVEL_RESOURCES
    return None if situation.node.resizes_in_place else Reason.KUBERNETES_VERSION
