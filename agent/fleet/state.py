"""The cluster as the coordinator's decisions see it."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from msgspec import Struct, field

from agent.fleet.queue import Queue
from agent.fleet.samples import SampleLog
from agent.model.control import Directive, Orders, Pause
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.namespace import LimitRange, LimitRule, rules_in
from agent.model.node import Node, NodeClaim
from agent.model.pod import Pod, QoS, Workload
from agent.model.policy import Policy, Vpa, applying, governing
from agent.model.quantity import RESOURCES, Amounts
from agent.model.reason import Reason
from agent.model.report import DaemonReport, Grant, NodeReport, Refusal, Sampled
from agent.model.selector import Requirement, selects
from agent.model.size import Size
from agent.sizing.decide.orders import HANDS_OFF_POLICY, bounded_to


class Scope(Struct, frozen=True, rename="camel"):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def may_match(self, priority_class: str) -> bool:
        """Says whether the scope takes in a daemon with requests.

        In doubt it matches, which only keeps the pod smaller.
        """
        if self.scope_name == "PriorityClass" and priority_class and self.operator in ("In", "NotIn"):
            return (priority_class in self.values) == (self.operator == "In")
        return self.scope_name not in ("BestEffort", "Terminating")


class Quota(Struct, frozen=True):
    namespace: str
    left: Size
    scopes: tuple[Scope, ...] = ()
    name: str = ""
    pods_left: int | None = None

    def counts(self, pod: Pod, priority_class: str) -> bool:
        """Says whether it is sure to count this daemon's pod. In doubt it does not, so that no quota is blamed."""
        best_effort = pod.qos() == QoS.BEST_EFFORT
        plain = {"BestEffort": best_effort, "NotBestEffort": not best_effort, "NotTerminating": True}

        def matches(scope: Scope) -> bool:
            if scope.scope_name != "PriorityClass":
                return plain.get(scope.scope_name, False)
            is_named = priority_class in scope.values if scope.values else bool(priority_class)
            return is_named == (scope.operator in ("In", "Exists"))

        return pod.namespace == self.namespace and all(map(matches, self.scopes))


def left_for(pod: Pod, priority_class: str, quotas: Iterable[Quota]) -> Size:
    """The most that the pod may request and have as limits. An absent amount is unbounded."""
    matching = [
        quota
        for quota in quotas
        if quota.namespace == pod.namespace and all(scope.may_match(priority_class) for scope in quota.scopes)
    ]
    if pod.qos() == QoS.BEST_EFFORT and any(s.scope_name == "NotBestEffort" for q in matching for s in q.scopes):
        # Any request would bring the pod under that quota, which may demand limits or have no pod to spare.
        return Size(dict.fromkeys(RESOURCES, 0))
    return _tightest_of(matching)


def _tightest_of(quotas: Collection[Quota]) -> Size:
    return Size(tightest(quota.left.requests for quota in quotas), tightest(quota.left.limits for quota in quotas))


def tightest(each: Iterable[Amounts]) -> Amounts:
    least: Amounts = {}
    for amounts in each:
        least |= {resource: min(amount, least.get(resource, amount)) for resource, amount in amounts.items()}
    return least


Entry = TypeVar("Entry", DaemonReport, Grant, Refusal, Sampled)

PAUSED = Pause().hold
DRY_RUN = Hold(Reason.DRY_RUN, Reason.DRY_RUN.meaning)


class Member(NamedTuple):
    """A DaemonSet's pod on one node."""

    node: Node
    report: NodeReport
    entry: DaemonReport


class Unplaced(Struct, frozen=True, kw_only=True):
    """A daemon's pod that the scheduler found no room for."""

    pod_uid: str
    created_at: float
    asked: Amounts
    """Its requests of the resources that it lacked."""
    enlarged: bool
    tries: int
    """This many pods in a row have fared so."""
    seen_at: float


class Fleet(Struct, frozen=True, kw_only=True):
    """Each mapping is by `namespace/name`, or by `name`."""

    policies: Mapping[str, Policy] = {}
    vpas: Mapping[str, Vpa] = {}
    daemon_sets: Mapping[str, DaemonSet] = {}
    limit_ranges: Mapping[str, LimitRange] = {}
    quotas: Mapping[str, Quota] = {}
    reports: Mapping[str, NodeReport] = {}
    unscheduled: Mapping[str, Pod] = {}
    nodes: Mapping[str, Node] = {}
    control: Mapping[str, Orders] = {}
    """The orders in force, under their ConfigMap's name."""
    samples: SampleLog = field(default_factory=SampleLog)
    max_daemon_share: float | None = None
    agents: Workload | None = None
    """daemonfit's own DaemonSet."""
    unplaced: Mapping[tuple[str | None, Workload | None], Unplaced] = {}
    """Those that have left `unscheduled`, by node and DaemonSet."""
    queue: Queue = field(default_factory=Queue)
    entries: Mapping[Workload, Mapping[str, DaemonReport]] = {}
    """Those of `reports`, by DaemonSet and node. Of several entries for one DaemonSet, the first."""
    attended: Container[str] | None = None
    """The nodes whose agent's pod is Ready. None stands for all."""
    claims: Mapping[str, NodeClaim] = {}
    saved_samples: Mapping[str, SampleLog] = {}
    """What the writing replica has seen, and those before it."""

    @property
    def orders(self) -> Orders:
        return next(iter(self.control.values()), Orders())

    @property
    def paused(self) -> bool:
        """Says whether the fleet is paused as a whole."""
        return self.orders.fleet_pause is not None

    def directive(self, workload: Workload | None, node: str | None = None) -> Directive:
        return self.orders.directive(workload, node or "")

    @property
    def only_dry_runs(self) -> bool:
        return bool(self.reports) and all(report.spec.dry_run for report in self.reports.values())

    def entries_of(self, workload: Workload) -> list[tuple[str, DaemonReport]]:
        """Returns a DaemonSet's entries with their nodes' names."""
        return list(self.entries.get(workload, {}).items())

    def members(self, entries: Iterable[tuple[str, DaemonReport]]) -> list[Member]:
        members: list[Member] = []
        for name, entry in entries:
            if (node := self.nodes.get(name)) and (report := self.report_of(name)):
                members.append(Member(node, report, entry))
        return members

    def known_samples(self, workloads: Collection[Workload]) -> SampleLog:
        known = self.samples.only(workloads)
        for saved in self.saved_samples.values():
            known = known.merged(saved.only(workloads))
        return known

    def report_of(self, name: str) -> NodeReport | None:
        """Returns the node's report, unless it is that of an earlier node of the same name."""
        report, node = self.reports.get(name), self.nodes.get(name)
        return None if report and node and report.node_uid not in ("", node.uid) else report

    def is_attended(self, node: str) -> bool:
        return self.attended is None or node in self.attended

    def expects_agent(self, node: Node) -> bool:
        daemon_set = self.daemon_set(self.agents) if self.agents else None
        return daemon_set is not None and daemon_set.may_run_on(node)

    def daemon_sets_for(self, node: Node) -> Iterator[tuple[Workload, DaemonSet]]:
        for key, daemon_set in self.daemon_sets.items():
            if daemon_set.may_run_on(node):
                yield Workload(*key.split("/", 1)), daemon_set

    def daemon_set(self, workload: Workload) -> DaemonSet | None:
        return self.daemon_sets.get(str(workload))

    def policy(self, workload: Workload, node: Node | None = None) -> Policy | Hold:
        """The policy to follow, or why there is none. What is not given is not checked."""
        return applying(*governing(workload, self.policies.values(), self.vpas.values()), node)

    def policy_on(self, workload: Workload, node: Node | None) -> Policy | Hold:
        """Returns the policy for births and grants, as a pin leaves it."""
        if not workload.is_daemon_set:
            return Hold(Reason.IN_PLACE_ONLY, "pods of other daemon controllers are only resized in place")
        policy = self.policy(workload, node)
        if (pin := self.directive(workload, node.name if node else None).pin) is None:
            return policy
        if isinstance(policy, Hold):
            policy = applying(HANDS_OFF_POLICY, governing(workload, self.policies.values(), self.vpas.values())[1])
        return policy if isinstance(policy, Hold) else bounded_to(policy, pin.sizes)

    def governing_policy(self, workload: Workload | None) -> Policy | None:
        """Returns the DaemonSet's policy, whether or not it is followed."""
        return workload and governing(workload, self.policies.values(), ())[0]

    def policy_to_disrupt(self, workload: Workload, node: str) -> Policy | Hold:
        """Under a pause that keeps rescues it depends on the pod, which a grant is checked against."""
        pause = self.directive(workload, node).pause
        return pause.hold if pause and not pause.keep_rescue else self.policy_on(workload, self.nodes.get(node))

    def rules(self, namespace: str) -> tuple[LimitRule, ...]:
        return rules_in(namespace, self.limit_ranges.values())

    def quota(self, pod: Pod) -> Size:
        """Returns what the pod may grow to, under every quota that may count it."""
        return left_for(pod, self._priority_class(pod), self.quotas.values())

    def sure_quota(self, pod: Pod) -> Size:
        """Returns what the pod has to be cut to, under the quotas that are sure to count it."""
        priority_class = self._priority_class(pod)
        return _tightest_of([each for each in self.quotas.values() if each.counts(pod, priority_class)])

    def _priority_class(self, pod: Pod) -> str:
        daemon_set = self.daemon_set(pod.workload) if pod.workload else None
        return pod.priority_class or (daemon_set.priority_class if daemon_set else "")


def find(entries: Iterable[Entry], workload: Workload | None) -> Entry | None:
    return next((entry for entry in entries if entry.workload == workload), None)


def without(entries: Iterable[Entry], workload: Workload) -> tuple[Entry, ...]:
    return tuple(entry for entry in entries if entry.workload != workload)


class DisruptionBudget(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod, and an empty one all."""
    min_available: int | str | None
    max_unavailable: int | str | None
    expected_pods: int

    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        return namespace == self.namespace and self.selector is not None and selects(self.selector, labels)
