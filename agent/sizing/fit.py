"""Turns the sizes that are wanted into sizes that the policy allows, the API accepts and the node can hold."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from agent.model.namespace import LimitRule
from agent.model.pod import WHOLE_POD, Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import (
    CPU,
    MEMORY,
    RESOURCES,
    STEP,
    Amounts,
    Resource,
    describe_quantity,
    round_down,
    round_up,
)
from agent.model.reason import Reason
from agent.model.size import Size, Sizes, changes
from agent.sizing.room import Share

DEFAULT_MAX_LIMIT_FACTOR = 4
CORE = 1000


class Slot(NamedTuple):
    container: str
    resource: Resource


class Bound(NamedTuple):
    amount: int
    reason: Reason


class Frame(Struct, frozen=True, kw_only=True):
    """What a pod's sizes have to fit into."""

    pod: Pod
    policy: Policy
    template: Sizes
    current: Sizes
    budget: Amounts
    """The most that the whole pod may request if it grows."""
    budget_reason: Reason = Reason.NO_ROOM
    quota: Size = Size()
    """The most that the whole pod may request, or have as limits, under ResourceQuotas."""
    share: Share | None = None
    rules: tuple[LimitRule, ...] = ()
    pinned: dict[Slot, Reason] = {}
    """These stay as they are."""
    request_floors: dict[Slot, Bound] = {}
    limit_floors: dict[Slot, Bound] = {}
    limit_ceilings: dict[Slot, Bound] = {}
    raised_by_others: Sizes = {}
    """The default ceiling is no lower than these limits."""
    limits_only: bool = False
    """Requests move only where a limit forces them to."""

    def step(self, slot: Slot) -> int:
        """Whole cores stay whole: a static CPU manager gives exclusive cores for nothing else."""
        cores = self.template.get(slot.container, Size()).requests.get(CPU, 0)
        whole = slot.resource == CPU and cores and cores % CORE == 0 and self.pod.qos() == QoS.GUARANTEED
        return CORE if whole else STEP[slot.resource]

    @property
    def rules_for_each(self) -> list[LimitRule]:
        """Returns the rules that bound each of the sizes on its own."""
        return [rule for rule in self.rules if rule.per_pod == (self.pod.pod_level is not None)]

    def max_ratio(self, resource: Resource) -> float | None:
        ratios = [rule.max_ratio[resource] for rule in self.rules_for_each if resource in rule.max_ratio]
        return min(ratios, default=None)


class Value:
    """An amount, and the last bound that moved it."""

    def __init__(self, amount: int) -> None:
        self.amount = amount
        self.reason: Reason | None = None

    def at_least(self, bound: int | None, reason: Reason | None) -> None:
        if bound is not None and self.amount < bound:
            self.amount, self.reason = bound, reason

    def at_most(self, bound: int | None, reason: Reason | None) -> None:
        if bound is not None and self.amount > bound:
            self.amount, self.reason = bound, reason

    def exactly(self, amount: int, reason: Reason | None) -> None:
        self.at_least(amount, reason)
        self.at_most(amount, reason)


def bound(frame: Frame, slot: Slot, wanted: Size, guaranteed: bool) -> tuple[Value, Value]:
    """The request and the limit nearest to those wanted. Zero stands for absent. Later bounds win."""
    name, resource = slot
    policy, current = frame.policy.for_container(name), frame.current[name]
    old_request, old_limit = current.requests.get(resource, 0), current.limits.get(resource, 0)
    if resource not in policy.controlled or (name == WHOLE_POD and resource not in current.requests):
        return Value(old_request), Value(old_limit)

    request = Value(wanted.requests.get(resource, old_request))
    limit = Value(wanted.limits.get(resource, old_limit) if old_limit else 0)
    if not frame.limits_only:
        _bound_request(frame, slot, request, guaranteed)
    if old_limit:
        _bound_limit(frame, slot, limit, request, guaranteed)
        if guaranteed:
            request.exactly(limit.amount, limit.reason or Reason.QOS_CLASS)
        elif ratio := frame.max_ratio(resource):
            needed = round_up(math.ceil(limit.amount / ratio), STEP[resource])
            request.at_least(
                min(needed, max(policy.max_allowed.get(resource, needed), old_request)), Reason.LIMIT_RANGE
            )
        request.at_most(limit.amount, limit.reason)
    elif resource in current.limits:
        request.at_most(0, Reason.REJECTED)  # The kernel reads a limit of 0 as none, but the API server does not.
    if pin := frame.pinned.get(slot):
        request.exactly(old_request, pin)
        limit.exactly(old_limit, pin)
    return request, limit


def _bound_request(frame: Frame, slot: Slot, request: Value, guaranteed: bool) -> None:
    name, resource = slot
    policy = frame.policy.for_container(name)
    # In an outage a pod is born with its template's requests, and would preempt those that took the difference.
    would_preempt = frame.pod.may_preempt and not frame.policy.fleet.net
    if (frame.pod.critical or would_preempt) and resource not in policy.min_allowed:
        request.at_least(frame.template.get(name, Size()).requests.get(resource), Reason.CRITICAL_FLOOR)
    if resource == MEMORY and policy.reserve_percent and not policy.allow_limits_below_template:
        # An author who requests the whole limit has ruled out overcommitting, as in a Guaranteed pod.
        template = frame.template.get(name, Size())
        if template.requests.get(MEMORY) == template.limits.get(MEMORY) and not guaranteed:
            request.at_least(template.requests.get(MEMORY), Reason.TEMPLATE_LIMIT)
    if resource == MEMORY and frame.pod.heap_follows_request(name):
        # A restart reads the request again, so a cut in place would shrink the heap too.
        request.at_least(frame.template.get(name, Size()).requests.get(MEMORY), Reason.RUNTIME_LIMIT)
    request.at_least(policy.min_allowed.get(resource), Reason.MIN_ALLOWED)
    request.at_most(policy.max_allowed.get(resource), Reason.MAX_ALLOWED)
    _apply_limit_ranges(frame, resource, request)
    if name == WHOLE_POD:
        request.at_least(frame.pod.least_as_a_whole().requests[resource], Reason.POD_LEVEL_RESOURCES)
    if floor := frame.request_floors.get(slot):
        request.at_least(floor.amount, floor.reason)


def _bound_limit(frame: Frame, slot: Slot, limit: Value, request: Value, guaranteed: bool) -> None:
    name, resource = slot
    policy, old = frame.policy.for_container(name), frame.current[name].limits[resource]
    if not policy.controls_limits:
        limit.exactly(old, Reason.REQUESTS_ONLY)
        return
    template = frame.template.get(name, Size()).limits.get(resource) or old
    theirs = frame.raised_by_others.get(name, Size()).limits.get(resource, 0)
    default_ceiling = max(template * DEFAULT_MAX_LIMIT_FACTOR, policy.min_allowed.get(resource, 0), old, theirs)
    step = frame.step(slot)

    limit.at_least(request.amount, request.reason)
    if step == CORE:
        limit.amount = round_up(limit.amount, CORE)
    limit.at_most(policy.max_limit.get(resource, default_ceiling), Reason.MAX_LIMIT)
    if guaranteed:
        limit.at_most(policy.max_allowed.get(resource), Reason.MAX_ALLOWED)
    if ceiling := frame.limit_ceilings.get(slot):
        limit.at_most(max(ceiling.amount, old), ceiling.reason)
    if not policy.allow_limits_below_template:
        limit.at_least(template, Reason.TEMPLATE_LIMIT)
    _apply_limit_ranges(frame, resource, limit)
    if name == WHOLE_POD:
        least = frame.pod.least_as_a_whole()
        limit.at_least(max(least.limits[resource], least.requests[resource]), Reason.POD_LEVEL_RESOURCES)
    if floor := frame.limit_floors.get(slot):
        limit.at_least(min(floor.amount, old), floor.reason)
    if step == CORE and limit.amount != old:
        limit.amount = max(round_down(limit.amount, CORE), CORE)


def _apply_limit_ranges(frame: Frame, resource: Resource, value: Value) -> None:
    for rule in frame.rules_for_each:
        value.at_least(rule.min.get(resource), Reason.LIMIT_RANGE)
        value.at_most(rule.highest(resource), Reason.LIMIT_RANGE)


def admits(rules: Iterable[LimitRule], pod: Pod, sizes: Sizes) -> bool:
    for rule in rules:
        subjects = [sizes.get(container.name, container.spec) for container in pod.containers]
        if rule.per_pod:
            subjects += [sizes.get(WHOLE_POD, pod.pod_level)] if pod.pod_level else []
            requests = _set(pod.requests(sizes), pod.overhead, [size.requests for size in subjects])
            subjects = [Size(requests, _set(pod.limits(sizes), pod.overhead, [size.limits for size in subjects]))]
        if not all(_within(rule, size) for size in subjects):
            return False
    return True


def admits_resize(rules: Sequence[LimitRule], pod: Pod, sizes: Sizes) -> bool:
    return admits(rules, pod, sizes) and not would_add_defaults(rules, pod)


def would_add_defaults(rules: Iterable[LimitRule], pod: Pod) -> bool:
    """A pod that is older than its LimitRange gets the defaults with any resize, a memory limit included."""
    return any(
        not (
            rule.default_requests.keys() <= c.spec.requests.keys()
            and rule.default_limits.keys() <= c.spec.limits.keys()
        )
        for rule in rules
        if not rule.per_pod
        for c in pod.containers
    )


def _set(amounts: Amounts, overhead: Amounts, parts: list[Amounts]) -> Amounts:
    """LimitRanges leave out the overhead, and treat a sum as set if any container sets a part, even to 0."""
    return {r: amount - overhead.get(r, 0) for r, amount in amounts.items() if any(r in part for part in parts)}


def _within(rule: LimitRule, size: Size) -> bool:
    requests, limits = size.requests, size.limits
    return (
        all(requests.get(r, -1) >= least and limits.get(r, least) >= least for r, least in rule.min.items())
        and all(r in limits and max(limits[r], requests.get(r, 0)) <= most for r, most in rule.max.items())
        and all(_within_ratio(requests.get(r), limits.get(r), ratio) for r, ratio in rule.max_ratio.items())
    )


def _within_ratio(request: int | None, limit: int | None, ratio: float) -> bool:
    """In the API server's arithmetic, whose rounding can refuse a size that has exactly the ratio."""
    return bool(request and limit and limit / request * 1000 <= round(ratio * 1000))


class Cap(Struct, frozen=True):
    """A value that is not what usage calls for, and why."""

    container: str
    resource: Resource
    kind: str
    wanted: int
    allowed: int
    reason: Reason

    def __str__(self) -> str:
        wanted, allowed = (describe_quantity(self.resource, amount) for amount in (self.wanted, self.allowed))
        return f"{self.container} wants a {self.resource} {self.kind} of {wanted} and gets {allowed}"


class Fitted(Struct, frozen=True):
    sizes: Sizes
    caps: tuple[Cap, ...] = ()


def fit(wanted: Sizes, frame: Frame) -> Fitted:
    draft = _Draft(wanted, frame)
    for resource in RESOURCES:
        if frame.share:
            most = min(frame.share.entitled[resource], frame.share.reachable[resource])
            draft.trim_requests(resource, most, Reason.DAEMON_SHARE)
            draft.give_back(resource, frame.share.entitled[resource])
        draft.trim_requests(resource, frame.budget[resource], frame.budget_reason)
        draft.trim_requests(resource, frame.quota.requests.get(resource), Reason.QUOTA)
        draft.trim_limits(resource, frame.quota.limits.get(resource), Reason.QUOTA)
        if frame.rules:
            draft.obey_limit_ranges(resource)
    draft.keep_burstable()
    # What no single bound can express, such as a ratio for the whole pod, is checked on the result.
    for resources in ((), *((resource,) for resource in RESOURCES)):
        if not draft.objection(reverting=resources):
            draft.revert(resources, draft.objection() if resources else None)
            return draft.result()
    draft.revert(RESOURCES, draft.objection())
    return draft.result()


class _Draft:
    def __init__(self, wanted: Sizes, frame: Frame) -> None:
        self.frame = frame
        self.qos = frame.pod.qos()
        self.requests: dict[Slot, Value] = {}
        self.limits: dict[Slot, Value] = {}
        for name, current in frame.current.items():
            for resource in RESOURCES:
                slot = Slot(name, resource)
                bounded = bound(frame, slot, wanted.get(name, current), self.qos == QoS.GUARANTEED)
                self.requests[slot], self.limits[slot] = bounded
        self.wanted = wanted
        self.bounded_requests = {slot: value.amount for slot, value in self.requests.items()}

    def sizes(self, reverting: tuple[Resource, ...] = ()) -> Sizes:
        sizes = dict(self.frame.current)
        for slot, request in self.requests.items():
            if slot.resource not in reverting:
                size = sizes[slot.container]
                amount = request.amount if request.amount or slot.resource in size.requests else None
                sizes[slot.container] = size.replacing(slot.resource, amount, self.limits[slot].amount or None)
        return sizes

    def trim_requests(self, resource: Resource, most: int | None, reason: Reason) -> None:
        if most is not None:
            self._trim(resource, most, reason, self.frame.pod.requests, of_limits=False)

    def trim_limits(self, resource: Resource, most: int | None, reason: Reason) -> None:
        if most is not None:
            self._trim(resource, most, reason, self.frame.pod.limits, of_limits=True)

    def _trim(
        self, resource: Resource, most: int, reason: Reason, measure: Callable[[Sizes], Amounts], of_limits: bool
    ) -> None:
        """Takes growth back, from the last container first, until the pod as a whole is within `most`."""
        if measure(self.sizes())[resource] <= most:
            return
        most = max(most, measure(self.frame.current)[resource])
        for name, current in reversed(self.frame.current.items()):
            over = measure(self.sizes())[resource] - most
            if over <= 0:
                return
            slot = Slot(name, resource)
            request, limit = self.requests[slot], self.limits[slot]
            value, old = (limit, current.limits) if of_limits else (request, current.requests)
            value.at_most(max(round_down(value.amount - over, self.frame.step(slot)), old.get(resource, 0)), reason)
            if self.qos == QoS.GUARANTEED:
                limit.at_most(request.amount, reason)
            request.at_most(limit.amount or None, reason)

    def give_back(self, resource: Resource, most: int) -> None:
        """Undoes earlier growth beyond the template, for a daemon of higher priority. No limit is cut for that."""
        frame = self.frame
        if self.qos == QoS.GUARANTEED or frame.limits_only:
            return
        for name in reversed(frame.current):
            slot, policy = Slot(name, resource), frame.policy.for_container(name)
            over = frame.pod.requests(self.sizes())[resource] - most
            if over > 0 and resource in policy.controlled and slot not in frame.pinned:
                template = frame.template.get(name, Size()).requests.get(resource, 0)
                least = max(template, policy.min_allowed.get(resource, 0), STEP[resource])
                request = self.requests[slot]
                request.at_most(max(round_down(request.amount - over, STEP[resource]), least), Reason.DAEMON_SHARE)

    def obey_limit_ranges(self, resource: Resource) -> None:
        for rule in self.frame.rules:
            if rule.per_pod:
                self.trim_limits(resource, rule.highest(resource), Reason.LIMIT_RANGE)
                self.trim_requests(resource, rule.highest(resource), Reason.LIMIT_RANGE)
        if ratio := self.frame.max_ratio(resource):
            for name, current in self.frame.current.items():
                slot = Slot(name, resource)
                most = round_down(self.requests[slot].amount * ratio, STEP[resource])
                self.limits[slot].at_most(max(most, current.limits.get(resource, 0)), Reason.LIMIT_RANGE)

    def keep_burstable(self) -> None:
        """Requests that reach their limits everywhere would make the pod Guaranteed: one stays a step short."""
        if self.qos != QoS.BURSTABLE or self.frame.pod.qos(self.sizes()) != QoS.GUARANTEED:
            return
        for change in changes(self.frame.current, self.sizes()):
            slot, step = Slot(change.container, change.resource), STEP[change.resource]
            if change.kind == "request" and change.after > change.before:
                self.requests[slot].at_most(max(change.after - step, change.before), Reason.QOS_CLASS)
                return
            if change.kind == "limit" and change.after < change.before:
                self.limits[slot].at_least(min(change.after + step, change.before), Reason.QOS_CLASS)
                return

    def objection(self, reverting: tuple[Resource, ...] = ()) -> Reason | None:
        sizes = self.sizes(reverting)
        if self.qos != QoS.BEST_EFFORT and self.frame.pod.qos(sizes) != self.qos:
            return Reason.QOS_CLASS
        return None if admits(self.frame.rules, self.frame.pod, sizes) else Reason.LIMIT_RANGE

    def revert(self, resources: tuple[Resource, ...], reason: Reason | None) -> None:
        for slot, request in self.requests.items():
            if slot.resource in resources:
                current = self.frame.current[slot.container]
                request.exactly(current.requests.get(slot.resource, 0), reason)
                self.limits[slot].exactly(current.limits.get(slot.resource, 0), reason)

    def result(self) -> Fitted:
        caps: list[Cap] = []
        for slot, request in self.requests.items():
            wanted, limit = self.wanted.get(slot.container, Size()), self.limits[slot]
            wanted_request = wanted.requests.get(slot.resource, 0)
            if request.amount != self.bounded_requests[slot]:
                # minAllowed is a want too, when there is no room for it.
                wanted_request = max(wanted_request, self.bounded_requests[slot])
            if request.reason:
                caps.append(Cap(*slot, "request", wanted_request, request.amount, request.reason))
            if limit.reason:
                caps.append(Cap(*slot, "limit", wanted.limits.get(slot.resource, 0), limit.amount, limit.reason))
        return Fitted(self.sizes(), tuple(caps))


def within_policy(requests: dict[str, Amounts], policy: Policy) -> dict[str, Amounts]:
    """Holds requests to the policy's bounds, and leaves out the resources that it does not control."""
    bounded: dict[str, Amounts] = {}
    for name, amounts in requests.items():
        own = policy.for_container(name)
        raised = {r: max(amount, own.min_allowed.get(r, 0)) for r, amount in amounts.items() if r in own.controlled}
        bounded[name] = {r: min(amount, own.max_allowed.get(r, amount)) for r, amount in raised.items()}
    return bounded


def with_floors(requests: dict[str, Amounts], pod: Pod, policy: Policy) -> dict[str, Amounts]:
    """Returns what a pod of this template comes to request where these are called for, and there is room."""
    template, guaranteed = pod.spec_sizes, pod.qos() == QoS.GUARANTEED
    frame = Frame(pod=pod, policy=policy, template=template, current=template, budget={})
    floored = dict(requests)
    for name in requests.keys() & template.keys():
        wanted = Size(requests[name], requests[name] if guaranteed else {})
        floored[name] = {r: bound(frame, Slot(name, r), wanted, guaranteed)[0].amount for r in requests[name]}
    return floored


def capped(policy: Policy, most: dict[str, Amounts]) -> Policy:
    """Like maxAllowed, caps beat minAllowed and a critical pod's floor, and yield to LimitRanges and QoS."""
    fields = {}
    for name, caps in most.items():
        own = policy.for_container(name)
        lowered = {resource: min(cap, own.max_allowed.get(resource, cap)) for resource, cap in caps.items()}
        fields[name] = {"max_allowed": own.max_allowed | lowered}
    return policy.changed(fields)
