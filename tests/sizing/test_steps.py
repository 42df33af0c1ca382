"""Growth comes in few steps."""

import pytest

from agent.model.quantity import HOUR, MEMORY, MI
from agent.model.reason import Reason
from tests.sizing.builders import pod, policy
from tests.sizing.model_node import Use
from tests.sizing.test_situations import request, running


def at_rest(memory="20Mi", **fields):
    world, daemon = running(pod(cpu="10m", memory=memory), Use(9, 16 * MI), policy(**fields))
    world.run(2 * HOUR, every=600)
    daemon.acts.clear()
    return world, daemon


def ramp(world, daemon, step, every=10):
    """Yields after each sample of a rise to 200Mi."""
    use = daemon.uses["main"]
    while use.memory < 200 * MI:
        use.memory = min(use.memory + round(step * MI), 200 * MI)
        world.run(every, every=every)
        yield use.memory / MI


@pytest.mark.parametrize("fields", [{}, {"memory": "20Mi/512Mi"}, {"memory": "100Mi", "reserve_percent": 50}])
@pytest.mark.parametrize(
    ("step", "every"), [(1, 10), (3, 10), (5, 10), (8, 10), (12, 10), (20, 10), (40, 10), (2, 600)]
)
def test_a_ramp_takes_at_most_six_resizes_and_leaves_no_overshoot(step, every, fields):
    world, daemon = at_rest(**fields)
    for used in ramp(world, daemon, step, every):
        assert request(daemon) >= used
        assert daemon.record.report.need["main"][MEMORY] / MI <= used * 1.2 + 8
    world.run(HOUR + 600, every=600)
    assert len(daemon.acts) <= 6, [act.message for _, act in daemon.acts]
    assert 200 < request(daemon) <= 240


def test_a_step_that_shows_in_two_samples_gets_no_lead():
    world, daemon = at_rest()
    assert [request(daemon) for _ in ramp(world, daemon, 92)] == [119, 220]


def test_a_lead_leaves_free_room_and_is_no_unmet_need():
    world, daemon = at_rest()
    world.fill({MEMORY: 240 * MI})
    for _ in ramp(world, daemon, 8):
        assert daemon.decision.reason != Reason.NO_ROOM
    assert request(daemon) < 260


@pytest.mark.parametrize(("free", "after"), [(4, 20), (30, 50)])
def test_a_crumb_of_free_room_is_not_worth_a_resize(free, after):
    world, daemon = at_rest()
    world.fill({MEMORY: free * MI})
    daemon.uses["main"].memory = 200 * MI
    world.run(30)
    assert (request(daemon), daemon.decision.reason) == (after, Reason.NO_ROOM)
