"""Sizes a pod whose history has just been dropped, without the warm-up and the cooldown that would hold its size.

Only the template vouches for a size while the history is short, so the waived warm-up takes nothing below that.
"""

from msgspec.structs import replace

from agent.model.decision import Hold, Resize
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import Resource
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Size, increases
from agent.sizing.decide.autoscaler import held_for_autoscaler
from agent.sizing.decide.orders import Target, plan_for
from agent.sizing.decide.resizer import Plan, Standpoint
from agent.sizing.forgetting import awaits_a_reading
from agent.sizing.progress import Progress
from agent.sizing.recommend import Advice, advise_pod
from agent.sizing.situation import Situation

WARMUPS = 2
"""By then the history is warm, and sizes the pod by itself."""


def _has_forgotten_lately(situation: Situation) -> bool:
    forgot_at = situation.record.forgot_at
    return forgot_at is not None and situation.now - forgot_at < WARMUPS * situation.settings.warmup


def without_warm_up(situation: Situation, at: Standpoint) -> Standpoint:
    """Lowers the advice to what usage calls for, where it is above the template. Successors follow that too."""
    if not _has_forgotten_lately(situation):
        return at
    policy, record = situation.policy, situation.record
    # A stop on shrinking protects what the template gives, and that is kept here.
    policy = policy and replace(policy, fleet=replace(policy.fleet, shrink_stop=None))
    settings, record = replace(situation.settings, warmup=0), replace(record, failed_after_shrink_at=None)
    eager = advise_pod(replace(situation, settings=settings, record=record, policy=policy), at.current)

    def lowered(name: str, resource: Resource, one: Advice) -> Advice:
        template, least = situation.template.get(name, at.current[name]), eager[name][resource]
        # The target has the floor of a node's rule, which counts only during a warm-up. Its reserve may cover a
        # raised limit that is about to go.
        floor = max(least.request or 0, (one.target or 0) - one.reserve, template.requests.get(resource, 0))
        request = one.request and min(one.request, floor)
        limit = one.limit and min(one.limit, max(least.limit or 0, template.limits.get(resource, 0), request or 0))
        return replace(one, request=request, limit=limit)

    advice = {name: {r: lowered(name, r, one) for r, one in each.items()} for name, each in at.advice.items()}
    return replace(at, advice=advice)


def at_once(situation: Situation, at: Standpoint, policy: Policy, plan: Plan) -> Plan:
    """Puts one resize in the place of `plan`, which follows usage. It restarts nothing, and displaces nobody."""
    record, pod = situation.record, situation.pod
    # The kubelet refuses a cut by figures that are some seconds old, so one that was taken back is tried again.
    is_owed = record.resize is None or record.resize.undoes or record.resize.time < (record.forgot_at or 0)
    is_due = is_owed and _has_forgotten_lately(situation)
    yields = isinstance(plan.decision, Hold) or plan.decision.reason in reasons(Trait.BY_USAGE)
    if not (is_due and yields and policy.mode.resizes and at.progress == Progress.DONE):
        return plan
    if awaits_a_reading(record, pod, situation.now, situation.settings):
        return plan
    wanted = {name: _goal(situation, name, size, at.advice[name]) for name, size in at.current.items()}
    goal = held_for_autoscaler(situation, policy, at.advice, at.current, wanted)
    if goal == at.current:
        return plan
    gentle = replace(policy, mode=UpdateMode.IN_PLACE, allow_container_restart=False, allow_displacement=False)
    target = Target(stated=goal, reason=Reason.SHRINK, policy=gentle, rescuing=policy, arrived=Hold(Reason.SHRINK, ""))
    ordered = plan_for(situation, at, target)
    if not (isinstance(resize := ordered.decision, Resize) and resize.reason == target.reason):
        return plan
    reason = Reason.GROW if increases(at.current, resize.sizes) else Reason.SHRINK
    decision = replace(resize, reason=reason, message=f"after `daemonfit forget`: {resize.message}")
    return replace(ordered if goal == wanted else plan, decision=decision)


def _goal(situation: Situation, name: str, size: Size, advice: dict[Resource, Advice]) -> Size:
    """Returns the advised size, which is at least the template's where too little history is left."""
    template = situation.template.get(name, size)
    for resource, one in advice.items():
        request, limit = one.request, one.limit
        if one.observed_seconds < situation.settings.warmup:
            request = max(request or 0, template.requests.get(resource, 0)) or None
            limit = limit and max(limit, template.limits.get(resource, 0), request or 0)
        size = size.replacing(resource, request, limit)
    return size
