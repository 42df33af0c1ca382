"""Which pods a node autoscaler samples. Every replica keeps track, because each of them sizes first pods."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from agent.fleet.autoscaler.skew import Skew, find_skew
from agent.fleet.birth.stages.request_bounds import within_policy
from agent.fleet.samples import Requests, SampleLog, pool_of, requests_in
from agent.fleet.state import Fleet, Member
from agent.model.node import INSTANCE_TYPE_LABEL, Node
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, Policy
from agent.model.report import DaemonReport, Sampled
from agent.model.size import Sizes
from agent.sizing.autoscaler.landing import NEW_NODE_SECONDS
from agent.sizing.autoscaler.reference import NEWCOMER_SECONDS, reference_requests

ZONE_LABEL = "topology.kubernetes.io/zone"
CANDIDATE_SECONDS = 60
"""Cluster Autoscaler passes over a node that has been Ready for less."""
CLOCK_SLACK_SECONDS = 60


class SampleSurvey(Struct, frozen=True, kw_only=True):
    started_at: float
    """Of this replica."""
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
    for workload, policy in sorted(watched.items()):
        if policy.fleet.autoscaler == Autoscaler.KARPENTER:
            members = fleet.members(_latest(fleet, workload, last.taken_at))
            sampled = _newest(members, now)
            passing = [member for member in members if last.taken_at <= member.entry.created_at <= now]
            if born[workload]:
                last_born[workload] = max(born[workload], key=lambda pod: pod.created_at)
            unreported = [*born[workload], *_if_still_newest(last_born.get(workload), sampled, fleet)]
            seen = _in_one_pool([*sampled, *passing], unreported, workload, policy, fleet, now)
        else:
            members = fleet.members(each for each in fleet.entries_of(workload) if each[1].requested)
            sampled = _first_of_each_group(members, now)
            seen = _by_pool(members, born[workload], fleet)
        log = log.noting(workload, seen, now)
        for node, _, entry in (each for each in sampled if _is_to_be_held(each, policy, fleet, now)):
            held[node.name] += (Sampled(namespace=entry.namespace, daemon_set=entry.daemon_set, pod_uid=entry.pod_uid),)
        found = (find_skew(member, policy, last.started_at, now) for member in sampled)
        if isinstance(fleet.policy(workload), Policy) and (skew := next(filter(None, found), None)):
            skews[workload] = skew
    return replace(last, taken_at=now, held=dict(held), skews=skews, log=log, last_born=last_born)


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
    """The few that are worth a closer look: the newest, and all that were created `since`."""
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


def _first_of_each_group(members: list[Member], now: float) -> list[Member]:
    """In the API's order, with the younger nodes that will come first once they are old enough."""
    sampled: list[Member] = []
    settled: set[tuple[str | None, ...]] = set()
    for member in sorted(members, key=_node_name):
        node = member.node
        pool = pool_of(node, Autoscaler.CLUSTER_AUTOSCALER) or node.labels.get(INSTANCE_TYPE_LABEL)
        group = (pool, node.labels.get(ZONE_LABEL))
        if group not in settled and node.ready and not node.cordoned:
            sampled.append(member)
            if now - node.created_at >= CANDIDATE_SECONDS:
                settled.add(group)
    return sampled


def _by_pool(members: list[Member], born: list[Pod], fleet: Fleet) -> dict[str, list[Requests]]:
    """Cluster Autoscaler lists nodes from an unordered cache, so any node of a group may come first."""
    by_pool: defaultdict[str, list[Requests]] = defaultdict(list)
    for member in members:
        by_pool[pool_of(member.node, Autoscaler.CLUSTER_AUTOSCALER)].append(requests_in(member.entry.requested))
    for pod in born:
        if node := fleet.nodes.get(pod.node or ""):
            by_pool[pool_of(node, Autoscaler.CLUSTER_AUTOSCALER)].append(requests_in(pod.spec_sizes))
    return by_pool


def _is_to_be_held(member: Member, policy: Policy, fleet: Fleet, now: float) -> bool:
    """In a rollout a newer pod is about to come, and meanwhile the agent leaves this one's requests alone."""
    daemon_set = fleet.daemon_set(member.entry.workload)
    rolling = daemon_set is not None and daemon_set.rolling_out and policy.fleet.autoscaler == Autoscaler.KARPENTER
    passing = rolling and now - member.entry.created_at < NEWCOMER_SECONDS / 2
    return not passing and not member.report.spec.dry_run and policy.covers(member.node)


def _node_name(member: Member) -> str:
    return member.node.name
