"""One DaemonSet's pod on this node, as the running agent knows it."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.daemon.sampling.probe import PodProbe, Probe, Sigkills
from agent.model.control import NO_DIRECTIVE, Directive, Forget, Orders
from agent.model.decision import Decision
from agent.model.pod import Pod, Workload
from agent.model.policy import Policy
from agent.model.quantity import Amounts, Resource
from agent.sizing.decide.resizer import Plan
from agent.sizing.state.record import DaemonRecord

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
    """Keeps a container's last day for the node's page, in a fixed amount of memory.

    Points start one sample apart, and are merged in pairs as time passes. Each keeps its highest usage.
    """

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


@dataclass(slots=True, eq=False)
class Daemon:
    workload: Workload
    record: DaemonRecord
    """The part that is checkpointed."""
    pod: Pod | None = None
    policy: Policy | None = None
    probes: dict[str, Probe] = field(default_factory=dict)
    starting: dict[str, int] = field(default_factory=dict)
    """The memory limits of the containers that may start at any moment."""
    timelines: dict[tuple[str, Resource], Timeline] = field(default_factory=dict)
    kills: Counter[str] = field(default_factory=Counter)
    """By container, since this agent started."""
    sigkills: Sigkills | None = None
    plan: Plan | None = None
    decision: Decision | None = None
    """The plan's, unless the agent could not follow it."""
    notes: list[str] = field(default_factory=list)
    asking_for: Amounts = field(default_factory=dict)
    """The pod's requests in a patch that is on its way."""
    outgoing: bool = False
    """A newer pod of the DaemonSet is on the node too, with a Daemon of its own."""
    pod_probe: PodProbe | None = None
    orders: Orders | None = None
    """`decision` was made under these."""
    directive: Directive = NO_DIRECTIVE
    forgets: list[Forget] = field(default_factory=list)

    def __str__(self) -> str:
        return str(self.workload)
