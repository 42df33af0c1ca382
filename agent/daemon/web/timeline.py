"""A container's last day, for the node's page. It lives in memory only, and its size is fixed."""

import math
from array import array
from collections.abc import Iterator
from typing import NamedTuple

POINTS = 144
LONGEST_STEP = 600


class Point(NamedTuple):
    time: float
    usage: float
    request: float
    """Zero when absent, like the limit."""
    limit: float


_WIDTH = len(Point._fields)


class Timeline:
    """Points start one sample apart, and are merged in pairs as time passes. Each keeps its highest usage."""

    def __init__(self) -> None:
        self._values = array("d")
        self._step = 0.0

    def __iter__(self) -> Iterator[Point]:
        values = self._values
        return (Point(*values[start : start + _WIDTH]) for start in range(0, len(values), _WIDTH))

    def add(self, point: Point) -> None:
        values = self._values
        last = Point(*values[-_WIDTH:]) if values else None
        if last and point.time < last.time:
            del values[:]  # The clock was set back.
        elif last and point.time - last.time < self._step:
            values[-_WIDTH:] = array("d", _merged(last, point))
            return
        values.extend(point)
        if len(values) > POINTS * _WIDTH:
            self._make_room()

    def _make_room(self) -> None:
        if self._step >= LONGEST_STEP:
            del self._values[:_WIDTH]
            return
        points = list(self)
        self._step = min(2 * (points[-1].time - points[0].time) / POINTS, LONGEST_STEP)
        pairs = (points[2 * index : 2 * index + 2] for index in range(math.ceil(len(points) / 2)))
        self._values = array("d", (value for pair in pairs for value in _merged(pair[0], pair[-1])))


def _merged(first: Point, second: Point) -> Point:
    return second._replace(time=first.time, usage=max(first.usage, second.usage))
