"""What is known of one DaemonSet across its nodes."""

import time

from agent.cli.doctor.surroundings import read_sizers
from agent.cli.home import read_orders
from agent.cli.listing import Lister, resource_of
from agent.fleet.diagnosis.orders import ShownOrder, shown_orders
from agent.fleet.overview.governance import Governance, governance_of
from agent.fleet.overview.spread import NodeStanding, ReasonCount, SizeSpread, reason_counts, spreads, standings
from agent.fleet.state import find
from agent.kube import paths
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoding import Shape
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.report import DaemonReport


class DaemonSetAccount(Shape, frozen=True, kw_only=True):
    """None stands for what could not be seen, and `unchecked` says why."""

    namespace: str
    name: str
    desired_pods: int | None
    ready_pods: int | None
    governance: Governance | None
    orders: list[ShownOrder] | None
    nodes: list[NodeStanding]
    """Outliers first."""
    spread: list[SizeSpread]
    reasons: list[ReasonCount]
    nodes_without_report: list[str] | None
    """It should run there, but no agent tells of it."""
    unchecked: list[str]


async def daemon_set_account(lister: Lister, target: DaemonSet | Workload, home: str) -> DaemonSetAccount:
    daemon, workload = (target, target.workload) if isinstance(target, DaemonSet) else (None, target)
    around = await read_sizers(lister, workload.namespace)
    orders = shown_orders(await read_orders(lister, home), time.time(), workload)
    entries: dict[str, DaemonReport] = {}

    def keep(raw: bytes) -> None:
        if entry := find((report := parse_report(raw)).spec.daemons, workload):
            entries[report.name] = entry

    await lister.list(paths.REPORTS, keep)
    unchecked, reports, silent = list(lister.gaps), resource_of(paths.REPORTS), None
    if reports in lister.unserved:
        unchecked.append("daemonfit is not installed, so no node reports; run `daemonfit doctor`")
    elif daemon and not lister.forbidden & {"nodes", reports}:
        expected = {site.node.name for site in around.sites if daemon.placement.why_not(site) is None}
        silent = sorted(expected - entries.keys())
    ranked = standings(entries)
    return DaemonSetAccount(
        namespace=workload.namespace,
        name=workload.name,
        desired_pods=daemon.desired if daemon and daemon.has_status else None,
        ready_pods=daemon.ready if daemon and daemon.has_status else None,
        governance=governance_of(workload, around, daemon.managed_by if daemon else "")
        if around.sees_policies
        else None,
        orders=None if "configmaps" in lister.forbidden else orders,
        nodes=ranked,
        spread=spreads(entries),
        reasons=reason_counts(ranked),
        nodes_without_report=silent,
        unchecked=unchecked,
    )
