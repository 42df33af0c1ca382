"""The stages that turn a wish into a valid size, and the record of which stage last set each value."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from agent.fleet.birth.sources import Source, Wish
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, Amounts, Resource, fits, total
from agent.model.reason import Reason
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.fit import Bound, Fitted, Frame, Slot, admits, fit
from agent.sizing.runtime import heap_floors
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


def with_start_limits(pod: Pod, sizes: Sizes, wish: Wish, policy: Policy, rules: tuple[LimitRule, ...]) -> Sizes:
    """A Guaranteed pod that has no room for those is born Burstable, which is better than Pending or in a loop."""
    able = able_to_start(pod, sizes, pod.spec_sizes, wish.start, policy)
    if able == sizes:
        return sizes
    room = wish.admission.room if wish.admission else wish.room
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
    unsized: Sizes = {}
    """Init containers and others that daemonfit does not size, if the pod can start only with less for them too."""

    @property
    def is_cut_by_quota(self) -> bool:
        return Origin(Stage.ADMISSION, Reason.QUOTA) in self.origins.values()

    def then(self, sizes: Sizes, origin: Origin | Callable[[Change], Origin]) -> "Birth":
        """Returns the result of one more stage."""
        moved = {each[:3]: origin(each) if callable(origin) else origin for each in changes(self.sizes, sizes)}
        return Birth(sizes, self.source, self.origins | moved)
