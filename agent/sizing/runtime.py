"""What a runtime with a heap, such as a JVM, lets be done with its container's memory."""

from agent.model.pod import Container, Pod
from agent.model.quantity import MEMORY, MI, round_up
from agent.model.reason import Reason
from agent.model.size import Size, Sizes
from agent.sizing.fit import Bound, Slot
from agent.sizing.situation import Situation

HEAP_OVERHEAD = 1.25
"""What a runtime takes in all, over its heap."""


def runtime_ceiling(situation: Situation, container: Container) -> int | None:
    """Caps a runtime that would fill a higher limit at its next start.

    Only a kill, or outgrowing its start's, says more.
    """
    runs = situation.record.containers[container.name].runs
    if runs.outgrew_limit or not (container.heap_is_share or runs.fills_limit):
        return None
    template = situation.template.get(container.name, container.spec).limits.get(MEMORY, 0)
    return max(round_up(template * HEAP_OVERHEAD, MI), container.spec.limits.get(MEMORY, 0))


def usable_limit(situation: Situation, container: Container) -> int | None:
    """Caps a rescue. A runtime allocates fast up to the heap that it started with, and then collects.

    Once it has outgrown the limit that it started with, its heap is not what climbs.
    """
    runs, template = situation.record.containers[container.name].runs, situation.template.get(container.name, Size())
    if (ceiling := runtime_ceiling(situation, container)) or runs.outgrew_limit:
        return ceiling
    if not ((heap := _stated_heap(container, template)) or container.reads_memory_limit):
        return None
    return round_up(max(heap, runs.limit, template.limits.get(MEMORY, 0)) * HEAP_OVERHEAD, MI)


def limit_at_start(situation: Situation, container: Container, limit: int) -> int:
    """The limit that its runtime may have sized itself to, or 0."""
    runs = situation.record.containers[container.name].runs
    takes_its_size = container.reads_memory_limit or container.hides_options or runs.fills_limit
    return min(runs.limit or limit, limit) if takes_its_size else 0


def heap_floors(pod: Pod, template: Sizes | None = None) -> dict[Slot, Bound]:
    """A heap that is a share of the limit would shrink with it, and what is in use does not show how far it may."""
    floors: dict[Slot, Bound] = {}
    for container in pod.sized_containers:
        size = (template or {}).get(container.name, container.spec)
        fixed = round_up(_stated_heap(container, size) * HEAP_OVERHEAD, MI)
        if floor := max(fixed, size.limits.get(MEMORY, 0) if container.reads_memory_limit else 0):
            floors[Slot(container.name, MEMORY)] = Bound(floor, Reason.RUNTIME_LIMIT)
    return floors


def _stated_heap(container: Container, template: Size) -> int:
    return max(container.heap_bytes or 0, template.requests.get(MEMORY, 0) if container.reads_memory_request else 0)
