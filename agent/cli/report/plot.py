"""A scatter plot of a DaemonSet's need against the size of its nodes, in pixels."""

import math
from typing import NamedTuple

from agent.fleet.savings.tally import DaemonSetTally
from agent.model.quantity import CPU, GI, MEMORY, MI, Resource

WIDTH, HEIGHT = 440, 150
DOT_GRID = 2
"""Dots closer than this are drawn once, which keeps the page small at any number of nodes."""
_UNITS = {CPU: ((1, "m"), (1000, "")), MEMORY: ((MI, "Mi"), (GI, "Gi"))}


class Axis:
    """From zero to a round value."""

    def __init__(self, resource: Resource, highest: float, pixels: int) -> None:
        small, large = _UNITS[resource]
        unit, suffix = large if highest >= 2 * large[0] else small
        least = max(highest / unit / 5, 1e-3)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= least)
        steps = max(math.ceil(highest / unit / step), 1)
        self._scale = pixels / (steps * step * unit)
        self.ticks = [(round(pixels * n / steps), f"{n * step:g}{suffix if n else ''}") for n in range(steps + 1)]

    def at(self, value: float) -> int:
        return round(value * self._scale)


class Plot(NamedTuple):
    across: Axis
    up: Axis
    dots: str
    """SVG path data."""
    template: int | None
    """The height of the template's request."""


def plot(tally: DaemonSetTally, resource: Resource) -> Plot | None:
    sizes, needs = tally.points[resource]
    if not sizes:
        return None
    template = sum(size.requests.get(resource, 0) for size in tally.template.values())
    across, up = Axis(resource, max(sizes), WIDTH), Axis(resource, max(max(needs), template), HEIGHT)
    dots = {
        (across.at(size) // DOT_GRID * DOT_GRID, HEIGHT - up.at(need) // DOT_GRID * DOT_GRID)
        for size, need in zip(sizes, needs, strict=True)
    }
    return Plot(across, up, "".join(f"M{x} {y}h0" for x, y in sorted(dots)), up.at(template) if template else None)
