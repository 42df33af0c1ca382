"""Decodes pods and the templates that they were made from, and says which daemon controller a pod belongs to."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from sys import intern

from msgspec import Raw, field
from msgspec.structs import replace

from agent.kube.decoders import runtime_memory as runtime
from agent.kube.decoders.runtime_memory import Variable, Volume
from agent.kube.decoding import (
    NULL,
    FullMetadata,
    Quantities,
    Requirements,
    Shape,
    decode,
    has_fractional_bytes,
    read_amounts,
    read_size,
    read_time,
)
from agent.model.daemon_set import Placement
from agent.model.pod import (
    ANNOTATION_PREFIX,
    DAEMON_POD_KEY,
    Container,
    End,
    OomKill,
    Owner,
    Pod,
    ResizeCondition,
    Role,
    Workload,
    with_defaults,
)
from agent.model.quantity import RESOURCES, Resource
from agent.model.size import Size, Sizes
from agent.sizing.state.template import asked_at_birth

_EXTENDED_NAME_LABEL = "extendeddaemonset.datadoghq.com/name"
_NEVER_DAEMONS = ("Deployment", "CronJob", "Node")
"""These own no pod directly, or only static ones."""

UNSCHEDULED = {"fieldSelector": "spec.nodeName="}
UNSCHEDULED_DAEMONS = UNSCHEDULED | {"labelSelector": "controller-revision-hash"}
_NO_RESOURCES: frozenset[Resource] = frozenset()
_MEMORY_EVICTION = "low on resource: memory"
_SIGKILL_EXIT_CODE = 137
_START_ERROR = "StartError"
_OUT_OF_MEMORY = re.compile(r"unable to set memory limit|OOM-killed|cannot allocate memory|memory limit too low", re.I)
_OF_THE_CGROUP = "cgroup"
_ERROR_CHARACTERS = 200
_NO_LIMIT = 2**62
"""Cgroup v1 writes "no limit" as a number above this, and the kubelet passes that on."""
_RESTARTED_WITH_ALL = "RestartingAllContainers"
_BLAMELESS = (_RESTARTED_WITH_ALL, "Unknown", "ContainerStatusUnknown")


class _ResizePolicy(Shape, frozen=True):
    resource_name: str = ""
    restart_policy: str = ""


class _ProbeSpec(Shape, frozen=True):
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    failure_threshold: int = 3


class _ContainerSpec(Shape, frozen=True):
    name: str
    resources: Requirements | None = None
    restart_policy: str | None = None
    resize_policy: tuple[_ResizePolicy, ...] | None = None
    command: Raw = NULL
    args: Raw = NULL
    env: Raw = NULL
    env_from: Raw = NULL
    liveness_probe: _ProbeSpec | None = None
    startup_probe: _ProbeSpec | None = None


class _FieldRequirement(Shape, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None


class _SelectorTerm(Shape, frozen=True):
    match_fields: tuple[_FieldRequirement, ...] | None = None


class _NodeSelector(Shape, frozen=True):
    node_selector_terms: tuple[_SelectorTerm, ...] | None = None


class _NodeAffinity(Shape, frozen=True):
    required: _NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Shape, frozen=True):
    node_affinity: _NodeAffinity | None = None


class _PodSpec(Shape, frozen=True):
    containers: tuple[_ContainerSpec, ...]
    init_containers: tuple[_ContainerSpec, ...] | None = None
    node_name: str = ""
    affinity: _Affinity | None = None
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    overhead: Quantities = None
    resources: Requirements | None = None
    volumes: Raw = NULL


class _Running(Shape, frozen=True):
    started_at: str | None = None


class _Terminated(Shape, frozen=True):
    reason: str = ""
    exit_code: int = 0
    container_id: str = field(default="", name="containerID")
    started_at: str | None = None
    finished_at: str | None = None
    message: str = ""


class _State(Shape, frozen=True):
    running: _Running | None = None
    terminated: _Terminated | None = None


class _ContainerStatus(Shape, frozen=True):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    restart_count: int = 0
    state: _State = _State()
    last_state: _State = _State()
    allocated_resources: Quantities = None
    resources: Requirements | None = None
    ready: bool = False


class _PodCondition(Shape, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    last_transition_time: str | None = None


class _PodStatus(Shape, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None
    nominated_node_name: str = ""
    conditions: tuple[_PodCondition, ...] | None = None
    init_container_statuses: tuple[_ContainerStatus, ...] | None = None
    container_statuses: tuple[_ContainerStatus, ...] | None = None
    allocated_resources: Quantities = None
    resources: Requirements | None = None


class PodObject(Shape, frozen=True):
    spec: _PodSpec
    metadata: FullMetadata = FullMetadata()
    status: _PodStatus | None = None


class _Template(Shape, frozen=True):
    spec: _PodSpec


class _RevisionSpec(Shape, frozen=True):
    template: _Template


class _RevisionData(Shape, frozen=True):
    spec: _RevisionSpec


class _Revision(Shape, frozen=True):
    data: _RevisionData


class _PlacedTemplate(Shape, frozen=True):
    spec: Placement


class _PlacedSpec(Shape, frozen=True):
    template: _PlacedTemplate


class _PlacedDaemonSet(Shape, frozen=True):
    spec: _PlacedSpec


class _Invocation(Shape, frozen=True):
    command: tuple[str, ...] | None
    args: tuple[str, ...] | None
    env: tuple[Variable, ...] | None
    env_from: tuple[Raw, ...] | None


_NO_STATUS = _ContainerStatus()
_NO_POD_STATUS = _PodStatus()


def parse_pod(raw: bytes) -> Pod:
    """Decodes a pod, even one under admission, which has no name, UID or status yet."""
    pod = decode(raw, PodObject)
    metadata, spec, status = pod.metadata, pod.spec, pod.status or _PodStatus()
    namespace = intern(metadata.namespace)
    labels, annotations = metadata.labels or {}, metadata.annotations or {}
    marked = DAEMON_POD_KEY in annotations and bytes(annotations[DAEMON_POD_KEY]) == b'"true"'
    workload = _workload_of(namespace, metadata.owner_references or (), labels, marked=marked)
    foreign = workload is not None and not workload.is_daemon_set
    maker = metadata.generate_name.removesuffix("-")
    conditions = {condition.type: condition for condition in status.conditions or ()}
    containers = _containers(spec, status)
    pod_level = read_size(spec.resources, "spec.resources")
    # Every pod's status has these where pods can be resized as a whole.
    whole = status if pod_level.requests or pod_level.limits else _NO_POD_STATUS
    overhead = read_amounts(spec.overhead, "spec.overhead")
    allocated = read_amounts(whole.allocated_resources, "status.allocatedResources")
    sandbox = conditions.get("PodReadyToStartContainers")
    unschedulable_since = _unschedulable_since(conditions.get("PodScheduled"))
    parsed = Pod(
        namespace=namespace,
        name=metadata.name,
        uid=metadata.uid,
        containers=tuple(_with_runtime_settings(containers, spec) if workload else containers),
        resource_version=metadata.resource_version,
        generation=metadata.generation,
        observed_generation=status.observed_generation,
        created_at=metadata.created_at(),
        node=intern(spec.node_name) or (_node_in_affinity(spec.affinity) if workload else None),
        workload=workload,
        revision=metadata.uid if foreign else labels.get("controller-revision-hash", ""),
        annotations={
            key: decode(value, str, f"metadata.annotations[{key}]")
            for key, value in annotations.items()
            if key.startswith(ANNOTATION_PREFIX)
        },
        phase=intern(status.phase),
        ready="Ready" in conditions and conditions["Ready"].status == "True",
        terminating=metadata.deletion_timestamp is not None,
        priority=spec.priority or 0,
        priority_class=intern(spec.priority_class_name),
        preempts=spec.preemption_policy != "Never",
        overhead=overhead,
        pod_level=pod_level if pod_level.requests or pod_level.limits else None,
        pod_level_allocated={r: max(amount - overhead.get(r, 0), 0) for r, amount in allocated.items()} or None,
        pod_level_applied=_in_force(whole.resources, "status.resources") if whole.resources else None,
        lacks_sandbox=sandbox is not None and sandbox.status == "False" and not any(each.id for each in containers),
        restarting_all=any(c.type == "AllContainersRestarting" and c.status == "True" for c in conditions.values()),
        resize_pending=_resize_condition(conditions.get("PodResizePending")),
        resize_in_progress=_resize_condition(conditions.get("PodResizeInProgress")),
        unschedulable_since=unschedulable_since,
        unschedulable_why="" if unschedulable_since is None else conditions["PodScheduled"].message,
        nominated=bool(status.nominated_node_name),
        evicted=status.reason in ("Evicted", "Preempting"),
        evicted_for_memory=status.reason == "Evicted" and _MEMORY_EVICTION in status.message,
        adopted_from=maker if workload and not foreign and maker != workload.name else "",
    )
    return parsed.mending(_inits_to_mend(parsed)) if workload and spec.init_containers else parsed


def parse_revision_template(raw: bytes) -> Sizes:
    """Returns the sizes that a pod made from this ControllerRevision starts with."""
    return _template_sizes(decode(raw, _Revision).data.spec.template.spec, "data.spec.template")


def parse_current_template(raw: bytes) -> Sizes:
    """Returns the sizes that this DaemonSet's next pod starts with."""
    return _template_sizes(decode(raw, _RevisionData).spec.template.spec, "spec.template")


def _template_sizes(spec: _PodSpec, root: str) -> Sizes:
    containers = tuple(
        Container(container.name, read_size(container.resources, f"{root}.{path}.resources"), role)
        for path, container, role in _each_container(spec)
    )
    whole = read_size(spec.resources, f"{root}.spec.resources")
    pod = Pod(namespace="", name="", uid="", containers=containers, pod_level=None if whole == Size() else whole)
    return with_defaults(pod).spec_sizes


def parse_placement(raw: bytes) -> Placement:
    """Returns which nodes a DaemonSet wants a pod on."""
    return decode(raw, _PlacedDaemonSet).spec.template.spec


def _workload_of(
    namespace: str, owners: Sequence[Owner], labels: Mapping[str, str], *, marked: bool
) -> Workload | None:
    """Returns the pod's daemon controller, if it has one. A `marked` pod has the annotation DAEMON_POD_KEY."""
    owner = next((owner for owner in owners if owner.controller), None)
    if owner is None:
        return None
    if owner.kind == "ExtendedDaemonSetReplicaSet" and _EXTENDED_NAME_LABEL in labels:
        owner = Owner(api_version=owner.api_version, kind="ExtendedDaemonSet", name=labels[_EXTENDED_NAME_LABEL])
    elif not (marked or owner.is_daemon_set or (owner.kind, _group(owner)) == ("DaemonSet", "apps.kruise.io")):
        return None
    return None if owner.kind in _NEVER_DAEMONS else _workload(namespace, owner)


def target_of(namespace: str, reference: Owner) -> Workload:
    """Returns the daemon controller that a policy names. Raises ValueError for a kind that cannot be one."""
    if not reference.kind or reference.kind in _NEVER_DAEMONS:
        kind = f"{reference.api_version} {reference.kind}".strip()
        raise ValueError(
            f"spec.targetRef: must be an apps/v1 DaemonSet, or the direct owner of pods marked {DAEMON_POD_KEY}, "
            f"not {kind[:80]!r}"
        )
    return _workload(namespace, reference)


def controller_of(namespace: str, owners: Sequence[Owner]) -> str:
    """Names an object's controller as a VPA's target would. The name is empty if there is none."""
    return next((_workload(namespace, owner).name for owner in owners if owner.controller), "")


def _workload(namespace: str, owner: Owner) -> Workload:
    if owner.is_daemon_set:
        return Workload(namespace, intern(owner.name))
    kind = ".".join(filter(None, [owner.kind.lower(), _group(owner)]))
    return Workload(namespace, intern(f"{kind}/{owner.name}"))


def _group(owner: Owner) -> str:
    return owner.api_version.rpartition("/")[0]


def _inits_to_mend(pod: Pod) -> set[str]:
    """Names the containers that have run out of memory, in this pod or in one before it."""
    killed = {each.name for each in pod.containers if each.oom_kill}
    return killed | asked_at_birth(pod).keys()


def _each_container(spec: _PodSpec) -> Iterator[tuple[str, _ContainerSpec, Role]]:
    for index, container in enumerate(spec.init_containers or ()):
        role = Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
        yield f"spec.initContainers[{index}]", container, role
    for index, container in enumerate(spec.containers):
        yield f"spec.containers[{index}]", container, Role.APP


def _containers(spec: _PodSpec, status: _PodStatus) -> list[Container]:
    statuses = {s.name: s for s in (*(status.init_container_statuses or ()), *(status.container_statuses or ()))}
    return [
        _container(path, container, role, statuses.get(container.name, _NO_STATUS))
        for path, container, role in _each_container(spec)
    ]


def _container(path: str, spec: _ContainerSpec, role: Role, status: _ContainerStatus) -> Container:
    status_path = f"status.{'containerStatuses' if role == Role.APP else 'initContainerStatuses'}[{spec.name}]"
    restarting = {p.resource_name for p in spec.resize_policy or () if p.restart_policy == "RestartContainer"}
    allocated, resources, running = status.allocated_resources, spec.resources or Requirements(), status.state.running
    return Container(
        name=intern(spec.name),
        spec=read_size(spec.resources, f"{path}.resources"),
        role=role,
        allocated=None if allocated is None else read_amounts(allocated, f"{status_path}.allocatedResources"),
        applied=None if status.resources is None else _in_force(status.resources, f"{status_path}.resources"),
        restarts_on=frozenset(r for r in RESOURCES if r in restarting) or _NO_RESOURCES,
        id=_without_scheme(status.container_id) or None,
        running=running is not None,
        restart_count=status.restart_count,
        fractional_bytes=has_fractional_bytes(resources.requests) or has_fractional_bytes(resources.limits),
        oom_kill=_latest_end(status, status_path, _ran_out_of_memory),
        sigkill=_latest_end(status, status_path, _was_sigkill),
        started_at=read_time(running.started_at if running else None, f"{status_path}.state.running.startedAt"),
        ready=status.ready,
        probe_seconds=_probe_seconds(spec),
        start_error="" if running else _start_error(status.state.terminated or status.last_state.terminated),
        last_end=_last_end(status, status_path),
        probed_after=min(map(_soonest_failure, filter(None, [spec.liveness_probe, spec.startup_probe])), default=None),
    )


def _last_end(status: _ContainerStatus, path: str) -> End | None:
    if (end := status.state.terminated or status.last_state.terminated) is None:
        return None
    path = f"{path}.{'state' if status.state.terminated else 'lastState'}.terminated"
    time = read_time(end.finished_at, f"{path}.finishedAt") or 0.0
    seconds = time - (read_time(end.started_at, f"{path}.startedAt") or time)
    container_id = _without_scheme(end.container_id or status.container_id)
    return End(container_id, time, seconds, end.exit_code, _ran_out_of_memory(end), end.reason in _BLAMELESS)


def _soonest_failure(probe: _ProbeSpec) -> float:
    """The status rounds a run's start and its end to seconds."""
    return probe.initial_delay_seconds + probe.period_seconds * (probe.failure_threshold - 1) - 1


def _in_force(resources: Requirements, path: str) -> Size:
    size = read_size(resources, path)
    limits = {resource: limit for resource, limit in size.limits.items() if limit < _NO_LIMIT}
    return size if limits == size.limits else Size(size.requests, limits)


def _ran_out_of_memory(end: _Terminated) -> bool:
    return end.reason == "OOMKilled" or (end.reason == _START_ERROR and bool(_OUT_OF_MEMORY.search(end.message)))


def _start_error(end: _Terminated | None) -> str:
    """Returns why memory or the cgroup kept a container from starting, less the layers that passed that on."""
    if end and end.reason == _START_ERROR and (_OF_THE_CGROUP in end.message or _ran_out_of_memory(end)):
        return end.message.rpartition("container init: ")[2][-_ERROR_CHARACTERS:]
    return ""


def _probe_seconds(spec: _ContainerSpec) -> float:
    probe = None if spec.startup_probe else spec.liveness_probe
    return probe.initial_delay_seconds + probe.period_seconds * probe.failure_threshold if probe else 0


def _was_sigkill(end: _Terminated) -> bool:
    """Tells a real SIGKILL from the exit code that the kubelet makes up when it restarts all containers."""
    return end.exit_code == _SIGKILL_EXIT_CODE and end.reason != _RESTARTED_WITH_ALL


def _latest_end(status: _ContainerStatus, path: str, matches: Callable[[_Terminated], bool]) -> OomKill | None:
    for name, state in (("state", status.state), ("lastState", status.last_state)):
        if (end := state.terminated) and matches(end):
            time = read_time(end.finished_at or end.started_at, f"{path}.{name}.terminated.finishedAt")
            return OomKill(_without_scheme(end.container_id or status.container_id), time or 0.0)
    return None


def _with_runtime_settings(containers: list[Container], spec: _PodSpec) -> list[Container]:
    read: set[tuple[str, str]] = set()
    if b"resourceFieldRef" in bytes(spec.volumes):
        read = runtime.read_in_files(decode(spec.volumes, tuple[Volume, ...], "spec.volumes"))
    settled: list[Container] = []
    for container, (path, given, _) in zip(containers, _each_container(spec), strict=True):
        parts = (given.command, given.args, given.env, given.env_from)
        invocation = decode(b'{"command":%b,"args":%b,"env":%b,"envFrom":%b}' % parts, _Invocation, path)
        words, env = [*(invocation.command or ()), *(invocation.args or ())], invocation.env or ()
        heap, is_share = runtime.heap_bytes(words, env), runtime.heap_is_share(words, env)
        # An init container that has ended may have left the limit in a file, so it counts too.
        read |= runtime.read_in_variables(container.name, env)
        if is_share or (not heap and runtime.sizes_itself(words, env)):
            read.add((container.name, runtime.LIMIT))
        hidden = bool(invocation.env_from) or runtime.hides_options(env)
        settled.append(replace(container, heap_bytes=heap, heap_is_share=is_share, hides_options=hidden))
    return [
        replace(
            c,
            reads_memory_limit=(c.name, runtime.LIMIT) in read,
            reads_memory_request=(c.name, runtime.REQUEST) in read,
        )
        for c in settled
    ]


def _node_in_affinity(affinity: _Affinity | None) -> str | None:
    required = affinity.node_affinity.required if affinity and affinity.node_affinity else None
    for term in (required.node_selector_terms if required else None) or ():
        for match in term.match_fields or ():
            if match.key == "metadata.name" and match.operator == "In" and match.values and len(match.values) == 1:
                return match.values[0]
    return None


def _resize_condition(condition: _PodCondition | None) -> ResizeCondition | None:
    if condition is None or condition.status == "False":
        return None
    return ResizeCondition(condition.reason, condition.message, condition.observed_generation)


def _unschedulable_since(scheduled: _PodCondition | None) -> float | None:
    if scheduled is None or scheduled.status != "False" or scheduled.reason != "Unschedulable":
        return None
    return read_time(scheduled.last_transition_time, "status.conditions[PodScheduled].lastTransitionTime")


def _without_scheme(container_id: str) -> str:
    return container_id.rpartition("://")[2]
