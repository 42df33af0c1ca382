"""Finds stranded pods as the coordinator does, which may be down."""

from collections.abc import Sequence

from agent.cli.listing import Lister
from agent.fleet.diagnosis.cluster import check_stranded
from agent.fleet.diagnosis.findings import Finding
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.pods import UNSCHEDULED_DAEMONS, parse_pod
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Pod
from agent.model.report import NodeReport


async def find_stranded(
    lister: Lister, around: Surroundings, daemons: Sequence[DaemonSet], namespace: str | None
) -> list[Finding]:
    if not (waiting := await list_waiting(lister, daemons, namespace)):
        return []
    return list(check_stranded(fleet_of(around, daemons, waiting, await lister.list(paths.REPORTS, parse_report))))


async def list_waiting(lister: Lister, daemons: Sequence[DaemonSet], namespace: str | None) -> list[Pod]:
    workloads = {daemon.workload for daemon in daemons}
    unscheduled = await lister.list(paths.pods(namespace), parse_pod, **UNSCHEDULED_DAEMONS)
    return [pod for pod in unscheduled if pod.workload in workloads]


def fleet_of(
    around: Surroundings, daemons: Sequence[DaemonSet], waiting: Sequence[Pod], reports: Sequence[NodeReport]
) -> Fleet:
    return Fleet(
        policies={f"{policy.namespace}/{policy.name}": policy for policy in around.policies},
        vpas={f"{vpa.namespace}/{vpa.name}": vpa for vpa in around.vpas},
        daemon_sets={str(daemon.workload): daemon for daemon in daemons},
        reports={report.name: report for report in reports},
        unscheduled={pod.uid: pod for pod in waiting},
        nodes={site.node.name: site.node for site in around.sites},
    )
