"""A SizingPolicy's spec."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Hold
from agent.model.node import INSTANCE_TYPE_LABEL, Node
from agent.model.pod import Workload
from agent.model.quantity import MI, RESOURCES, Amounts, Resource
from agent.model.reason import Reason
from agent.model.rule import Rules, SizeRule
from agent.model.selector import Requirement, selects


class UpdateMode(StrEnum):
    IN_PLACE_OR_RECREATE = "InPlaceOrRecreate"
    IN_PLACE = "InPlace"
    RECREATE = "Recreate"
    INITIAL = "Initial"
    OFF = "Off"

    @property
    def resizes(self) -> bool:
        return self in (UpdateMode.IN_PLACE_OR_RECREATE, UpdateMode.IN_PLACE)

    @property
    def evicts(self) -> bool:
        return self in (UpdateMode.IN_PLACE_OR_RECREATE, UpdateMode.RECREATE)


class EvictionRequirement(Struct, frozen=True):
    resources: tuple[Resource, ...]
    higher: bool
    """`TargetHigherThanRequests`; otherwise `TargetLowerThanRequests`."""


class Boost(Struct, frozen=True):
    """`startupBoost.cpu`."""

    factor: int = 1
    millicores: int = 0
    seconds: float = 0
    """How long it stays once the pod is Ready."""

    def applied_to(self, millicores: int) -> int:
        return millicores * self.factor + self.millicores


class ContainerPolicy(Struct, frozen=True, kw_only=True):
    controlled: tuple[Resource, ...] = RESOURCES
    """`controlledResources`; empty with `mode: Off`."""
    controls_limits: bool = True
    """False with `controlledValues: RequestsOnly`."""
    min_allowed: Amounts = {}
    max_allowed: Amounts = {}
    max_limit: Amounts = {}
    allow_limits_below_template: bool = False
    oom_bump_up_ratio: float = 1.2
    oom_min_bump_up: int = 100 * MI
    size_rules: dict[Resource, SizeRule] = {}
    boost: Boost | None = None
    reserve_percent: int = 50
    """How much of the template's burst room the container keeps above its need."""


DEFAULT_CONTAINER_POLICY = ContainerPolicy()


class Autoscaler(StrEnum):
    NONE = "None"
    KARPENTER = "Karpenter"
    CLUSTER_AUTOSCALER = "ClusterAutoscaler"


class ShrinkStop(Struct, frozen=True, kw_only=True, rename="camel"):
    message: str
    stopped_at: float
    policy_generation: int = 0
    revision: str = ""


class Starts(Struct, frozen=True):
    """The limits that one revision's containers need in order to start, by container."""

    revision: str = ""
    limits: dict[str, Amounts] = {}


class FleetStatus(Struct, frozen=True, kw_only=True, rename="camel"):
    """`status.fleet`: what the coordinator tells every agent. This is a stored format."""

    format: int = 1
    autoscaler: Autoscaler = Autoscaler.NONE
    rules: Rules = {}
    reference: dict[str, Amounts] = {}
    """The requests that are enough for most nodes, by container, with their reserve and floors."""
    groups: dict[str, dict[str, Amounts]] = {}
    """Under Cluster Autoscaler, the requests that are enough for each node group."""
    shrink_stop: ShrinkStop | None = None
    tight: tuple[Resource, ...] = ()
    """Those of which many of the DaemonSet's nodes are nearly full."""
    starts: Starts = Starts()
    owner: str = ""
    """The DaemonSet's own controller, such as an operator's resource, which a VPA targets in its place."""
    busiest: dict[str, Amounts] = {}
    """The memory that each container usually needs on the fleet's busiest nodes."""
    tail: dict[str, int] = {}
    """By how many percent each container's memory spikes above a node's usual peak, on a bad day."""
    net: bool = False
    """The admission net sizes its new pods while no coordinator answers, so that they need preempt nobody."""
    forgotten: tuple[str, ...] = ()
    """The IDs of the orders to forget after which all this was learned."""


class Policy(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    target: Workload | None
    """None when `targetRef` cannot be a daemon controller."""
    generation: int = 0
    resource_version: str = ""
    created_at: float = 0
    has_status: bool = False
    mode: UpdateMode = UpdateMode.IN_PLACE_OR_RECREATE
    min_replicas: int = 2
    max_unavailable: int | str = 1
    """A count, or a percentage such as `10%`."""
    eviction_requirements: tuple[EvictionRequirement, ...] = ()
    allow_displacement: bool = False
    allow_critical_eviction: bool = False
    allow_qos_change: bool = False
    allow_container_restart: bool = False
    containers: dict[str, ContainerPolicy] = {}
    """By `containerName`."""
    node_selector: tuple[Requirement, ...] = ()
    node_percentage: int = 100
    group_label: str = INSTANCE_TYPE_LABEL
    learned_reference: bool = False
    boost: Boost | None = None
    fleet: FleetStatus = FleetStatus()
    ignored_fields: tuple[str, ...] = ()
    """Paths of VPA fields that are set and have no effect here."""
    error: str | None = None
    """Why the spec cannot be used. Such a policy changes nothing."""
    generated_by: str = ""
    """The ClusterSizingPolicy that the coordinator made it from."""
    fingerprint: str = ""
    """Of a generated one, to tell whether it is as it should be."""

    @property
    def source(self) -> str:
        """The object in which a person changes it."""
        return f"ClusterSizingPolicy {self.generated_by}" if self.generated_by else f"SizingPolicy {self.name}"

    def for_container(self, name: str) -> ContainerPolicy:
        return self.containers.get(name) or self.containers.get("*") or DEFAULT_CONTAINER_POLICY

    def boost_for(self, container: str) -> Boost:
        return self.for_container(container).boost or self.boost or Boost()

    def changed(self, fields: Mapping[str, Mapping[str, Any]]) -> "Policy":
        """Returns a copy with these fields of these containers' policies replaced."""
        changed = {name: replace(self.for_container(name), **own) for name, own in fields.items()}
        return replace(self, containers=self.containers | changed)

    def rule_for(self, container: str, resource: Resource) -> SizeRule | None:
        """A stated rule comes before a learned one."""
        stated = self.for_container(container).size_rules.get(resource)
        return stated or self.fleet.rules.get(container, {}).get(resource)

    def covers(self, node: Node) -> bool:
        """Raising the percentage only ever adds nodes."""
        if self.node_percentage < 100:
            lot = int.from_bytes(hashlib.sha256(f"{self.target}/{node.name}".encode()).digest()[:4]) % 100
            if lot >= self.node_percentage:
                return False
        return selects(self.node_selector, node.labels)


class Vpa(Struct, frozen=True):
    namespace: str
    name: str
    target: Workload | None
    active: bool
    """False with `updateMode: Off`, unless it has a `startupBoost`."""


def by_target(policies: Iterable[Policy]) -> defaultdict[Workload | None, list[Policy]]:
    grouped: defaultdict[Workload | None, list[Policy]] = defaultdict(list)
    for policy in policies:
        grouped[policy.target].append(policy)
    return grouped


def inheriting(policy: Policy, policies: Iterable[Policy]) -> Policy:
    """Until it has a status of its own, a policy goes by that of the generated one that it replaces."""
    if policy.has_status or policy.generated_by:
        return policy
    replaced = next((each for each in policies if each.generated_by and each.target == policy.target), None)
    return replace(policy, fleet=replaced.fleet) if replaced else policy


def governing(
    workload: Workload, policies: Iterable[Policy], vpas: Iterable[Vpa], owner: str = ""
) -> tuple[Policy | None, str | None]:
    """The workload's policy, and the name of anything else that also sizes it. `Off` is nobody's rival.

    A generated policy counts only while there is no other. A caller who does not know the workload's `owner` goes
    by the policy's status.
    """
    found = sorted((p for p in policies if p.target == workload), key=lambda p: (p.mode == UpdateMode.OFF, p.name))
    own = [inheriting(policy, found) for policy in found if not policy.generated_by] or found[:1]
    rivals = [f"SizingPolicy {policy.name}" for policy in own[1:] if policy.mode != UpdateMode.OFF]
    targets = (workload, Workload(workload.namespace, owner or (own[0].fleet.owner if own else "")))
    rivals += sorted(f"VerticalPodAutoscaler {vpa.name}" for vpa in vpas if vpa.target in targets and vpa.active)
    return own[0] if own else None, ", ".join(rivals) or None


def applying(policy: Policy | None, rival: str | None, node: Node | None = None) -> Policy | Hold:
    """Returns the policy if it is to be followed, or else why not. Without a node, its selector is not checked."""
    if policy is None:
        return Hold(Reason.NO_POLICY, "no SizingPolicy targets this DaemonSet; recommending only")
    if policy.error:
        return Hold(Reason.INVALID_POLICY, f"SizingPolicy {policy.name}: {policy.error}")
    if policy.mode == UpdateMode.OFF:
        return Hold(Reason.MODE_OFF, "updateMode is Off; recommending only")
    if node and not policy.covers(node):
        return Hold(Reason.NOT_SELECTED, "the policy's nodeSelector or nodePercentage leaves this node out")
    if rival:
        return Hold(Reason.CONFLICT, f"{rival} also sizes this DaemonSet; remove one, or set it to Off")
    return policy


def without_net(policy: Policy) -> Policy:
    """The net goes with the coordinator, which is then not there to take it out of the status."""
    return replace(policy, fleet=replace(policy.fleet, net=False))
