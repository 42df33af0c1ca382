"""A daemon that is busy for six hours a day."""

import pytest

from agent.model.policy import FleetStatus
from agent.model.quantity import CPU, HOUR, MI, WEEK
from tests.sizing.builders import amounts, node, pod, policy
from tests.sizing.model_node import Use
from tests.sizing.world import World


def after_a_busy_day(world, daemon):
    """Its CPU request, twelve hours into the night."""
    for cpu, hours in ((400, 6), (20, 12)):
        daemon.uses["main"].cpu = cpu
        world.run(hours * HOUR, every=300)
    return daemon.main.requests[CPU]


def alone(**fields):
    world = World(node=node(cpu="4"))
    return world, world.add(pod(cpu="1", memory="55Mi"), Use(20, 50 * MI), policy(**fields))


@pytest.mark.parametrize(("leaving", "kept"), [("2", False), ("700m", True)])
def test_the_days_need_is_kept_on_a_node_that_was_nearly_full_before_the_shrink(leaving, kept):
    world, daemon = alone()
    world.fill(amounts(cpu=leaving))
    assert (after_a_busy_day(world, daemon) > 400) == kept
    assert ("cycle" in daemon.decision.message) == kept
    assert world.report.daemons[0].tight == ((CPU,) if kept else ())


def test_a_node_that_was_full_is_remembered_for_a_week():
    world, daemon = alone()
    world.fill(amounts(cpu="0"))
    world.run(10)
    world.applications.clear()
    world.restart_agent()
    assert after_a_busy_day(world, daemon) > 400
    world.run(WEEK, every=HOUR)
    assert after_a_busy_day(world, daemon) < 50


def test_an_empty_node_goes_by_its_fleet():
    assert after_a_busy_day(*alone(fleet=FleetStatus(tight=(CPU,)))) > 400
