"""A Guaranteed daemon of 300m and 200Mi, whose policy lets it shrink."""

import pytest

from agent.fleet.disruption import replacement_blocker
from agent.model.policy import FleetStatus, Starts, UpdateMode
from agent.model.quantity import CPU, GI, MEMORY
from agent.model.reason import Reason
from tests.fleet.builders import NODE, daemon_set, entry, fleet, pod, policy, report, sized, sizes
from tests.sizing.builders import size

TEMPLATE = {"main": size("300m/300m", "200Mi/200Mi")}
BELOW = {"allow_limits_below_template": True}


@pytest.mark.parametrize(
    ("on_node", "in_fleet", "expected"),
    [
        ({}, Starts(), 300),
        ({CPU: 120}, Starts("r1", {"main": {CPU: 200}}), 120),
        ({}, Starts("r1", {"main": {CPU: 200}}), 200),
        ({}, Starts("r0", {"main": {CPU: 200}}), 300),
        ({CPU: 9000}, Starts(), 300),
    ],
)
def test_the_node_knows_best_then_the_fleet_then_the_template(on_node, in_fleet, expected):
    small = {"main": size("10m/10m", "200Mi/200Mi")}
    start = {"main": on_node} if on_node else {}
    own = entry(
        template=TEMPLATE, applied=small, birth=small, held=small["main"].requests, spare={CPU: 500}, start=start
    )
    known = fleet(policies=policy(BELOW, fleet=FleetStatus(starts=in_fleet)), reports=report(own))
    assert (sized(pod(TEMPLATE), known) or TEMPLATE)["main"].limits[CPU] == expected


@pytest.mark.parametrize(
    ("memory", "expected"), [("600Mi/600Mi", None), ("200Mi/200Mi", Reason.REPLACEMENT_NOT_BETTER)]
)
def test_an_eviction_needs_a_gain_that_the_start_does_not_take_away(memory, expected):
    rule, wanted = policy(BELOW, mode=UpdateMode.RECREATE), {"main": size("15m/15m", memory)}
    own = entry(template=TEMPLATE, applied=TEMPLATE, birth=wanted, held=TEMPLATE["main"].requests, spare={MEMORY: GI})
    known = fleet(policies=rule, daemon_sets=daemon_set(TEMPLATE), reports=report(own))
    blocker = replacement_blocker(pod(TEMPLATE), wanted, own, rule, NODE, [pod(TEMPLATE)], known)
    assert (blocker and blocker.reason) == expected


def test_a_false_report_lifts_no_limit_above_the_node():
    huge = sizes(100, 100 * 1024)
    assert sized(pod(), fleet(reports=report(entry(applied=huge, birth=huge))))["main"].limits[MEMORY] == 2 * GI
