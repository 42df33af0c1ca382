"""Counts a day's harms, each once, whatever the number of leaders that the day has.

A report shows all of its day's harms, so what counts is by how much a node exceeds the most that it has shown. A new
leader finds the counted ones again. The stored day says how many those are, and so many are passed over.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from agent.fleet.history.day import MOST_HARM_SERIES, Day, HarmSeries
from agent.fleet.missing import Cause, Stranded
from agent.fleet.state import Fleet
from agent.model.harm import Harm, harm_day, is_shrunk
from agent.model.pod import Workload
from agent.model.reason import Reason
from agent.model.report import DaemonReport

MOST_OF_A_POD = dict.fromkeys(Harm, 300) | {Harm.THROTTLED: 1440, Harm.MISSING: 0}
"""One entry can add so many in a day. A crash loop comes to 290."""


class Group(NamedTuple):
    workload: Workload
    sized: bool = False
    shrunk: bool = False
    suspect: bool = False


Shown = Mapping[tuple[Group, Harm], int]


def missing_pods(fleet: Fleet, stranded: Iterable[Stranded]) -> dict[str, Shown]:
    """Gives a source for each DaemonSet and node, so that a node which lacks a daemon counts once in a day."""
    found: dict[str, Shown] = {}
    for each in stranded:
        if each.cause != Cause.STALLED_SURGE:
            entries = fleet.entries.get(each.workload, {})
            sized = any(entries[node].once_sized for node in each.nodes or entries if node in entries)
            found[" ".join((str(each.workload), *each.nodes))] = {
                (Group(each.workload, sized, suspect=sized), Harm.MISSING): each.node_count
            }
    return found


class HarmTally:
    def __init__(self, stored: Day) -> None:
        self._number, self.is_settled = stored.number, False
        self._series: dict[Group, HarmSeries] = {}
        self._keys: dict[tuple[Group, Harm], tuple[Group, Harm]] = {}
        """Thousands of nodes share each."""
        self._most: dict[str, dict[tuple[Group, Harm], int]] = {}
        """By source, which is a node's UID or stands for a missing pod."""
        self._gone: set[str] = set()
        self._missing: set[str] = set()
        self._standing: Counter[tuple[Group, Harm]] = Counter()
        self._to_pass_over: Counter[tuple[Group, Harm]] = Counter()
        for each in stored.harms:
            if series := self._of(group := Group(each.workload, each.sized, each.shrunk, each.suspect)):
                series.seconds, series.harms = each.seconds, dict(each.harms)
                self._to_pass_over.update({(group, harm): count for harm, count in each.standing.items()})

    def shown_by(self, entries: Iterable[DaemonReport], since: float) -> Shown:
        """An agent's journal may be older than its Node, which was then counted under another UID until `since`."""
        shown: Counter[tuple[Group, Harm]] = Counter()
        for entry in entries:
            for each in entry.harms:
                if harm_day(each.last_at) == self._number:
                    key = Group(entry.workload, each.sized, each.shrunk, each.suspect), each.kind
                    shown[key] = min(shown[key] + each.count_since(since), MOST_OF_A_POD[each.kind])
        return shown

    def count(self, source: str, shown: Shown) -> bool:
        """Returns whether any of these was new."""
        if source in self._gone:
            self._gone.remove(source)
            self._standing.update(self._most[source])
        is_news = False
        for key, count in shown.items():
            if (more := count - self._most.get(source, {}).get(key, 0)) > 0 and (series := self._of(key[0])):
                self._most.setdefault(source, {})[self._keys.setdefault(key, key)] = count
                self._standing[key] += more
                self._to_pass_over[key] -= (known := min(more, self._to_pass_over[key]))
                if more > known:
                    series.harms[key[1]], is_news = series.harms.get(key[1], 0) + more - known, True
        return is_news

    def count_missing(self, missing: Mapping[str, Shown]) -> bool:
        """Takes all that are missing now, as `missing_pods` gives them. Returns whether there is news."""
        news = [self.leave(source) for source in self._missing - missing.keys()]
        self._missing = set(missing)
        return any([*news, *(self.count(source, shown) for source, shown in missing.items())])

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
            shrunk = entry.sized and is_shrunk(entry.template, entry.requested)
            if series := self._of(Group(entry.workload, entry.sized, shrunk)):
                series.seconds += seconds

    def so_far(self) -> tuple[HarmSeries, ...]:
        def closed(group: Group, series: HarmSeries) -> HarmSeries:
            counts = {harm: self._standing[group, harm] + self._to_pass_over[group, harm] for harm in series.harms}
            return replace(series, harms=dict(series.harms), standing={harm: n for harm, n in counts.items() if n})

        return tuple(closed(group, self._series[group]) for group in sorted(self._series))

    def _of(self, group: Group) -> HarmSeries | None:
        if group not in self._series and len(self._series) < MOST_HARM_SERIES:
            (namespace, name), sized, shrunk, suspect = group
            self._series[group] = HarmSeries(
                namespace=namespace, daemon_set=name, sized=sized, shrunk=shrunk, suspect=suspect
            )
        return self._series.get(group)
