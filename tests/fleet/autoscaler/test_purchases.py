"""An autoscaler buys no node that is too small, in the benchmark's simulation."""

import random
from types import SimpleNamespace

from agent.model.policy import Autoscaler
from benchmarks.autoscalers import Daemonfit, Naive
from benchmarks.autoscalers_world import HOUR, START, Karpenter, Machine, Tally, UnorderedClusterAutoscaler, World


def test_a_node_that_looked_big_enough_to_karpenter_is():
    resizer, old = Daemonfit(Autoscaler.KARPENTER, learned=False), Machine("old", 3500, START - 2 * HOUR, 0, 1)
    resizer.birth(old, old.registered_at)
    old.request, old.pod_created_at = 100, START - HOUR
    world = SimpleNamespace(machines=[old], outdated=[])
    resizer.step(world, START)
    assert 3500 - Karpenter(random.Random()).overheads([old], START)[3500] >= 3300

    resizer.step(world, START + 10)
    assert old.request == 500
    assert 3500 - resizer.birth(Machine("new", 3500, START + 90, 0, 1), START + 90) >= 3300


def test_naive_resizing_has_nodes_bought_too_small_and_daemonfit_none():
    naive, honest = Tally(), Tally()
    World(1, UnorderedClusterAutoscaler, Naive(), naive).run(hours=4)
    World(1, UnorderedClusterAutoscaler, Daemonfit(Autoscaler.CLUSTER_AUTOSCALER, learned=False), honest).run(hours=4)
    assert naive.too_small > honest.too_small == 0
