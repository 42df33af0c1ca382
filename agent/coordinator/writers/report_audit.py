"""Audit lines for a change to a NodeReport's status."""

from collections.abc import Iterable

from agent.coordinator.telemetry import Telemetry
from agent.fleet.state import find
from agent.model.pod import Pod
from agent.model.reason import Reason
from agent.model.report import Grant, NodeReport, ReportStatus


def audit_changes(telemetry: Telemetry, report: NodeReport, status: ReportStatus, unscheduled: Iterable[Pod]) -> None:
    before = report.status

    def audit_grant(event: str, grant: Grant) -> None:
        entry = find(report.spec.daemons, grant.workload)
        telemetry.audit(
            event,
            grant.action,
            node=report.name,
            namespace=grant.namespace,
            pod=grant.pod,
            before=entry.applied if entry and entry.pod_uid == grant.pod_uid else None,
            after=grant.sizes,
        )

    for grant in status.grants:
        if grant not in before.grants:
            audit_grant("grant-completed" if grant.completed_at else "grant-used" if grant.used_at else "grant", grant)
    for grant in before.grants:
        if grant.used_at is None and find(status.grants, grant.workload) is None:
            audit_grant("grant-expired", grant)

    for refusal in status.refusals:
        if refusal not in before.refusals and (entry := find(report.spec.daemons, refusal.workload)):
            telemetry.audit(
                "refusal",
                refusal.reason,
                node=report.name,
                namespace=entry.namespace,
                pod=entry.pod,
                message=refusal.message,
                before=entry.applied,
                after=entry.request.sizes if entry.request else None,
            )

    for mark in status.sampled:
        if mark not in before.sampled and (entry := find(report.spec.daemons, mark.workload)):
            telemetry.audit(
                "sample-held", Reason.AUTOSCALER_SAMPLE, node=report.name, namespace=entry.namespace, pod=entry.pod
            )

    withdrawn = {each.pod_uid: each for each in status.withdrawals if each not in before.withdrawals}
    for pod in unscheduled:
        if withdrawal := withdrawn.get(pod.uid):
            size = "the last size that ran" if withdrawal.sizes else "the template's size"
            telemetry.audit(
                "withdrawal",
                Reason.NO_ROOM,
                node=report.name,
                namespace=pod.namespace,
                pod=pod.name,
                message=f"the pod cannot be scheduled; its replacement starts at {size}",
                before=pod.spec_sizes,
                after=withdrawal.sizes,
            )
