"""Kubernetes Events on the pods that daemonfit sizes."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

from agent.kube import paths
from agent.kube.client import Client
from agent.kube.errors import ApiError
from agent.model.pod import Pod
from agent.model.wire import format_time

log = logging.getLogger(__name__)

QUEUED_EVENTS = 50
PAUSE_SECONDS = 0.2
MESSAGE_CHARACTERS = 1000


class EventWriter:
    """Best effort: the audit log is the record."""

    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node = client, node
        self._queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue(QUEUED_EVENTS)

    def add(self, pod: Pod, kind: str, reason: str, message: str) -> None:
        now = format_time(time.time())
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        event = {
            "metadata": {"generateName": f"{pod.name}-", "namespace": pod.namespace},
            "involvedObject": subject,
            "type": kind,
            "reason": reason,
            "message": message[:MESSAGE_CHARACTERS],
            "source": {"component": "daemonfit", "host": self._node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(asyncio.QueueFull):
            self._queue.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._client.post(paths.events(event["metadata"]["namespace"]), event)
            except ApiError as error:
                log.warning("cannot write the Event %s: %s", event["reason"], error)
            await asyncio.sleep(PAUSE_SECONDS)
