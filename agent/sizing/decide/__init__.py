"""One decision: whether usage, an order or a restore sizes the pod, and what comes of that."""

from msgspec.structs import replace

from agent.model.control import Control, Pause
from agent.model.decision import Hold, Resize
from agent.model.policy import Policy, applying
from agent.model.quantity import RESOURCES
from agent.model.reason import Reason, Trait, reasons
from agent.sizing.advice.recommend import advise
from agent.sizing.advice.shortages import why_unmeasurable
from agent.sizing.claim import withdraw
from agent.sizing.decide.decider import LEFT_ALONE, Decider
from agent.sizing.decide.holder import Holder
from agent.sizing.decide.plan import Plan
from agent.sizing.outcomes import is_urgent
from agent.sizing.pin import (
    HANDS_OFF_POLICY,
    with_stated,
)
from agent.sizing.progress import Progress, applied_sizes, progress_of
from agent.sizing.restore import restore
from agent.sizing.setback import find_setback
from agent.sizing.situation import Situation
from agent.sizing.start.boost import end_boost
from agent.sizing.start.failures import naming_a_failed_start
from agent.sizing.state.record import was_sized

__all__ = ["Plan", "decide"]

RELEASE_SECONDS = 10


def decide(situation: Situation) -> Plan:
    plan = _plan(situation)
    return (
        replace(plan, decision=naming_a_failed_start(situation, plan.decision))
        if isinstance(plan.decision, Hold)
        else plan
    )


def _plan(situation: Situation) -> Plan:
    pod = situation.pod
    progress = progress_of(pod, situation.kernel)
    setback = find_setback(situation, progress)
    # A size that is merely unconfirmed may well be in the kernel, so the next one starts from it.
    stands = progress == Progress.DONE or (setback is not None and setback.reason == Reason.UNVERIFIED)
    current = pod.spec_sizes if stands else applied_sizes(pod)
    advice = {
        container.name: {r: advise(situation, container, current[container.name], r) for r in RESOURCES}
        for container in pod.sized_containers
    }
    policy = applying(situation.policy, situation.rival, situation.node)
    directive = situation.directive
    if directive.pin and isinstance(policy, Hold):
        policy = applying(HANDS_OFF_POLICY, situation.rival)  # A pin needs no policy, but it fights no rival.
    if isinstance(policy, Policy):
        policy = why_unmeasurable(situation) or policy
    if isinstance(policy, Hold):
        unboost = (
            end_boost(situation, situation.policy)
            if situation.policy and situation.control == Control.RUNNING
            else None
        )
        hands_off, plan = policy, Plan(unboost or policy, advice, obstacle=situation.record.obstacle)
    else:
        decider = Holder if directive.holds_sizes else Decider
        hands_off, plan = None, decider(situation, policy, advice, current, progress, setback).plan()
    if directive.holds_sizes and not hands_off:
        return plan
    if pod.claims and (hands_off or situation.control != Control.RUNNING):
        return replace(plan, decision=withdraw(situation, LEFT_ALONE))
    if _is_to_be_restored(situation, hands_off):
        decision, obstacle = restore(situation)
        return replace(plan, decision=decision, obstacle=obstacle, birth=current if plan.birth else {})
    if situation.control != Control.RUNNING and not hands_off:
        return replace(plan, decision=(directive.pause or Pause()).hold)
    if situation.record.unpinned and situation.control == Control.RUNNING and not directive.pin:
        return _after_a_pin(situation, plan, unrepaired=bool(hands_off) and progress == Progress.POD_CGROUP_STALE)
    return plan


def _after_a_pin(situation: Situation, plan: Plan, unrepaired: bool) -> Plan:
    """As carefully as a restore. A rescue, and the end of a claim, come first."""
    if situation.pod.claims or (isinstance(plan.decision, Resize) and is_urgent(plan.decision)):
        return plan
    earlier = with_stated(situation.pod.spec_sizes, situation.record.unpinned)
    decision, obstacle = restore(replace(situation, template=earlier))
    if unrepaired and situation.pod.down_from_oom and isinstance(decision, Hold):
        decision = Hold(Reason.POD_CGROUP_STALE, "the pod's own cgroup has kept the pinned limit; delete the pod")
    message = "the pod has its earlier size" if decision.reason == Reason.RESTORED else decision.message
    return replace(plan, decision=replace(decision, message=f"the pin has ended: {message}"), obstacle=obstacle)


def _is_to_be_restored(situation: Situation, hands_off: Hold | None) -> bool:
    """Only what daemonfit changed is ever restored."""
    pod, record = situation.pod, situation.record
    if not was_sized(pod, record) or situation.rival:
        return False
    if situation.control == Control.RESTORING:
        return hands_off is None or record.governed_at is not None or bool(record.unpinned)
    released = (
        hands_off is not None and hands_off.reason in reasons(Trait.RELEASED) and situation.control == Control.RUNNING
    )
    # A policy that is deleted and created again is not gone.
    patience = min(situation.settings.cooldown, RELEASE_SECONDS)
    return released and record.governed_at is not None and situation.now - record.governed_at >= patience
