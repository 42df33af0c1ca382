"""The checks of the cluster as a whole. `CHECKS`, at the end, says which command shows each, and in what order."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Flag, auto
from typing import NamedTuple

from agent.fleet.missing import STRANDED, Stranded
from agent.insight.findings import Finding, Fix, Level
from agent.insight.harm import RESTORES
from agent.insight.overview import HARM_INPUTS, coverage_of, harms_of, shown_orders
from agent.insight.snapshot import DAEMONS, NOTHING, SIZERS, Lack, Part, Snapshot, Webhooks
from agent.insight.stranded import STRANDED_INPUTS, describe_absence, describe_cause, stranded_with_remedies
from agent.insight.workloads import CONTAINER_NAME, unmatched_containers
from agent.model.cluster_policy import Omission
from agent.model.control import Control
from agent.model.harm import Harm
from agent.model.node import Node, TaintedNode
from agent.model.policy import Autoscaler, governing
from agent.model.reason import Alert, reasons
from agent.model.wording import count, some

HARM = "Harm"
_INSTALLATION, _PERMISSIONS, _WEBHOOKS, _AUTOSCALER = "Installation", "Permissions", "Webhooks", "Autoscaler"
_WITHOUT_WEBHOOKS = "new pods start at their template's size, and nothing is evicted"
_SAMPLES = {
    Autoscaler.KARPENTER: "Karpenter plans with each DaemonSet's newest pod",
    Autoscaler.CLUSTER_AUTOSCALER: "Cluster Autoscaler plans with the daemons of one node in each group",
}
_LEFT_OUT_BY_MISTAKE = (Omission.REJECTED, Omission.INVALID_POLICY, Omission.INVALID_ANNOTATION, Omission.UNREADABLE)


class Command(Flag):
    STATUS = auto()
    DOCTOR = auto()


class Check(NamedTuple):
    run: Callable[[Snapshot], Iterator[Finding]]
    shown_by: Command
    reads: Part


def inputs_of(command: Command) -> Part:
    """Returns the parts that this command's checks read."""
    parts = NOTHING
    for check in CHECKS:
        parts |= check.reads if command in check.shown_by else NOTHING
    return parts


def run_checks(snapshot: Snapshot, command: Command) -> list[Finding]:
    return [finding for check in CHECKS if command in check.shown_by for finding in check.run(snapshot)]


def _linux_nodes(snapshot: Snapshot) -> list[TaintedNode]:
    return [site for site in snapshot.nodes if site.node.labels.get("kubernetes.io/os") != "windows"]


def _agents_nodes(snapshot: Snapshot) -> list[Node]:
    """Returns the nodes that get an agent. Before it is installed, those are all but the ones with Windows."""
    agent = snapshot.agent
    return [site.node for site in _linux_nodes(snapshot) if agent is None or agent.placement.why_not(site) is None]


def _harm(snapshot: Snapshot) -> Iterator[Finding]:
    if (harms := harms_of(snapshot)) is None or snapshot.is_uninstalled:
        return
    is_partial = harms.uncounted_pods or harms.unreported_pods
    if not harms.daemon_sets or is_partial:
        yield Finding(HARM, Level.NOTE if is_partial else Level.OK, harms.summary)
    # The next check tells of the pods that are missing.
    for each in (each for each in harms.daemon_sets if each.counts.keys() != {Harm.MISSING}):
        level = Level.PROBLEM if each.ongoing else Level.WARNING if each.suspected else Level.NOTE
        message = f"{each.daemon_set}: {each.describe(snapshot.now)}; {each.verdict}"
        message += f" ({each.evidence})" if each.evidence else ""
        fixes = (Fix(RESTORES, (), each.stop),) if each.stop else ()
        yield Finding(HARM, level, message, fixes, each.nodes)


def _stranded(snapshot: Snapshot) -> Iterator[Finding]:
    """A DaemonSet's pods that fare alike make one finding."""
    alike: defaultdict[tuple[str, str], list[Stranded]] = defaultdict(list)
    for each, remedy in stranded_with_remedies(snapshot):
        alike[str(each.workload), f"{describe_cause(each)}; {remedy}"].append(each)
    for (daemon_set, why), group in sorted(alike.items()):
        nodes = tuple(node for each in group for node in each.nodes)
        pods = some(f"{pod.namespace}/{pod.name} on {pod.node}" for each in group if (pod := each.pod))
        what = f"{pods} cannot start" if pods else describe_absence(daemon_set, group[0].node_count, nodes)
        yield Finding(STRANDED, Level.PROBLEM, f"{what}: {why}", nodes=nodes)


def _versions(snapshot: Snapshot) -> Iterator[Finding]:
    server, nodes = snapshot.server_version, [site.node for site in _linux_nodes(snapshot)]
    check, match = "Kubernetes", re.match(r"v?([0-9]+)\.([0-9]+)", server)
    if match and (int(match[1]), int(match[2])) < (1, 33):
        yield Finding(check, Level.PROBLEM, f"the API server is {server}; upgrade to 1.33 or later")
    else:
        yield Finding(check, Level.OK, f"the API server is {server}")
    if old := tuple(node.name for node in nodes if not node.resizes_in_place):
        message = f"pods change only by eviction where the kubelet is older than 1.33: {some(old)}"
        yield Finding(check, Level.WARNING, message, nodes=old)
    if rising := tuple(node.name for node in nodes if node.resizes_in_place and not node.lowers_memory_limits):
        message = f"memory limits can only rise on {count(len(rising), 'node')} with a 1.33 kubelet"
        yield Finding(check, Level.NOTE, message, nodes=rising)


def _resizing(snapshot: Snapshot) -> Iterator[Finding]:
    check, remedy = "Resizing", "enable the feature gate InPlacePodVerticalScaling"
    able = {each.node for each in snapshot.occupants if each.resizable}
    doubtful = {each.node for each in snapshot.occupants if each.resizable is False} - able
    new_enough = (site.node.name for site in _linux_nodes(snapshot) if site.node.resizes_in_place)
    if not snapshot.serves_resize:
        yield Finding(check, Level.PROBLEM, f"the API server has no pods/resize; {remedy}")
    elif unable := tuple(name for name in new_enough if name in doubtful):
        message = f"no running container reports its resources on {some(unable)}; {remedy} on those kubelets"
        yield Finding(check, Level.WARNING, message, nodes=unable)
    else:
        yield Finding(check, Level.OK, "the API server has pods/resize")


def _installation(snapshot: Snapshot) -> Iterator[Finding]:
    agent, home, reports, check = snapshot.agent, snapshot.home, snapshot.reports, _INSTALLATION
    if snapshot.is_uninstalled:
        once = f", but {count(len(reports), 'node')} once reported; see --daemonfit-namespace" if reports else ""
        yield Finding(check, Level.NOTE, f"not installed in namespace {home}{once}")
        return
    if agent is None:
        yield Finding(check, Level.NOTE, f"the agents were not checked; {count(len(reports), 'NodeReport')} seen")
        return
    if missing_crds := {gap.resource for gap in snapshot.gaps_in(Part.REPORTS | Part.POLICIES, Lack.UNSERVED)}:
        yield Finding(check, Level.PROBLEM, f"no CRD for {some(missing_crds)}; apply the chart's crds/")
    ready = f"{agent.ready} of {count(agent.desired, 'agent')} Ready in namespace {home}"
    if agent.ready and agent.ready == agent.desired:
        yield Finding(check, Level.OK, ready)
    else:
        level = Level.WARNING if agent.ready else Level.PROBLEM
        yield Finding(check, level, f"{ready}; see `kubectl -n {home} describe daemonset,pods`")
    reporting = {report.name for report in reports}
    silent = tuple(node.name for node in _agents_nodes(snapshot) if node.ready and node.name not in reporting)
    if silent and not missing_crds and not snapshot.is_forbidden(Part.REPORTS):
        yield Finding(check, Level.WARNING, f"no NodeReport from {some(silent)}", nodes=silent)
    if dry := tuple(report.name for report in reports if report.spec.dry_run):
        yield Finding(check, Level.NOTE, f"--dry-run is set on {count(len(dry), 'agent')}", nodes=dry)


def _cluster_policy_crd(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.agent and snapshot.gaps_in(Part.CLUSTER_POLICIES, Lack.UNSERVED):
        message = "no CRD for ClusterSizingPolicies, so each DaemonSet needs its own policy; apply the chart's crds/"
        yield Finding(_INSTALLATION, Level.NOTE, message)


def _orders(snapshot: Snapshot) -> Iterator[Finding]:
    """An order for one DaemonSet that ends by itself is only a note."""
    for order in () if snapshot.is_uninstalled else shown_orders(snapshot):
        words = ["daemonfit", "resume", *filter(None, [order.daemon_set, order.node and f"--node={order.node}"])]
        words += ["--all"] * any(each.unread for each in snapshot.orders.pauses)
        level = Level.NOTE if order.daemon_set and order.until else Level.WARNING
        check, nodes = "Orders" if order.daemon_set else _INSTALLATION, (order.node,) if order.node else ()
        yield Finding(check, level, f"{order.summary}; `{shlex.join(words)}` ends that", nodes=nodes)


def _callers_permissions(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.is_forbidden(Part.AGENT):
        return  # What the caller needs depends on whether daemonfit is installed.
    if (denied := snapshot.denied_to_caller) is None:
        yield Finding(_PERMISSIONS, Level.NOTE, "yours were not checked: you may not create selfsubjectaccessreviews")
    elif denied:
        lead = "" if snapshot.agent else "somebody else must install the chart: "
        yield Finding(_PERMISSIONS, Level.WARNING, f"{lead}you may not {', '.join(denied)}")
    else:
        message = "you may use every command" if snapshot.agent else "you may install the chart"
        yield Finding(_PERMISSIONS, Level.OK, message)


def _agents_permissions(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.agent is None:
        return
    if (denied := snapshot.denied_to_agents) is None:
        yield Finding(_PERMISSIONS, Level.NOTE, "the agents' were not checked: you may not create subjectaccessreviews")
    elif denied:
        yield Finding(_PERMISSIONS, Level.PROBLEM, f"the agents may not {', '.join(denied)}; apply the chart again")
    else:
        yield Finding(_PERMISSIONS, Level.OK, "the agents may watch, resize, evict and report")


def _coordinators(snapshot: Snapshot) -> Iterator[Finding]:
    for ready, wanted in snapshot.coordinators:
        message = f"{ready} of {count(wanted, 'replica')} Ready"
        if ready and ready >= wanted:
            yield Finding("Coordinator", Level.OK, message)
        else:
            remedy = f"see `kubectl -n {snapshot.home} describe deployment,pods`"
            yield Finding("Coordinator", Level.WARNING if ready else Level.PROBLEM, f"{message}; {remedy}")


def _webhooks(snapshot: Snapshot) -> Iterator[Finding]:
    if (webhooks := snapshot.webhooks) is None:
        return
    check, without = _WEBHOOKS, _WITHOUT_WEBHOOKS
    if webhooks.missing_configurations > 1:
        yield Finding(check, Level.NOTE, f"there is no coordinator, so {without}")
    elif webhooks.missing_configurations:
        yield Finding(check, Level.PROBLEM, "one of the two webhook configurations is missing; apply the chart again")
    elif not webhooks.has_current_authority:
        message = f"the caBundle is missing or has expired, so {without}; the coordinator writes it, so read its log"
        yield Finding(check, Level.PROBLEM, message)
    elif webhooks.service is None:
        yield Finding(check, Level.NOTE, "served from outside")
    elif webhooks.failure:
        message = f"the API server cannot reach the coordinator ({webhooks.failure}), so {without}"
        yield Finding(check, Level.PROBLEM, f"{message}; {_route_remedy(webhooks.endpoints, *webhooks.service)}")
    elif webhooks.passed_over or webhooks.selector_error:
        yield _narrowed(webhooks, snapshot.scope.kubectl)
    elif not webhooks.may_call:
        yield Finding(check, Level.NOTE, "registered; not called, as you may not get services/proxy")
    else:
        yield Finding(check, Level.OK, "the API server reaches the coordinator, and the caBundle is current")


def _admission_net(snapshot: Snapshot) -> Iterator[Finding]:
    if not snapshot.coordinators:
        return
    check = "Admission net"
    without = "a daemon that may preempt is not shrunk, and others may not fit while no coordinator answers"
    if snapshot.has_net is None:
        yield Finding(check, Level.NOTE, "not checked, as its MutatingAdmissionPolicy could not be read")
    elif snapshot.has_net:
        yield Finding(check, Level.OK, "installed")
    elif snapshot.net_version:
        remedy = f"install again, with the value admissionNet.apiVersion={snapshot.net_version} for `helm template`"
        yield Finding(check, Level.WARNING, f"not installed, so {without}; {remedy}")
    else:
        yield Finding(check, Level.NOTE, f"it needs MutatingAdmissionPolicy, as from Kubernetes 1.36; so {without}")


def _route_remedy(endpoints: list[tuple[str, int]] | None, namespace: str, service: str) -> str:
    otherwise = "if the control plane has no route to pods, set coordinator.hostNetwork"
    if endpoints is None:
        return (
            f"check that the coordinator is Ready, and open coordinator.ports.webhook to the control plane; {otherwise}"
        )
    if not endpoints:
        return f"no coordinator is Ready; see `kubectl -n {namespace} describe deployment/{service}`"
    ports, addresses = some({str(port) for _, port in endpoints}), some({address for address, _ in endpoints})
    where = f"from the control plane to the coordinator's pods, now at {addresses}"
    return f"open TCP port {ports} {where}, in firewalls, security groups and NetworkPolicies; {otherwise}"


def _narrowed(webhooks: Webhooks, kubectl: Sequence[str]) -> Finding:
    commands = []
    for resource, names in webhooks.narrowed.items():
        wide = [{"name": name, "namespaceSelector": None, "objectSelector": None} for name in names]
        patch = json.dumps({"webhooks": wide}, separators=(",", ":"))
        commands.append(shlex.join([*kubectl, "patch", resource, "daemonfit", "-p", patch]))
    lines = ("namespaceSelector: {}", "objectSelector: {}")
    fixes = (Fix("in that webhook, and in whatever narrowed it", lines, " && ".join(commands)),)
    what = f"a selector narrows the webhook {some(name for names in webhooks.narrowed.values() for name in names)}"
    if error := webhooks.selector_error:
        return Finding(_WEBHOOKS, Level.WARNING, f"{what}, and what it leaves out is not known ({error})", fixes)
    missed = some(set(map(str, webhooks.passed_over)))
    return Finding(_WEBHOOKS, Level.PROBLEM, f"{what}: for {missed}, {_WITHOUT_WEBHOOKS}", fixes)


def _pause_in_reports(snapshot: Snapshot) -> Iterator[Finding]:
    """The reports show the fleet's pause to a caller who may not read the orders."""
    paused = sum(each.spec.control != Control.RUNNING for each in snapshot.reports)
    if paused and snapshot.is_forbidden(Part.ORDERS):
        yield Finding("Orders", Level.WARNING, f"the fleet is paused, by the reports of {count(paused, 'agent')}")


def _policies(snapshot: Snapshot) -> Iterator[Finding]:
    every, unusable = coverage_of(snapshot) or (), reasons(Alert.POLICY_UNUSABLE)
    left_out = filter(None, (snapshot.left_out.get(each.daemon_set) for each in every))
    if failed := [f"{each.daemon_set} ({each.reason})" for each in left_out if each.reason in _LEFT_OUT_BY_MISTAKE]:
        yield Finding("Policies", Level.PROBLEM, f"a ClusterSizingPolicy cannot be applied to {some(failed)}")
    if broken := [f"{each.daemon_set} ({each.state})" for each in every if each.state in unusable]:
        yield Finding("Policies", Level.PROBLEM, f"not followed for {some(broken)}")
    if stopped := [each.daemon_set for each in every if each.shrink_stop]:
        yield Finding("Policies", Level.WARNING, f"shrinking has stopped, after failures, for {some(stopped)}")


def _autoscaler(snapshot: Snapshot) -> Iterator[Finding]:
    found, check = snapshot.autoscaler, _AUTOSCALER
    heeded = {policy.fleet.autoscaler for policy in snapshot.policies} - {Autoscaler.NONE}
    if snapshot.autoscaler_error is not None:
        yield Finding(check, Level.NOTE, f"cannot tell: {snapshot.autoscaler_error}")
    elif found == Autoscaler.NONE and heeded:
        yield Finding(check, Level.NOTE, f"none found, but the coordinator works as under {min(heeded)}")
    elif found == Autoscaler.NONE:
        yield Finding(check, Level.OK, "none found; if your provider hides one, set coordinator.autoscaler")
    else:
        # The ConfigMap is named, since whoever may write in any namespace can leave one behind.
        config_map = snapshot.autoscaler_config_map
        sample = _SAMPLES[found] + (f" (found by the ConfigMap {config_map})" if config_map else "")
        if snapshot.policies and found not in heeded:
            message = f"{sample}, but no policy's status says so; check the value coordinator.autoscaler"
            yield Finding(check, Level.WARNING, message)
        else:
            yield Finding(check, Level.NOTE, f"{sample}; daemonfit keeps that sample at a reference size")


def _pod_slots(snapshot: Snapshot) -> Iterator[Finding]:
    if snapshot.is_forbidden(Part.OCCUPANTS | Part.NODES):
        return
    pods = Counter(each.node for each in snapshot.occupants)
    served = {each.node for each in snapshot.occupants if each.is_agent}
    nodes = (node for node in _agents_nodes(snapshot) if node.name not in served)
    if full := tuple(node.name for node in nodes if 0 < node.max_pods <= pods[node.name]):
        message = f"no pod slot for the agent, which preempts nothing, on {some(full)}; move a pod off each"
        yield Finding("Pod slots", Level.WARNING, message, nodes=full)
    else:
        yield Finding("Pod slots", Level.OK, "every node has room for the agent's pod")


def _unchecked(snapshot: Snapshot) -> Iterator[Finding]:
    return (Finding("Unchecked", Level.WARNING, gap) for gap in snapshot.unchecked)


def _cluster_policy_entries(snapshot: Snapshot) -> Iterator[Finding]:
    """An entry of a cluster policy may be meant for only one DaemonSet, so this needs those of every namespace."""
    by_source: defaultdict[str, list[set[str]]] = defaultdict(list)
    for daemon in () if snapshot.scope.namespace else snapshot.daemons:
        if (policy := governing(daemon.workload, snapshot.policies, ())[0]) and policy.generated_by:
            by_source[policy.generated_by].append(unmatched_containers(daemon, policy, snapshot))
    for source, each in sorted(by_source.items()):
        if names := set.intersection(*each):
            message = f"containerName {some(names)} in ClusterSizingPolicy {source} matches no container that it covers"
            yield Finding(CONTAINER_NAME, Level.WARNING, message)


_BOTH = Command.STATUS | Command.DOCTOR

CHECKS = (
    Check(_harm, Command.DOCTOR, Part.AGENT | HARM_INPUTS & ~Part.HISTORY | Part.PAST_HARM),
    Check(_stranded, Command.DOCTOR, STRANDED_INPUTS),
    Check(_versions, Command.DOCTOR, Part.API_SERVER | Part.NODES),
    Check(_resizing, Command.DOCTOR, Part.API_SERVER | Part.NODES | Part.OCCUPANTS),
    Check(_installation, _BOTH, Part.AGENT | Part.NODES | Part.POLICIES | Part.REPORTS),
    Check(_cluster_policy_crd, Command.DOCTOR, Part.AGENT | Part.CLUSTER_POLICIES),
    Check(_orders, Command.DOCTOR, Part.AGENT | Part.ORDERS),
    Check(_callers_permissions, Command.DOCTOR, Part.AGENT | Part.PERMISSIONS),
    Check(_agents_permissions, Command.DOCTOR, Part.AGENT | Part.PERMISSIONS),
    Check(_coordinators, _BOTH, Part.AGENT | Part.COORDINATORS),
    Check(_webhooks, _BOTH, Part.AGENT | Part.WEBHOOKS),
    Check(_admission_net, Command.DOCTOR, Part.AGENT | Part.COORDINATORS | Part.NET),
    Check(_pause_in_reports, Command.STATUS, Part.ORDERS | Part.REPORTS),
    Check(_policies, Command.STATUS, DAEMONS | SIZERS),
    Check(_autoscaler, Command.DOCTOR, Part.AUTOSCALER | Part.POLICIES),
    Check(_pod_slots, Command.DOCTOR, Part.AGENT | Part.NODES | Part.OCCUPANTS),
    Check(_unchecked, Command.DOCTOR, NOTHING),
    Check(_cluster_policy_entries, Command.DOCTOR, DAEMONS | Part.POLICIES | Part.CONTAINER_NAMES),
)
"""`status` has sections for harm, stranded daemons, orders and gaps, and `doctor` a verdict on each policy."""
