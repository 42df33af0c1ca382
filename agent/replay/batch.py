"""Replays one DaemonSet on some nodes, a piece of time at a time."""

import asyncio
import math
from collections.abc import Callable
from itertools import groupby

from msgspec import Struct

from agent.fleet.savings.tally import PodTraits
from agent.model.pod import Workload
from agent.model.quantity import Amounts
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.replay.doubts import Doubts, note_doubts
from agent.replay.input.prometheus.client import Connector, Prometheus
from agent.replay.input.prometheus.history import PodHistory, Span, Stay, read_piece
from agent.replay.methods.daemonfit import ReplayedDaemon

LASTING_SAMPLES = 3
"""An init container is gone sooner; a sidecar, or a container without requests, is not."""


class Batch(Struct, frozen=True):
    workload: Workload
    critical: bool
    stays: dict[str, Stay]
    """By node, as is the next."""
    allocatable: dict[str, Amounts]
    pieces: list[Span]


class Played(Struct):
    """What became of a batch. A node without readings is absent."""

    entries: dict[str, tuple[DaemonReport, PodTraits]] = {}
    doubts: dict[str, Doubts] = {}
    samples: int = 0
    resizes: int = 0
    first_sample: float = math.inf
    warning: str = ""


def play_in_a_worker(connector: Connector, batch: Batch) -> Played:
    async def connected() -> Played:
        async with connector() as prometheus:
            return await play_batch(prometheus, batch, lambda _: None)

    return asyncio.run(connected())


async def play_batch(prometheus: Prometheus, batch: Batch, on_piece: Callable[[Span], None]) -> Played:
    daemons = {node: ReplayedDaemon(batch.workload, batch.allocatable[node], batch.critical) for node in batch.stays}
    played = Played(doubts={node: {} for node in daemons})
    for piece in batch.pieces:
        pods = {node: stay.pods_during(piece) for node, stay in batch.stays.items()}
        histories = await read_piece(prometheus, batch.workload.namespace, set().union(*pods.values()), piece)
        for node, names in pods.items():
            first = _play(daemons[node], {name: histories[name] for name in names}, piece.step, played.doubts[node])
            played.first_sample = min(played.first_sample, first)
        del histories  # Before the next piece's arrive.
        on_piece(piece)
    for node, daemon in daemons.items():
        if daemon.samples:
            played.entries[node] = daemon.entry()
        played.samples += daemon.samples
        played.resizes += daemon.resizes
    played.warning = prometheus.warning
    return played


def _play(daemon: ReplayedDaemon, pods: dict[str, PodHistory], step: int, doubts: Doubts) -> float:
    """Returns the time of the first sample."""
    first = math.inf
    for name, times in _turns(pods):
        history = pods[name]
        if not (template := _template(daemon, name, history)):
            continue
        init_sizes = {each: size for each, size in history.init_sizes.items() if each not in template}
        daemon.follow(name, template, init_sizes, times[0])
        first = min(first, times[0])
        containers = [(each, readings) for each, readings in history.readings.items() if each in template]
        for container, readings in containers:
            note_doubts(doubts, readings, template[container])
        for at in times:
            for container, readings in containers:
                if at in readings.working_set or at in readings.cores:
                    daemon.observe(container, readings.sample(at, step))
                if at in readings.kills:
                    daemon.note_kill(container, at)
            daemon.advance(at)
    return first


def _turns(pods: dict[str, PodHistory]) -> list[tuple[str, list[float]]]:
    """One node's pods in order, each with its times. Where two overlap, the one that lasts longer has the turn."""
    times: dict[str, set[float]] = {name: set() for name in pods}
    for name, history in pods.items():
        for readings in history.readings.values():
            times[name].update(readings.working_set, readings.kills)
    turns: dict[float, str] = {}
    for _, _, name in sorted((max(each), min(each), name) for name, each in times.items() if each):
        turns |= dict.fromkeys(times[name], name)
    return [(name, list(its_times)) for name, its_times in groupby(sorted(turns), turns.__getitem__)]


def _template(daemon: ReplayedDaemon, pod: str, history: PodHistory) -> Sizes:
    """The pod's recorded sizes. A gap in kube-state-metrics or cAdvisor takes nothing from what is known of it."""
    known = daemon.template if pod == daemon.pod_name else {}
    lasting = {
        name: history.init_sizes.get(name) or known.get(name, Size())
        for name, readings in history.readings.items()
        if len(readings.working_set) >= LASTING_SAMPLES or name in daemon.template
    }
    return dict(sorted((known | lasting | history.sizes).items()))
