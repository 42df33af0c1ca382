"""CPU on a busy node, over virtual time and with default settings."""

from dataclasses import dataclass, field

import pytest
from msgspec.structs import replace

from agent.model.node import Host
from agent.model.quantity import CPU, DAY, HOUR, MI
from agent.model.sample import Sample
from agent.model.settings import Settings
from agent.sizing.intake import take_in
from agent.sizing.usage.waiting import Waits
from tests.sizing import promises
from tests.sizing.builders import node, pod
from tests.sizing.model_node import Use
from tests.sizing.world import SETTINGS, World

QUIET, BUSY = Host(cpu_busy_share=0.2), Host(cpu_busy_share=1.0)


@dataclass(kw_only=True)
class Cores(World):
    measured: dict = field(default_factory=dict)
    """What the kernel adds to each sample."""

    def _sample(self, daemon, seconds):
        for container in daemon.measurable:
            use = daemon.uses[container.name]
            sample = Sample(time=self.now, seconds=seconds, cpu_millicores=use.cpu, memory=use.reading, **self.measured)
            take_in(daemon.record, daemon.pod, container, sample, self.host, SETTINGS)


def shrunk(template="100m", cpu=1, psi=False):
    """Its shrink is so recent that the cooldown still runs."""
    world = Cores(node=node(), check=promises.check, host=QUIET, measured={"cpu_wait_share": 0.001} if psi else {})
    daemon = world.add(pod(cpu=template, memory="56Mi"), Use(cpu, 50 * MI))
    while request(daemon) == daemon.template.requests()[CPU]:
        world.run(120, every=120)
    return world, daemon


def request(daemon):
    return daemon.pod.sizes_in_force["main"].requests[CPU]


@pytest.mark.parametrize(
    ("template", "cpu", "kept"), [("100m", 1, 50), ("20m", 1, 10), ("1", 1, 50), ("100m", 0, 1), ("100m", 60, 66)]
)
def test_a_daemon_with_work_to_do_keeps_some_weight(template, cpu, kept):
    assert request(shrunk(template, cpu)[1]) == kept


@pytest.mark.parametrize("psi", [True, False], ids=["measured", "inferred"])
def test_waiting_brings_the_template_back_at_once_and_for_as_long_as_the_node_is_busy(psi):
    world, daemon = shrunk("500m", psi=psi)
    world.host, world.measured = BUSY, {"cpu_wait_share": 0.03} if psi else {}
    world.run(10)
    assert (request(daemon), daemon.plan.advice["main"][CPU].rule) == (500, "waiting")

    acts, world.measured = len(daemon.acts), {"cpu_wait_share": 0.0} if psi else {}
    world.run(6 * HOUR, every=600)
    assert len(daemon.acts) == acts
    world.host = QUIET
    world.run(2 * HOUR, every=600)
    assert request(daemon) == 50


def test_on_a_full_node_it_takes_its_weight_once_there_is_room_and_then_keeps_half():
    world, daemon = shrunk("500m")
    world.fill({CPU: 0})
    world.host = BUSY
    world.run(20)
    assert (daemon.main.requests[CPU], daemon.decision.reason) == (50, "NoRoom")
    world.applications = []
    world.run(20)
    assert request(daemon) == 500
    world.host = QUIET
    world.run(DAY, every=HOUR)
    assert request(daemon) == 250


def test_a_daemon_that_never_runs_waits_for_nothing():
    world, daemon = shrunk(cpu=0)
    world.host = BUSY
    world.run(HOUR, every=600)
    assert request(daemon) == 1


ONE_BUSY_CORE = Host(cpu_busy_share=0.5, core_busy_shares={0: 0.0, 1: 1.0})
CASES = {
    "waits longer than it works": (QUIET, {"cpu_wait_share": 0.1}, True),
    "wakes up a little late": (QUIET, {"cpu_wait_share": 0.01}, False),
    "the same on a saturated node": (BUSY, {"cpu_wait_share": 0.01}, True),
    "works far longer than it waits": (BUSY, {"cpu_wait_share": 0.05, "cpu_millicores": 300}, False),
    "is measured not to wait": (BUSY, {"cpu_wait_share": 0.0}, False),
    "shares a busy core": (ONE_BUSY_CORE, {"core_millicores": {1: 5}}, True),
    "has an idle core": (ONE_BUSY_CORE, {"core_millicores": {0: 5}}, False),
    "fills a core by itself": (ONE_BUSY_CORE, {"core_millicores": {1: 990}, "cpu_millicores": 990}, False),
}


@pytest.mark.parametrize(("host", "fields", "waits"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("throttled", [False, True])
def test_what_counts_as_waiting(host, fields, waits, throttled):
    sample = replace(Sample(time=0, seconds=10, cpu_millicores=5), **fields)
    assert Waits().observe(sample, host, Settings(), True, throttled) == (waits and not throttled)


def test_on_a_node_that_is_filling_up_it_keeps_half_before_it_has_waited():
    world, daemon = shrunk("500m")
    world.fill({CPU: 400})
    world.run(600)
    assert request(daemon) == 250


def test_waiting_that_keeps_coming_back_does_not_make_the_request_flap():
    world, daemon = shrunk("500m")
    acts = len(daemon.acts)
    for _ in range(6):
        world.host = BUSY
        world.run(600, every=600)
        world.host = QUIET
        world.run(1.5 * HOUR, every=600)
    assert (len(daemon.acts) - acts, request(daemon)) == (3, 500)


def test_a_starved_daemon_grows_in_large_steps():
    world, daemon = shrunk("100m", cpu=60, psi=True)
    daemon.uses["main"].cpu = 90
    world.host, world.measured, acts = BUSY, {"cpu_wait_share": 0.3}, len(daemon.acts)
    for _ in range(10):
        daemon.uses["main"].cpu *= 1.08
        world.run(300, every=100)
    assert (len(daemon.acts) - acts <= 4, request(daemon) > daemon.uses["main"].cpu) == (True, True)
