"""The size that a pod would have without daemonfit."""

import msgspec

from agent.model.pod import TEMPLATE_ANNOTATION, Pod
from agent.model.size import Size, Sizes
from agent.model.wire import from_wire


def sizes_before_birth(pod: Pod) -> Sizes:
    """Empty unless the webhook has changed them."""
    try:
        return from_wire(msgspec.json.decode(pod.annotations[TEMPLATE_ANNOTATION]), Sizes)
    except (KeyError, ValueError, OverflowError, RecursionError):
        return {}


def template_of(pod: Pod, declared: Sizes, first_seen: Sizes | None = None) -> Sizes:
    """What admission added to the declared sizes, such as LimitRange defaults or a sidecar, counts as template.

    `first_seen` is the pod's size before any rescue that did not wait for `declared`.
    """
    created = pod.spec_sizes | (first_seen or {})
    if pod.generation > 1:
        # A resize may have added requests, but never adds a limit.
        created = {name: Size(limits=size.limits) if name in declared else size for name, size in created.items()}
    created |= sizes_before_birth(pod)
    sizes: Sizes = {}
    for name in pod.spec_sizes:
        given = declared.get(name, Size())
        sizes[name] = Size(created[name].requests | given.requests, created[name].limits | given.limits)
    return sizes
