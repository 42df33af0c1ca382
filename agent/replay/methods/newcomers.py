"""The coordinator's part in a replay: an instance that joins late is born at the size that its peers have taught."""

import math
from collections import defaultdict
from collections.abc import Sequence

from agent.fleet.birth.first_pod import ruled_requests
from agent.model.quantity import GI, HOUR, RESOURCES, Amounts, Resource
from agent.model.rule import NodeShape, SizeRule
from agent.model.settings import Settings
from agent.replay.input.rows import NodeSize
from agent.replay.input.trace import Outline
from agent.replay.methods.daemonfit import DaemonfitSizer
from agent.sizing.rules.learning import Lesson, differs, learn

RELEARN_SECONDS = HOUR
"""So that instances that leave have taught before they go. One that is silent for this long has left."""
FRESH_SECONDS = 300
"""A newcomer takes a rule that is this young as it is."""


class _Peers:
    """A workload's instances for which the trace has the same node columns."""

    def __init__(self) -> None:
        self.members: list[tuple[NodeShape, DaemonfitSizer]] = []
        self.last_arrival = self._learned_at = -math.inf
        self._rules: dict[Resource, SizeRule | None] = dict.fromkeys(RESOURCES)

    def relearn(self, time: float) -> None:
        if time - self._learned_at < FRESH_SECONDS:
            return
        self._learned_at, since = time, time - RELEARN_SECONDS
        for resource, stored in self._rules.items():
            lessons = [Lesson(shape, need) for shape, sizer in self.members if (need := sizer.need(resource, since))]
            if differs(stored, rule := learn(resource, lessons, stored)):
                self._rules[resource] = rule

    def birth(self, shape: NodeShape) -> Amounts:
        return ruled_requests(self._rules, shape)


class Newcomers:
    def __init__(self, trace: Outline, sizers: Sequence[DaemonfitSizer | None]) -> None:
        """`sizers` are in the order of the trace's instances. None stands for one that is played elsewhere."""
        groups: dict[tuple[str, bool, bool], _Peers] = defaultdict(_Peers)
        self._waiting: list[tuple[float, _Peers, NodeShape, DaemonfitSizer]] = []
        for instance, (time, size), sizer in zip(trace.instances, trace.arrivals, sizers, strict=True):
            if sizer is None:
                continue
            peers, shape = groups[instance.workload, size.cores > 0, size.memory_bytes > 0], _shape(size)
            peers.members.append((shape, sizer))
            peers.last_arrival = max(peers.last_arrival, time)
            self._waiting.append((time, peers, shape, sizer))
        self._waiting.sort(key=lambda entry: entry[0], reverse=True)
        self._groups = list(groups.values())
        self._relearn_at = self.due = trace.start
        """When `advance` next has something to do."""

    def advance(self, time: float) -> None:
        """Call before any sample at `time` is played, so that none of them has a part in a size at that time."""
        if time >= self._relearn_at:
            self._relearn_at = time + RELEARN_SECONDS
            self._groups = [peers for peers in self._groups if peers.last_arrival >= time]
            for peers in self._groups:
                peers.relearn(time)
        while self._waiting and self._waiting[-1][0] <= time:
            _, peers, shape, sizer = self._waiting.pop()
            peers.relearn(time)
            sizer.start_with(peers.birth(shape))
        self.due = min(self._waiting[-1][0], self._relearn_at) if self._waiting else math.inf


def inseparable(trace: Outline, workload: list[int]) -> list[list[int]]:
    """Splits a workload's instances into groups, none of which can teach another."""
    arrivals = [trace.arrivals[number].time for number in workload]
    first_lesson = min(arrivals) + Settings().warmup - max(trace.intervals[number] for number in workload)
    return [[number] for number in workload] if max(arrivals) <= max(first_lesson, min(arrivals)) else [workload]


def _shape(size: NodeSize) -> NodeShape:
    """A fact that the trace lacks is the same on every node, and so explains nothing."""
    return NodeShape(cores=size.cores or 1, gibibytes=size.memory_bytes / GI or 1, max_pods=1, pods=1)
