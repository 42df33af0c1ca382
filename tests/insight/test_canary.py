import math
import random

import pytest
from msgspec.structs import replace

from agent.fleet.history.day import Day, HarmSeries
from agent.insight.canary import Baseline, Outcome, judge_canary
from agent.model.harm import Harm, HarmRecord
from agent.model.pod import Workload
from agent.model.quantity import DAY, HOUR
from agent.model.report import DaemonReport

LOGS, TODAY = Workload("logging", "logs"), 20_000
NOW = (TODAY + 0.5) * DAY


def nodes(number, sized_for=None, hurt=0, count=1, kind=Harm.CRASH, before=False):
    sized = sized_for is not None
    at = NOW - (sized_for + 60 if before else 60)
    harm = HarmRecord(kind=kind, first_at=at, last_at=at, count=count, sized=sized and not before)
    known = {"namespace": "logging", "daemon_set": "logs", "pod": "", "pod_uid": "", "watched_at": NOW - 40 * DAY}
    return [
        DaemonReport(**known, sized_at=NOW - sized_for if sized else None, harms=(harm,) if index < hurt else ())
        for index in range(number)
    ]


def day(back, sized=(0, 0), others=(0, 0)):
    """Each group has its pods, and those of them that crashed 50 times."""
    known = {"namespace": "logging", "daemon_set": "logs"}
    series = (
        HarmSeries(**known, sized=flag, seconds=pods * DAY, harms={Harm.CRASH: 50 * hurt}, hurt_pods=hurt)
        for flag, (pods, hurt) in ((True, sized), (False, others))
        if pods
    )
    return Day(number=TODAY - back, harms=tuple(series))


def judge(entries, days=(), has_stopped=False):
    by_node = {str(number): each for number, each in enumerate(entries)}
    return judge_canary(LOGS, by_node, days, NOW, has_stopped=has_stopped, is_suspect=False)


@pytest.mark.parametrize(
    ("entries", "outcome"),
    [
        (nodes(3, HOUR) + nodes(50), Outcome.TOO_EARLY),
        (nodes(3, 2 * DAY) + nodes(50), Outcome.TOO_EARLY),
        (nodes(2000, 6 * HOUR) + nodes(500), Outcome.TOO_EARLY),
        (nodes(31, 2 * DAY) + nodes(50), Outcome.SAFE),
        (nodes(29, 2 * DAY) + nodes(50), Outcome.TOO_EARLY),
        (nodes(31, 2 * DAY, hurt=9, kind=Harm.DISRUPTION) + nodes(50), Outcome.SAFE),
        (nodes(5, HOUR, hurt=1, count=50) + nodes(45), Outcome.TOO_EARLY),
        (nodes(5, HOUR, hurt=2) + nodes(45), Outcome.WORSE),
        (nodes(5, HOUR, hurt=2) + nodes(45, hurt=15), Outcome.TOO_EARLY),
        (nodes(1000, 2 * DAY, hurt=200) + nodes(1000, hurt=200), Outcome.SAFE),
    ],
)
def test_few_hours_are_not_safe_and_one_crash_loop_is_not_worse(entries, outcome):
    found = judge(entries)
    assert (found.outcome, found.baseline) == (outcome, Baseline.OTHER_NODES)


def test_without_other_nodes_the_time_before_is_compared():
    assert judge(nodes(4, HOUR, hurt=2)).outcome == Outcome.WORSE
    found = judge(nodes(2, HOUR, hurt=1) + nodes(2, HOUR, hurt=2, before=True))
    assert (found.outcome, found.baseline, found.others.bad_days) == (Outcome.TOO_EARLY, Baseline.TIME_BEFORE, 2)
    assert (found.sized.pod_days, found.others.pod_days) == pytest.approx((4 / 24, 4 * 23 / 24))


def test_a_small_canary_becomes_safe_from_the_history_and_no_day_counts_twice():
    days = [day(back, sized=(3, 0), others=(50, 0)) for back in range(11)]
    early = judge(nodes(3, 12 * DAY) + nodes(50), days[:6])
    assert early.sized.pod_days == pytest.approx(3 * 5.5, abs=0.02) and "about 4.4 days more" in early.message
    assert judge(nodes(3, 12 * DAY) + nodes(50), days).outcome == Outcome.SAFE


def test_an_old_crash_loop_does_not_excuse_the_sized_pods():
    days = [day(1, sized=(40, 8)), day(2, others=(40, 1)), day(3, others=(40, 0))]
    assert judge(nodes(40, 2 * DAY), days).outcome == Outcome.WORSE


def test_a_stop_on_shrinking_is_a_verdict_and_nothing_sized_is_none():
    assert judge(nodes(99, 2 * DAY), has_stopped=True).outcome == Outcome.WORSE
    assert judge(nodes(9)) is None


@pytest.mark.parametrize("size", [3, 10, 40, 200])
@pytest.mark.parametrize(("rate", "more", "wrong"), [(0.02, 0, "Worse"), (0.3, 0, "Worse"), (0.02, 0.11, "Safe")])
def test_a_verdict_is_wrong_in_at_most_one_trial_of_twenty(size, rate, more, wrong):
    chance, trials = random.Random(size), 200

    def hurt(number, share):
        return sum(chance.random() < share for _ in range(number))

    def outcome():
        return judge(nodes(size, 2 * DAY, hurt(size, rate + more)) + nodes(60, hurt=hurt(60, rate))).outcome

    assert sum(outcome() == wrong for _ in range(trials)) <= math.ceil(0.05 * trials)


def test_a_stored_day_counts_hurt_pods_alike_on_both_sides():
    week = [day(back, sized=(5, 1), others=(50, 10)) for back in range(1, 8)]
    equal = judge(nodes(5, 12 * DAY) + nodes(50), week)
    assert (equal.outcome, equal.sized.bad_days, equal.others.bad_days) == (Outcome.TOO_EARLY, 7, 70)
    one_loop = judge(nodes(40, 3 * DAY) + nodes(40), [day(1, sized=(40, 1), others=(40, 0))])
    assert (one_loop.outcome, one_loop.sized.bad_days) == (Outcome.SAFE, 1)


def test_throttling_at_the_templates_own_limit_hides_no_crashes():
    def throttled(entries):
        routine = HarmRecord(kind=Harm.THROTTLED, first_at=NOW, last_at=NOW)
        return [replace(each, harms=(*each.harms, replace(routine, sized=bool(each.sized_at)))) for each in entries]

    assert judge(throttled(nodes(1500, 2 * DAY, hurt=1500) + nodes(1500))).outcome == Outcome.WORSE


def test_a_pod_that_does_not_run_collects_no_days():
    gone = [replace(each, reason="NotRunning") for each in nodes(99, 2 * DAY)]
    found = judge(nodes(3, 2 * DAY) + gone + nodes(50))
    assert (found.outcome, found.sized.nodes, found.sized.pod_days) == (Outcome.TOO_EARLY, 3, 3)
