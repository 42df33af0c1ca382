"""What Karpenter's NodeClaims tell about the purchase of a node."""

from collections.abc import Collection

from msgspec import Struct

from agent.fleet.samples import PURCHASE_SECONDS
from agent.model.node import Node, NodeClaim
from agent.model.quantity import RESOURCES, Amounts, excess

SAMPLE_AGE_SECONDS = 90
"""At a claim's creation. Karpenter looks once a minute, and waits 15 s before it acts on a plan to consolidate."""
NOTICE_SECONDS = 15
"""A survey may log a sample this long after Karpenter has seen it."""


class Purchase(Struct, frozen=True):
    since: float
    until: float
    """The plan rests on a sample from between these times."""
    slack: Amounts = {}
    """Room that the plan has no use for."""


def purchase_of(node: Node, claims: Collection[NodeClaim]) -> Purchase:
    """It holds for whichever claim turns out to be the node's."""
    possible = _possible_claims(node, claims)
    if not possible:
        return Purchase(node.created_at - PURCHASE_SECONDS, node.created_at)
    times = [claim.created_at for claim in possible]
    planned = {resource: max(claim.requests.get(resource, 0) for claim in possible) for resource in RESOURCES}
    slack = excess(node.allocatable, planned) if all(claim.requests for claim in possible) else {}
    until = min(max(times) + NOTICE_SECONDS, node.created_at)
    return Purchase(min(*times, until) - SAMPLE_AGE_SECONDS, until, slack)


def _possible_claims(node: Node, claims: Collection[NodeClaim]) -> list[NodeClaim]:
    """A daemon's pod can be created before the node, or its claim, has a provider's ID."""
    recent = [claim for claim in claims if claim.created_at >= node.created_at - PURCHASE_SECONDS]
    if own := [claim for claim in recent if node.provider_id and claim.provider_id == node.provider_id]:
        return own
    return [
        claim
        for claim in recent
        if claim.node in ("", node.name)
        and not (node.provider_id and claim.provider_id)
        and claim.created_at <= node.created_at
    ]
