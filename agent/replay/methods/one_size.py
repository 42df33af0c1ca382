"""Baselines that give a whole workload one size at a review: KRR, and a static size."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence

from agent.model.quantity import DAY
from agent.replay.methods.sizer import Requests

CPU_PERCENTILE = 0.95
MEMORY_MARGIN = 1.15
KRR_HISTORY = 14 * DAY
BUCKET_RATIO = 1.02
"""Percentiles come from buckets this wide, so that a review need not keep every sample."""
_BUCKET_WIDTH = math.log(BUCKET_RATIO)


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
        memory = max(period.memory_peak for period in every_period) * MEMORY_MARGIN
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
    return BUCKET_RATIO**bucket
