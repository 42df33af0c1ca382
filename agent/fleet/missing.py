"""The daemons that are missing from a node for lack of room or quota, whether or not they have a policy."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from agent.fleet.state import Fleet, Quota
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Pod, Workload, with_defaults
from agent.model.reason import Reason
from agent.model.wording import some

STRANDED = "Stranded"
STRANDED_NAMED = 100
PATIENCE_SECONDS = 10
"""The coordinator has this long to replace a pod, or to have room made for it."""
BIRTH_SECONDS = 30
"""A rollout goes on if it has made a pod this lately. A report takes part of that to show the pod."""

SLOTS = "pods"
"""A node and a quota both call the number of pods this."""
_INSUFFICIENT = re.compile(r"Insufficient ([\w./-]*\w)")


class Cause(StrEnum):
    NO_ROOM = "NoRoom"
    """The scheduler finds no room for the node's only pod of that daemon."""
    KUBELET_REFUSAL = "KubeletRefusal"
    STALLED_SURGE = "StalledSurge"
    """The old pod still runs, and the rollout waits for room beside it."""
    QUOTA = "Quota"
    """The API server refuses the pod, so there is none."""


class Stranded(Struct, frozen=True, kw_only=True):
    """One pod that has no room, or all the pods of a DaemonSet that a quota refuses."""

    workload: Workload
    cause: Cause
    lacks: tuple[str, ...]
    """These are named as in a node's allocatable resources, or in the quota."""
    pod: Pod | None = None
    quota: str = ""
    unstated: bool = False
    """The quota refuses the pod because a container states no amount of these."""
    node_count: int = 1
    nodes: tuple[str, ...] = ()
    """A quota does not tell which they are."""


def stranded_in(fleet: Fleet, now: float, refused: Iterable[Pod] = ()) -> list[Stranded]:
    """Finds them all. `refused` are the pods that a kubelet has turned down."""
    pods = _overdue((*fleet.unscheduled.values(), *refused), now)
    return [*(_without_room(pod, pod.workload, fleet) for pod in pods if pod.workload), *short_of_quota(fleet, now)]


def stranded_pods(fleet: Fleet, workload: Workload, now: float) -> list[Pod]:
    return _overdue((pod for pod in fleet.unscheduled.values() if pod.workload == workload), now)


def describe_stranded(pods: Sequence[Pod]) -> str:
    names = some((f"{pod.namespace}/{pod.name} on {pod.node}" for pod in pods), STRANDED_NAMED)
    return f"{names} cannot start, for lack of {describe_lack({each for pod in pods for each in _lacked_by(pod)})}"


def describe_lack(lacks: Iterable[str]) -> str:
    return " and ".join({"cpu": "CPU", SLOTS: "a pod slot"}.get(each, each) for each in sorted(lacks))


def short_of_quota(fleet: Fleet, now: float) -> Iterator[Stranded]:
    """Yields the DaemonSets that lack a pod on some node, and whose template a quota would refuse.

    A pod that has gone leaves its quota to its successor, so a rollout's gap does not count. The two objects are
    written a moment apart, so whoever raises an alarm looks twice. Only the template's CPU, memory and pod slot are
    compared, so a refusal for an injected container, or of a surge, is not seen.
    """
    quotas: defaultdict[str, list[Quota]] = defaultdict(list)
    for quota in fleet.quotas.values():
        quotas[quota.namespace].append(quota)
    for daemon_set in fleet.daemon_sets.values():
        namespace = daemon_set.workload.namespace
        births = (entry.created_at for entry in fleet.entries.get(daemon_set.workload, {}).values())
        is_short = daemon_set.scheduled < daemon_set.desired and namespace in quotas
        if is_short and not is_rolling_on(daemon_set, births, now):
            pod = with_defaults(daemon_set.pod, fleet.rules(namespace))
            counting = (each for each in quotas[namespace] if each.counts(pod, daemon_set.priority_class))
            yield from filter(None, (_refusal(each, pod, daemon_set) for each in counting))


def is_rolling_on(daemon_set: DaemonSet, births: Iterable[float], now: float) -> bool:
    """A large rollout always has a gap somewhere, and its pods may be cut to a quota that the template exceeds."""
    return daemon_set.rolling_out and any(now - each < BIRTH_SECONDS for each in births)


def _overdue(pods: Iterable[Pod], now: float) -> list[Pod]:
    """A pod that is nominated has preempted others, and only waits for them to go."""

    def is_overdue(pod: Pod) -> bool:
        waited = pod.unschedulable_since is not None and now - pod.unschedulable_since >= PATIENCE_SECONDS
        return waited and not (pod.terminating or pod.nominated) and bool(_lacked_by(pod))

    return sorted(filter(is_overdue, pods), key=lambda pod: (pod.namespace, pod.name))


def _lacked_by(pod: Pod) -> tuple[str, ...]:
    slots = [SLOTS] if pod.lacks_a_slot else []
    return tuple(sorted({*_INSUFFICIENT.findall(pod.unschedulable_why), *slots}))


def _without_room(pod: Pod, workload: Workload, fleet: Fleet) -> Stranded:
    cause = Cause.KUBELET_REFUSAL if pod.finished else Cause.NO_ROOM
    cause = Cause.STALLED_SURGE if _has_a_running_predecessor(pod, workload, fleet) else cause
    return Stranded(workload=workload, cause=cause, lacks=_lacked_by(pod), pod=pod, nodes=(pod.node or "",))


def _has_a_running_predecessor(pod: Pod, workload: Workload, fleet: Fleet) -> bool:
    """A DaemonSet counts each node's oldest pod. Where some are not Ready, only the node's report can tell."""
    daemon_set, report = fleet.daemon_set(workload), fleet.report_of(pod.node or "")
    if daemon_set is None or not (daemon_set.surges and daemon_set.rolling_out):
        return False
    entries = (entry for entry in (report.spec.daemons if report else ()) if entry.workload == workload)
    is_reported = any(entry.revision != pod.revision and entry.reason != Reason.NOT_RUNNING for entry in entries)
    return is_reported or daemon_set.ready >= daemon_set.desired


def _refusal(quota: Quota, pod: Pod, daemon_set: DaemonSet) -> Stranded | None:
    unstated: list[str] = []
    exceeded = [SLOTS] if quota.pods_left == 0 else []
    for kind, left, asked, stated in (
        ("limits", quota.left.limits, pod.limits(), [each.spec.limits for each in pod.containers]),
        ("requests", quota.left.requests, pod.requests(), [each.spec.requests for each in pod.containers]),
    ):
        exceeded += [f"{kind}.{resource}" for resource in left if asked[resource] > left[resource]]
        unstated += [f"{kind}.{r}" for r in left if not pod.pod_level and any(r not in each for each in stated)]
    if not (unstated or exceeded):
        return None
    return Stranded(
        workload=daemon_set.workload,
        cause=Cause.QUOTA,
        lacks=tuple(unstated or exceeded),
        quota=quota.name,
        unstated=bool(unstated),
        node_count=daemon_set.desired - daemon_set.scheduled,
    )
