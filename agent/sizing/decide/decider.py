"""Sizes a pod by its usage: wanted size -> fit -> worth doing? -> Resize, Evict or Hold."""

import math

from msgspec.structs import replace

from agent.model.decision import Decision, Hold, Resize
from agent.model.policy import Autoscaler, Policy, UpdateMode
from agent.model.quantity import MEMORY, RESOURCES, Resource, larger
from agent.model.reason import ROUTINE, Reason
from agent.model.size import Change, Sizes, changes, describe_changes
from agent.sizing.advice.recommend import START_RULE, Advice, matters
from agent.sizing.advice.shortages import WAITING_RULE
from agent.sizing.advice.standing import RAISED_RULE, UNDONE_RULE
from agent.sizing.autoscaler.landing import awaits_first_pods, is_landing
from agent.sizing.autoscaler.reference import held_for_autoscaler, is_sampled
from agent.sizing.claim import entitlement, keep_claim, withdraw
from agent.sizing.constraints.bounds import Frame
from agent.sizing.constraints.fit import Cap, Fitted, fit
from agent.sizing.constraints.frames import birth_frame, in_place_frame
from agent.sizing.decide.plan import Plan
from agent.sizing.disruption import Disruptions
from agent.sizing.explain import significant, why_unchanged
from agent.sizing.fallback import (
    meets_requirements,
    pod_cgroup_is_worth_a_restart,
)
from agent.sizing.progress import Progress, applied_sizes, is_live, taken_back
from agent.sizing.rescue import climbs_unreported, is_climbing, rescue
from agent.sizing.setback import MAX_NUDGES, Setback, nudge, nudges, standing_obstacle, take_back
from agent.sizing.situation import Situation
from agent.sizing.start.boost import end_boost, start_requests
from agent.sizing.start.sizes import without_boost
from agent.sizing.state.record import Attempt
from agent.sizing.usage.memory import CLIMB_URGENT_SECONDS

PRESSING_RULES = frozenset({WAITING_RULE, START_RULE, UNDONE_RULE, RAISED_RULE})
"""CPU that is raised under these waits for no cooldown."""
LEFT_ALONE = "daemonfit is to leave this pod alone"
NOT_RUNNING = Hold(Reason.NOT_RUNNING, "the pod is starting or stopping")


class Decider:
    def __init__(
        self,
        situation: Situation,
        policy: Policy,
        advice: dict[str, dict[Resource, Advice]],
        current: Sizes,
        progress: Progress,
        setback: Setback | None,
    ) -> None:
        self.situation, self.advice, self.current = situation, advice, current
        self.policy = policy = self._adopt(policy)
        pod, (self.wanted, self.goal) = situation.pod, self._aims()
        self.is_held = self.goal != self.wanted
        self.goal = self.goal | {c.name: current[c.name] for c in filter(pod.has_completed, pod.sized_containers)}
        self.progress, self.setback = progress, setback
        self.obstacle = standing_obstacle(situation, self.progress, self.setback)
        self.birth_frame = birth_frame(situation, policy, current)
        self.birth = fit(self.wanted, self.birth_frame)
        self.caps = self.birth.caps
        self.disruptions = Disruptions(
            situation, policy, current, self.wanted, self.birth.sizes, self.birth_frame, setback, self.obstacle
        )

    def _adopt(self, policy: Policy) -> Policy:
        """The one that sizes are fitted to."""
        return policy

    def _aims(self) -> tuple[Sizes, Sizes]:
        """For the successor, which gets what the node calls for whatever an autoscaler samples, and for this pod."""
        wanted = dict(self.current)
        for name, each in self.advice.items():
            for resource, one in each.items():
                wanted[name] = wanted[name].replacing(resource, one.request, one.limit)
        return wanted, held_for_autoscaler(self.situation, self.policy, self.advice, self.current, wanted)

    def plan(self) -> Plan:
        decision = self._decide()
        waits = awaits_first_pods(self.situation, self.policy)
        birth = fit(self.wanted, self._room()).sizes if waits else self.birth.sizes
        if not isinstance(decision, Hold):
            detour = isinstance(decision, Resize) and (
                decision.takes_back or decision.claims or self.goal != self.wanted
            )
            birth = birth if detour else decision.sizes
        elif decision.request:
            birth = decision.request.sizes
        birth = {} if self.situation.outgoing else without_boost(birth, self.situation.record.unboosted)
        start = start_requests(self.situation, birth, self.birth_frame)
        return Plan(decision, self.advice, birth, tuple(significant(self.caps)), self.obstacle, start)

    def _decide(self) -> Decision:
        situation, pod = self.situation, self.situation.pod
        if pod.claims and not self.policy.mode.resizes:
            return withdraw(situation, f"updateMode is {self.policy.mode}")
        unboost = end_boost(situation, self.policy)
        if unboost and not self.policy.mode.resizes:
            return unboost
        if self.policy.mode == UpdateMode.INITIAL:
            return Hold(Reason.MODE_INITIAL, "updateMode is Initial; the next pod gets the size")
        live = is_live(pod, situation.node)
        if not (live or climbs_unreported(situation)):
            return (self.disruptions.for_a_start() if pod.starves_sandbox else None) or NOT_RUNNING

        raise_limit, rescue_caps = rescue(situation, self.policy, self.progress, self.obstacle)
        if raise_limit:
            self.caps = rescue_caps
            return raise_limit
        if not live:
            return NOT_RUNNING
        if situation.making_way and (pod.claims or self._lost_a_race_for_room):
            return withdraw(situation, "another daemon's next pod comes first, or the agent is stopping")
        if unboost:
            return unboost
        settled = self.progress == Progress.DONE or pod.claims
        if not settled and (unfinished := self._finish()):
            return unfinished
        room = self._room()
        frame = in_place_frame(situation, room, self.obstacle)
        decision = self._change(room, frame, rescue_caps)
        if settled and isinstance(decision, Hold) and not decision.request:
            return keep_claim(situation, decision, self.goal, frame)
        return decision

    def _finish(self) -> Decision | None:
        """None when there is nothing more to be done about the last resize."""
        situation, pod = self.situation, self.situation.pod
        backoff = situation.record.backing_off(Attempt.RESCUE, situation.now)
        if self.setback and self.policy.mode.resizes and (undo := take_back(situation, self.setback)):
            return Hold(backoff.reason, backoff.message) if backoff else undo
        if self.progress == Progress.POD_CGROUP_STALE:
            repair = nudge(situation, in_place_frame(situation, self._room_for_a_repair(), None))
            if isinstance(repair, Resize) and nudges(situation) < MAX_NUDGES:
                return Hold(backoff.reason, backoff.message) if backoff else repair
            if self.setback is None:
                return repair
            if pod_cgroup_is_worth_a_restart(situation):
                cause = Hold(self.setback.reason, self.setback.message)
                return self.disruptions.ask(cause, self.birth.sizes, self.birth_frame)
        if self.setback:
            return None
        if self.progress == Progress.DEFERRED:
            return Hold(Reason.DEFERRED, f"waiting for room for {describe_changes(self.current, pod.spec_sizes)}")
        return Hold(Reason.RESIZING, "waiting for the kubelet and the kernel to confirm the size")

    def _room_for_a_repair(self) -> Frame:
        return self.birth_frame

    def _room(self) -> Frame:
        situation, policy = self.situation, self.policy
        # What could not be taken back stays in the spec. A patch on top of it would wait too, and a rescue undo it.
        base = self.current if self.current == situation.pod.spec_sizes else taken_back(situation.pod, situation.node)
        room = birth_frame(situation, policy, base, displace=policy.allow_displacement and not self._was_deferred)
        if is_landing(situation, policy):
            return replace(room, budget=dict.fromkeys(RESOURCES, 0), budget_reason=Reason.SCHEDULING_BUSY)
        if policy.allow_displacement or not any((fresh := situation.room.fresh).values()):
            return room
        # Only for room that was its own does a pod race the scheduler.
        own = larger(entitlement(situation), situation.pod.reserved())
        return replace(room, budget={r: min(most, max(most - fresh[r], own[r])) for r, most in room.budget.items()})

    @property
    def _lost_a_race_for_room(self) -> bool:
        """A resize that is deferred by chance takes the next free room just as a claim does."""
        sent, pod = self.situation.record.resize, self.situation.pod
        waits = self.progress == Progress.DEFERRED and sent is not None and sent.after == pod.spec_sizes
        return waits and not self.policy.allow_displacement and taken_back(pod, self.situation.node) != pod.spec_sizes

    @property
    def _was_deferred(self) -> bool:
        return self.obstacle is not None and self.obstacle.reason == Reason.DEFERRED

    def _change(self, room: Frame, frame: Frame, rescue_caps: tuple[Cap, ...]) -> Decision:
        situation, policy, base = self.situation, self.policy, room.current
        in_place = self.birth if (frame, self.goal) == (self.birth_frame, self.wanted) else fit(self.goal, frame)
        self.caps = (*rescue_caps, *in_place.caps)

        moves = [change for change in changes(base, in_place.sizes) if self._worth_doing(change)]
        if moves and not self._raise_waits_in(base) and in_place.sizes != situation.pod.spec_sizes:
            return self._resize(in_place, moves)
        displacing = self.disruptions.for_displacing() if self._was_deferred and policy.allow_displacement else None
        if (
            restart := displacing
            or self.disruptions.for_what_is_blocked(room, in_place)
            or self.disruptions.for_a_start()
        ):
            return restart
        if self.setback:
            return Hold(self.setback.reason, self.setback.message)
        hold = why_unchanged(situation, self.advice, self.caps)
        if hold.reason in ROUTINE and (is_sampled(situation, policy) or self.is_held):
            if policy.fleet.autoscaler == Autoscaler.NONE:
                return Hold(Reason.WARMING_UP, "the policy is new, so requests wait for the coordinator to look at it")
            why = f"{policy.fleet.autoscaler} may take this pod's requests for the whole fleet's, so they are held"
            return Hold(Reason.AUTOSCALER_SAMPLE, f"{why}; its limits still follow the node")
        return hold

    def _raise_waits_in(self, base: Sizes) -> bool:
        unapplied = changes(applied_sizes(self.situation.pod), base)
        return any((c.resource, c.kind) == (MEMORY, "limit") and c.after > c.before for c in unapplied)

    def _worth_doing(self, change: Change) -> bool:
        policy = self.policy.for_container(change.container)
        least, most = policy.min_allowed.get(change.resource), policy.max_allowed.get(change.resource)
        into_bounds = change.after == (least if change.after > change.before else most)
        return matters(change) or (change.kind == "request" and into_bounds)

    def _resize(self, fitted: Fitted, moves: list[Change]) -> Decision:
        situation, record, now = self.situation, self.situation.record, self.situation.now
        message = describe_changes(self.current if situation.pod.claims else situation.pod.spec_sizes, fitted.sizes)
        if backoff := record.backing_off(Attempt.RESIZE, now):
            return Hold(backoff.reason, backoff.message)
        requests_move = any(change.kind == "request" for change in moves)
        if requests_move and not meets_requirements(self.policy, self.current, fitted.sizes):
            return Hold(Reason.EVICTION_REQUIREMENTS, f"{message} does not meet the policy's evictionRequirements")
        to_reference = requests_move and is_sampled(situation, self.policy) and self.is_held
        grows = [change for change in moves if change.after > change.before]
        rested = now - record.resize.time if record.resize else math.inf
        # The kubelet is slow to apply a patch that follows another, and the next rescue must not be that one.
        if rested < CLIMB_URGENT_SECONDS and any(is_climbing(situation, name) for name in fitted.sizes):
            return Hold(Reason.COOLDOWN, f"{message} waits while memory climbs")
        if rested < situation.settings.cooldown and not any(
            to_reference or self._is_pressing(change) for change in grows
        ):
            return Hold(Reason.COOLDOWN, f"{message} waits for the cooldown")
        if to_reference:
            return Resize(Reason.REFERENCE, f"{self.policy.fleet.autoscaler} samples this pod: {message}", fitted.sizes)
        return Resize(Reason.GROW if grows else Reason.SHRINK, message, fitted.sizes)

    def _is_pressing(self, growth: Change) -> bool:
        advice = self.advice[growth.container][growth.resource]
        return growth.resource == MEMORY or not PRESSING_RULES.isdisjoint((advice.rule, advice.limit_rule))
