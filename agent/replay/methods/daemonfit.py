"""Runs one instance through the agent's own history and decision code, with its default settings."""

from agent.model.decision import Resize
from agent.model.node import Host, Node
from agent.model.pod import Container, Pod, Workload
from agent.model.policy import Policy
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource
from agent.model.sample import Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.replay.methods.sizer import Requests
from agent.sizing.constraints.room import Room
from agent.sizing.decide import decide
from agent.sizing.recommend import is_settled
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord, SentResize

_NAME = "replay"
_WORKLOAD = Workload(_NAME, _NAME)
_POLICY = Policy(namespace=_NAME, name=_NAME, target=_WORKLOAD)
_SETTINGS = Settings()
_HOST = Host()
# No baseline is held back by a full node, so daemonfit is not either.
_NODE = Node(name=_NAME, allocatable=dict.fromkeys(RESOURCES, 2**62))
_ROOM = Room(free=_NODE.allocatable)


class DaemonfitSizer:
    """A pod of one container without limits, on a node where every resize works at once."""

    def __init__(self, birth: Requests, interval: float) -> None:
        self._interval = interval
        self._take(Size({CPU: round(birth.millicores), MEMORY: round(birth.memory_bytes)}))
        self._template = self._pod.spec_sizes
        self._record = DaemonRecord()
        self._record.follow(self._pod, 0)
        self._history = self._record.containers[_NAME]

    def start_with(self, requests: Amounts) -> None:
        """Before the first step. A resource that is absent keeps the size at birth."""
        self._take(Size(self._size.requests | requests))

    def need(self, resource: Resource, since: float) -> int | None:
        """What its agent would report to the coordinator, if it has been sampled since then."""
        demand, sampled_at = self._history.demand(resource), self._history.sampled_at.get(resource)
        if sampled_at is None or sampled_at < since or demand.observed_seconds < _SETTINGS.warmup:
            return None
        estimate = demand.estimate(sampled_at)
        return max(estimate.target, 1) if estimate else None

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        in_force, now, used = self._requests, time + self._interval, round(memory_bytes)
        memory = Memory(usage=used, anonymous=used)
        sample = Sample(time=now, seconds=self._interval, cpu_millicores=millicores, memory=memory)
        self._history.observe(sample, self._size, _HOST, _SETTINGS)
        if not is_settled(self._history, self._size, now):
            self._decide(now)
        return in_force

    def _decide(self, now: float) -> None:
        situation = Situation(
            now=now,
            pod=self._pod,
            template=self._template,
            record=self._record,
            policy=_POLICY,
            node=_NODE,
            room=_ROOM,
            settings=_SETTINGS,
        )
        decision = decide(situation).decision
        if isinstance(decision, Resize):
            self._record.resize = SentResize(decision.reason, self._pod.spec_sizes, decision.sizes, now, verified=True)
            self._take(decision.sizes[_NAME])

    def _take(self, size: Size) -> None:
        container = Container(_NAME, size, allocated=size.requests, applied=size, id=_NAME, running=True)
        self._pod = Pod(namespace=_NAME, name=_NAME, uid=_NAME, workload=_WORKLOAD, containers=(container,))
        self._size = size
        self._requests = Requests(size.requests[CPU], size.requests[MEMORY])
