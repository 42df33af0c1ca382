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


RUNTIMES = {"a default heap": {"reads_memory_limit": True}, "a fixed one": {"heap_bytes": 180 * MI}}


@pytest.mark.parametrize("runtime", RUNTIMES.values(), ids=RUNTIMES)
def test_a_runtime_that_allocates_fast_for_a_moment_is_raised_only_a_little(runtime):
    world, daemon = started("100m", "128Mi/256Mi", 30, **runtime)
    world.climb(daemon, 130 * MI, 50 * MI)
    assert daemon.main.limits[MEMORY] == 320 * MI


@pytest.mark.parametrize("per_second", [5, 50, 150])
@pytest.mark.parametrize("runtime", RUNTIMES.values(), ids=RUNTIMES)
def test_one_that_climbs_past_its_heap_is_rescued_like_any_other(runtime, per_second):
    world, daemon = started("100m", "128Mi/256Mi", 30, **runtime)
    world.climb(daemon, 700 * MI, per_second * MI)
    assert daemon.kills == 0


@pytest.mark.parametrize(("peak", "needed"), [(130, 256), (300, 450)])
@pytest.mark.parametrize(("cpu", "memory"), [("100m", "128Mi/256Mi"), ("100m/100m", "256Mi/256Mi")])
@pytest.mark.parametrize("runtime", [{}, RUNTIMES["a default heap"]], ids=["plain", "runtime"])
def test_the_advice_and_the_successor_get_only_the_limit_that_a_climb_needed(runtime, cpu, memory, peak, needed):
    world, daemon = started(cpu, memory, 30, **runtime)
    world.climb(daemon, peak * MI, 50 * MI)
    for _ in range(6):
        advised = daemon.record.report.recommended["main"]
        assert max(advised.limits[MEMORY], advised.requests[MEMORY]) <= needed * MI < daemon.main.limits[MEMORY]
        world.run(10)
    world.recreate(daemon)
    assert daemon.main.limits[MEMORY] == needed * MI
    world.run(60)
    assert (daemon.kills, daemon.main.limits[MEMORY]) == (0, needed * MI)
