"""Finds the daemons that could not restart without daemonfit, which an uninstall must not leave behind."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from agent.fleet.state import Quota, left_for
from agent.insight.orders import Progress, pod_of
from agent.model.quantity import Amounts, describe_quantity, excess, fits, total
from agent.model.report import DaemonReport, NodeReport


class Dependent(Struct, frozen=True):
    """A pod whose successor needs daemonfit to be given a size that fits."""

    namespace: str
    pod: str
    node: str
    message: str


def dependents(progress: Progress, reports: Sequence[NodeReport], quotas: Sequence[Quota]) -> list[Dependent]:
    """Judges the pods that a restore left short. They may all restart, so what they lack has to fit together."""
    left = {(pod.node, pod.namespace, pod.pod) for pod in progress.fallen_short}
    short = [
        (report, entry)
        for report in reports
        for entry in report.spec.daemons
        if (report.name, entry.namespace, entry.pod) in left
    ]
    by_namespace: dict[str, tuple[Amounts, Amounts]] = {}
    for _, entry in short:
        requests, limits = by_namespace.get(entry.namespace, ({}, {}))
        by_namespace[entry.namespace] = total([requests, _lacks(entry)]), total([limits, _lacks_in_limits(entry)])

    def causes(report: NodeReport, entry: DaemonReport) -> Iterator[str]:
        if lacks := {resource: amount for resource, amount in _lacks(entry).items() if amount}:
            more = " and ".join(f"{describe_quantity(r, amount)} more {r}" for r, amount in lacks.items())
            others = [e for e in report.spec.daemons if e is not entry and (report.name, e.namespace, e.pod) in left]
            rivals = [each for each in others if any(_lacks(each)[resource] for resource in lacks)]
            # The report rounds the free room down, so alone a pod goes by the agent's exact figure.
            room = total([report.spec.node.free, *(each.spare for each in (entry, *rivals))])
            if not entry.template_fits:
                yield f"its template requests {more}, which the node does not have"
            elif rivals and not fits(total(map(_lacks, (entry, *rivals))), room):
                yield f"its template requests {more}, and {rivals[0].workload} needs the same room"
            elif report.name in progress.silent:
                yield f"its template requests {more}, and its node did not answer"
        quota = left_for(pod_of(entry), "", quotas)
        own = _lacks(entry), _lacks_in_limits(entry)
        for needs, together, free in zip(
            own, by_namespace[entry.namespace], (quota.requests, quota.limits), strict=True
        ):
            for resource, amount in free.items():
                if needs[resource] and together[resource] > amount:
                    missing = describe_quantity(resource, together[resource] - amount)
                    yield f"the ResourceQuota of {entry.namespace} lacks {missing} of {resource} for the templates"

    found = ((report, entry, next(causes(report, entry), None)) for report, entry in short)
    return [Dependent(entry.namespace, entry.pod, report.name, cause) for report, entry, cause in found if cause]


def _lacks(entry: DaemonReport) -> Amounts:
    """A successor takes over what its predecessor requests, and needs the rest from elsewhere."""
    pod = pod_of(entry)
    return excess(pod.requests(), pod.requests(entry.applied or entry.requested))


def _lacks_in_limits(entry: DaemonReport) -> Amounts:
    pod = pod_of(entry)
    return excess(pod.limits(), pod.limits(entry.applied or entry.requested))
