"""Recent rescues and OOM kills.

A report's counters have no dates. The history dates them to a UTC day, but needs the coordinator. Events have the
second, but last an hour, and tell only of the resizes that a rescue or a kill led to.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from agent.fleet.history.day import Day, day_of
from agent.model.pod import Workload
from agent.model.quantity import DAY
from agent.model.reason import Reason
from agent.model.wire import format_time


class MishapEvent(NamedTuple):
    time: float
    reason: Reason
    """Rescue or OOMKilled."""
    namespace: str
    pod: str
    node: str


class LatestMishap(Struct, frozen=True):
    time: str
    reason: str
    pod: str
    node: str


class Mishaps(Struct, frozen=True, kw_only=True, rename="camel"):
    daemon_set: str
    kills: int
    rescues: int
    latest: LatestMishap | None


def recent_days(now: float) -> range:
    """Yesterday too, or a minute after midnight nothing would be recent."""
    return range(day_of(now) - 1, day_of(now) + 1)


def recent_mishaps(
    days: Sequence[Day], events: Sequence[MishapEvent], owners: Mapping[tuple[str, str], Workload], now: float
) -> list[Mishaps]:
    """`owners` is by namespace and pod. Kills come before rescues, and of each those of the last hour first."""
    kills: Counter[Workload] = Counter()
    rescues: Counter[Workload] = Counter()
    for series in (series for day in days if day.number in recent_days(now) for series in day.series):
        kills[series.workload] += series.kills
        rescues[series.workload] += series.rescues
    seen: dict[Workload, list[MishapEvent]] = {}
    for event in sorted(each for each in events if each.time >= recent_days(now).start * DAY):
        # A pod that has gone is known only by its name, which its DaemonSet's begins.
        workload = owners.get((event.namespace, event.pod)) or Workload(event.namespace, event.pod.rpartition("-")[0])
        seen.setdefault(workload, []).append(event)
    found = []
    for workload in sorted({*+kills, *+rescues, *seen}):
        own = seen.get(workload, [])
        last = own[-1] if own else None
        found.append(
            Mishaps(
                daemon_set=str(workload),
                # One kill can lead to several resizes.
                kills=max(kills[workload], len({each.pod for each in own if each.reason == Reason.OOM_KILLED})),
                rescues=max(rescues[workload], sum(each.reason == Reason.RESCUE for each in own)),
                latest=last and LatestMishap(format_time(last.time), last.reason, last.pod, last.node),
            )
        )
    return sorted(found, key=lambda each: (not each.kills, each.latest is None, -each.kills, -each.rescues))
