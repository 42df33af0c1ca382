"""What `daemonfit explain` tells of one DaemonSet: how its sizes are spread over nodes, and which nodes stand out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from agent.insight.account import Reasoned
from agent.insight.canary import Canary, judge_canary
from agent.insight.changes import DaemonSetChanges
from agent.insight.harm import Harms
from agent.insight.need import NEGLIGIBLE, lacking_reserve, severity, shortfall
from agent.insight.overview import (
    Document,
    Governance,
    ShownOrder,
    StrandedPod,
    governance_of,
    harms_of,
    shown_orders,
    stranded_of,
)
from agent.insight.priority import with_assumed_priority
from agent.insight.snapshot import DAEMONS, SIZERS, Lack, Part, Snapshot
from agent.insight.stranded import STRANDED_INPUTS
from agent.model.harm import Harm, count_harms
from agent.model.namespace import rules_in
from agent.model.pod import Workload, with_defaults
from agent.model.policy import governing
from agent.model.quantity import RESOURCES, Amounts, Resource, format_quantity, total
from agent.model.reason import OBSTACLES, Reason
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.sizing.split import split_requests, without_reserve

SPREAD_INPUTS = SIZERS | STRANDED_INPUTS & ~DAEMONS | Part.ENTRIES | Part.HARM | Part.CHANGES | Part.PAST_HARM
"""The DaemonSets have been read before, to find the one that is meant."""

OUTLYING_FACTOR = 2
"""A request stands out at so many times the median, or at that part of it."""
HURT, UNMET, LACKS_RESERVE, KILLED = "hurt", "unmet need", "lacks reserve", "OOM kills"

_Figure = tuple[str, Resource, str]
"""A figure names a container, a resource, and which of its amounts is meant."""
_REQUEST, _NEED, _RESERVE = "request", "need", "reserve"


class SizeSpread(Document, frozen=True, kw_only=True):
    container: str
    resource: Resource
    of: str
    """This is `used`, the `recommended` request or its `need` or `reserve`, or the applied `request` or `limit`."""
    template: str | None
    nodes: int
    min: str
    median: str
    p95: str
    max: str


class ReasonCount(Reasoned, frozen=True, kw_only=True):
    nodes: int
    node: str
    """This is the worst off of them, whose message follows."""
    message: str


class NodeStanding(Reasoned, frozen=True, kw_only=True):
    node: str
    pod: str
    outlier: bool
    why: tuple[str, ...]
    message: str
    applied: Sizes
    short: Amounts
    lacking_reserve: Amounts
    harms: dict[Harm, int]
    """These are of the last day."""
    kills: int
    """Kills and rescues are counted for as long as the node has had its agent."""
    rescues: int


class DaemonSetAccount(Document, frozen=True, kw_only=True):
    """None stands for what could not be seen, and `unchecked` says why."""

    namespace: str
    name: str
    harm: Harms | None
    """This includes the daemons that its size may have hurt."""
    stranded: list[StrandedPod] | None
    canary: Canary | None
    """This is also None if no pod is sized."""
    changes: list[DaemonSetChanges]
    failed_shrink: bool
    """A smaller size was followed by harm, so nothing smaller is advised."""
    desired_pods: int | None
    ready_pods: int | None
    governance: Governance | None
    orders: list[ShownOrder] | None
    nodes: list[NodeStanding]
    """Outliers come first."""
    spread: list[SizeSpread]
    freeable: Amounts | None
    """`reservePercent: 0` would free this much on all nodes together."""
    reasons: list[ReasonCount]
    nodes_without_report: list[str] | None
    """It should run there, but no agent tells of it."""
    unchecked: list[str]


def daemon_set_account(workload: Workload, snapshot: Snapshot) -> DaemonSetAccount:
    """The DaemonSet itself may be known only from the reports."""
    daemon, entries, unchecked, silent = snapshot.daemon, snapshot.entries, snapshot.unchecked, None
    if snapshot.gaps_in(Part.ENTRIES, Lack.UNSERVED):
        unchecked.append("daemonfit is not installed, so no node reports; run `daemonfit doctor`")
    elif daemon and not snapshot.is_forbidden(Part.NODES | Part.ENTRIES):
        expected = {site.node.name for site in snapshot.nodes if daemon.placement.why_not(site) is None}
        silent = sorted(expected - entries.keys())
    governance = governance_of(workload, snapshot, daemon.managed_by if daemon else "")
    amounts = _amounts(entries)
    ranked = _standings(entries, amounts, snapshot.harm.since)
    harms = harms_of(snapshot)
    hurt = harms.daemon_sets if harms else []
    canary = judge_canary(
        workload,
        entries,
        snapshot.history,
        snapshot.now,
        has_stopped=bool(governance.shrink_stop),
        is_suspect=any(each.suspected for each in hurt),
    )
    return DaemonSetAccount(
        namespace=workload.namespace,
        name=workload.name,
        harm=harms,
        stranded=stranded_of(snapshot),
        canary=canary,
        changes=snapshot.changes.latest_first(),
        failed_shrink=snapshot.has_failed_shrink(workload),
        desired_pods=daemon.desired if daemon and daemon.has_status else None,
        ready_pods=daemon.ready if daemon and daemon.has_status else None,
        governance=None if snapshot.is_forbidden(Part.POLICIES) else governance,
        orders=None if snapshot.is_forbidden(Part.ORDERS) else shown_orders(snapshot),
        nodes=ranked,
        spread=_spreads(entries, amounts),
        freeable=_freeable(workload, snapshot),
        reasons=_reason_counts(ranked),
        nodes_without_report=silent,
        unchecked=unchecked,
    )


def _freeable(workload: Workload, snapshot: Snapshot) -> Amounts | None:
    if snapshot.daemon is None or snapshot.gaps_in(Part.POLICIES | Part.ENTRIES | Part.LIMIT_RANGES):
        return None
    rules = rules_in(workload.namespace, snapshot.limit_ranges)
    pod = with_defaults(with_assumed_priority(snapshot.daemon).pod, rules)
    policy, _ = governing(workload, snapshot.policies, ())
    splits = (split_requests(entry, pod, policy, rules) for entry in snapshot.entries.values() if entry.reserve)
    freeable = total(each.freeable for by_container in splits for each in by_container.values())
    return {resource: amount for resource, amount in freeable.items() if amount}


def _spreads(entries: Mapping[str, DaemonReport], figures: Mapping[_Figure, list[int]]) -> list[SizeSpread]:
    template = max(entries.values(), key=lambda each: each.created_at).template if entries else {}

    def spread(container: str, resource: Resource, of: str, amounts: list[int]) -> SizeSpread:
        size = template.get(container, Size())
        stated = {_REQUEST: size.requests, "limit": size.limits}.get(of, {}).get(resource)
        least, median, high, most = (format_quantity(resource, _at(amounts, share)) for share in (0, 0.5, 0.95, 1))
        return SizeSpread(
            container=container,
            resource=resource,
            of=of,
            template=None if stated is None else format_quantity(resource, stated),
            nodes=len(amounts),
            min=least,
            median=median,
            p95=high,
            max=most,
        )

    def is_worth_a_row(container: str, resource: Resource, of: str) -> bool:
        return of not in (_NEED, _RESERVE) or any(figures[container, resource, _RESERVE])

    ordered = sorted(figures.items(), key=_in_reading_order)
    return [spread(*figure, amounts) for figure, amounts in ordered if is_worth_a_row(*figure)]


def _standings(
    entries: Mapping[str, DaemonReport], figures: Mapping[_Figure, list[int]], since: float
) -> list[NodeStanding]:
    """Puts outliers first: those hurt, those held back, those short of something, and then by size."""
    medians = {figure[:2]: _at(each, 0.5) for figure, each in figures.items() if figure[2] == _REQUEST}
    ranked = []
    for node, entry in sorted(entries.items()):
        short, lacking, (factor, how) = shortfall(entry), lacking_reserve(entry), _furthest(entry, medians)
        harms = dict(count_harms(entry.harms, since)) if entry.harms else {}
        signs = {
            HURT: harms,
            "held back": entry.reason in OBSTACLES,
            UNMET: short,
            LACKS_RESERVE: lacking,
            KILLED: entry.kills and not harms,
            "no room for the template": not entry.template_fits,
            how: factor >= OUTLYING_FACTOR,
        }
        why = tuple(sign for sign, shows in signs.items() if shows)
        standing = NodeStanding(
            node=node,
            pod=entry.pod,
            outlier=bool(why),
            why=why,
            reason=entry.reason,
            message=entry.message,
            applied=entry.applied,
            short=short,
            lacking_reserve=lacking,
            harms=harms,
            kills=entry.kills,
            rescues=entry.rescues,
        )
        ranked.append(((bool(harms), *severity(entry.reason, short), entry.kills, bool(why), factor), standing))
    return [standing for _, standing in sorted(ranked, key=lambda each: each[0], reverse=True)]


def _reason_counts(ranked: list[NodeStanding]) -> list[ReasonCount]:
    """Puts obstacles first. Each has the message of its worst node."""
    counts, worst = Counter(each.reason for each in ranked), {each.reason: each for each in reversed(ranked)}
    return [
        ReasonCount(reason=reason, nodes=counts[reason], node=worst[reason].node, message=worst[reason].message)
        for reason in sorted(counts, key=lambda reason: (reason not in OBSTACLES, -counts[reason], reason))
    ]


def _figures(entry: DaemonReport) -> Iterator[tuple[_Figure, int]]:
    """Yields nothing for an entry that has outlived its pod."""
    needs = without_reserve(entry)
    for name, size in entry.applied.items() if entry.reason != Reason.NOT_RUNNING else ():
        recommended = entry.recommended.get(name, Size()).requests
        kinds = {"used": entry.used.get(name, {}), "recommended": recommended, _REQUEST: size.requests}
        need = needs.get(name, Size()).requests
        reserve = {resource: amount - need[resource] for resource, amount in recommended.items()}
        for of, amounts in (kinds | {"limit": size.limits, _NEED: need, _RESERVE: reserve}).items():
            yield from (((name, resource, of), amount) for resource, amount in amounts.items())


def _amounts(entries: Mapping[str, DaemonReport]) -> dict[_Figure, list[int]]:
    found: defaultdict[_Figure, list[int]] = defaultdict(list)
    for entry in entries.values():
        for figure, amount in _figures(entry):
            found[figure].append(amount)
    return {figure: sorted(amounts) for figure, amounts in found.items()}


def _in_reading_order(item: tuple[_Figure, list[int]]) -> tuple[str, int, int]:
    container, resource, of = item[0]
    return container, RESOURCES.index(resource), ("used", _NEED, _RESERVE, "recommended", _REQUEST, "limit").index(of)


def _at(ascending: list[int], share: float) -> int:
    return ascending[max(math.ceil(share * len(ascending)) - 1, 0)]


def _furthest(entry: DaemonReport, medians: Mapping[tuple[str, Resource], int]) -> tuple[float, str]:
    """Returns the factor between a request and its median, and words for it. 1m beside 3m is no difference."""
    furthest = 1.0, ""
    for (name, resource, of), amount in _figures(entry):
        median = medians[name, resource] if of == _REQUEST else 0
        if median and amount and abs(amount - median) >= NEGLIGIBLE[resource]:
            subject = f"{name} {resource}" if len(entry.applied) > 1 else resource
            factor = max(amount / median, median / amount)
            furthest = max(
                furthest, (factor, f"{subject} {round(amount / median, 1 if amount > median else 2):g}x the median")
            )
    return furthest
