"""What a Prometheus holds for the range: how the exporters are scraped, and which DaemonSet pods ran where."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import or_

from msgspec import Struct

from agent.model.errors import UserError
from agent.model.pod import SYSTEM_CRITICAL_CLASSES, Workload
from agent.model.quantity import Amounts, Resource
from agent.model.report import NodeFacts
from agent.model.target import Target, is_targeted, refuse_unknown
from agent.model.wire import format_time
from agent.model.wording import count, some
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Prometheus, equals
from agent.replay.input.prometheus.history import Life, Span, Stay, find_stays, read_amount
from agent.replay.input.prometheus.metrics import CADVISOR, EXPORTED, IDENTITY, KUBE_STATE, Naming, Rename, unexported

_WITNESSES = {
    KUBE_STATE: (metrics.POD, metrics.OWNER, metrics.REQUESTS, metrics.LAST_TERMINATED, metrics.NODE_LABELS),
    CADVISOR: (metrics.WORKING_SET,),
}
"""Between them, an exporter's have every label that is read. The first tells how it is scraped."""
_OF_ONE_POD = "namespace, pod, uid, owner_kind, owner_name, owner_is_controller"
_OF_ONE_SCRAPE = ("instance", "pod", "container", "node")
"""Words in the labels by which the shards of one kube-state-metrics differ."""

REQUIRED = {
    metrics.POD: 'node!=""',
    metrics.REQUESTS: metrics.SIZED_RESOURCE,
    metrics.CPU_SECONDS: f'pod!="",{metrics.REAL_CONTAINER}',
    metrics.WORKING_SET: f'pod!="",{metrics.REAL_CONTAINER}',
}
ALL_MEMORY_COUNTS = "the whole working set counts as needed, page cache included"
KILLS_UNSEEN = "OOM kills are not seen"
OPTIONAL = {
    metrics.LIMITS: "pods are taken to have no limits",
    metrics.RESTARTS: KILLS_UNSEEN,
    metrics.USAGE: ALL_MEMORY_COUNTS,
    metrics.RSS: ALL_MEMORY_COUNTS,
    metrics.CACHE: ALL_MEMORY_COUNTS,
}
REPLACEMENT_SECONDS = 900
"""A pod that has been gone for longer, from a node that is still there, is not coming back."""


class Survey(Struct, kw_only=True):
    namespace: str | None
    targets: Collection[Target] = ()
    stays: dict[Workload, dict[str, Stay]] = {}
    critical: set[Workload] = set()
    nodes: dict[str, NodeFacts] = {}
    weights: dict[str, float] = {}
    """The share of the history that each node lived."""
    departed: set[str] = set()
    agents: int = 0
    """The whole cluster's on average, or a sample's share of them."""
    notes: list[str] = []


async def survey(
    prometheus: Prometheus,
    span: Span,
    namespace: str | None,
    targets: Collection[Target],
    max_nodes: int | None,
    renames: Sequence[Rename] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Survey:
    found = Survey(namespace=namespace, targets=targets)
    await learn_labels(prometheus, span.end, renames)
    await _check_series(prometheus, span, found)
    found.notes += await check_one_cluster(prometheus, span)
    lives = await _find_stays(prometheus, span, found, progress)
    history = reduce(or_, lives.values())
    names, agents = set[str]().union(*found.stays.values()), sum(map(len, lives.values())) / len(history)
    if max_nodes and len(names) > max_nodes:
        agents *= max_nodes / len(names)
        found.notes.append(f"Every figure is for a sample of {max_nodes:,} of the {len(names):,} nodes.")
        names = set(sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:max_nodes])
    for workload, stays in found.stays.items():
        found.stays[workload] = {node: stay for node, stay in stays.items() if node in names}
    found.agents = max(round(agents), 1)
    found.weights = {name: len(lives[name]) / len(history) for name in names}
    found.departed = {name for name in names if lives[name].end < history.end}
    if min(found.weights.values()) < 1:
        found.notes.append(
            f"{len(found.departed):,} of the {count(len(names), 'node')} have gone, and there were "
            f"{sum(found.weights.values()):,.1f} on average. Each counts in means and room by the time that it lived, "
            "and in full for a suggested template."
        )
    await _describe_nodes(prometheus, span, names, found)
    return found


async def learn_labels(prometheus: Prometheus, time: int, renames: Sequence[Rename]) -> None:
    async def has(witnesses: Sequence[str], *matchers: str) -> bool:
        for metric in witnesses:
            if await prometheus.at(f"count({prometheus.select(metric, *matchers)})", time):
                return True
        return False

    namings, unused = {}, set(renames)
    for exporter, witnesses in _WITNESSES.items():
        actual = {}
        for rename in renames:
            if rename.exporter in (None, exporter) and await has(witnesses, f'{rename.actual}!=""'):
                actual[rename.usual] = rename.actual
                unused.discard(rename)
        open_labels = [label for label in IDENTITY if label not in actual]
        pushed = {label: EXPORTED + label for label in open_labels if await has(witnesses, f'{EXPORTED}{label}!=""')}
        # cAdvisor's series of whole nodes have nothing to push aside.
        of_pods = [f'{actual.get(label, label)}!=""' for label in ("pod", "container")[: 1 + (exporter == CADVISOR)]]
        if pushed and await has(witnesses[:1], *of_pods, *unexported(pushed.values())):
            namings[exporter] = Naming(actual, absent=tuple(pushed.values()))
        else:
            namings[exporter] = Naming(actual | pushed)
    if unused:
        raise UserError(f"--rename-label: no series that is read has the label {min(each.actual for each in unused)}")
    prometheus.namings = namings


async def check_one_cluster(prometheus: Prometheus, span: Span) -> list[str]:
    """Returns notes on labels that may tell clusters apart, although their names do not say so."""
    owners = prometheus.select(metrics.OWNER, metrics.OWNED_BY_DAEMON_SET)
    over_time: defaultdict[str, set[str]] = defaultdict(set)
    for piece in span.pieces():
        query = f"count without ({_OF_ONE_POD}) (last_over_time({owners}{piece.window}))"
        for series in await prometheus.at(query, piece.end):
            for label, value in series.metric.items():
                over_time[label].add(value)

    async def pods_by(label: str) -> dict[str, float]:
        query = f"count by ({label}) (count by ({', '.join(filter(None, (label, 'namespace, pod')))}) ({owners}))"
        return {series[label]: series.amount or 0 for series in await prometheus.at(query, span.end)}

    pods, notes = sum((await pods_by("")).values()), []
    for label in sorted(over_time.keys() - {*IDENTITY, *prometheus.namings[KUBE_STATE].actual.values()}):
        names_a_cluster, values = "cluster" in label.lower(), over_time[label]
        if not label.isidentifier() or (not names_a_cluster and any(word in label for word in _OF_ONE_SCRAPE)):
            continue
        # Replicas, and second scrapes, have the same pods under each value.
        split = max((by_value := await pods_by(label)).values(), default=0) < pods
        values |= by_value.keys() if split else set()
        choose = f"choose one, as in --selector '{equals(label, max(values))}'"
        if names_a_cluster and len(values) > 1:
            raise UserError(f"{prometheus.address} holds {len(values)} clusters; {choose}")
        if split:
            notes.append(
                f"The pods of {len(values)} values of {label} are counted together. If those are clusters, {choose}."
            )
    return notes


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
            "scrape and keep those series, or check --end, --selector and --rename-label"
        )
    if not await has(metrics.CPU_SECONDS, REQUIRED[metrics.CPU_SECONDS], f"rate({{}}[{span.rate_window}s])"):
        raise UserError(f"{metrics.CPU_SECONDS} is scraped less than twice in {span.rate_window}s; raise --step")
    absent = defaultdict(list)
    for metric, effect in OPTIONAL.items():
        if not await has(metric):
            absent[metrics.exporter(metric), effect].append(metric)
    found.notes += [f"No {' or '.join(names)} from {by}: {effect}." for (by, effect), names in absent.items()]


async def _find_stays(
    prometheus: Prometheus, span: Span, found: Survey, progress: Callable[[str], None]
) -> dict[str, Life]:
    """Returns the lives of the nodes that ran a DaemonSet of any namespace, and so would have run an agent."""
    owners, workloads = prometheus.select(metrics.OWNER, metrics.OWNED_BY_DAEMON_SET), set()
    for piece in span.pieces():
        query = f"count by (namespace, owner_name) (last_over_time({owners}{piece.window}))"
        workloads |= {Workload(each["namespace"], each["owner_name"]) for each in await prometheus.at(query, piece.end)}
    refuse_unknown(found.targets, [each for each in workloads if found.namespace in (None, each.namespace)])
    lives: defaultdict[str, Life] = defaultdict(Life)
    wanted = {}
    for workload in sorted(workloads):
        progress(f"Looking for the nodes of {workload}")
        named = found.namespace in (None, workload.namespace) and is_targeted(workload, found.targets)
        stays = await find_stays(prometheus, workload, span, named)
        wanted[workload] = stays if named else {}
        for node, stay in stays.items():
            lives[node] |= stay.life
    slack, withdrawn = REPLACEMENT_SECONDS // span.step + 1, []
    for workload, stays in wanted.items():
        kept = {node: stay for node, stay in stays.items() if stay.pods and lives[node].end - stay.life.end <= slack}
        end = max((stay.life.end for stay in stays.values()), default=0)
        # Nodes that left before a DaemonSet was deleted do not keep it alive.
        if last := [stay for stay in kept.values() if stay.life.end == end]:
            found.stays[workload] = kept
            if any(stay.priority_class in SYSTEM_CRITICAL_CLASSES for stay in last):
                found.critical.add(workload)
        elif stays:
            withdrawn.append(str(workload))
    if withdrawn:
        found.notes.append(f"Left out, since their nodes went on without them: {', '.join(withdrawn)}.")
    if withdrawn and not found.stays:
        raise UserError(f"the nodes of {some(withdrawn)} went on without it; give an earlier --end")
    if not found.stays:
        where = f"in {found.namespace}" if found.namespace else f"in both {metrics.OWNER} and {metrics.POD}"
        raise UserError(f"kube-state-metrics shows no DaemonSet pod {where}; check --namespace and --selector")
    return lives


async def _describe_nodes(prometheus: Prometheus, span: Span, names: set[str], found: Survey) -> None:
    """Describes each node as it last was."""
    allocatable: defaultdict[str, Amounts] = defaultdict(dict)
    types: dict[str, str] = {}
    sized, labelled = (
        prometheus.select(metrics.ALLOCATABLE, metrics.SIZED_RESOURCE),
        prometheus.select(metrics.NODE_LABELS),
    )
    for form, time in [
        *((f"last_over_time({{}}{piece.window})", piece.end) for piece in span.pieces()),
        ("{}", span.end),
    ]:
        for series in await prometheus.at(f"max by (node, resource) ({form.format(sized)})", time):
            if amount := read_amount(series):
                allocatable[series["node"]][Resource(series["resource"])] = amount
        query = f"count by (node, {metrics.INSTANCE_TYPE}) ({form.format(labelled)})"
        types |= {
            each["node"]: kind for each in await prometheus.at(query, time) if (kind := each[metrics.INSTANCE_TYPE])
        }
    if not allocatable:
        found.notes.append(f"No {metrics.ALLOCATABLE} from kube-state-metrics: need is not plotted against node size.")
    if not types:
        found.notes.append(
            f"No instance types in {metrics.NODE_LABELS}: give kube-state-metrics "
            "--metric-labels-allowlist=nodes=[node.kubernetes.io/instance-type]."
        )
    found.nodes = {name: NodeFacts(allocatable=allocatable[name], instance_type=types.get(name, "")) for name in names}
