"""Each daemon's requests on the node: by its template, at birth, and settled."""

import asyncio
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from agent.cli.birth_inputs import list_rules
from agent.cli.listing import UNFINISHED, Lister, list_daemon_sets
from agent.cli.overhead.subject import Subject
from agent.fleet.state import Fleet
from agent.insight.forecast import (
    MAJORITY_PERCENTAGE,
    first_requests,
    joined_by,
    peer_requests,
    settled_requests,
    usual_pods,
    why_idle,
)
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import pod_manifest
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_limit_range
from agent.kube.decoding import Shape
from agent.kube.errors import ApiError
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Pod, with_defaults
from agent.model.policy import Autoscaler
from agent.model.quantity import Amounts, total
from agent.model.wording import count, cpu_and_memory, some

DRY_RUNS_AT_ONCE = 8


class Basis(StrEnum):
    DRY_RUN = "DryRun"
    DRY_RUN_AND_RULE = "DryRunAndRule"
    TEMPLATE = "Template"
    """The dry run was refused, so this has only LimitRanges' defaults."""
    TEMPLATE_AND_RULE = "TemplateAndRule"
    LIVE = "Live"
    PEERS = "Peers"
    RULE = "Rule"
    BIRTH = "Birth"


class Totals(Shape, frozen=True):
    template: Amounts
    birth: Amounts
    settled: Amounts


class OverheadRow(Totals, frozen=True):
    namespace: str
    name: str
    birth_basis: Basis
    settled_basis: Basis


class Absence(Shape, frozen=True):
    namespace: str
    name: str
    why: str


class Overhead(Shape, frozen=True):
    subject: str
    allocatable: Amounts
    max_pods: int
    daemons: list[OverheadRow]
    total: Totals
    absent: list[Absence]
    notes: list[str]


class _Admitted(NamedTuple):
    pod: Pod
    refusal: str | None


async def survey(lister: Lister, subject: Subject) -> Overhead:
    node, every = subject.site.node, await list_daemon_sets(lister, None)
    fleet = await _read_fleet(lister, subject, every)
    on_node = f"spec.nodeName={node.name},{UNFINISHED}"
    pods = await lister.list(paths.pods(), parse_pod, fieldSelector=on_node) if subject.live else []
    live = {pod.workload: pod for pod in sorted(pods, key=lambda pod: (not pod.terminating, pod.created_at))}
    daemons, absent = [], []
    for daemon in every:
        # A NoSchedule taint does not remove a pod that is already there.
        if daemon.workload not in live and (why := daemon.placement.why_not(subject.site)):
            absent.append(Absence(*daemon.workload, why))
        else:
            daemons.append(daemon)

    gate = asyncio.Semaphore(DRY_RUNS_AT_ONCE)
    revisions = {workload: pod.revision for workload, pod in live.items() if workload and workload.is_daemon_set}
    admitted = await asyncio.gather(
        *(_dry_run(lister.client, each, node.name, revisions.get(each.workload, ""), fleet, gate) for each in daemons)
    )
    pods_then = max(subject.pods or usual_pods(node, fleet), len(daemons))
    rows = [
        _row(
            daemon,
            own,
            [each.pod for each in admitted if each is not own],
            live.get(daemon.workload),
            subject,
            fleet,
            pods_then,
        )
        for daemon, own in zip(daemons, admitted, strict=True)
    ]
    notes = [
        f"No dry run for {d.workload}: {own.refusal}" for d, own in zip(daemons, admitted, strict=True) if own.refusal
    ]
    notes += _caveats(rows, subject, fleet, pods_then)
    counted = {None, *(daemon.workload for daemon in daemons)}
    if rest := [pod for pod in pods if pod.workload not in counted and not pod.terminating]:
        taken = cpu_and_memory(total(pod.requests(pod.sizes_in_force) for pod in rest))
        names = some(f"{pod.namespace}/{pod.name}" for pod in rest)
        notes.append(f"Not counted, for want of a template: {taken} of the daemon pods {names}")
    notes += [f"Left out: {gap}" for gap in lister.gaps]
    totals = Totals(*(total(getattr(row, stage) for row in rows) for stage in Totals.__struct_fields__))
    return Overhead(subject.title, node.allocatable, node.max_pods, rows, totals, absent, notes)


async def _read_fleet(lister: Lister, subject: Subject, daemons: list[DaemonSet]) -> Fleet:
    if subject.live:  # The dry run reaches the webhook itself.
        ranges = await lister.list(paths.limit_ranges(), parse_limit_range)
        return Fleet(limit_ranges={f"{each.namespace}/{each.name}": each for each in ranges})
    return replace(
        await list_rules(lister, None),
        reports={report.name: report for report in await lister.list(paths.REPORTS, parse_report)},
        daemon_sets={str(each.workload): each for each in daemons if each.workload.is_daemon_set},
        agents=next((each.workload for each in daemons if each.is_agent), None),
    )


async def _dry_run(
    client: Client, daemon: DaemonSet, node: str, revision: str, fleet: Fleet, gate: asyncio.Semaphore
) -> _Admitted:
    namespace = daemon.workload.namespace
    try:
        async with gate:
            created = await client.post(paths.pods(namespace), pod_manifest(daemon, node, revision), dryRun="All")
        return _Admitted(replace(parse_pod(created), namespace=namespace, workload=daemon.workload), None)
    except (ApiError, ValueError) as error:
        return _Admitted(with_defaults(daemon.pod, fleet.rules(namespace)), str(error))


def _row(
    daemon: DaemonSet,
    admitted: _Admitted,
    others: list[Pod],
    live: Pod | None,
    subject: Subject,
    fleet: Fleet,
    pods: int,
) -> OverheadRow:
    pod, node = admitted.pod, subject.site.node
    birth, birth_basis = pod.requests(), Basis.TEMPLATE if admitted.refusal else Basis.DRY_RUN
    joined = joined_by(node, fleet)
    if (ruled := first_requests(pod, others, node, joined)) != birth:
        birth, birth_basis = ruled, Basis.TEMPLATE_AND_RULE if admitted.refusal else Basis.DRY_RUN_AND_RULE

    if live:
        settled, settled_basis = live.requests(live.sizes_in_force), Basis.LIVE
    elif usual := peer_requests(pod, subject.peers, fleet):
        settled, settled_basis = usual, Basis.PEERS
    elif forecast := settled_requests(pod, others, node, joined, pods):
        settled, settled_basis = forecast, Basis.RULE
    else:
        settled, settled_basis = birth, Basis.BIRTH
    return OverheadRow(daemon.pod.requests(), birth, settled, *daemon.workload, birth_basis, settled_basis)


def _caveats(rows: list[OverheadRow], subject: Subject, fleet: Fleet, pods: int) -> list[str]:
    bases = {basis for row in rows for basis in (row.birth_basis, row.settled_basis)}
    notes = []
    if bases & {Basis.DRY_RUN_AND_RULE, Basis.TEMPLATE_AND_RULE}:
        notes.append("The webhook cannot size for a node that does not exist, so the policy's rule is applied here")
    if not subject.live and any(policy.fleet.autoscaler != Autoscaler.NONE for policy in fleet.policies.values()):
        notes.append("Under a node autoscaler, a first pod gets no more than was set aside: here, its template's size")
    if fleet.policies and (why := why_idle(fleet)):
        notes.append(f"{why}, so no rule is applied")
    if canaries := [key for key, policy in fleet.policies.items() if 0 < policy.node_percentage < 100]:
        notes.append(f"A policy with a nodePercentage is applied here from {MAJORITY_PERCENTAGE}% up: {some(canaries)}")
    if Basis.RULE in bases:
        notes.append(f"Rules are settled at {count(pods, 'running pod')}; --pods changes that")
    if Basis.PEERS in bases:
        notes.append(f"For peers, the median of {count(len(subject.peers), 'node')} of this type is shown")
    return notes
