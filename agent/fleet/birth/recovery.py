"""What to do about a daemon's pod that the scheduler finds no room for.

It is replaced if its successor would ask for less, so that each try is smaller than the last. Otherwise the node's
other daemons are asked to make way.
"""

from collections.abc import Iterable

from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.site import Site
from agent.fleet.birth.succession import is_enlarged, last_failure
from agent.fleet.state import Fleet
from agent.model.decision import Hold
from agent.model.pod import Pod
from agent.model.report import Awaited
from agent.sizing.state.template import sizes_before_birth

MOST_TRIES = 3
"""Other admission can undo each cut. The count starts again when the failures are forgotten."""


def lacks_room(pod: Pod, patience: float, now: float) -> bool:
    """A pod that is nominated has preempted others, and only waits for them to go."""
    waited = pod.unschedulable_since is not None and now - pod.unschedulable_since >= patience
    return waited and bool(pod.lacks) and pod.workload is not None and not (pod.terminating or pod.nominated)


def is_worth_replacing(pod: Pod, fleet: Fleet, now: float, site: Site | None = None) -> bool:
    """Says whether the pod that took its place would ask for less of what it lacks."""
    listed = (site and site.listed_pods) or ()
    if any(each.workload == pod.workload and each.terminating for each in listed):
        return False  # Its predecessor is about to leave it the room.
    failure, template = last_failure(pod, fleet, now), pod.with_specs(sizes_before_birth(pod))
    if failure is None or failure.tries > MOST_TRIES:
        return False
    birth = birth_of(template, fleet, now, site)
    if isinstance(birth, Hold) and not is_enlarged(pod):
        return False
    smaller = template.requests(None if isinstance(birth, Hold) else birth.unsized | birth.sizes)
    return any(smaller[resource] < pod.requests()[resource] for resource in pod.lacks)


def awaited_among(pods: Iterable[Pod], fleet: Fleet, now: float) -> tuple[Awaited, ...]:
    """Picks the one of a node's roomless pods that its daemons should make way for.

    None is picked if a Pending application could take that room first.
    """
    for pod in sorted(pods, key=lambda each: (-each.priority, *each.requests().values(), each.uid)):
        node, requests = fleet.nodes.get(pod.node or ""), pod.requests()
        if node is None or pod.workload is None or is_worth_replacing(pod, fleet, now):
            continue
        if not any(fleet.queue.waiting_for(node, node.allocatable | {r: requests[r] for r in pod.lacks})):
            return (Awaited(namespace=pod.namespace, daemon_set=pod.workload.name, pod_uid=pod.uid, requests=requests),)
    return ()
