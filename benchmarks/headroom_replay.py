"""A replay of memory alone, quick enough for a search: histories are built once, and each headroom tried on them.

It leaves out the fleet's tail, the cooldown and the changes that ride along with one of CPU.
benchmarks/traces.py has the real replay.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent.model.quantity import DAY, MEMORY, STEP, round_up
from agent.model.settings import Settings
from agent.model.size import Change
from agent.replay.methods.baselines import Recommender, VpaSizer
from agent.replay.play import DEFAULT_BIRTH
from agent.replay.score import Tally
from agent.sizing.recommend import MIN_REQUEST, matters
from agent.sizing.usage.demand import TOLERANCE, HeadroomRule, MemoryUse

WARMUP = Settings().warmup


class Row(NamedTuple):
    time: float
    """From the start of its trace."""
    instance: int
    millicores: float
    memory_bytes: float


class Outcome(NamedTuple):
    reserved: float
    short_days: int


@dataclass(slots=True)
class _Stretch:
    """What a history held, and the scored samples that came before it changed or the day ended."""

    seen: float
    lowest: float
    noise: float
    tail: float
    observed_seconds: float
    day: int = 0
    samples: int = 0
    highest: float = 0


class _Instance:
    def __init__(self, interval: float, recommender: Recommender) -> None:
        self.stretches: list[_Stretch] = []
        self.vpa_tally = Tally()
        self._vpa = VpaSizer(DEFAULT_BIRTH, interval, recommender)
        self._use, self._interval, self._observed = MemoryUse(), interval, 0.0

    def add(self, row: Row) -> None:
        time, _, millicores, used = row
        requests, use, now = self._vpa.step(time, millicores, used), self._use, time + self._interval
        if self.stretches and (day := int(time // DAY)):
            self.vpa_tally.add_all([requests], day, [millicores], [used])
            stretch = self.stretches[-1]
            stretch.samples, stretch.highest, stretch.day = stretch.samples + 1, max(stretch.highest, used), day
        self._observed += self._interval
        new_day = now // DAY != time // DAY or self._observed % DAY < self._interval
        if use.observe(now, used, self._interval, self._observed) or new_day:
            self.stretches.append(_Stretch(use.need()[0], use.lowest, use.noise, use.tail, self._observed))


class Recording:
    """Runs of the same instances, each from no history. As in the replay, a run's first day is not scored."""

    def __init__(self, runs: Iterable[Iterable[Row]], workloads: Sequence[str], intervals: Sequence[float]) -> None:
        self._instances: list[_Instance] = []
        for rows in runs:
            pooled = {name: Recommender() for name in workloads}
            instances = [_Instance(each, pooled[name]) for name, each in zip(workloads, intervals, strict=True)]
            for row in rows:
                instances[row.instance].add(row)
            self._instances += instances
        tallies = [instance.vpa_tally for instance in self._instances]
        self.vpa = Outcome(sum(each.memory_bytes for each in tallies), sum(each.memory_shortfalls for each in tallies))
        self._outcomes: dict[HeadroomRule, Outcome] = {}

    def under(self, headroom: HeadroomRule) -> Outcome:
        if headroom not in self._outcomes:
            each = [_follow(instance.stretches, headroom) for instance in self._instances]
            self._outcomes[headroom] = Outcome(*map(sum, zip(*each, strict=True)))
        return self._outcomes[headroom]


def _follow(stretches: Sequence[_Stretch], headroom: HeadroomRule) -> Outcome:
    request, reserved, short_days = round(DEFAULT_BIRTH.memory_bytes), 0, set()
    for each in stretches:
        seen = each.seen
        swing = headroom.swing(seen, each.noise, each.tail)
        wanted = headroom.total(seen, swing, each.noise, each.lowest, each.observed_seconds)
        if abs(request - seen - wanted) > wanted * TOLERANCE:
            target = round_up(max(seen + wanted, MIN_REQUEST[MEMORY]), STEP[MEMORY])
            allowed = target > request or each.observed_seconds >= WARMUP
            if allowed and matters(Change("", MEMORY, "request", request, target)):
                request = target
        reserved += request * each.samples
        if each.highest > request:
            short_days.add(each.day)
    return Outcome(reserved, len(short_days))
