"""What to do about a pod that the webhook enlarged and the scheduler cannot place."""

from collections.abc import Sequence

from agent.fleet.state import Fleet, find
from agent.model.pod import Pod
from agent.model.quantity import fits
from agent.model.report import NodeReport, Withdrawal
from agent.sizing.state.template import sizes_before_birth

WITHDRAWAL_SECONDS = 3600
SPREAD_SECONDS = 1
"""Every replica has heard of a withdrawal by then, so the next birth follows it."""
CLOCK_SLACK_SECONDS = 1
"""Creation times are rounded down to seconds."""


def is_stuck(pod: Pod, patience: float, now: float) -> bool:
    waited = pod.unschedulable_since is not None and now - pod.unschedulable_since >= patience
    return waited and pod.workload is not None and not pod.terminating and _is_enlarged(pod)


def was_unplaced(newborn: Pod, fleet: Fleet) -> bool:
    """Whether its predecessor was enlarged in vain. This replica may not yet have heard that it is gone."""
    place = (newborn.node, newborn.workload)
    waiting = (pod for pod in fleet.unscheduled.values() if (pod.node, pod.workload) == place)
    return place in fleet.unplaced or any(map(is_unplaced, waiting))


def withdraw(pod: Pod, report: NodeReport, now: float) -> Withdrawal | None:
    """For a stuck pod. The first step is the last size that ran, the second the template's, and there is no third."""
    entry, earlier = find(report.spec.daemons, pod.workload), find(report.status.withdrawals, pod.workload)
    if pod.workload is None or (earlier and (earlier.pod_uid == pod.uid or not earlier.sizes)):
        return None
    sizes = entry.applied if entry and not earlier else {}
    stuck, last = pod.requests(), pod.requests(sizes)
    smaller = last != stuck and fits(last, stuck)
    return Withdrawal(
        namespace=pod.namespace,
        daemon_set=pod.workload.name,
        pod_uid=pod.uid,
        sizes=sizes if smaller else {},
        withdrawn_at=now,
    )


def is_due_for_replacement(pod: Pod, report: NodeReport, now: float) -> bool:
    withdrawal = find(report.status.withdrawals, pod.workload)
    return withdrawal is not None and withdrawal.pod_uid == pod.uid and now >= withdrawal.withdrawn_at + SPREAD_SECONDS


def still_stands(withdrawal: Withdrawal, report: NodeReport, pods: Sequence[Pod], now: float) -> bool:
    """Until the agent reports a pod that has arrived since, and so knows the node's room better."""
    entry = find(report.spec.daemons, withdrawal.workload)
    reported = next((pod for pod in pods if entry and pod.uid == entry.pod_uid), None)
    since = withdrawal.withdrawn_at - CLOCK_SLACK_SECONDS
    superseded = reported is not None and (reported.created_at >= since or reported.uid == withdrawal.pod_uid)
    return not superseded and now - withdrawal.withdrawn_at < WITHDRAWAL_SECONDS


def is_unplaced(pod: Pod) -> bool:
    return pod.unschedulable_since is not None and _is_enlarged(pod)


def _is_enlarged(pod: Pod) -> bool:
    return not fits(pod.requests(), pod.requests(sizes_before_birth(pod)))
