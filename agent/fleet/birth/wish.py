"""The size that is wanted for a new pod, by whom, and the room that goes with it."""

from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.samples import Requests
from agent.fleet.state import Fleet, find
from agent.model.node import Node
from agent.model.pod import WHOLE_POD, Container, Pod, QoS, Role
from agent.model.policy import Boost, Policy
from agent.model.quantity import RESOURCES, Amounts, Resource, total
from agent.model.report import DaemonReport, Disruption, Grant, NodeReport
from agent.model.size import Size, Sizes
from agent.sizing.advice.recommend import LIMIT_OVER_PEAK, MIN_REQUEST
from agent.sizing.constraints.bounds import DEFAULT_MAX_LIMIT_FACTOR

QUOTA_LAG_SECONDS = 60
"""How long past a grant's expiry a quota may still count the evicted pod."""


class Source(StrEnum):
    REPORT = "NodeReport"
    GRANT = "Grant"
    WITHDRAWAL = "Withdrawal"
    RULE = "Rule"
    AUTOSCALER = "Autoscaler"
    BEST_EFFORT = "BestEffort"
    BOOST = "StartupBoost"
    PIN = "Pin"


class Left(NamedTuple):
    """The most of a resource that a node can admit for a new pod."""

    assured: int
    at_best: int
    """If no other daemon is born at the same moment."""


class Wish(Struct, frozen=True):
    source: Source
    sizes: Sizes
    """They may come from a report, and are not trusted."""
    template: Sizes
    """As it was when the wish was made."""
    room: Amounts
    """The most that the whole pod may request if it is enlarged."""
    quota: Size = Size()
    """What ResourceQuotas leave it."""
    caps: Requests = {}
    """The most that each container may request, for this birth alone."""
    beside: DaemonReport | None = None
    """The old pod, if a surge keeps it running."""
    left: dict[Resource, Left] = {}
    """Of the resources that the last pod gave away."""
    start: dict[str, Amounts] = {}
    """The limits that this revision has been seen to start with."""
    in_use: dict[str, Amounts] = {}
    """Limits that the last pod had and needed. Whoever set them, the default ceiling is no lower."""
    limits_are_fitted: bool = False
    """The node has no memory for higher ones, so a request that asks for more yields to its limit."""
    boosts: dict[str, Boost] = {}
    boosts_requests: bool = True
    """False where an autoscaler would take a boosted request for the whole fleet's, or has planned without it."""


def replacement_wish(
    pod: Pod, policy: Policy, report: NodeReport, entry: DaemonReport, fleet: Fleet, now: float
) -> Wish:
    """The first source that has something to say decides. Without sizes, it wants the template's."""
    beside = entry if is_surging(pod, entry, fleet) else None
    room = entry.spare if beside else reported_room(entry)
    if outgoing := next(islice((e for e in report.spec.daemons if e.workload == entry.workload), 1, None), None):
        # The surge has stalled. It is the newer pod that leaves its room, and the older one that stays.
        room = reported_room(entry)
        beside = replace(outgoing, spare=room)
    wish = Wish(Source.REPORT, entry.birth, entry.template, room, fleet.quota(pod), beside=beside)
    if withdrawal := find(report.status.withdrawals, entry.workload):
        # Or else minAllowed would enlarge the pod to the size that got stuck.
        room = {resource: min(room.get(resource, 0), most) for resource, most in pod.requests(withdrawal.sizes).items()}
        return replace(wish, source=Source.WITHDRAWAL, sizes=withdrawal.sizes, room=room)
    grant = find(report.status.grants, entry.workload)
    if grant and grant.action == Disruption.EVICT and grant.completed_at is None and grant.pod_uid == entry.pod_uid:
        return _granted(wish, grant, pod, policy, entry, now)
    if not entry.birth and pod.qos() == QoS.BEST_EFFORT:
        return replace(
            wish,
            source=Source.BEST_EFFORT,
            sizes=dict.fromkeys(pod.spec_sizes, Size(MIN_REQUEST)),
            room=total([room, report.spec.node.free]),
            caps=dict.fromkeys(pod.spec_sizes, MIN_REQUEST),  # That room is not this daemon's alone.
        )
    return wish


def with_what_is_left(wish: Wish, pod: Pod, report: NodeReport, entry: DaemonReport) -> Wish:
    """In a surge the old pod goes on serving, so the new one can wait."""
    free = {} if wish.source == Source.WITHDRAWAL else report.spec.node.free
    left = {}
    for resource in () if wish.beside else given_away(pod, entry):
        own, shared = wish.room.get(resource, 0), free.get(resource, 0)
        left[resource] = Left(own + shared // len(report.spec.daemons), own + shared)
    return replace(wish, left=left)


def with_what_was_learned(wish: Wish, pod: Pod, policy: Policy, entry: DaemonReport | None, node: Node) -> Wish:
    """What the node has seen of this revision's start comes before what the fleet has."""
    start = policy.fleet.starts.limits if policy.fleet.starts.revision == pod.revision else {}
    if entry is None:
        return replace(wish, start=start)
    in_use: dict[str, Amounts] = {}
    for name, size in pod.spec_sizes.items():
        for resource, reported in entry.applied.get(name, Size()).limits.items():
            limit = min(reported, node.allocatable.get(resource, 0))
            ceiling = size.limits.get(resource, limit) * DEFAULT_MAX_LIMIT_FACTOR
            if min(limit, entry.used.get(name, {}).get(resource, limit) * LIMIT_OVER_PEAK) > ceiling:
                in_use.setdefault(name, {})[resource] = limit
    return replace(wish, start=(entry.revision == pod.revision and entry.start) or start, in_use=in_use)


def given_away(pod: Pod, entry: DaemonReport) -> list[Resource]:
    """Those of which the last pod ran with less than its template, so that others may have taken the difference."""
    ran, template = requests_with(pod, entry.applied), requests_with(pod, entry.template)
    return [resource for resource in RESOURCES if entry.applied and ran[resource] < template[resource]]


def requests_with(pod: Pod, sizes: Sizes) -> Amounts:
    """Of the pod's predecessor, whose containers may have had other names."""
    if WHOLE_POD in sizes:
        return replace(pod, pod_level=sizes[WHOLE_POD]).requests()
    names = {each.name for each in pod.containers}
    kept = (each for each in pod.containers if each.name in sizes or each.role == Role.INIT)
    gone = (Container(name, size) for name, size in sizes.items() if name not in names)
    return replace(pod, containers=(*kept, *gone), pod_level=None).requests(sizes)


def is_surging(pod: Pod, entry: DaemonReport, fleet: Fleet) -> bool:
    daemon_set = fleet.daemon_set(entry.workload)
    return daemon_set is not None and daemon_set.surges and pod.revision != entry.revision


def reported_room(entry: DaemonReport) -> Amounts:
    """What the node's agent keeps for a pod that takes the place of the current one."""
    return total([entry.held, entry.spare])


def _granted(wish: Wish, grant: Grant, pod: Pod, policy: Policy, entry: DaemonReport, now: float) -> Wish:
    room, quota, beside, needs = wish.room, wish.quota, wish.beside, pod.requests(grant.sizes)
    if grant.used_at is not None:
        room, beside = reported_room(entry), None  # The old pod was evicted, so it does not stay for a surge.
    # The grant was checked against the quota without the old pod, and against the pods that it may displace.
    if now < grant.expires_at + QUOTA_LAG_SECONDS:
        quota = Size(_raised(quota.requests, needs), _raised(quota.limits, pod.limits(grant.sizes)))
    if policy.allow_displacement:
        room = _raised(total([room]), needs)
    return Wish(Source.GRANT, grant.sizes, entry.template, room, quota, beside=beside)


def _raised(bounds: Amounts, to: Amounts) -> Amounts:
    return {resource: max(bound, to[resource]) for resource, bound in bounds.items()}
