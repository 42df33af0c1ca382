"""Saves the log of a node autoscaler's samples, for a replica that starts later."""

import asyncio
import logging
import time
from collections.abc import Callable

from agent.coordinator.live_fleet import LiveFleet
from agent.coordinator.surveyor import Sampling
from agent.fleet.samples import SampleLog, to_save
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.fleet import SAMPLES_NAME, samples_data

log = logging.getLogger(__name__)

CHECK_SECONDS = 5
REST_SECONDS = 15
"""After a write."""


class SampleWriter:
    def __init__(
        self, client: Client, namespace: str, fleet: LiveFleet, sampling: Sampling, may_write: Callable[[], bool]
    ) -> None:
        self._client = client
        self._path = f"{paths.config_maps(namespace)}/{SAMPLES_NAME}"
        self._fleet = fleet
        self._sampling = sampling
        self._may_write = may_write
        self._missed = False

    async def step(self) -> float:
        """Returns the seconds until its next turn."""
        # Before the first survey every saved DaemonSet would look as if it had gone.
        if not self._may_write() or self._sampling.held is None:
            return CHECK_SECONDS
        saved = next(iter(self._fleet.saved_samples.values()), None)
        if saved is None and not self._missed:
            log.warning("ConfigMap %s is missing, so a restart loses the samples; apply the chart", SAMPLES_NAME)
        self._missed = saved is None
        own = SampleLog(dict(self._fleet.samples.lows))
        if saved is None or not (stored := await asyncio.to_thread(to_save, own, saved, time.time())):
            return CHECK_SECONDS
        await self._client.patch(self._path, {"data": samples_data(stored)})
        return REST_SECONDS
