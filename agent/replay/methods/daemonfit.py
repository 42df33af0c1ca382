"""Runs recorded usage through the agent's own step, with its default settings."""

import math
from collections.abc import Collection
from itertools import starmap

from msgspec.structs import replace

from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.sources import Source, Wish
from agent.fleet.history.day import PodTraits
from agent.fleet.tail import Tails, fleet_tails, steady_tails
from agent.model.decision import Resize
from agent.model.node import Host, Node
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, Container, Pod, Role, Workload
from agent.model.policy import ContainerPolicy, FleetStatus, Policy
from agent.model.quantity import CPU, HOUR, MEMORY, RESOURCES, Amounts, Resource, excess
from agent.model.report import DaemonReport
from agent.model.sample import KernelLimits, Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size, Sizes
from agent.replay.methods.sizer import Requests
from agent.sizing.entries import entry_of
from agent.sizing.outcomes import resize_accepted
from agent.sizing.room import Room
from agent.sizing.settled import Check, Respite, respite_after
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord
from agent.sizing.step import Step, step
from agent.sizing.tail import tail_for
from agent.sizing.usage.spikes import Spikes

BOUNDLESS = dict.fromkeys(RESOURCES, 2**62)
_DEFAULTS = Settings()
_HOST = Host()
LEFT_AFTER = HOUR
"""A node that is silent for this long has left."""

_NAME = "replay"
_WORKLOAD = Workload(_NAME, _NAME)
_POLICY = Policy(namespace=_NAME, name=_NAME, target=_WORKLOAD, containers={"*": ContainerPolicy(reserve_percent=0)})
"""A trace has no templates, and so no headroom to keep in reserve."""
_TIGHT_POLICY = replace(_POLICY, fleet=FleetStatus(tight=RESOURCES))
# No baseline is held back by a full node, so daemonfit is not either.
_NODE = Node(name=_NAME, allocatable=BOUNDLESS)


class IdealPod:
    """A daemon's pod that has its node's room to itself, and for which every resize works at once."""

    def __init__(self, pod: Pod, policy: Policy, node: Node, now: float, settings: Settings = _DEFAULTS) -> None:
        """`pod` has its template's size."""
        self.policy, self.node, self.settings = policy, node, settings
        self.record = DaemonRecord()
        self.replace_with(pod, now)

    def replace_with(self, pod: Pod, now: float) -> None:
        self.pod = pod
        self.record.follow(pod, now)
        self.record.template = pod.spec_sizes
        self.take(pod.spec_sizes)

    def take(self, sizes: Sizes) -> None:
        def running(container: Container) -> Container:
            size = sizes[container.name]
            return replace(container, spec=size, allocated=size.requests, applied=size, id=container.name, running=True)

        containers = tuple(running(each) if each.name in sizes else each for each in self.pod.containers)
        self.pod, self.sizes = replace(self.pod, containers=containers), sizes
        self._room = Room(excess(self.node.allocatable, self.pod.requests()))
        self._kernel = KernelLimits(self.pod.limits(), {name: size.limits for name, size in sizes.items()})

    def observe(self, container: str, sample: Sample) -> None:
        self.record.containers[container].observe(sample, self.sizes[container], _HOST, self.settings)

    def spikes(self, since: float) -> dict[str, Spikes]:
        """Returns what its agent would report, of the containers that have been sampled since then."""
        histories = self.record.containers.items()
        return {name: each.memory.spikes for name, each in histories if each.sampled_at.get(MEMORY, -math.inf) >= since}

    def borrow(self, tails: Tails) -> None:
        self.policy = replace(self.policy, fleet=replace(self.policy.fleet, tail=tails))

    def situation(self, now: float, running_pods: int = 0, empty: bool = False) -> Situation:
        return Situation(
            now=now,
            pod=self.pod,
            template=self.record.template or {},
            record=self.record,
            policy=self.policy,
            node=self.node,
            room=self._room,
            settings=self.settings,
            kernel=self._kernel,
            running_pods=running_pods,
            empty=empty,
        )

    def step(self, now: float, running_pods: int = 0, empty: bool = False) -> Step:
        taken = step(self.situation(now, running_pods, empty))
        self.record = taken.record
        if isinstance(resize := taken.decision, Resize):
            self.record = resize_accepted(self.record, self.pod, resize, resize.sizes, now, lambda *_: 0)
            self.take(resize.sizes)
        return taken


class DaemonfitSizer:
    """Sizes a trace's instance as a pod of one container without limits, on a node that always has room."""

    def __init__(self, birth: Requests, interval: float, tight: bool = False) -> None:
        self._interval, self._tight = interval, tight
        container = Container(_NAME, Size({CPU: round(birth.millicores), MEMORY: round(birth.memory_bytes)}))
        pod = Pod(namespace=_NAME, name=_NAME, uid=_NAME, workload=_WORKLOAD, containers=(container,))
        self._pod = IdealPod(pod, _TIGHT_POLICY if tight else _POLICY, _NODE, 0)
        self._history = self._pod.record.containers[_NAME]
        self._size, self._requests = container.spec, birth
        self.template = container.spec.requests
        self._warm_until = -math.inf
        """The warm-up is over, and a sample that starts by this time does not begin another."""
        self._longest_gap = self._pod.settings.warmup / 2
        self._note_size()

    def start_with(self, requests: Amounts) -> None:
        """Sets the size before the first step. A resource that is absent keeps the size at birth."""
        self._pod.take({_NAME: Size(self._size.requests | requests)})
        self._note_size()

    def need(self, resource: Resource, since: float) -> int | None:
        """Returns what its agent would report to the coordinator, if it has been sampled since then."""
        demand, sampled_at = self._history.demand(resource), self._history.sampled_at.get(resource)
        if sampled_at is None or sampled_at < since or demand.observed_seconds < self._pod.settings.warmup:
            return None
        estimate = demand.ordinary(sampled_at, self._tight)
        return max(estimate.target, 1) if estimate else None

    def spikes(self, since: float) -> dict[str, Spikes]:
        return self._pod.spikes(since)

    def borrow(self, tails: Tails) -> None:
        self._pod.borrow(tails)
        self._note_size()

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        in_force, interval, history = self._requests, self._interval, self._history
        now = time + interval
        if time < self._warm_until:
            # Past the warm-up, all else that a history keeps is about limits, kills and busy nodes. A trace has none.
            history.cpu.observe(now, millicores, interval)
            history.memory.observe(now, round(memory_bytes), interval, _DEFAULTS.warmup)
            history.sampled_at[CPU] = history.sampled_at[MEMORY] = now
            self._warm_until = now + self._longest_gap
        else:
            self._observe_in_full(now, millicores, round(memory_bytes))
        if not self._check.passes(history, now):
            self._pod.step(now)
            self._note_size()
        return in_force

    def watch(self, time: float, memory_bytes: float) -> None:
        """Takes the place of `step` where only `spikes` will be asked for."""
        now = self._history.sampled_at[MEMORY] = time + self._interval
        self._history.memory.observe(now, round(memory_bytes), self._interval, _DEFAULTS.warmup)

    def _observe_in_full(self, now: float, millicores: float, used: int) -> None:
        memory = Memory(usage=used, anonymous=used)
        self._pod.observe(_NAME, Sample(time=now, seconds=self._interval, cpu_millicores=millicores, memory=memory))
        is_warm = all(self._history.is_warm(resource, self._pod.settings.warmup) for resource in RESOURCES)
        self._warm_until = now + self._longest_gap if is_warm else -math.inf

    def _note_size(self) -> None:
        self._size = self._pod.sizes[_NAME]
        tail = tail_for(self._pod.policy, _NAME, {})
        self._check = Check(self._size, tail, tight=self._tight, warmup=self._pod.settings.warmup)
        self._requests = Requests(self._size.requests[CPU], self._size.requests[MEMORY])


class ReplayedDaemon:
    """Replays one DaemonSet on one node under a default policy. The node has room up to its allocatable."""

    def __init__(self, workload: Workload, allocatable: Amounts, critical: bool) -> None:
        priority = SYSTEM_CRITICAL_PRIORITY if critical else 0
        self._ideal = IdealPod(
            Pod(namespace=workload.namespace, name="", uid="", workload=workload, containers=(), priority=priority),
            Policy(namespace=workload.namespace, name=workload.name, target=workload),
            Node(name="", allocatable=BOUNDLESS | allocatable),
            now=0,
        )
        self._workload = workload
        self._now = -math.inf
        self._respite: Respite | None = None
        """None when the next sample needs a step, whatever it shows."""
        self.template: Sizes = {}
        self.samples = self.resizes = 0

    @property
    def pod_name(self) -> str:
        return self._ideal.pod.name

    def follow(self, name: str, template: Sizes, init_sizes: Sizes, now: float) -> None:
        """A new pod inherits the history and is born as the webhook would size it. It counts as a new revision."""
        if (name, template) == (self.pod_name, self.template):
            return
        ideal, earlier, uid = self._ideal, self.template, f"{name}@{now}"
        birth = step(ideal.situation(self._now)).plan.birth if earlier else {}
        init = (Container(each, size, Role.INIT) for each, size in init_sizes.items())
        containers = (*init, *starmap(Container, template.items()))
        ideal.replace_with(
            replace(ideal.pod, name=name, uid=uid, revision=uid, created_at=now, containers=containers), now
        )
        if birth:
            ideal.take(
                fulfil(ideal.pod, Wish(Source.REPORT, birth, earlier, ideal.node.allocatable), ideal.policy).sizes
            )
        self.template = template
        self._now, self._respite = now, None

    def observe(self, container: str, sample: Sample) -> None:
        self.samples += 1
        self._ideal.observe(container, sample)

    def note_kill(self, container: str, now: float) -> None:
        """Records a kill at the limit that the pod really had, whatever the replay has made of it."""
        history = self._ideal.record.containers[container]
        amount = self.template[container].limits.get(MEMORY) or history.need_bytes
        history.record_kill(f"{self._ideal.pod.name}@{now}", amount, now)
        self._respite = None

    def spikes(self, since: float) -> dict[str, Spikes]:
        return self._ideal.spikes(since)

    def borrow(self, tails: Tails) -> None:
        self._ideal.borrow(tails)
        self._respite = None

    def advance(self, now: float) -> None:
        self._now = now
        if not self._is_quiet():
            self._decide()

    def entry(self) -> tuple[DaemonReport, PodTraits]:
        self._decide()
        plan, pod = self._decide().plan, self._ideal.pod
        entry = entry_of(self._workload, self._ideal.situation(self._now), plan, plan.decision)
        return entry, PodTraits(pod.critical, pod)

    def _is_quiet(self) -> bool:
        return self._respite is not None and self._respite.lasts(self._ideal.record, self._now)

    def _decide(self) -> Step:
        ideal = self._ideal
        taken = ideal.step(self._now)
        self.resizes += isinstance(taken.decision, Resize)
        self._respite = respite_after(taken, ideal.sizes, self.template, ideal.policy, self._now, ideal.settings.warmup)
        return taken


class SharedTail:
    """Plays the coordinator's part for one workload: it hears each node's spikes, and tells all the fleet's tail."""

    def __init__(self, nodes: Collection[DaemonfitSizer | ReplayedDaemon]) -> None:
        self._nodes = nodes
        self._heard: list[dict[str, Spikes]] = []
        self._tails: Tails = {}

    def relearn(self, now: float) -> None:
        if (reports := [node.spikes(now - LEFT_AFTER) for node in self._nodes]) == self._heard:
            return
        self._heard, found = reports, fleet_tails(reports)
        if (tails := steady_tails(self._tails, found, found)) != self._tails:
            self._tails = tails
            for node in self._nodes:
                node.borrow(tails)
