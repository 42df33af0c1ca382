"""The size that the webhook gives a new DaemonSet pod."""

from enum import StrEnum

from msgspec import Struct

from agent.fleet.birth.bounded import birth_sizes
from agent.fleet.birth.first_pod import Site, first_sizes, is_bought, is_new
from agent.fleet.birth.recovery import was_unplaced
from agent.fleet.birth.request_bounds import capped
from agent.fleet.birth.surge import beside_old_pod
from agent.fleet.state import Fleet, find
from agent.model.decision import Hold
from agent.model.pod import Pod, QoS, Workload
from agent.model.policy import Policy
from agent.model.quantity import RESOURCES, Amounts, excess, total
from agent.model.report import DaemonReport, Disruption, NodeReport
from agent.model.size import Size, Sizes
from agent.sizing.recommend import MIN_REQUEST

QUOTA_LAG_SECONDS = 60
"""How long past a grant's expiry a quota may still count the evicted pod."""


class Source(StrEnum):
    REPORT = "NodeReport"
    GRANT = "Grant"
    WITHDRAWAL = "Withdrawal"
    RULE = "Rule"
    AUTOSCALER = "Autoscaler"
    BEST_EFFORT = "BestEffort"


class Birth(Struct, frozen=True):
    sizes: Sizes
    source: Source


def needs_site(pod: Pod, fleet: Fleet, now: float) -> bool:
    """Whether the pod may be sized for a node that has no report yet. An old node without one has no agent."""
    if pod.workload is None or pod.node is None or fleet.paused or fleet.report_of(pod.node):
        return False
    node = fleet.nodes.get(pod.node)
    only_dry_runs = bool(fleet.reports) and all(report.spec.dry_run for report in fleet.reports.values())
    governed = isinstance(fleet.policy_on(pod.workload, node), Policy)
    return governed and not only_dry_runs and (node is None or is_new(node, now))


def decide_birth(pod: Pod, fleet: Fleet, now: float, site: Site | None = None) -> Birth | None:
    """None leaves the pod as it is. `site` describes a node without a report."""
    report = fleet.report_of(pod.node or "")
    node = fleet.nodes.get(pod.node or "") or (site.node if site else None)
    if pod.workload is None or pod.pod_level or node is None or (report and report.spec.dry_run):
        return None
    policy = fleet.policy_on(pod.workload, node)
    if isinstance(policy, Hold):
        return None
    if report and (entry := find(report.spec.daemons, pod.workload)):
        if fleet.paused and _template_fits(pod, report, entry, fleet):
            return None
        birth = _replacement(pod, pod.workload, policy, report, entry, fleet, now)
    else:
        site = Site.reported(node, report) if report else site
        if site is None or fleet.paused or (report and find(report.status.withdrawals, pod.workload)):
            return None
        if was_unplaced(pod, fleet) or not (report or fleet.expects_agent(node)):
            return None
        birth = Birth(first_sizes(pod, pod.workload, policy, site, fleet, now), _first_source(pod, policy, site, now))
    return birth if birth and birth.sizes != pod.spec_sizes else None


def _is_surging(pod: Pod, entry: DaemonReport, fleet: Fleet) -> bool:
    daemon_set = fleet.daemon_set(entry.workload)
    return daemon_set is not None and daemon_set.surges and pod.revision != entry.revision


def _template_fits(pod: Pod, report: NodeReport, entry: DaemonReport, fleet: Fleet) -> bool:
    """The agent counts on the old pod's room, which a surge does not free."""
    if _is_surging(pod, entry, fleet):
        return not any(excess(pod.requests(), total([entry.spare, report.spec.node.free])).values())
    return entry.template_fits


def _first_source(pod: Pod, policy: Policy, site: Site, now: float) -> Source:
    if is_bought(site.node, policy, now):
        return Source.AUTOSCALER
    ruled = any(policy.rule_for(name, resource) for name in pod.spec_sizes for resource in RESOURCES)
    return Source.RULE if ruled else Source.BEST_EFFORT


def _replacement(
    pod: Pod, workload: Workload, policy: Policy, report: NodeReport, entry: DaemonReport, fleet: Fleet, now: float
) -> Birth | None:
    surging, quota = _is_surging(pod, entry, fleet), fleet.quota(pod)
    room = entry.spare if surging else reported_room(entry)
    grant = find(report.status.grants, workload)
    if withdrawal := find(report.status.withdrawals, workload):
        source, wanted = Source.WITHDRAWAL, withdrawal.sizes
        # Or else minAllowed would enlarge the pod to the size that got stuck.
        room = {resource: min(room.get(resource, 0), most) for resource, most in pod.requests(wanted).items()}
    elif grant and grant.action == Disruption.EVICT and grant.completed_at is None and grant.pod_uid == entry.pod_uid:
        source, wanted = Source.GRANT, grant.sizes
        if grant.used_at is not None:
            room, surging = reported_room(entry), False  # The old pod was evicted, so it does not stay for a surge.
        # The grant was checked against the quota without the old pod, and against the pods that it may displace.
        if now < grant.expires_at + QUOTA_LAG_SECONDS:
            quota = Size(_raised(quota.requests, pod.requests(wanted)), _raised(quota.limits, pod.limits(wanted)))
        if policy.allow_displacement:
            room = _raised(total([room]), pod.requests(wanted))
    else:
        source, wanted = Source.REPORT, entry.birth
        if not wanted and pod.qos() == QoS.BEST_EFFORT:
            source, wanted = Source.BEST_EFFORT, dict.fromkeys(pod.spec_sizes, Size(MIN_REQUEST))
            room = total([room, report.spec.node.free])
            policy = capped(policy, dict.fromkeys(wanted, MIN_REQUEST))  # That room is not this daemon's alone.
    if not wanted:
        return None
    rules = fleet.rules(pod.namespace)
    sizes = birth_sizes(pod, wanted, entry.template, policy, rules, room, quota)
    return Birth(beside_old_pod(pod, sizes, entry, policy, rules, quota) if surging else sizes, source)


def reported_room(entry: DaemonReport) -> Amounts:
    """What the node's agent keeps for a pod that takes the place of the current one."""
    return total([entry.held, entry.spare])


def _raised(bounds: Amounts, to: Amounts) -> Amounts:
    return {resource: max(bound, to[resource]) for resource, bound in bounds.items()}
