"""The life of a grant, which holds a slot of its DaemonSet's budget until the disruption is over."""

from collections.abc import Sequence

from msgspec.structs import replace

from agent.fleet.state import Fleet
from agent.model.pod import Pod
from agent.model.quantity import DAY
from agent.model.report import Disruption, Grant
from agent.sizing.progress import status_agrees

EXPIRY_MARGIN_SECONDS = 15
"""An eviction that was admitted at the last moment, by a replica with a slower clock, has shown by then."""
ABANDONED_SECONDS = 120
"""A DaemonSet that wants a pod on the node has made one by then, or counts it as missing."""


def advance(grant: Grant, node: str, pods: Sequence[Pod], fleet: Fleet, now: float) -> Grant | None:
    """None drops the grant. `pods` are the node's, listed no earlier than `now`."""
    if grant.completed_at is not None:
        return grant if now - grant.completed_at < DAY else None
    daemon_set = fleet.daemon_set(grant.workload)
    own = [pod for pod in pods if pod.workload == grant.workload]
    living = [pod for pod in own if not (pod.terminating or pod.finished)]
    granted = next((pod for pod in living if pod.uid == grant.pod_uid), None)

    if grant.used_at is None:
        resized = grant.action == Disruption.RESTART and granted and _has_asked_for(granted, grant)
        if granted and not resized:
            return grant if daemon_set and now < grant.expires_at + EXPIRY_MARGIN_SECONDS else None
        grant = replace(grant, used_at=now)

    waiting = any((pod.node, pod.workload) == (node, grant.workload) for pod in fleet.unscheduled.values())
    overdue = grant.used_at is not None and now - grant.used_at >= ABANDONED_SECONDS and not own and not waiting
    no_longer_wanted = daemon_set is None or (overdue and daemon_set.scheduled >= daemon_set.desired)
    recovered = any(pod.ready and (pod is not granted or _is_settled(pod)) for pod in living)
    return replace(grant, completed_at=now) if recovered or no_longer_wanted else grant


def _has_asked_for(pod: Pod, grant: Grant) -> bool:
    return all(pod.spec_sizes.get(name) == size for name, size in grant.sizes.items())


def _is_settled(pod: Pod) -> bool:
    """Compared with the spec, not the grant: the resize may since have been taken back, or a limit raised further."""
    unfinished = pod.resize_pending or pod.resize_in_progress
    return not unfinished and status_agrees(pod) and all(c.running for c in pod.sized_containers)
