"""The node's daemons, each with its current pod, and the sampling that feeds their histories.

Between samples, `watch_limits` reads every container that has a memory limit several times a second.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Protocol

from msgspec.structs import replace

from agent.daemon.sampling.daemon import Daemon, Point, Timeline
from agent.daemon.sampling.probe import Leftover, PodProbe, Probe, Sigkills, heir, likeliest_victim_first
from agent.host.cgroup_files import Tripwire, await_movement
from agent.host.cgroups import Cgroups
from agent.host.facts import HostReader
from agent.model.control import Forget
from agent.model.harm import Harm, HarmRecord
from agent.model.node import Host, Node
from agent.model.pod import Container, OomKill, Pod, Role, Workload
from agent.model.quantity import CPU, DAY, MEMORY, Resource
from agent.model.sample import KernelLimits, Reading, Sample
from agent.model.settings import Settings
from agent.sizing.forgetting import forget, is_forgotten
from agent.sizing.harms import Sighting, crowds, note_departure, note_pod
from agent.sizing.intake import note_kill, take_in
from agent.sizing.progress import ROUNDING
from agent.sizing.settled import can_wait
from agent.sizing.situation import SHORT_OF_MEMORY_SHARE
from agent.sizing.state.record import DaemonRecord
from agent.sizing.state.succession import Pairing, pair_up
from agent.sizing.usage.history import note_climb

JUMP_SECONDS = 5

UNREPORTED = ""
"""In place of the ID of a container that the pod's status does not show as running yet."""
LOADING_SECONDS = 0.3
"""Every program's memory shoots up while it loads. To wait longer would miss the kubelet's next turn."""
START_SECONDS = 2
"""A new container with a limit is only watched at first: a resize for its first sample would delay a rescue."""
SANDBOX_SECONDS = 10
"""By then a sandbox that can be made has been."""

log = logging.getLogger(__name__)

_OUTGOING = "#"
"""In a stored record's key, before the UID of a pod that a newer one is to replace."""


class Sampler:
    """Feeds readings and kills into each daemon's history."""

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

    def forget(self, daemon: Daemon, orders: Sequence[Forget], now: float) -> None:
        daemon.forgets = [order for order in orders if order.workload == daemon.workload]
        forget(daemon.record, daemon.pod, daemon.forgets, now, self._settings)

    def sample(self, daemon: Daemon, pod: Pod, host: Host, running_pods: int, now: float) -> list[Sample]:
        """Returns the samples of the containers that are past their start."""
        steady = []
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
                steady += [] if probe.starting else [sample]
        return steady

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
            unnamed = None
            if sigkills.is_new(container) and sigkills.was_for_memory(pod, container, self._cgroups.pod_oom_kills(pod)):
                unnamed = container.sigkill
            for kill in _kills(pod, container, unnamed, daemon.probes.get(container.name), now):
                if is_forgotten(kill, pod, container, daemon.forgets):
                    continue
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


class Clock:
    """Notices when the wall clock is set."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def read(self) -> tuple[float, float]:
        """Returns the time, and by how much the clock was set since the last call; zero for mere drift."""
        now, before = time.time(), self._offset
        self._offset = now - time.monotonic()
        return now, self._offset - before if abs(self._offset - before) >= JUMP_SECONDS else 0


class HarmAnnouncer(Protocol):
    def killed(self, daemon: Daemon, pod: Pod, container: str, amount: int) -> None: ...

    def harmed(self, daemon: Daemon, pod: Pod, harm: HarmRecord) -> None: ...


class Roster:
    """Pairs the node's daemon pods with their records, and has each of them sampled."""

    def __init__(self, sampler: Sampler, host_reader: HostReader, announcer: HarmAnnouncer) -> None:
        self.daemons: list[Daemon] = []
        """By falling priority, which is the order in which they get room."""
        self.host = Host()
        self.now = time.time()
        """The time of the last update. A later one could lie beyond a jump that the records have not followed yet."""
        self.updates = 0
        self.allocatable_bytes = 0
        self.has_news = False
        """The last update found a harm that a restart must not forget."""
        self._clock = Clock()
        self._sampler, self._host_reader, self._announcer = sampler, host_reader, announcer

    def restore(self, records: Mapping[str, DaemonRecord]) -> None:
        self.daemons = []
        for key, record in records.items():
            workload, outgoing, _ = key.partition(_OUTGOING)
            self.daemons.append(Daemon(Workload(*workload.partition("/")[::2]), record, outgoing=bool(outgoing)))
            if (ahead := record.seen_at - time.time()) > 0:
                record.shift(-ahead)
                record.journal.shift(-ahead)

    def records(self) -> dict[str, DaemonRecord]:
        return {f"{d}{_OUTGOING}{d.record.pod_uid}" if d.outgoing else str(d): d.record for d in self.daemons}

    def follow(
        self,
        pods: Collection[Pod],
        running_pods: int,
        sample: bool,
        forgets: Sequence[Forget] = (),
        departed: Iterable[Pod] = (),
    ) -> None:
        """`forgets` are this node's orders to forget. `departed` pods were deleted since the last call."""
        now, jump = self._clock.read()
        self.now, self.updates, self.has_news = now, self.updates + 1, False
        if jump:
            log.warning("the clock was set by %+.0f s", jump)
            for daemon in self.daemons:
                daemon.record.shift(jump)
                if not daemon.outgoing:
                    daemon.record.journal.shift(jump)
        if sample:
            self.host = self._host_reader.read()
        for ended in (*departed, *(each for each in pods if each.workload and (each.terminating or each.finished))):
            for daemon in self.daemons:
                self._tell(daemon, ended, note_departure(daemon.record, ended, Sighting(now, self._is_fuller)))
        known = {id(daemon.record): daemon for daemon in self.daemons}
        latest = {daemon.workload: daemon for daemon in self.daemons}
        pairings = pair_up([Pairing(d.workload, d.record, d.pod, d.outgoing) for d in self.daemons], pods, now)
        self.daemons = []
        for workload, record, pod, outgoing in pairings:
            daemon = known.get(id(record)) or _newcomer(workload, record, latest.get(workload))
            if not (pod and daemon.pod and pod.uid == daemon.pod.uid):
                daemon.plan = daemon.decision = None
            daemon.pod, daemon.outgoing = pod, outgoing
            self.daemons.append(daemon)
        for daemon in self.daemons:
            try:
                self._sampler.forget(daemon, forgets, now)
                self._read(daemon, running_pods, now, sample)
            except Exception:
                log.exception("cannot sample %s", daemon.workload)

    def find_unreported(self, daemon: Daemon) -> None:
        self._sampler.find_unreported(daemon)

    def refresh_available_memory(self) -> None:
        self.host = replace(self.host, memory_available_bytes=self._host_reader.memory_available_bytes())

    def kernel_limits(self, daemon: Daemon, pod: Pod) -> KernelLimits | None:
        return self._sampler.kernel_limits(daemon, pod)

    def _read(self, daemon: Daemon, running_pods: int, now: float, sample: bool) -> None:
        if (pod := daemon.pod) is None:
            daemon.probes = {}
            return
        self._sampler.attach(daemon, pod)
        samples = self._sampler.sample(daemon, pod, self.host, running_pods, now) if sample else []
        for container, amount in (kills := list(self._sampler.new_kills(daemon, pod, now))):
            daemon.kills[container] += 1
            self._announcer.killed(daemon, pod, container, amount)
        seen = Sighting(now, self._is_fuller, kills, samples, self._is_short_of_memory())
        self._tell(daemon, pod, note_pod(daemon.record, pod, seen, daemon.outgoing))

    def _tell(self, daemon: Daemon, pod: Pod, harms: Iterable[HarmRecord]) -> None:
        for harm in harms:
            self.has_news |= harm.kind != Harm.THROTTLED
            self._announcer.harmed(daemon, pod, harm)

    def _is_short_of_memory(self) -> bool:
        available = self.host.memory_available_bytes
        return available is not None and available < SHORT_OF_MEMORY_SHARE * self.allocatable_bytes

    def _is_fuller(self, victim: DaemonRecord) -> bool:
        return any(each.pod and crowds(each.record, each.pod, victim) for each in self.daemons)


def _newcomer(workload: Workload, record: DaemonRecord, beside: Daemon | None) -> Daemon:
    """The DaemonSet's counters and plots go on through a surge."""
    if beside is None:
        return Daemon(workload, record)
    return Daemon(workload, record, kills=beside.kills, timelines=deepcopy(beside.timelines))


def is_calm(daemons: Iterable[Daemon], node: Node, host: Host, now: float, settings: Settings) -> bool:
    """Tells whether the latest sample of every daemon can wait for a later pass."""
    available = host.memory_available_bytes
    if available is not None and available < SHORT_OF_MEMORY_SHARE * node.allocatable[MEMORY]:
        return False
    return all(can_wait(daemon.record, daemon.pod, daemon.decision, now, settings) for daemon in daemons)


INTERVAL = 0.2
CLOSE_INTERVAL = 0.025
"""While a rise could be a step or a slope."""


async def watch_limits(roster: Roster, alarm: Callable[[], None]) -> None:
    while True:
        interval, still = _look(roster, alarm)
        if still is not None and (tripwires := _tripwires(still)) is not None:
            still_at = await _rest(roster, tripwires)
            for probe in still:
                probe.stayed_level(still_at)
        else:
            await asyncio.sleep(interval)


def _look(roster: Roster, alarm: Callable[[], None]) -> tuple[float, list[Probe] | None]:
    """Returns the seconds until the next, and the watched probes if the memory of all stands still."""
    monotonic, interval, still, restless = time.monotonic(), INTERVAL, [], False
    for daemon in roster.daemons:
        if daemon.policy is None:
            continue
        if daemon.starting:
            roster.find_unreported(daemon)
            restless = True
        for name, probe in daemon.probes.items():
            if probe.memory_limit is None:
                continue
            if (needed := probe.limit_needed(monotonic)) is None and probe.level_at is not None:
                still.append(probe)
                continue
            history, restless = daemon.record.containers[name], True
            history.note_peak(probe.unreclaimable)
            if needed is None:
                interval = CLOSE_INTERVAL if probe.undecided else interval
                continue
            age = monotonic - probe.watched_from
            if note_climb(history, needed, probe.unreclaimable, probe.memory_limit, age, time.time()):
                alarm()
    return interval, None if restless else still


def _tripwires(probes: list[Probe]) -> list[Tripwire] | None:
    found = [tripwire for probe in probes if (tripwire := probe.tripwire())]
    return found if len(found) == len(probes) else None


async def _rest(roster: Roster, tripwires: list[Tripwire]) -> float:
    """In a thread, where a look costs half of what it does in a turn of the event loop."""
    updates, over = roster.updates, False
    try:
        return await asyncio.to_thread(await_movement, tripwires, INTERVAL, lambda: over or roster.updates != updates)
    finally:
        over = True
