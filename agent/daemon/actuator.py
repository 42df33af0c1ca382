"""Carries out resizes and evictions, and says what the API server's refusals mean."""

import asyncio
import re
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from agent.daemon.publish.announcer import Announcer
from agent.daemon.sampling.daemon import Daemon
from agent.daemon.view import ClusterView
from agent.host.state import Checkpoints
from agent.kube import paths
from agent.kube.client import Client, Patch
from agent.kube.errors import ApiError, jittered_delay
from agent.model.decision import Evict, Resize
from agent.model.pod import WHOLE_POD, Pod, Role
from agent.model.quantity import excess, fits
from agent.model.reason import Reason
from agent.model.size import Size, Sizes
from agent.model.wire import to_wire
from agent.sizing import outcomes
from agent.sizing.outcomes import Failure
from agent.sizing.room import Room, free_room

_BUDGET_NAME = re.compile(r"disruption budget ([a-z0-9][-.a-z0-9]*)")
_NEVER_IN_PLACE = re.compile(
    r"non-sidecar init containers are immutable|pod-level resources (cannot be resized|is forbidden when)"
    r"|requires features .* not available on node"
)
"""The API server lacks a feature, or it is newer than a kubelet that does."""
ADVICE_SECONDS = 1
"""The pod's rescues wait behind this look-up."""


def resize_failure(error: ApiError) -> Failure:
    if error.status in (403, 422) and _NEVER_IN_PLACE.search(error.message):
        message = f"this cluster cannot make that change in place: {error.message}"
        return Failure(Reason.KUBERNETES_VERSION, message, never_in_place=True)
    return _failure(*resize_refusal(error), error)


async def eviction_failure(client: Client, namespace: str, error: ApiError) -> Failure:
    reason, message = await eviction_refusal(client, namespace, error)
    # A 500 that names its cause is a refusal too.
    return _failure(reason, message, error, refused=reason != Reason.API_UNAVAILABLE)


def _failure(reason: Reason, message: str, error: ApiError, refused: bool = False) -> Failure:
    return Failure(reason, message, refused or 400 <= error.status < 500, error.status == 409, error.retry_after or 0)


def resize_refusal(error: ApiError) -> tuple[Reason, str]:
    """None of these is cured by an eviction."""
    said = error.message
    if error.status == 403 and any(cause.reason == "NodeCapacity" for cause in error.causes):
        return Reason.NODE_CAPACITY, f"the node can never hold that size: {said}"
    if error.status == 403 and "quota" in said.lower():
        return Reason.QUOTA, f"raise the namespace's ResourceQuota: {said}"
    if error.status == 403 and re.search(r"(usage|ratio) per (Container|Pod)", said):
        return Reason.LIMIT_RANGE, f"a LimitRange refuses the size: {said}"
    if error.status in (401, 403):
        return Reason.FORBIDDEN, f"RBAC or an admission policy refuses the resize: {said}"
    if error.status in (400, 404, 405, 422):
        return Reason.REJECTED, f"the API server rejects the resize: {said}"
    return Reason.API_UNAVAILABLE, f"the resize did not go through: {error}"


async def eviction_refusal(client: Client, namespace: str, error: ApiError) -> tuple[Reason, str]:
    said = error.message
    if cause := next((cause for cause in error.causes if cause.reason == "DisruptionBudget"), None):
        advice = await _budget_advice(client, namespace, cause.message)
        return Reason.DISRUPTION_BUDGET, f"a PodDisruptionBudget refuses the eviction (429): {cause.message}{advice}"
    if error.status == 500 and "more than one PodDisruptionBudget" in said:
        return (
            Reason.DISRUPTION_BUDGET,
            "several PodDisruptionBudgets select the pod, so it cannot be evicted; keep one",
        )
    if error.status == 500 and "failed calling webhook" in said and "daemonfit" in said:
        return Reason.COORDINATOR_UNAVAILABLE, f"the API server cannot reach the coordinator's webhook: {said}"
    if error.status in (400, 401, 403, 422):
        return Reason.FORBIDDEN, f"the eviction is refused: {said}"
    return Reason.API_UNAVAILABLE, f"the eviction did not go through: {error}"


async def _budget_advice(client: Client, namespace: str, message: str) -> str:
    if not (named := _BUDGET_NAME.search(message)):
        return ""
    try:
        async with asyncio.timeout(ADVICE_SECONDS):
            spec = msgspec.json.decode(await client.get(paths.disruption_budget(namespace, named[1]))).get("spec", {})
    except (ApiError, TimeoutError, ValueError):
        return ""
    if isinstance(spec.get("minAvailable"), int):
        return ""
    return (
        f". For a DaemonSet, Kubernetes reads maxUnavailable or a percentage as zero disruptions: "
        f"give {named[1]} an integer minAvailable"
    )


_ROOM_TAKEN = Failure(Reason.NO_ROOM, "the room that seemed free has just been taken", conflict=True)


def resize_patch(pod: Pod, sizes: Sizes, guard_version: bool) -> dict[str, Any]:
    """A strategic merge patch. The API server wants containers in spec order."""
    spec: dict[str, Any] = {}
    for container in pod.sized_containers:
        size = sizes[container.name]
        if size != container.spec:
            # Without the version, a value that is sent again could undo a change that the watch has yet to bring.
            # But the kubelet never finishes the resize of a container with fractional bytes.
            whole = guard_version or container.fractional_bytes
            resources = {"resources": to_wire(size if whole else _news(container.spec, size))}
            if container.name == WHOLE_POD:
                spec = resources
            else:
                group = "containers" if container.role == Role.APP else "initContainers"
                spec.setdefault(group, []).append({"name": container.name} | resources)
    metadata = {"uid": pod.uid} | ({"resourceVersion": pod.resource_version} if guard_version else {})
    return {"metadata": metadata, "spec": spec}


def _news(old: Size, new: Size) -> Size:
    return Size(dict(new.requests.items() - old.requests.items()), dict(new.limits.items() - old.limits.items()))


class Actuator:
    def __init__(self, client: Client, view: ClusterView, announcer: Announcer, checkpoints: Checkpoints) -> None:
        self._client, self._view, self._announcer, self._checkpoints = client, view, announcer, checkpoints
        self._growing_critical = asyncio.Lock()

    async def resize(self, daemon: Daemon, pod: Pod, resize: Resize) -> None:
        # Written ahead, so that a successor knows that the pod was changed, and why a resize was taken back.
        daemon.record = outcomes.resize_sent(daemon.record, pod, resize, time.time())
        if outcomes.is_urgent(resize):
            self._checkpoints.save_soon()
        else:
            await self._checkpoints.save_ahead()
        try:
            answer = await self._send(pod, resize, displaces=bool(daemon.policy and daemon.policy.allow_displacement))
        except ApiError as error:
            answer = resize_failure(error)
        finally:
            daemon.asking_for = {}
        if isinstance(answer, Failure):
            daemon.record = outcomes.resize_failed(daemon.record, resize, answer, time.time(), jittered_delay)
            return
        stored = answer.spec_sizes
        daemon.record = outcomes.resize_accepted(daemon.record, pod, resize, stored, time.time(), jittered_delay)
        self._announcer.resizing(daemon, pod, resize, stored)
        self._checkpoints.save_soon()

    async def _send(self, pod: Pod, resize: Resize, displaces: bool) -> Pod | Failure:
        growth = excess(pod.requests(resize.sizes), pod.reserved())
        if displaces or not any(growth.values()):
            return await self._patch(pod, resize)
        placed = await self._view.list_placed()

        async def patch_beside(bound: Iterable[Pod]) -> Pod | Failure:
            # A pod that was bound meanwhile is in both lists.
            pods, node = {each.uid: each for each in (*placed, *bound)}.values(), self._view.node
            room = excess(Room(free_room(node, pods)).budget(pod, node), pod.reserved()) if node else {}
            return await self._patch(pod, resize) if fits(growth, room) else _ROOM_TAKEN

        if not pod.critical:
            return await patch_beside(self._view.pods.items.values())
        # The kubelet kills neighbours for a critical pod, and a watch can lag, so the API server is asked again.
        async with self._growing_critical:
            return await patch_beside(await self._view.list_bound())

    async def _patch(self, pod: Pod, resize: Resize) -> Pod:
        # A rescue must not lose a race against the kubelet's status updates.
        patch = resize_patch(pod, resize.sizes, guard_version=not outcomes.is_urgent(resize))
        path = paths.pod(pod.namespace, pod.name) + "/resize"
        return self._view.pods.store(await self._client.patch(path, patch, Patch.STRATEGIC))

    async def evict(self, daemon: Daemon, pod: Pod, evict: Evict) -> None:
        # Written ahead: if the agent dies now, its successor must still know that this was the day's eviction.
        daemon.record = outcomes.eviction_sent(daemon.record)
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
            failure = await eviction_failure(self._client, pod.namespace, error)
            daemon.record = outcomes.eviction_failed(daemon.record, failure, time.time(), jittered_delay)
        else:
            daemon.record = outcomes.eviction_accepted(daemon.record, time.time())
            self._announcer.evicting(daemon, pod, evict)
        self._checkpoints.save_soon()
