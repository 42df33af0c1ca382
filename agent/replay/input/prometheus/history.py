"""The recorded use and sizes of a DaemonSet's pods, a piece at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import Struct

from agent.model.pod import Workload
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

    def sample(self, time: float, seconds: float) -> Sample:
        cores = self.cores.get(time)
        millicores = None if cores is None else cores * 1000
        return Sample(time=time, seconds=seconds, cpu_millicores=millicores, memory=self._memory(time))

    def _memory(self, time: float) -> Memory | None:
        if time not in self.working_set:
            return None
        whole = round(self.working_set[time])
        if time not in self.rss or time not in self.uncached:
            return Memory(usage=whole, anonymous=whole)
        own = min(round(max(self.rss[time], self.uncached[time])), whole)
        mapped = round(self.mapped.get(time, whole))
        return Memory(usage=whole, anonymous=own, active_file=whole - own, mapped_file=mapped)


class PodHistory(Struct):
    readings: dict[str, Readings] = {}
    """By container."""
    sizes: Sizes = {}
    """Of the containers that have any."""
    init_sizes: Sizes = {}


def read_amount(series: Series) -> int | None:
    """Millicores or bytes, from a series with the label `resource`."""
    if series.amount is None or series.amount > LARGEST:
        return None
    return round(series.amount * (1000 if series["resource"] == CPU else 1))


async def find_pods(prometheus: Prometheus, workload: Workload, piece: Span) -> dict[str, set[str]]:
    """The DaemonSet's pods during the piece, by node."""
    namespace = equals("namespace", workload.namespace)
    named = one_of("pod", [f"{workload.name}-"[:GENERATED_PREFIX]], then=".*")
    placed = prometheus.select(metrics.POD, namespace, named)
    owned = prometheus.select(
        metrics.OWNER, namespace, metrics.OWNED_BY_DAEMON_SET, equals("owner_name", workload.name)
    )
    query = f"last_over_time({placed}{piece.window}) and on (pod) last_over_time({owned}{piece.window})"
    pods = defaultdict(set)
    for series in await prometheus.at(f"count by (pod, node) ({query})", piece.end):
        pods[series["node"]].add(series["pod"])
    return pods


async def read_piece(
    prometheus: Prometheus, namespace: str, pods: Collection[str], piece: Span
) -> dict[str, PodHistory]:
    histories = {pod: PodHistory() for pod in pods}
    matchers = equals("namespace", namespace), one_of("pod", sorted(pods)), metrics.REAL_CONTAINER

    def of(metric: str, *more: str) -> str:
        return prometheus.select(metric, *matchers, *more)

    async def read_use(field: str, query: str) -> None:
        # `max` makes one of the series that several jobs, replicas or restarts leave for a container.
        query = f"max by (pod, container) ({query})"
        for series in await prometheus.over(query, piece.start + piece.step, piece.end, piece.step):
            readings = histories[series["pod"]].readings.setdefault(series["container"], Readings())
            setattr(readings, field, {time: value for time, value in series.values if 0 <= value < LARGEST})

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
    queries = {
        "cores": f"rate({of(metrics.CPU_SECONDS)}[{piece.rate_window}s])",
        "working_set": f"max_over_time({of(metrics.WORKING_SET)}[{step}])",
        "rss": f"max_over_time({of(metrics.RSS)}[{step}])",
        "uncached": f"{of(metrics.USAGE)} - {of(metrics.CACHE)}",
        "mapped": of(metrics.MAPPED),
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
