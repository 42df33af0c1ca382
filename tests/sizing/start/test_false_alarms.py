"""What looks like a failed start, or like a runtime that fills its limit, and is not."""

import pytest

from agent.model.decision import Evict
from agent.model.pod import TEMPLATE_ANNOTATION, WHOLE_POD, Role
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MI
from agent.sizing.state.health import note_health
from agent.sizing.state.record import DaemonRecord
from agent.sizing.usage.runs import Runs
from tests.sizing.builders import NOW, asking_for, container, node, pod, policy, size
from tests.sizing.model_node import Use
from tests.sizing.world import World

BORN_SMALL = {"annotations": {TEMPLATE_ANNOTATION: "{}"}, "created_at": NOW}
LATER = NOW + 9 * HOUR


def undone_after(steps, template):
    record = DaemonRecord()
    for now, subject in steps:
        record.follow(subject, now)
        record.template = template
        note_health(record, subject, now)
    return record.undone


def whole(*starts):
    containers = (container(str(n), started_at=at, running=bool(at), ready=bool(at)) for n, at in enumerate(starts))
    return pod(*containers, pod_level=size("20m", "60Mi/800Mi"), ready=all(starts), **BORN_SMALL)


def test_a_pods_containers_that_start_in_turn():
    steps = [(NOW + 1, whole(NOW, None)), (NOW + 4, whole(NOW, NOW + 3)), (LATER, whole(NOW, None))]
    assert undone_after(steps, {WHOLE_POD: size("500m", "400Mi/800Mi")}) == {}


def test_an_init_container_that_runs_again_after_a_reboot():
    def running_since(at):
        init = container("prepare", memory="64Mi/64Mi", role=Role.INIT, mended=True, started_at=at)
        return at + 1, pod(init, container(cpu="5m", memory="60Mi"), **BORN_SMALL)

    template = {"prepare": size(memory="16Mi/16Mi"), "main": size("100m", "500Mi")}
    assert undone_after([running_since(NOW), running_since(LATER)], template) == {}


def settled():
    world = World(node=node())
    daemon = world.add(pod(cpu="100m", memory="500Mi"), Use(5, 50 * MI))
    world.recreate(daemon)
    world.run(120)
    world.run(5 * HOUR, every=600)
    assert daemon.main.requests[MEMORY] < 100 * MI
    return world, daemon


def test_an_old_container_that_is_not_ready_when_it_is_first_seen():
    world, daemon = settled()
    daemon.record.containers["main"].runs = Runs()
    daemon.is_working = lambda container: True
    world.run(20)
    assert daemon.record.undone == {}


@pytest.mark.parametrize("jump", [HOUR, -DAY])
def test_a_clock_that_is_set_during_a_start(jump):
    world, daemon = settled()
    daemon.uses["main"].start_cpu_seconds = 25
    world.recreate(daemon)
    world.run(10)
    world.now += jump
    daemon.record.shift(jump)
    daemon.set_container("main", ready=False)
    daemon.record.follow(daemon.pod, world.now)
    assert not daemon.record.containers["main"].runs.failed_start
    daemon.uses["main"] = Use(900)
    world.run(6 * HOUR, every=600)
    assert daemon.main.requests[CPU] > 500


def test_a_reboot_does_not_keep_a_size_above_the_template_for_good():
    world, daemon = settled()
    daemon.pod = asking_for(daemon.pod, {"main": size("3", "6Gi")})
    world.run(HOUR + 1200, every=300)
    daemon.set_container("main", id="rebooted", restart_count=1, started_at=world.now)
    world.run(120)
    assert daemon.main == size("3", "6Gi")
    world.run(2 * DAY, every=1800)
    assert daemon.main == size("100m", "500Mi")


def test_no_eviction_for_a_start_limit_that_the_policy_forbids():
    world = World(node=node())
    rule = policy(allow_limits_below_template=True, max_allowed={"cpu": "100m", "memory": "200Mi"})
    daemon = world.add(pod(cpu="300m/300m", memory="200Mi/200Mi"), Use(5, 300 * MI), rule)
    world.recreate(daemon)
    world.run(2 * DAY, every=1800)
    assert daemon.kills
    assert not any(isinstance(act, Evict) for _, act in daemon.acts)


def test_a_daemon_that_grows_over_hours_is_still_rescued():
    world = World(node=node())
    daemon = world.add(pod(cpu="10m", memory="100Mi/200Mi"), Use(5, 185 * MI))
    for used in (185, 225):
        world.recreate(daemon)
        world.run(120)
        daemon.uses["main"].memory = used * MI
        world.run(2 * HOUR, every=600)
    world.climb(daemon, 400 * MI, per_second=5 * MI)
    assert daemon.kills == 0
