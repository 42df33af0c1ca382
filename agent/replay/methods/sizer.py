"""What the replay asks of each way of sizing."""

from typing import NamedTuple, Protocol


class Requests(NamedTuple):
    millicores: float
    memory_bytes: float


class Sizer(Protocol):
    """Sizes one instance."""

    def step(self, time: float, millicores: float, memory_bytes: float) -> Requests:
        """Returns the size in force at `time`, and only then learns from the sample that starts there."""
