"""What `daemonfit explain` tells of one node: its daemons, its room and its reserve."""

from typing import Any

from agent.insight.account import Reasoned
from agent.insight.changes import DaemonSetChanges
from agent.insight.harm import Harms
from agent.insight.overview import HARM_INPUTS, Document, ShownOrder, StrandedPod, harms_of, shown_orders, stranded_of
from agent.insight.snapshot import Part, Snapshot
from agent.model.errors import UserError
from agent.model.quantity import Amounts, excess, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import Sizes
from agent.sizing.split import reserve_status, without_reserve

NODE_INPUTS = HARM_INPUTS & ~Part.HISTORY | Part.WHOLE_REPORTS | Part.NODE_PODS | Part.CHANGES


class NodeDaemon(Reasoned, frozen=True, kw_only=True):
    """Each amount is the sum of the pod's running containers."""

    daemon_set: str
    pod: str
    message: str
    template: Amounts
    used: Amounts
    need: Amounts
    reserve: Amounts
    """The recommended request has this much above the need."""
    requests: Amounts
    limits: Amounts
    """A resource is left out unless every container has a limit."""


class NodeAccount(Document, frozen=True, kw_only=True):
    """None stands for what could not be seen, and `unchecked` says why."""

    node: str
    harm: Harms | None
    stranded: list[StrandedPod] | None
    orders: list[ShownOrder] | None
    allocatable: Amounts | None
    requested: Amounts | None
    """This is for all of its pods, as the scheduler counts them."""
    free: Amounts | None
    daemons: list[NodeDaemon]
    node_reserve: dict[str, Any] | None
    changes: list[DaemonSetChanges]
    unchecked: list[str]


def node_account(name: str, snapshot: Snapshot) -> NodeAccount:
    node = next((site.node for site in snapshot.nodes if site.node.name == name), None)
    report = next((each for each in snapshot.reports if each.name == name), None)
    if not (node or report or snapshot.gaps_in(Part.NODES)):
        raise UserError(f"there is no node named {name}; check the name and --context")
    unchecked = snapshot.unchecked
    if report is None and not snapshot.is_forbidden(Part.WHOLE_REPORTS):
        unchecked.append("no agent has reported from this node; run `daemonfit doctor`")
    allocatable = node.allocatable if node else report.spec.node.allocatable if report else None
    requested = None if snapshot.gaps_in(Part.NODE_PODS) else total(pod.reserved() for pod in snapshot.node_pods)
    daemons = sorted(map(_daemon, report.spec.daemons if report else ()), key=lambda each: each.daemon_set)
    return NodeAccount(
        node=name,
        harm=harms_of(snapshot) if report else None,
        stranded=stranded_of(snapshot),
        orders=None if snapshot.is_forbidden(Part.ORDERS) else shown_orders(snapshot),
        allocatable=allocatable,
        requested=requested,
        free=excess(allocatable, requested) if allocatable and requested else None,
        daemons=daemons,
        node_reserve=reserve_status(report.spec.node.reserve) if report else None,
        changes=snapshot.changes.latest_first(),
        unchecked=unchecked,
    )


def _daemon(entry: DaemonReport) -> NodeDaemon:
    applied = {} if entry.reason == Reason.NOT_RUNNING else entry.applied
    limits = total(size.limits for size in applied.values())
    return NodeDaemon(
        daemon_set=str(entry.workload),
        pod=entry.pod,
        reason=entry.reason,
        message=entry.message,
        template=_requests(entry.template),
        used=total(entry.used.values()),
        need=_requests(without_reserve(entry)),
        reserve=total(entry.reserve.values()),
        requests=_requests(applied),
        limits={
            r: limit for r, limit in limits.items() if limit and all(r in size.limits for size in applied.values())
        },
    )


def _requests(sizes: Sizes) -> Amounts:
    return total(size.requests for size in sizes.values())
