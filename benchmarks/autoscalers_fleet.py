"""The shape of the simulated fleet: its node types, its ten daemons, and one node with its pods."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

TICK = 10
HOUR = 3600
START = 1_800_000_000
MI_PER_MILLICORE = 3.7
"""Applications have the shape of the nodes, so one number gives their size. Daemons can use up either resource."""
RUNAWAY_MI, RUNAWAY_SECONDS = 1536, 1800


class Load(NamedTuple):
    millicores: int
    mebibytes: int


def summed(loads: Iterable[Load]) -> Load:
    return Load(*map(sum, zip(Load(0, 0), *loads, strict=True)))


class NodeType(NamedTuple):
    cores: int
    """Its price, too."""
    pool: str
    allocatable: Load

    @property
    def name(self) -> str:
        return f"{self.cores}-cores"

    def room(self, daemons: Load) -> int:
        """Returns the millicores of applications that fit beside the daemons."""
        cpu, memory = self.allocatable
        return min(cpu - daemons.millicores, int((memory - daemons.mebibytes) / MI_PER_MILLICORE))


POOLS = SMALL, LARGE = "small", "large"
TYPES = (
    NodeType(2, SMALL, Load(1930, 7000)),
    NodeType(4, SMALL, Load(3920, 14500)),
    NodeType(16, LARGE, Load(15890, 59500)),
    NodeType(32, LARGE, Load(31850, 120000)),
)


class Daemon(NamedTuple):
    """Its template is meant for the largest nodes. What it uses is a share of that."""

    name: str
    template: Load
    share: float
    share_per_core: float = 0
    share_per_pod: float = 0
    critical: bool = False
    runs_away: bool = False
    """It has no limit, and on a few nodes it takes RUNAWAY_MI for a while."""


DAEMONS = (
    Daemon("network", Load(100, 400), 0.2, 0.005, 0.006, critical=True),
    Daemon("proxy", Load(100, 128), 0.3, critical=True),
    Daemon("logs", Load(150, 500), 0.1, 0, 0.011),
    Daemon("metrics", Load(100, 400), 0.15, 0.005, 0.008),
    Daemon("exporter", Load(50, 100), 0.2, 0.02),
    Daemon("security", Load(100, 512), 0.3, 0.01, 0.004),
    Daemon("traces", Load(80, 400), 0.15, 0, 0.008),
    Daemon("storage", Load(40, 200), 0.25, 0, 0.003),
    Daemon("dns", Load(40, 128), 0.25, 0, 0.006, runs_away=True),
    Daemon("problems", Load(20, 100), 0.4),
)
AGENT = Daemon("agent", Load(10, 64), 0.5)
"""daemonfit's own, whose request counts against its saving."""
TEMPLATES = summed(daemon.template for daemon in DAEMONS)


class DaemonSet(NamedTuple):
    name: str
    daemon: Daemon
    template: Load
    types: tuple[NodeType, ...] = TYPES


@dataclass(eq=False)
class DaemonPod:
    owner: DaemonSet
    created_at: float
    requests: Load


@dataclass(eq=False)
class Consolidation:
    useless: bool = False


@dataclass(eq=False)
class App:
    size: int
    pool: str
    ends_at: float
    arrives_at: float = 0
    moved_by: Consolidation | None = None
    """Until it runs again."""
    replanned: bool = False
    """A node was on its way for it, until the autoscaler thought again."""


def size_of(apps: Iterable[App]) -> int:
    return sum(app.size for app in apps)


@dataclass(eq=False, kw_only=True)
class Machine:
    name: str
    kind: NodeType
    daemon_sets: list[DaemonSet]
    bought_at: float
    bought_for: list[App]
    planned: Load
    """What the autoscaler set aside for the daemons."""
    registered_at: float
    opens_at: float
    lost_at: float
    appetites: dict[Daemon, float]
    runaway_at: float = 0
    pods: dict[Daemon, DaemonPod] = field(default_factory=dict)
    daemons: Load = Load(0, 0)  # noqa: RUF009 (a tuple)
    """What `pods` request together."""
    apps: list[App] = field(default_factory=list)
    expected: list[App] = field(default_factory=list)
    """Those that the autoscaler has planned for it."""
    used_at: float = 0
    arrival_at: float = 0
    draining: bool = False
    too_small: bool = False

    @property
    def free(self) -> int:
        return self.kind.room(self.daemons) - size_of(self.apps)

    def takes_pods(self, now: float) -> bool:
        return now >= self.opens_at and not self.draining

    def run(self, pod: DaemonPod) -> None:
        """Starts the pod, or notes its new size."""
        self.pods[pod.owner.daemon] = pod
        self.daemons = summed(each.requests for each in self.pods.values())

    def use(self, daemon: Daemon, now: float) -> Load:
        share = daemon.share + daemon.share_per_core * self.kind.cores + daemon.share_per_pod * len(self.apps)
        share *= self.appetites[daemon]
        cpu, memory = daemon.template
        running_away = daemon.runs_away and self.is_running_away(now)
        return Load(round(cpu * share), RUNAWAY_MI if running_away else round(memory * share))

    def is_running_away(self, now: float) -> bool:
        return 0 <= now - self.runaway_at < RUNAWAY_SECONDS

    def lacks(self, daemon: Daemon, now: float) -> Load:
        """Returns what the daemon uses beyond its requests."""
        use, requests = self.use(daemon, now), self.pods[daemon].requests
        return Load(max(use[0] - requests[0], 0), max(use[1] - requests[1], 0))
