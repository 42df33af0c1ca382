import pytest

from agent.daemon.sampling.daemon import Daemon
from agent.daemon.sampling.roster import is_calm
from agent.model.node import Host
from agent.model.quantity import MI
from agent.model.settings import Settings
from agent.sizing.settled import samples_per_pass
from tests.sizing.builders import node, pod
from tests.sizing.model_node import Use
from tests.sizing.world import SETTINGS, World

CHANGES = {
    "nothing": ({}, Host(cpu_busy_share=0.1), True),
    "memory above the request": ({"memory": 70 * MI}, Host(), False),
    "memory into the headroom": ({"memory": 63 * MI}, Host(), False),
    "busy cores": ({}, Host(cpu_busy_share=1.0), False),
    "a node that is short of memory": ({}, Host(memory_available_bytes=100 * MI), False),
}


@pytest.mark.parametrize(("use", "host", "calm"), CHANGES.values(), ids=CHANGES)
def test_only_a_sample_that_shows_no_need_waits_for_a_later_pass(use, host, calm):
    world = World(node=node())
    model = world.add(pod(cpu="100m", memory="64Mi"), Use(5, 50 * MI))
    world.run(600, every=60)
    world.now, world.host, model.uses["main"] = world.now + 10, host, Use(**{"cpu": 5, "memory": 50 * MI} | use)
    world._sample(model, 10)
    daemon = Daemon(model.pod.workload, model.record, model.pod, model.policy, decision=model.decision)
    assert is_calm([daemon], world.node, host, world.now, SETTINGS) == calm


def test_a_pass_comes_at_least_twice_a_minute_or_with_every_sample():
    assert [samples_per_pass(Settings(sample_interval=each)) for each in (0.5, 10, 15, 20, 120)] == [3, 3, 2, 1, 1]
