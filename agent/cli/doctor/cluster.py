"""Gathers what the checks of the cluster as a whole need."""

from agent.cli.doctor.autoscaler import check_autoscaler
from agent.cli.doctor.permissions import check_agents, check_installer, check_user
from agent.cli.doctor.webhooks import check_webhooks
from agent.cli.listing import UNFINISHED, Lister, resource_of
from agent.fleet.diagnosis.cluster import (
    Occupant,
    check_installation,
    check_pod_slots,
    check_resizing,
    check_versions,
    not_installed,
    sites_for,
)
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.kube import paths
from agent.kube.decoders.control import parse_control
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.pod_shapes import PodObject
from agent.kube.decoders.reports import parse_report
from agent.kube.decoding import Shape, decode
from agent.kube.paths import collection
from agent.model.control import CONTROL_NAME, Control
from agent.model.daemon_set import AGENT_LABELS, AGENT_SELECTOR, DaemonSet
from agent.model.node import TaintedNode
from agent.model.report import NodeReport


class _Version(Shape, frozen=True):
    git_version: str = ""


class _Resource(Shape, frozen=True):
    name: str


class _Discovery(Shape, frozen=True):
    resources: tuple[_Resource, ...] = ()


def parse_occupant(raw: bytes) -> Occupant:
    pod = decode(raw, PodObject)
    running = [each for each in (pod.status and pod.status.container_statuses) or () if each.state.running]
    return Occupant(
        pod.spec.node_name,
        AGENT_LABELS.items() <= (pod.metadata.labels or {}).items(),
        any(each.resources is not None for each in running) if running else None,
    )


async def check_cluster(lister: Lister, around: Surroundings, home: str) -> list[Finding]:
    client = lister.client
    sites = sites_for(None, around.sites)
    version = decode(await client.get("/version"), _Version).git_version
    served = any(each.name == "pods/resize" for each in decode(await client.get("/api/v1"), _Discovery).resources)
    occupants = await lister.list(paths.pods(), parse_occupant, fieldSelector=UNFINISHED)
    findings = [*check_versions(version, sites), check_resizing(served, sites, occupants)]

    agents = await lister.list(
        collection("/apis/apps/v1", home, "daemonsets"), parse_daemon_set, labelSelector=AGENT_SELECTOR
    )
    reports = await lister.list(paths.REPORTS, parse_report)
    if agents:
        sites = sites_for(agents[0], sites)
        findings += await _check_installation(lister, agents[0], sites, reports)
    elif "daemonsets.apps" not in lister.forbidden:
        findings += [not_installed(home, reports), await check_installer(client, home)]

    findings.append(await check_autoscaler(lister, around))
    if not lister.forbidden & {"pods", "nodes"}:
        findings.append(check_pod_slots(sites, occupants))
    return findings + [Finding("Unchecked", Level.WARNING, gap) for gap in lister.gaps]


async def _check_installation(
    lister: Lister, agent: DaemonSet, sites: list[TaintedNode], reports: list[NodeReport]
) -> list[Finding]:
    home, client = agent.workload.namespace, lister.client
    switch = await lister.list(paths.config_maps(home), parse_control, fieldSelector=f"metadata.name={CONTROL_NAME}")
    missing_crds = lister.unserved & {resource_of(paths.REPORTS), resource_of(paths.POLICIES)}
    visible = None if resource_of(paths.REPORTS) in lister.forbidden else reports
    findings = list(check_installation(agent, sites, visible, missing_crds, switch[0] if switch else Control.RUNNING))
    findings += [await check_user(client, home), await check_agents(client, home, agent.service_account)]
    return findings + ([webhooks] if (webhooks := await check_webhooks(lister)) else [])
