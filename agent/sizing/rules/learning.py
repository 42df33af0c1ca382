"""Learns how a container's need follows its node, from what the fleet's nodes have settled on.

The rule is the simplest line that predicts held-out nodes best, with a margin from those errors. An error is the
logarithm of need over prediction: 10% off counts the same on any node, and a node that claims to be huge pulls no
harder than any other.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import le, mul
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.model.quantity import CPU, MI, STEP, Resource
from agent.model.rule import LARGEST, Experience, Facts, GroupFactor, NodeShape, SizeRule
from agent.sizing.usage.demand import MARGIN

# Fitting a line.
ROBUST_STEPS = 6
FINAL_STEPS = 2
FAR_OUT = 16
"""A node with this many times the median of a fact has no say until the others have drawn a line."""
EXACT = 0.01
WILD_DEVIATIONS = 4
LEAST_WILD = math.log(1.5)
UNKNOWN = math.log(100)
"""The error of a node about which the others say nothing."""
_DEVIATION_PER_MEDIAN = 1.4826
_TINY = 1e-9

Vector = Sequence[float]

T = TypeVar("T")

# Choosing among lines.
LEAST_NODES = 3
FITTED_NODES = 200
WORST_ERROR = math.log(3)
"""In comparing models, a worse miss counts as this."""
LEAST_GAIN = 0.005
SIGNIFICANT = 3
"""Standard errors by which a model must beat a simpler one..."""
OBVIOUS = 8
"""...unless it gains this many times its own mean error in all, and a third of the error: a few nodes can show that."""
CLOSE = 0.9
"""Of two equally simple models, the preferred one stays until the other has this share of its error."""
MAX_GROUPS = 32
LONGEST_LABEL = 63
MAX_FACTOR = math.log(8)
AGREEING_SHARE = 0.6
COVERED = 0.9
"""Of nodes, at their peak. A new pod is seldom there yet, and the agent grows the rest."""
WILD_SHARE = 0.1
"""More wild nodes than this are not a few: the margin must cover them."""
MAX_MARGIN = 3
MANY_NODES = 20

# Replacing a rule.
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


class NodeNeed(NamedTuple):
    group: str
    facts: Facts
    need: float


class Fit(NamedTuple):
    rule: SizeRule
    errors: list[float]
    """Of each point, held out."""


class Line(Struct, frozen=True):
    coefficients: list[float]
    """One for each column, none negative."""
    errors: list[float]
    """Of each node, against the line through the others."""


class _Model(NamedTuple):
    base: float
    slopes: Facts
    errors: list[float]

    @property
    def terms(self) -> list[int]:
        return [index for index, slope in enumerate(self.slopes) if slope]

    @property
    def loss(self) -> float:
        return fmean(_losses(self.errors))


def learn(resource: Resource, lessons: Sequence[Lesson], previous: SizeRule | None) -> SizeRule | None:
    """Returns None when too little is known.

    `previous` stands against fewer or narrower lessons unless they contradict it. If they do, and are too few to
    agree on another, as after a restart of their pods, it keeps its form and moves to their level.
    """
    usable = sorted((each.shape.group, each.shape.facts, each.need) for each in lessons if _is_possible(each))
    points = [
        NodeNeed(
            group, (cores, gibibytes, max_pods or _SMALLEST_FACT, pods or _SMALLEST_FACT), max(need, STEP[resource])
        )
        for group, (cores, gibibytes, max_pods, pods), need in spaced(usable, JUDGED_NODES)
    ]
    fit = fit_rule(points, len(usable), previous.slopes if previous else (0, 0, 0, 0))
    if previous is None or previous.experience is None:
        return fit.rule if fit else None
    if _is_contradicted(previous, points, fit):
        return fit.rule if fit else _moved_to(previous, points)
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
    """Says whether `new` is worth a write of the policy's status, which every agent hears."""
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
    text = " + ".join(_coefficient(resource, amount * scale) + unit for amount, unit in terms if amount) or "0"
    if not rule.groups:
        return text
    factors = [group.factor * (1 + rule.group_margin) / scale for group in rule.groups]
    return f"{text}, times {min(factors):.2f} to {max(factors):.2f} in {len(factors)} known groups"


def _coefficient(resource: Resource, amount: float) -> str:
    """Keeps two digits of a coefficient, which unlike a size can be a fraction of the smallest unit."""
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
    for index, point in enumerate(points):
        expected, (_, margin) = _expected(rule, point), rule.for_group(point.group)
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


def _moved_to(rule: SizeRule, points: Sequence[NodeNeed]) -> SizeRule | None:
    """Scales the rule to cover most of these nodes, and never just the heaviest one."""
    expected = [_expected(rule, point) * (1 + rule.for_group(point.group)[1]) for point in points]
    if min(expected) <= 0:
        return None
    ratios = sorted(point.need / amount for point, amount in zip(points, expected, strict=True))
    scale = ratios[min(int(len(ratios) * COVERED), len(ratios) - 2)]
    terms = ("base", "per_pod", "per_max_pod", "per_core", "per_gibibyte")
    return replace(rule, **{term: _rounded(getattr(rule, term) * scale) for term in terms})


def _expected(rule: SizeRule, point: NodeNeed) -> float:
    """Returns the rule's line at this node, without its margin and whatever its reach."""
    return (rule.base + sum(map(mul, rule.slopes, point.facts))) * rule.for_group(point.group)[0]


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


def spaced(items: Sequence[T], count: int) -> Sequence[T]:
    """Returns at most `count` items at even steps, so that of sorted items every kind keeps its share."""
    if len(items) <= count:
        return items
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def fit_rule(points: Sequence[NodeNeed], nodes: int, preferred: Facts) -> Fit | None:
    """`points` stand for `nodes` nodes. Facts with a slope in `preferred` win a tie. None if they say too little."""
    if len(points) < LEAST_NODES:
        return None
    model = _choose(spaced(points, FITTED_NODES), preferred)
    errors = model.errors
    if len(points) > FITTED_NODES:
        errors = [math.log(p.need / (model.base + sum(map(mul, model.slopes, p.facts)))) for p in points]
    groups, grouped_errors = _group_factors(points, errors)
    margin, group_margin = _margin(errors), _margin(grouped_errors) if groups else 0
    if margin is None and groups:
        margin = max(MAX_MARGIN if group_margin is None else group_margin, *(group.factor - 1 for group in groups))
    if margin is None or group_margin is None:
        return None
    wild = wild_beyond(grouped_errors)
    tame = [point.facts for point, error in zip(points, grouped_errors, strict=True) if abs(error) <= wild]
    per_core, per_gibibyte, per_max_pod, per_pod = map(_rounded, model.slopes)
    rule = SizeRule(
        base=_rounded(model.base),
        per_pod=per_pod,
        per_max_pod=per_max_pod,
        per_core=per_core,
        per_gibibyte=per_gibibyte,
        margin=round(margin, 2),
        groups=groups,
        group_margin=round(group_margin, 2),
        experience=_experience(tame, nodes),
    )
    return Fit(rule, grouped_errors)


def _choose(points: Sequence[NodeNeed], preferred: Facts) -> _Model:
    """Adds one fact at a time, two at most."""
    columns: list[Vector] = list(zip(*(point.facts for point in points), strict=True))
    needs, ones = [point.need for point in points], [1.0] * len(points)

    def model_of(terms: list[int]) -> _Model:
        line = fit_line([ones, *(columns[term] for term in terms)], needs)
        slope = defaultdict(float, zip(terms, line.coefficients[1:], strict=True))
        return _Model(line.coefficients[0], (slope[0], slope[1], slope[2], slope[3]), line.errors)

    varied = [term for term, column in enumerate(columns) if min(column) < max(column)]
    varied.sort(key=lambda term: not preferred[term])
    chosen = leader = model_of([])
    for size in (1, 2):
        if len(points) < 2 * size + 1 or len(leader.terms) < size - 1:
            break
        rivals = [model_of([*leader.terms, term]) for term in varied if term not in leader.terms]
        if not rivals:
            break
        least = min(rival.loss for rival in rivals)
        leader = next(rival for rival in rivals if rival.loss * CLOSE <= least + LEAST_GAIN / 5)
        if _beats(leader.errors, chosen.errors):
            chosen = leader
    return chosen


def _losses(errors: Vector) -> list[float]:
    return [abs(error) if -WORST_ERROR < error < WORST_ERROR else WORST_ERROR for error in errors]


def _beats(errors: Vector, simpler: Vector) -> bool:
    pairs = sorted(zip(_losses(errors), _losses(simpler), strict=True))
    if len(pairs) > LEAST_NODES + 1 and pairs[-1][0] > wild_beyond(errors):
        pairs.pop()  # Among a few nodes, one wild one would hide the difference.
    gains, loss = [before - after for after, before in pairs], fmean([after for after, _ in pairs])
    gain = fmean(gains)
    standard_error = math.sqrt(fmean([(each - gain) ** 2 for each in gains]) / (len(gains) - 1))
    return gain > max(LEAST_GAIN, min(SIGNIFICANT * standard_error, loss * max(OBVIOUS / len(gains), 0.5)))


def _group_factors(points: Sequence[NodeNeed], errors: list[float]) -> tuple[tuple[GroupFactor, ...], list[float]]:
    """No groups, unless one stands out from the line. Also the errors that remain."""
    members: dict[str, list[int]] = defaultdict(list)
    for index, point in enumerate(points):
        members[point.group].append(index)
    names = [name for name, each in members.items() if len(each) >= LEAST_NODES and 0 < len(name) <= LONGEST_LABEL]
    names = sorted(names, key=lambda name: -len(members[name]))[:MAX_GROUPS]
    offsets, remaining, wild = {}, list(errors), wild_beyond(errors)
    for name in names:
        ranked = sorted(members[name], key=errors.__getitem__)
        own, count = [errors[index] for index in ranked], len(ranked)
        offset = median(own)
        agreeing = sum(abs(error - offset) <= wild for error in own)
        if abs(offset) > MAX_FACTOR or agreeing < max(LEAST_NODES, count * AGREEING_SHARE):
            continue
        offsets[name] = offset
        for rank, index in enumerate(ranked):
            remaining[index] -= sum(own[place + (place >= rank)] for place in ((count - 2) // 2, (count - 1) // 2)) / 2
    # Every group gets a chance to stand out by luck, and a median is noisier than a mean.
    chance = (SIGNIFICANT + 2) * deviation(remaining)
    if all(abs(offset) < max(chance / math.sqrt(len(members[name])), MARGIN) for name, offset in offsets.items()):
        return (), errors
    return tuple(GroupFactor(name, round(math.exp(offsets[name]), 2)) for name in sorted(offsets)), remaining


def _margin(errors: Vector) -> float | None:
    """The share to add so that most nodes' peak use is covered. None if so few nodes disagree so much."""
    wild, few = wild_beyond(errors), max(len(errors) * WILD_SHARE, len(errors) > LEAST_NODES)
    tame = sorted(error for error in errors if abs(error) <= wild)
    above = sum(error > wild for error in errors)
    if above > few:
        tame = sorted(error for error in errors if error >= -wild)
    count = len(tame)
    spread = math.sqrt(fmean([error * error for error in tame]))
    if count < LEAST_NODES or (count < MANY_NODES and spread > 0.06 + 0.15 * (count - LEAST_NODES)):
        return None
    bound = tame[min(int(count * COVERED), count - 1)]
    if count < MANY_NODES:
        bound = max(bound, spread * (1.65 + 2.5 / (count - 1)))  # Student's t at 95%, nearly.
    elif above <= few:
        bound = min(bound, SIGNIFICANT * deviation(errors))  # Lies that are not quite wild.
    # A need already has headroom over use.
    margin = max(math.exp(min(bound, MAX_FACTOR)) / (1 + MARGIN) - 1, 0)
    return margin if margin <= MAX_MARGIN else None


def _experience(facts: Sequence[Facts], nodes: int) -> Experience:
    """Among many nodes, a fact counts once three of them have it."""
    skipped = LEAST_NODES - 1 if len(facts) >= MANY_NODES else 0
    columns = [sorted(column) for column in zip(*facts, strict=True)]

    def ranked(place: int) -> Facts:
        cores, gibibytes, max_pods, pods = (_rounded(column[place]) for column in columns)
        return cores, gibibytes, max_pods, pods

    return Experience(nodes=nodes, least=ranked(skipped), most=ranked(-1 - skipped))


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def deviation(errors: Vector) -> float:
    """The standard deviation that the smaller half of the errors implies."""
    return _DEVIATION_PER_MEDIAN * median(map(abs, errors))


def wild_beyond(errors: Vector) -> float:
    return max(WILD_DEVIATIONS * deviation(errors), LEAST_WILD)


def fit_line(columns: Sequence[Vector], needs: Vector) -> Line:
    """Least absolute errors first, then least squares without the wild nodes. All values must be positive."""
    typical = median(needs) / len(columns)
    middles = [median(column) for column in columns]
    coefficients = [typical / middle for middle in middles]
    central = [all(map(le, row, (middle * FAR_OUT for middle in middles))) for row in zip(*columns, strict=True)]
    for step in range(ROBUST_STEPS + FINAL_STEPS):
        predicted = _predict(columns, coefficients)
        errors = [math.log(need / guess) for need, guess in zip(needs, predicted, strict=True)]
        if step < ROBUST_STEPS:
            near = max(deviation(errors) / 2, EXACT)
            weights = [near / abs(error) if abs(error) > near else 1 for error in errors]
            if step < ROBUST_STEPS / 2:
                weights = list(map(mul, weights, central))
        else:
            wild = wild_beyond(errors)
            weights = [float(abs(error) <= wild) for error in errors]
        # Gauss-Newton: near this line, the logarithm is linear in the columns over the prediction.
        scaled = [[value / guess for value, guess in zip(column, predicted, strict=True)] for column in columns]
        solution, inverse = _solve_non_negative(scaled, weights, [1 + max(error, -0.9) for error in errors])
        coefficients = solution if any(solution) else coefficients

    leverages = [0.0] * len(needs)
    for column, row in zip(scaled, inverse, strict=True):
        parts = zip(leverages, weights, column, _predict(scaled, row), strict=True)
        leverages = [leverage + weight * value * other for leverage, weight, value, other in parts]
    held_out = []
    for need, guess, leverage in zip(needs, _predict(columns, coefficients), leverages, strict=True):
        held_out.append(math.log(need / guess) / (1 - leverage) if leverage < 0.999 else UNKNOWN)
    return Line(coefficients, held_out)


def _predict(columns: Sequence[Vector], coefficients: Vector) -> list[float]:
    sums = [coefficients[0] * value for value in columns[0]]
    for coefficient, column in zip(coefficients[1:], columns[1:], strict=True):
        sums = [total + coefficient * value for total, value in zip(sums, column, strict=True)]
    return sums


def _solve_non_negative(
    columns: Sequence[Vector], weights: Vector, targets: Vector
) -> tuple[list[float], list[list[float]]]:
    """Weighted least squares, and the inverse of its normal matrix. A column that would count negatively is dropped."""
    weighted = [list(map(mul, weights, column)) for column in columns]
    normal = [[sum(map(mul, left, right)) for right in columns] for left in weighted]
    moments = [sum(map(mul, left, targets)) for left in weighted]
    used = list(range(len(columns)))
    while True:
        inverse = _invert(normal, used)
        solution = [sum(map(mul, row, moments)) for row in inverse]
        negative = [index for index in used if solution[index] < 0]
        if not negative:
            return solution, inverse
        used.remove(negative[-1])


def _invert(matrix: list[list[float]], used: list[int]) -> list[list[float]]:
    """Gauss-Jordan in place. Rows and columns that are unused, or repeat earlier ones, come out as zero."""
    rows, swept = [list(row) for row in matrix], set()
    for index in used:
        pivot = rows[index][index]
        if pivot <= _TINY * matrix[index][index]:
            continue
        swept.add(index)
        rows[index][index] = 1
        rows[index] = [value / pivot for value in rows[index]]
        for other, row in enumerate(rows):
            if other != index:
                factor, row[index] = row[index], 0
                rows[other] = [value - factor * own for value, own in zip(row, rows[index], strict=True)]
    return [[value if {i, j} <= swept else 0 for j, value in enumerate(row)] for i, row in enumerate(rows)]
