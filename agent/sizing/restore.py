"""Returns a pod to its template's size, in place, as far as that still fits."""

from msgspec.structs import replace

from agent.model.decision import Decision, Hold, Resize
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import MEMORY
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Size, changes, describe_changes
from agent.sizing.advice.recommend import matters
from agent.sizing.constraints.bounds import Bound, Slot
from agent.sizing.constraints.fit import fit
from agent.sizing.constraints.frames import birth_frame, in_place_frame
from agent.sizing.explain import hold_for
from agent.sizing.progress import Progress, is_live, progress_of
from agent.sizing.setback import Setback, find_setback, standing_obstacle, take_back
from agent.sizing.situation import Situation
from agent.sizing.state.record import Attempt, Obstacle

_UNBOUNDED = Policy(namespace="", name="", target=None, mode=UpdateMode.IN_PLACE)


def restore(situation: Situation) -> tuple[Decision, Obstacle | None]:
    pod = situation.pod
    progress = progress_of(pod, situation.kernel)
    setback = find_setback(situation, progress)
    obstacle = standing_obstacle(situation, progress, setback)
    if not is_live(pod, situation.node):
        return Hold(Reason.RESIZING, "waiting for the pod to run"), obstacle
    if progress not in (Progress.DONE, Progress.POD_CGROUP_STALE) and setback is None:
        return Hold(Reason.RESIZING, "waiting for the kubelet and the kernel to confirm the size"), obstacle

    decision = (take_back(situation, setback) if setback else None) or _towards_template(situation, setback, obstacle)
    if isinstance(decision, Resize):
        attempt = Attempt.RESCUE if decision.takes_back else Attempt.RESIZE
        if backoff := situation.record.backing_off(attempt, situation.now):
            decision = Hold(
                backoff.reason if backoff.reason == Reason.RESIZING else Reason.NOT_RESTORED, backoff.message
            )
    return decision, obstacle


def _towards_template(situation: Situation, setback: Setback | None, obstacle: Obstacle | None) -> Decision:
    pod = situation.pod
    if setback and setback.reason not in reasons(Trait.LEFT_IN_PLACE):
        return Hold(Reason.NOT_RESTORED, setback.message)
    frame = in_place_frame(situation, birth_frame(situation, _UNBOUNDED, pod.spec_sizes), obstacle)
    fitted = fit(situation.template, replace(frame, limit_floors=_all_or_nothing(situation, frame.limit_floors)))
    short = {(cap.container, cap.resource) for cap in fitted.caps}
    if any(matters(c) or (c.container, c.resource) not in short for c in changes(pod.spec_sizes, fitted.sizes)):
        return Resize(Reason.RESTORE, describe_changes(pod.spec_sizes, fitted.sizes), fitted.sizes)
    if fitted.caps:
        cap = fitted.caps[0]
        no_room = f"{cap}: other pods have taken the room"
        return Hold(Reason.NOT_RESTORED, no_room if cap.reason == Reason.NO_ROOM else hold_for(situation, cap).message)
    return Hold(Reason.RESTORED, "the pod has its template's size; requests that it was given stay")


def _all_or_nothing(situation: Situation, floors: dict[Slot, Bound]) -> dict[Slot, Bound]:
    """No rescue follows a restore, so a memory limit that cannot safely go all the way back stays where it is."""
    kept = dict(floors)
    for slot, floor in floors.items():
        goal = situation.template.get(slot.container, Size()).limits.get(MEMORY, 0)
        limit = situation.pod.spec_sizes[slot.container].limits.get(MEMORY, 0)
        kill = situation.record.containers[slot.container].current_kill(situation.now)
        if floor.amount > goal:
            kept[slot] = Bound(limit, floor.reason)
        elif kill and kill.amount >= goal:
            kept[slot] = Bound(limit, Reason.OOM_KILLED)
    return kept
