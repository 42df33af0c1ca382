"""Looks at the other replicas while this one's node is being drained."""

import time

from agent.fleet.disruption import gives_way
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.pods import parse_pod
from agent.model.daemon_set import COORDINATOR_SELECTOR

CHECK_SECONDS = 3


class DrainWatch:
    def __init__(self, client: Client, fleet: Fleet, namespace: str, node_name: str | None) -> None:
        self._client, self._fleet, self._namespace, self._node_name = client, fleet, namespace, node_name
        self.gives_way = False

    async def check(self) -> float:
        """Returns the seconds until its next turn."""
        node, replicas = self._fleet.nodes.get(self._node_name or ""), []
        try:
            if node and node.draining:
                replicas = await self._client.list(
                    paths.pods(self._namespace), parse_pod, labelSelector=COORDINATOR_SELECTOR
                )
        finally:
            self.gives_way = gives_way(replicas, self._fleet.nodes, time.time())
        return CHECK_SECONDS
