"""What has happened to a DaemonSet on this node in the last day, in a fixed number of records. A stored format."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.model.harm import KEPT_SECONDS, MOST_CHANGES, MOST_COUNT, MOST_HARMS, HarmRecord, SizeChange, harm_day
from agent.model.quantity import MINUTE
from agent.model.size import Size, Sizes

R = TypeVar("R", HarmRecord, SizeChange)

RUN_SECONDS = 2 * MINUTE
"""What is repeated within this time is one record from the start."""


class Journal(Struct, omit_defaults=True):
    """The two records of a surge share one."""

    harms: tuple[HarmRecord, ...] = ()
    changes: tuple[SizeChange, ...] = ()
    watched_at: float | None = None
    sized_at: float | None = None

    def add_harm(self, harm: HarmRecord, now: float) -> None:
        harms = sorted((*self.harms, harm), key=lambda each: each.first_at)
        self.harms = _within(harms, MOST_HARMS, now, _likeness, _joined)

    def add_change(self, change: SizeChange, now: float) -> None:
        self.changes = _within([*self.changes, change], MOST_CHANGES, now, lambda _: None, _in_a_row)

    def expire(self, now: float) -> None:
        if self.harms:
            self.harms = tuple(each for each in self.harms if now - each.last_at < KEPT_SECONDS)
        if self.changes:
            self.changes = tuple(each for each in self.changes if now - each.last_at < KEPT_SECONDS)

    def shift(self, seconds: float) -> None:
        def later(each: R) -> R:
            return replace(each, first_at=each.first_at + seconds, last_at=each.last_at + seconds)

        seconds = round(seconds)
        self.harms, self.changes = tuple(map(later, self.harms)), tuple(map(later, self.changes))
        self.watched_at = self.watched_at and self.watched_at + seconds
        self.sized_at = self.sized_at and self.sized_at + seconds


class Noted(Struct, omit_defaults=True):
    """How much of the current pod's life is in the journal."""

    pod_uid: str = ""
    sizes: Sizes = {}
    ends: dict[str, int] = {}
    """The number of runs that have ended, by container."""
    ready: dict[str, str] = {}
    """The ID of each container's last run that was seen Ready."""
    unready: dict[str, str] = {}
    """The same ID, while that run is not."""
    unready_at: float = 0
    """The pod was last counted as unready then."""
    excused_until: dict[str, float] = {}
    """A resize is about to restart these containers."""
    throttled_seconds: float = 0
    evicted: bool = False
    resized_at: float | None = None
    failed_at: float | None = None
    """These two are the record's own times, as they were last seen."""

    def shift(self, seconds: float) -> None:
        self.excused_until = {name: time + seconds for name, time in self.excused_until.items()}
        self.unready_at = self.unready_at and self.unready_at + seconds
        self.resized_at = self.resized_at and self.resized_at + seconds
        self.failed_at = self.failed_at and self.failed_at + seconds


def _within(
    records: list[R], most: int, now: float, likeness: Callable[[R], Hashable], join: Callable[[R, R], R]
) -> tuple[R, ...]:
    """Merges runs, and then those that lie closest for their age, so that the last hour stays the sharpest."""

    def blur(pair: tuple[int, int]) -> tuple[bool, float]:
        first, second = (records[index] for index in pair)
        unlike = getattr(first, "reason", "") != getattr(second, "reason", "")
        is_run = not unlike and second.last_at - first.last_at <= RUN_SECONDS
        return not is_run, (1 + unlike) * (second.last_at - first.first_at) / max(now - second.last_at, MINUTE)

    while pairs := _neighbours([likeness(each) for each in records]):
        first, second = pair = min(pairs, key=blur)
        if blur(pair)[0] and len(records) <= most:
            break
        records[first] = join(records[first], records.pop(second))
    return tuple(sorted(sorted(records, key=lambda each: each.last_at)[-most:], key=lambda each: each.first_at))


def _neighbours(keys: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Pairs the place of each key with that of the next one like it."""
    return [(place, keys.index(key, place + 1)) for place, key in enumerate(keys) if key in keys[place + 1 :]]


def _likeness(harm: HarmRecord) -> Hashable:
    return harm.kind, harm.sized, harm.shrunk, harm.suspect, harm_day(harm.last_at)


def _joined(first: R, second: R) -> R:
    count, last_at = min(first.count + second.count, MOST_COUNT), max(first.last_at, second.last_at)
    return replace(second, first_at=min(first.first_at, second.first_at), last_at=last_at, count=count)


def _in_a_row(first: SizeChange, second: SizeChange) -> SizeChange:
    before, after = _overlaid(second.before, first.before), _overlaid(first.after, second.after)
    return replace(_joined(first, second), before=before, after=after)


def _overlaid(below: Sizes, above: Sizes) -> Sizes:
    return below | {name: below.get(name, Size()).overlaid(size) for name, size in above.items()}
