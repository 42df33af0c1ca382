"""Whether an agent may evict a pod or restart its container, and the budget for that.

A request must pass `screen` and `verify`; nothing in the agent's report is taken on trust. Its grant then holds a slot
of the DaemonSet's budget until `advance` finds the disruption over, and the eviction webhook admits only what a grant
covers. `gives_way` is about the coordinator's own disruption budget.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth.admission import taken_first
from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.sources import Source, Wish, with_what_was_learned
from agent.fleet.birth.stages import Birth, Stage
from agent.fleet.birth.succession import reported_room, successor_of, with_only
from agent.fleet.state import DRY_RUN, Fleet, find
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.node import Node, Taint, TaintedNode
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import DAY, RESOURCES, Amounts, describe_quantity, excess, fits, total
from agent.model.reason import Reason
from agent.model.report import DaemonReport, Disruption, DisruptionRequest, Grant, NodeReport
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.decide.eviction import BIRTH_REWRITTEN, disruption_blocker, is_a_gain
from agent.sizing.progress import status_agrees
from agent.sizing.room import displaceable_by, free_room

GRANT_SECONDS = 60
EXPIRY_MARGIN_SECONDS = 15
"""An eviction that was admitted at the last moment, by a replica with a slower clock, has shown by then."""
ABANDONED_SECONDS = 120
"""A DaemonSet that wants a pod on the node has made one by then, or counts it as missing."""
DRAIN_PATIENCE_SECONDS = 30
DRAIN_OPEN_SECONDS = 30
DRAIN_PERIOD_SECONDS = 300
"""A node can stay cordoned with no drain under way, so the webhooks are given up only now and then."""


class Ask(Struct, frozen=True):
    """An agent's request for a grant, with the report and the entry that carry it."""

    report: NodeReport
    entry: DaemonReport
    request: DisruptionRequest

    def is_answered_by(self, grant: Grant | None) -> bool:
        asked = (self.entry.pod_uid, self.request.action, self.request.sizes)
        return grant is not None and (grant.pod_uid, grant.action, grant.sizes) == asked

    def grant(self, now: float) -> Grant:
        return Grant(
            namespace=self.entry.namespace,
            daemon_set=self.entry.daemon_set,
            pod=self.entry.pod,
            pod_uid=self.entry.pod_uid,
            action=self.request.action,
            sizes=self.request.sizes,
            granted_at=now,
            expires_at=now + GRANT_SECONDS,
        )


class Inspection(Struct, frozen=True):
    """What the API server says at this moment."""

    node: Node
    pods: tuple[Pod, ...]
    webhooks_work: bool
    taints: tuple[Taint, ...] = ()


def asks_in(report: NodeReport) -> list[Ask]:
    """Returns one ask for each DaemonSet: of several entries, the first counts, as it does at a birth."""
    daemons = report.spec.daemons
    return [Ask(report, e, e.request) for e in daemons if e.request and find(daemons, e.workload) is e]


def slots(policy: Policy, daemon_set: DaemonSet) -> int:
    if isinstance(policy.max_unavailable, int):
        return policy.max_unavailable
    return math.ceil(daemon_set.desired * int(policy.max_unavailable.removesuffix("%")) / 100)


def screen(ask: Ask, fleet: Fleet, holders: Collection[str], now: float) -> Hold | None:
    """Checks what costs no request, so that a long queue is cheap. `holders` are the nodes with a slot."""
    workload = ask.entry.workload
    policy, daemon_set = fleet.policy_to_disrupt(workload, ask.report.name), fleet.daemon_set(workload)
    if isinstance(policy, Hold):
        return policy
    if daemon_set is None:
        return Hold(Reason.NOT_RUNNING, "the DaemonSet is gone, so nothing would replace the pod")
    if ask.report.spec.dry_run:
        return DRY_RUN
    earlier = find(ask.report.status.grants, workload)
    if earlier and earlier.used_at is not None and now - earlier.used_at < DAY:
        return Hold(Reason.EVICTED_RECENTLY, "this daemon has had its one restart of the day on this node")
    if len(holders) - (ask.report.name in holders) >= (budget := slots(policy, daemon_set)):
        # Naming the holders would rewrite every waiting node's report each time that a slot changes hands.
        waiting = "each slot waits for a replacement to be Ready; see status.grants in the NodeReports"
        return Hold(Reason.BUDGET_IN_USE, f"maxUnavailable is {budget}" + (f", and {waiting}" if budget else ""))
    return None


def verify(ask: Ask, fleet: Fleet, inspection: Inspection) -> Hold | None:
    """Checks the other conditions, for an ask that has passed `screen`."""
    entry, request, node = ask.entry, ask.request, inspection.node
    claimed = (entry.pod_uid, entry.pod, entry.workload)
    living = (pod for pod in inspection.pods if not (pod.terminating or pod.finished))
    pod = next((pod for pod in living if (pod.uid, pod.name, pod.workload) == claimed), None)
    policy, daemon_set = fleet.policy_on(entry.workload, node), fleet.daemon_sets[str(entry.workload)]
    if isinstance(policy, Hold):
        return policy
    if pod is None:
        return Hold(Reason.NOT_RUNNING, "that pod of that DaemonSet does not run on this node")
    if (pause := fleet.directive(entry.workload, node.name).pause) and pause.spares(pod):
        return pause.hold
    if isinstance(own := fleet.policy(entry.workload, node), Hold) and not pod.down_from_oom:
        return own  # It is only pinned.
    if not request.sizes or not request.sizes.keys() <= pod.spec_sizes.keys():
        return Hold(Reason.REJECTED, "the sizes asked for are not those of the pod's containers")
    if blocker := disruption_blocker(pod, request.sizes, policy, node, request.action):
        return blocker
    if not pod.down_from_oom:
        if daemon_set.rolling_out:
            return Hold(Reason.ROLLING_OUT, "the DaemonSet has pods of an older revision; let its rollout finish")
        if daemon_set.ready < policy.min_replicas:
            too_few = f"fewer than {policy.min_replicas} of the DaemonSet's pods are Ready"
            return Hold(Reason.MIN_REPLICAS, f"{too_few}; repair them, or lower updatePolicy.minReplicas")
    if request.action == Disruption.RESTART:
        return None
    if not inspection.webhooks_work:
        broken = "a webhook configuration named daemonfit is missing, does not trust the coordinator, or skips this pod"
        return Hold(Reason.COORDINATOR_UNAVAILABLE, f"{broken}; see `daemonfit doctor`")
    if why := daemon_set.placement.why_not(TaintedNode(node, inspection.taints)):
        return Hold(Reason.REPLACEMENT_NOT_BETTER, f"the DaemonSet would make no pod on this node: {why}")
    if any(each.birth_rewritten for each in fleet.entries.get(entry.workload, {}).values()):
        return Hold(Reason.REPLACEMENT_NOT_BETTER, BIRTH_REWRITTEN)
    return replacement_blocker(pod, request.sizes, entry, policy, node, inspection.pods, fleet)


def replacement_blocker(
    pod: Pod, wanted: Sizes, entry: DaemonReport, policy: Policy, node: Node, pods: Sequence[Pod], fleet: Fleet
) -> Hold | None:
    """Rehearses the birth, to see whether the replacement would get the wanted size. `pods` are the node's."""
    rules = fleet.rules(pod.namespace)
    successor = successor_of(pod, fleet.daemon_sets[str(entry.workload)], rules)
    if not _gains_in(successor, pod, wanted):
        return Hold(Reason.REPLACEMENT_NOT_BETTER, "the container is injected, so a new pod cannot be sized for it")

    displaceable = displaceable_by(pod, pods) if policy.allow_displacement else {}
    injected = excess(pod.reserved(), with_only(pod, successor.spec_sizes).reserved())
    real_room = excess(total([free_room(node, pods), pod.reserved(), displaceable]), injected)
    reported = real_room if policy.allow_displacement else reported_room(entry)
    room = {resource: min(real_room[resource], reported[resource]) for resource in RESOURCES}
    left, held, limits = fleet.quota(successor), pod.reserved(), pod.limits()
    quota = Size(
        {resource: amount + held[resource] for resource, amount in left.requests.items()},
        {resource: amount + limits[resource] for resource, amount in left.limits.items()},
    )

    wish = with_what_was_learned(
        Wish(Source.GRANT, wanted, entry.template, room, quota), successor, policy, entry, node
    )
    birth = fulfil(successor, wish, policy, rules)
    born = birth.sizes
    if short := _shortfall(pod, wanted, birth):
        without_quota = fulfil(successor, replace(wish, quota=Size()), policy, rules)
        gets = (
            f"{short.container} would start with a {short.resource} {short.kind} of "
            f"{describe_quantity(short.resource, short.after)}, not {describe_quantity(short.resource, short.before)}"
        )
        if _shortfall(pod, wanted, without_quota):
            return Hold(Reason.REPLACEMENT_NOT_BETTER, f"{gets}, given the node's room, the policy and the template")
        return Hold(Reason.QUOTA, f"{gets}; raise the namespace's ResourceQuota")
    # A birth that had to be cut below the template would be no gain.
    requests = successor.requests(born)
    if not fits(requests, real_room):
        return Hold(Reason.REPLACEMENT_NOT_BETTER, "the replacement would not fit on the node")
    if not (policy.allow_displacement and pod.may_preempt) and _may_lose_its_place(pod, requests, node, pods, fleet):
        return Hold(Reason.REPLACEMENT_NOT_BETTER, "a Pending pod could take its place before the replacement does")
    limits = successor.limits(born)
    # A quota bounds only what it names.
    if not (fits(requests, requests | quota.requests) and fits(limits, limits | quota.limits)):
        return Hold(Reason.QUOTA, "the namespace's ResourceQuota would refuse the replacement; raise it")
    return None


def _may_lose_its_place(pod: Pod, requests: Amounts, node: Node, pods: Sequence[Pod], fleet: Fleet) -> bool:
    """`requests` are the replacement's."""
    left = total([excess(free_room(node, pods), {}), pod.reserved()])
    if sum(not each.finished for each in pods) >= node.max_pods:
        return any(fleet.queue.waiting_for(node, left))
    daemons = [each.requests() for each in fleet.unscheduled.values() if each.node == node.name]
    taken = taken_first(left, pod.reserved(), node, fleet, daemons)
    return any(taken.values()) and not fits(requests, excess(left, taken))


def _gains_in(successor: Pod, pod: Pod, wanted: Sizes) -> bool:
    changed = {change.container for change in changes(pod.sizes_in_force, wanted)}
    return not changed or not changed.isdisjoint(successor.spec_sizes)


def _shortfall(pod: Pod, wanted: Sizes, birth: Birth) -> Change | None:
    """Finds a value that is born smaller than wanted, or larger where the point was to shrink it."""
    asked = list(changes(pod.sizes_in_force, wanted))
    shrinking = {change[:3] for change in asked if change.after < change.before}
    for_the_start = {value for value, origin in birth.origins.items() if origin.stage == Stage.START}
    if any(is_a_gain(change) and change[:3] not in for_the_start for change in asked):
        shrinking -= for_the_start
    differences = changes(wanted, {name: size for name, size in birth.sizes.items() if name in wanted})
    return next((c for c in differences if c.after < c.before or c[:3] in shrinking), None)


def advance(grant: Grant, node: str, pods: Sequence[Pod], fleet: Fleet, now: float) -> Grant | None:
    """Returns the grant's next state, or None to drop it. `pods` are the node's, listed no earlier than `now`."""
    if grant.completed_at is not None:
        return grant if now - grant.completed_at < DAY else None
    daemon_set = fleet.daemon_set(grant.workload)
    own = [pod for pod in pods if pod.workload == grant.workload]
    living = [pod for pod in own if not (pod.terminating or pod.finished)]
    granted = next((pod for pod in living if pod.uid == grant.pod_uid), None)

    if grant.used_at is None:
        resized = grant.action == Disruption.RESTART and granted and _has_asked_for(granted, grant)
        if granted and not resized:
            return grant if daemon_set and now < grant.expires_at + EXPIRY_MARGIN_SECONDS else None
        grant = replace(grant, used_at=now)

    waiting = any((pod.node, pod.workload) == (node, grant.workload) for pod in fleet.unscheduled.values())
    overdue = grant.used_at is not None and now - grant.used_at >= ABANDONED_SECONDS and not own and not waiting
    no_longer_wanted = daemon_set is None or (overdue and daemon_set.scheduled >= daemon_set.desired)
    recovered = any(pod.ready and (pod is not granted or _is_settled(pod)) for pod in living)
    return replace(grant, completed_at=now) if recovered or no_longer_wanted else grant


def _has_asked_for(pod: Pod, grant: Grant) -> bool:
    return all(pod.spec_sizes.get(name) == size for name, size in grant.sizes.items())


def _is_settled(pod: Pod) -> bool:
    """Compares with the spec, not the grant: the resize may since have been taken back, or a limit raised."""
    unfinished = pod.resize_pending or pod.resize_in_progress
    return not unfinished and status_agrees(pod) and all(c.running for c in pod.sized_containers)


class Eviction(Struct, frozen=True):
    namespace: str
    pod: str
    pod_uid: str
    """From the precondition, which the API server enforces."""
    node: str
    """The one that the caller's token is bound to."""


def eviction_denial(eviction: Eviction, fleet: Fleet, now: float) -> str | None:
    """Returns why an agent's eviction is refused, or None if a grant covers it."""
    if not eviction.node:
        return "an agent's token must be bound to a pod on a node"
    if not eviction.pod_uid:
        return "an agent's eviction must name the pod's UID in deleteOptions.preconditions"
    report = fleet.reports.get(eviction.node)
    asked = (Disruption.EVICT, eviction.namespace, eviction.pod, eviction.pod_uid)
    grants = report.status.grants if report else ()
    grant = next((g for g in grants if (g.action, g.namespace, g.pod, g.pod_uid) == asked), None)
    if grant is None:
        return f"node {eviction.node} has no grant to evict this pod"
    if now >= grant.expires_at or grant.used_at is not None:
        return "the grant to evict this pod has expired or was used"
    policy, pause = (
        fleet.policy_to_disrupt(grant.workload, eviction.node),
        fleet.directive(grant.workload, eviction.node).pause,
    )
    policy = pause.hold if pause and pause.since > grant.granted_at else policy
    if isinstance(policy, Hold):
        return f"the grant no longer holds: {policy.message}"
    return None if policy.mode.evicts else f"the grant no longer holds: updateMode {policy.mode} never evicts"


def gives_way(replicas: Sequence[Pod], nodes: Mapping[str, Node], now: float) -> bool:
    """Says whether a coordinator should turn unready, which lets it be evicted.

    Its PodDisruptionBudget would otherwise block a drain for good, as on a cluster of one node.
    """
    living = [pod for pod in replicas if not (pod.terminating or pod.finished)]
    waiting = [pod.unschedulable_since for pod in living if pod.unschedulable_since is not None]
    hosts = [nodes.get(pod.node or "") for pod in living if pod.unschedulable_since is None]
    if not waiting or not all(node and node.draining for node in hosts):
        return False
    overdue = now - min(waiting) - DRAIN_PATIENCE_SECONDS
    return overdue >= 0 and overdue % DRAIN_PERIOD_SECONDS < DRAIN_OPEN_SECONDS
