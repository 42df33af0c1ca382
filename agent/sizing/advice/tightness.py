"""Whether room that a daemon gives up is likely to be taken, and so may not come back when it is needed."""

from collections.abc import Iterable

from agent.model.node import Node
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES, WEEK, Amounts, Resource, total
from agent.sizing.state.record import DaemonRecord

CROWDED_SHARE = 0.8
FLEET_TIGHT_FROM = 1 / 3
FLEET_TIGHT_UNTIL = 1 / 5


def crowded(node: Node, requests: Iterable[Amounts]) -> list[Resource]:
    """In `requests` a shrunk daemon counts with its template's, so that its own shrink makes no node look roomy."""
    taken = total(requests)
    return [resource for resource in RESOURCES if taken[resource] >= CROWDED_SHARE * node.allocatable[resource]]


def tight_on_node(record: DaemonRecord, now: float) -> tuple[Resource, ...]:
    return tuple(r for r in RESOURCES if r in record.crowded_at and now - record.crowded_at[r] < WEEK)


def tight_for(record: DaemonRecord, policy: Policy | None, now: float) -> set[Resource]:
    return {*tight_on_node(record, now), *(policy.fleet.tight if policy else ())}


def tight_in_fleet(tight_nodes: dict[Resource, int], nodes: int, known: tuple[Resource, ...]) -> tuple[Resource, ...]:
    """A node that has not filled up yet is likely to do as the others have."""
    if not nodes:
        return known
    least = {r: FLEET_TIGHT_UNTIL if r in known else FLEET_TIGHT_FROM for r in RESOURCES}
    return tuple(r for r in RESOURCES if tight_nodes.get(r, 0) >= least[r] * nodes)
