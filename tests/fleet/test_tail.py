"""What the nodes' spikes teach the fleet."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.fleet.policy_status import Findings, PolicyStatus, next_status, take_census
from agent.fleet.tail import fleet_tails, steady_tails
from agent.model.policy import FleetStatus
from tests.fleet.builders import LOGS, NOW, entry, fleet, policy, report

QUIET = (0,) * 7


def tail(*weeks):
    return fleet_tails({"main": week} for week in weeks)["main"]


def spiking(nodes, percent=60):
    """Each node has one spike a week."""
    return [tuple(percent * (day == node % 7) for day in range(7)) for node in range(nodes)]


def test_what_comes_on_over_a_tenth_of_the_nodes_days_is_the_tail():
    assert tail(*spiking(70)) == 60
    assert tail(*spiking(70), *[QUIET] * 70) == 0


def test_a_stall_on_all_nodes_is_no_tail_and_one_that_recurs_is():
    assert tail(*[(0, 0, 300, 0, 0, 0, 0)] * 20) == 0
    assert tail(*[(300, 0, 0, -1, -1, -1, -1)] * 20) == 0
    assert tail(*[(0, 0, 300, 0, 0, 300, 0)] * 20) == 300


def test_a_young_fleet_learns_from_its_first_day_and_two_nodes_from_none():
    first_day = [(percent, -1, -1, -1, -1, -1, -1) for percent in (0, 0, 10, 40, 90)]
    assert tail(*first_day) == 40
    assert tail(*first_day[-2:]) == 0


@given(
    honest=st.lists(st.tuples(*[st.integers(-1, 100)] * 7), max_size=12),
    lie=st.lists(st.integers(-(2**70), 2**70), max_size=20),
)
def test_one_node_cannot_raise_it_above_what_another_has_seen(honest, lie):
    assert 0 <= tail(*honest, tuple(lie)) <= max([0, *map(max, honest)])


def test_many_liars_are_bounded():
    assert tail(*[(10**30,) * 7] * 5) == 700


@pytest.mark.parametrize(("before", "found", "after"), [(0, 5, 0), (0, 10, 10), (10, 0, 0), (60, 75, 60), (60, 80, 80)])
def test_it_is_published_anew_only_when_it_has_moved(before, found, after):
    published = steady_tails({"main": before}, {"main": found, "injected": 50}, ["main"])
    assert published == ({"main": after} if after else {})


def test_it_goes_from_the_reports_into_the_policys_status_and_leaves_with_them():
    def published(subject, weeks):
        reports = [report(entry(spikes={"main": week}), name=f"n{n}") for n, week in enumerate(weeks)]
        known = fleet(policies=subject, reports=reports)
        return next_status(subject, PolicyStatus(), known, Findings(census=take_census(known, LOGS, NOW)), 0, NOW)[1]

    assert published(policy(), spiking(14)).tail == {"main": 60}
    assert published(policy(fleet=FleetStatus(tail={"main": 60})), []).tail == {}
