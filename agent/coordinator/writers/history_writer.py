"""Keeps the fleet's history. Only the writing replica records; the others remember what it might miss."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from agent.fleet.history.day import KIND_LABELS, Day, day_of
from agent.fleet.history.recorder import Incident, Recorder, incidents
from agent.fleet.savings.tally import PodTraits
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.history import as_data, history_name, packed, parse_day
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.model.node import Node
from agent.model.pod import Workload
from agent.model.quantity import DAY
from agent.model.report import NodeReport, ReportSpec

log = logging.getLogger(__name__)

STEP_SECONDS = 1
VISITS_PER_STEP = 10
ROUND_SECONDS = 10
"""The least time between two visits to a node."""
BREATH_SECONDS = 0.002
"""After each visit, for webhook calls."""
NEWS_SECONDS, REFRESH_SECONDS = 20, 300
"""Between two writes, with and without news."""
GAP_SECONDS = 60
"""A longer pause does not count as time in which the fleet was watched."""
MEMORY_SECONDS = 600
MOST_REMEMBERED = 10_000


class _Happening(Struct, frozen=True):
    """What a later visit could not find out."""

    time: float
    node: Node
    last_report: ReportSpec | None = None
    incidents: list[Incident] = []


class _Object(Shape, frozen=True):
    metadata: Metadata


class HistoryWriter:
    def __init__(
        self,
        client: Client,
        namespace: str,
        fleet: Fleet,
        may_write: Callable[[], bool],
        labels: tuple[str, ...] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._client, self._namespace, self._fleet = client, namespace, fleet
        self._may_write, self._clock = may_write, clock
        self._labels = tuple(dict.fromkeys((*KIND_LABELS, *labels)))
        self._waiting: deque[_Happening] = deque(maxlen=MOST_REMEMBERED)
        self._unsaved: deque[_Happening] = deque(maxlen=MOST_REMEMBERED)
        self._recorder: Recorder | None = None
        self._version = ""
        self._traits: dict[Workload, PodTraits] = {}
        self._round: list[str] = []
        self._round_at = self._saved_at = self._stepped_at = -math.inf
        self._missed = False

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """Of a Node and its report, whichever goes first finds the other still here."""
        gone = old and (new is None or new.uid != old.uid)
        if old and gone and (report := self._fleet.reports.get(old.name)) and report.node_uid in ("", old.uid):
            self._waiting.append(_Happening(self._clock(), old, report.spec))

    def report_changed(self, old: NodeReport | None, new: NodeReport | None) -> None:
        if not old or not (node := self._fleet.nodes.get(old.name)) or old.node_uid not in ("", node.uid):
            return
        if new is None:
            self._waiting.append(_Happening(self._clock(), node, old.spec))
        elif found := incidents(old.spec, new.spec):
            self._waiting.append(_Happening(self._clock(), node, incidents=found))

    async def step(self) -> float:
        """Returns the seconds until its next turn."""
        now = self._clock()
        if abs(now - self._stepped_at) > GAP_SECONDS:
            self._start_over()
        if not self._may_write():
            _forget(self._waiting, now - MEMORY_SECONDS)
            return STEP_SECONDS
        self._stepped_at = now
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
                    log.warning("no history is kept, as %s cannot be used: %s; apply the chart", self._name(now), error)
                self._missed = True
                return GAP_SECONDS
        return STEP_SECONDS

    async def finish(self) -> None:
        """Saves the last news, for which there may be no other replica."""
        if self._recorder and self._clock() - self._stepped_at <= GAP_SECONDS:
            await self._save(self._recorder)

    async def _record(self, now: float) -> None:
        if self._recorder is None:
            stored = await self._load(now)
            # Just after midnight, what the last leader saved of these is in yesterday.
            earlier = await self._read(now - DAY) if self._waiting and not stored.through else None
            _forget(self._waiting, earlier[0].through if earlier else stored.through)
            self._recorder, self._saved_at = Recorder(stored, now), now
        recorder = self._recorder
        if day_of(now) != recorder.stored.number:
            await self._save(recorder)
            recorder.begin(await self._load(now))
        await self._visit_some(recorder, now)
        await self._catch_up(recorder)
        if now - self._saved_at >= (NEWS_SECONDS if recorder.has_news else REFRESH_SECONDS):
            await self._save(recorder)

    async def _visit_some(self, recorder: Recorder, now: float) -> None:
        fleet = self._fleet
        if not self._round and abs(now - self._round_at) >= ROUND_SECONDS:
            recorder.end_round({node.uid for node in (*fleet.nodes.values(), *(each.node for each in self._waiting))})
            ranges = fleet.limit_ranges.values()
            self._traits = {each.workload: PodTraits.of_daemon_set(each, ranges) for each in fleet.daemon_sets.values()}
            self._round, self._round_at = list(fleet.reports), now
        for _ in range(min(VISITS_PER_STEP, len(self._round))):
            name = self._round.pop()
            if (node := fleet.nodes.get(name)) and (report := fleet.report_of(name)):
                recorder.visit(node, report.spec, self._traits, now)
                await asyncio.sleep(BREATH_SECONDS)

    async def _catch_up(self, recorder: Recorder) -> None:
        while self._waiting:
            self._unsaved.append(each := self._waiting.popleft())
            if each.last_report:
                recorder.visit(each.node, each.last_report, self._traits, each.time, last=True)
            for incident in each.incidents:
                if self._fleet.daemon_set(incident.workload):
                    recorder.count(each.node, incident)
            await asyncio.sleep(BREATH_SECONDS)

    async def _load(self, now: float) -> Day:
        day, self._version = await self._read(now)
        return day

    async def _read(self, now: float) -> tuple[Day, str]:
        """With its resourceVersion."""
        raw = await self._client.get(f"{paths.config_maps(self._namespace)}/{self._name(now)}")
        try:
            stored = parse_day(raw)
        except ValueError as error:
            log.warning("ignoring a day of the history: %s", error)
            stored = None
        if stored is None or stored.number != day_of(now):
            stored = Day(number=day_of(now), labels=self._labels)
        return stored, decode(raw, _Object).metadata.resource_version

    async def _save(self, recorder: Recorder) -> None:
        """On the condition that nobody else has written, so that two leaders cannot undo each other's work."""
        await self._catch_up(recorder)
        now = self._clock()
        pieces = []
        for piece in packed(*recorder.so_far(now)):
            pieces.append(piece)
            await asyncio.sleep(0)
        data = as_data(pieces)
        path = f"{paths.config_maps(self._namespace)}/{history_name(recorder.stored.number)}"
        raw = await self._client.patch(path, {"metadata": {"resourceVersion": self._version}, "binaryData": data})
        self._version, self._saved_at = decode(raw, _Object).metadata.resource_version, now
        recorder.has_news = self._missed = False
        self._unsaved.clear()

    def _start_over(self) -> None:
        """From what is stored, which then tells which of the happenings it has."""
        self._waiting.extendleft(reversed(self._unsaved))
        self._unsaved.clear()
        self._recorder, self._round, self._round_at = None, [], -math.inf

    def _name(self, now: float) -> str:
        return history_name(day_of(now))


def _forget(happenings: deque[_Happening], through: float) -> None:
    while happenings and happenings[0].time <= through:
        happenings.popleft()
