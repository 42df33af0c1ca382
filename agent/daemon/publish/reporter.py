"""Keeps this node's NodeReport current, writing only on a change that matters.

What the coordinator acts on is written at once, what only people read within seconds, and what drifts within minutes.
"""

import asyncio
import logging
import math
import time

from msgspec.structs import replace

from agent.daemon.view import ClusterView
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.errors import ApiError, jittered_delay
from agent.model.control import Control
from agent.model.harm import Harm, HarmRecord
from agent.model.node import Node
from agent.model.quantity import HOUR, MEMORY, Resource, fits
from agent.model.reason import Kind, Reason, Trait, reasons
from agent.model.report import DaemonReport, ReportSpec
from agent.model.settings import Settings
from agent.model.wire import to_wire
from agent.sizing.recommend import MIN_CHANGE

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1.0
GATHER_SECONDS = 0.25
"""A decision and the answer to its patch then go into one write."""
NEWS_SECONDS = 30
DRIFT_SECONDS = 900
DRIFT_SHARE = 0.1
_CHRONIC = (Harm.THROTTLED, Harm.UNREADY)
"""These can go on for days, on every node."""
_PASSING = reasons(Kind.CHANGING, Kind.CAPPED, Trait.SIZED, Trait.LASTING_FLOOR) | {Reason.RESIZING, Reason.COOLDOWN}
"""A busy pod goes from one of these to another all the time."""


class Reporter:
    def __init__(self, client: Client, view: ClusterView, settings: Settings) -> None:
        self._client, self._view = client, view
        self._drift_seconds = min(DRIFT_SECONDS, 3 * settings.cooldown)
        self._news_seconds = min(NEWS_SECONDS, 2 * settings.cooldown)
        self._spec: ReportSpec | None = None
        self._changed = asyncio.Event()
        self._reminder: asyncio.TimerHandle | None = None
        self._written = -math.inf

    def publish(self, spec: ReportSpec) -> None:
        self._spec = spec
        self._changed.set()

    async def run(self) -> None:
        failures = 0
        while True:
            await self._changed.wait()
            self._changed.clear()
            if not self._is_due():
                continue
            await asyncio.sleep(GATHER_SECONDS)
            if (node := self._view.node) is None or (spec := self._spec) is None:
                continue
            try:
                await self._write(node, spec)
            except (ApiError, ValueError) as error:
                failures += 1
                log.warning("cannot write this node's report: %s", error)
                self._changed.set()
                await asyncio.sleep(jittered_delay(failures, 2, 300))
            else:
                failures, self._written = 0, time.monotonic()
                await asyncio.sleep(PAUSE_SECONDS)

    def _is_due(self) -> bool:
        node, spec, stored = self._view.node, self._spec, self._view.report
        if node is None or spec is None or not self._view.reports.healthy:
            return False
        if stored is None or stored.node_uid != node.uid or is_urgent(stored.spec, spec):
            return True
        waited = time.monotonic() - self._written
        if has_news(stored.spec, spec):
            if waited < self._news_seconds:
                self._look_again_in(self._news_seconds - waited)
            return waited >= self._news_seconds
        return waited >= self._drift_seconds and has_drifted(stored.spec, spec)

    def _look_again_in(self, seconds: float) -> None:
        if self._reminder:
            self._reminder.cancel()
        self._reminder = asyncio.get_running_loop().call_later(seconds, self._changed.set)

    async def _write(self, node: Node, spec: ReportSpec) -> None:
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        body = {"metadata": {"name": node.name, "ownerReferences": [owner]}, "spec": to_wire(spec)}
        if self._view.report or node.name in self._view.reports.unreadable:
            response = await self._client.patch(paths.report(node.name), body)
        else:
            response = await self._client.post(
                paths.REPORTS, {"apiVersion": paths.API_VERSION, "kind": "NodeReport"} | body
            )
        self._view.reports.store(response)


def is_urgent(stored: ReportSpec, spec: ReportSpec) -> bool:
    """The coordinator would act wrongly on the stored one, a command is waiting, or a daemon has begun to suffer."""
    if (
        _essence(stored) != _essence(spec)
        or _verdict(stored) != _verdict(spec)
        or not fits(stored.node.free, spec.node.free)
    ):
        return True
    return any(
        not fits(old.spare, new.spare)
        or _figures(old).keys() != _figures(new).keys()
        or any(not _is_a_repeat(harm, old) for harm in _new_harms(old, new))
        for old, new in zip(stored.daemons, spec.daemons, strict=True)
    )


def has_news(stored: ReportSpec, spec: ReportSpec) -> bool:
    """A person would see the difference. The two have the same entries."""
    return any(
        (old.reason, old.applied, old.incident, old.kills) != (new.reason, new.applied, new.incident, new.kills)
        or any(each not in old.changes for each in new.changes)
        or any(each.kind not in _CHRONIC for each in _new_harms(old, new))
        for old, new in zip(stored.daemons, spec.daemons, strict=True)
    )


def _new_harms(old: DaemonReport, new: DaemonReport) -> list[HarmRecord]:
    return [each for each in new.harms if each not in old.harms]


def _is_a_repeat(harm: HarmRecord, old: DaemonReport) -> bool:
    alike = (each for each in old.harms if (each.kind, each.suspect) == (harm.kind, harm.suspect))
    return any(harm.last_at - each.last_at < HOUR for each in alike)


def has_drifted(stored: ReportSpec, spec: ReportSpec) -> bool:
    if stored.node.free != spec.node.free or _far_apart(stored.node.running_pods, spec.node.running_pods):
        return True
    if (was := stored.node.reserve) and (now := spec.node.reserve):
        pairs = ((was.kept, now.kept), (was.largest_return, now.largest_return))
        if any(_far_apart(old.get(MEMORY, 0), new.get(MEMORY, 0), MIN_CHANGE[MEMORY]) for old, new in pairs):
            return True
    for old, new in zip(stored.daemons, spec.daemons, strict=True):
        before, after = _figures(old), _figures(new)
        if old.spare != new.spare or _new_harms(old, new) or _far_apart(old.pods_seen, new.pods_seen):
            return True
        if any(_far_apart(before[key], after[key], MIN_CHANGE[key[-1]]) for key in before):
            return True
    return False


def _far_apart(before: int, after: int, least: int = 1) -> bool:
    return abs(after - before) >= max(DRIFT_SHARE * before, least)


def _figures(daemon: DaemonReport) -> dict[tuple[str, str, Resource], int]:
    """Returns the figures that move with usage."""
    kinds = {
        "need": daemon.need,
        "usual": daemon.usual,
        "recommended": {name: size.requests for name, size in daemon.recommended.items()},
    }
    return {
        (kind, name, resource): amount
        for kind, by_container in kinds.items()
        for name, amounts in by_container.items()
        for resource, amount in amounts.items()
    }


def _essence(spec: ReportSpec) -> ReportSpec:
    def steady(daemon: DaemonReport) -> DaemonReport:
        if daemon.reason in _PASSING and not (spec.orders or spec.control != Control.RUNNING):
            daemon = replace(daemon, reason="", applied={})
        daemon = replace(daemon, harms=(), changes=(), incident={}, kills=0)
        return replace(
            daemon, used={}, need={}, usual={}, reserve={}, burst={}, pods_seen=0, recommended={}, message="", spare={}
        )

    node = replace(spec.node, running_pods=0, free={}, reserve=None)
    return replace(spec, node=node, daemons=tuple(map(steady, spec.daemons)))


def _verdict(spec: ReportSpec) -> tuple[bool, bool] | None:
    """Returns whether the node's reserve is needed, and if so whether it falls short. Its figures only drift."""
    reserve = spec.node.reserve
    return None if reserve is None else (reserve.applications_use_memory, reserve.falls_short)
