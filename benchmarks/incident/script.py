"""What happens to the nodes and to their twins, as plain data that a seed decides. Memory is in MiB."""

import random
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

WITH, WITHOUT = SIDES = ("with", "without")
"""Each is a namespace with its own DaemonSets. Only the first has daemonfit."""


class Kind(NamedTuple):
    """A kind of node, of which each side has one."""

    name: str
    mebibytes: int
    traffic: float
    """The factor on every rate of its load."""
    cached: int
    """The data that its applications keep in the node's cache."""

    def node(self, side: str) -> str:
        return f"{self.name}-{side}"


SMALL, LARGE = KINDS = (Kind("small", 2048, traffic=1, cached=32), Kind("large", 2560, traffic=1.5, cached=320))


@dataclass(frozen=True)
class Load:
    """What a node's daemons are given to do. Lines, requests, queries and leaked MiB are by the second."""

    application_lines: float
    audit_lines: float
    requests: float
    connections: float
    queries: float
    pushed_series: float
    scraped_series: float
    cached: float = 0
    leaked: float = 0
    leak_stands: bool = False
    logs_stalled: bool = False
    metrics_stalled: bool = False


RATES = ("application_lines", "audit_lines", "requests", "connections", "queries", "pushed_series", "scraped_series")
QUIET = Load(10, 4, requests=5, connections=10, queries=4, pushed_series=200, scraped_series=500)
SURGE = Load(1000, 400, requests=20, connections=1500, queries=100, pushed_series=15_000, scraped_series=50_000)
STALL_SECONDS = 170
"""A stall of size 1 queues up a surge's log lines for this long. They are written faster, to save time."""
LEAK_MEBIBYTES = 192
"""The labels that a leak of size 1 sends. The gateway takes 1.6 times that, and its limit is 256Mi."""
SIZES = (0.5, 1.25)
RISE_SECONDS = 25
HOLD_SECONDS = 8
"""The queues and the leak stay at their peak for this long."""


class Trouble(StrEnum):
    LOG_STALL = "log stall"
    METRICS_STALL = "metrics stall"
    SURGE = "surge"
    LEAK = "leak"


Incident = dict[Trouble, float]
"""The troubles that come at once, with their sizes."""


class Application(NamedTuple):
    name: str
    request: int
    use: float


@dataclass(frozen=True)
class Script:
    seed: int
    applications_first: bool
    """Whether the nodes are full before daemonfit shrinks the daemons."""
    applications: dict[str, list[Application]]
    """By kind of node. They ask for more than it has, so some are always Pending."""
    latecomers: list[Application]
    """They come to every node once daemonfit has settled, in halving sizes, and so leave under 16Mi unrequested."""
    incidents: list[Incident]
    hold_seconds: float = HOLD_SECONDS
    """For the incident of several troubles."""


def write_script(seed: int, *, short: bool = False) -> Script:
    """The short script is the full one with only its incident of several troubles."""
    draw = random.Random(seed)
    applications_first = draw.random() < 0.5

    def application(name: str, request: int) -> Application:
        return Application(name, request, request * draw.uniform(0.9, 0.95))

    def crowd(kind: Kind) -> list[Application]:
        requests: list[int] = []
        while sum(requests) <= kind.mebibytes:
            requests.append(draw.randrange(160, 321, 16))
        return [application(f"app-{n:02}", request) for n, request in enumerate(requests)]

    def incident(*troubles: Trouble) -> Incident:
        return {trouble: round(draw.uniform(*SIZES), 2) for trouble in troubles}

    applications = {kind.name: crowd(kind) for kind in KINDS}
    latecomers = [application(f"late-{n}", request) for n, request in enumerate((256, 128, 64, 32, 16, 16))]
    # Every seed has a log stall, since it alone can lose lines.
    others = [trouble for trouble in Trouble if trouble != Trouble.LOG_STALL]
    several = incident(Trouble.LOG_STALL, *draw.sample(others, draw.randint(2, 3)))
    incidents = [several, *map(incident, draw.sample(list(Trouble), 3))]
    draw.shuffle(incidents)
    return Script(seed, applications_first, applications, latecomers, [several] if short else incidents)


def describe(incident: Incident) -> str:
    return " + ".join(f"{trouble} ({size:g})" for trouble, size in incident.items())


def quiet_load(kind: Kind) -> Load:
    return replace(QUIET, cached=kind.cached, **{rate: getattr(QUIET, rate) * kind.traffic for rate in RATES})


def phases(incident: Incident, kind: Kind, hold_seconds: float = HOLD_SECONDS) -> list[tuple[float, Load]]:
    """The node's load from each second of the incident on: it rises, it holds, and all is quiet again."""

    def surged(rate: str, size: float) -> float:
        return getattr(SURGE, rate) * kind.traffic * size

    held = quiet = quiet_load(kind)
    if size := incident.get(Trouble.SURGE):
        held = replace(held, cached=kind.cached * (1 + size), **{rate: surged(rate, size) for rate in RATES})
    if size := incident.get(Trouble.METRICS_STALL):
        series = max(held.scraped_series, surged("scraped_series", size))
        held = replace(held, metrics_stalled=True, scraped_series=series)
    rising = held
    if size := incident.get(Trouble.LOG_STALL):
        logs = ("application_lines", "audit_lines")
        rising = replace(held, logs_stalled=True, **{n: surged(n, size) * STALL_SECONDS / RISE_SECONDS for n in logs})
        held = replace(held, logs_stalled=True, **{name: getattr(quiet, name) for name in logs})
    if size := incident.get(Trouble.LEAK):
        rising = replace(rising, leak_stands=True, leaked=LEAK_MEBIBYTES * size / RISE_SECONDS)
        held = replace(held, leak_stands=True)
    return [(0, rising), (RISE_SECONDS, held), (RISE_SECONDS + hold_seconds, quiet)]
