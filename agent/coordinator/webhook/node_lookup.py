"""Asks the API server about a node that has no current report, while a birth waits."""

import asyncio
import logging

from agent.fleet.birth.site import Site
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1
"""Half of the webhook's timeout."""


async def look_up_node(client: Client, fleet: Fleet, name: str) -> Site | None:
    node = fleet.nodes.get(name)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            # The DaemonSet controller can hear of a node before this process does.
            node = node or parse_node(await client.get(paths.node(name)))
            bound = await client.list(paths.pods(), parse_pod, fieldSelector=f"spec.nodeName={name}", resourceVersion=0)
    except (ApiError, TimeoutError, ValueError) as error:
        if node:
            log.warning("cannot list the pods of %s, so a new one is not enlarged: %s", name, str(error) or "timed out")
        return Site.listed(node, None) if node else None
    waiting = {pod.uid: pod for pod in fleet.unscheduled.values() if pod.node == name}
    return Site.listed(node, list((waiting | {pod.uid: pod for pod in bound}).values()))
