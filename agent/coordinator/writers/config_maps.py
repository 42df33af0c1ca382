"""Writes what must outlive a replica to ConfigMaps: the fleet's history, and the autoscaler's samples."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from msgspec import Struct

from agent.coordinator.analysis import SampleTracker
from agent.coordinator.leader import LeaderClient, Writer, WriterContext
from agent.fleet.forgetting import day_without, due_on, without_stale_entries
from agent.fleet.history.day import KIND_LABELS, Day, PodTraits, day_of
from agent.fleet.history.harms import missing_pods
from agent.fleet.history.recorder import Incident, Recorder, incidents
from agent.fleet.missing import Stranded
from agent.fleet.samples import SampleLog, StoredLog, to_save
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.fleet import SAMPLES_NAME, as_data, history_name, packed, parse_day, samples_data
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.model.node import Node
from agent.model.pod import Workload
from agent.model.quantity import DAY
from agent.model.report import NodeReport, ReportSpec

log = logging.getLogger(__name__)

VISITS_PER_TURN = 10
ROUND_SECONDS = 10
"""The least time between two visits to a node."""
PAUSE_SECONDS = 0.002
"""The pause after each visit, in which webhook calls are answered."""
NEWS_SECONDS, REFRESH_SECONDS = 20, 300
"""The time between two writes, with and without news."""
GAP_SECONDS = 60
"""A longer pause does not count as time in which the fleet was watched."""
MEMORY_SECONDS = 600
MOST_REMEMBERED = 10_000
SAMPLES_REST_SECONDS = 15


class _NodeEvent(Struct, frozen=True):
    """A departure, kill or rescue, which a later visit could not find out."""

    time: float
    node: Node
    last_report: ReportSpec | None = None
    incidents: list[Incident] = []


class _Object(Shape, frozen=True):
    metadata: Metadata


class HistoryWriter(Writer):
    """Keeps the fleet's history. Only the leader records; the other replicas remember what it might miss."""

    step, kind = "history", "ConfigMap"
    retry_seconds = 5

    def __init__(
        self,
        context: WriterContext,
        namespace: str,
        fleet: Fleet,
        labels: tuple[str, ...],
        clock: Callable[[], float] = time.time,
        stranded: Callable[[float], Iterable[Stranded]] = lambda _: (),
    ) -> None:
        super().__init__(context)
        self._unguarded = context.client
        self._namespace, self._fleet, self._clock = namespace, fleet, clock
        self._labels = tuple(dict.fromkeys((*KIND_LABELS, *labels)))
        self._waiting: deque[_NodeEvent] = deque(maxlen=MOST_REMEMBERED)
        self._unsaved: deque[_NodeEvent] = deque(maxlen=MOST_REMEMBERED)
        self._recorder: Recorder | None = None
        self._version = ""
        self._traits: dict[Workload, PodTraits] = {}
        self._stranded = stranded
        self._round: list[str] = []
        self._rounds = 0
        """So many have begun since the recorder was made."""
        self._changed: dict[str, None] = {}
        """The nodes whose reports have changed since their last glance, in that order."""
        self._were_missing: set[str] = set()
        self._marked_at = -math.inf
        self._round_at = self._saved_at = self._recorded_at = -math.inf
        self._missed = False

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """Of a Node and its report, whichever goes first finds the other still here."""
        gone = old and (new is None or new.uid != old.uid)
        if old and gone and (report := self._fleet.reports.get(old.name)) and report.node_uid in ("", old.uid):
            self._waiting.append(_NodeEvent(self._clock(), old, report.spec))

    def report_changed(self, old: NodeReport | None, new: NodeReport | None) -> None:
        if new and self._recorder:
            self._changed[new.name] = None
        if not old or not (node := self._fleet.nodes.get(old.name)) or old.node_uid not in ("", node.uid):
            return
        if new is None:
            self._waiting.append(_NodeEvent(self._clock(), node, old.spec))
        elif found := incidents(old.spec, new.spec):
            self._waiting.append(_NodeEvent(self._clock(), node, incidents=found))

    async def wanted(self, now: float) -> Mapping[str, object]:
        return {self._name(now): None}

    async def write(self, key: str, now: float) -> None:
        # The stored day is compared with the times of events, so both go by one clock.
        now = self._clock()
        self._start_over_after_a_gap(now)
        self._recorded_at = now
        try:
            await self._record(now)
        except ApiError as error:
            _forget(self._waiting, now - MEMORY_SECONDS)
            _forget(self._unsaved, now - MEMORY_SECONDS)
            if error.status not in (403, 404, 409):
                raise
            self._start_over()
            if error.status != 409:
                if not self._missed:
                    log.warning("no history is kept, as %s cannot be used: %s; apply the chart", key, error)
                self._missed = True

    def rest_seconds(self, unchanged_seconds: float) -> float:
        return GAP_SECONDS if self._missed and self._recorder is None else 0

    def stand_by(self, now: float) -> None:
        self._start_over_after_a_gap(now)
        _forget(self._waiting, now - MEMORY_SECONDS)

    async def finish(self) -> None:
        """Saves the last news, for which there may be no other replica.

        The watches have stopped by now, so only the ConfigMap's version guards this write.
        """
        if self._recorder and self._clock() - self._recorded_at <= GAP_SECONDS:
            await self._save(self._recorder, self._unguarded)

    async def _record(self, now: float) -> None:
        if self._recorder is None:
            stored = await self._load(now)
            # Just after midnight, what the last leader saved of these is in yesterday.
            earlier = await self._read(now - DAY) if self._waiting and not stored.through else None
            _forget(self._waiting, earlier[0].through if earlier else stored.through)
            self._recorder, self._saved_at = Recorder(stored, now), now
            self._rounds = 0
        recorder = self._recorder
        if day_of(now) != recorder.stored.number:
            await self._save(recorder, self._api)
            recorder.begin(await self._load(now))
        if due_on(recorder.stored, forgets := self._fleet.orders.forgets):
            await self._save(recorder, self._api)
            recorder.begin(day_without(await self._load(now), forgets))
            await self._save(recorder, self._api)
        await self._visit_some(recorder, now)
        await self._catch_up(recorder)
        await self._follow_harms(recorder, now)
        if now - self._saved_at >= (NEWS_SECONDS if recorder.has_news else REFRESH_SECONDS):
            await self._save(recorder, self._api)

    async def _visit_some(self, recorder: Recorder, now: float) -> None:
        fleet = self._fleet
        if not self._round and abs(now - self._round_at) >= ROUND_SECONDS:
            recorder.end_round({node.uid for node in (*fleet.nodes.values(), *(each.node for each in self._waiting))})
            ranges = fleet.limit_ranges.values()
            self._traits = {each.workload: PodTraits.of_daemon_set(each, ranges) for each in fleet.daemon_sets.values()}
            self._round, self._round_at, self._rounds = list(fleet.reports), now, self._rounds + 1
        for node, spec in self._reported([self._round.pop() for _ in self._round[:VISITS_PER_TURN]]):
            recorder.visit(node, self._to_learn_from(node, spec), self._traits, now)
            await asyncio.sleep(PAUSE_SECONDS)

    async def _follow_harms(self, recorder: Recorder, now: float) -> None:
        """A round of a large fleet takes minutes, in which an incident can come and go."""
        for name in list(islice(self._changed, VISITS_PER_TURN)):
            del self._changed[name]
            for node, spec in self._reported([name]):
                recorder.glance(node, spec, self._traits)
                await asyncio.sleep(PAUSE_SECONDS)
        if recorder.harms.is_settled and abs(now - self._marked_at) < ROUND_SECONDS:
            return
        # Only what is missing at two looks counts, but the last leader has had its looks.
        missing = missing_pods(self._fleet, self._stranded(now))
        lasting = {
            key: each for key, each in missing.items() if key in self._were_missing or not recorder.harms.is_settled
        }
        recorder.has_news |= recorder.harms.count_missing(lasting)
        self._were_missing, self._marked_at = set(missing), now
        if not recorder.harms.is_settled:
            for number, (node, spec) in enumerate(self._reported(list(self._fleet.reports))):
                recorder.count_harms(node, spec, self._traits)
                await asyncio.sleep(0 if number % VISITS_PER_TURN else PAUSE_SECONDS)
            await self._catch_up(recorder)
            recorder.harms.settle()
        if self._rounds > 1 or not self._round:
            for is_noticeable in recorder.timelines.mark(now):
                recorder.has_news |= is_noticeable
                await asyncio.sleep(PAUSE_SECONDS)

    def _reported(self, names: Iterable[str]) -> Iterator[tuple[Node, ReportSpec]]:
        for name in names:
            if (node := self._fleet.nodes.get(name)) and (report := self._fleet.report_of(name)):
                yield node, report.spec

    async def _catch_up(self, recorder: Recorder) -> None:
        while self._waiting:
            self._unsaved.append(each := self._waiting.popleft())
            if each.last_report:
                spec = self._to_learn_from(each.node, each.last_report)
                recorder.visit(each.node, spec, self._traits, each.time, last=True)
            for incident in each.incidents:
                if self._fleet.daemon_set(incident.workload):
                    recorder.count(each.node, incident)
            await asyncio.sleep(PAUSE_SECONDS)

    def _to_learn_from(self, node: Node, spec: ReportSpec) -> ReportSpec:
        return without_stale_entries(node.name, spec, self._fleet.orders.forgets)

    async def _load(self, now: float) -> Day:
        day, self._version = await self._read(now)
        return day

    async def _read(self, now: float) -> tuple[Day, str]:
        """Returns the stored day, and its resourceVersion."""
        raw = await self._api.get(f"{paths.config_maps(self._namespace)}/{self._name(now)}")
        try:
            stored = parse_day(raw)
        except ValueError as error:
            log.warning("ignoring a day of the history: %s", error)
            stored = None
        if stored is None or stored.number != day_of(now):
            stored = Day(number=day_of(now), labels=self._labels)
        return stored, decode(raw, _Object).metadata.resource_version

    async def _save(self, recorder: Recorder, api: Client | LeaderClient) -> None:
        """Writes only if nobody else has, so that two leaders cannot undo each other's work."""
        await self._catch_up(recorder)
        now = self._clock()
        pieces = []
        for piece in packed(*recorder.so_far(now)):
            pieces.append(piece)
            await asyncio.sleep(0)
        data = as_data(pieces)
        path = f"{paths.config_maps(self._namespace)}/{history_name(recorder.stored.number)}"
        raw = await api.patch(path, {"metadata": {"resourceVersion": self._version}, "binaryData": data})
        self._version, self._saved_at = decode(raw, _Object).metadata.resource_version, now
        recorder.has_news = self._missed = False
        self._unsaved.clear()

    def _start_over_after_a_gap(self, now: float) -> None:
        if abs(now - self._recorded_at) > GAP_SECONDS:
            self._start_over()

    def _start_over(self) -> None:
        """Goes back to what is stored, which then tells which of the events it has."""
        self._waiting.extendleft(reversed(self._unsaved))
        self._unsaved.clear()
        self._recorder, self._round, self._round_at = None, [], -math.inf

    def _name(self, now: float) -> str:
        return history_name(day_of(now))


def _forget(events: deque[_NodeEvent], through: float) -> None:
    while events and events[0].time <= through:
        events.popleft()


class SampleWriter(Writer):
    """Saves the log of a node autoscaler's samples, for a replica that starts later."""

    step, kind = "samples", "ConfigMap"
    turn_seconds, retry_seconds = 5, SAMPLES_REST_SECONDS

    def __init__(self, context: WriterContext, namespace: str, fleet: Fleet, samples: SampleTracker) -> None:
        # Before the first survey every saved DaemonSet would look as if it had gone.
        super().__init__(context.only_if(lambda: samples.held is not None))
        self._namespace = namespace
        self._fleet = fleet
        self._missed = False
        self._unsaved: StoredLog | None = None

    async def wanted(self, now: float) -> Mapping[str, object]:
        saved = next(iter(self._fleet.saved_samples.values()), None)
        if saved is None and not self._missed:
            log.warning("ConfigMap %s is missing, so a restart loses the samples; apply the chart", SAMPLES_NAME)
        self._missed = saved is None
        own = SampleLog(dict(self._fleet.samples.lows))
        self._unsaved = await asyncio.to_thread(to_save, own, saved, now) if saved else None
        return {SAMPLES_NAME: None} if self._unsaved else {}

    async def write(self, key: str, now: float) -> None:
        if self._unsaved:
            await self._api.patch(f"{paths.config_maps(self._namespace)}/{key}", {"data": samples_data(self._unsaved)})

    def rest_seconds(self, unchanged_seconds: float) -> float:
        return SAMPLES_REST_SECONDS
