"""Which DaemonSet pods run where at the end of the range, and whether the series to replay them exist."""

import hashlib
from collections import defaultdict

from msgspec import Struct

from agent.model.errors import UserError
from agent.model.pod import SYSTEM_CRITICAL_CLASSES, Workload
from agent.model.quantity import Amounts, Resource
from agent.model.report import NodeFacts
from agent.model.wire import format_time
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Prometheus, equals
from agent.replay.input.prometheus.history import Span, read_amount

REQUIRED = {
    metrics.POD: 'node!=""',
    metrics.REQUESTS: metrics.SIZED_RESOURCE,
    metrics.CPU_SECONDS: f'pod!="",{metrics.REAL_CONTAINER}',
    metrics.WORKING_SET: f'pod!="",{metrics.REAL_CONTAINER}',
}
ALL_MEMORY_COUNTS = "the whole working set counts as needed, page cache included"
OPTIONAL = {
    metrics.LIMITS: "pods are taken to have no limits",
    metrics.RESTARTS: "OOM kills are not seen",
    metrics.USAGE: ALL_MEMORY_COUNTS,
    metrics.RSS: ALL_MEMORY_COUNTS,
    metrics.CACHE: ALL_MEMORY_COUNTS,
}


class Survey(Struct, kw_only=True):
    namespace: str | None
    pods: dict[Workload, dict[str, str]] = {}
    """Each DaemonSet's pod, by node."""
    critical: set[Workload] = set()
    nodes: dict[str, NodeFacts] = {}
    agents: int = 0
    """The whole cluster's, or a sample's share of them."""
    notes: list[str] = []


async def survey(prometheus: Prometheus, span: Span, namespace: str | None, max_nodes: int | None) -> Survey:
    found = Survey(namespace=namespace)
    await _check_series(prometheus, span, found)
    await _find_pods(prometheus, span.end, found)
    names = {node for by_node in found.pods.values() for node in by_node}
    found.agents = max(len(names), await _count_nodes(prometheus, span.end) if namespace else 0)
    if max_nodes and len(names) > max_nodes:
        found.agents = round(found.agents * max_nodes / len(names))
        found.notes.append(f"Every figure is for a sample of {max_nodes:,} of the {len(names):,} nodes.")
        names = set(sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:max_nodes])
        for workload, by_node in found.pods.items():
            found.pods[workload] = {node: pod for node, pod in by_node.items() if node in names}
    await _describe_nodes(prometheus, span.end, names, found)
    return found


async def _check_series(prometheus: Prometheus, span: Span, found: Survey) -> None:
    async def has(metric: str, matchers: str = "", form: str = "{}") -> bool:
        return bool(await prometheus.at(f"count({form.format(prometheus.select(metric, matchers))})", span.end))

    required = {metrics.OWNER: metrics.OWNED_BY_DAEMON_SET} | REQUIRED
    missing = defaultdict(list)
    for metric, matchers in required.items():
        if not await has(metric, matchers):
            missing[metrics.exporter(metric)].append(prometheus.select(metric, matchers))
    if missing:
        lacks = ", and no ".join(f"{' or '.join(names)} from {exporter}" for exporter, names in missing.items())
        raise UserError(
            f"at {format_time(span.end)}, {prometheus.address} has no {lacks}; "
            "scrape and keep those series, or check --end and --selector"
        )
    if not await has(metrics.CPU_SECONDS, REQUIRED[metrics.CPU_SECONDS], f"rate({{}}[{span.rate_window}s])"):
        raise UserError(f"{metrics.CPU_SECONDS} is scraped less than twice in {span.rate_window}s; raise --step")
    absent = defaultdict(list)
    for metric, effect in OPTIONAL.items():
        if not await has(metric):
            absent[metrics.exporter(metric), effect].append(metric)
    found.notes += [f"No {' or '.join(names)} from {by}: {effect}." for (by, effect), names in absent.items()]


async def _find_pods(prometheus: Prometheus, time: int, found: Survey) -> None:
    def owners(namespace: str | None) -> str:
        in_namespace = equals("namespace", namespace) if namespace else ""
        return prometheus.select(metrics.OWNER, metrics.OWNED_BY_DAEMON_SET, in_namespace)

    groups = await prometheus.at(f"count by (cluster, namespace) ({owners(found.namespace)})", time)
    if len(clusters := sorted({series["cluster"] for series in groups})) > 1:
        example = equals("cluster", clusters[-1])
        raise UserError(
            f"{prometheus.address} holds {len(clusters)} clusters; choose one, as in --selector '{example}'"
        )
    for namespace in sorted(series["namespace"] for series in groups):
        owned = await prometheus.at(f"count by (pod, owner_name) ({owners(namespace)})", time)
        workloads = {series["pod"]: Workload(namespace, series["owner_name"]) for series in owned}
        placed = prometheus.select(metrics.POD, equals("namespace", namespace), REQUIRED[metrics.POD])
        query = f"count by (pod, node, priority_class) ({placed} and on (pod) {owners(namespace)})"
        for series in await prometheus.at(query, time):
            if workload := workloads.get(series["pod"]):
                found.pods.setdefault(workload, {})[series["node"]] = series["pod"]
                if series["priority_class"] in SYSTEM_CRITICAL_CLASSES:
                    found.critical.add(workload)
    if not found.pods:
        where = f"in {found.namespace}" if found.namespace else f"in both {metrics.OWNER} and {metrics.POD}"
        raise UserError(f"kube-state-metrics shows no DaemonSet pod {where}; check --namespace and --selector")


async def _count_nodes(prometheus: Prometheus, time: int) -> int:
    """Those that run a DaemonSet of any namespace, and so would run an agent."""
    placed = prometheus.select(metrics.POD, REQUIRED[metrics.POD])
    owned = prometheus.select(metrics.OWNER, metrics.OWNED_BY_DAEMON_SET)
    return len(await prometheus.at(f"count by (node) ({placed} and on (namespace, pod) {owned})", time))


async def _describe_nodes(prometheus: Prometheus, time: int, names: set[str], found: Survey) -> None:
    allocatable: defaultdict[str, Amounts] = defaultdict(dict)
    query = f"max by (node, resource) ({prometheus.select(metrics.ALLOCATABLE, metrics.SIZED_RESOURCE)})"
    for series in await prometheus.at(query, time):
        if amount := read_amount(series):
            allocatable[series["node"]][Resource(series["resource"])] = amount
    query = f"count by (node, {metrics.INSTANCE_TYPE}) ({prometheus.select(metrics.NODE_LABELS)})"
    types = {
        series["node"]: kind for series in await prometheus.at(query, time) if (kind := series[metrics.INSTANCE_TYPE])
    }
    if not allocatable:
        found.notes.append(f"No {metrics.ALLOCATABLE} from kube-state-metrics: need is not plotted against node size.")
    if not types:
        found.notes.append(
            f"No instance types in {metrics.NODE_LABELS}: give kube-state-metrics "
            "--metric-labels-allowlist=nodes=[node.kubernetes.io/instance-type]."
        )
    found.nodes = {name: NodeFacts(allocatable=allocatable[name], instance_type=types.get(name, "")) for name in names}
