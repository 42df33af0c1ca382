"""What is shown of a reserve, against what the agent then does."""

import pytest
from msgspec.structs import replace

from agent.model.namespace import LimitRule
from agent.model.policy import UpdateMode
from agent.model.quantity import HOUR, MEMORY, MI, excess
from agent.sizing.split import split_requests
from tests.sizing.builders import CRITICAL, node, pod, policy
from tests.sizing.model_node import Use
from tests.sizing.world import World

BURSTABLE, GUARANTEED = pod(cpu="500m", memory="400Mi"), pod(cpu="500m/500m", memory="400Mi/400Mi")


def settled(template, **fields):
    world = World(node=node(memory="2Gi"))
    daemon = world.add(template, Use(10, 100 * MI), policy(reserve_percent=50, **fields))
    world.run(2 * HOUR, every=300)
    return world, daemon


@pytest.mark.parametrize(
    ("template", "fields", "mebibytes"),
    [
        (BURSTABLE, {}, 145),
        (BURSTABLE, {"min_allowed": {"memory": "200Mi"}}, 55),
        (BURSTABLE, {"mode": UpdateMode.OFF}, 0),
        (replace(BURSTABLE, priority=CRITICAL), {}, 0),
        (GUARANTEED, {}, 0),
        (pod(cpu="500m", memory="400Mi/400Mi"), {}, 290),
    ],
)
def test_what_is_said_to_be_freeable_is_what_comes_free(template, fields, mebibytes):
    world, daemon = settled(template, **fields)
    before, split = daemon.main.requests, split_requests(world.report.daemons[0], daemon.pod, daemon.policy, ())["main"]
    assert (split.need[MEMORY], split.reserve[MEMORY]) == (110 * MI, 145 * MI)
    assert split.freeable.get(MEMORY, 0) == mebibytes * MI
    daemon.policy = policy(reserve_percent=0, **fields)
    world.run(2 * HOUR, every=300)
    assert split.freeable == {r: amount for r, amount in excess(before, daemon.main.requests).items() if amount}


def test_a_guaranteed_pod_that_may_shrink_keeps_room_above_its_peak():
    world, daemon = settled(GUARANTEED, allow_limits_below_template=True)
    before, split = daemon.main.requests, split_requests(world.report.daemons[0], daemon.pod, daemon.policy, ())["main"]
    daemon.policy = policy(reserve_percent=0, allow_limits_below_template=True)
    world.run(2 * HOUR, every=300)
    assert split.freeable[MEMORY] == pytest.approx(before[MEMORY] - daemon.main.requests[MEMORY], rel=0.2)


def test_a_limit_range_is_a_floor_too():
    world, daemon = settled(BURSTABLE)
    rules = (LimitRule(per_pod=False, min={MEMORY: 250 * MI}),)
    assert split_requests(world.report.daemons[0], daemon.pod, daemon.policy, rules)["main"].freeable[MEMORY] == 5 * MI
