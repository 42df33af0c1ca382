"""Checks that the API server really calls the webhooks. A birth that misses its call goes ahead in silence."""

import logging

from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhook.certificate_sync import CertificateSync
from agent.fleet.state import Fleet
from agent.kube.client import Client
from agent.kube.webhooks import passed_over, probe_failure
from agent.model.pod import Workload
from agent.model.wording import some

log = logging.getLogger(__name__)

CHECK_SECONDS = 60
RECHECK_SECONDS = 5


class ReachCheck:
    def __init__(self, client: Client, fleet: Fleet, certificates: CertificateSync, telemetry: Telemetry) -> None:
        self._client = client
        self._fleet = fleet
        self._certificates = certificates
        self._telemetry = telemetry
        self._failures = 0
        self._missed: set[Workload] = set()

    async def step(self) -> float:
        if not (self._certificates.ready and self._fleet.reports):
            return RECHECK_SECONDS
        failure = await probe_failure(self._client, min(self._fleet.reports))
        # A replica that has just become Ready is not in its Service yet.
        if failure and self._failures == 1:
            log.warning("the API server does not call the webhooks: %s; `daemonfit doctor` says what to open", failure)
        elif not failure and self._failures > 1:
            log.info("the API server calls the webhooks again")
        self._failures = self._failures + 1 if failure else 0
        self._telemetry.webhooks_unreachable.set(self._failures > 1)
        await self._note_missed()
        return RECHECK_SECONDS if self._failures == 1 else CHECK_SECONDS

    async def is_missed(self, workload: Workload) -> bool:
        """Its eviction would not be fenced, or its replacement not sized."""
        await self._note_missed()
        return workload in self._missed

    async def _note_missed(self) -> None:
        webhooks = [hook for each in (await self._certificates.configurations()).values() for hook in each.webhooks]
        missed = await passed_over(self._client, webhooks, list(self._fleet.daemon_sets.values()))
        if missed - self._missed:
            log.warning("a selector keeps %s from the webhooks; see `daemonfit doctor`", some(set(map(str, missed))))
        self._missed = missed
        self._telemetry.webhooks_missed.set(len(missed))
