"""Plays a trace through daemonfit and through each baseline, in one process or in several."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack

from agent.model.quantity import DAY, MI
from agent.replay.input.trace import POINT, Outline, Trace
from agent.replay.methods.newcomers import Newcomers, inseparable
from agent.replay.methods.sizer import Requests
from agent.replay.player import ROOMY, Method, Nodes, Part, Player, Pooled, Standings
from agent.replay.processes import worker_pool
from agent.replay.score import unscored_seconds

__all__ = ["DEFAULT_BIRTH", "ROOMY", "Method", "Nodes", "Player", "play"]

DEFAULT_BIRTH = Requests(100, 128 * MI)
BLOCK_ROWS = 2**12
UNSETTLED_ROWS = 2**16
UNSETTLED_ROWS_EACH = 64
ROWS_PER_JOB = 10_000
"""Fewer are not worth a process."""
BLOCKS_AHEAD = 32
"""How far one process may get ahead of another."""
_COST = {Part.OWN: 3, Part.BASELINES: 2}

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
        own = {number: player.sizer for number, player in self.players.items() if Part.OWN in player.part}
        self._newcomers = Newcomers(trace, [own.get(number) for number in range(len(trace.instances))])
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
        if time >= self._newcomers.due:
            self._newcomers.advance(time)

    def _settle(self) -> None:
        """In the order of their first rows, since a workload's first row brings its review."""
        for player in self._unsettled:
            player.settle()
        self._unsettled.clear()
        self._unsettled_rows = 0


_Played = Iterator[tuple[bytes, dict[int, Iterator[Requests]]]]


def _shares(trace: Trace, jobs: int) -> list[Share]:
    """The longest task first, each to whoever has the least so far."""
    workloads = defaultdict(list)
    for number, instance in enumerate(trace.instances):
        workloads[instance.workload].append(number)
    tasks = [(Part.BASELINES, numbers) for numbers in workloads.values()]
    tasks += [(Part.OWN, group) for numbers in workloads.values() for group in inseparable(trace, numbers)]
    costs = [_COST[part] * sum(trace.row_counts[number] for number in numbers) for part, numbers in tasks]
    lanes: list[tuple[int, int, Share]] = [(0, lane, {}) for lane in range(max(jobs, 1))]
    for cost, (part, numbers) in sorted(zip(costs, tasks, strict=True), key=lambda task: -task[0]):
        load, lane, share = lanes[0]
        share.update({number: share.get(number, part) | part for number in numbers})
        heapq.heapreplace(lanes, (load + cost, lane, share))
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
