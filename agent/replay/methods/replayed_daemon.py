"""One DaemonSet on one node, run through the agent's decisions with its default settings and a default policy."""

import math
from itertools import starmap

from msgspec.structs import replace

from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.wish import Source, Wish
from agent.fleet.savings.tally import PodTraits
from agent.model.decision import Resize
from agent.model.node import Node
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, Container, Pod, Role, Workload
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES, Amounts
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.sample import Sample
from agent.model.size import Size, Sizes
from agent.replay.methods.ideal_pod import BOUNDLESS, IdealPod
from agent.sizing.entries import entry_of
from agent.sizing.recommend import is_settled
from agent.sizing.step import Step, step
from agent.sizing.usage.climb import FULL_SHARE
from agent.sizing.usage.history import HOUR, ContainerHistory

LASTING_FLOORS = (Reason.CRITICAL_FLOOR, Reason.TEMPLATE_LIMIT, Reason.QOS_CLASS)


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
        self._now = self._decided_at = -math.inf
        self._reason: Reason | None = None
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
        self._now, self._decided_at = now, -math.inf

    def observe(self, container: str, sample: Sample) -> None:
        self.samples += 1
        self._ideal.observe(container, sample)

    def note_kill(self, container: str, now: float) -> None:
        """At the limit that the pod really had, whatever the replay has made of it."""
        history = self._ideal.record.containers[container]
        amount = self.template[container].limits.get(MEMORY) or history.need_bytes
        history.record_kill(f"{self._ideal.pod.name}@{now}", amount, now)
        self._decided_at = -math.inf

    def advance(self, now: float) -> None:
        self._now = now
        histories = self._ideal.record.containers.items()
        # Deciding costs far more than observing, and most samples change nothing.
        if now - self._decided_at >= HOUR or not all(
            self._is_quiet(h, self._ideal.sizes[name]) for name, h in histories
        ):
            self._decide()

    def entry(self) -> tuple[DaemonReport, PodTraits]:
        self._decide()
        plan, pod = self._decide().plan, self._ideal.pod
        entry = entry_of(self._workload, self._ideal.situation(self._now), plan, plan.decision)
        return entry, PodTraits.of(pod, pod.critical)

    def _is_quiet(self, history: ContainerHistory, size: Size) -> bool:
        memory = history.memory.estimate(self._now)
        if memory and memory.peak > FULL_SHARE * size.limits.get(MEMORY, math.inf):
            return False
        if self._reason in LASTING_FLOORS:
            estimates = ((history.demand(r).estimate(self._now), size.requests.get(r, 0)) for r in RESOURCES)
            return all(estimate is None or estimate.low <= request for estimate, request in estimates)
        return self._reason == Reason.BEST_EFFORT or is_settled(history, Size(size.requests), self._now)

    def _decide(self) -> Step:
        taken = self._ideal.step(self._now)
        self._decided_at, self._reason = self._now, taken.plan.decision.reason
        self.resizes += isinstance(taken.decision, Resize)
        return taken
