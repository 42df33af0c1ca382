"""Replays a fleet in batches of nodes and pieces of time, so that no answer grows with either."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from agent.insight.savings.document import Replayed
from agent.insight.savings.summary import FleetTally, default_cost
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.wire import format_time
from agent.model.wording import count, duration
from agent.replay.batch import Batch, Doubts, Played, caveats, play_batch, play_in_a_worker
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Prometheus
from agent.replay.input.prometheus.history import Span
from agent.replay.input.prometheus.survey import Survey
from agent.replay.processes import worker_pool

BATCH_NODES = 50
SAMPLES_PER_JOB = 50_000
"""Fewer are not worth a process."""
ASSUMPTIONS = (
    "Nothing was changed: this is where each pod would stand at the end under a default policy, on nodes with room, "
    "with the chart's default requests for daemonfit. Rescues act within seconds and cannot be replayed."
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
        fleet.notes = [ASSUMPTIONS, *survey.notes]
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
