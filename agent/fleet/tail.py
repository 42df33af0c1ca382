"""How high a DaemonSet's memory spikes, as a percentage of each node's usual peak.

No single node sets it, since one may leak or lie. No single day does either, since a back end stalls for all at once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain, zip_longest

from agent.sizing.usage.spikes import MOST_PERCENT, UNSEEN, WEEK_DAYS, Spikes

COVERED_SHARE = 0.9
"""Of all the days of all the nodes."""
LEAST_NODES = 3
LEAST_DAYS = 2
"""The worst day is left out once this many others are known."""
DRIFT = 0.1
"""Of a spike's whole height."""

Tails = dict[str, int]
"""By container."""


def fleet_tails(nodes: Iterable[Mapping[str, Spikes]]) -> Tails:
    weeks: defaultdict[str, list[Spikes]] = defaultdict(list)
    for spikes in nodes:
        for name, week in spikes.items():
            weeks[name].append(week[:WEEK_DAYS])
    return {name: _tail(each) for name, each in sorted(weeks.items())}


def steady_tails(published: Tails, found: Tails, containers: Collection[str]) -> Tails:
    """Keeps each published figure until the nodes differ enough from it, since every agent hears each write."""

    def steady(before: int, after: int) -> int:
        return before if abs(after - before) < DRIFT * (100 + min(before, after)) else after

    return {name: tail for name in containers if (tail := steady(published.get(name, 0), found.get(name, 0)))}


def _tail(weeks: list[Spikes]) -> int:
    known = (sorted([each for each in day if each >= 0]) for day in zip_longest(*weeks, fillvalue=UNSEEN))
    # Each day's highest node counts as much as its second.
    days = sorted(([*day[:-1], day[-2]] for day in known if len(day) >= LEAST_NODES), key=_covering)
    if len(days) > LEAST_DAYS:
        days.pop()
    return min(_covering(sorted(chain(*days))), MOST_PERCENT) if days else 0


def _covering(rising: list[int]) -> int:
    return rising[int(COVERED_SHARE * len(rising))]
