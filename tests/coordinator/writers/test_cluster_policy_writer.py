"""The faults that a real API server does not produce on request: lagging watches, and refusals at will."""

import json

import pytest

from agent.coordinator.leader import WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.policies import RETURN_SECONDS, ClusterStatusWriter, GeneratedPolicyWriter
from agent.kube import paths
from agent.kube.errors import ApiError
from agent.kube.paths import NAMESPACES
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import NOW
from tests.fleet.cluster_policies import cluster_policy, daemon_set
from tests.kube.objects import encoded

WRITES_PER_TURN = GeneratedPolicyWriter.writes_per_turn
DEFAULT = f"{paths.CLUSTER_POLICIES}/default"
LOGS = paths.policy("ns", "logs-generated")
DAEMON_SETS = "/apis/apps/v1/namespaces/ns/daemonsets"


class Api(FakeApi):
    injected = None
    """What a webhook adds to each new policy's spec."""

    async def list(self, path, parse, **_):
        if path in self.failures:
            raise self.failures[path]
        return [parse(encoded(whole)) for key, whole in self.objects.items() if key.rpartition("/")[0] == path]

    async def post(self, path, body, **_):
        admitted = {"metadata": body["metadata"] | {"namespace": "ns"}, "spec": body["spec"] | (self.injected or {})}
        return await super().post(path, json.loads(encoded(admitted)))

    async def delete(self, path, body):
        del self.objects[path]


class World:
    def __init__(self):
        self.api, self.now = Api(), NOW
        self.mirrors = Mirrors(self.api, "daemonfit", print, None)
        self.mirrors.namespaces.healthy = self.mirrors.cluster_policies.healthy = True
        self.mirrors.namespaces.store(self.api.set(f"{NAMESPACES}/ns", {"metadata": {"name": "ns"}}))
        self.mirrors.cluster_policies.store(self.api.set(DEFAULT, cluster_policy()))
        context = WriterContext(self.api, Telemetry(lambda line: None), lambda: True)
        generated = GeneratedPolicyWriter(context, self.mirrors)
        self.writers = generated, ClusterStatusWriter(context, self.mirrors, generated)
        self.add("logs")

    def add(self, name, **fields):
        self.mirrors.daemon_sets.store(self.api.set(f"{DAEMON_SETS}/{name}", daemon_set(f"ns/{name}", **fields)))

    async def wait(self, seconds=3):
        for _ in range(seconds):
            for writer in self.writers:
                await writer.turn(self.now)
            self.now += 1

    @property
    def status(self):
        return self.api.objects[DEFAULT].get("status")


@pytest.fixture
async def world():
    made = World()
    await made.wait()
    assert made.api.writes == [LOGS, DEFAULT]
    return made


async def test_nothing_is_removed_on_the_word_of_a_cache(world):
    world.mirrors.daemon_sets.store(encoded(daemon_set(mode="Off")))
    await world.wait(RETURN_SECONDS)
    assert LOGS in world.api.objects
    world.add("logs", mode="off")
    await world.wait()
    assert LOGS not in world.api.objects


@pytest.mark.parametrize("fault", ["namespaces", "cluster_policies", "list"])
async def test_nothing_is_removed_while_the_facts_cannot_be_had(world, fault):
    world.add("logs", mode="Off")
    if fault == "list":
        world.api.failures[paths.CLUSTER_POLICIES] = ApiError(404, "no such API")
    else:
        getattr(world.mirrors, fault).healthy = False
    await world.wait(100)
    assert LOGS in world.api.objects
    world.api.failures.clear()
    world.mirrors.namespaces.healthy = world.mirrors.cluster_policies.healthy = True
    await world.wait(31)
    assert LOGS not in world.api.objects


async def test_the_policy_of_a_deleted_daemon_set_waits_for_its_return(world):
    del world.api.objects[f"{DAEMON_SETS}/logs"], world.mirrors.daemon_sets.items["ns/logs"]
    world.mirrors.coverage_changed = True
    await world.wait(RETURN_SECONDS)
    assert LOGS in world.api.objects
    await world.wait()
    assert LOGS not in world.api.objects


async def test_refusals_are_reported_retried_and_hold_up_nothing(world):
    for number in range(2 * WRITES_PER_TURN):
        world.add(f"bad-{number}")
        world.api.failures[paths.policy("ns", f"bad-{number}-generated")] = ApiError(403, "exceeded quota")
    world.add("good")
    await world.wait(4)
    assert world.status["covered"] == ("ns/good", "ns/logs")
    assert world.status["leftOut"][0]["message"] == "exceeded quota (HTTP 403)"
    assert world.status["conditions"][0]["reason"] == "Rejected"
    world.api.writes.clear()
    await world.wait(100)
    assert world.api.writes == []
    world.api.failures.clear()
    await world.wait(35)
    assert (world.status["leftOutCount"], world.status["conditions"][0]["reason"]) == (0, "Active")


async def test_writes_are_spread_and_a_webhook_that_changes_them_is_not_fought(world):
    world.api.injected = {"nodePercentage": 50}
    world.api.writes.clear()
    for number in range(WRITES_PER_TURN + 1):
        world.add(f"new-{number}")
    await world.wait(1)
    assert (len(world.api.writes), world.status["coveredCount"]) == (WRITES_PER_TURN, 1)
    await world.wait(200)
    assert (len(world.api.writes), world.status["coveredCount"]) == (WRITES_PER_TURN + 2, WRITES_PER_TURN + 2)
