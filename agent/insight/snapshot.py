"""The cluster as one command has read it, with a record of what it could not read."""

from collections import Counter
from collections.abc import Collection
from enum import Enum, Flag, auto
from typing import Any, NamedTuple

from msgspec import Struct, field

from agent.fleet.birth.site import attended_node
from agent.fleet.history.day import KEPT_DAYS, Day
from agent.fleet.queue import Applicant, Queue
from agent.fleet.state import DisruptionBudget, Fleet, Quota
from agent.insight.changes import ChangeTally
from agent.insight.harm import HarmTally
from agent.insight.need import NeedTally, ShortReserve
from agent.model.cluster_policy import LeftOut
from agent.model.control import CONTROL_NAME, Orders
from agent.model.daemon_set import DaemonSet
from agent.model.harm import KEPT_SECONDS
from agent.model.namespace import LimitRange
from agent.model.node import TaintedNode
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, Policy, Vpa
from agent.model.quantity import DAY
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeReport
from agent.model.target import Target, is_targeted
from agent.model.wording import count, some

Spec = dict[str, Any]


class Part(Flag):
    """What a command can ask to have read. Each part fills the snapshot's fields of that name."""

    NODES = auto()
    DAEMON_SETS = auto()
    OTHER_CONTROLLERS = auto()
    """OpenKruise's DaemonSets, and the PodTemplates that stand for other controllers, join `daemons`."""
    POLICIES = auto()
    CLUSTER_POLICIES = auto()
    VPAS = auto()
    LIMIT_RANGES = auto()
    QUOTAS = auto()
    BUDGETS = auto()
    ORDERS = auto()

    REPORTS = auto()
    """The NodeReports keep only those entries that a waiting pod or an Event leads to."""
    WHOLE_REPORTS = auto()
    ENTRIES = auto()
    NEED = auto()
    CONTAINER_NAMES = auto()
    HARM = auto()
    CHANGES = auto()

    WAITING_PODS = auto()
    APPLICANTS = auto()
    SHORTFALLS = auto()
    """Where a DaemonSet lacks pods, this fills `refused_pods` and `short_of_quota`."""
    AGENT_PODS = auto()
    NODE_PODS = auto()
    OCCUPANTS = auto()
    EVENTS = auto()
    HISTORY = auto()
    PAST_HARM = auto()
    """This fills `history` with every day that is kept, but only with its harms."""

    AGENT = auto()
    COORDINATORS = auto()
    WEBHOOKS = auto()
    BIRTH_WEBHOOK = auto()
    API_SERVER = auto()
    NET = auto()
    PERMISSIONS = auto()
    AUTOSCALER = auto()


NOTHING = Part(0)
DAEMONS = Part.DAEMON_SETS | Part.OTHER_CONTROLLERS
SIZERS = Part.POLICIES | Part.CLUSTER_POLICIES | Part.VPAS
"""These decide who sizes a DaemonSet."""
FROM_REPORTS = Part.REPORTS | Part.WHOLE_REPORTS | Part.ENTRIES | Part.NEED | Part.CONTAINER_NAMES
FROM_REPORTS |= Part.HARM | Part.CHANGES
"""These all come from one pass over the NodeReports."""
OF_A_LIVE_NODE = Part.NODES | Part.AGENT_PODS | Part.WAITING_PODS | Part.APPLICANTS
BIRTH_INPUTS = (
    OF_A_LIVE_NODE
    | Part.DAEMON_SETS
    | Part.POLICIES
    | Part.VPAS
    | Part.LIMIT_RANGES
    | Part.QUOTAS
    | Part.ORDERS
    | Part.WHOLE_REPORTS
)
"""The webhook sizes a new pod by these. Whatever predicts a birth asks for them, and then for `Snapshot.fleet`."""


class Scope(Struct, frozen=True, kw_only=True):
    """What a command is about. A field that is left out narrows nothing."""

    namespace: str | None = None
    targets: Collection[Target] = ()
    """Only these DaemonSets are examined."""
    workload: Workload | None = None
    node: str | None = None
    home: str | None = None
    """daemonfit's own namespace is looked for, unless it is given here."""
    seconds: float = KEPT_SECONDS
    """Harms and changes count for so long."""
    flags: tuple[str, ...] = ()
    """A printed command gets these, which lead to the same cluster."""

    @property
    def kubectl(self) -> tuple[str, ...]:
        return "kubectl", *self.flags

    @property
    def daemonfit_flags(self) -> tuple[str, ...]:
        return (*self.flags, f"--daemonfit-namespace={self.home}") if self.home else self.flags


class Lack(Enum):
    FORBIDDEN = auto()
    UNSERVED = auto()
    """The cluster has no such kind."""
    FAILED = auto()


class Gap(NamedTuple):
    """A list that could not be read."""

    resource: str
    lack: Lack
    error: str


class Occupant(NamedTuple):
    """A pod that takes one of its node's slots."""

    node: str
    is_agent: bool
    resizable: bool | None
    """A kubelet reports running containers' resources only if it can resize them. None means that none runs."""


class RescueEvent(NamedTuple):
    """The Event of a resize whose reason is Rescue or OOMKilled."""

    time: float
    reason: Reason
    namespace: str
    pod: str
    node: str


class Replicas(NamedTuple):
    ready: int
    wanted: int


class Webhooks(Struct, kw_only=True):
    """What was learned of the webhooks. The probe stops at the first fault, and leaves the later fields alone."""

    missing_configurations: int = 0
    has_current_authority: bool = False
    service: tuple[str, str] | None = None
    """This is the Service's namespace and name, unless the webhooks are served from outside the cluster."""
    may_call: bool = True
    failure: str | None = None
    endpoints: list[tuple[str, int]] | None = None
    """After a failure these are the Ready coordinators' addresses and ports, if the caller may list them."""
    narrowed: dict[str, list[str]] = {}
    """The webhooks that have a selector are named here, by the resource of their configuration."""
    passed_over: set[Workload] = set()
    selector_error: str | None = None


class Snapshot(Struct, kw_only=True):
    """A field is empty if its part was not asked for or could not be read, and `gaps` tells which."""

    scope: Scope
    now: float
    home: str = ""
    gaps: dict[Part, list[Gap]] = {}

    nodes: list[TaintedNode] = []
    daemons: list[DaemonSet] = []
    policies: list[Policy] = []
    vpas: list[Vpa] = []
    specs: dict[tuple[type, str, str], Spec] = {}
    """The specs of the policies and VPAs are kept as they are written, by kind, namespace and name."""
    has_cluster_policy: bool = False
    left_out: dict[str, LeftOut] = {}
    """A ClusterSizingPolicy's status lists only so many DaemonSets, by namespace/name."""
    limit_ranges: list[LimitRange] = []
    quotas: list[Quota] = []
    budgets: list[DisruptionBudget] = []
    orders: Orders = Orders()
    """Only those in force are here."""

    reports: list[NodeReport] = []
    unreadable_reports: list[str] = []
    entries: dict[str, DaemonReport] = {}
    """Each node has its entry for the scope's workload."""
    need: NeedTally = field(default_factory=NeedTally)
    harm: HarmTally = field(default_factory=lambda: HarmTally(0))
    changes: ChangeTally = field(default_factory=lambda: ChangeTally(0))
    short_reserves: list[ShortReserve] = []
    kills: int = 0
    """The reports count a daemon's kills for as long as its node has had an agent."""
    container_names: dict[Workload, set[str]] = {}
    """The agents also see the containers that a webhook has injected."""
    without_requests: set[Workload] = set()
    """These have a pod that requests nothing. They are found with the containers' names."""

    waiting_pods: list[Pod] = []
    applicants: list[Applicant] = []
    refused_pods: list[Pod] = []
    short_of_quota: dict[Workload, tuple[str, ...]] = {}
    """A quota refused these at two looks. Each has the nodes that lack its pod, if those could be found."""
    agent_pods: list[Pod] | None = None
    node_pods: list[Pod] = []
    occupants: list[Occupant] = []
    events: list[RescueEvent] = []
    history: list[Day] = []

    agent: DaemonSet | None = None
    coordinators: list[Replicas] = []
    webhooks: Webhooks | None = None
    birth_webhook_miss: str | None = None
    """This says why the webhook does not see the births of the scope's workload."""
    server_version: str = ""
    serves_resize: bool = False
    net_version: str | None = None
    """The API version in which the cluster serves MutatingAdmissionPolicies."""
    has_net: bool | None = None
    """None if that could not be found out."""
    denied_to_caller: list[str] | None = None
    denied_to_agents: list[str] | None = None
    """Either is None if the caller may not ask."""
    autoscaler: Autoscaler = Autoscaler.NONE
    autoscaler_config_map: str | None = None
    """Cluster Autoscaler's status was found under this name, outside kube-system."""
    autoscaler_error: str | None = None

    def gaps_in(self, parts: Part, *lacks: Lack) -> list[Gap]:
        """Returns the gaps in any of these parts, of any cause unless some are given."""
        found = (gap for part, gaps in self.gaps.items() if part & parts for gap in gaps)
        return [gap for gap in found if not lacks or gap.lack in lacks]

    def has_read(self, part: Part) -> bool:
        return any(part & each for each in self.gaps) and not self.gaps_in(part)

    def is_forbidden(self, parts: Part) -> bool:
        return bool(self.gaps_in(parts, Lack.FORBIDDEN))

    @property
    def unchecked(self) -> list[str]:
        """Says what could not be seen, and why. A kind that the cluster lacks has hidden nothing."""
        forbidden = {gap.resource for gap in self.gaps_in(~NOTHING, Lack.FORBIDDEN)}
        failed = {gap.resource: gap.error for gap in self.gaps_in(~NOTHING, Lack.FAILED)}
        said = [f"you may not list {some(forbidden)}"] if forbidden else []
        said += [f"listing {resource} failed: {error}" for resource, error in failed.items()]
        if unreadable := self.unreadable_reports:
            said.append(f"{count(len(unreadable), 'NodeReport')} cannot be read, first {unreadable[0]}")
        return said

    @property
    def is_uninstalled(self) -> bool:
        """A caller who may not look for the agent's DaemonSet cannot know that."""
        return self.agent is None and not self.is_forbidden(Part.AGENT)

    @property
    def daemon(self) -> DaemonSet | None:
        """Returns the DaemonSet of the scope's workload."""
        return next((each for each in self.daemons if each.workload == self.scope.workload), None)

    @property
    def examined(self) -> list[DaemonSet]:
        """Returns the DaemonSets that the command is about, which daemonfit's own never is."""
        return [each for each in self.daemons if not each.is_agent and is_targeted(each.workload, self.scope.targets)]

    @property
    def nodes_waited_for(self) -> set[str | None]:
        """The whole reports of these nodes tell why a daemon cannot start there."""
        return {pod.node for pod in (*self.waiting_pods, *self.refused_pods)}

    def has_failed_shrink(self, workload: Workload, seconds: float = KEPT_DAYS * DAY) -> bool:
        """Says whether a smaller size was followed by harm, so that no advice may make it smaller.

        One node's failure is enough: a template goes to every node, and nothing undoes it.
        """
        stops = (each.fleet.shrink_stop for each in self.policies if each.target == workload)
        return self.harm.has_failed_shrink(workload, seconds) or any(stops)

    def spec_of(self, sizer: Policy | Vpa) -> Spec | None:
        return self.specs.get((type(sizer), sizer.namespace, sizer.name))

    def fleet(self) -> Fleet:
        """Returns what was read, in the form in which the coordinator decides by it."""
        # Where the pods cannot be seen, nothing is known against a report's room.
        agent_pods = None if self.is_forbidden(Part.AGENT_PODS | Part.NODE_PODS) else self.agent_pods
        return Fleet(
            policies={f"{each.namespace}/{each.name}": each for each in self.policies},
            vpas={f"{each.namespace}/{each.name}": each for each in self.vpas},
            daemon_sets={str(each.workload): each for each in self.daemons if each.workload.is_daemon_set},
            limit_ranges={f"{each.namespace}/{each.name}": each for each in self.limit_ranges},
            quotas={f"{each.namespace}/{number}": each for number, each in enumerate(self.quotas)},
            reports={each.name: each for each in self.reports},
            unscheduled={each.uid: each for each in self.waiting_pods},
            nodes={each.node.name: each.node for each in self.nodes},
            control={CONTROL_NAME: self.orders},
            agents=next((each.workload for each in self.daemons if each.is_agent), None),
            queue=Queue(Counter(self.applicants)),
            attended=None if agent_pods is None else set(map(attended_node, agent_pods)),
        )
