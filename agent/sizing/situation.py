"""Everything that one decision depends on, and whether room that a daemon gives up is likely to be taken."""

import math
from collections.abc import Collection, Iterable

from msgspec import Struct

from agent.model.control import NO_DIRECTIVE, Control, Directive
from agent.model.namespace import LimitRule
from agent.model.node import Host, Node
from agent.model.pod import Pod
from agent.model.policy import DEFAULT_CONTAINER_POLICY, ContainerPolicy, Policy
from agent.model.quantity import MEMORY, RESOURCES, WEEK, Amounts, Resource, total
from agent.model.report import Grant, Refusal
from agent.model.sample import KernelLimits
from agent.model.settings import Settings
from agent.model.size import Sizes
from agent.sizing.reserve import Reserve, reserve_for
from agent.sizing.room import Room
from agent.sizing.state.record import DaemonRecord
from agent.sizing.state.template import authored_requests
from agent.sizing.usage.demand import Estimate

CROWDED_SHARE = 0.8
FLEET_TIGHT_FROM = 1 / 3
FLEET_TIGHT_UNTIL = 1 / 5


def crowded(node: Node, requests: Iterable[Amounts]) -> list[Resource]:
    """In `requests` a shrunk daemon counts with its template's, so that its own shrink makes no node look roomy."""
    taken = total(requests)
    return [resource for resource in RESOURCES if taken[resource] >= CROWDED_SHARE * node.allocatable[resource]]


def tight_on_node(record: DaemonRecord, now: float) -> tuple[Resource, ...]:
    return tuple(r for r in RESOURCES if r in record.crowded_at and now - record.crowded_at[r] < WEEK)


def tight_for(record: DaemonRecord, policy: Policy | None, now: float) -> set[Resource]:
    return {*tight_on_node(record, now), *(policy.fleet.tight if policy else ())}


def tight_in_fleet(tight_nodes: dict[Resource, int], nodes: int, known: tuple[Resource, ...]) -> tuple[Resource, ...]:
    """A node that has not filled up yet is likely to do as the others have."""
    if not nodes:
        return known
    least = {r: FLEET_TIGHT_UNTIL if r in known else FLEET_TIGHT_FROM for r in RESOURCES}
    return tuple(r for r in RESOURCES if tight_nodes.get(r, 0) >= least[r] * nodes)


SHORT_OF_MEMORY_SHARE = 0.1


class Situation(Struct, frozen=True, kw_only=True):
    now: float
    pod: Pod
    template: Sizes
    record: DaemonRecord
    policy: Policy | None
    node: Node
    room: Room
    host: Host = Host()
    settings: Settings = Settings()
    rival: str | None = None
    """Something else that sizes the same DaemonSet."""
    rules: tuple[LimitRule, ...] = ()
    kernel: KernelLimits | None = None
    """None when the pod's cgroup cannot be read."""
    answer: Grant | Refusal | None = None
    """The coordinator's, for this pod."""
    sampled: bool = False
    """A node autoscaler takes this pod as its sample."""
    planned: dict[str, Amounts] = {}
    """The sample's requests with which the nodes that are still starting were bought."""
    running_pods: int = 0
    empty: bool = False
    """Only daemons run on the node."""
    quiet_seconds: float = math.inf
    """Since a pod last arrived, or a taint was lifted."""
    neighbours: Collection[Pod] = ()
    """The node's pods, this one included."""
    directive: Directive = NO_DIRECTIVE
    dry_run: bool = False
    outgoing: bool = False
    """A newer pod on the node is to replace this one."""

    @property
    def control(self) -> Control:
        return self.directive.control

    def container_policy(self, name: str) -> ContainerPolicy:
        return self.policy.for_container(name) if self.policy else DEFAULT_CONTAINER_POLICY

    def estimate(self, container: str, resource: Resource) -> Estimate | None:
        demand = self.record.containers[container].demand(resource)
        return demand.estimate(self.now, self.is_tight(resource))

    def reserve(self, container: str, resource: Resource) -> Reserve:
        return reserve_for(self.policy, container, resource, self.template, authored_requests(self.pod))

    def is_tight(self, resource: Resource) -> bool:
        return resource in tight_for(self.record, self.policy, self.now)

    @property
    def node_short_of_memory(self) -> bool:
        available = self.host.memory_available_bytes
        low = available is not None and available < SHORT_OF_MEMORY_SHARE * self.node.allocatable[MEMORY]
        return low or "MemoryPressure" in self.node.conditions
