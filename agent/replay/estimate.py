"""Replays a fleet in batches of nodes and pieces of time, so that no answer grows with either."""

import time
from collections.abc import Callable
from itertools import groupby

from agent.fleet.savings.document import Replayed
from agent.fleet.savings.summary import FleetTally, default_cost
from agent.fleet.wording import long_count
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.size import Size, Sizes
from agent.model.wire import format_time
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Prometheus
from agent.replay.input.prometheus.history import PodHistory, Span, find_pods, read_piece
from agent.replay.input.prometheus.survey import Survey
from agent.replay.methods.replayed_daemon import ReplayedDaemon
from agent.replay.output.wording import duration

BATCH_NODES = 100
LASTING_SAMPLES = 3
"""An init container is gone sooner; a sidecar, or a container without requests, is not."""
ASSUMPTIONS = (
    "Nothing was changed: this is where each pod would stand at the end under a default policy, on nodes with room, "
    "with the chart's default requests for daemonfit. Rescues act within seconds and cannot be replayed."
)


async def replay_fleet(
    prometheus: Prometheus, span: Span, survey: Survey, progress: Callable[[str, float], None]
) -> FleetTally:
    replay = _Replay(prometheus, span, survey, progress)
    for workload in sorted(survey.pods):
        if survey.pods[workload]:
            await replay.daemon_set(workload)
    return replay.finish()


class _Replay:
    def __init__(
        self, prometheus: Prometheus, span: Span, survey: Survey, progress: Callable[[str, float], None]
    ) -> None:
        self._prometheus, self._span, self._survey, self._progress = prometheus, span, survey, progress
        self._fleet = FleetTally(time.time(), survey.namespace)
        self._pieces = list(span.pieces())
        self._work = len(self._pieces) * sum(map(len, survey.pods.values()))
        self._done = self._samples = self._resizes = self._unseen = 0
        self._first_sample = float(span.end)

    async def daemon_set(self, workload: Workload) -> None:
        survey, latest = self._survey, self._survey.pods[workload]
        critical, nodes = workload in survey.critical, sorted(latest)
        daemons = {node: ReplayedDaemon(workload, survey.nodes[node].allocatable, critical) for node in nodes}
        for piece in self._pieces:
            pods = await find_pods(self._prometheus, workload, piece)
            for first in range(0, len(nodes), BATCH_NODES):
                batch = {node: pods.get(node, set()) | {latest[node]} for node in nodes[first : first + BATCH_NODES]}
                histories = await read_piece(self._prometheus, workload.namespace, set().union(*batch.values()), piece)
                for node, names in batch.items():
                    self._play(daemons[node], {name: histories[name] for name in names})
                self._done += len(batch)
                self._progress(f"{workload}, up to {format_time(piece.end)[:16]}Z", self._done / self._work)
        for node, daemon in daemons.items():
            if daemon.samples:
                self._fleet.add(survey.nodes[node], *daemon.entry())
            self._unseen += not daemon.samples
            self._samples += daemon.samples
            self._resizes += daemon.resizes

    def finish(self) -> FleetTally:
        fleet, span = self._fleet, self._span
        if not fleet.tallies:
            raise UserError(
                f"{metrics.WORKING_SET} from {metrics.exporter(metrics.WORKING_SET)} has no DaemonSet pod; "
                "its labels namespace and pod must match those of kube-state-metrics"
            )
        start = self._first_sample - span.step
        fleet.nodes, fleet.own_cost = len(self._survey.nodes), default_cost(self._survey.agents)
        fleet.replayed = Replayed(
            start=format_time(start),
            end=format_time(span.end),
            step_seconds=span.step,
            samples=self._samples,
            resizes=self._resizes,
        )
        fleet.notes = [ASSUMPTIONS, *self._survey.notes]
        if start > span.start + span.step:
            fleet.notes.append(f"These nodes have only {duration(span.end - start)} of history.")
        if self._unseen:
            fleet.notes.append(f"Left out: {long_count(self._unseen, 'pod')} without readings from cAdvisor.")
        if self._prometheus.warning:
            fleet.notes.append(f"Prometheus warned: {self._prometheus.warning}")
        return fleet

    def _play(self, daemon: ReplayedDaemon, pods: dict[str, PodHistory]) -> None:
        for name, times in _turns(pods):
            history = pods[name]
            if not (template := _template(daemon, name, history)):
                continue
            init_sizes = {each: size for each, size in history.init_sizes.items() if each not in template}
            daemon.follow(name, template, init_sizes, times[0])
            self._first_sample = min(self._first_sample, times[0])
            containers = [(each, readings) for each, readings in history.readings.items() if each in template]
            for at in times:
                for container, readings in containers:
                    if at in readings.working_set or at in readings.cores:
                        daemon.observe(container, readings.sample(at, self._span.step))
                    if at in readings.kills:
                        daemon.note_kill(container, at)
                daemon.advance(at)


def _turns(pods: dict[str, PodHistory]) -> list[tuple[str, list[float]]]:
    """One node's pods in order, each with its times. Where two overlap, the one that lasts longer has the turn."""
    times = {
        name: {at for readings in history.readings.values() for at in (*readings.working_set, *readings.kills)}
        for name, history in pods.items()
    }
    ranked = sorted((max(each), min(each), name) for name, each in times.items() if each)
    turns = {at: name for _, _, name in ranked for at in times[name]}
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
