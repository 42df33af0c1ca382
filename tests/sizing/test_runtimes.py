"""What a runtime with a heap is given, and what of that its successor and the advice get."""

import pytest

from agent.model.quantity import HOUR, MEMORY, MI
from agent.model.reason import Reason
from tests.sizing import promises
from tests.sizing.builders import container, node, pod, policy, size
from tests.sizing.model_node import Use
from tests.sizing.world import World


def started(cpu, memory, used, rule=None, **runtime):
    world = World(node=node(), check=promises.check)
    subject = pod(container(cpu=cpu, memory=memory, **runtime))
    daemon = world.add(subject, Use(10, used * MI), rule or policy(reserve_percent=50))
    world.recreate(daemon)
    world.run(120)
    world.run(2 * HOUR, every=600)
    world.run(4, every=0.2)
    return world, daemon


@pytest.mark.parametrize(
    ("cpu", "memory", "kept"),
    [("10m", "400Mi", "400Mi"), ("10m", "400Mi/1Gi", "400Mi/500Mi"), ("10m/10m", "400Mi/400Mi", "400Mi/400Mi")],
)
def test_a_heap_that_follows_the_request_keeps_it_in_place_and_at_birth(cpu, memory, kept):
    world, daemon = started(cpu, memory, 20, policy(allow_limits_below_template=True), reads_memory_request=True)
    running, reason = daemon.main, daemon.decision.reason
    world.recreate(daemon)
    for each in (running, daemon.main):
        assert (each.requests[MEMORY], each.limits.get(MEMORY)) == (400 * MI, size(memory=kept).limits.get(MEMORY))
    assert reason == Reason.RUNTIME_LIMIT
