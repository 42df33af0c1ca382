"""Runs one instance through the agent's own step, with its default settings."""

import math

from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.node import Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import FleetStatus, Policy
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.sample import Memory, Sample
from agent.model.size import Size
from agent.replay.methods.ideal_pod import BOUNDLESS, IdealPod
from agent.replay.methods.sizer import Requests
from agent.sizing.recommend import following, is_settled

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
