"""Gives daemonfit's own pods on this node their requests, as far as there is free room."""

import asyncio
import logging

from agent.daemon.actuator import resize_patch
from agent.daemon.view import ClusterView
from agent.kube import paths
from agent.kube.client import Client, Patch
from agent.kube.errors import ApiError, jittered_delay
from agent.model.control import Control
from agent.model.pod import Pod
from agent.model.quantity import RESOURCES, Amounts, excess
from agent.model.size import describe_changes
from agent.sizing.own_pods import resize_of, wanted_by
from agent.sizing.room import SCHEDULER_SECONDS, Room, free_room

log = logging.getLogger(__name__)

LONGEST_REST = 600


class OwnPods:
    def __init__(self, client: Client, view: ClusterView, namespace: str, quiet_period: float) -> None:
        self._client, self._view, self._namespace, self._quiet_period = client, view, namespace, quiet_period
        self._last_room: dict[str, Amounts] = {}
        self._failures = 0

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await self._view.synced()
        while True:
            try:
                await self._look()
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot give daemonfit's own pods their requests: %s", error)
                    await self._rest()
            await asyncio.sleep(SCHEDULER_SECONDS)

    async def _look(self) -> None:
        view = self._view
        targets = {policy.target for policy in view.policies.items.values() if policy.target}
        at_home = (pod for pod in view.pods.items.values() if pod.namespace == self._namespace)
        own = [pod for pod in at_home if wanted_by(pod) and pod.workload not in targets]
        short = [pod for pod in own if resize_of(pod, wanted_by(pod))]
        # Room counts once it has been free for two looks, by when the scheduler has had its turn.
        before, self._last_room = self._last_room, {pod.uid: self._room_for(pod) for pod in short}
        for pod in short:
            lasting = _least(before.get(pod.uid, {}), self._last_room[pod.uid])
            if resize_of(pod, lasting) and await self._resize(pod, lasting):
                self._last_room = {}
                return

    async def _resize(self, pod: Pod, room: Amounts) -> bool:
        if not pod.resize_pending:
            await self._view.list_placed()
        if not (sizes := resize_of(pod, _least(room, self._room_for(pod)))):
            return False
        path, patch = paths.pod(pod.namespace, pod.name) + "/resize", resize_patch(pod, sizes, guard_version=True)
        self._view.pods.store(await self._client.patch(path, patch, Patch.STRATEGIC))
        log.info("own pod %s: %s", pod.name, describe_changes(pod.spec_sizes, sizes))
        if pod.resize_pending:
            await self._rest()
        return True

    async def _rest(self) -> None:
        self._failures += 1
        await asyncio.sleep(jittered_delay(self._failures, SCHEDULER_SECONDS, LONGEST_REST))

    def _room_for(self, pod: Pod) -> Amounts:
        """The report's figure leaves out the room that is kept for other daemons and their successors."""
        view = self._view
        if not (view.node and view.report) or view.doubt or view.orders.control != Control.RUNNING:
            return {}
        pods = {each.uid: each for each in (*view.placed, *view.pods.items.values())}.values()
        room = Room(free_room(view.node, pods), quiet=view.quiet_seconds >= self._quiet_period)
        return _least(excess(room.budget(pod, view.node), pod.reserved()), view.report.spec.node.free)


def _least(first: Amounts, second: Amounts) -> Amounts:
    return {resource: min(first.get(resource, 0), second.get(resource, 0)) for resource in RESOURCES}
