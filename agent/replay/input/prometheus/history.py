"""When a DaemonSet had a pod on each node, and the recorded use and sizes of those pods, a piece at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct

from agent.model.pod import Container, Pod, Workload
from agent.model.quantity import CPU, Amounts, Resource, excess, total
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
MATCHERS_IN_A_QUERY = 4
LASTING_SAMPLES = 3
"""A container that ends as the next one starts shares fewer samples with it."""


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

    def samples(self, times: Iterable[float], seconds: float) -> Iterator[Sample | None]:
        """Yields a sample for each time, or None where it has no reading. This runs for every sample of a fleet."""
        for time in times:
            cores, memory = self.cores.get(time), self.memory_at(time)
            if cores is not None:
                yield Sample(time=time, seconds=seconds, cpu_millicores=cores * 1000, memory=memory)
            else:
                yield None if memory is None else Sample(time=time, seconds=seconds, memory=memory)

    def memory_at(self, time: float) -> Memory | None:
        if (working_set := self.working_set.get(time)) is None:
            return None
        whole, rss, uncached = int(working_set), self.rss.get(time), self.uncached.get(time)
        if rss is None or uncached is None:
            return Memory(usage=whole, anonymous=whole)
        own = rss if rss > uncached else uncached
        rest = whole - int(own) if own < whole else 0
        shared = int(self.shared[time]) if time in self.shared else 0
        shared = shared if shared < rest else rest
        mapped = int(self.mapped[time]) if time in self.mapped else whole
        return Memory(usage=whole, anonymous=whole - rest, shared=shared, active_file=rest - shared, mapped_file=mapped)


class PodHistory(Struct):
    readings: dict[str, Readings] = {}
    """By container."""
    sizes: Sizes = {}
    """Of the containers that have any."""
    init_sizes: Sizes = {}
    """Of all init containers, sidecars included."""
    listed: set[str] = set()
    """Its ordinary containers, where kube-state-metrics lists them. It lists no debug container."""
    sidecars: set[str] = set()
    """Older versions of kube-state-metrics do not mark them."""
    qos_class: str = ""
    scheduled: Amounts = {}
    """The requests that the scheduler counts for it."""

    def lasting(self, earlier: Collection[str]) -> set[str]:
        """Names the containers that are the daemon, which init and debug containers are not.

        One that kube-state-metrics leaves in doubt counts if it did `earlier`, or if it mostly runs beside the others.
        """
        names, times = self.listed | self.sizes.keys(), {name: r.working_set for name, r in self.readings.items()}
        unknown = set() if self.listed else times.keys() - names - self.init_sizes.keys()
        if unknown and not names:
            names = {max(sorted(unknown), key=lambda name: len(times[name]))}
        doubtful = (unknown | (times.keys() & self.init_sizes.keys())) - names - self.sidecars
        running = set[float]().union(*(times.get(name, ()) for name in names if doubtful))
        least = max(LASTING_SAMPLES, len(running) / 2)
        beside = {name for name in doubtful if name in earlier or len(running.intersection(times[name])) >= least}
        return names | self.sidecars | beside

    @property
    def is_described(self) -> bool:
        return bool(self.listed or self.sizes or self.qos_class or self.scheduled)

    @property
    def hides_sizes(self) -> bool:
        """Tells whether the pod has more than its containers' sizes. kube-state-metrics lacks `spec.resources`."""
        sizes = dict.fromkeys(self.listed, Size()) | self.init_sizes | self.sizes
        pod = Pod(namespace="", name="", uid="", containers=tuple(Container(*each) for each in sizes.items()))
        at_most = total(size.requests for size in sizes.values())
        return self.qos_class not in ("", pod.qos()) or any(excess(self.scheduled, at_most).values())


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
    longest = max((len(quote(one_of("", [pod]))) for pod in pods), default=1)
    at_once = max(prometheus.room_for_names // MATCHERS_IN_A_QUERY // longest, 1)
    names = sorted(pods)
    for first in range(0, len(names), at_once):
        histories |= await _read_pods(prometheus, namespace, names[first : first + at_once], piece)
    return histories


async def _read_pods(prometheus: Prometheus, namespace: str, pods: list[str], piece: Span) -> dict[str, PodHistory]:
    histories = {pod: PodHistory() for pod in pods}
    matchers = equals("namespace", namespace), one_of("pod", pods)

    def of(metric: str, *more: str) -> str:
        return prometheus.select(metric, *matchers, metrics.REAL_CONTAINER, *more)

    def last(metric: str, *more: str) -> str:
        return f"last_over_time({prometheus.select(metric, *matchers, *more)}{piece.window})"

    async def read_use(field: str, query: str) -> None:
        # `max` makes one of the series that several jobs, replicas or restarts leave for a container.
        query = f"max by (pod, container) ({query})"
        for series in await prometheus.over(query, piece.start + piece.step, piece.end, piece.step):
            readings = histories[series["pod"]].readings.setdefault(series["container"], Readings())
            setattr(readings, field, _in_range(series.values))

    async def read_sizes(metric: str, is_init: bool, is_limit: bool) -> None:
        query = f"max by (pod, container, resource) ({last(metric, metrics.SIZED_RESOURCE)})"
        for series in await prometheus.at(query, piece.end):
            history, name, amount = histories[series["pod"]], series["container"], read_amount(series)
            # A stated zero keeps an init container's limit from standing in for its request.
            amount = amount if is_init and not is_limit else amount or None
            sizes = history.init_sizes if is_init else history.sizes
            request, limit = (None, amount) if is_limit else (amount, None)
            sizes[name] = sizes.get(name, Size()).replacing(Resource(series["resource"]), request, limit)

    async def list_containers() -> None:
        for metric in metrics.CONTAINER, metrics.RESTARTS:
            if not all(history.listed for history in histories.values()):
                for series in await prometheus.at(f"count by (pod, container) ({last(metric)})", piece.end):
                    histories[series["pod"]].listed.add(series["container"])

    async def list_init_containers() -> None:
        """One without resources still counts for the QoS class."""
        query = f"count by (pod, container, restart_policy) ({last(metrics.INIT_CONTAINER)})"
        for series in await prometheus.at(query, piece.end):
            histories[series["pod"]].init_sizes.setdefault(series["container"], Size())
            if series["restart_policy"] == "Always":
                histories[series["pod"]].sidecars.add(series["container"])

    async def read_whole_pods() -> None:
        for series in await prometheus.at(f"count by (pod, qos_class) ({last(metrics.QOS_CLASS)} == 1)", piece.end):
            histories[series["pod"]].qos_class = series["qos_class"]
        # The scheduler also counts a runtime's overhead.
        plain = f"{last(metrics.SCHEDULED, metrics.SIZED_RESOURCE)} unless on (pod) {last(metrics.OVERHEAD)}"
        for series in await prometheus.at(f"max by (pod, resource) ({plain})", piece.end):
            histories[series["pod"]].scheduled[Resource(series["resource"])] = read_amount(series) or 0

    async def read_kills(restarts: str, last_terminated: str) -> None:
        """Few pods have any, so the server is spared the reading of every restart count."""
        reason = equals("reason", "OOMKilled")
        if await prometheus.at(f"count({last(last_terminated, reason)})", piece.end):
            rose = f"{of(restarts)} > {of(restarts)} offset {step}"
            await read_use("kills", f"({rose}) and on (pod, container) ({of(last_terminated, reason)} == 1)")

    async def read_shared() -> None:
        """Most servers drop the active list, and are spared the reading of three other series for nothing."""
        if await prometheus.at(f"count({last(metrics.ACTIVE_FILE)})", piece.end):
            # Cache that is on neither list of file pages. What the working set leaves out is the inactive list.
            inactive = f"{of(metrics.USAGE)} - {of(metrics.WORKING_SET)}"
            await read_use("shared", f"clamp_min({of(metrics.CACHE)} - {of(metrics.ACTIVE_FILE)} - ({inactive}), 0)")

    def cores(matcher: str) -> str:
        return f"rate({of(metrics.CPU_SECONDS, matcher)}[{piece.rate_window}s])"

    step, whole, each_core = f"{piece.step}s", cores('cpu=~"total|"'), cores('cpu!~"total|"')
    queries = {
        # cAdvisor can give a series for each core, and those add up.
        "cores": f"{whole} or sum without (cpu) ({each_core})",
        "working_set": f"max_over_time({of(metrics.WORKING_SET)}[{step}])",
        "rss": f"max_over_time({of(metrics.RSS)}[{step}])",
        "uncached": f"{of(metrics.USAGE)} - {of(metrics.CACHE)}",
        "mapped": of(metrics.MAPPED),
    }
    async with asyncio.TaskGroup() as tasks:
        for field, query in queries.items():
            tasks.create_task(read_use(field, query))
        tasks.create_task(read_kills(metrics.RESTARTS, metrics.LAST_TERMINATED))
        tasks.create_task(read_kills(metrics.INIT_RESTARTS, metrics.INIT_LAST_TERMINATED))
        tasks.create_task(read_sizes(metrics.REQUESTS, is_init=False, is_limit=False))
        tasks.create_task(read_sizes(metrics.LIMITS, is_init=False, is_limit=True))
        tasks.create_task(read_sizes(metrics.INIT_REQUESTS, is_init=True, is_limit=False))
        tasks.create_task(read_sizes(metrics.INIT_LIMITS, is_init=True, is_limit=True))
        for reading in read_shared(), list_containers(), list_init_containers(), read_whole_pods():
            tasks.create_task(reading)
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
    priority_class: str = ""
    """Of its last pod."""

    def pods_during(self, piece: Span) -> set[str]:
        return {pod for pod, (start, end) in self.pods.items() if start < piece.end and piece.start < end}


async def find_stays(prometheus: Prometheus, workload: Workload, span: Span, named: bool) -> dict[str, Stay]:
    """Returns the stays by node. Their pods are looked up only if they are to be `named`."""
    stays: dict[str, Stay] = {}
    query = f"count by (node, priority_class) ({pods_query(prometheus, workload)})"

    async def read(piece: Span) -> None:
        """Pieces may be answered in any order."""
        for series in await prometheus.over(query, piece.start + piece.step, piece.end, piece.step):
            stay, life = stays.setdefault(series["node"], Stay()), _life_of(series, piece, span)
            if life.end > stay.life.end:
                stay.priority_class = series["priority_class"]
            stay.life |= life
        for node, pods in (await find_pods(prometheus, workload, piece)).items() if named else ():
            known = stays.setdefault(node, Stay()).pods
            for pod in pods:
                start, end = known.get(pod, (piece.start, piece.end))
                known[pod] = min(start, piece.start), max(end, piece.end)

    async with asyncio.TaskGroup() as tasks:
        for piece in span.pieces():
            tasks.create_task(read(piece))
    return {node: stay for node, stay in stays.items() if stay.life}


def _life_of(series: Series, piece: Span, span: Span) -> Life:
    if len(series.values) >= (length := (piece.end - piece.start) // span.step):
        steps = (1 << length) - 1
    else:
        # A server may move the steps to round times, so only their order is taken from it.
        steps = sum({1 << max(int(time - piece.start - 1) // span.step, 0) for time, _ in series.values})
    return Life(steps << (piece.start - span.start) // span.step)
