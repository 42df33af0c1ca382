"""The log of the lowest requests that a node autoscaler may have seen, and the form in which it is saved."""

from collections.abc import Collection, Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.model.node import Node
from agent.model.pod import Workload
from agent.model.policy import Autoscaler
from agent.model.quantity import RESOURCES, Amounts
from agent.model.size import Sizes
from agent.sizing.decide.autoscaler import NEW_NODE_SECONDS

Requests = dict[str, Amounts]
"""By container name."""
Minutes = dict[int, Requests]

PURCHASE_SECONDS = 16 * 60
"""Both autoscalers give a node 15 minutes to register, and Karpenter's sample may be a minute old."""
KEPT_MINUTES = (PURCHASE_SECONDS + NEW_NODE_SECONDS) // 60 + 1
SAMPLES_FORMAT = 1
MOST_BYTES = 128 * 1024
"""Of the series, with amounts as numbers. A ConfigMap holds 1 MiB."""
REFRESH_MINUTES = 5


def pool_of(node: Node, autoscaler: Autoscaler) -> str:
    """Names the nodes whose purchase may rest on each other's pods."""
    return node.group if autoscaler == Autoscaler.CLUSTER_AUTOSCALER else ""


def requests_in(sizes: Sizes) -> Requests:
    return {name: size.requests for name, size in sizes.items()}


def least(each: Iterable[Requests]) -> Requests:
    """For a request that is not set, an autoscaler sets nothing aside."""
    lowest: Requests = {}
    for requests in each:
        for name, amounts in requests.items():
            if (known := lowest.get(name)) is None:
                lowest[name] = {resource: amounts.get(resource, 0) for resource in RESOURCES}
                continue
            for resource, low in known.items():
                if (amount := amounts.get(resource, 0)) < low:
                    known[resource] = amount
    return lowest


class SampleLog(Struct, frozen=True):
    lows: dict[Workload, dict[str, Minutes]] = {}
    """By pool and minute. An empty pool keeps its last minutes, as Cluster Autoscaler keeps its last sample."""

    def noting(self, workload: Workload, by_pool: dict[str, list[Requests]], now: float) -> "SampleLog":
        pools, this_minute = dict(self.lows.get(workload, {})), _minute(now)
        oldest = this_minute - KEPT_MINUTES + 1
        for pool, seen in by_pool.items():
            minutes = {minute: lows for minute, lows in pools.get(pool, {}).items() if oldest <= minute <= this_minute}
            pools[pool] = minutes | {this_minute: least([minutes.get(this_minute, {}), *seen])}
        return SampleLog(self.lows | {workload: pools})

    def only(self, workloads: Collection[Workload]) -> "SampleLog":
        return SampleLog({workload: pools for workload, pools in self.lows.items() if workload in workloads})

    def until(self, now: float) -> "SampleLog":
        """Leaves out what a clock that was ahead has written."""
        latest = _minute(now) + 1

        def past(minutes: Minutes) -> Minutes:
            return {minute: lows for minute, lows in minutes.items() if minute <= latest}

        return SampleLog({w: {pool: past(each) for pool, each in pools.items()} for w, pools in self.lows.items()})

    def merged(self, other: "SampleLog") -> "SampleLog":
        """Returns what either log has seen."""
        lows = dict(self.lows)
        for workload, theirs in other.lows.items():
            ours = lows.get(workload, {})
            lows[workload] = ours | {pool: _merged(ours.get(pool, {}), minutes) for pool, minutes in theirs.items()}
        return SampleLog(lows)

    def set_aside(self, workload: Workload, pool: str, registered_at: float, template: Sizes) -> Requests:
        """The least that the autoscaler can have planned with, for a node whose time of purchase is unknown."""
        return self.lowest(workload, pool, registered_at - PURCHASE_SECONDS, registered_at, template)

    def lowest(self, workload: Workload, pool: str, since: float, until: float, template: Sizes) -> Requests:
        pools = self.lows.get(workload, {})
        window = range(_minute(since), _minute(until) + 1)
        minutes = pools.get(pool, {})
        seen = [minutes[minute] for minute in window if minute in minutes]
        if len(seen) == len(window):
            return least([requests_in(template)]) | least(seen)
        # For a time that was not watched: the template, and the records on either side of it.
        related = [minutes] if minutes else pools.values()
        return least([requests_in(template), *seen, *(lows for each in related for lows in _around(each, window))])


def _around(minutes: Minutes, window: range) -> list[Requests]:
    before = max((minute for minute in minutes if minute <= window[0]), default=None)
    after = min((minute for minute in minutes if minute >= window[-1]), default=None)
    return [minutes[minute] for minute in (before, after) if minute is not None] or list(minutes.values())


def _merged(ours: Minutes, theirs: Minutes) -> Minutes:
    differing = (minute for minute in ours.keys() & theirs.keys() if ours[minute] != theirs[minute])
    return theirs | ours | {minute: least([ours[minute], theirs[minute]]) for minute in differing}


def _minute(time: float) -> int:
    return int(time // 60)


class Spell(Struct, frozen=True, rename="camel"):
    minute: int
    """The first, counted from 1970."""
    minutes: Annotated[int, Meta(ge=1, le=KEPT_MINUTES)]
    requests: Requests


class StoredPool(Struct, frozen=True, rename="camel"):
    namespace: str
    daemon_set: str
    pool: str
    spells: Annotated[tuple[Spell, ...], Meta(min_length=1, max_length=KEPT_MINUTES)]


class StoredLog(Struct, frozen=True):
    """The log as it is saved for other replicas. This is a stored format."""

    format: int = SAMPLES_FORMAT
    series: tuple[StoredPool, ...] = ()


def store(log: SampleLog) -> StoredLog:
    """Where there is too much, the pools that have been empty for longest are left out."""
    every = [
        StoredPool(*workload, pool, _spells(minutes))
        for workload, pools in sorted(log.lows.items())
        for pool, minutes in sorted(pools.items())
        if minutes
    ]
    kept, left = [], MOST_BYTES
    for series in sorted(every, key=lambda each: -(each.spells[-1].minute + each.spells[-1].minutes)):
        if (size := len(msgspec.json.encode(series))) <= left:
            kept.append(series)
            left -= size
    return StoredLog(series=tuple(kept))


def load(stored: StoredLog) -> SampleLog:
    if stored.format != SAMPLES_FORMAT:
        raise ValueError(f"format {stored.format} is not {SAMPLES_FORMAT}")
    lows: dict[Workload, dict[str, Minutes]] = {}
    for series in stored.series:
        minutes: Minutes = {}
        for spell in series.spells:
            minutes |= dict.fromkeys(range(spell.minute, spell.minute + spell.minutes), least([spell.requests]))
        lows.setdefault(Workload(series.namespace, series.daemon_set), {})[series.pool] = minutes
    return SampleLog(lows)


def to_save(own: SampleLog, saved: SampleLog, now: float) -> StoredLog | None:
    """Returns the log to write, with what earlier replicas saw, or None while the saved one will do."""
    saved = saved.until(now)
    if not _has_news(own, saved):
        return None
    stored = store(own.merged(saved.only(own.lows)))
    # There may be no space for the news.
    return stored if _has_news(load(stored), saved) else None


def _has_news(log: SampleLog, saved: SampleLog) -> bool:
    """A reader takes the last saved sample to have lasted, so only a lower one cannot wait for the refresh."""
    if not saved.lows.keys() <= log.lows.keys():
        return True
    for workload, pools in log.lows.items():
        for pool, minutes in pools.items():
            if not (known := saved.lows.get(workload, {}).get(pool)):
                return True
            last = max(known)
            since = (lows for minute, lows in minutes.items() if minute >= last)
            if max(minutes) - last >= REFRESH_MINUTES or least([known[last], *since]) != known[last]:
                return True
    return False


def _spells(minutes: Minutes) -> tuple[Spell, ...]:
    spells: list[Spell] = []
    newest = max(minutes)
    for minute in sorted(each for each in minutes if newest - each < KEPT_MINUTES):
        last = spells[-1] if spells else None
        if last and (last.minute + last.minutes, last.requests) == (minute, minutes[minute]):
            spells[-1] = Spell(last.minute, last.minutes + 1, last.requests)
        else:
            spells.append(Spell(minute, 1, minutes[minute]))
    return tuple(spells)
