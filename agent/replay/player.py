"""One instance under daemonfit and under each baseline."""

import math
from collections.abc import Iterable, Sequence
from enum import Flag, StrEnum, auto
from itertools import repeat
from typing import NamedTuple

from agent.model.quantity import DAY
from agent.replay.input.trace import Instance, Outline
from agent.replay.methods.daemonfit import DaemonfitSizer
from agent.replay.methods.delayed import DelayedGrowth
from agent.replay.methods.one_size import OneSizeSizer, WorkloadSize
from agent.replay.methods.sizer import Requests, Sizer
from agent.replay.methods.vpa import NO_FLOORS, Recommender, VpaSizer
from agent.replay.output.timeline import EMPTY, PlotSeries
from agent.replay.score import Oracle, Tally, Use, unscored_seconds

_UNPLAYED = Requests(EMPTY, EMPTY)


class Method(StrEnum):
    DAEMONFIT = "daemonfit"
    VPA_PER_WORKLOAD = "vpa_per_workload"
    VPA_PER_NODE = "vpa_per_node"
    KRR = "krr"
    STATIC = "static"
    ORACLE = "oracle"


class Part(Flag):
    """The two need nothing of each other, so different processes can play them."""

    OWN = auto()
    BASELINES = auto()
    BOTH = OWN | BASELINES


class Nodes(NamedTuple):
    """What the trace's nodes are taken to be like."""

    tight: bool = False
    """daemonfit expects the room that it frees to be taken."""
    growth_delay: float = 0
    """The seconds that every method's increases wait."""


ROOMY = Nodes()


class Standings(NamedTuple):
    part: Part
    use: Use
    tallies: dict[Method, Tally]
    timeline: PlotSeries | None


class Pooled:
    """What the baselines share among a workload's instances."""

    def __init__(self, trace: Outline, birth: Requests) -> None:
        every = unscored_seconds(trace.end - trace.start) or DAY
        self.vpa = Recommender()
        self.krr = WorkloadSize(birth, trace.start, every, static=False)
        self.static = WorkloadSize(birth, trace.start, every, static=True)


class Player:
    """Only what depends on other instances is done row by row. The rest waits for `settle`, and is done in bulk."""

    def __init__(
        self,
        trace: Outline,
        number: int,
        workload: Pooled,
        birth: Requests,
        draw: bool,
        nodes: Nodes = ROOMY,
        part: Part = Part.BOTH,
    ) -> None:
        interval, length = trace.intervals[number], trace.end - trace.start
        self.instance: Instance = trace.instances[number]
        self.sizer = DaemonfitSizer(birth, interval, nodes.tight)
        self.use, self.oracle = Use(interval), Oracle()
        self.tallies = {method: Tally() for method in Method} | {Method.ORACLE: self.oracle.tally}
        self.timeline = PlotSeries(length) if draw else None
        self.part = part

        def delayed(sizer: Sizer) -> Sizer:
            return DelayedGrowth(sizer, nodes.growth_delay) if nodes.growth_delay else sizer

        self._own = delayed(self.sizer).step if Part.OWN in part else None
        self._pooled = delayed(VpaSizer(birth, interval, workload.vpa)).step if Part.BASELINES in part else None
        self._per_node = delayed(VpaSizer(birth, interval, Recommender(NO_FLOORS))).step
        sizers = {Method.KRR: OneSizeSizer(workload.krr), Method.STATIC: OneSizeSizer(workload.static)}
        self._one_size = [(method, sizer, delayed(sizer)) for method, sizer in sizers.items()]
        self._start, self._unscored = trace.start, unscored_seconds(length)
        self._time, self._size, self._is_new = -math.inf, _UNPLAYED, True
        self._rows: list[tuple[float, float, float, Requests, Requests]] = []

    def play(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        """Returns daemonfit's size during the sample."""
        size = self.take(time, millicores, memory_bytes)
        self.settle()
        return size

    def take(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        """As `play`, but the caller must `settle` before a day ends, scoring starts or a review is due."""
        if time != self._time:  # A repeated row counts once.
            self._time, own, pooled = time, self._own, self._pooled
            if own:
                self._size = own(time, millicores, memory_bytes)
            vpa = pooled(time, millicores, memory_bytes) if pooled else _UNPLAYED
            self._rows.append((time, millicores, memory_bytes, self._size, vpa))
        return self._size

    def settle(self) -> None:
        rows, self._rows = self._rows, []
        if rows and self._is_new:
            self._is_new = False
            self._score([rows.pop(0)], scored=False)
        if rows:
            self._score(rows, scored=rows[0][0] - self._start >= self._unscored)

    def finish(self) -> Standings:
        self.settle()
        self.oracle.end_hour()
        return Standings(self.part, self.use, self.tallies, self.timeline)

    def adopt(self, outcome: Standings) -> None:
        """Takes over what another process has played."""
        for method, tally in outcome.tallies.items():
            if (Part.OWN if method == Method.DAEMONFIT else Part.BASELINES) in outcome.part:
                self.tallies[method] = tally
        if Part.BASELINES in outcome.part:
            self.use, self.oracle.tally = outcome.use, outcome.tallies[Method.ORACLE]
        if self.timeline and outcome.timeline:
            self.timeline.overlay(outcome.timeline)

    def _score(self, rows: Sequence[tuple[float, float, float, Requests, Requests]], scored: bool) -> None:
        times, cpu, memory, own, vpa = zip(*rows, strict=True)
        elapsed = [time - self._start for time in times]
        sizes: dict[Method, Sequence[Requests]] = {Method.DAEMONFIT: own} if self._own else {}
        if self._pooled:
            sizes[Method.VPA_PER_WORKLOAD] = vpa
            sizes[Method.VPA_PER_NODE] = list(map(self._per_node, times, cpu, memory))
            for method, sizer, granted in self._one_size:
                wanted: Iterable[Requests] = repeat(sizer.learn(times, cpu, memory), len(times))
                sizes[method] = list(
                    map(granted.grant, times, wanted) if isinstance(granted, DelayedGrowth) else wanted
                )
            if scored:
                self.use.add_all(cpu, memory)
                self.oracle.add_all(elapsed, cpu, memory)
        for method, each in sizes.items():
            if scored:
                self.tallies[method].add_all(each, int(elapsed[0] // DAY), cpu, memory)
            else:
                self.tallies[method].requests = each[-1]
        if self.timeline:
            self.timeline.add_all(elapsed, (cpu, memory), own, vpa)
