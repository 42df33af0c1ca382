"""Turns the sizes that are wanted into sizes that the policy allows, the API accepts and the node can hold."""

from collections.abc import Callable

from msgspec import Struct

from agent.model.pod import QoS
from agent.model.quantity import RESOURCES, STEP, Amounts, Resource, describe_quantity, round_down
from agent.model.reason import Reason
from agent.model.size import Size, Sizes, changes
from agent.sizing.constraints import limit_range
from agent.sizing.constraints.bounds import Frame, Slot, Value, bound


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
        if frame.allowance:
            most = min(frame.allowance.entitled[resource], frame.allowance.reachable[resource])
            draft.trim_requests(resource, most, Reason.DAEMON_SHARE)
            draft.give_back(resource, frame.allowance.entitled[resource])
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
        return None if limit_range.admits(self.frame.rules, self.frame.pod, sizes) else Reason.LIMIT_RANGE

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
