"""The log of samples as it is kept for other replicas, and when it is worth a write. This is a stored format."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent.fleet.autoscaler.sample_log import KEPT_MINUTES, Minutes, Requests, SampleLog, least
from agent.model.pod import Workload

SAMPLES_FORMAT = 1
MOST_BYTES = 128 * 1024
"""Of the series, with amounts as numbers. A ConfigMap holds 1 MiB."""
REFRESH_MINUTES = 5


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
    """None while what is saved will do. What an earlier replica saw is kept."""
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
