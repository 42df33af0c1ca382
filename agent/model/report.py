"""The NodeReport, through which an agent (spec) and the coordinator (status) talk. This is a stored format."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from agent.model.harm import MOST_CHANGES, MOST_HARMS, HarmRecord, SizeChange
from agent.model.pod import Workload
from agent.model.quantity import Amounts, Resource, fits
from agent.model.size import Sizes

REPORT_FORMAT = 1


class Disruption(StrEnum):
    EVICT = "Evict"
    RESTART = "Restart"
    """A resize that restarts a container because of its `resizePolicy`."""


class _Entry(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    namespace: str
    daemon_set: str

    @property
    def workload(self) -> Workload:
        return Workload(self.namespace, self.daemon_set)


class DisruptionRequest(Struct, frozen=True, rename="camel"):
    action: Disruption
    sizes: Sizes


class DaemonReport(_Entry, frozen=True, kw_only=True):
    """One DaemonSet on the node. It outlives its pod, so that the next one can be sized."""

    pod: str
    pod_uid: str
    revision: str = ""
    created_at: float = 0
    """Of the pod."""
    template: Sizes = {}
    used: dict[str, Amounts] = {}
    """The usage that the recommendation starts from, by container."""
    need: dict[str, Amounts] = {}
    """The requests that this node's own usage calls for, once it has been watched for long enough."""
    pods_seen: int = 0
    """The number of running pods that `need` goes with."""
    group: str = ""
    """The node's value of the policy's `groupByLabel`."""
    recommended: Sizes = {}
    """What usage calls for, before any cap."""
    requested: Sizes = {}
    applied: Sizes = {}
    """The last size that ran."""
    birth: Sizes = {}
    """What the next pod should start with. Empty when it should keep the template's size."""
    start: dict[str, Amounts] = {}
    """The limits that this revision needs in order to start, once a start has been seen."""
    held: Amounts = {}
    """Room that the current pod takes, and leaves to its replacement."""
    spare: Amounts = {}
    """This daemon's share of the node's free room. The shares of a node never add up to more than is free."""
    template_fits: bool = True
    """False when a pod of the template's size, as the webhook's absence would give, could not start here."""
    sized: bool = False
    """daemonfit has changed the pod's size, under a policy that may be gone by now."""
    birth_rewritten: bool = False
    """Other admission changed the size that the webhook gave the pod."""
    fixed_cpu: bool = False
    """The kubelet has refused to resize its CPU."""
    tight: tuple[Resource, ...] = ()
    """Those of which the node was nearly full within the last week."""
    reason: str = ""
    message: str = ""
    request: DisruptionRequest | None = None
    rescues: int = 0
    kills: int = 0
    failed_after_shrink_at: float | None = None
    usual: dict[str, Amounts] = {}
    """The memory that each container needs when nothing is wrong, once it has been watched for long enough."""
    reserve: dict[str, Amounts] = {}
    """The part of the recommended requests that is kept for bursts, and that `reservePercent: 0` would free."""
    once_sized: bool = False
    """daemonfit has changed the size of this pod or an earlier one, and so owes the daemon a place on the node."""
    burst: Sizes = {}
    """The part of the recommended need and limits that is there for what is, or may be, an incident."""
    incident: dict[str, Amounts] = {}
    """The peak of an incident of the last eight days, which `need` leaves out."""
    spikes: dict[str, tuple[int, ...]] = {}
    """For each day of the week, by how many percent memory exceeded its usual peak. -1 is a day that was not seen."""
    harms: Annotated[tuple[HarmRecord, ...], Meta(max_length=MOST_HARMS)] = ()
    """Those of the last day, to any of the DaemonSet's pods here. In a surge only the first entry has these four."""
    changes: Annotated[tuple[SizeChange, ...], Meta(max_length=MOST_CHANGES)] = ()
    """Those of the last day. Both have the oldest first."""
    watched_at: float | None = None
    """Since when harms have been counted. An agent that counts none leaves it out."""
    sized_at: float | None = None
    """Since when the DaemonSet's pods here have been sized, if the present one is."""


class NodeReserve(Struct, frozen=True, kw_only=True, rename="camel"):
    """What a node's daemons keep together for a burst of any one of them."""

    kept: Amounts = {}
    """They request this much more than they need."""
    largest_return: Amounts = {}
    """The most that one of them would take more, if it used all of its template's request."""
    applications_use_memory: bool = False
    """Only then does daemonfit see to it that `kept` covers `largest_return`."""

    @property
    def falls_short(self) -> bool:
        """Says whether a daemon that stays within its template's request could get another pod killed."""
        return self.applications_use_memory and not fits(self.largest_return, self.kept)


class NodeFacts(Struct, frozen=True, kw_only=True, rename="camel"):
    allocatable: Amounts = {}
    max_pods: int = 0
    running_pods: int = 0
    kubelet_version: str = ""
    instance_type: str = ""
    free: Amounts = {}
    """At most what no pod requests, after the daemons' shares: room for a daemon that has no entry yet."""
    reserve: NodeReserve | None = None


class ReportSpec(Struct, frozen=True, kw_only=True, rename="camel"):
    format: int = REPORT_FORMAT
    dry_run: bool = False
    control: str = "Running"
    """The state of the fleet's switch that the agent follows."""
    orders: tuple[str, ...] = ()
    """The IDs of the pauses and pins that it follows."""
    node: NodeFacts = NodeFacts()
    daemons: tuple[DaemonReport, ...] = ()


class Grant(_Entry, frozen=True, kw_only=True):
    """Leave to disrupt one pod for one size. It holds a slot of the DaemonSet's budget until `completed_at`."""

    pod: str
    pod_uid: str
    action: Disruption
    sizes: Sizes
    granted_at: float
    expires_at: float
    used_at: float | None = None
    """When the coordinator saw that the pod had been disrupted."""
    completed_at: float | None = None
    """When the replacement was Ready. The grant then stays for a day, as the record of that disruption."""


class Refusal(_Entry, frozen=True, kw_only=True):
    pod_uid: str
    reason: str
    message: str


class Awaited(_Entry, frozen=True, kw_only=True):
    """A daemon's pod has no room, and cannot be made smaller. The node's other daemons make way if they can."""

    pod_uid: str
    requests: Amounts


class Sampled(_Entry, frozen=True, kw_only=True):
    """A node autoscaler takes this pod's requests for those of all its DaemonSet's pods."""

    pod_uid: str
    planned: dict[str, Amounts] = {}
    """The requests with which the nodes that are still starting were bought."""
    until: float = 0
    """By then those nodes have started, or have been given up."""


class ReportStatus(Struct, frozen=True, kw_only=True, rename="camel"):
    grants: tuple[Grant, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    awaited: tuple[Awaited, ...] = ()
    sampled: tuple[Sampled, ...] = ()


class NodeReport(Struct, frozen=True, kw_only=True):
    name: str
    resource_version: str = ""
    node_uid: str = ""
    """From the owner reference."""
    answered: bool = False
    """A coordinator has written its conditions."""
    spec: ReportSpec = ReportSpec()
    status: ReportStatus = ReportStatus()
