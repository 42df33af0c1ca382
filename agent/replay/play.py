"""Plays a trace through daemonfit and through each baseline."""

import math
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from agent.model.quantity import MI
from agent.replay.input.trace import Instance, Trace
from agent.replay.methods.daemonfit import DaemonfitSizer
from agent.replay.methods.delayed import DelayedGrowth
from agent.replay.methods.newcomers import Newcomers
from agent.replay.methods.one_size import OneSizeSizer, WorkloadSize
from agent.replay.methods.sizer import DAY, Requests, Sizer
from agent.replay.methods.vpa import NO_FLOORS, Recommender, VpaSizer
from agent.replay.output.timeline import PlotSeries
from agent.replay.score import Oracle, Tally, Use, unscored_seconds

DEFAULT_BIRTH = Requests(100, 128 * MI)


class Method(StrEnum):
    DAEMONFIT = "daemonfit"
    VPA_PER_WORKLOAD = "vpa_per_workload"
    VPA_PER_NODE = "vpa_per_node"
    KRR = "krr"
    STATIC = "static"
    ORACLE = "oracle"


class Nodes(NamedTuple):
    """What the trace's nodes are taken to be like."""

    tight: bool = False
    """daemonfit expects the room that it frees to be taken."""
    growth_delay: float = 0
    """The seconds that every method's increases wait."""


ROOMY = Nodes()


class _Workload:
    """What the baselines share among a workload's instances."""

    def __init__(self, trace: Trace, birth: Requests) -> None:
        every = unscored_seconds(trace.end - trace.start) or DAY
        self.vpa = Recommender()
        self.krr = WorkloadSize(birth, trace.start, every, static=False)
        self.static = WorkloadSize(birth, trace.start, every, static=True)


class Player:
    """One instance under every method."""

    def __init__(
        self, trace: Trace, number: int, workload: _Workload, birth: Requests, draw: bool, nodes: Nodes = ROOMY
    ) -> None:
        interval, length = trace.intervals[number], trace.end - trace.start
        self.sizer = DaemonfitSizer(birth, interval, nodes.tight)
        sizers: dict[Method, Sizer] = {
            Method.DAEMONFIT: self.sizer,
            Method.VPA_PER_WORKLOAD: VpaSizer(birth, interval, workload.vpa),
            Method.VPA_PER_NODE: VpaSizer(birth, interval, Recommender(NO_FLOORS)),
            Method.KRR: OneSizeSizer(workload.krr),
            Method.STATIC: OneSizeSizer(workload.static),
        }
        if nodes.growth_delay:
            sizers = {method: DelayedGrowth(sizer, nodes.growth_delay) for method, sizer in sizers.items()}
        self.instance: Instance = trace.instances[number]
        self.use, self.oracle = Use(interval), Oracle()
        self.tallies = {method: Tally() for method in sizers} | {Method.ORACLE: self.oracle.tally}
        self.timeline = PlotSeries(length) if draw else None
        self._entrants = [(sizer.step, self.tallies[method]) for method, sizer in sizers.items()]
        self._own, self._vpa = self.tallies[Method.DAEMONFIT], self.tallies[Method.VPA_PER_WORKLOAD]
        self._start, self._unscored = trace.start, unscored_seconds(length)
        self._time = -math.inf

    def play(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        """Returns daemonfit's size during the sample."""
        elapsed = time - self._start
        if time == self._time:
            pass  # a repeated row counts once
        elif elapsed < self._unscored or self._time == -math.inf:
            for step, tally in self._entrants:
                tally.requests = step(time, millicores, memory_bytes)
        else:
            day = int(elapsed // DAY)
            for step, tally in self._entrants:
                tally.add(step(time, millicores, memory_bytes), day, millicores, memory_bytes)
            self.use.add(millicores, memory_bytes)
            self.oracle.add(elapsed, millicores, memory_bytes)
        self._time = time
        own, vpa = self._own.requests, self._vpa.requests
        assert own is not None and vpa is not None
        if self.timeline:
            self.timeline.add(elapsed, Requests(millicores, memory_bytes), own, vpa)
        return own


def play(
    trace: Trace,
    birth: Requests = DEFAULT_BIRTH,
    draw: bool = False,
    on_size: Callable[[int, Requests], None] | None = None,
    nodes: Nodes = ROOMY,
) -> list[Player]:
    """`on_size` is given each row's line and daemonfit's size during it."""
    workloads = {name: _Workload(trace, birth) for name in {instance.workload for instance in trace.instances}}
    players = [
        Player(trace, number, workloads[instance.workload], birth, draw, nodes)
        for number, instance in enumerate(trace.instances)
    ]
    newcomers = Newcomers(trace, [player.sizer for player in players])
    for time, number, line, millicores, memory_bytes in trace:
        if time >= newcomers.due:
            newcomers.advance(time)
        requests = players[number].play(time, millicores, memory_bytes)
        if on_size:
            on_size(line, requests)
    for player in players:
        player.oracle.end_hour()
    return sorted(players, key=lambda player: player.instance)
