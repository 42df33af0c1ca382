"""The mechanics of a change in place, whether usage or an order calls for it."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Decision, Hold, Resize
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.size import Change, Size, Sizes, changes, describe_changes, increases
from agent.sizing.decide.autoscaler import awaits_first_pods, is_landing
from agent.sizing.decide.eviction import Disruptions, pod_cgroup_is_worth_a_restart
from agent.sizing.decide.explain import significant
from agent.sizing.decide.setback import MAX_NUDGES, Setback, find_setback, nudge, nudges, standing_obstacle, take_back
from agent.sizing.decide.start import start_requests
from agent.sizing.fit import Cap, Frame, fit
from agent.sizing.frames import birth_frame, in_place_frame
from agent.sizing.outcomes import attempt_of
from agent.sizing.progress import Progress, applied_sizes, progress_of, taken_back
from agent.sizing.recommend import Advice, advise_pod, matters
from agent.sizing.situation import Situation
from agent.sizing.start import without_boost
from agent.sizing.state.record import Obstacle

NOT_RUNNING = Hold(Reason.NOT_RUNNING, "the pod is starting or stopping")


class Plan(Struct, frozen=True):
    """What a decision comes to, for the pod and for its successor."""

    decision: Decision
    advice: dict[str, dict[Resource, Advice]]
    birth: Sizes = {}
    """What the pod's successor should start with; empty without a policy that says so."""
    caps: tuple[Cap, ...] = ()
    obstacle: Obstacle | None = None
    """The record remembers it for the next decision."""
    start_requests: Amounts = {}
    """What the successor would request in all for its start, where that is more than `birth`."""

    @property
    def recommended(self) -> Sizes:
        """Returns what usage calls for, before any wait or cap."""
        sizes: Sizes = {}
        for name, each in self.advice.items():
            for resource, one in each.items():
                if one.target:
                    limit = one.limit and max(one.limit, one.target)
                    sizes[name] = sizes.get(name, Size()).replacing(resource, one.target, limit)
        return sizes


class Standpoint(Struct, frozen=True):
    """Where a pod stands before a decision."""

    progress: Progress
    setback: Setback | None
    obstacle: Obstacle | None
    current: Sizes
    """The next size starts from these."""
    advice: dict[str, dict[Resource, Advice]]


def standpoint_of(situation: Situation) -> Standpoint:
    pod = situation.pod
    progress = progress_of(pod, situation.kernel)
    setback = find_setback(situation, progress)
    # A size that is merely unconfirmed may well be in the kernel, so the next one starts from it.
    stands = progress == Progress.DONE or (setback is not None and setback.reason == Reason.UNVERIFIED)
    current = pod.spec_sizes if stands else applied_sizes(pod)
    return Standpoint(
        progress, setback, standing_obstacle(situation, progress, setback), current, advise_pod(situation, current)
    )


class Resizer:
    """Takes one pod towards the `wanted` sizes, within a policy's bounds and by the means that it allows."""

    def __init__(self, situation: Situation, at: Standpoint, policy: Policy, wanted: Sizes) -> None:
        self.situation, self.at, self.policy, self.wanted = situation, at, policy, wanted
        self.birth_frame = birth_frame(situation, policy, at.current)
        self.birth = fit(wanted, self.birth_frame)
        self.disruptions = Disruptions(
            situation,
            policy,
            at.current,
            wanted,
            self.birth.sizes,
            self.birth_frame,
            at.setback,
            at.obstacle,
            at.advice,
        )

    def finish(self, repairing: Policy | None) -> Decision | None:
        """Deals with a resize that is not done, or returns None if nothing more can be done about it.

        A pod cgroup that has kept its old limit is nudged within the policy `repairing`, or left alone without one.
        """
        situation, progress, setback = self.situation, self.at.progress, self.at.setback
        if setback and self.policy.mode.resizes and (undo := take_back(situation, setback)):
            return undo
        if progress == Progress.POD_CGROUP_STALE:
            if repairing is None:
                return None
            repair = nudge(situation, in_place_frame(situation, replace(self.birth_frame, policy=repairing), None))
            if setback is None or (isinstance(repair, Resize) and nudges(situation) < MAX_NUDGES):
                return repair
            if pod_cgroup_is_worth_a_restart(situation):
                return self.disruptions.ask(setback.hold, self.birth.sizes, self.birth_frame)
        if setback:
            return None
        if progress == Progress.DEFERRED:
            waiting = describe_changes(self.at.current, situation.pod.spec_sizes)
            return Hold(Reason.DEFERRED, f"waiting for room for {waiting}")
        return Hold(Reason.RESIZING, "waiting for the kubelet and the kernel to confirm the size")

    def room(self, *, ordered: bool = False) -> Frame:
        """Returns the bounds and the room of the next patch, before what only a running pod is held to."""
        situation, policy, current = self.situation, self.policy, self.at.current
        # What could not be taken back stays in the spec. A patch on top of it would wait too, and a rescue undo it.
        base = current if current == situation.pod.spec_sizes else taken_back(situation.pod, situation.node)
        room = birth_frame(situation, policy, base, displace=policy.allow_displacement and not self.was_deferred)
        if is_landing(situation, policy):
            return replace(room, budget=dict.fromkeys(RESOURCES, 0), budget_reason=Reason.SCHEDULING_BUSY)
        if policy.allow_displacement or ordered or not any((fresh := situation.room.fresh).values()):
            return room
        # Room that has only just come free is left to the scheduler, which may be binding a pod to it.
        held = situation.pod.reserved()
        return replace(room, budget={r: min(most, max(most - fresh[r], held[r])) for r, most in room.budget.items()})

    @property
    def was_deferred(self) -> bool:
        return self.at.obstacle is not None and self.at.obstacle.reason == Reason.DEFERRED

    def reachable(self, goal: Sizes) -> Sizes:
        """An init container that has completed keeps its size."""
        pod = self.situation.pod
        return goal | {
            each.name: self.at.current[each.name] for each in pod.sized_containers if pod.has_completed(each)
        }

    def moves(self, base: Sizes, sizes: Sizes, is_exact: Callable[[Change], bool]) -> list[Change]:
        """Returns the changes that make a patch to `sizes` worth sending. A small one counts if it must be exact."""
        pod = self.situation.pod
        unapplied = increases(applied_sizes(pod), base)
        a_raise_waits = any((change.resource, change.kind) == (MEMORY, "limit") for change in unapplied)
        if a_raise_waits or sizes == pod.spec_sizes:
            return []
        return [change for change in changes(base, sizes) if matters(change) or is_exact(change)]

    def plan(self, decision: Decision, caps: Iterable[Cap], *, detours: bool = False) -> Plan:
        """The successor gets what this pod is getting, unless that is a detour from what the node calls for."""
        situation, birth = self.situation, self.birth.sizes
        if awaits_first_pods(situation, self.policy):
            birth = fit(self.wanted, self.room()).sizes
        if isinstance(decision, Hold):
            birth = decision.request.sizes if decision.request else birth
        elif not (isinstance(decision, Resize) and (decision.takes_back or detours)):
            birth = decision.sizes
        birth = {} if situation.outgoing else without_boost(birth, situation.record.unboosted)
        start = start_requests(situation, birth, self.birth_frame)
        return Plan(decision, self.at.advice, birth, tuple(significant(caps)), self.at.obstacle, start)


def unless_backing_off(situation: Situation, decision: Decision) -> Decision:
    """Holds a patch back while the last one of its kind has failed too lately."""
    if not isinstance(decision, Resize):
        return decision
    backoff = situation.record.backing_off(attempt_of(decision), situation.now)
    return Hold(backoff.reason, backoff.message) if backoff else decision
