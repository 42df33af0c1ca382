"""One DaemonSet on one node, run through the agent's decisions with its default settings and a default policy."""

import math
from collections.abc import Sequence
from itertools import starmap

from msgspec.structs import replace

from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.sources import Source, Wish
from agent.fleet.savings.tally import PodTraits
from agent.model.decision import Hold, Resize
from agent.model.node import Node
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, Container, Pod, Role, Workload
from agent.model.policy import Policy
from agent.model.quantity import DAY, HOUR, MEMORY, RESOURCES, Amounts, Resource
from agent.model.reason import Reason, Trait, reasons
from agent.model.report import DaemonReport
from agent.model.sample import Sample
from agent.model.size import Size, Sizes
from agent.replay.methods.ideal_pod import BOUNDLESS, IdealPod
from agent.sizing.entries import entry_of
from agent.sizing.recommend import is_settled
from agent.sizing.step import Step, step
from agent.sizing.usage.demand import Estimate
from agent.sizing.usage.history import ContainerHistory
from agent.sizing.usage.memory import FULL_SHARE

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
