"""Says in each policy's status that daemonfit is gone. It runs after the coordinator, which would undo that."""

import logging
import time

import msgspec

from agent import __version__
from agent.fleet.conditions import after_uninstall
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.credentials import Credentials
from agent.kube.decoders.fleet import parse_conditions
from agent.kube.decoding import parse_metadata
from agent.kube.errors import ApiError

log = logging.getLogger(__name__)


async def mark_uninstalled(credentials: Credentials) -> bool:
    """Whether every policy could be marked."""
    async with Client(credentials, f"daemonfit-coordinator/{__version__}") as client:
        marked = [
            await _mark(client, raw)
            for collection in (paths.CLUSTER_POLICIES, paths.POLICIES)
            for raw in await _list(client, collection)
        ]
    log.info("policies that are not Ready now: %d of %d", sum(marked), len(marked))
    return all(marked)


async def _list(client: Client, collection: str) -> list[bytes]:
    try:
        return await client.list(collection, bytes)
    except ApiError as error:
        if error.status != 404:
            raise
        return []


async def _mark(client: Client, raw: bytes) -> bool:
    metadata, current = parse_metadata(raw), parse_conditions(raw)
    name, namespace = metadata.name, metadata.namespace
    path = paths.policy(namespace, name) if namespace else f"{paths.CLUSTER_POLICIES}/{name}"
    try:
        if (conditions := after_uninstall(current, time.time())) != current:
            await client.patch(f"{path}/status", {"status": {"conditions": msgspec.to_builtins(conditions)}})
    except ApiError as error:
        # The garbage collector may be removing what a deleted ClusterSizingPolicy has generated.
        if error.status != 404:
            log.warning("cannot mark %s: %s", path, error)
            return False
    return True
