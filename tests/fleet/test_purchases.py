"""An autoscaler buys no node that is too small, in the benchmark's simulation."""

import math

import pytest

from agent.model.policy import Autoscaler
from benchmarks.autoscalers_resizers import Daemonfit, Naive
from benchmarks.autoscalers_world import (
    HOUR,
    START,
    TEMPLATE,
    TICK,
    App,
    Karpenter,
    Machine,
    Tally,
    UnorderedClusterAutoscaler,
    World,
)


def after_a_low_sample(free, app_size, minutes=15):
    """The newest pod has 111Mi. A node is then bought every 30 s; returns what Karpenter set aside on each."""
    resizer, tally = Daemonfit(Autoscaler.KARPENTER), Tally()
    world = World(1, Karpenter, resizer, tally)
    old = Machine("old", 3500, START - 2 * HOUR, math.inf, 1, [App(3500 - 111 - free, math.inf)])
    resizer.birth(old, old.registered_at)
    old.request, old.pod_created_at = 111, START - HOUR
    world.machines.append(old)
    planned = {}
    for now in range(START, START + minutes * 60, TICK):
        world.pending += [App(app_size, math.inf)] if now % 30 == 0 else []
        world.tick(now)
        planned |= {machine: machine.overhead for machine in world.booting}
    return list(planned.values()), tally


@pytest.mark.parametrize("free", [1000, 0], ids=["a passing low", "the newest node is full"])
def test_the_sample_returns_to_the_reference_while_nodes_keep_coming(free):
    planned, tally = after_a_low_sample(free, app_size=2500)
    assert (planned[0], set(planned[4:]), tally.too_small) == (111, {TEMPLATE}, 0)


def test_a_node_without_slack_still_holds_what_it_was_bought_for():
    planned, tally = after_a_low_sample(0, app_size=3300)
    assert (planned[0], planned[-1], tally.too_small) == (111, 200, 0)


def test_naive_resizing_has_nodes_bought_too_small_and_daemonfit_none():
    naive, honest = Tally(), Tally()
    World(1, UnorderedClusterAutoscaler, Naive(), naive).run(hours=4)
    World(1, UnorderedClusterAutoscaler, Daemonfit(Autoscaler.CLUSTER_AUTOSCALER), honest).run(hours=4)
    assert naive.too_small > honest.too_small == honest.useless == 0
