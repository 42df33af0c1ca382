"""How much each way of sizing reserved, how often it fell short, and how often it moved."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from agent.model.quantity import DAY, HOUR
from agent.replay.methods.sizer import Requests


def unscored_seconds(length: float) -> float:
    """Every sizer gets this long to learn."""
    return DAY if length > 3 * DAY else length / 4


class Score(Struct, frozen=True):
    """A ratio is None when there is nothing to divide by."""

    cpu_reserved: float | None
    """The sum of requests over the sum of use."""
    cpu_shortfall: float | None
    """The share of samples above the request."""
    memory_reserved: float | None
    memory_shortfall: int
    """The number of (instance, day) pairs with a sample above the request."""
    resizes_per_day: float | None
    """Per instance."""


class Use:
    """One instance's scored samples."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self.samples = 0
        self.millicores = self.memory_bytes = 0.0

    def add(self, millicores: float, memory_bytes: float) -> None:
        self.add_all((millicores,), (memory_bytes,))

    def add_all(self, millicores: Sequence[float], memory_bytes: Sequence[float]) -> None:
        self.samples += len(millicores)
        self.millicores = sum(millicores, self.millicores)
        self.memory_bytes = sum(memory_bytes, self.memory_bytes)


class Tally:
    """One sizer's record on one instance."""

    def __init__(self) -> None:
        self.millicores = self.memory_bytes = 0.0
        self.cpu_shortfalls = self.memory_shortfalls = self.resizes = self.cpu_resizes = 0
        self.requests: Requests | None = None
        """At the latest sample, scored or not."""
        self._short_day = -1

    def add(self, requests: Requests, day: int, millicores: float, memory_bytes: float) -> None:
        self.add_all((requests,), day, (millicores,), (memory_bytes,))

    def add_all(
        self, sizes: Sequence[Requests], day: int, millicores: Sequence[float], memory_bytes: Sequence[float]
    ) -> None:
        """Samples of one day, and the size during each."""
        end = 0
        for requests, run in groupby(sizes):
            start, end = end, end + len(list(run))
            cpu, memory = requests
            self.millicores += cpu * (end - start)
            self.memory_bytes += memory * (end - start)
            self.cpu_shortfalls += len([used for used in millicores[start:end] if used > cpu])
            if day != self._short_day and max(memory_bytes[start:end]) > memory:
                self.memory_shortfalls += 1
                self._short_day = day
            self.move_to(requests)

    def move_to(self, requests: Requests) -> None:
        if self.requests is not None:
            self.resizes += requests != self.requests
            self.cpu_resizes += requests.millicores != self.requests.millicores
        self.requests = requests


class Oracle:
    """Knows each hour's peaks in advance, and requests just those. It is scored when the hour is over."""

    def __init__(self) -> None:
        self.tally = Tally()
        self._hour = self._samples = 0
        self._millicores = self._memory_bytes = 0.0

    def add(self, elapsed: float, millicores: float, memory_bytes: float) -> None:
        self.add_all((elapsed,), (millicores,), (memory_bytes,))

    def add_all(self, elapsed: Sequence[float], millicores: Sequence[float], memory_bytes: Sequence[float]) -> None:
        start = 0
        while start < len(elapsed):
            if (hour := int(elapsed[start] // HOUR)) != self._hour:
                self.end_hour()
                self._hour = hour
            end = bisect_left(elapsed, (hour + 1) * HOUR, start + 1)
            self._samples += end - start
            self._millicores = max(self._millicores, *millicores[start:end])
            self._memory_bytes = max(self._memory_bytes, *memory_bytes[start:end])
            start = end

    def end_hour(self) -> None:
        if self._samples:
            tally, requests = self.tally, Requests(self._millicores, self._memory_bytes)
            tally.millicores += requests.millicores * self._samples
            tally.memory_bytes += requests.memory_bytes * self._samples
            tally.move_to(requests)
        self._millicores = self._memory_bytes = self._samples = 0


def score(uses: Sequence[Use], tallies: Sequence[Tally]) -> Score:
    return Score(
        cpu_reserved=ratio(sum(t.millicores for t in tallies), sum(use.millicores for use in uses)),
        cpu_shortfall=ratio(sum(t.cpu_shortfalls for t in tallies), sum(use.samples for use in uses)),
        memory_reserved=ratio(sum(t.memory_bytes for t in tallies), sum(use.memory_bytes for use in uses)),
        memory_shortfall=sum(t.memory_shortfalls for t in tallies),
        resizes_per_day=ratio(sum(t.resizes for t in tallies), scored_days(uses)),
    )


def scored_days(uses: Sequence[Use]) -> float:
    return sum(use.samples * use.interval for use in uses) / DAY


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
