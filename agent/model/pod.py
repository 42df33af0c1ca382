"""What daemonfit needs to know about a pod. Times are seconds since the epoch."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agent.model.namespace import LimitRule
from agent.model.quantity import CPU, MEMORY, MI, RESOURCES, Amounts, Resource, larger, total
from agent.model.size import Size, Sizes

ANNOTATION_PREFIX = "daemonfit.dev/"
TEMPLATE_ANNOTATION = ANNOTATION_PREFIX + "template"
"""The sizes that a pod had before the webhook changed them, as JSON."""
ASKED_ANNOTATION = ANNOTATION_PREFIX + "asked"
"""The sizes that the webhook gave it, which a later webhook may have changed, and the pod's revision."""

AUTHORED_ANNOTATION = ANNOTATION_PREFIX + "original-requests"
"""In a pod template, as JSON: the requests that it had before a suggestion of daemonfit's lowered them."""
DAEMON_POD_KEY = "cluster-autoscaler.kubernetes.io/daemonset-pod"

WHOLE_POD = "(pod)"
"""Stands for `spec.resources` wherever sizes go by container. No container can have this name."""
LEAST_SANDBOX_BYTES = 6 * MI
"""runc itself runs in the pod's cgroup, and needs nearly this much."""

SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
SYSTEM_CRITICAL_CLASSES = ("system-node-critical", "system-cluster-critical")


class Workload(NamedTuple):
    """A DaemonSet, by name: one that is deleted and created again keeps its history."""

    namespace: str
    name: str
    """For another daemon controller, as kubectl writes it: `kind.group/name`."""

    @property
    def is_daemon_set(self) -> bool:
        return "/" not in self.name

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Owner(Struct, frozen=True, rename="camel", gc=False):
    """An owner reference, or a policy's target."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None

    @property
    def is_daemon_set(self) -> bool:
        """Other groups, such as OpenKruise's, have a kind of the same name."""
        return self.kind == "DaemonSet" and self.api_version.partition("/")[0] in ("", "apps", "extensions")


class QoS(StrEnum):
    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


class Role(StrEnum):
    APP = "app"
    SIDECAR = "sidecar"
    INIT = "init"


class OomKill(Struct, frozen=True):
    container_id: str
    time: float


class End(Struct, frozen=True, gc=False):
    """How a container's run ended."""

    container_id: str
    time: float
    seconds: float
    """The run lasted so long."""
    exit_code: int
    out_of_memory: bool = False
    is_blameless: bool = False
    """The node was restarted, or another container's end took this one with it."""


class Container(Struct, frozen=True):
    name: str
    spec: Size
    role: Role = Role.APP
    allocated: Amounts | None = None
    """The requests that the kubelet admitted."""
    applied: Size | None = None
    """Status `resources`: what is in force."""
    restarts_on: frozenset[Resource] = frozenset()
    """Resources whose `resizePolicy` is `RestartContainer`."""
    id: str | None = None
    """Without the runtime's scheme."""
    running: bool = False
    restart_count: int = 0
    oom_kill: OomKill | None = None
    """The latest, from `state` or else `lastState`."""
    sigkill: OomKill | None = None
    """Likewise, whatever reason the runtime gave. Only the pod's cgroup can tell whether it was for memory."""
    reads_memory_limit: bool = False
    """Its runtime takes its own size from the memory limit at its start."""
    heap_bytes: int | None = None
    """A literal size, such as `-Xmx` or `GOMEMLIMIT`, in its command, arguments or environment."""
    fractional_bytes: bool = False
    """The spec has memory such as `0.1Gi`, which `spec` rounds up."""
    started_at: float | None = None
    """Of the run that is going on."""
    ready: bool = False
    probe_seconds: float = 0
    """How long a liveness probe leaves it to start, if no startup probe tells when it has."""
    start_error: str = ""
    """Why the runtime could not set up its cgroup, while it is down for that."""
    heap_is_share: bool = False
    """Its heap is set to a share of the memory limit, so it may well fill a higher one too."""
    hides_options: bool = False
    """Its runtime's options may come from a ConfigMap or a Secret."""
    mended: bool = False
    """An ordinary init container that is sized all the same, because it has run out of memory."""
    reads_memory_request: bool = False
    """Its runtime takes its own size from the memory request, at each start."""
    last_end: End | None = None
    probed_after: float | None = None
    """A liveness or startup probe can end a run once it is this old."""

    @property
    def is_sized(self) -> bool:
        return self.role != Role.INIT or self.mended

    @property
    def in_force(self) -> Size:
        return self.spec if self.applied is None else self.applied


class ResizeCondition(Struct, frozen=True):
    reason: str
    """`Deferred` or `Infeasible` when pending; empty or `Error` when in progress."""
    message: str = ""
    observed_generation: int | None = None


class Pod(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    containers: tuple[Container, ...]
    """Init containers and sidecars first, then the others, each in spec order."""
    resource_version: str = ""
    generation: int = 0
    observed_generation: int | None = None
    created_at: float = 0.0
    node: str | None = None
    """`spec.nodeName`, or the node in the affinity of a DaemonSet pod that is not scheduled yet."""
    workload: Workload | None = None
    """The DaemonSet that controls it."""
    revision: str = ""
    """The `controller-revision-hash` label. Each pod of another daemon controller is a revision of its own."""
    annotations: dict[str, str] = {}
    """Only daemonfit's own."""
    phase: str = "Running"
    ready: bool = True
    terminating: bool = False
    priority: int = 0
    preempts: bool = True
    """False with `preemptionPolicy: Never`."""
    overhead: Amounts = {}
    pod_level: Size | None = None
    """`spec.resources`."""
    pod_level_allocated: Amounts | None = None
    """Without the overhead, which the status includes."""
    pod_level_applied: Size | None = None
    """From the status, which has them only where a pod can be resized as a whole."""
    lacks_sandbox: bool = False
    restarting_all: bool = False
    """One container's end has the kubelet kill the others, by a `RestartAllContainers` rule."""
    resize_pending: ResizeCondition | None = None
    resize_in_progress: ResizeCondition | None = None
    unschedulable_since: float | None = None
    unschedulable_why: str = ""
    """The scheduler's words."""
    nominated: bool = False
    """The scheduler has chosen a node for it."""
    evicted: bool = False
    """The kubelet evicted it, under any pressure or for a critical pod."""
    evicted_for_memory: bool = False
    """The kubelet evicted it under memory pressure."""
    priority_class: str = ""
    adopted_from: str = ""
    """The DaemonSet that made it, if another controls it now."""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def critical(self) -> bool:
        return self.priority >= SYSTEM_CRITICAL_PRIORITY

    @property
    def may_preempt(self) -> bool:
        """Says whether the scheduler would evict an application of the usual priority for it."""
        return self.preempts and self.priority > 0

    @property
    def lacks(self) -> tuple[Resource, ...]:
        """Returns the resources of which the scheduler has found too little."""
        return tuple(resource for resource in RESOURCES if f"Insufficient {resource}" in self.unschedulable_why)

    @property
    def lacks_a_slot(self) -> bool:
        return "Too many pods" in self.unschedulable_why

    @property
    def sized_containers(self) -> list[Container]:
        """A pod with `spec.resources` is sized as one container, and its containers keep what they have."""
        if self.pod_level is not None:
            return [self._whole(self.pod_level)]
        return [container for container in self.containers if container.is_sized]

    @property
    def spec_sizes(self) -> Sizes:
        return {container.name: container.spec for container in self.sized_containers}

    @property
    def sizes_in_force(self) -> Sizes:
        return {container.name: container.in_force for container in self.sized_containers}

    def heap_follows_request(self, name: str) -> bool:
        return any(each.reads_memory_request for each in self.containers if each.name == name)

    @property
    def restart_count(self) -> int:
        return sum(container.restart_count for container in self.sized_containers)

    @property
    def down_from_oom(self) -> bool:
        killed = any(c.oom_kill and not c.running and not self.has_completed(c) for c in self.containers)
        return not self.ready and (killed or self.starves_sandbox)

    @property
    def starves_sandbox(self) -> bool:
        """The status gives no cause for a sandbox that fails."""
        return self.lacks_sandbox and self.cgroup_limits.get(MEMORY, LEAST_SANDBOX_BYTES) < LEAST_SANDBOX_BYTES

    @property
    def cgroup_limits(self) -> Amounts:
        """The kubelet limits a pod's cgroup only where the pod, or every container, has a limit."""
        limited = list(RESOURCES)
        for container in self.containers:
            limited = [resource for resource in limited if container.spec.limits.get(resource)]
        if not (limited or self.pod_level):
            return {}
        own = self.pod_level.limits if self.pod_level else {}
        return {r: amount for r, amount in self.limits().items() if r in limited or own.get(r)}

    def has_completed(self, container: Container) -> bool:
        return container.role == Role.INIT and (container.ready or self.phase != "Pending")

    def mending(self, names: Collection[str]) -> "Pod":
        """With the ordinary init containers of these names among the sized ones, if they have a memory limit."""
        new = {c.name for c in self.containers if not c.is_sized and c.name in names and c.spec.limits.get(MEMORY)}
        marked = (replace(each, mended=True) if each.name in new else each for each in self.containers)
        return replace(self, containers=tuple(marked)) if new else self

    def with_specs(self, sizes: Sizes) -> "Pod":
        containers = tuple(replace(each, spec=sizes.get(each.name, each.spec)) for each in self.containers)
        return replace(self, containers=containers, pod_level=self._pod_level(sizes))

    def least_as_a_whole(self) -> Size:
        """`spec.resources` may be no less than the containers' requests together, nor than any one's limit."""
        limits = {r: max((c.spec.limits.get(r, 0) for c in self.containers), default=0) for r in RESOURCES}
        return Size(self._combine([container.spec.requests for container in self.containers]), limits)

    def qos(self, sizes: Sizes | None = None) -> QoS:
        """The class that the pod has, or would have with these sizes."""
        has_any, guaranteed = False, True
        for size in [whole] if (whole := self._pod_level(sizes)) else self._specs(sizes):
            requests, limits = size.requests, size.limits
            has_any = has_any or any(requests.values()) or any(limits.values())
            for resource in RESOURCES:
                guaranteed = guaranteed and 0 < limits.get(resource, 0) == requests.get(resource, 0)
        return QoS.BEST_EFFORT if not has_any else QoS.GUARANTEED if guaranteed else QoS.BURSTABLE

    def requests(self, sizes: Sizes | None = None) -> Amounts:
        """Returns what the scheduler counts for the pod's spec, or would count with these sizes."""
        whole = self._pod_level(sizes)
        return self._in_all([size.requests for size in self._specs(sizes)], whole.requests if whole else None)

    def limits(self, sizes: Sizes | None = None) -> Amounts:
        """The sum of the limits that are set, as quotas and LimitRanges count it."""
        whole = self._pod_level(sizes)
        return self._in_all([size.limits for size in self._specs(sizes)], whole.limits if whole else None)

    def reserved(self) -> Amounts:
        """Returns what the pod takes of its node now: a resize counts from when it is asked for until it is applied."""
        futile = self.resize_pending is not None and self.resize_pending.reason == "Infeasible"

        def largest(spec: Size, applied: Size | None, allocated: Amounts | None) -> Amounts:
            most = (applied or spec).requests
            for view in (allocated, None if futile else spec.requests):
                most = larger(most, view) if view and view != most else most
            return most

        each, whole = [largest(c.spec, c.applied, c.allocated) for c in self.containers], None
        if self.pod_level:
            most = largest(self.pod_level, self.pod_level_applied, self.pod_level_allocated)
            whole = {resource: most.get(resource, 0) for resource in self.pod_level.requests}
        return self._in_all(each, whole)

    def _specs(self, sizes: Sizes | None) -> list[Size]:
        return [sizes.get(each.name, each.spec) if sizes else each.spec for each in self.containers]

    def _pod_level(self, sizes: Sizes | None) -> Size | None:
        return self.pod_level and (sizes or {}).get(WHOLE_POD, self.pod_level)

    def _whole(self, spec: Size) -> Container:
        """What a container without a limit of its own goes through, the pod goes through."""
        lasting = [each for each in self.containers if each.role != Role.INIT]
        exposed = [each for each in self.containers if not each.spec.limits.get(MEMORY)]
        starts = [each.started_at or 0 for each in lasting]
        applied, allocated = self.pod_level_applied, self.pod_level_allocated
        return Container(
            WHOLE_POD,
            spec,
            allocated=allocated,
            # The status derives a CPU request from the pod cgroup's weight, which is too coarse to compare.
            applied=applied and Size(applied.requests | (allocated or {}), applied.limits),
            restarts_on=frozenset(r for each in lasting for r in each.restarts_on if not each.spec.limits.get(r)),
            id=self.uid if any(each.id for each in self.containers) else None,
            running=any(each.running for each in self.containers),
            restart_count=sum(each.restart_count for each in lasting),
            oom_kill=_latest(each.oom_kill for each in exposed),
            sigkill=_latest(each.sigkill for each in exposed),
            reads_memory_limit=any(each.reads_memory_limit for each in exposed),
            heap_is_share=any(each.heap_is_share for each in exposed),
            hides_options=any(each.hides_options for each in exposed),
            heap_bytes=sum(each.heap_bytes or 0 for each in lasting) or None,
            started_at=max(starts) if starts and all(starts) else None,
            ready=all(each.ready for each in lasting),
            probe_seconds=max((each.probe_seconds for each in lasting), default=0),
        )

    def _combine(self, each: list[Amounts]) -> Amounts:
        """An init container runs alone but for the sidecars that started before it."""
        cpu = memory = most_cpu = most_memory = 0
        for container, amounts in zip(self.containers, each, strict=True):
            with_cpu, with_memory = cpu + amounts.get(CPU, 0), memory + amounts.get(MEMORY, 0)
            most_cpu = with_cpu if with_cpu > most_cpu else most_cpu
            most_memory = with_memory if with_memory > most_memory else most_memory
            if container.role != Role.INIT:
                cpu, memory = with_cpu, with_memory
        return {CPU: most_cpu, MEMORY: most_memory}

    def _in_all(self, each: list[Amounts], whole: Amounts | None) -> Amounts:
        combined = self._combine(each) | whole if whole else self._combine(each)
        return total([combined, self.overhead]) if self.overhead else combined


def _latest(kills: Iterable[OomKill | None]) -> OomKill | None:
    return max(filter(None, kills), key=lambda kill: kill.time, default=None)


def with_defaults(pod: Pod, rules: Iterable[LimitRule] = ()) -> Pod:
    """As the API server fills a new pod in: first requests from its limits, then from LimitRanges."""
    containers = [replace(each, spec=each.spec.with_default_requests()) for each in pod.containers]
    pod_level = pod.pod_level
    if pod_level and pod_level.limits:
        combined = replace(pod, containers=tuple(containers)).least_as_a_whole().requests
        stated = {r: combined[r] for r in RESOURCES if any(r in each.spec.requests for each in containers)}
        pod_level = Size(stated | pod_level.requests, pod_level.limits).with_default_requests()
    for rule in rules:
        if not rule.per_pod:
            containers = [
                replace(
                    each, spec=Size(rule.default_requests | each.spec.requests, rule.default_limits | each.spec.limits)
                )
                for each in containers
            ]
    return replace(pod, containers=tuple(containers), pod_level=pod_level)
