"""Which pods a node autoscaler samples. Every replica keeps track, because each of them sizes first pods."""

from collections import defaultdict, deque
from collections.abc import Sequence

from agent.fleet.autoscaler.sample_log import PURCHASE_SECONDS, Requests, pool_of, requests_in
from agent.fleet.autoscaler.skew import Skew, find_skew
from agent.fleet.state import Fleet, Member
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, Policy
from agent.model.report import DaemonReport, Sampled
from agent.sizing.reference import NEWCOMER_SECONDS

ZONE_LABEL = "topology.kubernetes.io/zone"
CANDIDATE_SECONDS = 60
"""Cluster Autoscaler passes over a node that has been Ready for less."""
CLOCK_SLACK_SECONDS = 60


class Sampling:
    def __init__(self, started_at: float) -> None:
        self.held: dict[str, tuple[Sampled, ...]] | None = None
        """By node. None until the first survey."""
        self.skews: dict[Workload, Skew] = {}
        self._started_at = started_at
        self._surveyed_at = started_at - PURCHASE_SECONDS
        self._newborns: deque[Pod] = deque()
        self._last_born: dict[Workload, Pod] = {}

    def note_birth(self, pod: Pod) -> None:
        """A pod can be sampled long before an agent reports it."""
        self._newborns.append(pod)

    def survey(self, fleet: Fleet, policies: Sequence[Policy], now: float) -> None:
        """Brings `held`, `skews` and the fleet's log up to date. It may run beside the event loop."""
        born: defaultdict[Workload | None, list[Pod]] = defaultdict(list)
        while self._newborns:
            pod = self._newborns.popleft()
            born[pod.workload].append(pod)
        watched = {p.target: p for p in policies if p.target and p.fleet.autoscaler != Autoscaler.NONE}
        held: defaultdict[str, tuple[Sampled, ...]] = defaultdict(tuple)
        skews: dict[Workload, Skew] = {}
        for workload, policy in sorted(watched.items()):
            if policy.fleet.autoscaler == Autoscaler.KARPENTER:
                members = fleet.members(_latest(fleet, workload, self._surveyed_at))
                sampled = _newest(members, now)
                self._log_newest(fleet, workload, members, sampled, born[workload], now)
            else:
                members = fleet.members(each for each in fleet.entries_of(workload) if each[1].requested)
                sampled = _first_of_each_group(members, now)
                _log_every_node(fleet, workload, members, born[workload], now)
            for node, _, entry in (each for each in sampled if _is_to_be_held(each, policy, fleet, now)):
                mark = Sampled(namespace=entry.namespace, daemon_set=entry.daemon_set, pod_uid=entry.pod_uid)
                held[node.name] += (mark,)
            found = (find_skew(member, policy, self._started_at, now) for member in sampled)
            if isinstance(fleet.policy(workload), Policy) and (skew := next(filter(None, found), None)):
                skews[workload] = skew
        fleet.samples.keep_only(watched)
        self._last_born = {workload: pod for workload, pod in self._last_born.items() if workload in watched}
        self.held, self.skews, self._surveyed_at = dict(held), skews, now

    def _log_newest(
        self, fleet: Fleet, workload: Workload, members: list[Member], newest: list[Member], born: list[Pod], now: float
    ) -> None:
        passing = [member for member in members if self._surveyed_at <= member.entry.created_at <= now]
        seen = [requests_in(member.entry.requested) for member in (*newest, *passing)]
        if born:
            self._last_born[workload] = max(born, key=lambda pod: pod.created_at)
        last = self._last_born.get(workload)
        if last and last.node in fleet.nodes and all(member.entry.created_at < last.created_at for member in newest):
            born = [*born, last]
        if seen := seen + [requests_in(pod.spec_sizes) for pod in born]:
            fleet.samples.note(workload, {"": seen}, now)


def _latest(fleet: Fleet, workload: Workload, since: float) -> list[tuple[str, DaemonReport]]:
    """The few that are worth a closer look: the newest, and all that were created `since`."""
    entries, earliest = fleet.entries.get(workload, {}).copy(), 0.0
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


def _log_every_node(fleet: Fleet, workload: Workload, members: list[Member], born: list[Pod], now: float) -> None:
    """Cluster Autoscaler lists nodes from an unordered cache, so any node of a group may come first."""
    by_pool: defaultdict[str, list[Requests]] = defaultdict(list)
    for member in members:
        by_pool[pool_of(member.node, Autoscaler.CLUSTER_AUTOSCALER)].append(requests_in(member.entry.requested))
    for pod in born:
        if node := fleet.nodes.get(pod.node or ""):
            by_pool[pool_of(node, Autoscaler.CLUSTER_AUTOSCALER)].append(requests_in(pod.spec_sizes))
    fleet.samples.note(workload, by_pool, now)


def _is_to_be_held(member: Member, policy: Policy, fleet: Fleet, now: float) -> bool:
    """In a rollout a newer pod is about to come, and meanwhile the agent leaves this one's requests alone."""
    daemon_set = fleet.daemon_set(member.entry.workload)
    rolling = daemon_set is not None and daemon_set.rolling_out and policy.fleet.autoscaler == Autoscaler.KARPENTER
    passing = rolling and now - member.entry.created_at < NEWCOMER_SECONDS / 2
    return not passing and not member.report.spec.dry_run and policy.covers(member.node)


def _node_name(member: Member) -> str:
    return member.node.name
