"""Pods added up, and nodes counted by what they need. Both take live pods and stored series alike."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from agent.fleet.history.day import (
    COLUMNS,
    MEANS,
    NODES,
    RESERVE,
    RESERVE_ROOM,
    ROOMS,
    TRUSTED_SHARE,
    DaySeries,
    Histogram,
    Row,
    covering,
    limit_of,
)
from agent.insight.savings.document import Figures, Pair
from agent.model.quantity import MEMORY, RESOURCES, STEP, Amounts, Resource
from agent.sizing.fit import Slot

COVERED_SHARE = 0.9
"""A template covers this share of nodes. It is what a pod gets without the webhook, so it should seldom be short."""
ROWS_AT_ONCE = 256

_Slot = tuple[str, Resource]
"""It equals the `Slot`, which takes too long to make for each pod of a fleet."""


class Sums:
    """Counts of pods, and their amounts weighed by the share of the time that each pod lived."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.holds: Counter[str] = Counter()
        self._amounts: defaultdict[tuple[str, Resource], float] = defaultdict(int)
        self._weights: defaultdict[tuple[str, Resource], float] = defaultdict(int)
        self._rows: list[Row] = []
        """These pods are yet to be summed, which is many times faster by columns. All have the same weight."""
        self._weight = 1.0

    @classmethod
    def over(cls, parts: Iterable["Sums"]) -> "Sums":
        whole = cls()
        for part in parts:
            whole.counts.update(part.counts)
            whole.holds.update(part.holds)
            part._sum_rows()
            for key, amount in part._amounts.items():
                whole._amounts[key] += amount
                whole._weights[key] += part._weights[key]
        return whole

    def add_row(self, row: Row, weight: float) -> None:
        if weight != self._weight or len(self._rows) >= ROWS_AT_ONCE:
            self._sum_rows()
            self._weight = weight
        self._rows.append(row)

    def _sum_rows(self) -> None:
        for key, column in zip(COLUMNS, zip(*self._rows, strict=True), strict=False):
            self._amounts[key] += sum(filter(None, column)) * self._weight
            self._weights[key] += (len(column) - column.count(None)) * self._weight
        self._rows.clear()

    def add_series(self, series: Sequence[DaySeries], seconds: int) -> None:
        """Adds stored series as their mean over so many seconds."""
        totals = [each.totals for each in series]
        for name in {name for each in totals for name in each}:
            by_resource = [each[name] for each in totals if name in each]
            for resource in RESOURCES:
                if pairs := [each[resource] for each in by_resource if resource in each]:
                    amount, known_seconds = map(sum, zip(*pairs, strict=True))
                    self._amounts[name, resource] += amount * STEP[resource] / seconds
                    self._weights[name, resource] += known_seconds / seconds
        self.counts.update(rescues=sum(each.rescues for each in series), kills=sum(each.kills for each in series))
        lived, measured = sum(each.seconds for each in series), sum(each.measured_seconds for each in series)
        self.counts.update(pods=round(lived / seconds), measured=round(measured / seconds))

    @property
    def mean_pods(self) -> float:
        self._sum_rows()
        return self._weights["template", MEMORY]

    def figures(self, present: "Sums | None" = None) -> Figures:
        """Works out the figures. Holds and pending resizes are not stored, so the past takes the `present`'s."""
        present = present or self
        self._sum_rows()
        means = {
            name: Pair.of({r: _mean(self._amounts[name, r], n) for r in RESOURCES if (n := self._weights[name, r])})
            for name in MEANS
        }
        rooms = {
            name: Pair.of({r: round(self._amounts[name, r]) for r in RESOURCES}) for name in (*ROOMS, RESERVE_ROOM)
        }
        # A pod or a day without a reserve counts as having none.
        recommended = {r: n for r in RESOURCES if (n := self._weights["recommended", r])}
        reserve = {r: _mean(self._amounts[RESERVE, r], n) for r, n in recommended.items()}
        return Figures(
            pods=self.counts["pods"],
            measured_pods=self.counts["measured"],
            pending_pods=present.counts["pending"],
            rescues=self.counts["rescues"],
            kills=self.counts["kills"],
            holds=dict(sorted(present.holds.items(), key=lambda item: (-item[1], item[0]))),
            need=Pair.of({r: (means["recommended"][r] or 0) - kept for r, kept in reserve.items()}),
            reserve=Pair.of(reserve),
            **means,
            **rooms,
        )


class Needs:
    """Nodes counted by what they need before any reserve: exact amounts of pods, or the bins of a stored day."""

    def __init__(self, init_containers: Collection[str], trusted_share: float) -> None:
        self._init_containers, self._trusted_share = init_containers, trusted_share
        self.nodes = 0
        self.requests: defaultdict[_Slot, Histogram] = defaultdict(lambda: defaultdict(int))
        self._limits: defaultdict[_Slot, Histogram] = defaultdict(lambda: defaultdict(int))

    @classmethod
    def of_series(cls, series: Sequence[DaySeries], init_containers: Collection[str] = ()) -> "Needs":
        needs = cls(init_containers, TRUSTED_SHARE)
        needs.nodes = count_nodes(series, NODES)
        for resource in RESOURCES:
            for by_slot, peak in (needs.requests, resource), (needs._limits, limit_of(resource)):
                step = STEP[resource]
                for each in series:
                    if each.container and (bins := each.peaks.get(peak)):
                        histogram = by_slot[each.container, resource]
                        for edge, nodes in bins.items():
                            histogram[edge * step] += nodes
        return needs

    def add(self, container: str, requests: Amounts, limits: Amounts, resources: Iterable[Resource]) -> None:
        for resource in resources:
            if resource in requests:
                self.requests[container, resource][requests[resource]] += 1
                if limit := limits.get(resource):
                    self._limits[container, resource][limit] += 1

    def measured_nodes(self, slot: Slot) -> int:
        return sum(self.requests.get(slot, {}).values())

    def request(self, slot: Slot, share: float) -> int:
        """Returns the least request that is enough for this share of nodes."""
        return self._covering(self.requests, slot, share)

    def limit(self, slot: Slot) -> int:
        """Returns the least limit that is enough for every node that is believed."""
        return self._covering(self._limits, slot, self._trusted_share)

    def of_whole_pod(self) -> Amounts:
        """Adds up the requests that cover the usual share of nodes."""
        amounts = {r: sum(self.request(Slot(*s), COVERED_SHARE) for s in self.requests if s[1] == r) for r in RESOURCES}
        return {resource: amount for resource, amount in amounts.items() if amount}

    def _covering(self, by_slot: Mapping[_Slot, Mapping[int, int]], slot: Slot, share: float) -> int:
        # Where an init container is not reported, it has enough.
        nodes = self.nodes if slot.container in self._init_containers else self.measured_nodes(slot)
        return covering(by_slot.get(slot, {}), share, nodes)


def count_nodes(series: Iterable[DaySeries], peak: str) -> int:
    return sum([sum(each.peaks[peak].values()) for each in series if not each.container and peak in each.peaks])


def _mean(amount: float, weight: float) -> int:
    # Rounded first, or weights that do not add up exactly would take one from an amount that every pod has.
    return int(round(amount / weight, 3))
