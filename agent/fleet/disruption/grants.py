"""Whether an agent may evict a pod or restart its container. Nothing in its report is taken on trust."""

import math
from collections.abc import Collection

from msgspec import Struct

from agent.fleet.disruption.replacement import replacement_blocker
from agent.fleet.state import DRY_RUN, Fleet, find
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import DAY
from agent.model.reason import Reason
from agent.model.report import DaemonReport, Disruption, DisruptionRequest, Grant, NodeReport
from agent.sizing.fallback import BIRTH_REWRITTEN, disruption_blocker

GRANT_SECONDS = 60


class Ask(Struct, frozen=True):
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
    webhooks_work: bool = True


def asks_in(report: NodeReport) -> list[Ask]:
    """One for each DaemonSet: of several entries, the first counts, as it does at a birth."""
    daemons = report.spec.daemons
    return [Ask(report, e, e.request) for e in daemons if e.request and find(daemons, e.workload) is e]


def slots(policy: Policy, daemon_set: DaemonSet) -> int:
    if isinstance(policy.max_unavailable, int):
        return policy.max_unavailable
    return math.ceil(daemon_set.desired * int(policy.max_unavailable.removesuffix("%")) / 100)


def screen(ask: Ask, fleet: Fleet, holders: Collection[str], now: float) -> Hold | None:
    """The conditions that cost no request, so that a long queue is cheap. `holders` are the nodes with a slot."""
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
    """The other conditions, for an ask that has passed `screen`."""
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
    if any(each.birth_rewritten for each in fleet.entries.get(entry.workload, {}).values()):
        return Hold(Reason.REPLACEMENT_NOT_BETTER, BIRTH_REWRITTEN)
    return replacement_blocker(pod, request.sizes, entry, policy, node, inspection.pods, fleet)
