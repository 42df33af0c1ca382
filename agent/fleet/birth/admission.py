"""The rule that keeps a daemon on its node: its next pod asks for no more than its node and quota are sure to admit.

It holds whatever has become of the policy. The pod starts that small, and its agent grows it in place.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import reported_room, stays_beside, vacated_for
from agent.fleet.queue import tolerates
from agent.fleet.state import Fleet, Unplaced
from agent.model.namespace import LimitRule
from agent.model.node import Node
from agent.model.pod import WHOLE_POD, Pod, QoS, Role
from agent.model.quantity import CPU, MEMORY, RESOURCES, STEP, Amounts, Resource, excess, fits, larger, round_up, total
from agent.model.report import DaemonReport, NodeReport
from agent.model.size import Size, Sizes
from agent.sizing.fit import CORE, admits

PARTS = 2**16
"""The way from a floor up to a wish is searched in this many steps."""


class Admission(Struct, frozen=True):
    room: Amounts
    """The node is sure to admit these requests."""
    ran: Sizes
    """The last size that ran. No limit is cut below it."""
    quota: Size = Size()


def sure_room(
    pod: Pod, entry: DaemonReport, report: NodeReport, node: Node, fleet: Fleet, site: Site | None, now: float
) -> Amounts:
    """Returns the room that is left for a successor once every Pending pod that can has taken its part."""
    if site and site.listed_pods is not None:
        return _room_among(site.listed_pods, pod, entry, report, node, replace(fleet, queue=site.queue or fleet.queue))
    vacated = vacated_for(pod, report, fleet)
    if fleet.is_attended(node.name):
        share = {resource: free // len(report.spec.daemons) for resource, free in report.spec.node.free.items()}
        left = total([vacated, entry.spare, share])
    else:
        left = total([vacated or _at_most(entry.spare, pod.requests())])
    left = excess(left, taken_first(left, vacated, node, fleet))
    # A report is too coarse to show which Pending pods fit, and a preemption cannot be put right by a second try.
    is_blind = site is not None and pod.may_preempt and not (site.queue or fleet.queue).is_calm(now)
    return left | dict.fromkeys(entry.tight, 0) if is_blind else left


def _room_among(
    pods: Sequence[Pod], pod: Pod, entry: DaemonReport, report: NodeReport, node: Node, fleet: Fleet
) -> Amounts:
    others = [each for each in pods if each.workload != pod.workload or stays_beside(each, pod, fleet)]
    placed = [each for each in others if each.unschedulable_since is None]
    left = excess(node.allocatable, total(each.reserved() for each in placed))
    # Other daemons may be born at this moment too.
    here = {pod.workload, *(each.workload for each in placed)}
    coming = {workload: each.placement for workload, each in fleet.daemon_sets_for(node) if workload not in here}
    absent = [each for each in report.spec.daemons if each.workload in coming]
    held = {} if any(each.uid == entry.pod_uid for each in placed) else entry.held
    unscheduled = [each for each in others if each.unschedulable_since is not None]
    # One that cannot start now has no claim on the room that this daemon held.
    barred = {each.workload for each in unscheduled if not fits(each.requests(), left)}
    barred |= {w for w, each in coming.items() if not tolerates((*each.tolerations, *each.added_tolerations), node)}
    theirs = total(each.held for each in absent if each.workload not in barred)
    vacated = total([held, *(each.held for each in absent)])
    left = excess(left, taken_first(left, vacated, node, fleet, [each.requests() for each in unscheduled]))
    return larger(_at_most(held, excess(left, theirs)), excess(left, total(map(reported_room, absent))))


def taken_first(left: Amounts, vacated: Amounts, node: Node, fleet: Fleet, daemons: Sequence[Amounts] = ()) -> Amounts:
    """Returns the most that Pending pods can take of what is `left`, now that daemons have `vacated` part of it.

    The scheduler binds them before the successor exists. One that fitted before is held up by something else.
    """
    before, parts = excess(left, vacated), []
    for requests, pods in (*fleet.queue.waiting_for(node, left), *((each, 1) for each in daemons)):
        if fits(requests, left) and not fits(requests, before):
            landing = min([pods, *(left[r] // amount for r, amount in requests.items() if amount)])
            parts.append({resource: amount * landing for resource, amount in requests.items()})
    return total(parts)


def after_failure(room: Amounts, failure: Unplaced) -> Amounts:
    """The scheduler has the last word. Where it has refused what seemed to fit, only a request of zero is sure."""
    refuted = [r for r, asked in failure.asked.items() if failure.tries > 1 or room[r] >= asked]
    return room | dict.fromkeys(refuted, 0)


def quota_for(pod: Pod, left: Size, fleet: Fleet, site: Site | None) -> Size:
    """Returns what is `left` of quotas for a new pod, once the one that it replaces has gone."""
    listed = (site and site.listed_pods) or ()
    leaving = [each for each in listed if each.workload == pod.workload and not stays_beside(each, pod, fleet)]
    requests, limits = total(each.reserved() for each in leaving), total(each.limits() for each in leaving)
    return Size(
        {resource: amount + requests[resource] for resource, amount in left.requests.items()},
        {resource: amount + limits[resource] for resource, amount in left.limits.items()},
    )


def admitted(pod: Pod, admission: Admission, rules: tuple[LimitRule, ...]) -> Pod:
    """Cuts the pod to its room and its quota, no further than it takes, and as far as LimitRanges allow."""
    room = admission.room | _at_most(admission.quota.requests, admission.room)
    cut = pod
    for resource in RESOURCES:
        cut = _Cut(cut, resource, admission.ran, rules).to_limit(admission.quota.limits.get(resource))
        cut = _Cut(cut, resource, admission.ran, rules).to_request(room[resource])
    spare = next((resource for resource in (CPU, MEMORY) if room[resource] >= STEP[resource]), None)
    if cut.qos() == QoS.BEST_EFFORT != pod.qos() and spare:
        # A pod without any request could never be grown.
        name, size = next(iter(cut.spec_sizes.items()))
        return cut.with_specs({name: size.replacing(spare, STEP[spare], None)})
    return cut


def every_size(pod: Pod) -> Sizes:
    """Returns the sizes of all containers, whether or not daemonfit sizes them, and that of the pod as a whole."""
    return {each.name: each.spec for each in pod.containers} | pod.spec_sizes


class _Cut:
    """Moves one resource of all containers together, from floors as far towards their wishes as fits."""

    def __init__(self, pod: Pod, resource: Resource, ran: Sizes, rules: tuple[LimitRule, ...]) -> None:
        self._pod, self._resource, self._ran, self._rules = pod, resource, ran, rules
        self._wished = every_size(pod)

    def to_limit(self, most: int | None) -> Pod:
        if most is None or self._pod.limits()[self._resource] <= most:
            return self._pod
        return self._largest(self._as_it_ran(limits=True), lambda pod: pod.limits()[self._resource] <= most)

    def to_request(self, most: int) -> Pod:
        """It first gives up what its predecessor did without, then what it needs, and last its init containers'.

        A Guaranteed pod stays so only in the first case. It then turns Burstable, since a lower limit could kill it.
        A heap that follows its request is cut only once all else has gone: a slow daemon is better than none.
        """

        def is_within(pod: Pod) -> bool:
            return pod.requests()[self._resource] <= most

        pod = self._pod
        if is_within(pod):
            return pod
        lasting = {WHOLE_POD, *(each.name for each in pod.containers if each.role != Role.INIT)}
        ran = self._as_it_ran(limits=False)
        heaps = {name: ran[name] for name in ran if self._resource == MEMORY and pod.heap_follows_request(name)}
        least = self._least(lasting) | heaps, self._least(None) | heaps
        choices = self._as_it_ran(limits=pod.qos() == QoS.GUARANTEED), *least
        if heaps and not is_within(bare := self._at(choices[-1], 0)):
            rest = _Cut(bare, self._resource, self._ran, self._rules)
            return rest._largest(rest._least(None), is_within)
        floors = next((each for each in choices if is_within(self._at(each, 0))), choices[-1])
        return self._largest(floors, is_within)

    def _as_it_ran(self, *, limits: bool) -> Sizes:
        resource, floors = self._resource, {}
        for name, size in self._wished.items():
            ran, request = self._ran.get(name, size), size.requests.get(resource)
            limit = size.limits.get(resource)
            limit = limit and min(limit, ran.limits.get(resource, limit)) if limits else limit
            floors[name] = self._valid(name, size, request and min(request, ran.requests.get(resource, 0)), limit)
        return floors

    def _least(self, names: set[str] | None) -> Sizes:
        return {
            name: self._valid(name, size, 0, size.limits.get(self._resource))
            if names is None or name in names
            else size
            for name, size in self._wished.items()
        }

    def _valid(self, name: str, size: Size, request: int | None, limit: int | None) -> Size:
        """Raises a floor to what LimitRanges ask of each container. No floor is above the wish."""
        resource, least = self._resource, request or 0
        for rule in (each for each in self._rules if each.per_pod == (name == WHOLE_POD)):
            limit = limit and max(limit, rule.min.get(resource, 0))
            by_ratio = round_up((limit or 0) / rule.max_ratio.get(resource, math.inf), STEP[resource])
            least = max(least, rule.min.get(resource, 0), by_ratio)
        wished = size.requests.get(resource)
        return size.replacing(resource, wished and min(least, wished, limit or wished), limit)

    def _largest(self, floors: Sizes, is_within: Callable[[Pod], bool]) -> Pod:
        def is_valid(part: int) -> bool:
            pod = self._at(floors, part)
            return admits(self._rules, pod, pod.spec_sizes)

        fitting = bisect_left(range(PARTS), True, key=lambda part: not is_within(self._at(floors, part))) - 1
        part = max(fitting, 0)
        return self._at(floors, part if is_valid(part) else bisect_left(range(PARTS), True, part, key=is_valid))

    def _at(self, floors: Sizes, part: int) -> Pod:
        resource, sizes = self._resource, {}
        for name, size in self._wished.items():
            floor = floors[name]
            limit = self._between(floor.limits.get(resource), size.limits.get(resource), part)
            request = self._between(floor.requests.get(resource), size.requests.get(resource), part)
            sizes[name] = size.replacing(resource, request and min(request, limit or request), limit)
        pod = self._pod.with_specs(sizes)
        if WHOLE_POD in sizes and (request := sizes[WHOLE_POD].requests.get(resource)) is not None:
            least, limit = pod.least_as_a_whole(), sizes[WHOLE_POD].limits.get(resource)
            request = max(request, least.requests[resource])
            limit = limit and max(limit, request, least.limits[resource])
            return pod.with_specs({WHOLE_POD: sizes[WHOLE_POD].replacing(resource, request, limit)})
        return pod

    def _between(self, floor: int | None, wish: int | None, part: int) -> int | None:
        if floor is None or wish is None or part == PARTS:
            return wish
        whole_cores = self._resource != MEMORY and floor and not (floor % CORE or wish % CORE)
        step = CORE if whole_cores else STEP[self._resource]
        return floor + (wish - floor) * part // PARTS // step * step


def _at_most(amounts: Amounts, most: Amounts) -> Amounts:
    return {resource: min(amount, most.get(resource, 0)) for resource, amount in amounts.items()}
