"""How much each way of sizing reserved, how often it fell short, and how it moved over time."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from agent.model.quantity import DAY, HOUR
from agent.replay.methods.sizer import Requests

SLOTS = 240
EMPTY = -1.0


def unscored_seconds(length: float) -> float:
    """Every sizer gets this long to learn."""
    return float(DAY) if length > 3 * DAY else length / 4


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


class PlotSeries:
    """Thins an instance's use and sizes out for drawing, to the highest in each of `SLOTS` spans of the trace."""

    def __init__(self, length: float) -> None:
        self._slots_per_second = SLOTS / length if length else 0
        self.cpu = [array("f", [EMPTY]) * SLOTS for _ in range(3)]
        """Use, daemonfit's request and VPA's."""
        self.memory = [array("f", [EMPTY]) * SLOTS for _ in range(3)]

    def add(self, elapsed: float, *use_and_sizes: Requests) -> None:
        slot = min(int(elapsed * self._slots_per_second), SLOTS - 1)
        for (millicores, memory_bytes), cpu, memory in zip(use_and_sizes, self.cpu, self.memory, strict=True):
            if millicores > cpu[slot]:
                cpu[slot] = millicores
            if memory_bytes > memory[slot]:
                memory[slot] = memory_bytes

    def add_all(self, elapsed: Sequence[float], use: Sequence[Sequence[float]], *sizes: Sequence[Requests]) -> None:
        """`use` is a column of millicores and one of bytes."""
        lines, end = [use, *(list(zip(*each, strict=True)) for each in sizes)], 0
        for _, run in groupby([int(each * self._slots_per_second) for each in elapsed]):
            start, end = end, end + len(list(run))
            self.add(elapsed[start], *[Requests(max(cpu[start:end]), max(memory[start:end])) for cpu, memory in lines])

    def overlay(self, other: "PlotSeries") -> None:
        for line, others in zip((*self.cpu, *self.memory), (*other.cpu, *other.memory), strict=True):
            line[:] = array("f", map(max, line, others))
