"""The memory that a container keeps for the spikes that other nodes have had, in proportion to its own usual peak.

It is room for bursts, as the reserve is, so a request covers the larger of the two and not their sum.
"""

from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from agent.model.policy import Policy
from agent.model.quantity import MEMORY
from agent.model.size import Size, Sizes
from agent.sizing.usage.demand import TOLERANCE, Demand, Estimate
from agent.sizing.usage.spikes import MOST_PERCENT

TAIL_RULE = "fleet-tail"
MARGIN = 0.15
"""Above the spike, as VPA has it."""
_BAND = [1 + MARGIN * share for share in (1 - TOLERANCE, 1, 1 + TOLERANCE)]


class Tail(Struct, frozen=True, gc=False):
    percent: int = 0
    most: float = inf
    """The template's limit, or a lower `maxAllowed`. Only a node's own use takes it beyond these."""

    def covering(self, estimate: Estimate | None, demand: Demand) -> Estimate | None:
        """Raises the estimate's target and band to those of such a spike."""
        if not (self.percent and estimate and (usual := demand.usual_peak)):
            return estimate
        spike = min(usual, estimate.seen) + usual * self.percent / 100
        low, target, high = [ceil(min(spike * factor, self.most)) for factor in _BAND]
        return replace(
            estimate,
            low=max(estimate.low, low),
            target=max(estimate.target, target),
            high=max(estimate.high, high),
            rule=TAIL_RULE if target > estimate.target else estimate.rule,
        )


NO_TAIL = Tail()


def tail_for(policy: Policy | None, container: str, template: Sizes) -> Tail:
    if policy is None or (percent := policy.fleet.tail.get(container, 0)) <= 0:
        return NO_TAIL
    bounds = template.get(container, Size()).limits, policy.for_container(container).max_allowed
    return Tail(min(percent, MOST_PERCENT), min(each.get(MEMORY) or inf for each in bounds))
