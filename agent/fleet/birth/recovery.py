"""What to do about a pod that the scheduler cannot place: the webhook enlarged it, or its room was given away."""

import math
from collections.abc import Sequence

from agent.fleet.birth.succession import (
    given_away,
    is_owed_a_place,
    is_surging,
    reported_room,
    requests_with,
    without_growth,
)
from agent.fleet.state import Fleet, find
from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.quantity import fits
from agent.model.report import DaemonReport, NodeReport, Withdrawal
from agent.model.size import Sizes
from agent.model.wording import some
from agent.sizing.state.template import sizes_before_birth

STRANDED = "Stranded"
STRANDED_NAMED = 100
WITHDRAWAL_SECONDS = 3600
RETRY_SECONDS = 600
"""A stranded pod's replacement may miss the webhook too. The tries end with its entry in the report."""
SPREAD_SECONDS = 1
"""Every replica has heard of a withdrawal by then, so the next birth follows it."""
CLOCK_SLACK_SECONDS = 1
"""Creation times are rounded down to seconds."""


def is_stuck(pod: Pod, patience: float, now: float) -> bool:
    return _has_waited(pod, patience, now) and _is_enlarged(pod)


def is_stranded(pod: Pod, fleet: Fleet, patience: float, now: float) -> bool:
    """It asks for room that its predecessor gave away, and the webhook would size its replacement."""
    report = fleet.report_of(pod.node or "") if _has_waited(pod, patience, now) else None
    entry = report and find(report.spec.daemons, pod.workload)
    if not (report and entry) or report.spec.dry_run or is_surging(pod, entry, fleet):
        return False
    asked, ran = pod.requests(), requests_with(pod, entry.applied)
    shrinking_is_the_cause = any(asked[r] > ran[r] for r in given_away(pod, entry)) or _has_lost_its_room(pod, entry)
    policy = fleet.policy_on(entry.workload, fleet.nodes.get(report.name))
    return shrinking_is_the_cause and (not isinstance(policy, Hold) or is_owed_a_place(pod, entry, policy))


def stranded_pods(fleet: Fleet, workload: Workload | None = None) -> list[Pod]:
    """Returns the stranded pods that are to be named, however long they have waited."""
    waiting = (pod for pod in fleet.unscheduled.values() if workload in (None, pod.workload))
    found = (pod for pod in waiting if is_stranded(pod, fleet, patience=0, now=math.inf))
    return sorted(found, key=lambda pod: (pod.namespace, pod.name))


def describe_stranded(pods: Sequence[Pod]) -> str:
    names = some((f"{pod.namespace}/{pod.name} on {pod.node}" for pod in pods), STRANDED_NAMED)
    return f"{names} cannot start, because other pods have taken the room that daemonfit freed"


def was_unplaced(newborn: Pod, fleet: Fleet) -> bool:
    """Says whether its predecessor was enlarged in vain. This replica may not yet have heard that it is gone."""
    place = (newborn.node, newborn.workload)
    waiting = (pod for pod in fleet.unscheduled.values() if (pod.node, pod.workload) == place)
    return place in fleet.unplaced or any(map(is_unplaced, waiting))


def withdraw(pod: Pod, report: NodeReport, now: float) -> Withdrawal | None:
    """Returns the size at which a stuck or stranded pod is to be replaced.

    The first step is the last size that ran, the second that size without growth.
    """
    entry, earlier = find(report.spec.daemons, pod.workload), find(report.status.withdrawals, pod.workload)
    if pod.workload is None or (earlier and earlier.pod_uid == pod.uid):
        return None
    sizes = _without_growth(pod, entry)
    if earlier is None:
        stuck, last = pod.requests(), pod.requests(entry.applied if entry else {})
        sizes = entry.applied if entry and last != stuck and fits(last, stuck) else sizes
    elif earlier.sizes in ({}, sizes):
        missed_the_webhook = sizes and not sizes_before_birth(pod)
        worth_another = missed_the_webhook or (entry is not None and _has_lost_its_room(pod, entry))
        if not (worth_another and now - earlier.withdrawn_at >= RETRY_SECONDS):
            return None
    return Withdrawal(
        namespace=pod.namespace, daemon_set=pod.workload.name, pod_uid=pod.uid, sizes=sizes, withdrawn_at=now
    )


def _has_lost_its_room(pod: Pod, entry: DaemonReport) -> bool:
    """Others have taken part of what its predecessor held."""
    asked, ran, room = pod.requests(), requests_with(pod, entry.applied), reported_room(entry)
    return any(room[r] < min(asked[r], ran[r]) for r in given_away(pod, entry))


def _without_growth(pod: Pod, entry: DaemonReport | None) -> Sizes:
    """Returns nothing for the template's size. That is no step back for a pod that has given room away."""
    if entry is None or not given_away(pod, entry):
        return {}
    return without_growth(entry.applied, pod.spec_sizes | sizes_before_birth(pod))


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


def _has_waited(pod: Pod, patience: float, now: float) -> bool:
    waited = pod.unschedulable_since is not None and now - pod.unschedulable_since >= patience
    return waited and pod.workload is not None and not pod.terminating


def _is_enlarged(pod: Pod) -> bool:
    return not fits(pod.requests(), pod.requests(sizes_before_birth(pod)))
