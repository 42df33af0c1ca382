"""Replays a fleet in batches of nodes and pieces of time, so that no answer grows with either.

It also notes what a DaemonSet's series leave in doubt.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from itertools import groupby

from msgspec import Struct

from agent.fleet.history.day import PodTraits
from agent.insight.savings.document import Replayed
from agent.insight.savings.summary import FleetTally, default_cost
from agent.insight.savings.template import NEGLIGIBLE
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, MI, Amounts, describe_quantity, round_up
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.model.wire import format_time
from agent.model.wording import count, duration
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Connector, Prometheus
from agent.replay.input.prometheus.history import PodHistory, Readings, Span, Stay, read_piece
from agent.replay.input.prometheus.survey import Survey
from agent.replay.methods.daemonfit import ReplayedDaemon
from agent.replay.processes import worker_pool
from agent.sizing.usage.demand import MARGIN
from agent.sizing.usage.memory import FULL_SHARE, needed_cache_bytes, process_bytes

LASTING_SAMPLES = 3
"""An init container is gone sooner; a sidecar, or a container without requests, is not."""
LOOK_EVERY = 12
"""Doubts are looked for once in so many samples, since what memory consists of changes slowly."""


class Doubt(StrEnum):
    """Something that the series cannot show, and that the agent would see."""

    CACHE = (
        "Memory may be up to {amount} too high on {nodes}: without {metrics.USAGE}, {metrics.RSS} and {metrics.CACHE}, "
        "the whole working set counts as needed. The agent leaves page cache out."
    )
    KERNEL = (
        "Memory may be up to {amount} too high on {nodes}: that much is kernel memory, and counts as needed. "
        "The agent leaves out what is reclaimable slab, which cAdvisor does not tell from BPF maps and the like."
    )
    CODE = (
        "Memory may be up to {amount} too high on {nodes}: without {metrics.MAPPED}, which kube-prometheus-stack "
        "drops, that much page cache counts as code. The agent counts only what is mapped."
    )
    SHARED = (
        "Memory may be up to {amount} too low on {nodes}: without {metrics.ACTIVE_FILE}, tmpfs and shared memory "
        "look like page cache, which is left out. The agent counts them."
    )
    THROTTLED = (
        "CPU may be too low on {nodes}: use reached the limit of {amount}, which hides what more was wanted. "
        "The agent sees the throttling."
    )


Doubts = dict[Doubt, float]
"""These are one pod's doubts, each with its largest amount."""


class Batch(Struct, frozen=True):
    workload: Workload
    critical: bool
    stays: dict[str, Stay]
    """This and the next are by node."""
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
    """Replays one node's pods, and returns the time of the first sample."""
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
            _note_doubts(doubts, readings, template[container])
        for at in times:
            for container, readings in containers:
                if at in readings.working_set or at in readings.cores:
                    daemon.observe(container, readings.sample(at, step))
                if at in readings.kills:
                    daemon.note_kill(container, at)
            daemon.advance(at)
    return first


def _turns(pods: dict[str, PodHistory]) -> list[tuple[str, list[float]]]:
    """Orders one node's pods, each with its times. Where two overlap, the one that lasts longer has the turn."""
    times: dict[str, set[float]] = {name: set() for name in pods}
    for name, history in pods.items():
        for readings in history.readings.values():
            times[name].update(readings.working_set, readings.kills)
    turns: dict[float, str] = {}
    for _, _, name in sorted((max(each), min(each), name) for name, each in times.items() if each):
        turns |= dict.fromkeys(times[name], name)
    return [(name, list(its_times)) for name, its_times in groupby(sorted(turns), turns.__getitem__)]


def _template(daemon: ReplayedDaemon, pod: str, history: PodHistory) -> Sizes:
    """Returns the pod's recorded sizes. A gap in kube-state-metrics or cAdvisor takes nothing from what is known."""
    known = daemon.template if pod == daemon.pod_name else {}
    lasting = {
        name: history.init_sizes.get(name) or known.get(name, Size())
        for name, readings in history.readings.items()
        if len(readings.working_set) >= LASTING_SAMPLES or name in daemon.template
    }
    return dict(sorted((known | lasting | history.sizes).items()))


def _note_doubts(doubts: Doubts, readings: Readings, size: Size) -> None:
    for moment in list(readings.working_set)[::-LOOK_EVERY]:
        for doubt, amount in _of_memory(readings, moment):
            doubts[doubt] = max(amount, doubts.get(doubt, 0))
    if max(readings.cores.values(), default=0) * 1000 >= size.limits.get(CPU, math.inf) * FULL_SHARE:
        doubts[Doubt.THROTTLED] = size.limits[CPU]


def caveats(pods: list[Doubts], unseen: int) -> list[str]:
    """Words the doubts of a DaemonSet's pods, and that `unseen` more had no readings."""
    amounts = defaultdict(list)
    for doubts in pods:
        for doubt, amount in doubts.items():
            amounts[doubt].append(amount)
    found = []
    for doubt in filter(amounts.__contains__, Doubt):
        most = max(amounts[doubt])
        text = (
            describe_quantity(CPU, round(most))
            if doubt == Doubt.THROTTLED
            else describe_quantity(MEMORY, round_up(most, MI))
        )
        found.append(doubt.format(amount=text, nodes=count(len(amounts[doubt]), "node"), metrics=metrics))
    if unseen:
        found.append(f"cAdvisor has no readings of it on {count(unseen, 'node')}, which no figure includes.")
    return found


def _of_memory(readings: Readings, time: float) -> Iterator[tuple[Doubt, float]]:
    memory = readings.sample(time, 0).memory
    assert memory is not None
    code = needed_cache_bytes(memory)
    amounts: Doubts = {Doubt.CACHE: memory.usage - readings.rss.get(time, 0)}
    if time in readings.rss and time in readings.uncached:
        amounts = {
            Doubt.KERNEL: memory.anonymous - readings.rss[time],
            Doubt.CODE: 0 if time in readings.mapped else code,
            Doubt.SHARED: 0 if time in readings.shared else memory.file_cache - code,
        }
    least = max(NEGLIGIBLE[MEMORY], MARGIN * (process_bytes(memory) + code))
    return ((doubt, amount) for doubt, amount in amounts.items() if amount >= least)


BATCH_NODES = 50
SAMPLES_PER_JOB = 50_000
"""Fewer are not worth a process."""
ASSUMPTIONS = (
    "Nothing was changed: this is where each pod would stand at the end under a default policy, on nodes with room, "
    "with the chart's default requests for daemonfit. Rescues act within seconds and cannot be replayed."
)
OWN_RESERVE = (
    "Each pod is replayed alone, with its own reserve. The agent also knows the fleet's busiest nodes, and so keeps "
    "less on small ones; and it may keep more where a node's applications use their memory."
)


async def replay_fleet(
    prometheus: Prometheus, span: Span, survey: Survey, progress: Callable[[str, float], None], jobs: int
) -> FleetTally:
    replay = _Replay(prometheus, span, survey, progress)
    batches = list(replay.batches())
    samples = sum(len(stay.life) for batch in batches for stay in batch.stays.values())
    if (jobs := min(jobs, len(batches), samples // SAMPLES_PER_JOB)) > 1:
        with worker_pool(jobs) as pool:
            connector = prometheus.connector(sharing=jobs)
            futures = [pool.submit(play_in_a_worker, connector, batch) for batch in batches]
            for batch in batches:
                replay.add(batch, await asyncio.wrap_future(futures.pop(0)))
                replay.advance(batch, len(batch.pieces), span)
    else:
        for batch in batches:
            replay.add(batch, await play_batch(prometheus, batch, partial(replay.advance, batch, 1)))
    return replay.finish()


class _Replay:
    def __init__(
        self, prometheus: Prometheus, span: Span, survey: Survey, progress: Callable[[str, float], None]
    ) -> None:
        self._span, self._survey, self._progress = span, survey, progress
        self._fleet = FleetTally(time.time(), survey.namespace)
        self._pieces = list(span.pieces())
        self._work = len(self._pieces) * sum(map(len, survey.stays.values()))
        self._done = self._samples = self._resizes = 0
        self._first_sample, self._warning = math.inf, prometheus.warning
        self._doubts: defaultdict[Workload, list[Doubts]] = defaultdict(list)
        """This has the doubts of each pod that had readings."""

    def batches(self) -> Iterator[Batch]:
        survey = self._survey
        for workload, stays in sorted(survey.stays.items()):
            # Nodes that lived at the same time share their queries.
            nodes = sorted(stays, key=lambda node: (stays[node].life.end, node))
            for first in range(0, len(nodes), BATCH_NODES):
                own = {node: stays[node] for node in nodes[first : first + BATCH_NODES]}
                allocatable = {node: survey.nodes[node].allocatable for node in own}
                yield Batch(workload, workload in survey.critical, own, allocatable, self._pieces)

    def advance(self, batch: Batch, pieces: int, last: Span) -> None:
        self._done += pieces * len(batch.stays)
        self._progress(f"{batch.workload}, up to {format_time(last.end)[:16]}Z", self._done / self._work)

    def add(self, batch: Batch, played: Played) -> None:
        survey = self._survey
        for node, (entry, traits) in played.entries.items():
            # A node that left within its warm-up took room, but no suggestion should wait for it.
            silent = node in survey.departed and not entry.need
            tally = self._fleet.tally_of(entry.workload, traits)
            tally.add_pod(survey.nodes[node], entry, outgoing=silent, weight=survey.weights[node])
            self._doubts[batch.workload].append(played.doubts[node])
        self._samples += played.samples
        self._resizes += played.resizes
        self._first_sample = min(self._first_sample, played.first_sample)
        self._warning = self._warning or played.warning

    def finish(self) -> FleetTally:
        fleet, span, survey = self._fleet, self._span, self._survey
        if not fleet.tallies:
            raise UserError(
                f"{metrics.WORKING_SET} from {metrics.exporter(metrics.WORKING_SET)} has no DaemonSet pod; "
                "its labels namespace and pod must match those of kube-state-metrics, or be named by --rename-label"
            )
        start = self._first_sample - span.step
        fleet.nodes, fleet.own_cost = len(survey.nodes), default_cost(survey.agents)
        fleet.replayed = Replayed(
            start=format_time(start),
            end=format_time(span.end),
            step_seconds=span.step,
            samples=self._samples,
            resizes=self._resizes,
        )
        fleet.notes = [ASSUMPTIONS, OWN_RESERVE, *survey.notes]
        if start > span.start + span.step:
            fleet.notes.append(f"These nodes have only {duration(span.end - start)} of history.")
        unseen = {workload: len(stays) - len(self._doubts[workload]) for workload, stays in survey.stays.items()}
        for workload, tally in fleet.tallies.items():
            tally.present.watched.append(span.end - start)
            tally.caveats += caveats(self._doubts[workload], unseen[workload])
        if any(unseen.values()):
            fleet.notes.append(f"Left out: {count(sum(unseen.values()), 'pod')} without readings from cAdvisor.")
        if absent := sorted(workload for workload, pods in unseen.items() if pods and workload not in fleet.tallies):
            fleet.notes.append(f"cAdvisor has no readings at all of {', '.join(map(str, absent))}.")
        if self._warning:
            fleet.notes.append(f"Prometheus warned: {self._warning}")
        return fleet
