"""The checks of the cluster as a whole."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from agent.cli.doctor.autoscaler import check_autoscaler
from agent.cli.doctor.permissions import check_agents, check_installer, check_user
from agent.cli.doctor.surroundings import Surroundings
from agent.cli.doctor.webhooks import check_webhooks
from agent.cli.listing import UNFINISHED, Lister, resource_of
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.wording import count, some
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


class Occupant(NamedTuple):
    node: str
    is_agent: bool
    resizable: bool | None
    """Whether its kubelet reports running containers' resources, which it does only if it can resize them."""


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
    sites = [site for site in around.sites if site.node.labels.get("kubernetes.io/os") != "windows"]
    version = decode(await client.get("/version"), _Version).git_version
    served = any(each.name == "pods/resize" for each in decode(await client.get("/api/v1"), _Discovery).resources)
    occupants = await lister.list(paths.pods(), parse_occupant, fieldSelector=UNFINISHED)
    findings = [*check_versions(version, sites), check_resizing(served, sites, occupants)]

    agents = await lister.list(
        collection("/apis/apps/v1", home, "daemonsets"), parse_daemon_set, labelSelector=AGENT_SELECTOR
    )
    reports = await lister.list(paths.REPORTS, parse_report)
    if agents:
        sites = [site for site in sites if agents[0].placement.why_not(site) is None]
        findings += await _check_installation(lister, agents[0], sites, reports)
    elif "daemonsets.apps" not in lister.forbidden:
        message = f"not installed in namespace {home}"
        if reports:
            message += f", but {count(len(reports), 'node')} once reported; see --daemonfit-namespace"
        findings += [Finding("Installation", Level.NOTE, message), await check_installer(client, home)]

    findings.append(await check_autoscaler(lister, around))
    if not lister.forbidden & {"pods", "nodes"}:
        findings.append(check_pod_slots(sites, occupants))
    return findings + [Finding("Unchecked", Level.WARNING, gap) for gap in lister.gaps]


def check_versions(server: str, sites: list[TaintedNode]) -> Iterator[Finding]:
    check, match = "Kubernetes", re.match(r"v?([0-9]+)\.([0-9]+)", server)
    if match and (int(match[1]), int(match[2])) < (1, 33):
        yield Finding(check, Level.PROBLEM, f"the API server is {server}; upgrade to 1.33 or later")
    else:
        yield Finding(check, Level.OK, f"the API server is {server}")
    if old := tuple(site.node.name for site in sites if not site.node.resizes_in_place):
        message = f"pods change only by eviction where the kubelet is older than 1.33: {some(old)}"
        yield Finding(check, Level.WARNING, message, nodes=old)
    if rising := tuple(s.node.name for s in sites if s.node.resizes_in_place and not s.node.lowers_memory_limits):
        message = f"memory limits can only rise on {count(len(rising), 'node')} with a 1.33 kubelet"
        yield Finding(check, Level.NOTE, message, nodes=rising)


def check_resizing(served: bool, sites: list[TaintedNode], occupants: list[Occupant]) -> Finding:
    check, remedy = "Resizing", "enable the feature gate InPlacePodVerticalScaling"
    if not served:
        return Finding(check, Level.PROBLEM, f"the API server has no pods/resize; {remedy}")
    able = {each.node for each in occupants if each.resizable}
    doubtful = {each.node for each in occupants if each.resizable is False} - able
    if unable := tuple(site.node.name for site in sites if site.node.resizes_in_place and site.node.name in doubtful):
        message = f"no running container reports its resources on {some(unable)}; {remedy} on those kubelets"
        return Finding(check, Level.WARNING, message, nodes=unable)
    return Finding(check, Level.OK, "the API server has pods/resize")


def check_pod_slots(sites: list[TaintedNode], occupants: list[Occupant]) -> Finding:
    pods, served = Counter(each.node for each in occupants), {each.node for each in occupants if each.is_agent}
    nodes = (site.node for site in sites if site.node.name not in served)
    if full := tuple(node.name for node in nodes if 0 < node.max_pods <= pods[node.name]):
        message = f"no pod slot for the agent, which preempts nothing, on {some(full)}; move a pod off each"
        return Finding("Pod slots", Level.WARNING, message, nodes=full)
    return Finding("Pod slots", Level.OK, "every node has room for the agent's pod")


async def _check_installation(
    lister: Lister, agent: DaemonSet, sites: list[TaintedNode], reports: list[NodeReport]
) -> list[Finding]:
    home, check = agent.workload.namespace, "Installation"
    findings = []
    if missing := lister.unserved & {resource_of(paths.REPORTS), resource_of(paths.POLICIES)}:
        findings.append(Finding(check, Level.PROBLEM, f"no CRD for {some(missing)}; apply the chart's crds/"))
    ready = f"{agent.ready} of {count(agent.desired, 'agent')} Ready in namespace {home}"
    if agent.ready and agent.ready == agent.desired:
        findings.append(Finding(check, Level.OK, ready))
    else:
        level = Level.WARNING if agent.ready else Level.PROBLEM
        findings.append(Finding(check, level, f"{ready}; see `kubectl -n {home} describe daemonset,pods`"))
    reporting = {report.name for report in reports}
    silent = tuple(site.node.name for site in sites if site.node.ready and site.node.name not in reporting)
    if silent and not missing and resource_of(paths.REPORTS) not in lister.forbidden:
        findings.append(Finding(check, Level.WARNING, f"no NodeReport from {some(silent)}", nodes=silent))
    if dry := tuple(report.name for report in reports if report.spec.dry_run):
        findings.append(Finding(check, Level.NOTE, f"--dry-run is set on {count(len(dry), 'agent')}", nodes=dry))
    switch = await lister.list(paths.config_maps(home), parse_control, fieldSelector=f"metadata.name={CONTROL_NAME}")
    if switch and switch[0] != Control.RUNNING:
        findings.append(Finding(check, Level.WARNING, f"the fleet is {switch[0]}; `daemonfit resume` ends that"))

    findings += [await check_user(lister.client, home), await check_agents(lister.client, home, agent.service_account)]
    return findings + ([webhooks] if (webhooks := await check_webhooks(lister)) else [])
