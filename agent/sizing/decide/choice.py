"""Chooses whether usage or an order sizes the pod, or whether it is left alone."""

from msgspec.structs import replace

from agent.model.control import Control
from agent.model.decision import Hold, Resize
from agent.model.policy import Policy, applying
from agent.model.quantity import CPU
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Size, Sizes
from agent.sizing.decide.by_usage import plan_by_usage
from agent.sizing.decide.forgotten import at_once, without_warm_up
from agent.sizing.decide.orders import HANDS_OFF_POLICY, back_to, held_by, plan_for, with_stated
from agent.sizing.decide.resizer import Plan, Standpoint, standpoint_of, unless_backing_off
from agent.sizing.decide.setback import is_own_resize, take_back
from agent.sizing.decide.start import end_boost, naming_a_failed_start
from agent.sizing.decide.unneeded import without_unneeded_raises
from agent.sizing.outcomes import is_urgent
from agent.sizing.progress import Progress
from agent.sizing.recommend import why_unmeasurable
from agent.sizing.situation import Situation
from agent.sizing.start import without_boost
from agent.sizing.state.record import was_sized

RELEASE_SECONDS = 10


def decide(situation: Situation) -> Plan:
    at = without_warm_up(situation, standpoint_of(situation))
    plan = without_unneeded_raises(situation, _plan(situation, at))
    if not isinstance(plan.decision, Hold):
        return plan
    # Nothing of daemonfit's waits for room, whatever has become of the policy, and even in a pause.
    waits = at.setback is not None and at.setback.reason == Reason.DEFERRED and is_own_resize(situation)
    if waits and at.setback and (undo := take_back(situation, at.setback)):
        return replace(plan, decision=unless_backing_off(situation, undo))
    if situation.record.unboosted:
        plan = replace(plan, decision=_while_boosted(situation, plan.decision))
    if isinstance(plan.decision, Hold):
        return replace(plan, decision=naming_a_failed_start(situation, plan.decision))
    return plan


def _while_boosted(situation: Situation, hold: Hold) -> Hold | Resize:
    """Whatever else leaves the pod alone, only a pause keeps its startup boost from ending."""
    if situation.control == Control.PAUSED:
        return hold
    if isinstance(unboost := end_boost(situation, situation.policy or HANDS_OFF_POLICY), Resize):
        return unboost
    return hold


def _plan(situation: Situation, at: Standpoint) -> Plan:
    pod, directive = situation.pod, situation.directive
    policy = applying(situation.policy, situation.rival, situation.node)
    unmeasurable = why_unmeasurable(situation)
    if directive.pin and isinstance(policy, Hold):
        # A pin needs no policy, but it fights no rival.
        policy = applying(HANDS_OFF_POLICY, situation.rival)
        if isinstance(policy, Policy) and not unmeasurable:
            return plan_for(situation, at, held_by(directive, None, pod))
    if isinstance(policy, Policy):
        policy = unmeasurable or policy
    if isinstance(policy, Policy) and directive.holds_sizes:
        return plan_for(situation, at, held_by(directive, policy, pod))

    # Whatever is decided below, the report goes on saying what usage calls for.
    hands_off = policy if isinstance(policy, Hold) else None
    if isinstance(policy, Hold):
        plan = Plan(policy, at.advice, obstacle=situation.record.obstacle)
    else:
        plan = plan_by_usage(situation, at, policy)
    if _is_to_be_restored(situation, hands_off):
        sizes = with_stated(_steady_cpu(situation), situation.template)
        target = back_to(sizes, "the pod has its template's size; requests that it was given stay")
        decision = plan_for(situation, at, target).decision
        return replace(plan, decision=decision, obstacle=at.obstacle, birth=at.current if plan.birth else {})
    if directive.pause:
        return plan if hands_off else replace(plan, decision=directive.pause.hold)
    if situation.record.unpinned and not directive.pin:
        return _after_a_pin(situation, at, plan, hands_off)
    return plan if isinstance(policy, Hold) else at_once(situation, at, policy, plan)


def _steady_cpu(situation: Situation) -> Sizes:
    """Returns the CPU requests that boosts return to, which count where the template states none."""
    unboosted = situation.record.unboosted
    steady = without_boost(situation.pod.spec_sizes, unboosted)
    return {name: Size({CPU: cpu}) for name in unboosted if (cpu := steady[name].requests.get(CPU))}


def _after_a_pin(situation: Situation, at: Standpoint, plan: Plan, hands_off: Hold | None) -> Plan:
    """Restores the values that a pin took the place of. A rescue comes first."""
    pod = situation.pod
    if isinstance(plan.decision, Resize) and is_urgent(plan.decision):
        return plan
    earlier = with_stated(pod.spec_sizes, situation.record.unpinned)
    target = back_to(earlier, "the pod has its earlier size")
    decision = plan_for(replace(situation, template=earlier), at, target).decision
    if hands_off and at.progress == Progress.POD_CGROUP_STALE and pod.down_from_oom and isinstance(decision, Hold):
        decision = Hold(Reason.POD_CGROUP_STALE, "the pod's own cgroup has kept the pinned limit; delete the pod")
    decision = replace(decision, message=f"the pin has ended: {decision.message}")
    return replace(plan, decision=decision, obstacle=at.obstacle)


def _is_to_be_restored(situation: Situation, hands_off: Hold | None) -> bool:
    """Only what daemonfit changed is ever restored."""
    record = situation.record
    if not was_sized(situation.pod, record) or situation.rival:
        return False
    if situation.control == Control.RESTORING:
        return hands_off is None or record.governed_at is not None or bool(record.unpinned) or _is_ours(situation)
    released = hands_off is not None and hands_off.reason in reasons(Trait.RELEASED) and not situation.directive.pause
    # A policy that is deleted and created again is not gone.
    patience = min(situation.settings.cooldown, RELEASE_SECONDS)
    return released and record.governed_at is not None and situation.now - record.governed_at >= patience


def _is_ours(situation: Situation) -> bool:
    """Says whether daemonfit was the last to size the pod, at its birth or since."""
    return is_own_resize(situation) if situation.record.resize else situation.pod.generation <= 1
