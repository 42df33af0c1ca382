"""When a DaemonSet had a pod on each node, and the recorded use and sizes of those pods, a piece at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import Struct

from agent.model.pod import SYSTEM_CRITICAL_CLASSES, Workload
from agent.model.quantity import CPU, Resource
from agent.model.sample import Memory, Sample
from agent.model.size import Size, Sizes
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.client import Prometheus, Series, equals, one_of

PIECE_STEPS = 288
LONGEST_PIECE = 86400
SHORTEST_RATE_WINDOW = 120
GENERATED_PREFIX = 58
"""The API server keeps this much of a `generateName`."""
LARGEST = 2**60
NAME_BYTES = 3500
"""Of pods in one matcher. A query has up to four, and VictoriaMetrics takes 16,384 bytes."""


class Span(NamedTuple):
    """Seconds. Samples end at each step after `start`, up to `end`."""

    start: int
    end: int
    step: int

    @property
    def rate_window(self) -> int:
        return max(self.step, SHORTEST_RATE_WINDOW)

    @property
    def window(self) -> str:
        return f"[{self.end - self.start + self.step}s]"

    def pieces(self) -> Iterator["Span"]:
        length = min(PIECE_STEPS, LONGEST_PIECE // self.step) * self.step
        for start in range(self.start, self.end, length):
            yield Span(start, min(start + length, self.end), self.step)


class Readings(Struct, gc=False):
    """Of one container, by time."""

    cores: dict[float, float] = {}
    working_set: dict[float, float] = {}
    rss: dict[float, float] = {}
    uncached: dict[float, float] = {}
    """Anonymous and kernel memory."""
    mapped: dict[float, float] = {}
    kills: dict[float, float] = {}
    shared: dict[float, float] = {}
    """tmpfs and shared memory."""

    def sample(self, time: float, seconds: float) -> Sample:
        cores = self.cores.get(time)
        millicores = None if cores is None else cores * 1000
        return Sample(time=time, seconds=seconds, cpu_millicores=millicores, memory=self._memory(time))

    def _memory(self, time: float) -> Memory | None:
        if (working_set := self.working_set.get(time)) is None:
            return None
        whole, rss, uncached = round(working_set), self.rss.get(time), self.uncached.get(time)
        if rss is None or uncached is None:
            return Memory(usage=whole, anonymous=whole)
        own = round(rss if rss > uncached else uncached)
        own = own if own < whole else whole
        shared = min(round(self.shared[time]), whole - own) if self.shared.get(time) else 0
        mapped = round(self.mapped.get(time, working_set))
        return Memory(usage=whole, anonymous=own, shared=shared, active_file=whole - own - shared, mapped_file=mapped)


class PodHistory(Struct):
    readings: dict[str, Readings] = {}
    """By container."""
    sizes: Sizes = {}
    """Of the containers that have any."""
    init_sizes: Sizes = {}


def _in_range(values: list[tuple[float, float]]) -> dict[float, float]:
    every = dict(values)
    # Unlike `max`, a sum shows a NaN.
    if min(every.values(), default=0) >= 0 and sum(every.values()) < LARGEST:
        return every
    return {time: value for time, value in values if 0 <= value < LARGEST}


def read_amount(series: Series) -> int | None:
    """Millicores or bytes, from a series with the label `resource`."""
    if series.amount is None or series.amount > LARGEST:
        return None
    return round(series.amount * (1000 if series["resource"] == CPU else 1))


def pods_query(prometheus: Prometheus, workload: Workload, form: str = "{}") -> str:
    """`kube_pod_info` of the DaemonSet's pods. `form` goes around each series that is read."""
    namespace = equals("namespace", workload.namespace)
    named = one_of("pod", [f"{workload.name}-"[:GENERATED_PREFIX]], then=".*")
    placed = prometheus.select(metrics.POD, namespace, named, 'node!=""')
    owned = prometheus.select(
        metrics.OWNER, namespace, metrics.OWNED_BY_DAEMON_SET, equals("owner_name", workload.name)
    )
    return f"{form.format(placed)} and on (pod) {form.format(owned)}"


async def find_pods(prometheus: Prometheus, workload: Workload, piece: Span) -> dict[str, set[str]]:
    """The DaemonSet's pods during the piece, by node."""
    query = pods_query(prometheus, workload, f"last_over_time({{}}{piece.window})")
    pods = defaultdict(set)
    for series in await prometheus.at(f"count by (pod, node) ({query})", piece.end):
        pods[series["node"]].add(series["pod"])
    return pods


async def read_piece(
    prometheus: Prometheus, namespace: str, pods: Collection[str], piece: Span
) -> dict[str, PodHistory]:
    histories: dict[str, PodHistory] = {}
    at_once = max(NAME_BYTES // max((len(one_of("", [pod]).encode()) for pod in pods), default=1), 1)
    names = sorted(pods)
    for first in range(0, len(names), at_once):
        histories |= await _read_pods(prometheus, namespace, names[first : first + at_once], piece)
    return histories


async def _read_pods(prometheus: Prometheus, namespace: str, pods: list[str], piece: Span) -> dict[str, PodHistory]:
    histories = {pod: PodHistory() for pod in pods}
    matchers = equals("namespace", namespace), one_of("pod", pods), metrics.REAL_CONTAINER

    def of(metric: str, *more: str) -> str:
        return prometheus.select(metric, *matchers, *more)

    async def read_use(field: str, query: str) -> None:
        # `max` makes one of the series that several jobs, replicas or restarts leave for a container.
        query = f"max by (pod, container) ({query})"
        for series in await prometheus.over(query, piece.start + piece.step, piece.end, piece.step):
            readings = histories[series["pod"]].readings.setdefault(series["container"], Readings())
            setattr(readings, field, _in_range(series.values))

    async def read_sizes(metric: str, is_init: bool, is_limit: bool) -> None:
        query = (
            f"max by (pod, container, resource) (last_over_time({of(metric, metrics.SIZED_RESOURCE)}{piece.window}))"
        )
        for series in await prometheus.at(query, piece.end):
            history, name, amount = histories[series["pod"]], series["container"], read_amount(series)
            # A stated zero keeps an init container's limit from standing in for its request.
            amount = amount if is_init and not is_limit else amount or None
            sizes = history.init_sizes if is_init else history.sizes
            request, limit = (None, amount) if is_limit else (amount, None)
            sizes[name] = sizes.get(name, Size()).replacing(Resource(series["resource"]), request, limit)

    async def find_init_containers() -> None:
        """One without resources still counts for the QoS class."""
        query = f"count by (pod, container) (last_over_time({of(metrics.INIT_CONTAINER)}{piece.window}))"
        for series in await prometheus.at(query, piece.end):
            histories[series["pod"]].init_sizes.setdefault(series["container"], Size())

    step, restarts = f"{piece.step}s", of(metrics.RESTARTS)
    killed = of(metrics.LAST_TERMINATED, equals("reason", "OOMKilled"))
    inactive = f"{of(metrics.USAGE)} - {of(metrics.WORKING_SET)}"
    queries = {
        "cores": f"rate({of(metrics.CPU_SECONDS)}[{piece.rate_window}s])",
        "working_set": f"max_over_time({of(metrics.WORKING_SET)}[{step}])",
        "rss": f"max_over_time({of(metrics.RSS)}[{step}])",
        "uncached": f"{of(metrics.USAGE)} - {of(metrics.CACHE)}",
        "mapped": of(metrics.MAPPED),
        # Cache that is on neither list of file pages. What the working set leaves out is the inactive list.
        "shared": f"clamp_min({of(metrics.CACHE)} - {of(metrics.ACTIVE_FILE)} - ({inactive}), 0)",
        "kills": f"({restarts} > {restarts} offset {step}) and on (pod, container) ({killed} == 1)",
    }
    async with asyncio.TaskGroup() as tasks:
        for field, query in queries.items():
            tasks.create_task(read_use(field, query))
        tasks.create_task(read_sizes(metrics.REQUESTS, is_init=False, is_limit=False))
        tasks.create_task(read_sizes(metrics.LIMITS, is_init=False, is_limit=True))
        tasks.create_task(read_sizes(metrics.INIT_REQUESTS, is_init=True, is_limit=False))
        tasks.create_task(read_sizes(metrics.INIT_LIMITS, is_init=True, is_limit=True))
        tasks.create_task(find_init_containers())
    for history in histories.values():
        history.init_sizes = {name: size.with_default_requests() for name, size in history.init_sizes.items()}
    return histories


class Life(Struct, frozen=True):
    """Some of a span's steps. It may have gaps, since a later node can get an earlier one's name."""

    steps: int = 0
    """One bit for each, the earliest lowest."""

    def __or__(self, other: "Life") -> "Life":
        return Life(self.steps | other.steps)

    def __len__(self) -> int:
        return self.steps.bit_count()

    @property
    def end(self) -> int:
        """Returns how many steps lie before it is over."""
        return self.steps.bit_length()


class Stay(Struct):
    """Tells when one DaemonSet had pods on one node."""

    life: Life = Life()
    pods: dict[str, tuple[int, int]] = {}
    """Each one's start and end, to the piece."""
    critical: bool = False
    """Its last pod had a critical priority class."""

    def pods_during(self, piece: Span) -> set[str]:
        return {pod for pod, (start, end) in self.pods.items() if start < piece.end and piece.start < end}


async def find_stays(prometheus: Prometheus, workload: Workload, span: Span, named: bool) -> dict[str, Stay]:
    """Returns the stays by node. Their pods are looked up only if they are to be `named`."""
    stays: dict[str, Stay] = {}
    query = f"count by (node, priority_class) ({pods_query(prometheus, workload)})"
    for piece in span.pieces():
        for series in await prometheus.over(query, piece.start + piece.step, piece.end, piece.step):
            # A server may move the steps to round times, so only their order is taken from it.
            steps = {max(int(time - piece.start - 1) // span.step, 0) for time, _ in series.values}
            life = Life(sum(1 << step for step in steps) << (piece.start - span.start) // span.step)
            stay = stays.setdefault(series["node"], Stay())
            if life.end > stay.life.end:
                stay.critical = series["priority_class"] in SYSTEM_CRITICAL_CLASSES
            stay.life |= life
        for node, pods in (await find_pods(prometheus, workload, piece)).items() if named else ():
            known = stays.setdefault(node, Stay()).pods
            known |= {pod: (known.get(pod, piece)[0], piece.end) for pod in pods}
    return {node: stay for node, stay in stays.items() if stay.life}
