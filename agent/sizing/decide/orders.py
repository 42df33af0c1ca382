"""Takes a pod to sizes that are stated, not measured.

A pin, a restore and the end of a pin are each a `Target`, and all go through `plan_for`. A pause that keeps rescues is
a target that states nothing.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from agent.model.control import Directive, Pause, Pin
from agent.model.decision import Decision, Hold, Resize
from agent.model.node import Node
from agent.model.pod import Pod, QoS
from agent.model.policy import ContainerPolicy, Policy, UpdateMode
from agent.model.quantity import CPU, MEMORY, RESOURCES, Resource
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Change, Size, Sizes, changes, describe_changes, increases, with_values
from agent.sizing.decide.explain import hold_for, significant, why_unchanged
from agent.sizing.decide.rescue import climbs_unreported, lower_raised_limits, rescue
from agent.sizing.decide.resizer import NOT_RUNNING, Plan, Resizer, Standpoint, unless_backing_off
from agent.sizing.decide.start import end_boost
from agent.sizing.fit import Bound, Cap, Fitted, Slot, fit
from agent.sizing.frames import in_place_frame
from agent.sizing.progress import Progress, is_live
from agent.sizing.recommend import MIN_REQUEST, matters
from agent.sizing.situation import Situation
from agent.sizing.start import without_boost

_UNTOUCHED = {"*": ContainerPolicy(controlled=())}
HANDS_OFF_POLICY = Policy(namespace="", name="", target=None, containers=_UNTOUCHED)
"""It moves nothing. Stated sizes start from it where no policy applies."""


class Target(Struct, frozen=True, kw_only=True):
    """Stated sizes, and the means by which a pod may be taken to them."""

    stated: Sizes
    reason: Reason
    """The resizes are made under this reason."""
    policy: Policy
    """It moves only the stated values, and says whether the pod may be restarted for them."""
    rescuing: Policy | None = None
    """A memory limit is rescued within this policy. A restore has none."""
    arrived: Hold

    @property
    def is_final(self) -> bool:
        """Says whether daemonfit is leaving the pod for good, so that nothing will rescue, repair or restart it."""
        return self.reason == Reason.RESTORE

    def held_up(self, hold: Hold) -> Hold:
        """Whatever ends a restore is reported under one reason, which is what the command waits for."""
        ends_a_restore = self.is_final and hold.reason != Reason.RESIZING
        return Hold(Reason.NOT_RESTORED, hold.message) if ends_a_restore else hold


def held_by(directive: Directive, policy: Policy | None, pod: Pod) -> Target:
    """Returns the target of a pin, or of a pause that keeps rescues. A pin needs no policy."""
    pin, pause, own = directive.pin, directive.pause, policy or HANDS_OFF_POLICY
    held = replace(own, containers=_UNTOUCHED, allow_displacement=False, boost=None)
    held = bounded_to(held, pin.sizes) if pin else held
    # Without a policy, only a pod that is down already may be evicted.
    spared = (pause is not None and pause.spares(pod)) or (policy is None and not pod.down_from_oom)
    if spared and held.mode.resizes:
        held = replace(held, mode=UpdateMode.IN_PLACE, allow_container_restart=False)
    # A memory limit that was stated stays, whatever is about to be killed.
    stated = stated_for(pin.sizes, pod) if pin else {}
    rescuing = own.changed({name: {"controlled": ()} for name, size in stated.items() if MEMORY in size.limits})
    return Target(
        stated=pin.sizes if pin else {},
        reason=Reason.PINNED,
        policy=held,
        rescuing=HANDS_OFF_POLICY if pause and not pause.keep_rescue else rescuing,
        arrived=(pin or pause or Pause()).hold,
    )


def back_to(sizes: Sizes, message: str) -> Target:
    """Returns the target of a restore, which restarts nothing."""
    # It is tried only once, so a limit goes back up even while its container is down.
    floors = {name: {"allow_limits_below_template": False} for name in sizes}
    policy = replace(bounded_to(HANDS_OFF_POLICY, sizes).changed(floors), mode=UpdateMode.IN_PLACE)
    return Target(stated=sizes, reason=Reason.RESTORE, policy=policy, arrived=Hold(Reason.RESTORED, message))


def plan_for(situation: Situation, at: Standpoint, target: Target) -> Plan:
    resizer = Resizer(situation, at, target.policy, at_stated(at.current, target.stated, situation.pod))
    return resizer.plan(*_go_to(resizer, target))


def _go_to(resizer: Resizer, target: Target) -> tuple[Decision, tuple[Cap, ...]]:
    """Returns the next step towards the target, and the caps that it met."""
    situation, at, pod = resizer.situation, resizer.at, resizer.situation.pod
    live, caps = is_live(pod, situation.node), resizer.birth.caps
    if target.rescuing and (live or climbs_unreported(situation)):
        raise_limit, caps = rescue(situation, target.rescuing, at.progress, at.obstacle)
        if raise_limit:
            return raise_limit, caps
    if not live:
        waiting = Hold(Reason.RESIZING, "waiting for the pod to run") if target.is_final else NOT_RUNNING
        return waiting if target.stated else target.arrived, caps
    if target.rescuing and (lower := lower_raised_limits(situation, target.rescuing, at.progress, at.obstacle)):
        return _send(situation, target, lower), caps
    boosting = situation.policy or target.rescuing
    if target.rescuing and boosting and not situation.directive.pause and (unboost := end_boost(situation, boosting)):
        return unboost, caps
    repairing = None if target.is_final else _repairing_policy(situation.node)
    if at.progress != Progress.DONE and target.policy.mode.resizes and (unfinished := resizer.finish(repairing)):
        return _send(situation, target, unfinished), caps
    caps = () if target.is_final else caps
    done = why_unchanged(situation, {}, caps) if significant(caps) else target.arrived
    if not target.stated:
        return done, caps

    room = resizer.room(ordered=True)
    frame = in_place_frame(situation, room, at.obstacle)
    if target.is_final:
        # A restore ends a startup boost at once.
        pinned = {slot: reason for slot, reason in frame.pinned.items() if reason != Reason.WARMING_UP}
        floors = _all_or_nothing(situation, target.stated, frame.limit_floors)
        frame = replace(frame, pinned=pinned, request_floors={}, limit_floors=floors)
    fitted, stated = fit(resizer.reachable(resizer.wanted), frame), stated_for(target.stated, pod)
    caps = (*caps, *fitted.caps)
    exact = set(misses(stated, room.current, exactly=True))
    if moves := resizer.moves(room.current, fitted.sizes, exact.__contains__):
        resize = Resize(target.reason, describe_changes(pod.spec_sizes, fitted.sizes), fitted.sizes)
        decision = _send(situation, target, resize)
        if (
            decision is resize
            and not target.is_final
            and misses(stated, fitted.sizes)
            and _follows_use_down(situation, moves)
        ):
            return Hold(Reason.COOLDOWN, f"pinned, but {resize.message} waits for the cooldown"), caps
        return decision, caps
    if not target.is_final and (restart := resizer.disruptions.for_what_is_blocked(room, fitted)):
        return restart, caps
    if at.setback and not (target.is_final and at.setback.reason in reasons(Trait.LEFT_IN_PLACE)):
        return target.held_up(at.setback.hold), caps
    if short := _why_short(situation, target, fitted):
        message = f"pinned, but {short.message}" if target.reason == Reason.PINNED else short.message
        return target.held_up(Hold(short.reason, message)), caps
    return done, caps


def _send(situation: Situation, target: Target, decision: Decision) -> Decision:
    allowed = unless_backing_off(situation, decision)
    return target.held_up(allowed) if isinstance(allowed, Hold) and allowed is not decision else allowed


def _follows_use_down(situation: Situation, moves: list[Change]) -> bool:
    """Only a cut that follows usage down, on its way to a pin, waits for the cooldown."""
    last = situation.record.resize
    lately = (
        last is not None and last.reason == Reason.PINNED and situation.now - last.time < situation.settings.cooldown
    )
    return lately and all(change.after < change.before for change in moves)


def _why_short(situation: Situation, target: Target, fitted: Fitted) -> Hold | None:
    """Says why a pod that has all that it can get still lacks a stated value."""
    if not (stated := stated_for(target.stated, situation.pod)):
        return Hold(Reason.REJECTED, f"the pod has no container {' or '.join(target.stated)} to size")
    # A pod that lacks even a little of its template may not fit again, so a restore has to be exact.
    if not (missed := misses(stated, fitted.sizes, exactly=target.is_final)):
        return None
    miss, caps = missed[0], {(cap.container, cap.resource, cap.kind): cap.reason for cap in fitted.caps}
    if (reason := caps.get(miss[:3])) is None:
        return Hold(Reason.REJECTED, f"{miss.container} has no {miss.resource} {miss.kind}, nor can get one")
    cap = Cap(*miss[:3], miss.after, miss.before, reason)
    if reason == Reason.MAX_ALLOWED and miss.resource == CPU and situation.pod.qos() == QoS.GUARANTEED:
        # That bound is the stated value itself, so only the rounding can have met it.
        return Hold(Reason.REJECTED, f"{cap}: whole cores stay whole; pin a whole number")
    hold = hold_for(situation, cap)
    # No order displaces anybody, so the usual remedy does not help.
    return (
        Hold(hold.reason, f"{cap}: other pods have taken the room; move some")
        if hold.reason == Reason.NO_ROOM
        else hold
    )


def _all_or_nothing(situation: Situation, stated: Sizes, floors: dict[Slot, Bound]) -> dict[Slot, Bound]:
    """No rescue follows a restore, so a memory limit that cannot safely go all the way back stays where it is."""
    kept = dict(floors)
    for slot, floor in floors.items():
        goal = stated.get(slot.container, Size()).limits.get(MEMORY, 0)
        limit = situation.pod.spec_sizes[slot.container].limits.get(MEMORY, 0)
        kill = situation.record.containers[slot.container].current_kill(situation.now)
        if floor.amount > goal:
            kept[slot] = Bound(limit, floor.reason)
        elif kill and kill.amount >= goal:
            kept[slot] = Bound(limit, Reason.OOM_KILLED)
    return kept


def _repairing_policy(node: Node) -> Policy:
    """It lets a limit be nudged either way, which is how a pod's cgroup is made to follow it."""
    free = {"controlled": RESOURCES, "allow_limits_below_template": True, "max_limit": node.allocatable}
    return HANDS_OFF_POLICY.changed({"*": free})


def bounded_to(policy: Policy, stated: Sizes) -> Policy:
    """Puts the stated values in the place of the policy's bounds. They displace nobody, and have no boost."""
    fields = {name: {"boost": None} for name in policy.containers}
    bounds = {name: _bounds(policy.for_container(name), size) for name, size in stated.items()}
    mode = UpdateMode.IN_PLACE_OR_RECREATE if policy.mode.evicts else UpdateMode.IN_PLACE
    return replace(policy.changed(fields).changed(bounds), mode=mode, allow_displacement=False, boost=None)


def _bounds(own: ContainerPolicy, size: Size) -> dict[str, object]:
    others = [resource for resource in RESOURCES if resource not in size.requests | size.limits]
    ceilings = {r: max(most, size.requests.get(r, 0)) for r, most in own.max_limit.items()}
    return {
        "controlled": tuple(r for r in RESOURCES if r in own.controlled or r not in others),
        "controls_limits": True,
        "allow_limits_below_template": True,
        "min_allowed": {r: least for r, least in own.min_allowed.items() if r in others} | size.requests,
        "max_allowed": {r: most for r, most in own.max_allowed.items() if r in others} | size.requests,
        "max_limit": ceilings | size.limits,
    }


def stated_for(stated: Sizes, pod: Pod) -> Sizes:
    """Keeps the containers that the pod has. In a Guaranteed pod a request and its limit stand for each other."""
    own = {name: size for name, size in stated.items() if name in pod.spec_sizes}
    if pod.qos() != QoS.GUARANTEED:
        return own
    return {name: Size(s.limits | s.requests, s.limits | s.requests) for name, s in own.items()}


def with_stated(sizes: Sizes, stated: Sizes) -> Sizes:
    return sizes | {name: sizes.get(name, Size()).overlaid(size) for name, size in stated.items()}


def at_stated(sizes: Sizes, stated: Sizes, pod: Pod) -> Sizes:
    """Gives `sizes` the stated values. A limit that is not stated makes way for its request, and none is added."""
    result = dict(sizes)
    for name, values in stated_for(stated, pod).items():
        size = pod.spec_sizes[name].overlaid(sizes.get(name, Size()))
        limits = {resource: limit and _limit(resource, limit, values) for resource, limit in size.limits.items()}
        result[name] = Size(size.requests | values.requests, limits)
    return result


def _limit(resource: Resource, limit: int, stated: Size) -> int:
    """A limit that was only nudged past its request goes back to it: a new pod could get no more than that."""
    request = stated.requests.get(resource, 0)
    stays = not request or (limit > request and matters(Change("", resource, "limit", request, limit)))
    return stated.limits.get(resource, limit if stays else request)


def misses(stated: Sizes, sizes: Sizes, *, exactly: bool = False) -> list[Change]:
    """Returns the changes that would still take `sizes` to the stated values. A small one counts only `exactly`."""
    return [change for change in changes(sizes, with_stated(sizes, stated)) if exactly or matters(change)]


def before_the_pin(situation: Situation, pin: Pin) -> Sizes:
    """Adds what this pin moves to `record.unpinned`. A request cannot be removed, so it goes back to the least."""
    pod, record = situation.pod, situation.record
    born_pinned = record.resize is None and pod.created_at >= math.floor(pin.since)
    earlier = situation.template if born_pinned else without_boost(pod.spec_sizes, record.unboosted)
    values = {}
    for name, stated in stated_for(pin.sizes, pod).items():
        size, moved = earlier.get(name, Size()), stated.requests | stated.limits
        requests = {resource: size.requests.get(resource) or MIN_REQUEST[resource] for resource in moved}
        values[name] = Size(requests, {resource: limit for resource, limit in size.limits.items() if resource in moved})
    return with_stated(values, record.unpinned)


def left_to_undo(unpinned: Sizes, policy: Policy | Hold) -> Sizes:
    """Returns those of the values that the policy will not move in place."""
    if isinstance(policy, Hold) or not policy.mode.resizes:
        return unpinned

    def is_left(value: Change) -> bool:
        own = policy.for_container(value.container)
        return value.resource not in own.controlled or not own.controls_limits

    return with_values({}, filter(is_left, increases({}, unpinned)))
