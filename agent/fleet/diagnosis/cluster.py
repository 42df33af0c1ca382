"""The checks of the cluster as a whole."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from agent.fleet.birth.recovery import STRANDED, describe_stranded, stranded_pods
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.state import Fleet
from agent.model.daemon_set import DaemonSet
from agent.model.node import TaintedNode
from agent.model.report import NodeReport
from agent.model.wording import count, some

_INSTALLATION = "Installation"


class Occupant(NamedTuple):
    node: str
    is_agent: bool
    resizable: bool | None
    """Whether its kubelet reports running containers' resources, which it does only if it can resize them."""


def sites_for(agent: DaemonSet | None, sites: list[TaintedNode]) -> list[TaintedNode]:
    """The nodes that get an agent. Before it is installed, all but those with Windows."""
    if agent:
        return [site for site in sites if agent.placement.why_not(site) is None]
    return [site for site in sites if site.node.labels.get("kubernetes.io/os") != "windows"]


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


def not_installed(home: str, reports: list[NodeReport]) -> Finding:
    message = f"not installed in namespace {home}"
    if reports:
        message += f", but {count(len(reports), 'node')} once reported; see --daemonfit-namespace"
    return Finding(_INSTALLATION, Level.NOTE, message)


def check_installation(
    agent: DaemonSet,
    sites: list[TaintedNode],
    reports: list[NodeReport] | None,
    missing_crds: set[str],
) -> Iterator[Finding]:
    """`reports` is None if the caller may not list them."""
    home, check = agent.workload.namespace, _INSTALLATION
    if missing_crds:
        yield Finding(check, Level.PROBLEM, f"no CRD for {some(missing_crds)}; apply the chart's crds/")
    ready = f"{agent.ready} of {count(agent.desired, 'agent')} Ready in namespace {home}"
    if agent.ready and agent.ready == agent.desired:
        yield Finding(check, Level.OK, ready)
    else:
        level = Level.WARNING if agent.ready else Level.PROBLEM
        yield Finding(check, level, f"{ready}; see `kubectl -n {home} describe daemonset,pods`")
    reporting = {report.name for report in reports or ()}
    silent = tuple(site.node.name for site in sites if site.node.ready and site.node.name not in reporting)
    if silent and not missing_crds and reports is not None:
        yield Finding(check, Level.WARNING, f"no NodeReport from {some(silent)}", nodes=silent)
    if dry := tuple(report.name for report in reports or () if report.spec.dry_run):
        yield Finding(check, Level.NOTE, f"--dry-run is set on {count(len(dry), 'agent')}", nodes=dry)


def check_coordinator(home: str, ready: int, wanted: int) -> Finding:
    message = f"{ready} of {count(wanted, 'replica')} Ready"
    if ready and ready >= wanted:
        return Finding("Coordinator", Level.OK, message)
    remedy = f"see `kubectl -n {home} describe deployment,pods`"
    return Finding("Coordinator", Level.WARNING if ready else Level.PROBLEM, f"{message}; {remedy}")


def no_cluster_policy_crd() -> Finding:
    message = "no CRD for ClusterSizingPolicies, so each DaemonSet needs its own policy; apply the chart's crds/"
    return Finding(_INSTALLATION, Level.NOTE, message)


def check_stranded(fleet: Fleet) -> Iterator[Finding]:
    for pod in stranded_pods(fleet):
        remedy = "a running coordinator replaces it within two minutes; if it stays, move another pod off that node"
        yield Finding(STRANDED, Level.PROBLEM, f"{describe_stranded([pod])}; {remedy}", nodes=(pod.node or "",))
