"""A Guaranteed daemon of 300m idles at 5m, and its start takes 4 CPU-seconds within a probe of 45 s."""

import pytest
from msgspec.structs import replace

from agent.model.decision import Evict, Resize
from agent.model.pod import OomKill, QoS, Role
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.decide.choice import decide
from tests.sizing.builders import NOW, asking_for, container, node, pod, policy, situation, size
from tests.sizing.model_node import Use
from tests.sizing.world import World

BELOW = policy(allow_limits_below_template=True)


def shrunk(cpu="300m/300m", start_cpu_seconds=4, seen=True):
    world = World(node=node())
    daemon = world.add(pod(cpu=cpu, memory="200Mi/200Mi"), Use(5, 50 * MI), BELOW)
    if seen:
        daemon.uses["main"].start_cpu_seconds = start_cpu_seconds
        world.recreate(daemon)
        world.run(120)
    world.run(2 * HOUR, every=600)
    daemon.uses["main"].start_cpu_seconds = start_cpu_seconds
    daemon.worked[daemon.pod.containers[0].id] = start_cpu_seconds
    assert daemon.main.limits[CPU] < 20
    return world, daemon


def crash(world, daemon):
    daemon.set_container("main", id="again", restart_count=1, started_at=world.now + 1, ready=False)


@pytest.mark.parametrize("seen", [True, False], ids=["its start was seen", "no start was seen"])
def test_it_is_born_able_to_start_and_shrunk_once_ready(seen):
    world, daemon = shrunk(seen=seen)
    world.recreate(daemon)
    assert daemon.main.limits[CPU] == daemon.main.requests[CPU] == 300
    assert (daemon.main.limits[MEMORY] < 100 * MI) == seen
    world.run(50)
    assert daemon.main.limits[CPU] == 300
    world.run(600)
    assert (daemon.pod.ready, daemon.pod.restart_count, daemon.main.limits[CPU] < 20) == (True, 0, True)


def test_a_light_start_gets_less_than_the_template_until_a_new_revision():
    world, daemon = shrunk("1500m/1500m", start_cpu_seconds=0)
    world.recreate(daemon)
    assert daemon.main.limits[CPU] == 100
    world.run(600)
    world.recreate(daemon, revision="2")
    assert (daemon.main.limits[CPU], daemon.main.limits[MEMORY]) == (1500, 200 * MI)


def test_a_restarted_container_gets_its_start_limit_at_once():
    world, daemon = shrunk()
    world.run(2 * HOUR, every=600)
    crash(world, daemon)
    world.run(40)
    assert (daemon.pod.ready, daemon.pod.restart_count) == (True, 1)
    world.run(600)
    assert daemon.main.limits[CPU] < 20


def test_on_a_tight_node_it_keeps_the_cpu_that_its_start_needs():
    world, daemon = shrunk()
    world.fill({CPU: 400})
    world.run(600)
    assert daemon.main.limits[CPU] == 300


def test_where_its_room_is_taken_it_is_born_burstable_rather_than_unable_to_start():
    world, daemon = shrunk()
    world.fill({CPU: 0})
    world.run(20)
    held = daemon.main.requests[CPU]
    world.recreate(daemon)
    assert (daemon.pod.qos(), daemon.main.requests[CPU], daemon.main.limits[CPU]) == (QoS.BURSTABLE, held, 300)
    assert world.applications


def test_a_start_that_fails_on_a_full_node_is_named_and_cured_by_a_new_pod():
    world, daemon = shrunk()
    world.run(2 * HOUR, every=600)
    world.fill({CPU: 0})
    crash(world, daemon)
    world.run(200)
    [evict] = [act for _, act in daemon.acts if isinstance(act, Evict)]
    assert evict.reason == Reason.START_FAILED
    assert "main does not finish its start" in evict.message
    assert (daemon.pod.ready, daemon.pod.restart_count, bool(world.applications)) == (True, 0, True)


def test_a_start_that_never_ends_below_the_template_is_undone():
    world = World(node=node())
    daemon = world.add(pod(cpu="100m", memory="500Mi"), Use(5, 50 * MI))
    world.run(2 * HOUR, every=600)
    world.recreate(daemon)
    assert daemon.main.requests[MEMORY] < 100 * MI
    daemon.is_working = lambda container: True
    world.run(900)
    assert daemon.main.requests[MEMORY] == 500 * MI
    daemon.is_working = lambda container: False
    world.run(48 * HOUR, every=1800)
    assert daemon.main.requests[MEMORY] == 500 * MI

    daemon.policy = replace(daemon.policy, generation=2)
    world.run(HOUR, every=600)
    assert daemon.main.requests[MEMORY] < 100 * MI


def test_a_memory_limit_stays_above_what_a_start_took():
    world = World(node=node())
    daemon = world.add(pod(cpu="100m", memory="100Mi/600Mi"), Use(5, 200 * MI), BELOW)
    world.recreate(daemon)
    world.run(20)
    daemon.uses["main"].memory = 20 * MI
    world.run(12 * 24 * HOUR, every=HOUR)
    assert daemon.main.requests[MEMORY] < 100 * MI
    assert daemon.main.limits[MEMORY] == 300 * MI


def test_a_cpu_limit_that_was_raised_while_the_container_was_down_is_repaired():
    world = World(node=node())
    daemon = world.add(pod(cpu="20m/20m", memory="100Mi/100Mi"), Use(5, 50 * MI))
    world.run(20)
    daemon.set_container("main", running=False, oom_kill=OomKill("long ago", world.now))
    daemon.record.containers["main"].counted_kills.append("long ago")
    daemon.pod = asking_for(daemon.pod, {"main": size("400m/400m", "100Mi/100Mi")})
    world.run(10)
    assert (daemon.main.limits[CPU], daemon.acts[-1][1].reason) == (20, Reason.POD_CGROUP_STALE)
    world.run(60)
    assert (daemon.main.limits[CPU], daemon.pod_cgroup[CPU]) == (400, 400)


KILLED = {"running": False, "oom_kill": OomKill("gone", NOW)}


@pytest.mark.parametrize("rule", [None, policy(mode=UpdateMode.OFF), policy(controlled=())])
@pytest.mark.parametrize(
    ("failing", "said"),
    [
        (container("prepare", memory="16Mi/16Mi", role=Role.INIT, **KILLED), "init container prepare is down"),
        (container("prepare", role=Role.INIT, **KILLED), "OOMKilled"),
        (
            container("tiny", memory="2Mi/2Mi", start_error="no", **KILLED),
            "(StartError, OOMKilled), with a limit of 2Mi",
        ),
        (container("odd", running=False, start_error="cpu.cfs_quota_us"), "odd cannot start (StartError): cpu.cfs"),
    ],
)
def test_a_failed_start_is_always_named(rule, failing, said):
    subject = pod(failing, container(cpu="10m", id=None, running=False), ready=False, phase="Pending")
    decision = decide(situation(subject, policy=rule)).decision
    assert not isinstance(decision, Resize)
    assert decision.reason != Reason.NO_DATA
    assert said in decision.message


def test_throttling_in_a_long_start_raises_no_limit_for_good():
    world = World(node=node())
    daemon = world.add(pod(cpu="300m/300m", memory="200Mi/200Mi"), Use(1000, 50 * MI), BELOW)
    daemon.set_container("main", probe_seconds=500, started_at=world.now)
    world.run(480)
    daemon.uses["main"].cpu = 5
    world.run(2 * HOUR, every=60)
    assert daemon.main.limits[CPU] < 20


def test_the_sample_in_which_a_long_start_ends_is_not_steady_use():
    world = World(node=node())
    daemon = world.add(pod(cpu="300m/300m", memory="200Mi/200Mi"), Use(300, 50 * MI), BELOW)
    daemon.set_container("main", started_at=world.now - 90)
    world.run(10)
    daemon.uses["main"].cpu = 5
    world.run(2 * HOUR, every=600)
    assert daemon.main.limits[CPU] < 20
