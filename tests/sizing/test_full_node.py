"""A daemon was shrunk from 400Mi, applications have taken the room, and it needs some again."""

import pytest
from msgspec.structs import replace

from agent.model.control import Control
from agent.model.pod import Workload
from agent.model.policy import UpdateMode
from agent.model.quantity import DAY, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.state.pod_state import SentResize
from tests.sizing import promises
from tests.sizing.builders import amounts, asking_for, node, pod, policy
from tests.sizing.model_node import Use
from tests.sizing.world import World

BURSTABLE = pod(cpu="11m", memory="400Mi/500Mi")


def needing(used=200, subject=BURSTABLE, leaving="0", version=(1, 34), **fields):
    world = World(node=node(kubelet_version=version), check=promises.check)
    daemon = world.add(subject, Use(10, 20 * MI), policy(**fields))
    world.neighbour = world.add(pod(cpu="11m", memory="50Mi/64Mi", name="other"), Use(10, 45 * MI), None)
    world.run(2 * HOUR, every=300)
    assert held(daemon) < 60
    world.fill(amounts(memory="300Mi"))
    world.fill(amounts(memory=leaving))
    daemon.uses["main"].memory = used * MI
    world.run(60)
    return world, daemon


def asked(daemon):
    return daemon.main.requests[MEMORY] // MI


def held(daemon):
    return daemon.pod.sizes_in_force["main"].requests[MEMORY] // MI


@pytest.mark.parametrize("version", [(1, 33), (1, 34)])
def test_it_takes_the_free_room_reports_the_rest_and_waits_for_none(version):
    world, daemon = needing(leaving="50Mi", version=version)
    assert (held(daemon), asked(daemon), daemon.decision.reason) == (74, 74, Reason.NO_ROOM)
    assert "wants a memory request of 220Mi and gets 74Mi" in daemon.decision.message
    world.applications.pop()
    world.run(20)
    assert held(daemon) == 220


@pytest.mark.parametrize(
    "change",
    [
        lambda world, daemon: None,
        lambda world, daemon: setattr(world, "control", Control.PAUSED),
        lambda world, daemon: setattr(daemon, "policy", None),
        lambda world, daemon: setattr(daemon, "policy", policy(mode=UpdateMode.INITIAL)),
        lambda world, daemon: setattr(world, "lookups_down", True),
    ],
    ids=["its policy", "a pause", "no policy", "a mode that does not resize", "look-ups that fail"],
)
def test_a_resize_that_an_earlier_agent_left_waiting_is_taken_back_under(change):
    world, daemon = needing()
    waiting = {"main": daemon.main.replacing(MEMORY, 220 * MI, None)}
    daemon.record.resize = SentResize(Reason.GROW, daemon.pod.spec_sizes, waiting, world.now)
    daemon.pod, daemon.record.known_spec = asking_for(daemon.pod, waiting), waiting
    world.sync(daemon)
    assert daemon.pod.resize_pending.reason == "Deferred"
    world.restart_agent()
    change(world, daemon)
    world.run(10)
    assert asked(daemon) == held(daemon) < 60


def test_a_raised_template_is_wanted_until_the_revision_has_warmed_up():
    world, daemon = needing(used=20, leaving="100Mi")
    daemon.template = pod(cpu="11m", memory="401Mi/500Mi")
    world.recreate(daemon, revision="2")
    world.run(60)
    assert (held(daemon), asked(daemon), len(world.applications)) == (124, 124, 2)
    assert "wants a memory request of 401Mi" in daemon.decision.message
    world.run(2 * HOUR, every=300)
    assert asked(daemon) == held(daemon) == 24


def test_the_room_of_a_daemon_without_a_policy_is_left_to_its_next_pod():
    world, daemon = needing()
    before = held(daemon)
    world.delete(world.neighbour)
    world.run(20)
    assert asked(daemon) == before
    world.run(20)
    assert held(daemon) == before + 50


@pytest.mark.parametrize("deleted", [True, False])
def test_growth_does_not_lock_out_a_daemon_that_may_be_stranded_until_it_is_deleted_or_long_overdue(deleted):
    world = World(node=node(), check=promises.check)
    daemon, other = (
        world.add(replace(BURSTABLE, name=n, uid=n, workload=Workload("system", n)), Use(10, 20 * MI)) for n in "ab"
    )
    world.run(2 * HOUR, every=300)
    world.fill(amounts(memory="0"))
    world.run(10)
    world.delete(other)
    daemon.uses["main"].memory = 200 * MI
    world.run(HOUR / 2)
    assert asked(daemon) == 24
    world.deleted = {other.pod.workload} if deleted else set()
    world.run(20 if deleted else HOUR)
    assert asked(daemon) == 24 + 24


def test_a_resize_that_loses_the_race_for_room_is_taken_back_at_once():
    world, daemon = needing(used=20)
    world.applications.pop(0)
    world.unseen, daemon.uses["main"].memory = {MEMORY: 8000 * MI}, 200 * MI
    world.run(20)
    assert [act.reason for _, act in daemon.acts[-2:]] == [Reason.GROW, Reason.DEFERRED]
    assert daemon.acts[-1][0] == daemon.acts[-2][0]
    assert asked(daemon) == held(daemon)


def test_growth_leaves_room_for_a_pod_that_is_placed_but_not_bound():
    world, daemon = needing(used=20, leaving="350Mi")
    world.applications.pop(0)
    world.fill(amounts(memory="350Mi"))
    world.placed, daemon.uses["main"].memory = [pod(memory="300Mi", name="database", workload=None)], 200 * MI
    world.run(60)
    assert asked(daemon) == 24 + 50


def shrunk(pod=BURSTABLE, **fields):
    world = World(node=node(), check=promises.check, **fields)
    daemon = world.add(pod, Use(10, 20 * MI))
    world.run(2 * HOUR, every=300)
    return world, daemon


@pytest.mark.parametrize(("deleted", "kept"), [(False, True), (True, False)])
def test_what_is_known_of_a_missing_daemon_lasts_for_as_long_as_its_daemon_set(deleted, kept):
    world, daemon = shrunk()
    world.delete(daemon)
    world.deleted = {daemon.pod.workload} if deleted else set()
    world.run(30 * DAY, every=DAY)
    assert [bool(entry.birth) for entry in world.report.daemons] == [True] * kept


@pytest.mark.parametrize("has_policy", [True, False])
def test_a_pod_that_was_cut_at_birth_grows_in_place_once_there_is_room(has_policy):
    world, daemon = shrunk()
    daemon.policy = daemon.policy if has_policy else None
    world.recreate(daemon, robbed=True)
    born = daemon.pod
    assert asked(daemon) == 12
    world.applications.clear()
    world.run(60)
    assert daemon.pod.uid == born.uid
    assert asked(daemon) == (24 if has_policy else BURSTABLE.requests()[MEMORY] // MI)


@pytest.mark.parametrize(
    ("fields", "net", "shrinks"),
    [
        ({"priority": 1000}, False, False),
        ({"priority": 1000}, True, True),
        ({"priority": 1000, "preempts": False}, False, True),
    ],
)
def test_a_daemon_that_may_preempt_shrinks_only_under_the_admission_net(fields, net, shrinks):
    _, daemon = shrunk(replace(BURSTABLE, **fields), net=net)
    assert (asked(daemon) == 24, daemon.decision.reason == Reason.CRITICAL_FLOOR) == (shrinks, not shrinks)


@pytest.mark.parametrize("pressure", [Reason.DISK_PRESSURE, Reason.PID_PRESSURE])
def test_under_disk_or_pid_pressure_nothing_is_sent_and_the_pressure_is_named(pressure):
    world, daemon = shrunk()
    acts, world.node = len(daemon.acts), replace(world.node, conditions=frozenset({"Ready", pressure.value}))
    daemon.uses["main"].memory = 200 * MI
    world.run(HOUR, every=300)
    assert (len(daemon.acts), daemon.decision.reason) == (acts, pressure)
