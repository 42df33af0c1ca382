"""Replays a fleet in batches of nodes and pieces of time, so that no answer grows with either."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.history.day import PodTraits
from agent.insight.savings.document import Replayed
from agent.insight.savings.summary import FleetTally, default_cost
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, Amounts
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes, describe_sizes
from agent.model.wire import format_time
from agent.model.wording import count, duration, some
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Connector, Prometheus
from agent.replay.input.prometheus.doubts import (
    HIDDEN_SIZES,
    Doubts,
    caveats,
    note_doubts,
    of_last_pod,
    of_missing_readings,
)
from agent.replay.input.prometheus.history import PodHistory, Span, Stay, read_piece
from agent.replay.input.prometheus.survey import Survey
from agent.replay.methods.daemonfit import ReplayedDaemon, SharedTail
from agent.replay.processes import worker_pool
from agent.sizing.fit import Slot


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
    hidden: int = 0
    """So many nodes are left out, because their last pod hides its sizes."""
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
    nodes = {
        name: _Node(ReplayedDaemon(batch.workload, batch.allocatable[name], batch.critical)) for name in batch.stays
    }
    tail = SharedTail([node.daemon for node in nodes.values()])
    for piece in batch.pieces:
        pods = {node: stay.pods_during(piece) for node, stay in batch.stays.items()}
        histories = await read_piece(prometheus, batch.workload.namespace, set().union(*pods.values()), piece)
        for name, its_pods in pods.items():
            nodes[name].play({pod: histories[pod] for pod in its_pods}, piece.step)
        del histories  # Before the next piece's arrive.
        tail.relearn(piece.end)
        on_piece(piece)
    played = Played(warning=prometheus.warning)
    for name, node in nodes.items():
        played.hidden += node.hidden
        if node.daemon.samples and not node.hidden:
            played.entries[name] = node.daemon.entry()
            played.doubts[name] = node.doubts | of_last_pod(node.last_pod, node.daemon.template, batch.stays[name])
            played.doubts[name] |= of_missing_readings(node.daemon.template, node.readings)
            played.first_sample = min(played.first_sample, node.first_sample)
            played.samples += node.daemon.samples
            played.resizes += node.daemon.resizes
    return played


class _Node:
    """Replays the pods that a DaemonSet has had on one node."""

    def __init__(self, daemon: ReplayedDaemon) -> None:
        self.daemon = daemon
        self.doubts: Doubts = {}
        self.readings: Counter[Slot] = Counter()
        self.first_sample = math.inf
        self.last_pod = PodHistory()
        self.hidden = False

    def play(self, pods: dict[str, PodHistory], step: int) -> None:
        templates = {name: self._template(name, history) for name, history in pods.items()}
        for name, history in pods.items():
            history.readings = {
                each: readings for each, readings in history.readings.items() if each in templates[name]
            }
        for name, times in _turns(pods):
            history, template = pods[name], templates[name]
            # A gap in kube-state-metrics does not show what the pod has hidden so far.
            self.hidden = history.hides_sizes if history.is_described else self.hidden
            if not self.hidden:
                init_sizes = {each: size for each, size in history.init_sizes.items() if each not in template}
                self.daemon.follow(name, template, init_sizes, times[0])
                self._play_pod(history, times, step)

    def _play_pod(self, history: PodHistory, times: list[float], step: int) -> None:
        daemon, containers = self.daemon, history.readings.items()
        self.first_sample, self.last_pod = min(self.first_sample, times[0]), replace(history, readings={})
        for name, readings in containers:
            note_doubts(self.doubts, readings, daemon.template[name])
            self.readings.update({Slot(name, CPU): len(readings.cores), Slot(name, MEMORY): len(readings.working_set)})
        samples = [(name, readings.samples(times, step), readings.kills) for name, readings in containers]
        for at in times:
            for name, its_samples, kills in samples:
                if sample := next(its_samples):
                    daemon.observe(name, sample)
                if kills and at in kills:
                    daemon.note_kill(name, at)
            daemon.advance(at)

    def _template(self, pod: str, history: PodHistory) -> Sizes:
        """Returns the pod's recorded sizes. A gap in the series takes nothing from what is known."""
        known = self.daemon.template if pod == self.daemon.pod_name else {}
        recorded = known | history.init_sizes | history.sizes
        return {name: recorded.get(name, Size()) for name in sorted({*known, *history.lasting(self.daemon.template)})}


def _turns(pods: dict[str, PodHistory]) -> list[tuple[str, list[float]]]:
    """Orders one node's pods, each with its times. Where two overlap, the one that lasts longer has the turn."""
    times: dict[str, set[float]] = {name: set() for name in pods}
    for name, history in pods.items():
        for readings in history.readings.values():
            times[name].update(readings.working_set, readings.kills)
    if len(times) == 1:
        return [(name, sorted(each)) for name, each in times.items() if each]
    turns: dict[float, str] = {}
    for _, _, name in sorted((max(each), min(each), name) for name, each in times.items() if each):
        turns |= dict.fromkeys(times[name], name)
    return [(name, list(its_times)) for name, its_times in groupby(sorted(turns), turns.__getitem__)]


BATCH_NODES = 50
SAMPLES_PER_JOB = 50_000
"""Fewer are not worth a process."""
ASSUMPTIONS = (
    "Nothing was changed: this is where each pod would stand at the end under a default policy, on nodes with room, "
    "with the chart's default requests for daemonfit. Rescues act within seconds and cannot be replayed."
)
OWN_RESERVE = (
    "Each pod is replayed alone, with its own reserve, and with room for the spikes of up to "
    f"{BATCH_NODES} nodes. The agent also knows the fleet's busiest nodes, and so keeps less on small ones; and it "
    "may keep more where a node's applications use their memory."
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
        self._fleet = FleetTally(time.time(), survey.namespace, targets=survey.targets)
        self._pieces = list(span.pieces())
        self._work = len(self._pieces) * sum(map(len, survey.stays.values()))
        self._done = self._samples = self._resizes = 0
        self._first_sample, self._warning = math.inf, prometheus.warning
        self._doubts: defaultdict[Workload, list[Doubts]] = defaultdict(list)
        """This has the doubts of each pod that had readings."""
        self._hidden: Counter[Workload] = Counter()
        self._sizes: defaultdict[Workload, set[str]] = defaultdict(set)
        """These are the sizes that a DaemonSet's pods have at the end."""

    def batches(self) -> Iterator[Batch]:
        survey = self._survey
        for workload, stays in sorted(survey.stays.items()):
            # Nodes that lived at the same time share their queries.
            nodes = sorted(stays, key=lambda node: (stays[node].life.end, node))
            # Each batch stands for its fleet in learning the tail, so none may be left with only a few nodes.
            parts = math.ceil(len(nodes) / BATCH_NODES)
            for part in range(parts):
                its_nodes = nodes[len(nodes) * part // parts : len(nodes) * (part + 1) // parts]
                own = {node: stays[node] for node in its_nodes}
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
            if node not in survey.departed:
                self._sizes[batch.workload].add(describe_sizes(entry.template))
        self._hidden[batch.workload] += played.hidden
        self._samples += played.samples
        self._resizes += played.resizes
        self._first_sample = min(self._first_sample, played.first_sample)
        self._warning = self._warning or played.warning

    def finish(self) -> FleetTally:
        fleet, span, survey = self._fleet, self._span, self._survey
        hidden = [str(workload) for workload, pods in self._hidden.items() if pods and workload not in fleet.tallies]
        if hidden and not fleet.tallies:
            raise UserError(f"cannot estimate {some(hidden)}: {HIDDEN_SIZES}")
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
        unseen = {
            each: len(stays) - len(self._doubts[each]) - self._hidden[each] for each, stays in survey.stays.items()
        }
        for workload, tally in fleet.tallies.items():
            tally.present.watched.append(span.end - start)
            tally.caveats += caveats(
                self._doubts[workload], unseen[workload], self._hidden[workload], len(self._sizes[workload])
            )
        fleet.notes += [f"{name} is left out: {HIDDEN_SIZES}." for name in hidden]
        if any(unseen.values()):
            fleet.notes.append(f"Left out: {count(sum(unseen.values()), 'pod')} without readings from cAdvisor.")
        if absent := sorted(workload for workload, pods in unseen.items() if pods and workload not in fleet.tallies):
            fleet.notes.append(f"cAdvisor has no readings at all of {', '.join(map(str, absent))}.")
        if self._warning:
            fleet.notes.append(f"Prometheus warned: {self._warning}")
        return fleet
