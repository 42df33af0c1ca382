"""One allocation is a step, not a slope; and what a short spike took is given back."""

import pytest

from agent.model.quantity import HOUR, MEMORY, MI
from tests.sizing import promises
from tests.sizing.builders import node, pod, size
from tests.sizing.model_node import Use
from tests.sizing.world import World

GUARANTEED, BURSTABLE = pod(cpu="50m/50m", memory="200Mi/200Mi"), pod(cpu="11m", memory="200Mi/200Mi")


def at_rest(subject):
    world = World(node=node(), check=promises.check)
    daemon = world.add(subject, Use(10, 20 * MI))
    world.run(120)
    world.run(4, every=0.2)
    return world, daemon


def spike(world, daemon, to, per_second):
    world.climb(daemon, to * MI, per_second * MI)
    world.run(2, every=0.2)
    daemon.uses["main"].memory = 20 * MI
    world.run(4, every=0.2)


@pytest.mark.parametrize("per_second", [150, 300])
def test_a_step_that_could_be_taken_again_changes_nothing(per_second):
    world, daemon = at_rest(GUARANTEED)
    for _ in range(3):
        spike(world, daemon, 80, per_second)
    assert daemon.acts == []


def test_a_larger_step_gets_room_for_two_more_and_no_runway():
    world, daemon = at_rest(GUARANTEED)
    spike(world, daemon, 100, 400)
    assert daemon.main.limits[MEMORY] == 260 * MI


def test_a_staircase_is_a_slope():
    world, daemon = at_rest(BURSTABLE)
    for used in range(60, 500, 40):
        daemon.uses["main"].memory = used * MI
        world.run(1, every=0.2)
    assert daemon.kills == 0


@pytest.mark.parametrize(
    ("subject", "after"), [(GUARANTEED, ("50m/50m", "240Mi/240Mi")), (BURSTABLE, ("11m", "200Mi/240Mi"))]
)
def test_what_a_spike_took_is_given_back_after_the_cooldown_unless_it_comes_again(subject, after):
    world, daemon = at_rest(subject)
    spike(world, daemon, 160, 50)
    assert daemon.main.limits[MEMORY] > 700 * MI
    world.run(320)
    assert (daemon.main, daemon.record.shrink) == (size(*after), None)
    world.run(4, every=0.2)
    spike(world, daemon, 160, 50)
    world.run(HOUR / 2)
    assert (daemon.kills, daemon.main.limits[MEMORY] > 700 * MI) == (0, True)
