"""The one size to commit to a DaemonSet's template."""

import math
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from agent.fleet.savings.document import Resources
from agent.fleet.savings.tally import DaemonSetTally
from agent.model.quantity import CPU, MEMORY, MI, RESOURCES, Amounts, Resource, format_quantity
from agent.model.size import Size, Sizes
from agent.sizing.constraints.bounds import Slot

COVERED_SHARE = 0.9
"""Of nodes. A template is what a pod gets without the webhook, so it should seldom be too small."""
MEASURED_SHARE = 0.5
STATIC_MEASURED_SHARE = 0.9
STATIC_MIN_NODES = 2
STATIC_WASTE_SHARE = 0.15
NEGLIGIBLE: Amounts = {CPU: 10, MEMORY: 16 * MI}
"""For one pod."""


class Suggestion(Struct, frozen=True):
    sizes: Sizes
    static: bool
    """It covers every node, and wastes little on any."""

    def as_manifest(self) -> dict[str, Resources]:
        return {
            name: Resources(requests=_quantities(size.requests), limits=_quantities(size.limits))
            for name, size in self.sizes.items()
        }


def suggest(tally: DaemonSetTally) -> Suggestion | None:
    """None while too few pods are past their warm-up."""
    seen = {Slot(name, r): tally.requests.get(Slot(name, r), ()) for name in tally.template for r in RESOURCES}
    measured = min(map(len, seen.values()), default=0)
    if measured < MEASURED_SHARE * tally.nodes:
        return None
    static = measured >= max(STATIC_MIN_NODES, STATIC_MEASURED_SHARE * tally.nodes) and all(
        _is_even(resource, [values for slot, values in seen.items() if slot.resource == resource])
        for resource in RESOURCES
    )
    sizes: Sizes = {}
    for slot, values in seen.items():
        request = round(sorted(values)[-1 if static else math.ceil(COVERED_SHARE * len(values)) - 1])
        # Limits only rise, and an absent one stays absent, as with the agent.
        limit = tally.template[slot.container].limits.get(slot.resource)
        limit = max(limit, request, tally.highest_limits.get(slot, 0)) if limit else None
        sizes[slot.container] = sizes.get(slot.container, Size()).replacing(slot.resource, request, limit)
    return Suggestion(sizes, static)


def _is_even(resource: Resource, by_container: list[Sequence[float]]) -> bool:
    highest, mean = sum(map(max, by_container)), sum(map(fmean, by_container))
    return highest - mean <= max(STATIC_WASTE_SHARE * highest, NEGLIGIBLE[resource])


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {str(resource): format_quantity(resource, amount) for resource, amount in amounts.items()}
