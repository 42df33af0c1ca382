"""The one size to commit to a DaemonSet's template."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from msgspec import Struct

from agent.fleet.savings.document import Coverage, Resources
from agent.fleet.savings.tally import DaemonSetTally
from agent.model.quantity import CPU, DAY, MEMORY, MI, RESOURCES, Amounts, Resource, format_quantity
from agent.model.size import Size, Sizes
from agent.sizing.fit import Slot

COVERED_SHARE = 0.9
"""Of nodes. A template is what a pod gets without the webhook, so it should seldom be too small."""
MEASURED_SHARE = 0.5
STATIC_MEASURED_SHARE = 0.9
STATIC_MIN_NODES = 2
STATIC_WASTE_SHARE = 0.15
NEGLIGIBLE: Amounts = {CPU: 10, MEMORY: 16 * MI}
"""For one pod."""
WEEK_SEEN_SECONDS = 6.9 * DAY
"""A week, but for restarts and the ends of a range."""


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
    present, past = _of_the_present(tally), tally.recalled
    if past is None:
        return present
    sizes: Sizes = {}
    for slot in _slots(tally):
        request, limit = past.requests.get(slot, 0), past.limits.get(slot, 0)
        # The present swings with the time of day, so it stands in only for what the history lacks.
        if (past.stale or not request) and present and (size := present.sizes.get(slot.container)):
            request = max(request, size.requests.get(slot.resource, 0))
            limit = max(limit, size.limits.get(slot.resource, 0))
        if not request and not _is_init(tally, slot):
            return None
        _put(sizes, tally, slot, request, limit)
    return Suggestion(sizes, static=False) if sizes else None


def evidence(tally: DaemonSetTally, replayed_seconds: float | None = None) -> Coverage:
    if tally.recalled:
        nodes, seconds = tally.recalled.nodes, float(tally.recalled.seconds)
        return Coverage(nodes=nodes, seconds=round(seconds), weekly_cycle_seen=seconds >= WEEK_SEEN_SECONDS)
    watched = median(tally.watched) if tally.watched else replayed_seconds
    return Coverage(
        nodes=tally.measured_nodes,
        seconds=None if watched is None else round(watched),
        weekly_cycle_seen=(watched or 0) >= WEEK_SEEN_SECONDS,
    )


def _of_the_present(tally: DaemonSetTally) -> Suggestion | None:
    seen = {slot: tally.requests.get(slot, ()) for slot in _slots(tally)}
    running = {slot: values for slot, values in seen.items() if not _is_init(tally, slot)}
    measured = min(map(len, running.values()), default=0)
    if not measured or measured < MEASURED_SHARE * tally.nodes:
        return None
    static = measured >= max(STATIC_MIN_NODES, STATIC_MEASURED_SHARE * tally.nodes) and all(
        _is_even(resource, [values for slot, values in running.items() if slot.resource == resource])
        for resource in RESOURCES
    )
    sizes: Sizes = {}
    for slot, values in seen.items():
        # Where an init container is not reported, it has enough.
        ranked = [0.0] * (tally.nodes - len(values) if _is_init(tally, slot) else 0) + sorted(values)
        request = round(ranked[-1 if static else math.ceil(COVERED_SHARE * len(ranked)) - 1])
        _put(sizes, tally, slot, request, tally.highest_limits.get(slot, 0))
    return Suggestion(sizes, static)


def _slots(tally: DaemonSetTally) -> list[Slot]:
    return [Slot(name, resource) for name in tally.traits.init_sizes | tally.template for resource in RESOURCES]


def _is_init(tally: DaemonSetTally, slot: Slot) -> bool:
    return slot.container in tally.traits.init_sizes


def _put(sizes: Sizes, tally: DaemonSetTally, slot: Slot, request: int, needed_limit: int) -> None:
    template = (tally.traits.init_sizes | tally.template)[slot.container]
    if _is_init(tally, slot):
        # It is reported only where it fails, which is no evidence for less.
        if not request:
            return
        request = max(request, template.requests.get(slot.resource, 0))
    # Limits only rise, and an absent one stays absent, as with the agent.
    limit = template.limits.get(slot.resource)
    limit = max(limit, request, needed_limit) if limit else None
    sizes[slot.container] = sizes.get(slot.container, Size()).replacing(slot.resource, request, limit)


def _is_even(resource: Resource, by_container: list[Sequence[float]]) -> bool:
    highest, mean = sum(map(max, by_container)), sum(map(fmean, by_container))
    return highest - mean <= max(STATIC_WASTE_SHARE * highest, NEGLIGIBLE[resource])


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {str(resource): format_quantity(resource, amount) for resource, amount in amounts.items()}
