"""Whether a DaemonSet's sized pods fare worse than its others, and so whether its policy is safe to widen.

What is counted is a node's day with any harm, and not each harm: one crash loop is one piece of evidence, not fifty.
Such days are taken to come at random, at a rate for each pod-day. Both verdicts need 95% confidence, so a few quiet
hours are not safe, and one restart on a few nodes is not worse.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

from agent.fleet.history.day import Day
from agent.model.harm import KEPT_SECONDS, LATE_SECONDS, harm_day, spoils_a_day
from agent.model.pod import Workload
from agent.model.quantity import DAY
from agent.model.reason import Reason
from agent.model.report import DaemonReport
from agent.model.wording import count, duration

CHANCE = 0.05
_DEVIATIONS = 1.645
"""A normal variable exceeds so many standard deviations with that chance."""
TOLERATED_RATE = 0.1
"""Safe means that sizing adds less than one bad day to ten pod-days."""
LEAST_SECONDS = DAY
"""However many pods there are, less than this has not seen the daily peak."""
LEAST_OTHERS = 0.05
"""If a smaller share of the nodes is not sized, the time before is the better comparison."""


class Outcome(StrEnum):
    SAFE = "Safe"
    TOO_EARLY = "TooEarly"
    WORSE = "Worse"


class Baseline(StrEnum):
    OTHER_NODES = "OtherNodes"
    TIME_BEFORE = "TimeBefore"


class Sample(Struct, rename="camel"):
    nodes: int = 0
    """So many are in this group now."""
    pod_days: float = 0
    bad_days: int = 0
    """These are the pod-days with any harm."""

    def describe(self) -> str:
        if not (self.pod_days or self.bad_days):
            return "not watched"
        watched = f"{self.pod_days:,.{0 if self.pod_days >= 10 else 1}f}" if self.pod_days >= 0.1 else "under 0.1"
        return f"{count(self.bad_days, 'pod-day')} with harm, of {watched} watched"


class Canary(Struct, frozen=True, kw_only=True, rename="camel"):
    outcome: Outcome
    message: str
    baseline: Baseline
    since_at: float
    """The first pod was sized then, as far as is still known."""
    sized: Sample
    others: Sample


def judge_canary(
    workload: Workload,
    entries: Mapping[str, DaemonReport],
    days: Collection[Day],
    now: float,
    *,
    has_stopped: bool,
    is_suspect: bool,
) -> Canary | None:
    """Returns None if no pod is sized.

    `has_stopped` says that the coordinator has stopped its shrinking. `is_suspect` says that daemonfit may be the
    cause of a harm that is shown with the verdict, which is then never that it is safe.
    """
    watched = [each for each in entries.values() if each.watched_at is not None]
    running = [each for each in watched if each.reason != Reason.NOT_RUNNING]
    if not (starts := [each.sized_at for each in running if each.sized_at is not None]):
        return None
    # Whole days come from the history, which has the nodes that have gone, and the rest from the reports.
    past = [day for day in days if day.number < harm_day(now) and day.harms]
    split = max([now - KEPT_SECONDS, *((day.number + 1) * DAY - LATE_SECONDS for day in past)])
    sized_days = [day.number for day in past if any(e.sized and e.workload == workload for e in day.harms)]
    # A day does not tell at what hour the sizing began, so it counts from its end.
    since = min([*starts, *((number + 1) * DAY for number in sized_days), now])
    sized, others = Sample(len(starts)), Sample(len(running) - len(starts))
    baseline = Baseline.OTHER_NODES if others.nodes >= LEAST_OTHERS * len(running) else Baseline.TIME_BEFORE
    _add_reports(sized, watched, split, now, is_sized=True)
    _add_days(sized, past, workload, is_sized=True)
    if baseline == Baseline.OTHER_NODES:
        _add_reports(others, watched, max(split, since), now, is_sized=False)
        _add_days(others, [day for day in past if day.number in sized_days], workload, is_sized=False)
    else:
        _add_reports(others, watched, split, now, is_sized=False)
        _add_days(others, past, workload, is_sized=False)
    if has_stopped:
        outcome, message = Outcome.WORSE, "do not widen: pods failed after they were shrunk"
    else:
        outcome, message = _verdict(sized, others, now - since)
    if is_suspect and outcome != Outcome.WORSE:
        outcome, message = Outcome.TOO_EARLY, "do not widen yet: daemonfit may be the cause of the harm above"
    return Canary(outcome=outcome, message=message, baseline=baseline, since_at=since, sized=sized, others=others)


def _add_reports(sample: Sample, entries: Iterable[DaemonReport], start: float, now: float, *, is_sized: bool) -> None:
    for entry in entries:
        sized_at = min(entry.sized_at or now, now)
        begin, end = (sized_at, now) if is_sized else (entry.watched_at or now, sized_at)
        if entry.reason != Reason.NOT_RUNNING:
            sample.pod_days += max(end - max(begin, start), 0) / DAY
        own = (each for each in entry.harms if each.sized == is_sized and spoils_a_day(each.kind, each.suspect))
        sample.bad_days += len({harm_day(each.last_at) for each in own if each.last_at >= start})


def _add_days(sample: Sample, days: Iterable[Day], workload: Workload, *, is_sized: bool) -> None:
    for series in (each for day in days for each in day.harms if each.workload == workload and each.sized == is_sized):
        sample.pod_days += series.seconds / DAY
        sample.bad_days += series.hurt_pods


def _verdict(sized: Sample, others: Sample, seconds: float) -> tuple[Outcome, str]:
    if _chance_of(sized, others) < CHANCE:
        return Outcome.WORSE, "do not widen: sized pods fail more often than chance explains"
    usual = _least_expected(others.bad_days) / others.pod_days if others.pod_days else 0
    needed = _most_expected(sized.bad_days) / (usual + TOLERATED_RATE)
    wait = max((needed - sized.pod_days) / sized.nodes * DAY, LEAST_SECONDS - seconds)
    if wait <= 0:
        return Outcome.SAFE, f"safe to widen: sizing adds harm on less than 1 pod-day in {1 / TOLERATED_RATE:g}"
    sooner = ", or sooner with more nodes" if wait > LEAST_SECONDS else ""
    return Outcome.TOO_EARLY, f"too early to tell: that takes about {duration(wait)} more without harm{sooner}"


def _chance_of(sized: Sample, others: Sample) -> float:
    """Returns the chance that so many of all bad days fall to the sized pods, if sizing makes no difference."""
    if not (sized.bad_days and sized.pod_days and others.pod_days):
        return 1
    every, pod_days = sized.bad_days + others.bad_days, sized.pod_days + others.pod_days
    to_sized, to_others = math.log(sized.pod_days / pod_days), math.log(others.pod_days / pod_days)

    def exactly(number: int) -> float:
        ways = math.lgamma(every + 1) - math.lgamma(number + 1) - math.lgamma(every - number + 1)
        return math.exp(ways + number * to_sized + (every - number) * to_others)

    return sum(map(exactly, range(sized.bad_days, every + 1)))


def _most_expected(seen: int) -> float:
    """Returns the upper bound on the mean of a Poisson count, by Byar's approximation, which is within 1% from 0 on."""
    return _byar(seen + 1, _DEVIATIONS)


def _least_expected(seen: int) -> float:
    return _byar(seen, -_DEVIATIONS) if seen else 0


def _byar(seen: int, deviations: float) -> float:
    return seen * (1 - 1 / (9 * seen) + deviations / (3 * math.sqrt(seen))) ** 3
