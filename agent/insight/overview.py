"""The fleet at a glance, as `daemonfit status` shows it. `explain` shows one DaemonSet's governance and orders too."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from agent.fleet.history.blame import may_have_lost_its_room
from agent.fleet.history.day import STALE_SECONDS, day_of
from agent.fleet.missing import STRANDED, Cause
from agent.insight.changes import DaemonSetChanges
from agent.insight.findings import Finding, Level
from agent.insight.harm import Harms, HarmTally, Missing
from agent.insight.need import ShortReserve, UnmetNeed
from agent.insight.snapshot import SIZERS, Lack, Part, RescueEvent, Snapshot
from agent.insight.stranded import STRANDED_INPUTS, describe_cause, may_miss_some, stranded_with_remedies
from agent.model.control import Pause, Pin
from agent.model.decision import Hold
from agent.model.pod import Workload
from agent.model.policy import applying, governing
from agent.model.quantity import DAY
from agent.model.reason import Kind, Reason, kind_of
from agent.model.target import is_targeted
from agent.model.wire import format_time, to_wire
from agent.model.wording import some

HARM_INPUTS = STRANDED_INPUTS | Part.HARM | Part.HISTORY
OVERVIEW_INPUTS = HARM_INPUTS | SIZERS | Part.NEED | Part.EVENTS

SIZED, LEFT_OUT = "Sized", "LeftOut"


class Document(Struct, frozen=True, rename="camel"):
    """A command prints this as JSON or YAML, or as a part of that."""


class Governance(Document, frozen=True, kw_only=True):
    daemon_set: str
    state: str
    """This is Sized, LeftOut, or the reason for which no policy is followed."""
    reason_kind: Kind | None = None
    message: str = ""
    policy: str | None = None
    update_mode: str | None = None
    cluster_policy: str | None = None
    shrink_stop: str | None = None


class ShownOrder(Document, frozen=True, kw_only=True):
    state: str
    """This is Paused, Restoring or Pinned."""
    daemon_set: str | None
    """This is namespace/name, and None stands for the whole fleet."""
    node: str | None
    keep_rescue: bool
    sizes: dict[str, dict[str, dict[str, str]]]
    reason: str
    by: str
    since: str | None
    until: str | None
    summary: str


class StrandedPod(Document, frozen=True, kw_only=True):
    """Where a quota refuses a DaemonSet's pods, one of these stands for all, and has no `pod`, `node` or `since`."""

    namespace: str
    pod: str | None
    node: str | None
    since: str | None
    daemon_set: str
    cause: Cause
    lacks: tuple[str, ...]
    quota: str | None
    node_count: int
    nodes: tuple[str, ...]
    message: str
    remedy: str


class LatestRescue(Document, frozen=True):
    time: str
    reason: str
    pod: str
    node: str


class KillsAndRescues(Document, frozen=True, kw_only=True):
    daemon_set: str
    kills: int
    rescues: int
    latest: LatestRescue | None


class Recent(Document, frozen=True, kw_only=True):
    since: str | None
    """This is None without a history that is kept up, so that only Events tell of the present."""
    daemon_sets: list[KillsAndRescues]
    undated_kills: int | None
    """These are all that the reports have ever counted."""


class Overview(Document, frozen=True, kw_only=True):
    """Each list has the worst first. None stands for what could not be seen, and `unchecked` says why."""

    home: str
    harm: Harms | None
    changes: list[DaemonSetChanges] | None
    health: list[Finding]
    coverage: list[Governance] | None
    orders: list[ShownOrder] | None
    stranded: list[StrandedPod] | None
    unmet_need: list[UnmetNeed] | None
    short_reserves: list[ShortReserve] | None
    recent: Recent | None
    unchecked: list[str]


def overview_of(snapshot: Snapshot, health: list[Finding]) -> Overview:
    if stranded := stranded_of(snapshot):
        message = f"pods of {some({each.daemon_set for each in stranded}, 3)} cannot start"
        nodes = tuple(sorted({node for each in stranded for node in each.nodes}))
        health = [*health, Finding(STRANDED, Level.PROBLEM, message, nodes=nodes)]
    return Overview(
        home=snapshot.home,
        harm=harms_of(snapshot),
        changes=snapshot.changes.latest_first() if snapshot.has_read(Part.CHANGES) else None,
        health=sorted(health, key=lambda each: each.level.rank),
        coverage=coverage_of(snapshot),
        orders=None if snapshot.is_forbidden(Part.ORDERS) else shown_orders(snapshot),
        stranded=stranded,
        unmet_need=_unmet_need(snapshot),
        short_reserves=_short_reserves(snapshot),
        recent=_recent(snapshot),
        unchecked=snapshot.unchecked,
    )


def harms_of(snapshot: Snapshot) -> Harms | None:
    """Returns the harms within the snapshot's scope, or None if the reports could not be read."""
    return harms_in(snapshot.harm, snapshot) if snapshot.has_read(Part.HARM) else None


def harms_in(tally: HarmTally, snapshot: Snapshot) -> Harms:
    scope, existing = snapshot.scope, {each.workload for each in snapshot.daemons}
    knows_all = snapshot.has_read(Part.DAEMON_SETS)

    def is_shown(workload: Workload) -> bool:
        was_deleted = knows_all and workload.is_daemon_set and workload not in existing
        is_in_scope = scope.namespace in (None, workload.namespace) and scope.workload in (None, workload)
        return is_in_scope and is_targeted(workload, scope.targets) and not was_deleted

    return tally.result(
        is_shown,
        daemon_sets=() if scope.node else [each for each in snapshot.daemons if each.workload.is_daemon_set],
        missing=_missing(snapshot),
        days=() if scope.node else snapshot.history,
        orders=snapshot.orders,
        flags=scope.daemonfit_flags,
    )


def _missing(snapshot: Snapshot) -> Iterator[Missing]:
    """In a surge that has stalled, the old pod still runs."""
    fleet, node = snapshot.fleet(), snapshot.scope.node
    for each, _ in stranded_with_remedies(snapshot):
        if each.cause != Cause.STALLED_SURGE and node in (None, *each.nodes):
            nodes = (node,) if node else each.nodes
            yield Missing(each.workload, len(nodes) or each.node_count, nodes, may_have_lost_its_room(each, fleet))


def coverage_of(snapshot: Snapshot) -> list[Governance] | None:
    if snapshot.gaps_in(Part.DAEMON_SETS) or snapshot.is_forbidden(Part.POLICIES):
        return None
    return [governance_of(each.workload, snapshot, each.managed_by) for each in snapshot.examined]


def governance_of(workload: Workload, snapshot: Snapshot, owner: str) -> Governance:
    """Says whether daemonfit sizes the DaemonSet, or why not. `owner` is the operator that writes it, if any."""
    policy, rival = governing(workload, snapshot.policies, snapshot.vpas, owner)
    hold = applying(policy, rival)
    state, message = (str(hold.reason), hold.message) if isinstance(hold, Hold) else (SIZED, "")
    if policy is None:
        if left_out := snapshot.left_out.get(str(workload)):
            state, message = LEFT_OUT, f"{left_out.message} ({left_out.reason})"
        return Governance(daemon_set=str(workload), state=state, reason_kind=kind_of(state), message=message)
    return Governance(
        daemon_set=str(workload),
        state=state,
        reason_kind=kind_of(state),
        message=message,
        policy=policy.name,
        update_mode=str(policy.mode),
        cluster_policy=policy.generated_by or None,
        shrink_stop=policy.fleet.shrink_stop.message if policy.fleet.shrink_stop else None,
    )


def shown_orders(snapshot: Snapshot) -> list[ShownOrder]:
    """Returns the orders that concern the snapshot's scope. The widest and longest come first."""
    scope = snapshot.scope

    def is_in_scope(order: Pause | Pin) -> bool:
        in_namespace = scope.namespace in (None, order.namespace)
        for_daemon_set = order.workload is None or (in_namespace and scope.workload in (None, order.workload))
        return for_daemon_set and (scope.node is None or order.node in ("", scope.node))

    orders = list(filter(is_in_scope, snapshot.orders.all))
    orders.sort(key=lambda each: (each.workload is not None, -(each.until or math.inf), each.workload or ()))
    return list(map(_shown, orders))


def recent_days(now: float) -> range:
    """Yesterday counts too, or a minute after midnight nothing would be recent."""
    return range(day_of(now) - 1, day_of(now) + 1)


def _shown(order: Pause | Pin) -> ShownOrder:
    return ShownOrder(
        state=str(order.state if isinstance(order, Pause) else Reason.PINNED),
        daemon_set=order.workload and str(order.workload),
        node=order.node or None,
        keep_rescue=isinstance(order, Pause) and order.keep_rescue,
        sizes=to_wire(order.sizes) if isinstance(order, Pin) else {},
        reason=order.reason,
        by=order.by,
        since=format_time(order.since) if order.since else None,
        until=None if order.until is None else format_time(order.until),
        summary=str(order),
    )


def stranded_of(snapshot: Snapshot) -> list[StrandedPod] | None:
    found = [
        StrandedPod(
            namespace=each.workload.namespace,
            pod=each.pod.name if each.pod else None,
            node=each.pod.node if each.pod else None,
            since=format_time(since) if each.pod and (since := each.pod.unschedulable_since) is not None else None,
            daemon_set=str(each.workload),
            cause=each.cause,
            lacks=each.lacks,
            quota=each.quota or None,
            node_count=each.node_count,
            nodes=each.nodes,
            message=describe_cause(each),
            remedy=remedy,
        )
        for each, remedy in stranded_with_remedies(snapshot)
        if snapshot.scope.node in (None, *each.nodes)
    ]
    found.sort(key=lambda each: (each.cause == Cause.STALLED_SURGE, each.since or ""))
    return None if not found and may_miss_some(snapshot) else found


def _unmet_need(snapshot: Snapshot) -> list[UnmetNeed] | None:
    if snapshot.gaps_in(Part.NEED):
        return None
    agents = {str(each.workload) for each in snapshot.daemons if each.is_agent}
    every = snapshot.need.worst_first()
    return [each for each in every if each.daemon_set not in agents or each.reason != Reason.NO_POLICY]


def _short_reserves(snapshot: Snapshot) -> list[ShortReserve] | None:
    return None if snapshot.gaps_in(Part.NEED) else sorted(snapshot.short_reserves, key=lambda each: -each.lack)


def _recent(snapshot: Snapshot) -> Recent | None:
    """Counts recent rescues and OOM kills.

    A report's counters have no dates. The history dates them to a UTC day, but needs the coordinator. Events have the
    second, but last an hour, and tell only of the resizes that a rescue or a kill led to.
    """
    days = snapshot.history
    if snapshot.gaps_in(Part.REPORTS, Lack.UNSERVED) or (snapshot.gaps_in(Part.EVENTS) and not days):
        return None
    is_kept_up = any(day.through > snapshot.now - STALE_SECONDS for day in days)
    return Recent(
        since=format_time(min(day.number for day in days) * DAY) if is_kept_up else None,
        daemon_sets=_kills_and_rescues(snapshot),
        undated_kills=None if snapshot.gaps_in(Part.NEED) else snapshot.kills,
    )


def _kills_and_rescues(snapshot: Snapshot) -> list[KillsAndRescues]:
    """Kills come before rescues, and of each those of the last hour first."""
    kills: Counter[Workload] = Counter()
    rescues: Counter[Workload] = Counter()
    for series in (series for day in snapshot.history for series in day.series):
        if snapshot.scope.namespace in (None, series.namespace):
            kills[series.workload] += series.kills
            rescues[series.workload] += series.rescues
    entries = (entry for report in snapshot.reports for entry in report.spec.daemons)
    owners = {(entry.namespace, entry.pod): entry.workload for entry in entries}
    seen: dict[Workload, list[RescueEvent]] = {}
    for event in sorted(each for each in snapshot.events if each.time >= recent_days(snapshot.now).start * DAY):
        # A pod that has gone is known only by its name, which its DaemonSet's begins.
        workload = owners.get((event.namespace, event.pod)) or Workload(event.namespace, event.pod.rpartition("-")[0])
        seen.setdefault(workload, []).append(event)
    found = []
    for workload in sorted({*+kills, *+rescues, *seen}):
        own = seen.get(workload, [])
        last = own[-1] if own else None
        found.append(
            KillsAndRescues(
                daemon_set=str(workload),
                # One kill can lead to several resizes.
                kills=max(kills[workload], len({each.pod for each in own if each.reason == Reason.OOM_KILLED})),
                rescues=max(rescues[workload], sum(each.reason == Reason.RESCUE for each in own)),
                latest=last and LatestRescue(format_time(last.time), last.reason, last.pod, last.node),
            )
        )
    return sorted(found, key=lambda each: (not each.kills, each.latest is None, -each.kills, -each.rescues))
