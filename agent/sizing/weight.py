"""The CPU request that a container with work keeps as its share of busy cores, from its birth on."""

from agent.model.policy import ContainerPolicy

WEIGHT_SHARE = 0.5
"""Among busy neighbours, work takes less than twice as long with half the weight."""
USUAL_WEIGHT = 50
"""More millicores than this are kept only where room is likely to be taken."""


def least_weight(policy: ContainerPolicy, template: int, authored: int, *, tight: bool) -> int:
    """`template` is the template's request, and `authored` what that was before a suggestion was committed."""
    share = int(template * WEIGHT_SHARE)
    if not policy.reserve_percent:
        # With no reserve above it, the weight is what gets committed, and it must not halve again.
        share = max(share, min(int(authored * WEIGHT_SHARE), template))
    return share if tight else min(share, USUAL_WEIGHT)
