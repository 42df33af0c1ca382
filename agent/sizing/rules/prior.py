"""What a rule about the node adds to a container's own history."""

from agent.model.rule import NodeShape, SizeRule
from agent.sizing.usage.demand import Estimate

PODS_NOTICED = 2


def rule_floor(rule: SizeRule, shape: NodeShape, pods_seen: float, estimate: Estimate | None, warm: bool) -> int:
    """The least request that the rule calls for. `pods_seen` is the load that `estimate` already reflects."""
    predicted = rule.predict(shape) or 0
    if estimate is None or not warm:
        return predicted
    arrived = shape.pods - pods_seen
    if not rule.per_pod or arrived < PODS_NOTICED:
        return 0
    factor, margin = rule.for_group(shape.group)
    ahead = round(estimate.target + rule.per_pod * factor * (1 + margin) * arrived)
    # Use may have climbed already, and `ahead` then counts those pods twice. Only a node that has shown itself to be
    # heavier than the rule goes beyond it.
    return min(ahead, predicted) if estimate.target <= predicted else ahead
