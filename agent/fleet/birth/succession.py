"""How a new pod relates to the one that it replaces: what room that pod leaves, and whether it found any."""

from collections.abc import Iterable

from msgspec.structs import replace

from agent.fleet.state import Fleet, Unplaced
from agent.model.daemon_set import DaemonSet
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, with_defaults
from agent.model.quantity import HOUR, Amounts, fits, total
from agent.model.report import DaemonReport, NodeReport
from agent.model.size import Sizes
from agent.sizing.state.template import asked_at_birth, sizes_before_birth

FAILURE_KEPT = HOUR


def successor_of(pod: Pod, daemon_set: DaemonSet, rules: Iterable[LimitRule]) -> Pod:
    """Returns the next pod as the webhook would see it: with LimitRange defaults, and without injected containers."""
    template = with_defaults(daemon_set.pod, rules).mending(pod.spec_sizes)
    if template.pod_level or pod.pod_level:
        return replace(pod, containers=template.containers, pod_level=template.pod_level)
    sizes = template.spec_sizes
    kept = (replace(each, spec=sizes.get(each.name, each.spec)) for each in with_only(pod, sizes).containers)
    added = (each for each in template.sized_containers if each.name not in pod.spec_sizes)
    return replace(pod, containers=(*kept, *added))


def with_only(pod: Pod, sizes: Sizes) -> Pod:
    """Init containers have no sizes, and stay."""
    dropped = pod.spec_sizes.keys() - sizes.keys()
    return replace(pod, containers=tuple(each for each in pod.containers if each.name not in dropped))


def as_created(pod: Pod) -> Pod | None:
    """Undoes what the webhook has already done to a pod, or returns None if the pod is to stay as it is.

    The API server calls again when a later webhook has changed the pod. A container that was added needs room; a
    size that was changed is not fought over.
    """
    asked, template = asked_at_birth(pod), sizes_before_birth(pod)
    if not asked:
        return pod
    if pod.spec_sizes.keys() <= asked.keys() or any(pod.spec_sizes.get(name) != size for name, size in asked.items()):
        return None
    return pod.with_specs(template)


def vacated_for(pod: Pod, report: NodeReport, fleet: Fleet) -> Amounts:
    """Returns the room that a new pod's predecessor leaves it. In a surge, only a pod that has stalled leaves any."""
    newest, *older = (entry for entry in report.spec.daemons if entry.workload == pod.workload)
    daemon_set = fleet.daemon_set(newest.workload)
    stays = daemon_set is not None and daemon_set.surges and pod.revision != newest.revision and not older
    return {} if stays else newest.held


def stays_beside(old: Pod, new: Pod, fleet: Fleet) -> bool:
    """Says whether a surge keeps a pod of the same DaemonSet running while the new one starts."""
    daemon_set = fleet.daemon_set(new.workload) if new.workload else None
    serves = not old.terminating and old.unschedulable_since is None
    return daemon_set is not None and daemon_set.surges and serves and old.revision != new.revision


def reported_room(entry: DaemonReport) -> Amounts:
    """Returns the room that the node's agent keeps for a pod that takes the place of the current one."""
    return total([entry.held, entry.spare])


def is_enlarged(pod: Pod) -> bool:
    return not fits(pod.requests(), pod.requests(sizes_before_birth(pod)))


def last_failure(pod: Pod, fleet: Fleet, now: float) -> Unplaced | None:
    """Returns the daemon's latest pod on that node, if it found no room. This replica may not know it to be gone."""
    waiting = (each for each in fleet.unscheduled.values() if (each.node, each.workload) == (pod.node, pod.workload))
    failed = next((each for each in waiting if each.lacks), None)
    return failure_of(failed, fleet, now) if failed else _remembered(pod, fleet, now)


def failure_of(pod: Pod, fleet: Fleet, now: float) -> Unplaced:
    earlier, requests = _remembered(pod, fleet, now), pod.requests()
    return Unplaced(
        pod_uid=pod.uid,
        created_at=pod.created_at,
        asked={resource: requests[resource] for resource in pod.lacks},
        enlarged=is_enlarged(pod),
        tries=earlier.tries + 1 if earlier else 1,
        seen_at=now,
    )


def _remembered(pod: Pod, fleet: Fleet, now: float) -> Unplaced | None:
    """A failure is over once the node's agent has seen that pod, or a later one."""
    failure = fleet.unplaced.get((pod.node, pod.workload))
    if failure is None or pod.workload is None or now - failure.seen_at >= FAILURE_KEPT:
        return None
    entry = fleet.entries.get(pod.workload, {}).get(pod.node or "")
    return None if entry and (entry.pod_uid == failure.pod_uid or entry.created_at > failure.created_at) else failure
