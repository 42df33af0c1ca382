"""Keeps the coordinators' PodDisruptionBudget from blocking a drain for good, as on a cluster of one node."""

from collections.abc import Mapping, Sequence

from agent.model.node import Node
from agent.model.pod import Pod

PATIENCE_SECONDS = 30
OPEN_SECONDS = 30
PERIOD_SECONDS = 300
"""A node can stay cordoned with no drain under way, so the webhooks are given up only now and then."""


def gives_way(replicas: Sequence[Pod], nodes: Mapping[str, Node], now: float) -> bool:
    """Whether to turn unready: the budget lets a pod that is not Ready be evicted."""
    living = [pod for pod in replicas if not (pod.terminating or pod.finished)]
    waiting = [pod.unschedulable_since for pod in living if pod.unschedulable_since is not None]
    hosts = [nodes.get(pod.node or "") for pod in living if pod.unschedulable_since is None]
    if not waiting or not all(node and node.draining for node in hosts):
        return False
    overdue = now - min(waiting) - PATIENCE_SECONDS
    return overdue >= 0 and overdue % PERIOD_SECONDS < OPEN_SECONDS
