"""The report as its JSON has it, and the arithmetic of room and money.

Scripts depend on the names of the fields, which docs/report.md describes.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

from agent.insight.harm import DaemonSetHarm, Harms
from agent.model.quantity import CPU, GI, MEMORY, RESOURCES, Resource

FORMAT = 1


class _Part(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Pair(_Part, frozen=True, kw_only=True):
    """None where nothing is known."""

    cpu_millicores: int | None
    memory_bytes: int | None

    @classmethod
    def of(cls, amounts: Mapping[Resource, int]) -> "Pair":
        return cls(cpu_millicores=amounts.get(CPU), memory_bytes=amounts.get(MEMORY))

    def __getitem__(self, resource: Resource) -> int | None:
        return self.cpu_millicores if resource == CPU else self.memory_bytes


class Figures(_Part, frozen=True, kw_only=True):
    pods: int
    measured_pods: int
    """Those past their warm-up."""
    pending_pods: int
    """Those whose requests are not applied yet."""
    template: Pair
    """The mean over pods, as are the next four."""
    used: Pair
    recommended: Pair
    requested: Pair
    applied: Pair
    freed: Pair
    """The sum over pods, as are the next three."""
    added: Pair
    would_free: Pair
    would_add: Pair
    rescues: int
    kills: int
    holds: dict[str, int]
    need: Pair
    """This and the next are means over pods, and add up to `recommended`."""
    reserve: Pair
    reserve_would_free: Pair
    """The sum over pods that `reservePercent: 0` would free on top of `would_free`."""


class Kind(StrEnum):
    TEMPLATE = "Template"
    STATIC_SIZE = "StaticSize"
    AUTOSCALER = "Autoscaler"
    OBSTACLE = "Obstacle"
    CAVEAT = "Caveat"


class ReportFinding(_Part, frozen=True, kw_only=True):
    kind: Kind
    message: str
    policy_line: str | None = None


class Resources(_Part, frozen=True, kw_only=True):
    """As a manifest has them."""

    requests: dict[str, str]
    limits: dict[str, str]


class ContainerFigures(_Part, frozen=True, kw_only=True):
    """Means over pods."""

    template: Pair
    used: Pair
    recommended: Pair
    requested: Pair
    applied: Pair
    need: Pair
    reserve: Pair


class Coverage(_Part, frozen=True, kw_only=True):
    """What a recommendation rests on."""

    nodes: int
    seconds: int | None
    weekly_cycle_seen: bool


class DayFigures(_Part, frozen=True, kw_only=True):
    date: str
    nodes: int
    template: Pair
    """The mean over pods and time, as are the next three."""
    need: Pair
    recommended: Pair
    applied: Pair
    covering: Pair
    """Enough for the highest need of the day on nine nodes in ten."""
    rescues: int
    kills: int


class Choice(StrEnum):
    """A way to have Karpenter plan with less than the template."""

    TEMPLATE = "Template"
    LEARNED = "Learned"
    SPLIT = "Split"


class Saving(_Part, frozen=True, kw_only=True):
    net: Pair
    net_per_month: float | None


class Bill(_Part, frozen=True, kw_only=True):
    """How much of the room a node autoscaler plans with."""

    autoscaler: str | None
    """None if that is not known."""
    acts_on: Pair
    acts_on_per_month: float | None
    change: str | None
    """The one that would release most of the rest."""
    releases: Pair
    releases_per_month: float | None
    choices: dict[Choice, Saving] = {}
    """Under Karpenter, what each would save against today's templates. They do not add up."""


class DaemonSetPart(_Part, frozen=True, kw_only=True):
    namespace: str
    name: str
    policy: str | None
    mode: str | None
    total: Figures
    instance_types: dict[str, Figures]
    """The commonest first. Nodes without the label are under the empty name."""
    suggested_template: dict[str, Resources]
    """By container."""
    findings: list[ReportFinding]
    rank: int
    """By the value of the room, from 1."""
    net: Pair
    """Would free, less would add."""
    net_per_month: float | None
    applied_per_month: float | None
    bill: Bill
    evidence: Coverage
    containers: dict[str, ContainerFigures]
    groups: dict[str, Figures]
    """By the value of the label to group by."""
    days: list[DayFigures]


class RoomBalance(_Part, frozen=True, kw_only=True):
    freed: Pair
    added: Pair
    net: Pair
    """Freed, less added, less daemonfit's own requests."""
    net_per_month: float | None


class Group(_Part, frozen=True, kw_only=True):
    """The nodes with one value of a label. daemonfit's own requests are not taken off."""

    pods: int
    applied: RoomBalance
    recommended: RoomBalance


class Prices(_Part, frozen=True, kw_only=True):
    cpu_core_hour: float = 0
    memory_gib_hour: float = 0


class Period(_Part, frozen=True, kw_only=True):
    """The history behind a report."""

    start: str
    end: str
    seconds: int
    """For which the fleet was watched."""
    mean_nodes: float


class Risk(_Part, frozen=True, kw_only=True):
    """Each by DaemonSet, the highest first."""

    kills: dict[str, int]
    rescues: dict[str, int]
    pods_above_request: dict[str, int]
    nodes_without_room_for_template: dict[str, int]


class Concern(StrEnum):
    """What a step is about. The most urgent comes first."""

    ONGOING_HARM = "OngoingHarm"
    HARM = "Harm"
    RISK = "Risk"
    SAVING = "Saving"
    CPU_SHARE = "CpuShare"


class NextStep(_Part, frozen=True, kw_only=True):
    """Something to do about one DaemonSet."""

    daemon_set: str
    message: str
    how: str
    """A command."""
    concern: Concern
    incidents: int
    """The harms, or nodes without room, that make it urgent."""
    net: Pair
    """The room that it frees; negative where it takes some."""
    net_per_month: float | None
    context: str | None = None


class OwnCost(_Part, frozen=True, kw_only=True):
    agents: int
    coordinators: int
    requests: Pair


class Replayed(_Part, frozen=True, kw_only=True):
    """The history behind an estimate."""

    start: str
    end: str
    step_seconds: float
    samples: int
    resizes: int


class Report(_Part, frozen=True, kw_only=True):
    format: int = FORMAT
    time: str
    harm: Harms | None
    """An estimate has none."""
    estimate: Replayed | None
    namespace: str | None
    nodes: int
    own_cost: OwnCost
    applied: RoomBalance
    recommended: RoomBalance
    daemon_sets: list[DaemonSetPart]
    notes: list[str]
    period: Period | None
    prices: Prices | None
    risk: Risk
    bill: Bill
    next_steps: list[NextStep]
    group_by: str | None
    groups: dict[str, Group]
    reserve_would_free: Pair
    reserve_would_free_per_month: float | None

    def harm_of(self, part: DaemonSetPart) -> DaemonSetHarm | None:
        hurt = self.harm.daemon_sets if self.harm else ()
        return next((each for each in hurt if each.daemon_set == f"{part.namespace}/{part.name}"), None)

    @property
    def counts_harm(self) -> bool:
        """Where every agent counts harm, the OOM kills are told with that, so that there is one figure for them."""
        return bool(self.harm and not self.harm.uncounted_pods)

    @property
    def may_have_hurt(self) -> bool:
        """The reserve is then not offered as a saving, since it is what protects a node's other daemons."""
        return bool(self.harm and any(each.suspected for each in self.harm.daemon_sets))

    @property
    def by_value(self) -> list[DaemonSetPart]:
        return sorted(self.daemon_sets, key=lambda part: part.rank)


class Cluster(_Part, frozen=True, kw_only=True):
    context: str
    report: Report | None = None
    error: str | None = None


class Total(_Part, frozen=True, kw_only=True):
    """Over the clusters that could be read."""

    nodes: int
    applied: RoomBalance
    recommended: RoomBalance
    acts_on: Pair
    acts_on_per_month: float | None
    releases: Pair
    releases_per_month: float | None
    reserve_would_free: Pair
    reserve_would_free_per_month: float | None


class Clusters(_Part, frozen=True, kw_only=True):
    format: int = FORMAT
    total: Total
    risk: Risk
    next_steps: list[NextStep]
    clusters: list[Cluster]


HOURS_A_MONTH = 730
RANKING_PRICES = Prices(cpu_core_hour=8, memory_gib_hour=1)
"""Without prices, a core weighs as much as 8 GiB."""
NOTHING, UNKNOWN = Pair(cpu_millicores=0, memory_bytes=0), Pair.of({})


def worth(room: Pair, prices: Prices | None) -> float:
    """Values the room for a month. Without prices the value serves only to rank."""
    prices = prices or RANKING_PRICES
    cores, gibibytes = (room.cpu_millicores or 0) / 1000, (room.memory_bytes or 0) / GI
    return HOURS_A_MONTH * (cores * prices.cpu_core_hour + gibibytes * prices.memory_gib_hour)


def per_month(room: Pair, prices: Prices | None) -> float | None:
    return round(worth(room, prices), 2) + 0.0 if prices and room != UNKNOWN else None


def summed(rooms: Iterable[Pair]) -> Pair:
    every = list(rooms)
    return Pair.of({r: sum(room[r] or 0 for room in every) for r in RESOURCES})


def less(room: Pair, *others: Pair) -> Pair:
    taken = summed(others)
    return Pair.of({r: (room[r] or 0) - (taken[r] or 0) for r in RESOURCES})
