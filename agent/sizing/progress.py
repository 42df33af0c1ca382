"""How far a pod's resize has come, by its status and by the kernel's limits."""

from enum import Enum, auto

from msgspec.structs import replace

from agent.model.node import Node
from agent.model.pod import Container, Pod, QoS
from agent.model.quantity import CPU, KI, MEMORY, RESOURCES, Amounts, Resource
from agent.model.sample import KernelLimits
from agent.model.size import Sizes, changes

ROUNDING: Amounts = {CPU: 10, MEMORY: 64 * KI}
"""The kernel rounds CPU quotas up to 10m, and memory down to pages, which are up to 64Ki."""
REQUEST_ROUNDING: Amounts = {CPU: 2, MEMORY: 0}
"""The status derives a CPU request from shares, of which there are at least two."""


class Progress(Enum):
    DONE = auto()
    APPLYING = auto()
    DEFERRED = auto()
    INFEASIBLE = auto()
    ERROR = auto()
    POD_CGROUP_STALE = auto()
    """The status shows the new limit, but the pod's cgroup still enforces a lower one."""


def progress_of(pod: Pod, kernel: KernelLimits | None) -> Progress:
    pending, applying = pod.resize_pending, pod.resize_in_progress
    if not status_agrees(pod):
        # A condition can outlive the patch that it is about.
        if pending and (pending.observed_generation or pod.generation) >= pod.generation:
            return Progress.INFEASIBLE if pending.reason == "Infeasible" else Progress.DEFERRED
        return Progress.ERROR if applying and applying.reason == "Error" else Progress.APPLYING
    if stale_resource(pod, kernel):
        return Progress.POD_CGROUP_STALE
    unseen = (pod.observed_generation or pod.generation) < pod.generation
    return Progress.APPLYING if pending or applying or unseen or not _kernel_agrees(pod, kernel) else Progress.DONE


def stale_resource(pod: Pod, kernel: KernelLimits | None) -> Resource | None:
    """One of which the pod's own cgroup allows less than the pod should have."""
    enforced, expected = (kernel.pod, pod.cgroup_limits) if kernel and kernel.pod else ({}, {})
    for resource in (MEMORY, CPU) if expected else ():
        if resource in enforced and enforced[resource] + ROUNDING[resource] < expected.get(resource, 0):
            return resource
    return None


def as_enforced(pod: Pod, kernel: KernelLimits | None) -> Pod:
    """A kubelet that sets no CPU quotas leaves a container's first CPU limit in its status for good."""
    if kernel is None or pod.resize_pending or pod.resize_in_progress:
        return pod

    def settled(container: Container) -> Container:
        limit, applied = container.spec.limits.get(CPU), container.applied
        enforced = kernel.containers.get(container.name, kernel.pod or None)
        if not (limit and applied) or applied.limits.get(CPU) == limit or enforced is None or CPU in enforced:
            return container
        return replace(container, applied=applied.replacing(CPU, None, limit))

    containers = tuple(map(settled, pod.containers))
    return pod if containers == pod.containers else replace(pod, containers=containers)


def status_agrees(pod: Pod) -> bool:
    return all(
        _is_applied(container, resource)
        for container in pod.sized_containers
        if not pod.has_completed(container)
        for resource in RESOURCES
    )


def is_live(pod: Pod, node: Node) -> bool:
    """The API server refuses to resize a running container whose status has no resources yet."""
    started = any(c.id for c in pod.containers) and not any(c.running and c.applied is None for c in pod.containers)
    return (started or not node.resizes_in_place) and not (pod.finished or pod.terminating)


def applied_sizes(pod: Pod) -> Sizes:
    """The sizes in force, without the rounding that the status takes over from the kernel."""
    sizes = pod.spec_sizes
    for container in pod.sized_containers:
        for resource in RESOURCES:
            if not _is_applied(container, resource):
                request, limit = _in_force(container, resource, pod.qos() == QoS.GUARANTEED)
                sizes[container.name] = sizes[container.name].replacing(resource, request, limit)
    return sizes


def raise_missing_in_kernel(pod: Pod, kernel: KernelLimits | None) -> bool:
    return kernel is not None and any(
        enforced + ROUNDING[resource] < container.spec.limits.get(resource, 0)
        for container in pod.sized_containers
        for resource, enforced in kernel.containers.get(container.name, {}).items()
    )


def unapplied_resources(pod: Pod) -> tuple[Resource, ...]:
    changed = {change.resource for change in changes(applied_sizes(pod), pod.spec_sizes)}
    return tuple(resource for resource in RESOURCES if resource in changed)


def taken_back(pod: Pod, node: Node) -> Sizes:
    """The spec with its unapplied changes undone, as far as the API lets them be."""
    guaranteed, sizes = pod.qos() == QoS.GUARANTEED, applied_sizes(pod)
    for container in pod.sized_containers:
        size, asked = sizes[container.name], container.spec.limits.get(MEMORY, 0)
        if asked > size.limits.get(MEMORY, 0) and not (node.lowers_memory_limits or MEMORY in container.restarts_on):
            sizes[container.name] = size.replacing(MEMORY, asked if guaranteed else None, asked)
    return sizes if pod.qos(sizes) == pod.qos() else pod.spec_sizes


def _is_applied(container: Container, resource: Resource) -> bool:
    spec, status = container.spec, container.in_force
    request, limit = spec.requests.get(resource), spec.limits.get(resource)
    if limit and abs(limit - status.limits.get(resource, 0)) > ROUNDING[resource]:
        return False
    return request is None or (
        request == (container.allocated or spec.requests).get(resource, 0)
        and abs(request - status.requests.get(resource, 0)) <= REQUEST_ROUNDING[resource]
    )


def _in_force(container: Container, resource: Resource, guaranteed: bool) -> tuple[int | None, int | None]:
    """The request and the limit. A request that is being added reads as 0, since the API removes none."""
    spec, status = container.spec, container.in_force
    request = status.requests.get(resource, 0)
    admitted = (container.allocated or status.requests).get(resource, 0)
    if container.applied is None or abs(admitted - request) <= REQUEST_ROUNDING[resource]:
        request = admitted
    if guaranteed:
        return request or None, request or None
    limit, asked = status.limits.get(resource), spec.limits.get(resource)
    if limit and asked and abs(limit - asked) <= ROUNDING[resource]:
        limit = max(asked, request)
    return request if resource in spec.requests else None, limit if asked else None


def _close(wanted: Amounts, actual: Amounts, tolerance: Amounts) -> bool:
    return all(abs(amount - actual.get(resource, 0)) <= tolerance[resource] for resource, amount in wanted.items())


def _kernel_agrees(pod: Pod, kernel: KernelLimits | None) -> bool:
    """A CPU limit may be missing in the kernel: the kubelet sets none for exclusive cores, or if told not to."""
    pairs = [(pod.cgroup_limits, kernel.pod if kernel else None)]
    pairs += [
        (c.spec.limits, kernel.containers.get(c.name) if kernel else None) for c in pod.sized_containers if c.running
    ]
    for limits, enforced in pairs:
        if not limits:
            continue
        checked = RESOURCES if enforced is None or CPU in enforced else (MEMORY,)
        expected = {r: amount for r, amount in limits.items() if amount and r in checked}
        if not _close(expected, enforced or {}, ROUNDING):
            return False
    return True
