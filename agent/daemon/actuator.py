"""Carries out resizes and evictions."""

import asyncio
import time
from typing import Any

from msgspec.structs import replace

from agent.daemon.checkpoints import Checkpoints
from agent.daemon.cluster.view import ClusterView
from agent.daemon.daemon_state import Daemon
from agent.daemon.publish.announcer import Announcer
from agent.daemon.refusals import eviction_refusal, resize_refusal
from agent.kube import paths
from agent.kube.backoff import jittered_delay
from agent.kube.client import ApiError, Client, Patch
from agent.kube.decoders.pods import parse_pod
from agent.model.decision import Evict, Resize
from agent.model.pod import Pod, Role
from agent.model.quantity import excess
from agent.model.reason import Reason
from agent.model.size import Sizes
from agent.model.wire import to_wire
from agent.sizing.constraints.room import Room, budget, free_room
from agent.sizing.state.record import Attempt, Backoff, DaemonRecord, SentResize

BACKOFF_SECONDS = {Attempt.RESIZE: (10, 1800), Attempt.RESCUE: (1, 300), Attempt.EVICTION: (60, 3600)}
UNREACHABLE_SECONDS = BACKOFF_SECONDS | {Attempt.RESCUE: (1, 10), Attempt.EVICTION: (4, 3600)}
"""An outage must not delay the rescues after it. A new coordinator grants a moment before its Service leads to it."""
CONFLICTS_UNREPORTED = 3
_UNREACHABLE = (Reason.API_UNAVAILABLE, Reason.COORDINATOR_UNAVAILABLE)
_UNHURRIED = (Reason.GROW, Reason.SHRINK, Reason.REFERENCE, Reason.RESTORE)


def attempt_of(resize: Resize) -> Attempt:
    if resize.restarts:
        return Attempt.EVICTION
    return Attempt.RESIZE if resize.reason in _UNHURRIED else Attempt.RESCUE


def is_urgent(resize: Resize) -> bool:
    """Only a higher limit is safe to send when the pod may no longer be as it was last seen."""
    return resize.reason in (Reason.RESCUE, Reason.OOM_KILLED)


def resize_patch(pod: Pod, sizes: Sizes, guard_version: bool) -> dict[str, Any]:
    """A strategic merge patch. The API server wants containers in spec order."""
    spec: dict[str, list[dict[str, Any]]] = {}
    for container in pod.sized_containers:
        if sizes[container.name] != container.spec:
            entry = {"name": container.name, "resources": to_wire(sizes[container.name])}
            spec.setdefault("containers" if container.role == Role.APP else "initContainers", []).append(entry)
    metadata = {"uid": pod.uid} | ({"resourceVersion": pod.resource_version} if guard_version else {})
    return {"metadata": metadata, "spec": spec}


class Actuator:
    def __init__(self, client: Client, view: ClusterView, announcer: Announcer, checkpoints: Checkpoints) -> None:
        self._client, self._view, self._announcer, self._checkpoints = client, view, announcer, checkpoints
        self._growing_critical = asyncio.Lock()

    async def resize(self, daemon: Daemon, pod: Pod, resize: Resize) -> None:
        record, attempt = daemon.record, attempt_of(resize)
        # Written ahead, so that a successor knows that the pod was changed, and why a resize was taken back.
        earlier, sent = record.unanswered, SentResize.of(resize, pod, time.time())
        record.unanswered = sent
        if is_urgent(resize):
            self._checkpoints.save_soon()
        else:
            await self._checkpoints.save_ahead()
        try:
            resized = await self._send(pod, resize, displaces=bool(daemon.policy and daemon.policy.allow_displacement))
        except ApiError as error:
            reason, message = resize_refusal(error)
            if 400 <= error.status < 500 and record.pod_uid == pod.uid:
                record.unanswered = earlier
            _back_off(record, attempt, reason, message, error)
            return
        finally:
            daemon.asking_for = {}
        if resized is None:
            record.unanswered = earlier if record.pod_uid == pod.uid else None
            _back_off(record, attempt, Reason.NO_ROOM, "the room that seemed free has just been taken")
            return
        # Admission can change what was asked for.
        after, now = resized.spec_sizes, time.time()
        if attempt != Attempt.RESIZE:  # That one ends when the resize is verified.
            record.backoffs.pop(attempt, None)
        if resize.takes_back:
            _back_off(record, Attempt.RESIZE, resize.reason, resize.message)
        if record.pod_uid == pod.uid:
            record.note_resize(pod, replace(sent, after=after, time=now))
        elif resize.restarts:
            record.disrupted_at = now
        self._announcer.resizing(daemon, pod, resize, after)
        self._checkpoints.save_soon()

    async def _send(self, pod: Pod, resize: Resize, displaces: bool) -> Pod | None:
        """None if a critical pod turns out to have no room."""
        growth = excess(pod.requests(resize.sizes), pod.reserved())
        if not pod.critical or displaces or not any(growth.values()):
            return await self._patch(pod, resize)
        # The kubelet kills neighbours for a critical pod, and a watch can lag, so the API server is asked again.
        async with self._growing_critical:
            selector = f"spec.nodeName={self._view.node_name}"
            pods, node = await self._client.list(paths.pods(), parse_pod, fieldSelector=selector), self._view.node
            most = budget(pod, node, Room(free_room(node, pods))) if node else {}
            fits = not any(growth[r] and amount for r, amount in excess(pod.requests(resize.sizes), most).items())
            return await self._patch(pod, resize) if fits else None

    async def _patch(self, pod: Pod, resize: Resize) -> Pod:
        # A rescue must not lose a race against the kubelet's status updates.
        patch = resize_patch(pod, resize.sizes, guard_version=not is_urgent(resize))
        path = paths.pod(pod.namespace, pod.name) + "/resize"
        return self._view.pods.store(await self._client.patch(path, patch, Patch.STRATEGIC))

    async def evict(self, daemon: Daemon, pod: Pod, evict: Evict) -> None:
        record = daemon.record
        # Written ahead: if the agent dies now, its successor must still know that this was the day's eviction.
        in_doubt, record.evicting = record.evicting, True
        await self._checkpoints.save_ahead()
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await self._client.post(paths.pod(pod.namespace, pod.name) + "/eviction", eviction)
        except ApiError as error:
            reason, message = await eviction_refusal(self._client, pod.namespace, error)
            # An attempt that got no clear answer may have worked, and be the very reason that this one is refused.
            refused = reason != Reason.API_UNAVAILABLE or 400 <= error.status < 500
            record.evicting = record.evicting and (in_doubt or not refused)
            _back_off(record, Attempt.EVICTION, reason, message, error)
        else:
            record.disrupted_at = time.time()
            record.backoffs.pop(Attempt.EVICTION, None)
            self._announcer.evicting(daemon, pod, evict)
        self._checkpoints.save_soon()


def _back_off(
    record: DaemonRecord, attempt: Attempt, reason: Reason, message: str, error: ApiError | None = None
) -> None:
    last = record.backoffs.get(attempt)
    failures = last.failures + 1 if last else 1
    delay = jittered_delay(failures, *(UNREACHABLE_SECONDS if reason in _UNREACHABLE else BACKOFF_SECONDS)[attempt])
    if error and error.status == 409 and failures <= CONFLICTS_UNREPORTED:
        reason, message, delay = Reason.RESIZING, "the pod changed meanwhile; deciding again", 0.2
    elif error:
        delay = max(delay, error.retry_after or 0)
    record.backoffs[attempt] = Backoff(reason, message, time.time() + delay, failures)
