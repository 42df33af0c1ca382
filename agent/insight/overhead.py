"""Each daemon's requests on a node, which need not exist: by its template, at birth, and settled."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from statistics import median, median_high
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth.pipeline import birth_of, fulfil
from agent.fleet.birth.site import Site
from agent.fleet.birth.sources import Newborn, wish_for
from agent.fleet.birth.stages import Birth
from agent.fleet.state import Fleet, find
from agent.insight.overview import Document
from agent.insight.snapshot import BIRTH_INPUTS, DAEMONS, OF_A_LIVE_NODE, Part, Snapshot
from agent.model.control import Control
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.node import DISRUPTION_TAINTS, INSTANCE_TYPE_LABEL, Node, Taint, TaintedNode
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, Policy, UpdateMode
from agent.model.quantity import RESOURCES, Amounts, total
from agent.model.rule import NodeShape
from agent.model.wording import count, cpu_and_memory, some
from agent.sizing.decide.autoscaler import NEW_NODE_SECONDS

MAJORITY_PERCENTAGE = 50


def why_idle(fleet: Fleet) -> str | None:
    """Says why no new node's pods are sized at present."""
    if fleet.only_dry_runs:
        return "Every agent runs with --dry-run"
    # An agent that is down still shows the state that it last followed.
    paused = sum(report.spec.control != Control.RUNNING for report in fleet.reports.values())
    return "The fleet is paused" if 2 * paused > len(fleet.reports) else None


def joined_by(node: Node, fleet: Fleet) -> Fleet:
    """The fleet with that node. A canary draws nodes by name, and this one has none yet, so it goes with most."""
    policies = {
        key: replace(policy, node_percentage=100 if policy.node_percentage >= MAJORITY_PERCENTAGE else 0)
        for key, policy in fleet.policies.items()
    }
    idle = why_idle(fleet) or (fleet.agents and not fleet.expects_agent(node))
    return replace(fleet, policies={} if idle else policies, nodes={node.name: node}, reports={})


def first_requests(pod: Pod, others: Sequence[Pod], node: Node, fleet: Fleet) -> Amounts:
    """Returns a pod's requests when only the daemons are there yet. `fleet` is `joined_by` the node."""
    # The pods of DaemonSets are born together, and so share the room.
    site = Site.imagine(node, [other for other in others if str(other.workload) not in fleet.daemon_sets])
    birth = birth_of(replace(pod, node=node.name), fleet, node.created_at, site)
    return pod.requests(birth.sizes if isinstance(birth, Birth) else None)


def settled_requests(pod: Pod, others: Sequence[Pod], node: Node, fleet: Fleet, pods: int) -> Amounts | None:
    """Returns a pod's requests once the node runs so many pods, or None where no rule says anything about it."""
    policy = fleet.policy(pod.workload, node) if pod.workload else None
    if pod.workload is None or not isinstance(policy, Policy) or policy.mode == UpdateMode.INITIAL:
        return None
    shape = NodeShape.of(node, pods, policy.group_label)
    rules = (policy.rule_for(name, resource) for name in pod.spec_sizes for resource in RESOURCES)
    if not any(rule and rule.predict(shape) for rule in rules):
        return None
    site = replace(Site.imagine(node, others), pods=pods - 1, present=frozenset(dict(fleet.daemon_sets_for(node))))
    # Not `birth_of`: the agent brings another controller's pods to the rule too.
    settled_at = node.created_at + NEW_NODE_SECONDS
    wish = wish_for(Newborn(pod=pod, node=node, policy=policy, fleet=fleet, now=settled_at, site=site))
    return pod.requests(fulfil(pod, wish, policy, fleet.rules(pod.namespace)).sizes if wish and wish.sizes else None)


def usual_pods(node: Node, fleet: Fleet) -> int:
    """Returns the number of pods that makes this node as full as the median one."""
    facts = [report.spec.node for report in fleet.reports.values() if report.spec.node.max_pods]
    share = median(min(each.running_pods / each.max_pods, 1) for each in facts) if facts else 0.5
    return round(share * node.max_pods)


def peer_requests(pod: Pod, peers: Collection[str], fleet: Fleet) -> Amounts | None:
    """The median of what this daemon runs at on those nodes."""
    entries = (find(report.spec.daemons, pod.workload) for name, report in fleet.reports.items() if name in peers)
    seen = [pod.requests(entry.applied) for entry in entries if entry and entry.applied]
    return {resource: median_high(each[resource] for each in seen) for resource in RESOURCES} if seen else None


NO_SUCH_NODE = "daemonfit-overhead.invalid"
DEFAULT_MAX_PODS = 110

_USUAL_LABELS = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
_PASSING_TAINTS = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "DeletionCandidate", *DISRUPTION_TAINTS),
    "karpenter.sh/unregistered",
    *(f"{kind}-taint.cluster-autoscaler.kubernetes.io/" for kind in ("startup", "status", "ignore")),
)
_DRIVER_TAINT = "/agent-not-ready"
"""Cilium and the AWS CSI drivers lift theirs once they run."""

LIVE_NODE_INPUTS = DAEMONS | Part.LIMIT_RANGES | Part.NODE_PODS
"""For a live node the dry run reaches the webhook itself."""
NEW_NODE_INPUTS = DAEMONS | BIRTH_INPUTS & ~OF_A_LIVE_NODE


class NewNode(NamedTuple):
    """What the caller has said of a node that does not exist. Each field is the flag of that name."""

    instance_type: str | None
    cpu: int | None
    memory: int | None
    max_pods: int | None
    pods: int | None
    label: list[tuple[str, str]]
    taint: list[Taint]


class Subject(Struct, frozen=True, kw_only=True):
    """The node that is asked about."""

    title: str
    site: TaintedNode
    live: bool = False
    peers: frozenset[str] = frozenset()
    """These are the nodes of its instance type, unless a flag makes it unlike them."""
    pods: int | None = None
    """The caller expects it to run so many."""


class Basis(StrEnum):
    DRY_RUN = "DryRun"
    DRY_RUN_AND_RULE = "DryRunAndRule"
    TEMPLATE = "Template"
    """The dry run was refused, so this has only LimitRanges' defaults."""
    TEMPLATE_AND_RULE = "TemplateAndRule"
    LIVE = "Live"
    PEERS = "Peers"
    RULE = "Rule"
    BIRTH = "Birth"


class Totals(Document, frozen=True):
    template: Amounts
    birth: Amounts
    settled: Amounts


class OverheadRow(Totals, frozen=True):
    namespace: str
    name: str
    birth_basis: Basis
    settled_basis: Basis


class Absence(Document, frozen=True):
    namespace: str
    name: str
    why: str


class Overhead(Document, frozen=True):
    subject: str
    allocatable: Amounts
    max_pods: int
    daemons: list[OverheadRow]
    total: Totals
    absent: list[Absence]
    notes: list[str]


class DryRun(NamedTuple):
    """A daemon's pod as the API server would admit it, or as it is expected to be if the dry run was refused."""

    daemon: DaemonSet
    pod: Pod
    refusal: str | None = None


def imagine(sites: list[TaintedNode], new: NewNode) -> Subject:
    """Makes up a new node. One of a known type gets the labels and lasting taints of that type's newest Ready node."""
    peers = [s for s in sites if s.node.labels.get(INSTANCE_TYPE_LABEL) == new.instance_type and s.node.allocatable]
    if not peers and not (new.cpu and new.memory):
        known = some({kind for site in sites if (kind := site.node.labels.get(INSTANCE_TYPE_LABEL))}) or "none"
        raise UserError(f"no node is of type {new.instance_type} (known: {known}); add --cpu and --memory")
    blank = TaintedNode(Node(name="", allocatable={}, labels=_USUAL_LABELS, max_pods=DEFAULT_MAX_PODS))
    model = max(peers, key=lambda site: (site.node.ready, site.node.created_at), default=blank)
    labels = model.node.labels | {"kubernetes.io/hostname": NO_SUCH_NODE}
    labels |= ({INSTANCE_TYPE_LABEL: new.instance_type} if new.instance_type else {}) | dict(new.label)
    taints = (*filter(_lasts, model.taints), *new.taint)
    node = Node(
        name=NO_SUCH_NODE,
        allocatable=model.node.allocatable | {r: amount for r in RESOURCES if (amount := getattr(new, r))},
        max_pods=new.max_pods or model.node.max_pods,
        labels=labels,
    )
    if new.pods and new.pods > node.max_pods:
        raise UserError(f"--pods {new.pods} is above the node's {node.max_pods} pod slots; raise --max-pods")
    title = f"a new {new.instance_type or 'node'}" + (f", like {model.node.name}" if peers else "")
    alike = () if new.cpu or new.memory or new.max_pods or new.pods else (site.node.name for site in peers)
    return Subject(title=title, site=TaintedNode(node, taints), peers=frozenset(alike), pods=new.pods)


def live_pods(snapshot: Snapshot) -> dict[Workload | None, Pod]:
    """Returns each daemon's newest pod on the node."""
    pods = sorted(snapshot.node_pods, key=lambda pod: (not pod.terminating, pod.created_at))
    return {pod.workload: pod for pod in pods}


def daemons_on(subject: Subject, snapshot: Snapshot) -> list[DaemonSet]:
    """A NoSchedule taint does not remove a pod that is already there."""
    live = live_pods(snapshot)
    return [each for each in snapshot.daemons if each.workload in live or not each.placement.why_not(subject.site)]


def overhead_of(subject: Subject, snapshot: Snapshot, dry_runs: list[DryRun]) -> Overhead:
    """`dry_runs` has one for each of `daemons_on` the subject."""
    node, fleet, live = subject.site.node, snapshot.fleet(), live_pods(snapshot)
    pods = max(subject.pods or usual_pods(node, fleet), len(dry_runs))
    rows = [
        _row(
            own, [each.pod for each in dry_runs if each is not own], live.get(own.daemon.workload), subject, fleet, pods
        )
        for own in dry_runs
    ]
    present = {each.daemon.workload for each in dry_runs}
    others = (each for each in snapshot.daemons if each.workload not in present)
    absent = [Absence(*each.workload, each.placement.why_not(subject.site) or "") for each in others]

    notes = [f"No dry run for {each.daemon.workload}: {each.refusal}" for each in dry_runs if each.refusal]
    notes += _caveats(rows, subject, fleet, pods)
    if rest := [
        pod for pod in snapshot.node_pods if pod.workload and pod.workload not in present and not pod.terminating
    ]:
        taken = cpu_and_memory(total(pod.requests(pod.sizes_in_force) for pod in rest))
        names = some(f"{pod.namespace}/{pod.name}" for pod in rest)
        notes.append(f"Not counted, for want of a template: {taken} of the daemon pods {names}")
    notes += [f"Left out: {gap}" for gap in snapshot.unchecked]
    totals = Totals(*(total(getattr(row, stage) for row in rows) for stage in Totals.__struct_fields__))
    return Overhead(subject.title, node.allocatable, node.max_pods, rows, totals, absent, notes)


def _lasts(taint: Taint) -> bool:
    return not (taint.key.startswith(_PASSING_TAINTS) or taint.key.endswith(_DRIVER_TAINT))


def _row(own: DryRun, others: list[Pod], live: Pod | None, subject: Subject, fleet: Fleet, pods: int) -> OverheadRow:
    daemon, pod, node = own.daemon, own.pod, subject.site.node
    birth, birth_basis = pod.requests(), Basis.TEMPLATE if own.refusal else Basis.DRY_RUN
    joined = joined_by(node, fleet)
    if (ruled := first_requests(pod, others, node, joined)) != birth:
        birth, birth_basis = ruled, Basis.TEMPLATE_AND_RULE if own.refusal else Basis.DRY_RUN_AND_RULE

    if live:
        settled, settled_basis = live.requests(live.sizes_in_force), Basis.LIVE
    elif usual := peer_requests(pod, subject.peers, fleet):
        settled, settled_basis = usual, Basis.PEERS
    elif forecast := settled_requests(pod, others, node, joined, pods):
        settled, settled_basis = forecast, Basis.RULE
    else:
        settled, settled_basis = birth, Basis.BIRTH
    return OverheadRow(daemon.pod.requests(), birth, settled, *daemon.workload, birth_basis, settled_basis)


def _caveats(rows: list[OverheadRow], subject: Subject, fleet: Fleet, pods: int) -> list[str]:
    bases = {basis for row in rows for basis in (row.birth_basis, row.settled_basis)}
    notes = []
    if bases & {Basis.DRY_RUN_AND_RULE, Basis.TEMPLATE_AND_RULE}:
        notes.append("The webhook cannot size for a node that does not exist, so the policy's rule is applied here")
    if not subject.live and any(policy.fleet.autoscaler != Autoscaler.NONE for policy in fleet.policies.values()):
        notes.append("Under a node autoscaler, a first pod gets no more than was set aside: here, its template's size")
    if fleet.policies and (why := why_idle(fleet)):
        notes.append(f"{why}, so no rule is applied")
    elif fleet.orders.all:
        notes.append("Births follow the pauses and pins that are in force; see `daemonfit status`")
    if canaries := [key for key, policy in fleet.policies.items() if 0 < policy.node_percentage < 100]:
        notes.append(f"A policy with a nodePercentage is applied here from {MAJORITY_PERCENTAGE}% up: {some(canaries)}")
    if Basis.RULE in bases:
        notes.append(f"Rules are settled at {count(pods, 'running pod')}; --pods changes that")
    if Basis.PEERS in bases:
        notes.append(f"For peers, the median of {count(len(subject.peers), 'node')} of this type is shown")
    return notes
