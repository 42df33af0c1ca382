"""The admission net's entries, and what the policy's status says of them, in virtual time."""

import pytest
from msgspec.structs import replace

from agent.coordinator.leader import WriterContext
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers import net
from agent.fleet.net import PriorityClass
from agent.kube import paths
from agent.kube.errors import ApiError
from agent.kube.net import NET_NAME, VERSIONS
from agent.model.pod import Owner
from agent.model.quantity import CPU
from agent.model.size import Size
from tests.coordinator.writers.test_status_writers import POLICY, World
from tests.fleet.builders import LOGS, daemon_set, memory, sizes

OBJECT = f"{paths.held_sizes('ns')}/logs"
BINDING = f"/apis/{VERSIONS[1]}/mutatingadmissionpolicybindings/{NET_NAME}"
OWNER = Owner("apps/v1", "DaemonSet", "logs", "uid", controller=True)


class NetWorld(World):
    """A daemon that may preempt."""

    def __init__(self):
        super().__init__()
        self.api.patch = self._patch_with(self.api.patch)
        self.api.set(f"/apis/{VERSIONS[1]}/mutatingadmissionpolicies/{NET_NAME}", {})
        self.api.set(BINDING, {})
        self.fleet.daemon_sets[str(LOGS)] = daemon_set(sizes(300), owner=OWNER, priority_class="urgent")
        self.mirrors.priority_classes.items["urgent"] = PriorityClass("urgent", 1000)
        self.mirrors.priority_classes.healthy = self.mirrors.held_sizes.healthy = True

    def _patch_with(self, other):
        async def patch(path, body, kind=None):
            if path != OBJECT:
                return await other(path, body, kind)
            self.api.writes.append(path)
            return self.api.set(path, self.api.objects[path] | {"spec": body[-1]["value"]})

        return patch

    def restart(self):
        super().restart()
        context = WriterContext(self.api, Telemetry(self.audit.append), lambda: True)
        self.writer = net.NetWriter(context, self.mirrors, self.analysis.netted)

    def shrink(self, name, mib, **fields):
        self.report(name, requested=sizes(mib), applied=sizes(mib), held={CPU: 10} | memory(mib), sized=True, **fields)

    async def turns(self, seconds=1):
        for _ in range(seconds):
            await self.writer.turn(self.now)
            await self.policies.turn(self.now)
            self.now += 1

    @property
    def is_netted(self):
        return self.api.objects[POLICY]["status"]["fleet"]["net"]


@pytest.fixture
def world():
    return NetWorld()


async def test_agents_hear_of_the_net_only_while_it_is_there_and_can_be_written(world):
    world.api.failures[OBJECT] = ApiError(403, "exceeded quota")
    await world.turns()
    assert not world.is_netted
    world.api.failures.clear()
    await world.turns(6)
    assert world.is_netted
    assert world.api.objects[OBJECT]["metadata"]["ownerReferences"][0]["uid"] == "uid"
    del world.api.objects[BINDING]
    await world.turns(net.LOOK_SECONDS)
    assert not world.is_netted


async def test_a_new_leader_leaves_the_status_as_it_is_until_it_knows(world):
    await world.turns()
    world.restart()
    await world.policies.turn(world.now)
    assert world.is_netted


async def test_an_injected_container_ends_the_cover_but_a_rollout_does_not(world):
    await world.turns()
    settled = world.fleet.daemon_sets[str(LOGS)]
    world.fleet.daemon_sets[str(LOGS)] = replace(settled, rolling_out=True)
    world.shrink("a", 40, template=sizes(300) | {"proxy": Size(memory(50))})
    await world.turns()
    assert world.is_netted
    world.fleet.daemon_sets[str(LOGS)] = settled
    await world.turns()
    assert not world.is_netted


async def test_changes_are_written_together_and_the_more_seldom_the_more_nodes_there_are(world, monkeypatch):
    monkeypatch.setattr(net, "REST_SECONDS_PER_NODE", 5)
    for mib in range(40, 60):
        world.shrink("a", mib)
        world.shrink("b", mib)
        await world.turns()
    await world.turns(60)
    assert world.api.writes.count(OBJECT) == 3
    assert world.api.objects[OBJECT]["spec"]["nodes"]["b"] == {"main": {"requests": {"memory": "59Mi"}}}


async def test_an_ordinary_daemon_has_an_object_only_while_it_has_entries(world):
    world.mirrors.priority_classes.items.clear()
    world.shrink("a", 40)
    await world.turns()
    assert OBJECT not in world.api.writes
    world.shrink("a", 40, template_fits=False)
    await world.turns(3)
    assert world.api.writes.count(OBJECT) == 1
    world.shrink("a", 300)
    await world.turns()
    assert world.api.writes.count(OBJECT) == 2
