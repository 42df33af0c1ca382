"""Learns how a container's need follows its node, from what the fleet's nodes have settled on."""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import mul

from msgspec import Struct
from msgspec.structs import replace

from agent.model.quantity import CPU, MI, STEP, Resource
from agent.model.rule import LARGEST, Experience, Facts, NodeShape, SizeRule
from agent.sizing.node_rules.selection import LEAST_NODES, Fit, NodeNeed, fit_rule, spaced
from agent.sizing.usage.demand import MARGIN

JUDGED_NODES = 1000
ENOUGH_NODES = 100
"""This many nodes teach as well as any number."""
WIDER = 1.5
WORTH_WRITING = 1.08
"""More than two fits of one fleet differ by chance, and less than the headroom in a need."""
CONTRADICTED = 1.7
"""Standard deviations by which the nodes that only the old rule misses outnumber those that only the new one does."""
_LARGEST_FACT = 1e6
_SMALLEST_FACT = 1e-3


class Lesson(Struct, frozen=True):
    """One node's settled request, and the load that it goes with. Not trusted."""

    shape: NodeShape
    need: int


def learn(resource: Resource, lessons: Sequence[Lesson], previous: SizeRule | None) -> SizeRule | None:
    """None when too little is known. `previous` stands against fewer or narrower lessons unless they contradict it."""
    usable = sorted((each.shape.group, each.shape.facts, each.need) for each in lessons if _is_possible(each))
    points = [
        NodeNeed(
            group, (cores, gibibytes, max_pods or _SMALLEST_FACT, pods or _SMALLEST_FACT), max(need, STEP[resource])
        )
        for group, (cores, gibibytes, max_pods, pods), need in spaced(usable, JUDGED_NODES)
    ]
    fit = fit_rule(points, len(usable), previous.slopes if previous else (0, 0, 0, 0))
    if previous is None or previous.experience is None or _is_contradicted(previous, points, fit):
        return fit.rule if fit else None
    if fit is None or fit.rule.experience is None:
        return previous
    old, new = previous.experience, fit.rule.experience
    lost_groups = {group.name for group in previous.groups} - {point.group for point in points}
    if lost_groups or new.nodes < min(old.nodes, ENOUGH_NODES) or _is_wider(old, new):
        return previous
    # Otherwise a fleet that narrows a little at a time would wear the rule away.
    return replace(
        fit.rule, experience=replace(new, least=_each(min, old.least, new.least), most=_each(max, old.most, new.most))
    )


def differs(old: SizeRule | None, new: SizeRule | None) -> bool:
    """Whether `new` is worth a write of the policy's status, which every agent hears."""
    if old is None or new is None or old.experience is None or new.experience is None:
        return old != new
    if new.experience.nodes >= 2 * old.experience.nodes and old.experience.nodes < ENOUGH_NODES:
        return True
    if _is_wider(new.experience, old.experience):
        return True
    groups = {"", *(group.name for group in (*old.groups, *new.groups))}
    for shape in _probes(new.experience, groups):
        before, after = old.predict(shape) or 0, new.predict(shape) or 0
        if max(before, after) > min(before, after) * WORTH_WRITING + 1:
            return True
    return False


def describe_rule(resource: Resource, rule: SizeRule) -> str:
    """Such as `90Mi + 2.1Mi per pod`. The margin is part of the figures."""
    terms = (
        (rule.base, ""),
        (rule.per_pod, " per pod"),
        (rule.per_max_pod, " per pod slot"),
        (rule.per_core, " per core"),
        (rule.per_gibibyte, " per GiB"),
    )
    scale = 1 + rule.margin
    text = " + ".join(_amount(resource, amount * scale) + unit for amount, unit in terms if amount) or "0"
    if not rule.groups:
        return text
    factors = [group.factor * (1 + rule.group_margin) / scale for group in rule.groups]
    return f"{text}, times {min(factors):.2f} to {max(factors):.2f} in {len(factors)} known groups"


def _amount(resource: Resource, amount: float) -> str:
    value, unit = (amount, "m") if resource == CPU else (amount / MI, "Mi")
    digits = f"{value:.0f}" if value >= 10 else f"{float(f'{value:.2g}'):f}".rstrip("0").rstrip(".")
    return digits + unit


def _is_possible(lesson: Lesson) -> bool:
    shape = lesson.shape
    return (
        0 < lesson.need < LARGEST
        and _SMALLEST_FACT <= shape.cores < _LARGEST_FACT
        and _SMALLEST_FACT <= shape.gibibytes < _LARGEST_FACT
        and (shape.max_pods == 0 or 1 <= shape.max_pods < _LARGEST_FACT)
        and (shape.pods == 0 or _SMALLEST_FACT <= shape.pods < _LARGEST_FACT)
    )


def _is_contradicted(rule: SizeRule, points: Sequence[NodeNeed], fit: Fit | None) -> bool:
    """A node that the new fit misses as well is wild, and says nothing against the old rule."""
    only_old = only_new = 0
    by_group = {name: rule.for_group(name) for name in {point.group for point in points}}
    for index, point in enumerate(points):
        factor, margin = by_group[point.group]
        expected = (rule.base + sum(map(mul, rule.slopes, point.facts))) * factor
        tolerance = (1 + max(margin, 0)) * (1 + MARGIN)
        old_misses = not expected / tolerance <= point.need <= expected * tolerance
        new_misses = fit is not None and abs(fit.errors[index]) > math.log(tolerance)
        only_old += old_misses and not new_misses
        only_new += new_misses and not old_misses
    if only_old < LEAST_NODES:
        return False
    if fit is None:
        return only_old > len(points) / 2
    return only_old - only_new >= CONTRADICTED * math.sqrt(only_old + only_new)


def _is_wider(one: Experience, other: Experience) -> bool:
    """Running pods are left out at the low end, where they say only how new the newest node is."""
    higher = any(own > theirs * WIDER for own, theirs in zip(one.most, other.most, strict=True))
    return higher or any(own * WIDER < theirs for own, theirs in zip(one.least[:3], other.least[:3], strict=True))


def _each(pick: Callable[[float, float], float], one: Facts, other: Facts) -> Facts:
    cores, gibibytes, max_pods, pods = map(pick, one, other)
    return cores, gibibytes, max_pods, pods


def _probes(experience: Experience, groups: set[str]) -> Iterator[NodeShape]:
    """The smallest, a middling and the largest node."""
    middle = _each(lambda least, most: math.sqrt(least * most), experience.least, experience.most)
    for cores, gibibytes, max_pods, pods in (experience.least, middle, experience.most):
        for group in groups:
            yield NodeShape(cores=cores, gibibytes=gibibytes, max_pods=round(max_pods), pods=pods, group=group)
