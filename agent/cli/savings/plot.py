"""The page's plots, in pixels: need against the size of nodes, need and size over time, and the ranked bars."""

import math
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, NamedTuple

from agent.insight.savings.document import DaemonSetPart, DayFigures, Report, worth
from agent.insight.savings.tally import DaemonSetTally
from agent.model.quantity import CPU, GI, MEMORY, MI, Resource

WIDTH, HEIGHT = 440, 150
DOT_GRID = 2
"""Dots closer than this are drawn once, which keeps the page small at any number of nodes."""
TREND_LINES = {
    "covering": "need of 9 nodes in 10",
    "need": "mean need",
    "recommended": "with the reserve",
    "applied": "size in force",
    "template": "template",
}
DATES_SHOWN = 5
_UNITS = {CPU: ((1, "m"), (1000, "")), MEMORY: ((MI, "Mi"), (GI, "Gi"))}

ORDERS: dict[str, Callable[[DaemonSetPart], Any]] = {
    "harm": lambda part: (-part.total.kills, -part.total.rescues, part.rank),
    "saving": lambda part: part.rank,
    "memory": lambda part: -(part.net.memory_bytes or 0),
    "CPU": lambda part: -(part.net.cpu_millicores or 0),
    "name": lambda part: (part.namespace, part.name),
}


class Axis:
    """An axis runs from zero to a round value."""

    def __init__(self, resource: Resource, highest: float, pixels: int) -> None:
        small, large = _UNITS[resource]
        unit, suffix = large if highest >= 2 * large[0] else small
        least = max(highest / unit / 5, 1 if unit == small[0] else 0)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
        steps = max(math.ceil(highest / unit / step), 1)
        self._scale = pixels / (steps * step * unit)
        self.ticks = [(round(pixels * n / steps), f"{n * step:g}{suffix if n else ''}") for n in range(steps + 1)]

    def at(self, value: float) -> int:
        return round(value * self._scale)


class Scatter(NamedTuple):
    across: Axis
    up: Axis
    dots: str
    """This is SVG path data."""
    template: int | None
    """This is the height of the template's request."""


def scatter(tally: DaemonSetTally, resource: Resource) -> Scatter | None:
    sizes, needs = tally.points[resource]
    if not sizes:
        return None
    template = sum(size.requests.get(resource, 0) for size in tally.template.values())
    across, up = Axis(resource, max(sizes), WIDTH), Axis(resource, max(max(needs), template), HEIGHT)
    dots = {
        (across.at(size) // DOT_GRID * DOT_GRID, HEIGHT - up.at(need) // DOT_GRID * DOT_GRID)
        for size, need in zip(sizes, needs, strict=True)
    }
    return Scatter(across, up, "".join(f"M{x} {y}h0" for x, y in sorted(dots)), up.at(template) if template else None)


class Trend(NamedTuple):
    dates: list[tuple[int, str]]
    up: Axis
    lines: dict[str, str]
    """This has SVG path data for each of `TREND_LINES`."""


def trend(days: Sequence[DayFigures], resource: Resource) -> Trend | None:
    """Draws a step for each day, and a gap for one that was not recorded."""
    amounts = {name: [getattr(day, name)[resource] for day in days] for name in TREND_LINES}
    if not (highest := max((amount or 0 for line in amounts.values() for amount in line), default=0)):
        return None
    numbers = [date.fromisoformat(day.date).toordinal() for day in days]
    span, up = numbers[-1] - numbers[0] + 1, Axis(resource, highest, HEIGHT)

    def x(number: float) -> int:
        return round((number - numbers[0]) * WIDTH / span)

    def steps(line: list[int | None]) -> str:
        path, ends = "", None
        for number, amount in zip(numbers, line, strict=True):
            if amount:
                y = HEIGHT - up.at(amount)
                path += (f"V{y}" if ends == number else f"M{x(number)} {y}") + f"H{x(number + 1)}"
                ends = number + 1
        return path

    marked = range(numbers[0], numbers[-1] + 1, math.ceil(span / DATES_SHOWN))
    dates = [(x(number + 0.5), f"{date.fromordinal(number):%b %d}") for number in marked]
    return Trend(dates, up, {name: steps(line) for name, line in amounts.items()})


class RankedRow(NamedTuple):
    part: DaemonSetPart
    places: dict[str, int]
    """These are its places in each of `ORDERS`. The page cannot sort, since mail filters would remove a script."""
    left: float
    """This and the next are percent of the track."""
    width: float
    frees: bool


def ranked_rows(report: Report) -> list[RankedRow]:
    parts = report.by_value
    values = [worth(part.net, report.prices) for part in parts]
    lowest, highest = min([0, *values]), max([0, *values])
    scale = 100 / (highest - lowest or 1)
    hurt = [each.daemon_set for each in report.harm.daemon_sets] if report.harm else []
    gravity = {name: place - len(hurt) for place, name in enumerate(hurt)}
    ordered = {name: sorted(parts, key=key) for name, key in ORDERS.items()}
    ordered["harm"].sort(key=lambda part: gravity.get(f"{part.namespace}/{part.name}", 0))
    places = {name: {part.rank: place for place, part in enumerate(each)} for name, each in ordered.items()}
    return [
        RankedRow(
            part,
            {name: by_rank[part.rank] for name, by_rank in places.items()},
            round((min(value, 0) - lowest) * scale, 2),
            round(abs(value) * scale, 2),
            value >= 0,
        )
        for part, value in zip(parts, values, strict=True)
    ]
