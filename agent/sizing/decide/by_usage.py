"""Sizes a pod by its usage: wanted size -> fit -> worth doing? -> Resize, Evict or Hold."""

import math

from agent.model.decision import Decision, Hold, Resize
from agent.model.policy import Autoscaler, Policy, UpdateMode
from agent.model.quantity import MEMORY
from agent.model.reason import ROUTINE, Reason
from agent.model.size import Change, Sizes, describe_changes, increases
from agent.sizing.decide.autoscaler import held_for_autoscaler, is_sampled
from agent.sizing.decide.eviction import meets_requirements
from agent.sizing.decide.explain import why_unchanged
from agent.sizing.decide.rescue import climbs_unreported, is_climbing, lower_raised_limits, rescue
from agent.sizing.decide.resizer import NOT_RUNNING, Plan, Resizer, Standpoint, unless_backing_off
from agent.sizing.decide.start import end_boost
from agent.sizing.decide.stride import ahead_of_ramps, is_a_crumb
from agent.sizing.fit import Cap, Fitted, Frame, fit
from agent.sizing.frames import in_place_frame
from agent.sizing.progress import Progress, is_live
from agent.sizing.recommend import RAISED_RULE, START_RULE, UNDONE_RULE, WAITING_RULE
from agent.sizing.situation import Situation
from agent.sizing.state.record import Attempt
from agent.sizing.usage.memory import CLIMB_URGENT_SECONDS

PRESSING_RULES = frozenset({WAITING_RULE, START_RULE, UNDONE_RULE, RAISED_RULE})
"""CPU that is raised under these waits for no cooldown."""


def plan_by_usage(situation: Situation, at: Standpoint, policy: Policy) -> Plan:
    wanted = dict(at.current)
    for name, each in at.advice.items():
        for resource, one in each.items():
            wanted[name] = wanted[name].replacing(resource, one.request, one.limit)
    held = held_for_autoscaler(situation, policy, at.advice, at.current, wanted)
    # The successor gets what the node calls for, unless any pod of the node's group may be sampled.
    for_successor = held if policy.fleet.autoscaler == Autoscaler.CLUSTER_AUTOSCALER else wanted
    resizer = Resizer(situation, at, policy, for_successor)
    follower = _ByUsage(resizer, resizer.reachable(held), is_held=held != wanted)
    decision, caps = follower.decide()
    return resizer.plan(decision, caps, detours=follower.goal != for_successor or follower.strides)


class _ByUsage:
    def __init__(self, resizer: Resizer, goal: Sizes, *, is_held: bool) -> None:
        """`is_held` says that the goal's requests are an autoscaler's reference, and not what usage calls for."""
        self.resizer, self.goal, self.is_held = resizer, goal, is_held
        self.situation, self.at, self.policy = resizer.situation, resizer.at, resizer.policy
        self.strides = False
        """The pod is resized to more than its goal."""

    def decide(self) -> tuple[Decision, tuple[Cap, ...]]:
        """Returns the decision, and the caps that it met."""
        situation, pod, at, caps = self.situation, self.situation.pod, self.at, self.resizer.birth.caps
        unboost = end_boost(situation, self.policy)
        if unboost and not self.policy.mode.resizes:
            return unboost, caps
        if self.policy.mode == UpdateMode.INITIAL:
            return Hold(Reason.MODE_INITIAL, "updateMode is Initial; the next pod gets the size"), caps
        live = is_live(pod, situation.node)
        if not (live or climbs_unreported(situation)):
            return (self.resizer.disruptions.for_a_start() if pod.starves_sandbox else None) or NOT_RUNNING, caps
        raise_limit, rescue_caps = rescue(situation, self.policy, at.progress, at.obstacle)
        if raise_limit:
            return raise_limit, rescue_caps
        if not live:
            return NOT_RUNNING, caps
        if unboost:
            return unboost, caps
        if at.progress != Progress.DONE and (unfinished := self.resizer.finish(self.policy)):
            return unless_backing_off(situation, unfinished), caps
        if lower := lower_raised_limits(situation, self.policy, at.progress, at.obstacle):
            return unless_backing_off(situation, lower), caps
        room = self.resizer.room()
        frame = in_place_frame(situation, room, at.obstacle)
        as_at_birth = (frame, self.goal) == (self.resizer.birth_frame, self.resizer.wanted)
        fitted = self.resizer.birth if as_at_birth else fit(self.goal, frame)
        caps = (*rescue_caps, *fitted.caps)
        return self._change(room, frame, fitted, caps), caps

    def _change(self, room: Frame, frame: Frame, fitted: Fitted, caps: tuple[Cap, ...]) -> Decision:
        situation, policy, disruptions = self.situation, self.policy, self.resizer.disruptions
        moves = self.resizer.moves(room.current, fitted.sizes, self._enters_bounds)
        if moves := [move for move in moves if not is_a_crumb(move, fitted.caps, situation.room.fresh)]:
            return self._resize(self._with_lead(frame, fitted, moves), moves)
        displacing = disruptions.for_displacing() if self.resizer.was_deferred and policy.allow_displacement else None
        if restart := displacing or disruptions.for_what_is_blocked(room, fitted) or disruptions.for_a_start():
            return restart
        if self.at.setback:
            return self.at.setback.hold
        hold = why_unchanged(situation, self.at.advice, caps)
        if hold.reason in ROUTINE and (is_sampled(situation, policy) or self.is_held):
            if policy.fleet.autoscaler == Autoscaler.NONE:
                return Hold(Reason.WARMING_UP, "the policy is new, so requests wait for the coordinator to look at it")
            whose = "the whole fleet's" if policy.fleet.autoscaler == Autoscaler.KARPENTER else "its node group's"
            why = f"{policy.fleet.autoscaler} may take this pod's requests for {whose}, so they are held"
            return Hold(Reason.AUTOSCALER_SAMPLE, f"{why}; its limits still follow the node")
        return hold

    def _with_lead(self, frame: Frame, fitted: Fitted, moves: list[Change]) -> Fitted:
        """An autoscaler would plan every new node from a guess, so its sample makes none."""
        if self.is_held or is_sampled(self.situation, self.policy):
            return fitted
        if (ahead := ahead_of_ramps(self.situation, fitted.sizes, moves)) == fitted.sizes:
            return fitted
        further = fit(ahead, frame)
        self.strides = further.sizes != fitted.sizes and not increases(further.sizes, fitted.sizes)
        return further if self.strides else fitted

    def _enters_bounds(self, change: Change) -> bool:
        policy = self.policy.for_container(change.container)
        least, most = policy.min_allowed.get(change.resource), policy.max_allowed.get(change.resource)
        into_bounds = change.after == (least if change.after > change.before else most)
        return change.kind == "request" and into_bounds

    def _resize(self, fitted: Fitted, moves: list[Change]) -> Decision:
        situation, record, now = self.situation, self.situation.record, self.situation.now
        message = describe_changes(situation.pod.spec_sizes, fitted.sizes)
        if backoff := record.backing_off(Attempt.RESIZE, now):
            return Hold(backoff.reason, backoff.message)
        requests_move = any(change.kind == "request" for change in moves)
        if requests_move and not meets_requirements(self.policy, self.at.current, fitted.sizes):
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
        advice = self.at.advice[growth.container][growth.resource]
        return growth.resource == MEMORY or not PRESSING_RULES.isdisjoint((advice.rule, advice.limit_rule))
