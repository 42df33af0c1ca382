"""The requests of daemonfit's own pods, which start with none, so that they fit on a full node, and then grow."""

import msgspec

from agent.model.pod import ANNOTATION_PREFIX, Pod
from agent.model.quantity import STEP, Amounts, parse_amounts, round_down
from agent.model.size import Size, Sizes, increases

REQUESTS_ANNOTATION = ANNOTATION_PREFIX + "requests"
"""The chart's requests for the pod's one container, as JSON."""
_CONTAINERS = ("agent", "coordinator")
"""A pod has one of these, among any sidecars that were injected."""


def wanted_by(pod: Pod) -> Amounts:
    """Returns nothing for a pod without a readable annotation."""
    try:
        return parse_amounts(msgspec.json.decode(pod.annotations[REQUESTS_ANNOTATION], type=dict[str, str | float]))
    except (KeyError, ValueError):
        return {}


def as_charted(pod: Pod, sizes: Sizes) -> Sizes:
    """Gives an own pod's sizes the chart's requests, which count as its template's. Other pods' sizes stay."""
    wanted = wanted_by(pod)
    return sizes | {name: sizes[name].overlaid(Size(wanted)) for name in _CONTAINERS if wanted and name in sizes}


def resize_of(pod: Pod, room: Amounts) -> Sizes | None:
    """Returns the pod's next size: as much more as is in `room`, or what it had if it has come to wait for room."""
    wanted, sizes = wanted_by(pod), pod.spec_sizes
    if not wanted or pod.terminating or pod.pod_level:
        return None
    own = next((each for each in pod.sized_containers if each.name in _CONTAINERS), None)
    if own is None or not own.running:
        return None
    if pod.resize_pending:
        had = {resource: (own.allocated or own.in_force.requests).get(resource, 0) for resource in wanted}
        back = own.spec.overlaid(Size(had))
        return None if back == own.spec else sizes | {own.name: back}
    requests = dict(own.spec.requests)
    for resource, amount in wanted.items():
        has, more = requests.get(resource, 0), round_down(room.get(resource, 0), STEP[resource])
        requests[resource] = max(has, min(amount, has + more))
    grown = sizes | {own.name: Size(requests, own.spec.limits)}
    return grown if increases(sizes, grown) else None
