"""Plays a trace's instances through daemonfit and through each baseline, in one process or in several."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from enum import Flag, StrEnum, auto
from itertools import repeat
from typing import NamedTuple

from agent.fleet.birth.first_pod import ruled_requests
from agent.fleet.tail import LEAST_NODES
from agent.model.quantity import DAY, GI, HOUR, MI, RESOURCES, Amounts, Resource
from agent.model.rule import NodeShape, SizeRule
from agent.model.settings import Settings
from agent.replay.input.rows import NodeSize
from agent.replay.input.trace import POINT, Instance, Outline, Trace
from agent.replay.methods.baselines import NO_FLOORS, OneSizeSizer, Recommender, VpaSizer, WorkloadSize
from agent.replay.methods.daemonfit import LEFT_AFTER, DaemonfitSizer, SharedTail
from agent.replay.methods.sizer import DelayedGrowth, Requests, Sizer
from agent.replay.processes import worker_pool
from agent.replay.score import EMPTY, Oracle, PlotSeries, Tally, Use, unscored_seconds
from agent.sizing.rules.learning import Lesson, differs, learn

_UNPLAYED = Requests(EMPTY, EMPTY)

RELEARN_SECONDS = HOUR
"""So that instances that leave have taught before they go."""
FRESH_SECONDS = 300
"""A newcomer takes a rule that is this young as it is."""

DEFAULT_BIRTH = Requests(100, 128 * MI)
BLOCK_ROWS = 2**12
UNSETTLED_ROWS = 2**16
UNSETTLED_ROWS_EACH = 64
ROWS_PER_JOB = 5000
"""Fewer are not worth a process."""
BLOCKS_AHEAD = 32
"""How far one process may get ahead of another."""


class Method(StrEnum):
    DAEMONFIT = "daemonfit"
    VPA_PER_WORKLOAD = "vpa_per_workload"
    VPA_PER_NODE = "vpa_per_node"
    KRR = "krr"
    STATIC = "static"
    ORACLE = "oracle"


class Part(Flag):
    """These need nothing of each other, so different processes can play them."""

    OWN = auto()
    BASELINES = auto()
    SPIKES = auto()
    """Memory's history alone, from which the workload's other instances borrow."""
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
    """Plays one instance under daemonfit and under each baseline.

    Only what depends on other instances is done row by row. The rest waits for `settle`, and is done in bulk.
    """

    def __init__(
        self,
        trace: Outline,
        number: int,
        workload: Pooled,
        birth: Requests,
        draw: bool,
        nodes: Nodes,
        part: Part,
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
        self._is_watched = Part.SPIKES in part
        self._pooled = delayed(VpaSizer(birth, interval, workload.vpa)).step if Part.BASELINES in part else None
        self._per_node = delayed(VpaSizer(birth, interval, Recommender(NO_FLOORS))).step
        sizers = {Method.KRR: OneSizeSizer(workload.krr), Method.STATIC: OneSizeSizer(workload.static)}
        self._one_size = [(method, sizer, delayed(sizer)) for method, sizer in sizers.items()]
        self._start, self._unscored = trace.start, unscored_seconds(length)
        self._time, self._size, self._is_new = -math.inf, _UNPLAYED, True
        self._rows: list[tuple[float, float, float, Requests, Requests]] = []

    def take(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        """Returns daemonfit's size during the sample. Call `settle` before a day ends, scoring starts or a review."""
        if time != self._time:  # A repeated row counts once.
            self._time, own, pooled = time, self._own, self._pooled
            if own:
                self._size = own(time, millicores, memory_bytes)
            elif self._is_watched:
                self.sizer.watch(time, memory_bytes)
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


class _Peers:
    """A workload's instances for which the trace has the same node columns."""

    def __init__(self) -> None:
        self.members: list[tuple[NodeShape, DaemonfitSizer]] = []
        self.last_arrival = self._learned_at = -math.inf
        self._rules: dict[Resource, SizeRule | None] = dict.fromkeys(RESOURCES)

    def relearn(self, time: float) -> None:
        if time - self._learned_at < FRESH_SECONDS:
            return
        self._learned_at, since = time, time - LEFT_AFTER
        for resource, stored in self._rules.items():
            lessons = [Lesson(shape, need) for shape, sizer in self.members if (need := sizer.need(resource, since))]
            if differs(stored, rule := learn(resource, lessons, stored)):
                self._rules[resource] = rule

    def birth(self, shape: NodeShape, template: Amounts) -> Amounts:
        return ruled_requests(self._rules, shape, template)


class Coordinator:
    """Shares each workload's tail, and has an instance that joins late born at the size that its peers have taught."""

    def __init__(self, trace: Outline, sizers: Sequence[DaemonfitSizer | None]) -> None:
        """`sizers` are in the order of the trace's instances. None stands for one that is played elsewhere."""
        groups: dict[tuple[str, bool, bool], _Peers] = defaultdict(_Peers)
        workloads: dict[str, list[DaemonfitSizer]] = defaultdict(list)
        self._waiting: list[tuple[float, _Peers, NodeShape, DaemonfitSizer]] = []
        for instance, (time, size), sizer in zip(trace.instances, trace.arrivals, sizers, strict=True):
            if sizer is None:
                continue
            peers, shape = groups[instance.workload, size.cores > 0, size.memory_bytes > 0], _shape(size)
            peers.members.append((shape, sizer))
            workloads[instance.workload].append(sizer)
            peers.last_arrival = max(peers.last_arrival, time)
            self._waiting.append((time, peers, shape, sizer))
        self._waiting.sort(key=lambda entry: entry[0], reverse=True)
        self._groups = list(groups.values())
        self._tails = [SharedTail(each) for each in workloads.values() if len(each) >= LEAST_NODES]
        self._relearn_at = self.due = trace.start
        """When `advance` next has something to do."""

    def advance(self, time: float) -> None:
        """Call before any sample at `time` is played, so that none of them has a part in a size at that time."""
        if time >= self._relearn_at:
            self._relearn_at = time + RELEARN_SECONDS
            self._groups = [peers for peers in self._groups if peers.last_arrival >= time]
            for peers in self._groups:
                peers.relearn(time)
            for tail in self._tails:
                tail.relearn(time)
        while self._waiting and self._waiting[-1][0] <= time:
            _, peers, shape, sizer = self._waiting.pop()
            peers.relearn(time)
            sizer.start_with(peers.birth(shape, sizer.template))
        self.due = min(self._waiting[-1][0], self._relearn_at) if self._waiting else self._relearn_at


def _teach_no_births(trace: Outline, workload: list[int]) -> bool:
    """Says whether all of a workload's instances arrive before any has a need to report."""
    arrivals = [trace.arrivals[number].time for number in workload]
    first_lesson = min(arrivals) + Settings().warmup - max(trace.intervals[number] for number in workload)
    return max(arrivals) <= max(first_lesson, min(arrivals))


def _shape(size: NodeSize) -> NodeShape:
    """A fact that the trace lacks is the same on every node, and so explains nothing."""
    return NodeShape(cores=size.cores or 1, gibibytes=size.memory_bytes / GI or 1, max_pods=1, pods=1)


_COST = {Part.OWN: 4, Part.BASELINES: 1}


Share = dict[int, Part]
"""What one process plays, by the instance's number."""


def play(
    trace: Trace,
    birth: Requests = DEFAULT_BIRTH,
    draw: bool = False,
    on_size: Callable[[int, Requests], None] | None = None,
    nodes: Nodes = ROOMY,
    jobs: int = 1,
    on_rows: Callable[[int], None] | None = None,
) -> list[Player]:
    """`on_size` is given each row's line and daemonfit's size during it, and `on_rows` how many more are played."""
    whole = _Lane(trace.outline(), dict.fromkeys(range(len(trace.instances)), Part.BOTH), birth, draw, nodes)
    shares = _shares(trace, min(jobs, len(trace) // ROWS_PER_JOB))
    played = _side_by_side(trace, shares, whole, on_size is not None) if len(shares) > 1 else _alone(trace, whole)
    for block, size_of in played:
        if on_size:
            for _, number, line, _, _ in POINT.iter_unpack(block):
                on_size(line, next(size_of[number]))
        if on_rows:
            on_rows(len(block) // POINT.size)
    return sorted(whole.players.values(), key=lambda player: player.instance)


class _Lane:
    """Sees every row, so that its clocks run as every other lane's do, and plays its share of them."""

    def __init__(self, trace: Outline, share: Share, birth: Requests, draw: bool, nodes: Nodes) -> None:
        self.options = birth, draw, nodes
        workloads: defaultdict[str, Pooled] = defaultdict(lambda: Pooled(trace, birth))
        self.players = {
            number: Player(trace, number, workloads[trace.instances[number].workload], birth, draw, nodes, part)
            for number, part in sorted(share.items())
        }
        own = {number: player.sizer for number, player in self.players.items() if player.part != Part.BASELINES}
        self._coordinator = Coordinator(trace, [own.get(number) for number in range(len(trace.instances))])
        self.most_unsettled = min(UNSETTLED_ROWS, UNSETTLED_ROWS_EACH * len(share))
        self._reviews = Pooled(trace, birth).krr
        self._start, self._unscored = trace.start, unscored_seconds(trace.end - trace.start)
        self._time, self._period = -math.inf, (0.0, True)
        self._unsettled: dict[Player, None] = {}
        self._unsettled_rows = 0

    def play(self, block: bytes) -> dict[int, list[Requests]]:
        """Returns daemonfit's sizes, by instance."""
        sizes: defaultdict[int, list[Requests]] = defaultdict(list)
        players, unsettled, now = self.players, self._unsettled, self._time
        for time, number, _, millicores, memory_bytes in POINT.iter_unpack(block):
            if time != now:
                self._advance(now := time)
            if player := players.get(number):
                unsettled[player] = None
                sizes[number].append(player.take(time, millicores, memory_bytes))
        self._unsettled_rows += sum(map(len, sizes.values()))
        if self._unsettled_rows >= self.most_unsettled:
            self._settle()
        return {number: each for number, each in sizes.items() if Part.OWN in players[number].part}

    def finish(self) -> dict[int, Standings]:
        self._settle()
        return {number: player.finish() for number, player in self.players.items()}

    def _advance(self, time: float) -> None:
        self._time, elapsed = time, time - self._start
        period = elapsed // DAY, elapsed < self._unscored
        if period != self._period or time >= self._reviews.due:
            self._settle()
            self._period = period
            if time >= self._reviews.due:
                self._reviews.review(time)
        if time >= self._coordinator.due:
            self._coordinator.advance(time)

    def _settle(self) -> None:
        """In the order of their first rows, since a workload's first row brings its review."""
        for player in self._unsettled:
            player.settle()
        self._unsettled.clear()
        self._unsettled_rows = 0


_Played = Iterator[tuple[bytes, dict[int, Iterator[Requests]]]]


def _shares(trace: Trace, jobs: int) -> list[Share]:
    """The longest task first, each to whoever has the least so far. A workload is split only if it fills a process."""

    def cost(part: Part, numbers: Iterable[int]) -> int:
        return _COST[part] * sum(trace.row_counts[number] for number in numbers)

    workloads = defaultdict(list)
    for number, instance in enumerate(trace.instances):
        workloads[instance.workload].append(number)
    lanes: list[tuple[int, int, Share]] = [(0, lane, {}) for lane in range(max(jobs, 1))]
    fair = sum(cost(part, range(len(trace.instances))) for part in _COST) / len(lanes)
    tasks = [(Part.BASELINES, numbers) for numbers in workloads.values()]
    for numbers in workloads.values():
        splits = cost(Part.OWN, numbers) > fair and _teach_no_births(trace, numbers)
        tasks += [(Part.OWN, [number]) for number in numbers] if splits else [(Part.OWN, numbers)]
    for part, numbers in sorted(tasks, key=lambda task: -cost(*task)):
        load, lane, share = lanes[0]
        share.update({number: share.get(number, part) | part for number in numbers})
        heapq.heapreplace(lanes, (load + cost(part, numbers), lane, share))
    for _, _, share in lanes:
        for name in {trace.instances[number].workload for number, part in share.items() if Part.OWN in part}:
            share.update({number: share.get(number, Part.SPIKES) | Part.SPIKES for number in workloads[name]})
    return [share for _, _, share in lanes if share]


def _alone(trace: Trace, lane: _Lane) -> _Played:
    for block in trace.blocks(min(BLOCK_ROWS, lane.most_unsettled)):
        yield block, {number: iter(sizes) for number, sizes in lane.play(block).items()}
    lane.finish()


def _side_by_side(trace: Trace, shares: Sequence[Share], whole: _Lane, with_sizes: bool) -> _Played:
    with ExitStack() as stack:
        pools = [stack.enter_context(worker_pool(1)) for _ in shares]
        opened = [
            pool.submit(_open, trace.outline(), each, *whole.options) for pool, each in zip(pools, shares, strict=True)
        ]
        for each in opened:
            each.result()
        sent: deque[tuple[bytes, list[Future[dict[int, list[Requests]]]]]] = deque()

        def collect(leaving: int) -> _Played:
            while len(sent) > leaving:
                block, answers = sent.popleft()
                yield block, {number: iter(sizes) for each in answers for number, sizes in each.result().items()}

        for block in trace.blocks(BLOCK_ROWS):
            sent.append((block, [pool.submit(_play, block, with_sizes) for pool in pools]))
            yield from collect(BLOCKS_AHEAD)
        yield from collect(0)
        for outcomes in [pool.submit(_finish) for pool in pools]:
            for number, outcome in outcomes.result().items():
                whole.players[number].adopt(outcome)


_lane: _Lane
"""In a worker process, which has one for as long as it lives."""


def _open(trace: Outline, share: Share, birth: Requests, draw: bool, nodes: Nodes) -> None:
    global _lane
    _lane = _Lane(trace, share, birth, draw, nodes)


def _play(block: bytes, with_sizes: bool) -> dict[int, list[Requests]]:
    sizes = _lane.play(block)
    return sizes if with_sizes else {}


def _finish() -> dict[int, Standings]:
    return _lane.finish()
