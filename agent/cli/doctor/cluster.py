"""Gathers what the checks of the cluster as a whole need."""

import time
from collections.abc import Sequence

from agent.cli.doctor.autoscaler import check_autoscaler
from agent.cli.doctor.permissions import check_agents, check_installer, check_user
from agent.cli.doctor.webhooks import check_webhooks
from agent.cli.home import read_orders
from agent.cli.listing import UNFINISHED, Lister, resource_of
from agent.fleet.diagnosis.cluster import (
    Occupant,
    check_coordinator,
    check_installation,
    check_pod_slots,
    check_resizing,
    check_versions,
    no_cluster_policy_crd,
    not_installed,
    sites_for,
)
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.diagnosis.orders import check_orders
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.kube import paths
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.pods import PodObject
from agent.kube.decoding import Shape, decode
from agent.kube.paths import collection
from agent.model.daemon_set import AGENT_LABELS, AGENT_SELECTOR, COORDINATOR_SELECTOR, DaemonSet
from agent.model.node import TaintedNode
from agent.model.report import NodeReport


class _Version(Shape, frozen=True):
    git_version: str = ""


class _Resource(Shape, frozen=True):
    name: str


class _Discovery(Shape, frozen=True):
    resources: tuple[_Resource, ...] = ()


class _Replicas(Shape, frozen=True):
    replicas: int = 0
    ready_replicas: int = 0


class _Deployment(Shape, frozen=True):
    spec: _Replicas = _Replicas()
    status: _Replicas = _Replicas()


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

    agents = await list_agents(lister, home)
    reports = await lister.list(paths.REPORTS, parse_report)
    if agents:
        sites = sites_for(agents[0], sites)
        findings += await _check_installation(lister, agents[0], sites, reports, around.kubectl)
    elif "daemonsets.apps" not in lister.forbidden:
        findings += [not_installed(home, reports), await check_installer(client, home)]

    findings.append(await check_autoscaler(lister, around))
    if not lister.forbidden & {"pods", "nodes"}:
        findings.append(check_pod_slots(sites, occupants))
    return findings + [Finding("Unchecked", Level.WARNING, gap) for gap in lister.gaps]


async def list_agents(lister: Lister, home: str) -> list[DaemonSet]:
    path = paths.daemon_sets(home)
    return await lister.list(path, parse_daemon_set, labelSelector=AGENT_SELECTOR)


def check_agent_pods(
    lister: Lister, agent: DaemonSet, sites: list[TaintedNode], reports: list[NodeReport]
) -> list[Finding]:
    missing_crds = lister.unserved & {resource_of(paths.REPORTS), resource_of(paths.POLICIES)}
    visible = None if resource_of(paths.REPORTS) in lister.forbidden else reports
    return list(check_installation(agent, sites, visible, missing_crds))


async def check_coordinators(lister: Lister, home: str, kubectl: Sequence[str]) -> list[Finding]:
    """With the webhooks that they serve."""
    path = collection("/apis/apps/v1", home, "deployments")
    found = await lister.list(path, lambda raw: decode(raw, _Deployment), labelSelector=COORDINATOR_SELECTOR)
    findings = [check_coordinator(home, each.status.ready_replicas, each.spec.replicas) for each in found]
    return findings + ([webhooks] if (webhooks := await check_webhooks(lister, kubectl)) else [])


async def _check_installation(
    lister: Lister, agent: DaemonSet, sites: list[TaintedNode], reports: list[NodeReport], kubectl: Sequence[str]
) -> list[Finding]:
    home, client = agent.workload.namespace, lister.client
    findings = check_agent_pods(lister, agent, sites, reports)
    if resource_of(paths.CLUSTER_POLICIES) in lister.unserved:
        findings.append(no_cluster_policy_crd())
    findings += check_orders(await read_orders(lister, home), time.time())
    findings += [await check_user(client, home), await check_agents(client, home, agent.service_account)]
    return findings + await check_coordinators(lister, home, kubectl)
