"""Feeds readings and kills into each daemon's history."""

import math
import time
from collections.abc import Iterator

from agent.daemon.daemon_state import Daemon
from agent.daemon.sampling.leftover import Leftover, heir
from agent.daemon.sampling.pod_probe import PodProbe
from agent.daemon.sampling.probe import Probe
from agent.daemon.sampling.sigkills import Sigkills, likeliest_victim_first
from agent.daemon.web.timeline import Point, Timeline
from agent.host.cgroups import Cgroups
from agent.model.node import Host
from agent.model.pod import Container, OomKill, Pod, Role
from agent.model.quantity import CPU, DAY, MEMORY, Resource
from agent.model.sample import KernelLimits, Reading
from agent.model.settings import Settings
from agent.sizing.intake import note_kill, take_in
from agent.sizing.progress import ROUNDING

UNREPORTED = ""
"""In place of the ID of a container that the pod's status does not show as running yet."""
LOADING_SECONDS = 0.3
"""Every program's memory shoots up while it loads. To wait longer would miss the kubelet's next turn."""
START_SECONDS = 2
"""A new container with a limit is only watched at first: a resize for its first sample would delay a rescue."""
SANDBOX_SECONDS = 10
"""By then a sandbox that can be made has been."""


class Sampler:
    def __init__(self, cgroups: Cgroups, settings: Settings) -> None:
        self._cgroups, self._settings = cgroups, settings

    def attach(self, daemon: Daemon, pod: Pod) -> None:
        """Keeps one probe on each running container."""
        probes: dict[str, Probe] = {}
        sandboxed = self._judge_runtime(daemon, pod)
        for container in () if sandboxed else pod.sized_containers:
            probe = daemon.probes.get(container.name)
            if not (container.running and container.id):
                if probe and probe.container_id == UNREPORTED and probe.cgroup.usage_bytes() is not None:
                    probes[container.name] = probe
                continue
            if probe is None or probe.container_id != container.id:
                if (cgroup := self._cgroups.container(pod, container.id)) is None:
                    continue
                limit, monotonic = container.in_force.limits.get(MEMORY), time.monotonic()
                probe = Probe(container.id, cgroup, monotonic + (START_SECONDS if limit else 0), monotonic)
                probe.kills_seen = (cgroup.read() or Reading()).oom_kills
                if earlier := daemon.probes.get(container.name):
                    probe.take_over_watch(earlier)
                if daemon.policy:  # A slope needs two readings, and it may be climbing already.
                    probe.follow_limit(limit)
                    probe.limit_needed(monotonic)
                daemon.record.containers[container.name].follow(container.id)
            probes[container.name] = probe
        if probes != daemon.probes:
            daemon.probes = probes
            self._hand_down(daemon, pod)
        daemon.starting = _awaited_limits(pod) if daemon.policy and not sandboxed else {}

    def find_unreported(self, daemon: Daemon) -> None:
        """The kubelet reports a start a second late, and applies a patch sent only then up to two seconds later."""
        if daemon.pod is None or daemon.starting.keys() <= daemon.probes.keys():
            return
        for cgroup in self._cgroups.unreported(daemon.pod):
            enforced = (cgroup.limits() or {}).get(MEMORY, -math.inf)
            for name, limit in daemon.starting.items():
                if name not in daemon.probes and abs(enforced - limit) <= ROUNDING[MEMORY]:
                    daemon.probes[name] = Probe(UNREPORTED, cgroup, math.inf, time.monotonic() + LOADING_SECONDS)
                    daemon.probes[name].follow_limit(limit)
                    self._hand_down(daemon, daemon.pod)

    def sample(self, daemon: Daemon, pod: Pod, host: Host, running_pods: int, now: float) -> None:
        daemon.record.note_load(running_pods, self._settings.sample_interval, self._settings)
        # Read first: a kill before this shows in the container's own cgroup, if that is still there.
        pod_kills = self._cgroups.pod_oom_kills(pod)
        self._hand_down(daemon, pod)
        for container in pod.sized_containers:
            probe = daemon.probes.get(container.name)
            if probe and (sample := probe.sample(now, time.monotonic(), self._settings.sample_interval)):
                self._sigkills(daemon, pod).note_alive(container, pod_kills)
                history = daemon.record.containers[container.name]
                take_in(daemon.record, pod, container, sample, host, self._settings)
                probe.starting = history.runs.is_starting(now, self._settings)
                _plot(daemon, container, CPU, sample.cpu_millicores, now)
                _plot(daemon, container, MEMORY, history.need_bytes if sample.memory else None, now)

    def kernel_limits(self, daemon: Daemon, pod: Pod) -> KernelLimits | None:
        containers = {}
        for name, probe in daemon.probes.items():
            if (limits := probe.cgroup.limits()) is not None:
                containers[name] = limits
                probe.follow_limit(limits.get(MEMORY))
        whole = self._pod_probe(daemon, pod).cgroup(pod)
        return None if whole is None or (limits := whole.limits()) is None else KernelLimits(limits, containers)

    def new_kills(self, daemon: Daemon, pod: Pod, now: float) -> Iterator[tuple[str, int]]:
        """Records each kill once, and yields the container and the memory that was not enough."""
        sigkills = self._sigkills(daemon, pod)
        for container in sorted(pod.sized_containers, key=likeliest_victim_first):
            history = daemon.record.containers[container.name]
            found = sigkills.is_new(container) and sigkills.judge(pod, container, self._cgroups.pod_oom_kills(pod))
            unnamed = container.sigkill if found else None
            for kill in _kills(pod, container, unnamed, daemon.probes.get(container.name), now):
                if kill.container_id not in history.counted_kills:
                    yield container.name, note_kill(daemon.record, pod, container, kill, self._cgroups.pod(pod), now)

    def _judge_runtime(self, daemon: Daemon, pod: Pod) -> bool:
        probe = self._pod_probe(daemon, pod)
        probe.judge_runtime(pod, time.monotonic())
        if probe.sandboxed is not None:
            for history in daemon.record.containers.values():
                history.note_runtime(probe.sandboxed)
        return bool(probe.sandboxed)

    def _hand_down(self, daemon: Daemon, pod: Pod) -> None:
        """A pod that is sized as a whole is read from its own cgroup already."""
        if pod.pod_level or not daemon.probes or (whole := self._pod_probe(daemon, pod).cgroup(pod)) is None:
            return
        cgroups = {name: probe.cgroup for name, probe in daemon.probes.items()}
        leftover = Leftover(whole, cgroups.values())
        chosen = leftover.read() and heir(pod, daemon.record.containers, cgroups)
        for name, probe in daemon.probes.items():
            probe.inherit(leftover if name == chosen else None)

    def _pod_probe(self, daemon: Daemon, pod: Pod) -> PodProbe:
        if daemon.pod_probe is None or daemon.pod_probe.pod_uid != pod.uid:
            daemon.pod_probe = PodProbe(self._cgroups, pod.uid)
        return daemon.pod_probe

    def _sigkills(self, daemon: Daemon, pod: Pod) -> Sigkills:
        if daemon.sigkills is None or daemon.sigkills.pod_uid != pod.uid:
            daemon.sigkills = Sigkills(pod.uid, self._cgroups.pod_oom_kills(pod))
        return daemon.sigkills


def _awaited_limits(pod: Pod) -> dict[str, int]:
    """Until the status gives its ID, a container's cgroup is known by a memory limit that no other could have."""
    if (
        pod.finished
        or pod.terminating
        or pod.pod_level
        or any(c.role == Role.INIT and not c.id for c in pod.containers)
    ):
        return {}
    limits = {c.name: c.in_force.limits.get(MEMORY, 0) for c in pod.containers if c.role != Role.INIT and not c.running}
    return {name: limit for name, limit in limits.items() if limit and list(limits.values()).count(limit) == 1}


def _plot(daemon: Daemon, container: Container, resource: Resource, usage: float | None, now: float) -> None:
    if usage is not None:
        size, key = container.in_force, (container.name, resource)
        point = Point(now, usage, size.requests.get(resource, 0), size.limits.get(resource, 0))
        daemon.timelines.setdefault(key, Timeline()).add(point)


def _kills(
    pod: Pod, container: Container, unnamed: OomKill | None, probe: Probe | None, now: float
) -> Iterator[OomKill]:
    for kill in (container.oom_kill, unnamed):
        if kill and (now - kill.time < DAY or not container.running):
            yield kill
    # On cgroup v1 a child can die while its container lives on. The first kill has the ID that the status would give.
    if probe and probe.new_kills and probe.reading:
        count = probe.reading.oom_kills
        yield OomKill(probe.container_id if count == probe.new_kills else f"{probe.container_id}#{count}", now)
    if pod.evicted_for_memory or (pod.starves_sandbox and now - pod.created_at >= SANDBOX_SECONDS):
        yield OomKill(pod.uid, now)
