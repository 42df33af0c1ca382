"""Each DaemonSet's use and size through a day, in a fixed number of moments that crowd where something happens."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise

from msgspec.structs import astuple, replace

from agent.fleet.history.day import MOST_MOMENTS, RESERVE, Day, Levels, Moment, Part, Timeline
from agent.model.pod import Workload
from agent.model.quantity import DAY, RESOURCES, STEP, Amounts
from agent.model.report import DaemonReport

MOMENTS_OF_ONE, FEWEST_MOMENTS = 144, 8
"""A DaemonSet has the first number, or its share of `MOST_MOMENTS`. Those that would get under the second have none."""
NOTICEABLE_SHARE = 0.02
GAP_SECONDS = 360
"""A quiet day is saved every five minutes, so only a longer silence shows that nobody was watching."""
_FIGURES = len(Levels.__struct_fields__)
_WIDTH = _FIGURES * len(RESOURCES)


class Timelines:
    def __init__(self) -> None:
        self._levels: dict[Workload, dict[str, bytes]] = {}
        """By the node's UID. They are packed, since there is one for each daemon pod of the fleet."""
        self._moments: dict[Workload, list[Moment]] = {}
        self._moved: set[Workload] = set()
        self._midnight = 0

    def begin(self, stored: Day, now: float) -> None:
        self._midnight = stored.number * DAY
        self._moments = {each.workload: list(each.moments) for each in stored.timelines if each.moments}
        self._moved = {*self._levels, *self._moments}
        if now - stored.through > GAP_SECONDS:
            for workload in self._moments:
                self._add(workload, Moment(self._second(stored.through), 0))

    def put(self, uid: str, pods: Mapping[Workload, bytes]) -> None:
        """Replaces all that is known of a node."""
        for workload in {*self._levels, *pods}:
            nodes = self._levels.setdefault(workload, {})
            if (levels := pods.get(workload)) != nodes.get(uid):
                self._moved.add(workload)
                if levels:
                    nodes[uid] = levels
                else:
                    del nodes[uid]
            if not nodes:
                del self._levels[workload]

    def keep_only(self, living: Collection[str]) -> None:
        for uid in {uid for nodes in self._levels.values() for uid in nodes if uid not in living}:
            self.put(uid, {})

    def mark(self, now: float) -> Iterator[bool]:
        """Adds a moment to each DaemonSet that has moved, one at a time. Yields whether that was noticeable."""
        while self._moved:
            nodes = self._levels.get(workload := self._moved.pop(), {})
            values = array("I", b"".join(nodes.values()))
            columns = [values[place::_WIDTH] for place in range(_WIDTH)]
            figures = [*map(sum, columns), *(max(each, default=0) for each in columns)]
            yield self._add(workload, _moment(self._second(now), len(nodes), figures))

    def so_far(self) -> tuple[Timeline, ...]:
        return tuple(
            Timeline(namespace=workload.namespace, daemon_set=workload.name, moments=tuple(moments))
            for workload, moments in sorted(self._moments.items())
        )

    def _second(self, time: float) -> int:
        return min(max(int(time) - self._midnight, 0), DAY)

    def _add(self, workload: Workload, moment: Moment) -> bool:
        if workload not in self._moments:
            if not moment.pods or len(self._moments) >= MOST_MOMENTS // FEWEST_MOMENTS:
                return False
            self._moments[workload] = []
            for other in self._moments.values():
                self._thin(other)
        moments = self._moments[workload]
        if moments and _distance(moments[-1], moment) < NOTICEABLE_SHARE:
            return False
        moments.append(replace(moment, second=max(moment.second, moments[-1].second)) if moments else moment)
        self._thin(moments)
        return True

    def _thin(self, moments: list[Moment]) -> None:
        """Merges the neighbours that differ least, a quarter at a time. The last one is the present, and stays."""
        most = min(MOMENTS_OF_ONE, MOST_MOMENTS // len(self._moments))
        if len(moments) <= most:
            return
        distances = [_distance(*pair) for pair in pairwise(moments[:-1])]
        while len(moments) > most - most // 4:
            place = distances.index(min(distances))
            first, second = moments[place], moments.pop(place + 1)
            figures = map(max, _figures(first), _figures(second))
            moments[place] = _moment(first.second, max(first.pods, second.pods), figures)
            del distances[place]
            for near in range(max(place - 1, 0), min(place + 1, len(distances))):
                distances[near] = _distance(moments[near], moments[near + 1])


def levels_of(entry: DaemonReport, parts: Iterable[Part], ceilings: Amounts) -> bytes:
    """Packs a pod's `Levels` for each resource. None is taken to be above these ceilings."""
    known, figures = {(name, resource): amount for name, resource, amount in parts}, []
    for r in RESOURCES:
        used, recommended, reserve, request, template = (
            known.get((name, r), 0) for name in ("used", "recommended", RESERVE, "applied", "template")
        )
        limits = [size.limits.get(r, 0) for size in entry.applied.values()]
        amounts = used, recommended - reserve, reserve, request, sum(limits) if all(limits) else 0, template
        figures += [min(-(-min(max(amount, 0), ceilings.get(r, 0)) // STEP[r]), 2**31) for amount in amounts]
    return array("I", figures).tobytes()


def _moment(second: int, pods: int, figures: Iterable[int]) -> Moment:
    every = list(figures)
    return Moment(second, pods, *(Levels(*every[start : start + _FIGURES]) for start in range(0, len(every), _FIGURES)))


def _figures(moment: Moment) -> list[int]:
    return [figure for levels in astuple(moment)[2:] for figure in astuple(levels)]


def _distance(first: Moment, second: Moment) -> float:
    """Returns the largest difference of a figure, as a share of the highest that is plotted with it."""
    distance = float(bool(first.pods) != bool(second.pods))
    for one, other in zip(astuple(first)[2:], astuple(second)[2:], strict=True):
        pairs = list(zip(astuple(one), astuple(other), strict=True))
        scale = max(one.used, one.need, one.request, other.used, other.need, other.request, 1)
        distance = max(distance, *(abs(a - b) / max(scale, a, b) for a, b in pairs))
    return distance
