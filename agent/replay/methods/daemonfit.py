"""Runs one instance through the agent's own step, with its default settings."""

from msgspec.structs import replace

from agent.model.node import Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import FleetStatus, Policy
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource
from agent.model.sample import Memory, Sample
from agent.model.size import Size
from agent.replay.methods.ideal_pod import BOUNDLESS, IdealPod
from agent.replay.methods.sizer import Requests
from agent.sizing.recommend import is_settled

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
        memory = Memory(usage=used, anonymous=used)
        sample = Sample(time=now, seconds=self._interval, cpu_millicores=millicores, memory=memory)
        self._pod.observe(_NAME, sample)
        if not is_settled(self._history, self._size, now, self._tight):
            self._pod.step(now)
            self._note_size()
        return in_force

    def _note_size(self) -> None:
        self._size = self._pod.sizes[_NAME]
        self._requests = Requests(self._size.requests[CPU], self._size.requests[MEMORY])
