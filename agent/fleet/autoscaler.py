"""Keeps a node autoscaler's view of the daemons true.

An autoscaler plans new nodes from a sample: the pod of each DaemonSet on some existing node. `survey_samples` records
what it may have seen and marks Karpenter's sample, `find_skew` tells when that is not at the reference size, and
`affordable` keeps the first pod on a bought node within what the plan set aside for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from agent.fleet.samples import PURCHASE_SECONDS, Requests, SampleLog, least, pool_of, requests_in
from agent.fleet.state import Fleet, Member, find, tightest
from agent.model.node import INITIALIZED_LABEL, Node, NodeClaim
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, Policy
from agent.model.quantity import RESOURCES, STEP, Amounts, describe_quantity, excess, round_down, total
from agent.model.reason import Trait, reasons
from agent.model.report import DaemonReport, Sampled
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.decide.autoscaler import (
    NEW_NODE_SECONDS,
    NEWCOMER_SECONDS,
    held_requests,
    reference_requests,
    sample_bounds,
)
from agent.sizing.fit import within_policy
from agent.sizing.recommend import MIN_CHANGE

SAMPLE_AGE_SECONDS = 90
"""A claim's sample can be this old: Karpenter looks once a minute, and waits 15 s before it consolidates."""
NOTICE_SECONDS = 15
"""A survey may log a sample this long after Karpenter has seen it."""
SKEW_TOLERANCE = 0.1
SETTLING_SECONDS = 120
CLOCK_SLACK_SECONDS = 60


class SkewCause(StrEnum):
    GUARANTEED_POD = "GuaranteedPod"
    NO_ROOM = "NoRoom"
    COORDINATOR_OUTAGE = "CoordinatorOutage"
    REPLACEMENT = "Replacement"
    FIRST_POD = "FirstPod"
    NOT_HELD = "NotHeld"
    NEEDS_MORE = "NeedsMore"


_WHY = {
    SkewCause.GUARANTEED_POD: "a Guaranteed pod's requests follow its limits; make the template Burstable",
    SkewCause.NO_ROOM: "its node has no room for the reference; a newer sample ends that",
    SkewCause.COORDINATOR_OUTAGE: "it became the sample while no coordinator ran",
    SkewCause.REPLACEMENT: "a replacement starts at its node's size, and is then brought to the reference",
    SkewCause.FIRST_POD: "it started at what its node was bought with, and grows once that node's pods have landed",
    SkewCause.NOT_HELD: "it has not been brought to the reference; `daemonfit explain` on the pod says why",
    SkewCause.NEEDS_MORE: "its node needs more than every node should be bought for; raise the template, or split it",
}


class Skew(Struct, frozen=True, kw_only=True):
    cause: SkewCause
    node: str
    pod: str
    message: str
    sizes: Sizes
    reference: Sizes
    pod_uid: str = ""


class SampleSurvey(Struct, frozen=True, kw_only=True):
    """The pods that are samples at one moment. Every replica surveys, because each sizes first pods."""

    started_at: float
    """When this replica started."""
    taken_at: float
    held: dict[str, tuple[Sampled, ...]] = {}
    """By node."""
    skews: dict[Workload, Skew] = {}
    log: SampleLog = field(default_factory=SampleLog)
    last_born: dict[Workload, Pod] = {}


def under_autoscaler(policies: Iterable[Policy]) -> dict[Workload, Policy]:
    return {p.target: p for p in policies if p.target and p.fleet.autoscaler != Autoscaler.NONE}


def survey_samples(
    last: SampleSurvey, fleet: Fleet, watched: Mapping[Workload, Policy], newborns: Sequence[Pod], now: float
) -> SampleSurvey:
    """`newborns` are those since the last survey: a pod can be sampled long before an agent reports it."""
    born: defaultdict[Workload | None, list[Pod]] = defaultdict(list)
    for pod in newborns:
        born[pod.workload].append(pod)
    log = fleet.samples.only(watched)
    last_born = {workload: pod for workload, pod in last.last_born.items() if workload in watched}
    held: defaultdict[str, tuple[Sampled, ...]] = defaultdict(tuple)
    skews: dict[Workload, Skew] = {}
    starting = starting_claims(fleet, now)
    for workload, policy in sorted(watched.items()):
        if policy.fleet.autoscaler == Autoscaler.CLUSTER_AUTOSCALER:
            members = fleet.members(each for each in fleet.entries_of(workload) if each[1].requested)
            log = log.noting(workload, _by_group(members, born[workload], fleet), now)
            bounds = sample_bounds(policy, daemon_set.template) if (daemon_set := fleet.daemon_set(workload)) else {}
            sampled = sorted((each for each in members if _beyond(bounds, each.entry)), key=_node_name)
        else:
            members = fleet.members(_latest(fleet, workload, last.taken_at))
            sampled = _newest(members, now)
            passing = [member for member in members if last.taken_at <= member.entry.created_at <= now]
            if born[workload]:
                last_born[workload] = max(born[workload], key=lambda pod: pod.created_at)
            unreported = [*born[workload], *_if_still_newest(last_born.get(workload), sampled, fleet)]
            seen = _in_one_pool([*sampled, *passing], unreported, workload, policy, fleet, now)
            log = log.noting(workload, seen, now)
            for node, _, entry in (each for each in sampled if _is_to_be_held(each, policy, fleet, now)):
                held[node.name] += (_mark(entry, starting, fleet, now),)
        found = (find_skew(member, policy, last.started_at, now) for member in sampled)
        if isinstance(fleet.policy(workload), Policy) and (skew := next(filter(None, found), None)):
            skews[workload] = skew
    return replace(last, taken_at=now, held=dict(held), skews=skews, log=log, last_born=last_born)


def _mark(entry: DaemonReport, starting: Collection[NodeClaim], fleet: Fleet, now: float) -> Sampled:
    """Karpenter plans again for nodes that are still starting, and would buy another if the sample had risen."""
    mark = Sampled(namespace=entry.namespace, daemon_set=entry.daemon_set, pod_uid=entry.pod_uid)
    if not starting:
        return mark
    planned = _lowest(entry.workload, entry.template, "", _purchase(starting, now), fleet)
    return replace(mark, planned=planned, until=max(claim.created_at for claim in starting) + PURCHASE_SECONDS)


def _if_still_newest(pod: Pod | None, newest: list[Member], fleet: Fleet) -> list[Pod]:
    stands = pod and pod.node in fleet.nodes and all(member.entry.created_at < pod.created_at for member in newest)
    return [pod] if pod and stands else []


def _in_one_pool(
    members: list[Member], born: list[Pod], workload: Workload, policy: Policy, fleet: Fleet, now: float
) -> dict[str, list[Requests]]:
    pods: list[tuple[Node | None, Sizes]] = [(member.node, member.entry.requested) for member in members]
    pods += [(fleet.nodes.get(pod.node or ""), pod.spec_sizes) for pod in born]
    seen = [_as_logged(requests_in(sizes), node, workload, policy, fleet, now) for node, sizes in pods]
    return {"": seen} if seen else {}


def _as_logged(
    requests: Requests, node: Node | None, workload: Workload, policy: Policy, fleet: Fleet, now: float
) -> Requests:
    """Without NodeClaims no birth knows of slack to climb by, so a low that was only inherited must not be renewed."""
    daemon_set = fleet.daemon_set(workload)
    if fleet.claims or node is None or daemon_set is None or now - node.created_at >= NEW_NODE_SECONDS:
        return requests
    inherited = fleet.known_samples([workload]).set_aside(workload, "", node.created_at, daemon_set.template)
    logged = dict(requests)
    for name, goals in within_policy(reference_requests(policy, daemon_set.template), policy).items():
        if own := requests.get(name):
            logged[name] = own | {r: goal for r, goal in goals.items() if inherited[name][r] <= own.get(r, 0) < goal}
    return logged


def _latest(fleet: Fleet, workload: Workload, since: float) -> list[tuple[str, DaemonReport]]:
    """Returns the few entries that are worth a closer look: the newest, and all created after `since`."""
    entries, earliest = fleet.entries.get(workload, {}), 0.0
    for name, entry in entries.items():
        if earliest < entry.created_at <= since and entry.requested and name in fleet.nodes:
            earliest = entry.created_at
    return [(name, entry) for name, entry in entries.items() if entry.created_at >= earliest and entry.requested]


def _newest(members: list[Member], now: float) -> list[Member]:
    """Creation times are whole seconds, and Karpenter may take any of those that tie."""
    times = (member.entry.created_at for member in members)
    latest = max((time for time in times if time <= now + CLOCK_SLACK_SECONDS), default=None)
    return sorted((member for member in members if member.entry.created_at == latest), key=_node_name)


def _by_group(members: list[Member], born: list[Pod], fleet: Fleet) -> dict[str, list[Requests]]:
    """Cluster Autoscaler samples anew in each loop, from whichever node of a group comes first."""
    by_group: defaultdict[str, list[Requests]] = defaultdict(list)
    for member in members:
        by_group[member.node.group].append(requests_in(member.entry.requested))
    for pod in born:
        if node := fleet.nodes.get(pod.node or ""):
            by_group[node.group].append(requests_in(pod.spec_sizes))
    return by_group


def _is_to_be_held(member: Member, policy: Policy, fleet: Fleet, now: float) -> bool:
    """In a rollout a newer pod is about to come, and meanwhile the agent leaves this one's requests alone."""
    daemon_set = fleet.daemon_set(member.entry.workload)
    passing = daemon_set and daemon_set.rolling_out and now - member.entry.created_at < NEWCOMER_SECONDS / 2
    return not passing and not member.report.spec.dry_run and policy.covers(member.node)


def _node_name(member: Member) -> str:
    return member.node.name


def find_skew(sample: Member, policy: Policy, started_at: float, now: float) -> Skew | None:
    """Returns how and why a sample differs from the reference size, if it does."""
    node, _, entry = sample
    goals = within_policy(held_requests(policy, entry.template, node), policy)
    reference = {name: Size(size.requests | goals.get(name, {}), size.limits) for name, size in entry.requested.items()}
    gaps = (gap for gap in changes(entry.requested, reference) if _is_wide(gap) and not _is_needed(gap, entry))
    excess_need = _beyond(sample_bounds(policy, entry.template), entry)
    if (gap := excess_need or next(gaps, None)) is None:
        return None
    cause = SkewCause.NEEDS_MORE if excess_need else _cause(sample, gap, started_at, now)
    has, wanted = (describe_quantity(gap.resource, amount) for amount in (gap.before, gap.after))
    instead = f"where {wanted} is needed" if excess_need else f"instead of {wanted}"
    message = (
        f"{policy.fleet.autoscaler} may plan with {has} of {gap.resource} for {gap.container[:63]} {instead}, "
        f"from pod {entry.pod} on {node.name}: {_WHY[cause]}"
    )
    return Skew(
        cause=cause,
        node=sample.node.name,
        pod=entry.pod,
        message=message,
        sizes=entry.requested,
        reference=reference,
        pod_uid=entry.pod_uid,
    )


def _beyond(bounds: Requests, entry: DaemonReport) -> Change | None:
    """Returns the way from a sample's bound to a need that is above it."""
    for name in sorted(bounds.keys() & entry.recommended.keys()):
        for resource, most in bounds[name].items():
            if (need := entry.recommended[name].requests.get(resource, 0)) > most:
                has = entry.requested.get(name, Size()).requests.get(resource, 0)
                return Change(name, resource, "request", max(most, has), need)
    return None


def _is_wide(gap: Change) -> bool:
    return abs(gap.after - gap.before) > max(SKEW_TOLERANCE * gap.after, MIN_CHANGE[gap.resource])


def _is_needed(gap: Change, entry: DaemonReport) -> bool:
    """A sample that needs more than the reference follows its node."""
    need = entry.recommended.get(gap.container, Size()).requests.get(gap.resource, 0)
    return gap.after < min(gap.before, need)


def _cause(sample: Member, gap: Change, started_at: float, now: float) -> SkewCause:
    node, report, entry = sample
    mark = find(report.status.sampled, entry.workload)
    if all(0 < size.requests.get(r, 0) == size.limits.get(r) for size in entry.requested.values() for r in RESOURCES):
        return SkewCause.GUARANTEED_POD
    if entry.reason in reasons(Trait.LANDING) and now - node.created_at < NEW_NODE_SECONDS and gap.before < gap.after:
        return SkewCause.FIRST_POD
    if entry.reason in reasons(Trait.LACKS_ROOM) and gap.before < gap.after:
        return SkewCause.NO_ROOM
    if entry.created_at < started_at > now - SETTLING_SECONDS and (mark is None or mark.pod_uid != entry.pod_uid):
        return SkewCause.COORDINATOR_OUTAGE
    if now - entry.created_at < SETTLING_SECONDS:
        return SkewCause.FIRST_POD if entry.created_at - node.created_at < SETTLING_SECONDS else SkewCause.REPLACEMENT
    return SkewCause.NOT_HELD


class Purchase(Struct, frozen=True):
    """What Karpenter's NodeClaims tell about the purchase of a node."""

    since: float
    until: float
    """The plan rests on a sample from between these times."""
    slack: Amounts = {}
    """Room that the plan has no use for."""


def starting_claims(fleet: Fleet, now: float) -> list[NodeClaim]:
    """Returns the claims whose nodes are not yet open to the pods that they were bought for."""

    def is_starting(claim: NodeClaim) -> bool:
        node = fleet.nodes.get(claim.node)
        return node is None or INITIALIZED_LABEL not in node.labels

    return [
        claim for claim in fleet.claims.values() if claim.created_at >= now - PURCHASE_SECONDS and is_starting(claim)
    ]


def purchases_for(node: Node, fleet: Fleet, now: float) -> list[Purchase]:
    """Returns the node's purchase and those of all that are starting, since its first pod is the next sample."""
    starting = starting_claims(fleet, now)
    own = [claim for claim in fleet.claims.values() if _is_for(node, claim)]
    # A daemon's pod can be created before the node, or its claim, has a provider's ID.
    own = own or [claim for claim in starting if _may_be_for(node, claim)]
    if not own:
        return [Purchase(node.created_at - PURCHASE_SECONDS, node.created_at)]
    by_minute: defaultdict[float, list[NodeClaim]] = defaultdict(list)
    for claim in starting:
        if claim not in own:
            by_minute[claim.created_at // 60].append(claim)
    first = _purchase([replace(claim, allocatable=node.allocatable) for claim in own], node.created_at)
    return [first, *(_purchase(claims, now) for claims in by_minute.values())]


def _purchase(claims: Collection[NodeClaim], latest: float) -> Purchase:
    """Returns bounds that hold for each of the claims."""
    times = [claim.created_at for claim in claims]
    slack = tightest(excess(claim.allocatable if claim.requests else {}, claim.requests) for claim in claims)
    until = min(max(times) + NOTICE_SECONDS, latest)
    return Purchase(min(*times, until) - SAMPLE_AGE_SECONDS, until, slack)


def _is_for(node: Node, claim: NodeClaim) -> bool:
    is_recent = claim.created_at >= node.created_at - PURCHASE_SECONDS
    return is_recent and (claim.node == node.name or node.provider_id == claim.provider_id != "")


def _may_be_for(node: Node, claim: NodeClaim) -> bool:
    return not (claim.node or (node.provider_id and claim.provider_id)) and claim.created_at <= node.created_at


def affordable(workload: Workload, template: Sizes, policy: Policy, node: Node, fleet: Fleet, now: float) -> Requests:
    """Returns the most that a daemon can request on a bought node, if the pods that it was bought for are to fit.

    That is what the autoscaler set aside, and a share of the plan's slack, so that a low sample is not passed on.
    Every daemon makes up the same part of its gap to the reference, and so the slack is spent once.
    """
    claimed = fleet if policy.fleet.autoscaler == Autoscaler.KARPENTER else Fleet()
    return least(_within(each, workload, template, policy, node, fleet) for each in purchases_for(node, claimed, now))


def _within(
    purchase: Purchase, workload: Workload, template: Sizes, policy: Policy, node: Node, fleet: Fleet
) -> Requests:
    pool = pool_of(node, policy.fleet.autoscaler)
    lows = _lowest(workload, template, pool, purchase, fleet)
    own = _gaps(within_policy(held_requests(policy, template, node), policy), lows)
    if not any(purchase.slack.values()) or not any(total(own.values()).values()):
        return lows

    gaps, slack = total(own.values()), purchase.slack
    for other, daemon_set in fleet.daemon_sets_for(node):
        if other == workload:
            continue
        sizes, theirs = daemon_set.template, fleet.policy_on(other, node)
        seen = _lowest(other, sizes, pool, purchase, fleet)
        if isinstance(theirs, Policy) and theirs.mode.resizes:
            gaps = total([gaps, *_gaps(within_policy(held_requests(theirs, sizes, node), theirs), seen).values()])
        else:
            # It starts at its template's size, whatever was set aside.
            slack = excess(slack, total(_gaps(requests_in(sizes), seen).values()))
    return lows | {name: total([lows[name], _part(gap, slack, gaps)]) for name, gap in own.items()}


def _lowest(workload: Workload, template: Sizes, pool: str, purchase: Purchase, fleet: Fleet) -> Requests:
    return fleet.known_samples([workload]).lowest(workload, pool, purchase.since, purchase.until, template)


def _gaps(goals: Requests, lows: Requests) -> Requests:
    return {name: excess(goal, lows[name]) for name, goal in goals.items()}


def _part(gap: Amounts, slack: Amounts, gaps: Amounts) -> Amounts:
    return {r: own if slack[r] >= gaps[r] else round_down(own * slack[r] // gaps[r], STEP[r]) for r, own in gap.items()}
