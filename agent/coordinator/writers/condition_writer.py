"""Writes the conditions of NodeReports, at a pace that never holds up a grant. Runs on the leader."""

import logging
from collections.abc import Callable
from itertools import islice

from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.fleet.conditions import dated, report_conditions
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.errors import ApiError
from agent.model.wire import to_wire

log = logging.getLogger(__name__)

WRITES_PER_PASS = 10
REST_SECONDS = 30
"""For each node, so that a reason which comes and goes costs little."""


class ConditionWriter:
    def __init__(self, client: Client, mirrors: Mirrors, telemetry: Telemetry, may_write: Callable[[], bool]) -> None:
        self._client = client
        self._mirrors = mirrors
        self._telemetry = telemetry
        self._may_write = may_write
        self._tried_at: dict[str, float] = {}

    async def reconcile(self, now: float) -> None:
        self._tried_at = {name: at for name, at in self._tried_at.items() if abs(now - at) < REST_SECONDS}
        rested = (name for name in self._mirrors.outdated_conditions if name not in self._tried_at)
        for name in list(islice(rested, WRITES_PER_PASS)):
            if (report := self._mirrors.reports.items.get(name)) is None or not self._may_write():
                continue
            self._tried_at[name] = now
            body = {"status": {"conditions": to_wire(dated(report_conditions(report), report.conditions, now))}}
            try:
                self._mirrors.reports.store(await self._client.patch(f"{paths.report(name)}/status", body))
            except ApiError as error:
                if error.status != 404:
                    log.warning("NodeReport %s: %s", name, error)
                    self._telemetry.errors.labels("conditions").inc()
