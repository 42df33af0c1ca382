"""A node, as the API and the machine itself describe it."""

from msgspec import Struct

from agent.model.quantity import Amounts

INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
INITIALIZED_LABEL = "karpenter.sh/initialized"
POOL_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
)

DISRUPTION_TAINTS = frozenset(
    {
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        "ToBeDeletedByClusterAutoscaler",
        "node.kubernetes.io/unschedulable",
    }
)


class Node(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Amounts
    uid: str = ""
    created_at: float = 0.0
    max_pods: int = 110
    labels: dict[str, str] = {}
    conditions: frozenset[str] = frozenset({"Ready"})
    """The types of those that are True."""
    taints: frozenset[str] = frozenset()
    """The keys of those that keep pods off."""
    cordoned: bool = False
    terminating: bool = False
    kubelet_version: tuple[int, int] = (1, 34)
    provider_id: str = ""

    @property
    def ready(self) -> bool:
        return "Ready" in self.conditions

    @property
    def group(self) -> str:
        """Returns its node group under Cluster Autoscaler. Nodes of no known group all count as one."""
        return next((self.labels[label] for label in POOL_LABELS if label in self.labels), "")

    @property
    def draining(self) -> bool:
        return self.cordoned or self.terminating or not self.taints.isdisjoint(DISRUPTION_TAINTS)

    @property
    def resizes_in_place(self) -> bool:
        return self.kubelet_version >= (1, 33)

    @property
    def lowers_memory_limits(self) -> bool:
        return self.kubelet_version >= (1, 34)

    @property
    def frees_pod_level_memory(self) -> bool:
        """An older kubelet keeps a lowered pod-level request in the status, and the scheduler counts that."""
        return self.kubelet_version >= (1, 37)


class NodeClaim(Struct, frozen=True, kw_only=True, gc=False):
    """Karpenter's order for a node."""

    created_at: float
    requests: Amounts = {}
    """Of the pods that it is for, and of the daemons as they were sampled."""
    allocatable: Amounts = {}
    """Empty until a machine has been launched."""
    provider_id: str = ""
    node: str = ""
    """Empty until the node has registered."""


class Taint(Struct, frozen=True):
    key: str
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class TaintedNode(Struct, frozen=True):
    """A node with its taints in full, which only the commands read."""

    node: Node
    taints: tuple[Taint, ...] = ()


class Host(Struct, frozen=True, kw_only=True):
    """What the machine says of itself. A reading that could not be taken is None."""

    cpu_count: int | None = None
    cpu_busy_share: float | None = None
    """From 0 to 1, since the previous reading."""
    core_busy_shares: dict[int, float] = {}
    memory_total_bytes: int | None = None
    memory_available_bytes: int | None = None
    """What pods can still take: the lesser of the machine's available memory and the room in the pods' cgroup."""
    unreclaimable_kernel_bytes: int | None = None
    """Of the whole machine, and so an upper bound for any one container."""
    pods_memory_bytes: int | None = None
    """The working set of all the node's pods together."""
