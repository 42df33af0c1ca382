"""The simplest rule that predicts held-out nodes best, with a margin from those errors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import mul
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from agent.model.rule import Experience, Facts, GroupFactor, SizeRule
from agent.sizing.node_rules.line import Vector, deviation, fit_line, wild_beyond
from agent.sizing.usage.demand import MARGIN

T = TypeVar("T")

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


class NodeNeed(NamedTuple):
    group: str
    facts: Facts
    need: float


class Fit(NamedTuple):
    rule: SizeRule
    errors: list[float]
    """Of each point, held out."""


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


def spaced(items: Sequence[T], count: int) -> Sequence[T]:
    """At most `count` items at even steps, so that of sorted items every kind keeps its share."""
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
