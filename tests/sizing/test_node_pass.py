"""The pass as a whole: it is pure, it follows every pod of a surge, and a rescue waits for nothing."""

import math
from copy import deepcopy

import pytest
from msgspec.structs import replace

from agent.model.control import Control
from agent.model.decision import Resize
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing import node_pass
from agent.sizing.decide.choice import decide
from agent.sizing.room import Room, Vacancies
from agent.sizing.state.succession import BIRTH_GRACE
from agent.sizing.step import Freshness, LookUp, step
from tests.sizing import promises
from tests.sizing.builders import CRITICAL, NOW, container, kernel_of, node, pod, policy, situation, watched
from tests.sizing.model_node import Use
from tests.sizing.test_invariants import tell
from tests.sizing.world import World

TEMPLATE = pod(cpu="100m", memory="100Mi/128Mi")


def serving(subject=TEMPLATE, **fields):
    world = World(node=node(), check=promises.check)
    daemon = world.add(subject, Use(9, 40 * MI), policy(**fields))
    world.run(HOUR + 600, every=600)
    return world, daemon


@pytest.mark.parametrize("seed", range(3))
def test_a_pass_changes_nothing_that_it_is_given(monkeypatch, seed):
    real = node_pass.node_pass

    def checked(view, daemons):
        before = deepcopy(daemons)
        result = real(view, daemons)
        assert daemons == before
        assert real(view, daemons) == result
        return result

    monkeypatch.setattr(node_pass, "node_pass", checked)
    tell(seed)


def test_one_bad_daemon_does_not_stop_the_others():
    pods = [pod(cpu="100m", memory="500Mi", name=name) for name in ("spoilt", "sound")]
    records = [watched(each, "9m", "40Mi") for each in pods]
    records[0].containers = {}
    view = node_pass.NodeView(now=NOW, node=node(), pods=pods, policies=[policy(target=p.workload) for p in pods])
    daemons = [
        node_pass.DaemonView(workload=each.workload, record=record, pod=each, kernel=kernel_of(each), declared={})
        for each, record in zip(pods, records, strict=True)
    ]
    spoilt, sound = node_pass.node_pass(view, daemons).turns
    assert (type(spoilt.error), sound.decision.reason) == (KeyError, Reason.SHRINK)


@pytest.mark.parametrize(("per_second", "kills"), [(25, 0), (1000, 1)])
def test_a_climb_is_rescued_by_its_slope_unless_it_is_too_steep(per_second, kills):
    world, daemon = serving()
    world.climb(daemon, 400 * MI, per_second * MI)
    assert daemon.kills == kills


def test_the_serving_pod_of_a_stalled_surge_is_rescued_sized_and_restored():
    world, old = serving()
    new = world.surge(old)
    world.climb(old, 300 * MI, 25 * MI)
    world.run(60)
    assert (old.kills, old.main.requests[MEMORY] > 300 * MI, new.acts) == (0, True, [])
    assert [(entry.pod_uid, bool(entry.birth)) for entry in world.report.daemons] == [
        (new.pod.uid, True),
        (old.pod.uid, False),
    ]
    old.uses["main"].memory, world.control = 40 * MI, Control.RESTORING
    world.run(60)
    assert (old.main, old.decision.reason) == (TEMPLATE.spec_sizes["main"], Reason.RESTORED)


def test_on_a_full_node_running_pods_get_room_before_one_that_cannot_start():
    world, old = serving(pod(cpu="100m", memory="100Mi"))
    other = world.add(pod(cpu="10m", memory="50Mi", name="other"), Use(9, 40 * MI))
    world.surge(old)
    world.run(10)
    world.fill({MEMORY: 0})
    old.uses["main"].memory = other.uses["main"].memory = 100 * MI
    world.run(60)
    world.applications = []
    world.fill({MEMORY: 126 * MI})
    world.run(60)
    assert (old.main.requests[MEMORY], other.main.requests[MEMORY]) == (110 * MI, 110 * MI)


def test_a_pod_that_starts_late_knows_what_its_predecessor_went_through():
    world, old = serving()
    new = world.surge(old)
    world.climb(old, 200 * MI, 1000 * MI)
    world.run(HOUR, every=600)
    assert new.record.containers["main"].kill.amount == 128 * MI
    assert not new.record.containers["main"].evidence_seconds


def test_the_serving_pod_is_never_evicted_for_a_size_and_is_the_main_one_again_after_a_rollback():
    world, old = serving()
    new = world.surge(old)
    old.policy = new.policy = policy(mode=UpdateMode.RECREATE, min_allowed={"cpu": "500m"})
    acts = len(old.acts)
    world.run(60)
    assert (old.decision.reason, old.decision.request, len(old.acts)) == (Reason.ROLLING_OUT, None, acts)
    world.delete(new)
    world.run(BIRTH_GRACE + 10)
    assert (old.outgoing, old.main.requests[CPU]) == (False, 500)


def test_a_rescue_needs_no_look_up_and_keeps_its_ceiling_without_one():
    world = World(node=node(), check=promises.check, lookups_down=True)
    daemon = world.add(TEMPLATE, Use(9, 40 * MI))
    world.run(2 * HOUR, every=600)
    assert (daemon.acts, daemon.decision.reason) == ([], Reason.API_UNAVAILABLE)
    world.climb(daemon, 400 * MI, 5 * MI)
    assert daemon.kills == 0
    world.climb(daemon, 600 * MI, 5 * MI)
    assert daemon.main.limits[MEMORY] == 512 * MI
    assert {made.reason for _, made in daemon.acts} == {Reason.RESCUE}


@pytest.mark.parametrize(
    ("fields", "raised"), [({}, False), ({"overdue": True}, True), ({"problem": "503"}, True)], ids=str
)
def test_after_a_kill_only_a_prompt_look_up_is_waited_for(fields, raised):
    record = watched(TEMPLATE)
    record.containers["main"].record_kill("main-0", 128 * MI, NOW)
    taken = step(situation(TEMPLATE, record), Freshness(namespace_age=math.inf, **fields))
    assert isinstance(taken.decision, Resize) == raised
    assert {LookUp.TEMPLATE, LookUp.NAMESPACE} == {each for each in taken.commands if isinstance(each, LookUp)}


RESTARTING = pod(container(cpu="100m", memory="500Mi", restarts_on=frozenset({MEMORY})))


@pytest.mark.parametrize("answers_lost", [False, True])
def test_a_granted_restart_is_no_failure_after_a_shrink_but_the_next_restart_is(answers_lost):
    world, daemon = serving(RESTARTING)
    assert daemon.main.requests[CPU] < 100
    daemon.policy, world.answers_lost = policy(allow_container_restart=True), answers_lost
    world.run(60)
    assert (daemon.pod.restart_count, daemon.record.failed_after_shrink_at) == (1, None)
    daemon.set_container("main", restart_count=2)
    world.run(10)
    assert daemon.record.failed_after_shrink_at == world.now


def test_readiness_is_watched_again_after_a_granted_restart():
    world, daemon = serving(RESTARTING, allow_container_restart=True)
    assert (daemon.pod.restart_count, daemon.record.failed_after_shrink_at) == (1, None)
    world.run(10)
    unready = situation(replace(daemon.pod, ready=False), daemon.record, now=world.now)
    assert step(unready).record.failed_after_shrink_at == world.now


def test_a_critical_pod_does_not_grow_into_room_that_has_only_just_been_freed():
    """Pending pods are about to get it, and the kubelet would kill a neighbour to make up for that."""
    world = World(node=node())
    freeing = world.add(pod(cpu="100m", memory="2Gi", name="large"), Use(90, 50 * MI), None)
    critical = world.add(pod(cpu="100m", memory="100Mi", priority=CRITICAL), Use(90, 85 * MI))
    world.run(2 * HOUR, every=600)
    world.fill({MEMORY: 0})
    critical.uses["main"].memory, freeing.policy = 300 * MI, policy()
    world.run(20)
    assert freeing.main.requests[MEMORY] < 100 * MI
    assert (critical.main.requests[MEMORY], critical.decision.reason) == (100 * MI, Reason.SCHEDULING_BUSY)
    world.run(40)
    assert critical.main.requests[MEMORY] > 300 * MI


@pytest.mark.parametrize("template", ["100Mi", "500Mi"])
def test_no_daemon_races_the_scheduler_for_room_that_has_just_come_free(template):
    """The kubelet refuses a pod that is bound to room which a resize has taken in the meantime."""
    daemon = pod(cpu="100m", memory="100Mi")
    fields = {"template": pod(cpu="100m", memory=template).spec_sizes, "policy": policy()}
    free = {CPU: 0, MEMORY: 1000 * MI}

    def grows(vacancies):
        room = Room(free, fresh=vacancies.fresh)
        decision = decide(situation(daemon, watched(daemon, "90m", "300Mi"), room=room, **fields)).decision
        return isinstance(decision, Resize) and decision.sizes["main"].requests[MEMORY] > 300 * MI

    just_freed = Vacancies().seeing({CPU: 0, MEMORY: 0}, NOW - 600).seeing(free, NOW - 1).seeing(free, NOW)
    assert (grows(just_freed), grows(just_freed.seeing(free, NOW + 1))) == (False, True)


def test_a_growth_waits_for_the_room_that_has_just_come_free_and_is_then_made_at_once():
    daemon, free = pod(cpu="100m", memory="100Mi"), {CPU: 0, MEMORY: 1000 * MI}

    def decided(fresh):
        room = Room(free, fresh={CPU: 0, MEMORY: fresh * MI})
        return decide(situation(daemon, watched(daemon, "90m", "300Mi"), room=room, policy=policy())).decision

    assert not isinstance(decided(900), Resize)
    assert all(decided(fresh).sizes["main"].requests[MEMORY] > 300 * MI for fresh in (0, 500))


def test_room_that_another_daemon_frees_is_taken_a_sample_later():
    world = World(node=node())
    freeing = world.add(pod(cpu="100m", memory="2Gi", name="large"), Use(90, 50 * MI), None)
    daemon = world.add(pod(cpu="100m", memory="100Mi"), Use(90, 300 * MI), None)
    world.run(3 * HOUR, every=600)
    world.fill({MEMORY: 0})
    daemon.policy = policy()
    world.run(600)
    freeing.policy = policy()
    world.run(10)
    assert (freeing.main.requests[MEMORY] < 100 * MI, daemon.main.requests[MEMORY]) == (True, 100 * MI)
    world.run(10)
    assert daemon.main.requests[MEMORY] > 300 * MI
