"""Puts the reason for leaving a pod alone into words."""

import heapq
from collections.abc import Iterable

from agent.model.decision import Hold
from agent.model.quantity import MEMORY, MI, Resource, describe_quantity, round_up
from agent.model.reason import ROUTINE, Kind, Reason, Trait, reasons
from agent.model.size import Change, Sizes
from agent.sizing.fit import Cap
from agent.sizing.recommend import RAISED_RULE, UNDONE_RULE, WAITING_RULE, WEIGHT_RULE, Advice, following, matters
from agent.sizing.situation import Situation
from agent.sizing.usage.demand import CYCLE_RULE
from agent.sizing.usage.memory import FULL_SHARE

HOLDERS_NAMED = 3
_KEPT_FOR_THE_CYCLE = "it keeps what its daily and weekly cycle will need, since freed room is likely to be taken"
_STANDING = {
    UNDONE_RULE: Hold(Reason.SHRINKING_STOPPED, "keeps its earlier size, because the pod failed with less"),
    RAISED_RULE: Hold(Reason.WARMING_UP, "was raised by hand or by another tool, and that stands for a warm-up"),
}
_FLOORS = {
    "oom": Reason.AFTER_OOM_KILL,
    "eviction-rank": Reason.WORKING_SET,
    "node-rule": Reason.SIZE_RULE,
    "raised-template": Reason.WARMING_UP,
    "starved": Reason.WAITING_FOR_CPU,
    WAITING_RULE: Reason.WAITING_FOR_CPU,
    WEIGHT_RULE: Reason.CPU_WEIGHT,
}
"""By the advice's rule. If several hold a pod, the first is named."""


def significant(caps: Iterable[Cap]) -> list[Cap]:
    return [cap for cap in caps if matters(Change(cap.container, cap.resource, "request", cap.allowed, cap.wanted))]


def hold_for(situation: Situation, cap: Cap) -> Hold:
    reason, leaks = cap.reason, _meets_a_leak(situation, cap)
    if reason == Reason.NO_ROOM and cap.wanted > situation.node.allocatable[cap.resource]:
        reason = Reason.NODE_CAPACITY
    if leaks and reason in reasons(Trait.CEILING):
        reason = Reason.SUSPECTED_LEAK
    obstacle = situation.record.obstacle
    # What the kubelet or the API server said tells more than the table can.
    failed = obstacle and obstacle.reason == reason and reason.kind == Kind.FAILING
    remedy = obstacle.message if obstacle and failed else reason.explanation
    holders = _holders(situation) if cap.reason == Reason.NODE_MEMORY else ""
    hint = "; its memory keeps rising, so look for a leak" if leaks and reason != Reason.SUSPECTED_LEAK else ""
    return Hold(reason, f"{cap}: {remedy}{holders}{hint}")


def _meets_a_leak(situation: Situation, cap: Cap) -> bool:
    history = situation.record.containers[cap.container]
    meets_its_use = cap.kind == "limit" or history.need_bytes >= cap.allowed * FULL_SHARE
    return cap.resource == MEMORY and cap.wanted > cap.allowed and meets_its_use and history.seems_to_leak


def _holders(situation: Situation) -> str:
    others = (pod for pod in situation.neighbours if pod.uid != situation.pod.uid)
    largest = heapq.nlargest(HOLDERS_NAMED, ((pod.reserved()[MEMORY], pod.namespace, pod.name) for pod in others))
    named = [f"{namespace}/{name} ({describe_quantity(MEMORY, held)})" for held, namespace, name in largest if held]
    return f"; the largest requests are those of {', '.join(named)}" if named else ""


def why_unchanged(situation: Situation, advice: dict[str, dict[Resource, Advice]], caps: Iterable[Cap]) -> Hold:
    """Unmet need comes first, then what is waited for, then what keeps the pod larger than it need be."""

    def rank(cap: Cap) -> tuple[bool, bool, bool]:
        is_a_leak = cap.reason in reasons(Trait.CEILING) and _meets_a_leak(situation, cap)
        return cap.reason in ROUTINE, cap.wanted < cap.allowed, is_a_leak

    ranked = sorted(significant(caps), key=rank)
    if ranked and (ranked[0].reason not in ROUTINE or ranked[0].wanted > ranked[0].allowed):
        return hold_for(situation, ranked[0])
    for name, each in advice.items():
        for resource, one in each.items():
            if standing := _STANDING.get(one.rule) or _STANDING.get(one.limit_rule):
                return Hold(standing.reason, f"{name} {resource} {standing.message}")
    for name, each in advice.items():
        for resource, one in each.items():
            if one.withheld and resource in situation.container_policy(name).controlled:
                goal = f" would go to {describe_quantity(resource, one.target)}" if one.target else ""
                return Hold(one.withheld, f"{name} {resource}{goal}: {one.withheld.explanation}")
    if ranked:
        return hold_for(situation, ranked[0])
    if floor := _held_by_a_floor(situation, advice):
        return floor
    kept = any(one.rule == CYCLE_RULE for each in advice.values() for one in each.values())
    reserved = any(one.reserve for each in advice.values() for one in each.values())
    matches = f"the size matches usage{', with a reserve for bursts' if reserved else ''}"
    return Hold(Reason.RIGHT_SIZED, _KEPT_FOR_THE_CYCLE if kept else matches)


def _held_by_a_floor(situation: Situation, advice: dict[str, dict[Resource, Advice]]) -> Hold | None:
    """Names what keeps a request above the one that usage and the reserve would give."""
    if boosted := next(iter(situation.record.unboosted), None):
        return Hold(Reason.STARTUP_BOOST, f"{boosted}: {Reason.STARTUP_BOOST.explanation}")
    held: dict[str, str] = {}
    for name, each in advice.items():
        burst = situation.record.containers[name].memory.burst
        if burst and burst.has_ended and MEMORY in situation.container_policy(name).controlled:
            peak = describe_quantity(MEMORY, round_up(burst.peak, MI))
            return Hold(Reason.AFTER_BURST, f"{name} memory reached {peak}: {Reason.AFTER_BURST.explanation}")
        for resource, one in each.items():
            if one.rule in _FLOORS and one.request and resource in situation.container_policy(name).controlled:
                usual = situation.reserve(name, resource).around(situation.estimate(name, resource))
                if following(resource, one.request, usual) < one.request:
                    held.setdefault(one.rule, f"{name} {resource} stays at {describe_quantity(resource, one.request)}")
    holds = (Hold(reason, f"{held[rule]}: {reason.explanation}") for rule, reason in _FLOORS.items() if rule in held)
    return next(holds, None)


def notes(situation: Situation, sizes: Sizes) -> list[str]:
    """Returns what a person should know about a pod of these sizes."""
    found = []
    for container in situation.pod.sized_containers:
        name, size = container.name, sizes[container.name]
        template = situation.template.get(name, container.spec)
        raised = size.limits.get(MEMORY, 0) > template.limits.get(MEMORY, 0)
        if raised and container.reads_memory_limit:
            found.append(f"{name} reads its memory limit at start, so it needs a restart to use a higher one")
        elif raised and container.heap_bytes:
            found.append(f"{name} has a fixed heap size: a higher limit needs that raised, and a restart, to be used")
        memory = situation.record.containers[name].last_memory
        if memory and not situation.pod.critical and 0 < size.requests.get(MEMORY, 0) < memory.working_set:
            found.append(f"{name}'s working set is above its request, so it ranks early in node-pressure eviction")
    return found
