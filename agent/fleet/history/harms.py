"""Counts a day's harms, each once, whatever the number of leaders that the day has.

A report shows all of its day's harms, so what counts is by how much a node exceeds the most that it has shown. A new
leader finds the counted ones again. The stored day says how many those are, and so many are passed over.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from agent.fleet.history.blame import may_have_lost_its_room, suspects_of
from agent.fleet.history.day import MOST_HARM_SERIES, MOST_NEIGHBOURS, Day, HarmSeries
from agent.fleet.missing import Cause, Stranded
from agent.fleet.state import Fleet
from agent.model.harm import Harm, HarmRecord, harm_day, is_shrunk, spoils_a_day
from agent.model.pod import Workload
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.size import changes

MOST_OF_A_POD = dict.fromkeys(Harm, 300) | {Harm.THROTTLED: 1440, Harm.MISSING: 0}
"""One entry can add so many in a day. A crash loop comes to 290."""


class Group(NamedTuple):
    workload: Workload
    sized: bool = False
    shrunk: bool = False
    suspect: bool = False


Key = tuple[Group, Harm | None]
"""Without a kind, it counts the pods that were hurt."""
Shown = Mapping[Key, int]


def missing_pods(fleet: Fleet, stranded: Iterable[Stranded]) -> dict[str, Shown]:
    """Gives a source for each DaemonSet and node, so that a node which lacks a daemon counts once in a day."""
    found: dict[str, Shown] = {}
    for each in stranded:
        if each.cause != Cause.STALLED_SURGE:
            entries = fleet.entries.get(each.workload, {})
            sized = any(entries[node].sized for node in each.nodes or entries if node in entries)
            blamed = Group(each.workload, sized, suspect=may_have_lost_its_room(each, fleet))
            found[" ".join((str(each.workload), *each.nodes))] = {
                (blamed, Harm.MISSING): each.node_count,
                (Group(each.workload, sized), None): each.node_count,
            }
    return found


class HarmTally:
    def __init__(self, stored: Day) -> None:
        self._number, self.is_settled = stored.number, False
        self._series: dict[Group, HarmSeries] = {}
        self._keys: dict[Key, Key] = {}
        """Thousands of nodes share each."""
        self._most: dict[str, dict[Key, int]] = {}
        """By source, which is a node's UID or stands for a missing pod."""
        self._gone: set[str] = set()
        self._missing: set[str] = set()
        self._standing: Counter[Key] = Counter()
        self._to_pass_over: Counter[Key] = Counter()
        self._lately_missing: set[Key] = set()
        for each in stored.harms:
            if self._of(group := Group(each.workload, each.sized, each.shrunk, each.suspect)):
                self._series[group] = _copy(each)
                self._to_pass_over.update({(group, harm): count for harm, count in each.standing.items()})
                self._to_pass_over[group, None] = each.standing_pods

    def count_node(self, uid: str, entries: Sequence[DaemonReport], since: float) -> bool:
        """An agent's journal may be older than its Node, which was then counted under another UID until `since`."""
        shown: Counter[Key] = Counter()
        records: list[tuple[Key, DaemonReport, HarmRecord]] = []
        for entry in entries:
            for each in entry.harms:
                key: Key = Group(entry.workload, each.sized, each.shrunk, each.suspect), each.kind
                number = min(each.count_since(since), MOST_OF_A_POD[each.kind])
                if number and harm_day(each.last_at) == self._number:
                    shown[key] = min(shown[key] + number, MOST_OF_A_POD[each.kind])
                    shown[Group(entry.workload, each.sized), None] |= spoils_a_day(each.kind, each.suspect)
                    records.append((key, entry, each))
        new = self._count(uid, shown)
        # The neighbours' sizes move on, so only a harm that is new tells whom to suspect.
        for key, entry, each in records:
            if key in new:
                series = self._date(key, max(each.first_at, 0), each.last_at)
                others = sorted(suspects_of(entry, each, entries) - {entry.workload, *series.neighbours})
                series.neighbours = (*series.neighbours, *others)[:MOST_NEIGHBOURS]
        return bool(new)

    def count_missing(self, missing: Mapping[str, Shown]) -> bool:
        """Takes all that are missing now, as `missing_pods` gives them. Returns whether there is news."""
        news = [self.leave(source) for source in self._missing - missing.keys()]
        self._missing = set(missing)
        self._lately_missing.update(key for shown in missing.values() for key in shown)
        return any([*news, *(self._count(source, shown) for source, shown in missing.items())])

    def _count(self, source: str, shown: Shown) -> set[Key]:
        """Returns those of which any was new."""
        if source in self._gone:
            self._gone.remove(source)
            self._standing.update(self._most[source])
        new = set()
        for key, count in shown.items():
            if (more := count - self._most.get(source, {}).get(key, 0)) > 0 and (series := self._of(key[0])):
                self._most.setdefault(source, {})[self._keys.setdefault(key, key)] = count
                self._standing[key] += more
                self._to_pass_over[key] -= (known := min(more, self._to_pass_over[key]))
                if more > known:
                    new.add(key)
                    if kind := key[1]:
                        series.harms[kind] = series.harms.get(kind, 0) + more - known
                    else:
                        series.hurt_pods += more - known
        return new

    def _date(self, key: Key, first: float, last: float) -> HarmSeries:
        series, kind = self._series[key[0]], key[1]
        if kind:
            series.first[kind] = int(min(series.first.get(kind, last), first))
            series.last[kind] = int(max(series.last.get(kind, 0), last))
        return series

    def leave(self, source: str) -> bool:
        """Notes that the next leader will not find this source. Returns whether that makes a difference."""
        if mattered := source in self._most and source not in self._gone:
            self._gone.add(source)
            self._standing.subtract(self._most[source])
        return mattered

    def settle(self) -> None:
        """Every source has been counted once. What has not been found again went while nobody was leading."""
        self._to_pass_over.clear()
        self.is_settled = True

    def add_time(self, entry: DaemonReport, seconds: int) -> None:
        if entry.watched_at is not None and entry.reason != Reason.NOT_RUNNING:
            sized = entry.sized and any(changes(entry.template, entry.requested))
            if series := self._of(Group(entry.workload, sized, sized and is_shrunk(entry.template, entry.requested))):
                series.seconds += seconds

    def so_far(self, now: float) -> tuple[HarmSeries, ...]:
        def closed(group: Group, series: HarmSeries) -> HarmSeries:
            def standing(kind: Harm | None) -> int:
                return self._standing[group, kind] + self._to_pass_over[group, kind]

            counts = {kind: standing(kind) for kind in series.harms if standing(kind)}
            return replace(_copy(series), standing=counts, standing_pods=standing(None))

        while self._lately_missing:
            if (key := self._lately_missing.pop())[0] in self._series:
                self._date(key, now, now)
        return tuple(closed(group, self._series[group]) for group in sorted(self._series))

    def _of(self, group: Group) -> HarmSeries | None:
        if group not in self._series and len(self._series) < MOST_HARM_SERIES:
            (namespace, name), sized, shrunk, suspect = group
            self._series[group] = HarmSeries(
                namespace=namespace, daemon_set=name, sized=sized, shrunk=shrunk, suspect=suspect
            )
        return self._series.get(group)


def _copy(series: HarmSeries) -> HarmSeries:
    return replace(series, harms=dict(series.harms), first=dict(series.first), last=dict(series.last))
