"""The agent's step, for whatever replays or simulates usage."""

from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.node import Host, Node
from agent.model.pod import Container, Pod
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES, excess
from agent.model.sample import KernelLimits, Sample
from agent.model.settings import Settings
from agent.model.size import Sizes
from agent.sizing.outcomes import resize_accepted
from agent.sizing.room import Room
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord
from agent.sizing.step import Step, step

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
