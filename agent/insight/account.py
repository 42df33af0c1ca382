"""What `daemonfit explain` tells of one pod, in the shape of the agent's `/status`. Quantities and times are text."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec.structs import force_setattr, replace

from agent.fleet.birth.pipeline import birth_of, needs_site
from agent.fleet.birth.site import Site
from agent.fleet.birth.sources import Source
from agent.fleet.birth.stages import Birth, Origin, Stage
from agent.fleet.birth.succession import successor_of
from agent.fleet.state import Fleet, find
from agent.insight.harm import Harms, HarmTally
from agent.insight.overview import Document, ShownOrder, harms_in, harms_of, shown_orders
from agent.insight.snapshot import BIRTH_INPUTS, NOTHING, Lack, Part, Snapshot
from agent.model.control import Control, Orders, Pause
from agent.model.decision import Hold
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.pod import Pod, Workload
from agent.model.policy import governing
from agent.model.quantity import Resource, format_quantity
from agent.model.reason import Kind, Reason, kind_of
from agent.model.report import DaemonReport, NodeReport
from agent.model.size import Sizes, changes
from agent.model.wire import to_wire
from agent.model.wording import some
from agent.sizing.split import Split, reserve_status, split_requests

RECENT_LINES = 5
_SURGE_NOTE = "a maxSurge rollout is under way, and a pod that starts beside this one may get less than the next pod"
_CUT_NOTE = "no size is asked for the next pod, so it gets its template's, cut to what its node and quota admit"

REQUEST_RULES = {
    "recent-peak": "the highest use of the last day, plus headroom",
    "lasting-use": "the use that lasts, without short bursts, plus headroom",
    "fleet-tail": "room for the spikes that other nodes have had, in proportion to its own usual peak",
    "daily-pattern": "the use at about this time a day ago, plus headroom",
    "weekly-pattern": "the use at about this time a week ago, plus headroom",
    "tight-node": "what its daily and weekly cycle will need, plus headroom, since freed room is likely to be taken",
    "node-rule": "the policy's rule for a node like this",
    "raised-template": "what its template was raised to, until this revision has warmed up",
    "raised-in-place": "what somebody else resized it to, for a warm-up",
    "undone": "what it had before a smaller size was followed by failures",
    "oom": "at least the size at which it was OOM-killed",
    "starved": "more than it got while it was starved of CPU",
    "waiting": "its template's, because it has had to wait for a core",
    "weight": "enough of its template's that its work is not slowed much when the cores fill up",
    "eviction-rank": "its whole working set, because the node is short of memory",
}
LIMIT_RULES = {
    "peak": "room above its peak",
    "request": "at least the request",
    "spike": "room above a spike that is over",
    "template": "back to the template's",
    "oom": "above the limit at which it was OOM-killed",
    "start": "what its start needs",
    "raised-in-place": REQUEST_RULES["raised-in-place"],
    "undone": REQUEST_RULES["undone"],
    "throttled": "above the limit at which it was throttled",
    "incident": "room for an incident that it has had, up to the template's",
}
UNKNOWN_RULE = "set by a rule that only a newer daemonfit knows"
"""The rules' and stages' own names are for JSON and the audit log. People get these words."""
_BY_SOURCE: dict[str, str] = {
    Source.REPORT: "is what the node's agent asks for",
    Source.GRANT: "is what the pod is being evicted for",
    Source.RULE: "is what the size rule gives a node like this",
    Source.AUTOSCALER: "is what the autoscaler has planned with",
    Source.BEST_EFFORT: "is a first one, since the template has none",
    Source.BOOST: "includes its startup boost",
    Source.PIN: "is pinned",
}
_BY_STAGE: dict[str, str] = {
    Stage.TEMPLATE: "is the template's",
    Stage.WISH: "is the template's",
    Stage.TEMPLATE_EDIT: "follows an edit of the template",
    Stage.CAPS: "is held to what was planned for a new node",
    Stage.BOUNDS: "is kept within its bounds",
    Stage.ROOM: "is held to the room that it has",
    Stage.ADMISSION: "is cut so that the pod can start",
    Stage.START: "is what its start needs",
    Stage.BOOST: _BY_SOURCE[Source.BOOST],
}

WireSize = dict[str, dict[str, str]] | None


class Reasoned(Document, frozen=True, kw_only=True):
    """Gives the kind beside a reason, so that a reader need not know every reason."""

    reason: str
    reason_kind: Kind | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "reason_kind", kind_of(self.reason))


class CapAccount(Reasoned, frozen=True):
    on: str
    wanted: str
    allowed: str


class Evidence(Document, frozen=True):
    observed_seconds: float | None = None
    seen: str | None = None
    peak: str | None = None
    rule: str | None = None
    limit_rule: str | None = None
    withheld: str | None = None
    withheld_kind: Kind | None = None
    caps: tuple[CapAccount, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "withheld_kind", kind_of(self.withheld or ""))


class ContainerAccount(Document, frozen=True):
    name: str
    template: WireSize = None
    recommended: WireSize = None
    need: dict[str, str] | None = None
    reserve: dict[str, str] | None = None
    freeable: dict[str, str] | None = None
    """`reservePercent: 0` would free this much. It is None if that is not known."""
    requested: WireSize = None
    applied: WireSize = None
    birth: WireSize = None
    usage: dict[str, Any] | None = None
    oom_kills: int | None = None
    evidence: dict[Resource, Evidence] = {}


class PolicyName(Document, frozen=True):
    name: str
    update_mode: str


class DecisionAccount(Reasoned, frozen=True, kw_only=True):
    message: str
    action: str | None = None


class Next(Document, frozen=True):
    what: str
    at: str | None = None


class DaemonAccount(Document, frozen=True):
    namespace: str
    daemon_set: str
    pod: str
    qos_class: str | None = None
    critical: bool | None = None
    policy: PolicyName | None = None
    decision: DecisionAccount | None = None
    next: Next | None = None
    template_fits: bool | None = None
    notes: tuple[str, ...] = ()
    containers: tuple[ContainerAccount, ...] = ()


class SetBy(Document, frozen=True):
    container: str
    resource: Resource
    kind: str
    stage: str
    reason: str = ""

    def describe(self) -> str:
        """Returns the predicate of a sentence about the value."""
        if self.stage == Stage.WISH and self.reason in _BY_SOURCE:
            return _BY_SOURCE[self.reason]
        has_a_reason = self.reason and self.stage not in (Stage.WISH, Stage.CAPS)
        return _BY_STAGE[self.stage] + (f" ({self.reason})" if has_a_reason else "")


class NextPod(Document, frozen=True, kw_only=True):
    """What the birth pipeline gives the pod's replacement."""

    sizes: dict[str, WireSize] | None = None
    """This is None if the pipeline's inputs could not be read."""
    set_by: tuple[SetBy, ...] = ()
    left_alone: DecisionAccount | None = None
    """This says why the template's sizes stand."""
    notes: tuple[str, ...] = ()


class Account(Document, frozen=True, kw_only=True):
    harm: Harms | None = None
    """This is to its DaemonSet on this node, and to the daemons there that its size may have hurt."""
    failed_shrink: bool = False
    """A smaller size was followed by harm, so nothing smaller is advised."""
    source: Literal["Agent", "NodeReport"]
    node: str
    control: str
    dry_run: bool
    warnings: tuple[str, ...] = ()
    daemon: DaemonAccount
    next_pod: NextPod | None = None
    recent: tuple[dict[str, Any], ...] = ()
    """These are the pod's latest audit lines."""
    orders: tuple[ShownOrder, ...] = ()
    """These pauses and pins concern it. There are none if the caller may not read them."""
    cluster_policy: str | None = None
    """Its policy was generated from this one."""
    node_reserve: dict[str, Any] | None = None


class NodeStatus(Document, frozen=True):
    reserve: dict[str, Any] | None = None


class AgentStatus(Document, frozen=True):
    daemons: tuple[DaemonAccount, ...]
    node: NodeStatus | None = None
    dry_run: bool = False
    control: str = "Running"
    problem: str | None = None
    recent: tuple[dict[str, Any], ...] = ()


def account_from_agent(pod: Pod, node: str, status: AgentStatus) -> Account | None:
    """Returns None if the agent does not tell of this pod."""
    this_pod = (pod.namespace, pod.name)
    daemon = next((each for each in status.daemons if (each.namespace, each.pod) == this_pod), None)
    if daemon is None:
        return None
    own = (line for line in status.recent if (line.get("namespace"), line.get("pod")) == this_pod)
    latest = sorted(own, key=lambda line: str(line.get("time")))[-RECENT_LINES:]
    return Account(
        source="Agent",
        node=node,
        control=status.control,
        dry_run=status.dry_run,
        warnings=(status.problem,) if status.problem else (),
        daemon=daemon,
        recent=tuple(line | {"reasonKind": kind_of(str(line.get("reason")))} for line in latest),
        node_reserve=status.node.reserve if status.node else None,
    )


def account_from_report(pod: Pod, report: NodeReport, snapshot: Snapshot, why: str) -> Account:
    """`why` says why the agent's own account cannot be had."""
    entry = find(sorted(report.spec.daemons, key=lambda each: each.pod_uid != pod.uid), pod.workload)
    if entry is None:
        raise UserError(
            f"{why}, and the NodeReport {report.name} does not list {pod.workload}; try again once the pod runs"
        )
    warnings = [f"This is from the NodeReport, which is briefer and may be minutes old: {why}"]
    if entry.pod_uid != pod.uid:
        waiting = "cannot be scheduled" if pod.unschedulable_since else "is not in it yet"
        warnings.append(f"{pod.name} {waiting}, so this is about the node's last pod of that daemon")
    policy, _ = governing(entry.workload, snapshot.policies, ())
    splits = split_requests(entry, pod, policy, rules_in(pod.namespace, snapshot.limit_ranges))
    daemon = _from_entry(entry, splits)
    # The LimitRanges are read only for a DaemonSet.
    if snapshot.gaps_in(Part.POLICIES | Part.LIMIT_RANGES) or not entry.workload.is_daemon_set:
        daemon = replace(daemon, containers=tuple(replace(each, freeable=None) for each in daemon.containers))
    tally = HarmTally(snapshot.now)
    tally.add_node(report.name, report.spec.daemons)
    return Account(
        harm=harms_in(tally, snapshot),
        failed_shrink=tally.has_failed_shrink(entry.workload),
        source="NodeReport",
        node=report.name,
        control=report.spec.control,
        dry_run=report.spec.dry_run,
        warnings=tuple(warnings),
        daemon=daemon,
        node_reserve=reserve_status(report.spec.node.reserve),
    )


def account_inputs(workload: Workload) -> Part:
    """Only a DaemonSet's pods are sized at birth."""
    birth = BIRTH_INPUTS | Part.BIRTH_WEBHOOK if workload.is_daemon_set else NOTHING
    return Part.AGENT_PODS | Part.ORDERS | Part.POLICIES | Part.HARM | Part.PAST_HARM | birth


def needs_node_pods(account: Account, pod: Pod, snapshot: Snapshot) -> bool:
    """Says whether the webhook would list the node's pods in order to size the next one."""
    fleet, daemon_set = _fleet(account, snapshot), snapshot.daemon
    if daemon_set is None or snapshot.birth_webhook_miss:
        return False
    return needs_site(successor_of(pod, daemon_set, fleet.rules(pod.namespace)), fleet, snapshot.now)


def complete_account(account: Account, pod: Pod, workload: Workload, snapshot: Snapshot) -> Account:
    """Adds what the node does not know: the orders, the policy's origin, and the next pod's size."""
    paused, daemon = account.control != Control.RUNNING, account.daemon
    if not workload.is_daemon_set or account.dry_run or (paused and daemon.template_fits is not False):
        # The agent has a size in mind, but the webhook leaves the next pod as it is.
        daemon = replace(daemon, containers=tuple(replace(each, birth=None) for each in daemon.containers))
    policy, _ = governing(workload, snapshot.policies, ())
    unread = (f"Pauses and pins were not read: {gap.error}" for gap in snapshot.gaps_in(Part.ORDERS, Lack.FAILED))
    return replace(
        account,
        harm=account.harm or harms_of(snapshot),
        failed_shrink=account.failed_shrink or snapshot.has_failed_shrink(workload),
        warnings=(*account.warnings, *unread),
        daemon=daemon,
        next_pod=_next_pod(account, pod, snapshot) if workload.is_daemon_set else None,
        orders=tuple(shown_orders(snapshot)),
        cluster_policy=(policy and policy.generated_by) or None,
    )


def _from_entry(entry: DaemonReport, splits: Mapping[str, Split]) -> DaemonAccount:
    containers = (
        ContainerAccount(
            name=name,
            template=to_wire(template),
            recommended=to_wire(entry.recommended.get(name)),
            requested=to_wire(entry.requested.get(name)),
            applied=to_wire(entry.applied.get(name)),
            birth=to_wire(entry.birth.get(name)),
            evidence={r: Evidence(seen=format_quantity(r, used)) for r, used in entry.used.get(name, {}).items()},
            **to_wire(splits.get(name, {})),
        )
        for name, template in entry.template.items()
    )
    return DaemonAccount(
        namespace=entry.namespace,
        daemon_set=entry.daemon_set,
        pod=entry.pod,
        decision=DecisionAccount(reason=entry.reason, message=entry.message),
        template_fits=entry.template_fits,
        containers=tuple(containers),
    )


def _fleet(account: Account, snapshot: Snapshot) -> Fleet:
    """A caller who may not read the orders has the agent's word for a pause of the fleet."""
    if account.control != Control.RUNNING and snapshot.is_forbidden(Part.ORDERS):
        snapshot = replace(snapshot, orders=Orders(pauses=(Pause(),)))
    return snapshot.fleet()


def _next_pod(account: Account, pod: Pod, snapshot: Snapshot) -> NextPod:
    fleet, daemon_set, node = _fleet(account, snapshot), snapshot.daemon, account.node
    # An add-on's list fails for as long as its conversion webhook is down, and then only earns a note.
    has_failed = snapshot.gaps_in(~Part.VPAS, Lack.FAILED) or snapshot.gaps_in(Part.POLICIES)
    if has_failed or daemon_set is None or node not in fleet.nodes or node not in fleet.reports:
        why = "; ".join(snapshot.unchecked) or "its DaemonSet, node or NodeReport was not found"
        return NextPod(notes=(f"the next pod's size is what the agent asks for, which the webhook may cut: {why}",))
    if miss := snapshot.birth_webhook_miss:
        hold = Hold(Reason.COORDINATOR_UNAVAILABLE, f"{miss}; see `daemonfit doctor`")
        return _account_of(hold, daemon_set.pod.spec_sizes, ())
    successor = successor_of(pod, daemon_set, fleet.rules(pod.namespace))
    site = Site.listed(fleet.nodes[node], snapshot.node_pods) if needs_site(successor, fleet, snapshot.now) else None
    notes = [f"the next pod's size leaves something out: {gap}" for gap in snapshot.unchecked]
    notes += [_SURGE_NOTE] if daemon_set.surges and daemon_set.rolling_out else []
    return _account_of(birth_of(successor, fleet, snapshot.now, site), successor.spec_sizes, tuple(notes))


def _account_of(birth: Birth | Hold, template: Sizes, notes: tuple[str, ...]) -> NextPod:
    if isinstance(birth, Hold):
        left_alone = DecisionAccount(reason=birth.reason, message=birth.message)
        return NextPod(sizes=to_wire(template), left_alone=left_alone, notes=notes)
    values = (each[:3] for each in changes({}, birth.sizes))
    origins: dict[tuple[str, Resource, str], Origin] = dict.fromkeys(values, Origin(Stage.TEMPLATE)) | birth.origins
    set_by = tuple(SetBy(name, resource, kind, *origin) for (name, resource, kind), origin in origins.items())
    if birth.source == Source.TEMPLATE:
        notes += (_CUT_NOTE,)
    if birth.unsized:
        notes += (f"the next pod fits only with less for {some(birth.unsized)} too",)
    return NextPod(sizes=to_wire(birth.sizes), set_by=set_by, notes=notes)
