"""The daemons that are missing from a node for lack of room."""

import math
from collections.abc import Sequence

from agent.fleet.birth.recovery import lacks_room
from agent.fleet.state import Fleet
from agent.model.pod import Pod, Workload
from agent.model.wording import some

STRANDED = "Stranded"
STRANDED_NAMED = 100


def stranded_pods(fleet: Fleet, workload: Workload | None = None) -> list[Pod]:
    """Returns the pods that are to be named, however long they have waited."""
    waiting = (pod for pod in fleet.unscheduled.values() if workload in (None, pod.workload))
    return sorted((pod for pod in waiting if lacks_room(pod, 0, math.inf)), key=lambda pod: (pod.namespace, pod.name))


def describe_stranded(pods: Sequence[Pod]) -> str:
    names = some((f"{pod.namespace}/{pod.name} on {pod.node}" for pod in pods), STRANDED_NAMED)
    return f"{names} cannot start, because other pods have taken the room that daemonfit freed"
