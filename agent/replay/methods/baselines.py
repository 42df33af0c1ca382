"""The ways of sizing that daemonfit is compared with.

One is a model of the Vertical Pod Autoscaler's recommender and updater, with their default flags. The others give a
whole workload one size at a review: KRR, and a static size.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate

from msgspec import Struct

from agent.model.quantity import DAY, HOUR, MI
from agent.replay.methods.sizer import Requests

# The Vertical Pod Autoscaler's defaults.
BUCKETS = 176
BUCKET_RATIO = 1.05
FIRST_CPU_BUCKET = 10
FIRST_MEMORY_BUCKET = 10**7
HALF_LIFE = DAY
MAX_DECAY_EXPONENT = 100.0
LOWER, TARGET, UPPER = 0.5, 0.9, 0.95
MARGIN = 0.15
SAMPLE_SECONDS = 60.0
FLOORS = Requests(25, 250 * MI)
NO_FLOORS = Requests(1, 1)
CONFIDENCE_STEP = 1.01
"""For speed, the bounds follow VPA's growing confidence in steps of this size."""
UPDATED_AFTER = 12 * HOUR
UPDATED_AT_DIFFERENCE = 0.1
_ROUNDING = 1e-9

# KRR's defaults, which the static size shares.
CPU_PERCENTILE = 0.95
PEAK_MARGIN = 1.15
KRR_HISTORY = 14 * DAY
PERCENTILE_STEP = 1.02
"""Percentiles come from buckets this wide, so that a review need not keep every sample."""
_BUCKET_WIDTH = math.log(PERCENTILE_STEP)


_Estimates = tuple[int, int, int]
"""The lower bound, the target and the upper bound."""


class Recommendation(Struct, frozen=True, gc=False):
    cpu: _Estimates
    memory: _Estimates

    @property
    def target(self) -> Requests:
        return Requests(self.cpu[1], self.memory[1])


@cache
def _bucket_starts(first: int) -> list[float]:
    return [round(first * (BUCKET_RATIO**bucket - 1) / (BUCKET_RATIO - 1), 6) for bucket in range(BUCKETS)]


@cache
def _bucket_estimates(first: int) -> list[int]:
    """For each bucket, its upper edge and the margin. The last bucket has only a start."""
    starts = _bucket_starts(first)
    edges = [int(edge) for edge in [*starts[1:], starts[-1]]]
    return [edge + int(edge * MARGIN) for edge in edges]


class _Histogram:
    def __init__(self, first_bucket: int) -> None:
        self._starts, self._estimates = _bucket_starts(first_bucket), _bucket_estimates(first_bucket)
        self._weights: list[float] = []
        self._reference = self._time = -math.inf
        self._growth = 1.0
        self._percentiles = 0, 0, 0
        self.may_have_moved = True
        """False while every percentile is sure to be in the bucket where it was last found."""
        self._buckets = 0, 0, 0
        self._total = self._below_lower = self._below_target = self._below_upper = 0.0

    def add(self, value: float, weight: float, time: float) -> None:
        if time != self._time:
            exponent = (time - self._reference) / HALF_LIFE
            if exponent > MAX_DECAY_EXPONENT:
                self._weights = [each * 2**-exponent for each in self._weights]
                self._reference, self.may_have_moved, exponent = time, True, 0
            self._time, self._growth = time, 2.0**exponent
        weights, bucket = self._weights, bisect_right(self._starts, value) - 1
        weight *= self._growth
        try:
            weights[bucket] += weight
        except IndexError:
            weights += [*[0.0] * (bucket - len(weights)), weight]
        if self.may_have_moved:
            return
        lower, target, upper = self._buckets
        self._total = total = self._total + weight
        if bucket < upper:
            self._below_upper += weight
            if bucket < target:
                self._below_target += weight
                if bucket < lower:
                    self._below_lower += weight
        doubt = total * _ROUNDING
        self.may_have_moved = not (
            doubt < total * LOWER - self._below_lower < weights[lower] - doubt
            and doubt < total * TARGET - self._below_target < weights[target] - doubt
            and doubt < total * UPPER - self._below_upper < weights[upper] - doubt
        )

    def percentiles(self) -> _Estimates:
        if self.may_have_moved:
            sums = list(accumulate(self._weights, initial=0.0))
            total = self._total = sums[-1]
            lower = bisect_left(sums, total * LOWER) - 1
            target = bisect_left(sums, total * TARGET) - 1
            upper = bisect_left(sums, total * UPPER) - 1
            self._buckets, self.may_have_moved = (lower, target, upper), False
            self._below_lower, self._below_target, self._below_upper = sums[lower], sums[target], sums[upper]
            self._percentiles = self._estimates[lower], self._estimates[target], self._estimates[upper]
        return self._percentiles


class Recommender:
    """Pools the samples of all the pods that share it."""

    def __init__(self, floors: Requests = FLOORS) -> None:
        self._floors = floors
        self._cpu, self._memory = _Histogram(FIRST_CPU_BUCKET), _Histogram(FIRST_MEMORY_BUCKET)
        self._first_sample = self._last_sample = self._samples = 0.0
        self.asked_at = self._samples_due = -math.inf
        self._percentiles = (0, 0, 0), (0, 0, 0)
        self.latest: Recommendation | None = None

    def add_cpu(self, time: float, seconds: float, millicores: float) -> None:
        """VPA samples once a minute, so a row counts as many times as it has minutes."""
        if not self._samples:
            self._first_sample = time
        self._last_sample = time + seconds - SAMPLE_SECONDS if seconds > SAMPLE_SECONDS else time
        minutes = seconds / SAMPLE_SECONDS
        self._samples += minutes
        self._cpu.add(millicores // 1.0, minutes, time)

    def add_memory_peak(self, window_end: float, peak: float, replacing: float | None) -> None:
        if replacing is not None:
            self._memory.add(replacing, -1, window_end)
        self._memory.add(peak, 1, window_end)

    def recommendation(self, time: float) -> Recommendation | None:
        """Every pod that asks at one time gets the same answer, which that time's samples have no part in."""
        if (
            time != self.asked_at
            and (self._cpu.may_have_moved or self._memory.may_have_moved or self._samples >= self._samples_due)
            and self._samples
        ):
            percentiles = self._cpu.percentiles(), self._memory.percentiles()
            if percentiles != self._percentiles or self._samples >= self._samples_due:
                self._percentiles, self._samples_due = percentiles, self._samples * CONFIDENCE_STEP
                self.latest = self._recommend()
        self.asked_at = time
        return self.latest

    def _recommend(self) -> Recommendation:
        (cpu, memory), (least_cpu, least_memory) = self._percentiles, self._floors
        confidence = max(min(self._last_sample - self._first_sample, self._samples * SAMPLE_SECONDS) / DAY, 1e-9)
        down, up = (1 + 0.001 / confidence) ** -2, 1 + 1 / confidence
        return Recommendation(_widened(cpu, down, up, least_cpu), _widened(memory, down, up, least_memory))


def _widened(estimates: _Estimates, down: float, up: float, least: float) -> _Estimates:
    lower, target, upper = int(estimates[0] * down), estimates[1], int(estimates[2] * up)
    if lower >= least:
        return lower, target, upper
    floor = int(least)
    return floor, max(target, floor), max(upper, floor)


class VpaSizer:
    """A pod that is born at the recommendation, if there is one, and resized in place when the updater would act."""

    def __init__(self, birth: Requests, interval: float, recommender: Recommender) -> None:
        self._requests, self._interval, self._recommender = birth, interval, recommender
        self._born: float | None = None
        self._weighed: Recommendation | None = None
        self._window_end = self._window_peak = 0.0

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        recommender = self._recommender
        advice = recommender.latest if time == recommender.asked_at else recommender.recommendation(time)
        if advice and advice is not self._weighed:
            if self._is_due(advice, time):
                self._requests = advice.target
            if self._born is not None and time - self._born >= UPDATED_AFTER:
                self._weighed = advice
        if self._born is None:
            self._born = self._window_end = time

        recommender.add_cpu(time, self._interval, millicores)
        if time >= self._window_end:
            self._window_end += ((time - self._window_end) // DAY + 1) * DAY
            recommender.add_memory_peak(self._window_end, memory_bytes, None)
            self._window_peak = memory_bytes
        elif memory_bytes > self._window_peak:
            recommender.add_memory_peak(self._window_end, memory_bytes, self._window_peak)
            self._window_peak = memory_bytes
        return self._requests

    def _is_due(self, advice: Recommendation, time: float) -> bool:
        (cpu, memory), for_cpu, for_memory = self._requests, advice.cpu, advice.memory
        if self._born is None or not (for_cpu[0] <= cpu <= for_cpu[2] and for_memory[0] <= memory <= for_memory[2]):
            return True
        difference = abs(for_cpu[1] - cpu) / cpu + abs(for_memory[1] - memory) / memory
        return time - self._born >= UPDATED_AFTER and difference >= UPDATED_AT_DIFFERENCE


class _Period:
    """One instance's use between two reviews."""

    def __init__(self, start: float) -> None:
        self.start = start
        self.cpu_buckets: Counter[int] = Counter()
        self.memory_peak = 0.0


class WorkloadSize:
    """Sizes a workload every `every` seconds after `start`. A static size is the first review's, for good."""

    def __init__(self, birth: Requests, start: float, every: float, static: bool) -> None:
        self.requests = birth
        self.due = start + every
        self.pods: list[deque[_Period]] = []
        self._every, self._static = every, static

    def review(self, time: float) -> None:
        self.due += ((time - self.due) // self._every + 1) * self._every
        for periods in self.pods:
            while periods and periods[0].start < time - KRR_HISTORY:
                periods.popleft()
        if not (pods := [periods for periods in self.pods if periods]):
            return
        every_period = [period for periods in pods for period in periods]
        cpu = _percentile(every_period) if self._static else max(map(_percentile, pods))
        memory = max(period.memory_peak for period in every_period) * PEAK_MARGIN
        self.requests = Requests(math.ceil(cpu), math.ceil(memory))
        if self._static:
            self.due = math.inf


class OneSizeSizer:
    def __init__(self, workload: WorkloadSize) -> None:
        self._workload = workload
        self._periods: deque[_Period] = deque()
        self._period_end = -math.inf
        workload.pods.append(self._periods)

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        return self.learn((time,), (millicores,), (memory_bytes,))

    def learn(self, times: Sequence[float], millicores: Sequence[float], memory_bytes: Sequence[float]) -> Requests:
        """As `step`, for samples that no review lies between."""
        workload = self._workload
        if times[-1] >= workload.due:
            workload.review(max(times[0], workload.due))
        if workload.due < math.inf:
            if self._period_end != workload.due or not self._periods:
                self._periods.append(_Period(times[0]))
                self._period_end = workload.due
            period = self._periods[-1]
            period.cpu_buckets.update([round(math.log(each) / _BUCKET_WIDTH) if each > 1 else 0 for each in millicores])
            period.memory_peak = max(period.memory_peak, *memory_bytes)
        return workload.requests


def _percentile(periods: Iterable[_Period]) -> float:
    counts: Counter[int] = Counter()
    for period in periods:
        counts.update(period.cpu_buckets)
    left = counts.total() * CPU_PERCENTILE
    for bucket in sorted(counts):
        if (left := left - counts[bucket]) <= 0:
            break
    return PERCENTILE_STEP**bucket
