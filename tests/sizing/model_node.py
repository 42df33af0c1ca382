"""A small model of a kubelet and a kernel, in virtual time."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from agent.model.decision import Decision
from agent.model.namespace import LimitRule
from agent.model.node import Host, Node
from agent.model.pod import OomKill, Pod, QoS, ResizeCondition, Workload
from agent.model.policy import Policy
from agent.model.quantity import CPU, MEMORY, MI, RESOURCES, Amounts, Resource, total
from agent.model.report import Grant, Refusal
from agent.model.sample import KernelLimits, Memory
from agent.model.size import changes
from agent.sizing.decide.resizer import Plan
from agent.sizing.state.record import DaemonRecord
from tests.sizing.builders import NOW, anonymous, kernel_of, pod_cgroup_limits

RESTART_DELAY = 20
PROBE_SECONDS = 45
_MANAGERS = {CPU: "CPU", MEMORY: "Memory"}


@dataclass
class Use:
    """What a container takes if its limits let it."""

    cpu: float = 10
    memory: int | Memory = 50 * MI
    throttled_share: float | None = None
    refaults_per_second: int = 0
    stall_share: float | None = None
    start_cpu_seconds: float = 0
    """Work before it is Ready, on one core. Its probe kills it if that takes too long."""

    @property
    def reading(self):
        return self.memory if isinstance(self.memory, Memory) else anonymous(self.memory)


@dataclass(eq=False)
class Daemon:
    template: Pod
    pod: Pod
    policy: Policy | None
    uses: dict[str, Use]
    pod_cgroup: Amounts
    rules: tuple[LimitRule, ...] = ()
    record: DaemonRecord = field(default_factory=DaemonRecord)
    sampled: bool = False
    readable: bool = True
    answer: Grant | Refusal | None = None
    pulling: bool = False
    """Its image cannot be pulled."""
    outgoing: bool = False
    known_as: Workload | None = None
    """The DaemonSet under which the agent keeps its record."""
    plan: Plan | None = None
    decision: Decision | None = None
    in_flight: Decision | None = None
    last_policy: Policy | None = None
    known_rules: tuple[LimitRule, ...] = ()
    climbs: dict = field(default_factory=dict)
    """By container ID: the watchdog's readings, and when they began."""
    notes: list[str] = field(default_factory=list)
    acts: list = field(default_factory=list)
    """The time and the decision of every patch and eviction."""
    kills: int = 0
    births: int = 0
    worked: dict = field(default_factory=dict)
    """By container ID: the CPU seconds that its start has had."""
    checkpoint: bytes = b"{}"

    @property
    def main(self):
        return self.pod.spec_sizes["main"]

    @property
    def measurable(self):
        return [c for c in self.pod.sized_containers if c.running and self.readable]

    @property
    def kernel(self):
        return KernelLimits(self.pod_cgroup, kernel_of(self.pod).containers) if self.readable else None

    def is_working(self, container):
        return self.worked.get(container.id, 0) < self.uses[container.name].start_cpu_seconds

    def set_container(self, name, **fields):
        containers = tuple(replace(c, **fields) if c.name == name else c for c in self.pod.containers)
        self.pod = replace(self.pod, containers=containers)


@dataclass(kw_only=True)
class ModelNode:
    node: Node
    now: float = NOW
    host: Host = field(default_factory=Host)
    daemons: list[Daemon] = field(default_factory=list)
    applications: list[Pod] = field(default_factory=list)
    unseen: Amounts = field(default_factory=dict)
    """Room that the kubelet counts as taken, although no pod in the API shows it."""
    static: tuple[Resource, ...] = ()
    """Resources with a static manager."""
    stuck: bool = False
    """The runtime applies nothing."""
    stale_pod_cgroups: bool = False
    """No resize reaches a pod's own cgroup. Otherwise only those made while the container is down do not."""
    neighbours_killed: int = 0

    @property
    def pods(self):
        return [*(daemon.pod for daemon in self.daemons), *self.applications]

    def sync(self, daemon):
        """The kubelet admits a pod's spec all or nothing, and then applies it."""
        pod = daemon.pod
        generation = pod.generation if self.node.kubelet_version >= (1, 34) else None
        wanted = list(changes(pod.sizes_in_force, pod.spec_sizes))
        pending = self._objection(pod, wanted, generation) if wanted else None
        daemon.pod = replace(pod, observed_generation=generation, resize_pending=pending, resize_in_progress=None)
        if pending:
            return
        for container in pod.sized_containers:
            daemon.set_container(container.name, allocated=container.spec.requests)
        memory_limits = [c for c in wanted if (c.resource, c.kind) == (MEMORY, "limit")]
        in_use = any(c.after < min(c.before, daemon.uses[c.container].reading.usage) for c in memory_limits)
        if wanted and (in_use or self.stuck):
            condition = ResizeCondition("Error" if in_use else "", "", generation)
            daemon.pod = replace(daemon.pod, resize_in_progress=condition)
            return
        for container in pod.sized_containers:
            daemon.set_container(container.name, applied=container.spec)
            restarts = any(c.container == container.name and c.resource in container.restarts_on for c in wanted)
            if restarts and container.running:
                self._restart(daemon, container)
                daemon.pod = replace(daemon.pod, ready=False)
        running = {c.name for c in pod.sized_containers if c.running}
        reached = () if self.stale_pod_cgroups else [c for c in wanted if c.kind == "limit" and c.container in running]
        kept = {r: limit for r, limit in daemon.pod_cgroup.items() if all(c.resource != r for c in reached)}
        daemon.pod_cgroup = pod_cgroup_limits(daemon.pod) | kept

    def run_containers(self, daemon, seconds=0):
        """Restarts those that have waited, and kills those that need more memory than they may have."""
        left = daemon.pod_cgroup.get(MEMORY, float("inf"))
        for container in () if daemon.pulling else daemon.pod.sized_containers:
            name, run = container.name, container.id
            if not container.running:
                if self.now - container.oom_kill.time < RESTART_DELAY:
                    continue
                run = self._restart(daemon, container)
            elif daemon.is_working(container):
                cores = min(container.in_force.limits.get(CPU, 1000), daemon.pod_cgroup.get(CPU, 1000), 1000) / 1000
                daemon.worked[run] = daemon.worked.get(run, 0) + cores * seconds
                if daemon.is_working(container) and self.now - container.started_at > PROBE_SECONDS:
                    run = self._restart(daemon, container)
            reading = daemon.uses[name].reading
            needed = reading.anonymous + reading.shared
            if needed > min(container.in_force.limits.get(MEMORY) or left, left):
                daemon.set_container(name, running=False, started_at=None, oom_kill=OomKill(run, self.now))
                daemon.kills += 1
            else:
                left -= needed
        for container in daemon.pod.sized_containers:
            daemon.set_container(container.name, ready=container.running and not daemon.is_working(container))
        daemon.pod = replace(daemon.pod, ready=all(c.ready for c in daemon.pod.sized_containers))

    def _restart(self, daemon, container):
        count = container.restart_count + 1
        run = f"{daemon.pod.uid}-{container.name}-{count}"
        daemon.set_container(container.name, running=True, id=run, restart_count=count, started_at=self.now)
        return run

    def _objection(self, pod, wanted, generation):
        requests, allocatable = pod.requests(), self.node.allocatable
        if any(requests[r] > allocatable[r] for r in RESOURCES):
            return ResizeCondition("Infeasible", "Node didn't have enough capacity", generation)
        managed = [r for r in self.static if any(change.resource == r for change in wanted)]
        if managed and pod.qos() == QoS.GUARANTEED:
            message = f'Resize is infeasible for Guaranteed Pods alongside {_MANAGERS[managed[0]]} Manager "static"'
            return ResizeCondition("Infeasible", message, generation)
        taken = total([self.unseen, *(_admitted(other) for other in self.pods if other.uid != pod.uid)])
        if any(requests[r] > max(_admitted(pod)[r], allocatable[r] - taken[r]) for r in RESOURCES):
            if not pod.critical:
                return ResizeCondition("Deferred", "Node didn't have enough resource", generation)
            self.neighbours_killed += 1
            self.applications, self.unseen = [], {}
        return None


def _admitted(pod):
    return pod.requests({c.name: replace(c.spec, requests=c.allocated) for c in pod.sized_containers})
