"""What the replay asks of each way of sizing, and a node on which any of them waits for room."""

from collections import deque
from typing import NamedTuple, Protocol


class Requests(NamedTuple):
    millicores: float
    memory_bytes: float


class Sizer(Protocol):
    """Sizes one instance."""

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        """Returns the size in force at `time`, and only then learns from the sample that starts there."""


class DelayedGrowth:
    """A size is granted once it has been wanted for the whole delay. A decrease takes effect at once."""

    def __init__(self, sizer: Sizer, seconds: float) -> None:
        self._sizer = sizer
        self._cpu, self._memory = _LowestLately(seconds), _LowestLately(seconds)

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        return self.grant(time, self._sizer.step(time, millicores, memory_bytes))

    def grant(self, time: float, wanted: Requests) -> Requests:
        return Requests(self._cpu.add(time, wanted.millicores), self._memory.add(time, wanted.memory_bytes))


class _LowestLately:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._rising: deque[tuple[float, float]] = deque()

    def add(self, time: float, value: float) -> float:
        rising = self._rising
        while rising and rising[-1][1] >= value:
            rising.pop()
        rising.append((time, value))
        while time - rising[0][0] > self._seconds:
            rising.popleft()
        return rising[0][1]
