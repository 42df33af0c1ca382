"""The stages that turn a wish into a valid size, and the record of which stage last set each value."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from agent.fleet.birth.sources import Source, Wish
from agent.fleet.samples import Requests
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES, STEP, Amounts, Resource, fits, round_down, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.fit import Bound, Fitted, Frame, Slot, admits, capped, fit
from agent.sizing.recommend import MIN_REQUEST, heap_floors
from agent.sizing.start import able_to_start, boosted, unbounded


def after_template_edits(wanted: Sizes, then: Sizes, now: Sizes) -> Sizes:
    """A person's edit since the wish wins if it is an increase, or if daemonfit had never moved that value."""
    sizes: Sizes = {}
    for name, size in now.items():
        want, old = wanted.get(name, size), then.get(name, Size())
        sizes[name] = Size(
            _follow(want.requests, old.requests, size.requests), _follow(want.limits, old.limits, size.limits)
        )
    return sizes


def fit_birth(
    pod: Pod,
    wanted: Sizes,
    policy: Policy,
    rules: tuple[LimitRule, ...],
    room: Amounts,
    quota: Size,
    limits_are_fitted: bool = False,
) -> Fitted:
    """Returns valid sizes for `pod`, which has its template's."""
    limits = {name: size.limits.get(MEMORY, 0) for name, size in wanted.items() if limits_are_fitted}
    frame = Frame(
        pod=pod,
        policy=policy,
        template=pod.spec_sizes,
        current=pod.spec_sizes,
        budget=total([room]),
        quota=quota,
        rules=rules,
        limit_floors=heap_floors(pod),
        limit_ceilings={Slot(name, MEMORY): Bound(limit, Reason.NODE_MEMORY) for name, limit in limits.items()},
    )
    return fit(wanted, frame)


def _follow(wanted: Amounts, then: Amounts, now: Amounts) -> Amounts:
    amounts = dict(now)
    for resource, amount in wanted.items():
        if amount != then.get(resource):
            raised = now.get(resource, 0) > then.get(resource, 0)
            amounts[resource] = max(amount, now[resource] if raised else 1)
    return amounts


def squeezed(pod: Pod, sizes: Sizes, room: Amounts, policy: Policy, rules: tuple[LimitRule, ...], quota: Size) -> Sizes:
    """Cuts the requests that `room` names below the pod's need, so that it can start at all, and grow in place."""
    # A Guaranteed pod's limits would be squeezed as well.
    if not room or pod.qos() == QoS.GUARANTEED:
        return sizes
    needs = pod.requests(sizes)
    most: Requests = {
        name: {
            r: round_down(size.requests[r] * room[r] / needs[r], STEP[r])
            for r in room
            if r in size.requests and r in policy.for_container(name).controlled
        }
        for name, size in sizes.items()
    }
    some = {name: {r: max(amount, STEP[r]) for r, amount in amounts.items()} for name, amounts in most.items()}
    fitted = fit_birth(pod, sizes, capped(policy, some), rules, needs, quota).sizes
    # On a node with nothing left, the scheduler passes only a request of zero.
    bare = {
        name: Size(size.requests | {r: 0 for r, amount in most[name].items() if not amount}, size.limits)
        for name, size in fitted.items()
    }
    return bare if pod.qos(bare) == pod.qos(fitted) and admits(rules, pod, bare) else fitted


def within_the_node(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    """Keeps the replacement of a shrunk daemon within its node, where others have taken the room that it gave up.

    It takes back what an edit added to the wish, which covers the pod's use. A new container is cut last.

    Where others have taken even the last pod's room, a request below its use is still better than no daemon.
    """
    sizes = _without_edits(pod, sizes, wish, policy, rules)
    needs = pod.requests(sizes)
    room = {resource: left.assured for resource, left in wish.admissible.items() if needs[resource] > left.at_best}
    return squeezed(pod, sizes, room, _allowing(policy, dict.fromkeys(sizes, room)), rules, wish.quota)


def _without_edits(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    needs = pod.requests(sizes)
    in_order = sorted(sizes.items(), key=lambda each: each[0] in wish.sizes)[::-1]
    most: Requests = {}
    for resource, left in wish.admissible.items():
        over = needs[resource] - left.assured if needs[resource] > left.at_best else 0
        for name, size in in_order:
            asked, least = size.requests.get(resource, 0), _least(pod, name, resource, wish)
            if over > 0 and least is not None and asked > least:
                cut = most.setdefault(name, {})[resource] = max(round_down(asked - over, STEP[resource]), least)
                over -= asked - cut
    return (
        fit_birth(pod, sizes, capped(_allowing(policy, most), most), rules, needs, wish.quota).sizes if most else sizes
    )


def _least(pod: Pod, name: str, resource: Resource, wish: Wish) -> int | None:
    if name in wish.sizes:
        return wish.sizes[name].requests.get(resource)
    renamed = sum(size.requests.get(resource, 0) for old, size in wish.sizes.items() if old not in pod.spec_sizes)
    # Of any other container nothing is known, and a Guaranteed pod's limit would be cut with its request.
    return MIN_REQUEST[resource] if pod.qos() != QoS.GUARANTEED else renamed or None


def _allowing(policy: Policy, cuts: Requests) -> Policy:
    """The policy may have been narrowed since it let the last pod shrink."""
    controlled = {name: {*amounts, *policy.for_container(name).controlled} for name, amounts in cuts.items()}
    limits = {"controls_limits": True, "allow_limits_below_template": True}
    return policy.changed({name: limits | {"controlled": tuple(sorted(each))} for name, each in controlled.items()})


def beside_old_pod(
    pod: Pod, sizes: Sizes, entry: DaemonReport, policy: Policy, rules: tuple[LimitRule, ...], quota: Size
) -> Sizes:
    """Where the old pod's growth took the room, the new one starts in what is left, and grows once that pod is gone."""
    needs, before = pod.requests(sizes), pod.requests(entry.template)
    short = [r for r in RESOURCES if entry.held.get(r, 0) > before[r] and needs[r] > entry.spare.get(r, 0)]
    if not policy.mode.resizes:
        return sizes
    return squeezed(pod, sizes, {r: entry.spare.get(r, 0) for r in short}, policy, rules, quota)


def with_start_limits(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    """A Guaranteed pod that has no room for those is born Burstable, which is better than Pending or in a loop."""
    able = able_to_start(pod, sizes, pod.spec_sizes, wish.start, policy)
    if able == sizes:
        return sizes
    room = {r: max(wish.room.get(r, 0), wish.admissible[r].assured if r in wish.admissible else 0) for r in RESOURCES}
    fitted = _raised(pod, sizes, able, policy, rules, room, wish.quota)
    if pod.qos(sizes) != QoS.GUARANTEED or fits(pod.limits(able), pod.limits(fitted)):
        return fitted
    burstable = {name: Size(size.requests, able[name].limits) for name, size in fitted.items()}
    limits = pod.limits(burstable)
    return burstable if admits(rules, pod, burstable) and fits(limits, limits | wish.quota.limits) else fitted


def with_boost(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    room = wish.room if wish.boosts_requests else {}
    return _raised(pod, sizes, boosted(sizes, wish.boosts), policy, rules, room, wish.quota)


def _raised(
    pod: Pod, sizes: Sizes, wanted: Sizes, policy: Policy, rules: tuple[LimitRule, ...], room: Amounts, quota: Size
) -> Sizes:
    """Raises `sizes` towards `wanted`, as far as there is room."""
    if not (names := [name for name in sizes if wanted[name] != sizes[name]]):
        return sizes
    others = {name: {"controlled": ()} for name in sizes if name not in names}
    return fit_birth(
        pod.with_specs(sizes), wanted, unbounded(policy, wanted, names).changed(others), rules, room, quota
    ).sizes


class Stage(StrEnum):
    """The stages act in this order."""

    TEMPLATE = "Template"
    WISH = "Wish"
    TEMPLATE_EDIT = "TemplateEdit"
    CAPS = "Caps"
    BOUNDS = "Bounds"
    ROOM = "Room"
    ADMISSION = "Admission"
    SURGE = "Surge"
    START = "Start"
    BOOST = "Boost"


class Origin(NamedTuple):
    stage: Stage
    reason: str = ""
    """The source of a wish or a cap, or the Reason of a bound."""


class Birth(Struct, frozen=True):
    sizes: Sizes
    source: Source
    origins: dict[tuple[str, Resource, str], Origin] = {}
    """The keys are container, resource and kind. A value that no stage has moved is the template's."""
    unboosted: Sizes = {}
    """What the containers with a startup boost return to."""

    def then(self, sizes: Sizes, origin: Origin | Callable[[Change], Origin]) -> "Birth":
        """Returns the result of one more stage."""
        moved = {each[:3]: origin(each) if callable(origin) else origin for each in changes(self.sizes, sizes)}
        return Birth(sizes, self.source, self.origins | moved)
