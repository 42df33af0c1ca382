"""What a node reports of its spikes, and what it keeps for those of the others."""

import pytest

from agent.model.policy import FleetStatus
from agent.model.quantity import DAY, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.usage.demand import Demand
from tests.sizing.test_reserve import limit, request, world_of


def spikes_after(days, use):
    """`use` gives the MiB at each hour since a midnight."""
    demand = Demand(MEMORY)
    for time in range(600, round(days * DAY) + 1200, 600):
        demand.observe(time, use((time - 600) / HOUR) * MI, 600)
    return demand.spikes


def test_a_spike_counts_for_its_day_in_proportion_to_the_usual_peak():
    assert spikes_after(3, lambda hour: 180 if 30 <= hour < 31 else 100) == (0, 80, 0, -1, -1, -1, -1)
    assert spikes_after(0.4, lambda hour: 100) == ()


def test_a_stall_across_midnight_counts_for_one_day():
    assert spikes_after(4, lambda hour: 400 if 46 <= hour < 50 else 100)[:4] == (0, 300, 0, 0)


@pytest.mark.parametrize(
    "use",
    [
        lambda hour: 2000 if 30 <= hour < 30.5 else 100,
        lambda hour: 2000 if 70 <= hour < 70.5 else 100,
        lambda hour: 300 if hour >= 70 else 100,
        lambda hour: 300 if hour < 1 else 100,
        lambda hour: 300 if hour % 24 // 1 == 3 else 100,
    ],
    ids=["an incident", "what may be one", "a step", "a start", "a daily job"],
)
def test_what_is_no_spike(use):
    assert spikes_after(3, use)[:3] == (0, 0, 0)


def borrowing(template, percent, **fields):
    fleet = FleetStatus(tail={"main": percent})
    world, (daemon,) = world_of(template, used=100, fleet=fleet, **{"reserve_percent": 0} | fields)
    world.run(20 * HOUR, every=1200)
    return world, daemon


def test_a_quiet_node_keeps_room_for_the_fleets_spike_and_reports_only_its_own():
    world, daemon = borrowing("1000Mi", 100)
    (entry,) = world.report.daemons
    assert request(daemon) == pytest.approx(230, abs=1) and entry.reason == Reason.RIGHT_SIZED
    assert entry.need["main"][MEMORY] <= 111 * MI and max(entry.spikes["main"]) == 0
    resizes = len(daemon.acts)
    daemon.uses["main"].memory = 195 * MI
    world.run(300, every=300)
    assert len(daemon.acts) == resizes


@pytest.mark.parametrize(("percent", "kept"), [(100, 555), (500, 690)])
def test_the_reserve_and_the_tail_are_not_added_up(percent, kept):
    assert request(borrowing("1000Mi", percent, reserve_percent=50)[1]) == pytest.approx(kept, abs=1)


def test_it_raises_no_limit_and_is_no_unmet_need():
    for world, daemon in (borrowing("50Mi/180Mi", 300), borrowing("50Mi/999Mi", 300, max_allowed={MEMORY: 180 * MI})):
        assert request(daemon) == 180 and limit(daemon) in (180, 999)
        assert world.report.daemons[0].reason == Reason.RIGHT_SIZED


@pytest.mark.parametrize(("percent", "kept"), [(-50, 110), (10**30, 920)])
def test_a_spoilt_status_is_bounded(percent, kept):
    assert request(borrowing("1000Mi", percent)[1]) == pytest.approx(kept, abs=1)
