"""One DaemonSet on one node, run through the agent's decisions with its default settings and a default policy."""

import math

from msgspec.structs import replace

from agent.daemon.daemon_state import Daemon
from agent.fleet.birth.bounded import birth_sizes
from agent.fleet.savings.tally import PodTraits
from agent.model.decision import Resize
from agent.model.node import Host, Node
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, Container, Pod, Role, Workload
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES, Amounts
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.sample import KernelLimits, Sample
from agent.model.settings import Settings
from agent.model.size import Size, Sizes
from agent.sizing.constraints.room import Room
from agent.sizing.decide import Plan, decide
from agent.sizing.entries import entry_for
from agent.sizing.recommend import is_settled
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord, SentResize
from agent.sizing.usage.climb import FULL_SHARE
from agent.sizing.usage.history import HOUR, ContainerHistory

LASTING_FLOORS = (Reason.CRITICAL_FLOOR, Reason.TEMPLATE_LIMIT, Reason.QOS_CLASS)
_SETTINGS = Settings()
_HOST = Host()
_BOUNDLESS = dict.fromkeys(RESOURCES, 2**62)


class ReplayedDaemon:
    """Its node has room up to its allocatable, and every resize works at once."""

    def __init__(self, workload: Workload, allocatable: Amounts, critical: bool) -> None:
        self._node = Node(name="", allocatable=_BOUNDLESS | allocatable)
        self._policy = Policy(namespace=workload.namespace, name=workload.name, target=workload)
        priority = SYSTEM_CRITICAL_PRIORITY if critical else 0
        self._pod = Pod(
            namespace=workload.namespace, name="", uid="", workload=workload, containers=(), priority=priority
        )
        self._workload, self._record = workload, DaemonRecord()
        self._sizes: Sizes = {}
        self._init_sizes: Sizes = {}
        self._now = self._decided_at = -math.inf
        self._reason: Reason | None = None
        self.template: Sizes = {}
        self.samples = self.resizes = 0

    @property
    def pod_name(self) -> str:
        return self._pod.name

    def follow(self, name: str, template: Sizes, init_sizes: Sizes, now: float) -> None:
        """A new pod inherits the history and is born as the webhook would size it. It counts as a new revision."""
        if (name, template) == (self._pod.name, self.template):
            return
        birth = decide(self._situation()).birth if self.template else {}
        earlier, self.template, self._init_sizes = self.template, template, init_sizes
        self._pod = replace(self._pod, name=name, uid=f"{name}@{now}", revision=f"{name}@{now}", created_at=now)
        self._take(template)
        if birth:
            self._take(birth_sizes(self._pod, birth, earlier, self._policy, (), self._node.allocatable, Size()))
        self._record.follow(self._pod, now)
        self._now, self._decided_at = now, -math.inf

    def observe(self, container: str, sample: Sample) -> None:
        self.samples += 1
        self._record.containers[container].observe(sample, self._sizes[container], _HOST, _SETTINGS)

    def note_kill(self, container: str, now: float) -> None:
        """At the limit that the pod really had, whatever the replay has made of it."""
        history = self._record.containers[container]
        amount = self.template[container].limits.get(MEMORY) or history.need_bytes
        history.record_kill(f"{self._pod.name}@{now}", amount, now)
        self._decided_at = -math.inf

    def advance(self, now: float) -> None:
        self._now = now
        histories = self._record.containers.items()
        # Deciding costs far more than observing, and most samples change nothing.
        if now - self._decided_at >= HOUR or not all(self._is_quiet(h, self._sizes[name]) for name, h in histories):
            self._decide()

    def entry(self) -> tuple[DaemonReport, PodTraits]:
        self._decide()
        plan = self._decide()
        entry = entry_for(Daemon(self._workload, self._record), self._situation(), plan, plan.decision, dry_run=False)
        return entry, PodTraits.of(self._pod, self._pod.critical)

    def _is_quiet(self, history: ContainerHistory, size: Size) -> bool:
        memory = history.memory.estimate(self._now)
        if memory and memory.peak > FULL_SHARE * size.limits.get(MEMORY, math.inf):
            return False
        if self._reason in LASTING_FLOORS:
            estimates = ((history.demand(r).estimate(self._now), size.requests.get(r, 0)) for r in RESOURCES)
            return all(estimate is None or estimate.low <= request for estimate, request in estimates)
        return self._reason == Reason.BEST_EFFORT or is_settled(history, Size(size.requests), self._now)

    def _decide(self) -> Plan:
        plan = decide(self._situation())
        decision = plan.decision
        self._decided_at, self._reason = self._now, decision.reason
        if isinstance(decision, Resize):
            self._record.resize = SentResize(decision.reason, self._sizes, decision.sizes, self._now, verified=True)
            self.resizes += 1
            self._take(decision.sizes)
        return plan

    def _situation(self) -> Situation:
        held = self._pod.reserved()
        return Situation(
            now=self._now,
            pod=self._pod,
            template=self.template,
            record=self._record,
            policy=self._policy,
            node=self._node,
            room=Room(free={r: max(self._node.allocatable[r] - held[r], 0) for r in RESOURCES}),
            settings=_SETTINGS,
            kernel=KernelLimits(self._pod.limits(), {name: size.limits for name, size in self._sizes.items()}),
        )

    def _take(self, sizes: Sizes) -> None:
        init = (Container(name, size, Role.INIT) for name, size in self._init_sizes.items())
        running = (
            Container(name, size, allocated=size.requests, applied=size, id=name, running=True)
            for name, size in sizes.items()
        )
        self._pod, self._sizes = replace(self._pod, containers=(*init, *running)), sizes
