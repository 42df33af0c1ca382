"""Runs recorded usage through the agent's own step, with its default settings."""

import math
from collections.abc import Sequence
from itertools import starmap

from msgspec.structs import replace

from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.sources import Source, Wish
from agent.fleet.history.pod_figures import PodTraits
from agent.model.decision import Hold, Resize
from agent.model.node import Host, Node
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, Container, Pod, Role, Workload
from agent.model.policy import FleetStatus, Policy
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, RESOURCES, Amounts, Resource, excess
from agent.model.reason import Reason, Trait, reasons
from agent.model.report import DaemonReport
from agent.model.sample import KernelLimits, Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size, Sizes
from agent.replay.methods.sizer import Requests
from agent.sizing.entries import entry_of
from agent.sizing.outcomes import resize_accepted
from agent.sizing.recommend import following, is_settled
from agent.sizing.room import Room
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord
from agent.sizing.step import Step, step
from agent.sizing.usage.demand import Estimate
from agent.sizing.usage.history import ContainerHistory
from agent.sizing.usage.memory import FULL_SHARE

BOUNDLESS = dict.fromkeys(RESOURCES, 2**62)
_DEFAULTS = Settings()
_HOST = Host()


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
            self.resize(resize, now)
        return taken

    def resize(self, resize: Resize, now: float) -> None:
        self.record = resize_accepted(self.record, self.pod, resize, resize.sizes, now, lambda *_: 0)
        self.take(resize.sizes)


SHORTCUTS = True
"""Without them, every row takes the whole of `observe`, and every resize the whole of `step`."""
_NAME = "replay"
_WORKLOAD = Workload(_NAME, _NAME)
_POLICY = Policy(namespace=_NAME, name=_NAME, target=_WORKLOAD)
_TIGHT_POLICY = replace(_POLICY, fleet=FleetStatus(tight=RESOURCES))
# No baseline is held back by a full node, so daemonfit is not either.
_NODE = Node(name=_NAME, allocatable=BOUNDLESS)


class DaemonfitSizer:
    """A pod of one container without limits, on a node where every resize works at once."""

    def __init__(self, birth: Requests, interval: float, tight: bool = False) -> None:
        self._interval, self._tight = interval, tight
        container = Container(_NAME, Size({CPU: round(birth.millicores), MEMORY: round(birth.memory_bytes)}))
        pod = Pod(namespace=_NAME, name=_NAME, uid=_NAME, workload=_WORKLOAD, containers=(container,))
        self._pod = IdealPod(pod, _TIGHT_POLICY if tight else _POLICY, _NODE, 0)
        self._history = self._pod.record.containers[_NAME]
        self._warm_until = -math.inf
        """The warm-up is over, and a sample that starts by this time does not begin another."""
        self._longest_gap = self._pod.settings.warmup / 2
        self._cpu, self._memory, self._requests, self._resized_at = 0, 0, birth, -math.inf
        self._note_size()

    def start_with(self, requests: Amounts) -> None:
        """Before the first step. A resource that is absent keeps the size at birth."""
        self._pod.take({_NAME: Size(self._size.requests | requests)})
        self._note_size()

    def need(self, resource: Resource, since: float) -> int | None:
        """What its agent would report to the coordinator, if it has been sampled since then."""
        demand, sampled_at = self._history.demand(resource), self._history.sampled_at.get(resource)
        if sampled_at is None or sampled_at < since or demand.observed_seconds < self._pod.settings.warmup:
            return None
        estimate = demand.estimate(sampled_at, self._tight)
        return max(estimate.target, 1) if estimate else None

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        in_force, now, used = self._requests, time + self._interval, round(memory_bytes)
        history = self._history
        if time >= self._warm_until:
            self._warm_up(
                Sample(
                    time=now,
                    seconds=self._interval,
                    cpu_millicores=millicores,
                    memory=Memory(usage=used, anonymous=used),
                )
            )
            return in_force
        # Past the warm-up, only limits, kills and a busy node could come between usage and size. A trace has none.
        cpu, memory = history.cpu, history.memory
        cpu.observe(now, millicores, self._interval)
        memory.observe(now, used, self._interval)
        history.sampled_at[CPU] = history.sampled_at[MEMORY] = now
        self._warm_until = now + self._longest_gap
        one, other = (
            (cpu.estimate(now, True), memory.estimate(now, True)) if self._tight else (cpu.latest, memory.latest)
        )
        if one and other and one.low <= self._cpu <= one.high and other.low <= self._memory <= other.high:
            return in_force
        wanted = following(CPU, self._cpu, one), following(MEMORY, self._memory, other)
        if wanted == in_force:
            return in_force
        if now - self._resized_at >= self._pod.settings.cooldown:
            self._cpu, self._memory = wanted
            self._requests, self._resized_at = Requests(*wanted), now
        else:
            self._full_step(now)
        return in_force

    def _warm_up(self, sample: Sample) -> None:
        self._pod.observe(_NAME, sample)
        warmup, seen = self._pod.settings.warmup, self._history.evidence_seconds
        is_warm = SHORTCUTS and all(seen.get(resource, 0) >= warmup for resource in RESOURCES)
        self._warm_until = sample.time + self._longest_gap if is_warm else -math.inf
        if not is_settled(self._history, self._size, sample.time, self._tight):
            self._full_step(sample.time)

    def _full_step(self, now: float) -> None:
        if self._resized_at > (last.time if (last := self._pod.record.resize) else -math.inf):
            self._pod.resize(Resize(Reason.GROW, "", {_NAME: self._size}), self._resized_at)
        self._pod.step(now)
        self._note_size()

    @property
    def _size(self) -> Size:
        """The pod itself is brought up to date only for a full step."""
        return Size({CPU: self._cpu, MEMORY: self._memory})

    def _note_size(self) -> None:
        requests, last = self._pod.sizes[_NAME].requests, self._pod.record.resize
        self._cpu, self._memory = requests[CPU], requests[MEMORY]
        self._requests, self._resized_at = Requests(self._cpu, self._memory), last.time if last else -math.inf


_SOON_OVER = (Reason.COOLDOWN, Reason.WARMING_UP)


class ReplayedDaemon:
    """Its node has room up to its allocatable, and every resize works at once."""

    def __init__(self, workload: Workload, allocatable: Amounts, critical: bool) -> None:
        priority = SYSTEM_CRITICAL_PRIORITY if critical else 0
        self._ideal = IdealPod(
            Pod(namespace=workload.namespace, name="", uid="", workload=workload, containers=(), priority=priority),
            Policy(namespace=workload.namespace, name=workload.name, target=workload),
            Node(name="", allocatable=BOUNDLESS | allocatable),
            now=0,
        )
        self._workload = workload
        self._now = self._due = -math.inf
        self._reason: Reason | None = None
        self._floored: dict[str, list[Resource]] = {}
        """By container, the requests that the last decision kept above what usage calls for."""
        self._killed: dict[str, Estimate | None] = {}
        """The memory estimate at the last decision, of each container that has been killed."""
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
        self._now, self._due = now, -math.inf

    def observe(self, container: str, sample: Sample) -> None:
        self.samples += 1
        self._ideal.observe(container, sample)

    def note_kill(self, container: str, now: float) -> None:
        """At the limit that the pod really had, whatever the replay has made of it."""
        history = self._ideal.record.containers[container]
        amount = self.template[container].limits.get(MEMORY) or history.need_bytes
        history.record_kill(f"{self._ideal.pod.name}@{now}", amount, now)
        self._due = -math.inf

    def advance(self, now: float) -> None:
        self._now, ideal = now, self._ideal
        # Deciding costs far more than observing, and most samples change nothing.
        for name, history in ideal.record.containers.items():
            if now >= self._due or not self._is_quiet(name, history, ideal.sizes[name]):
                self._decide()
                return

    def entry(self) -> tuple[DaemonReport, PodTraits]:
        self._decide()
        plan, pod = self._decide().plan, self._ideal.pod
        entry = entry_of(self._workload, self._ideal.situation(self._now), plan, plan.decision)
        return entry, PodTraits.of(pod, pod.critical)

    def _is_quiet(self, name: str, history: ContainerHistory, size: Size) -> bool:
        limit, memory = size.limits.get(MEMORY), history.memory.estimate(self._now)
        if limit and memory and memory.peak > FULL_SHARE * limit:
            return False
        if history.kill and memory != self._killed.get(name):
            return False
        settled = self._is_settled(history, size.requests, self._floored.get(name, ()))
        return settled or self._reason == Reason.BEST_EFFORT

    def _is_settled(self, history: ContainerHistory, requests: Amounts, floored: Sequence[Resource]) -> bool:
        """A `floored` request is settled unless it is too low. A kill's effects are left to `_due` and `_killed`."""
        for resource in floored:
            if (estimate := history.demand(resource).estimate(self._now)) and requests[resource] > estimate.high:
                requests = requests | {resource: estimate.high}
        return is_settled(replace(history, kill=None) if history.kill else history, Size(requests), self._now)

    def _decide(self) -> Step:
        ideal = self._ideal
        taken = ideal.step(self._now)
        decision, self._floored = taken.plan.decision, {}
        self._reason = decision.reason
        self.resizes += isinstance(taken.decision, Resize)
        # What a kill or a raised limit holds up comes down with time alone.
        wanes = False
        for name, history in ideal.record.containers.items():
            size, template = ideal.sizes[name], self.template[name]
            wanes = wanes or size.limits != template.limits or history.kill is not None
            if history.kill:
                self._killed[name] = history.memory.estimate(self._now)
            if decision.reason in reasons(Trait.LASTING_FLOOR) or (
                history.kill and decision.reason == Reason.RIGHT_SIZED
            ):
                self._floored[name] = [
                    resource
                    for resource, advice in taken.plan.advice[name].items()
                    if resource in size.requests and not advice.withheld and self._is_held_up(history, size, resource)
                ]
        waits = wanes and (decision.reason in _SOON_OVER or not isinstance(decision, Hold))
        self._due = self._now + (0 if waits else HOUR if wanes else DAY)
        return taken

    def _is_held_up(self, history: ContainerHistory, size: Size, resource: Resource) -> bool:
        """It would be unsettled even if the other resources were just right."""
        estimates = {each: history.demand(each).estimate(self._now) for each in RESOURCES if each != resource}
        others = {each: estimate.target if estimate else 0 for each, estimate in estimates.items()}
        return not self._is_settled(history, others | {resource: size.requests[resource]}, ())
