"""Limits that rise ahead of a kill or after one."""

import pytest
from msgspec.structs import replace

from agent.model.decision import Hold, Resize
from agent.model.namespace import LimitRule
from agent.model.node import Host
from agent.model.pod import OomKill, ResizeCondition
from agent.model.policy import UpdateMode
from agent.model.quantity import DAY, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.model.sample import PodReading
from agent.sizing.decide.choice import decide
from agent.sizing.intake import killed_at_bytes
from agent.sizing.room import Room
from agent.sizing.state.pod_state import SentResize
from agent.sizing.usage.history import Shortage
from tests.sizing.builders import NOW, amounts, asking_for, node, pod, policy, situation, size, watched
from tests.sizing.model_node import Use
from tests.sizing.world import World

LIMITED, GUARANTEED = pod(cpu="10m", memory="100Mi/128Mi"), pod(cpu="10m/10m", memory="128Mi/128Mi")
FULL = Room(amounts(cpu="0", memory="0"))


def climbing(subject, to=400, used="90Mi", **fields):
    """In its first seconds, and just after another patch."""
    record = watched(subject, "9m", used, seconds=10)
    record.containers["main"].climb = Shortage(to * MI, NOW)
    record.resize = SentResize(Reason.GROW, subject.sizes_in_force, subject.spec_sizes, NOW - 1)
    return situation(subject, record, **fields)


CEILINGS = {
    "what the slope needs": (LIMITED, {}, "100Mi/400Mi"),
    "on a full node": (LIMITED, {"room": FULL}, "100Mi/400Mi"),
    "maxLimit": (LIMITED, {"policy": policy(max_limit={"memory": "256Mi"})}, "100Mi/256Mi"),
    "the node's memory": (LIMITED, {"host": Host(memory_available_bytes=100 * MI)}, "100Mi/180Mi"),
    "a LimitRange's ratio": (LIMITED, {"rules": (LimitRule(max_ratio={MEMORY: 2.0}),)}, "200Mi/400Mi"),
    "that ratio on a full node": (
        LIMITED,
        {"rules": (LimitRule(max_ratio={MEMORY: 2.0}),), "room": FULL},
        "100Mi/200Mi",
    ),
    "Guaranteed needs room": (GUARANTEED, {"room": Room(amounts(cpu="0", memory="72Mi"))}, "200Mi/200Mi"),
    "RequestsOnly": (LIMITED, {"policy": policy(controls_limits=False)}, None),
    "Recreate": (LIMITED, {"policy": policy(mode=UpdateMode.RECREATE)}, None),
}


@pytest.mark.parametrize(("subject", "fields", "memory"), CEILINGS.values(), ids=CEILINGS)
def test_a_rescue_waits_for_nothing_and_stops_at_its_ceiling(subject, fields, memory):
    made = decide(climbing(subject, **fields)).decision
    if memory is None:
        assert isinstance(made, Hold)
    else:
        cpu = "10m/10m" if subject is GUARANTEED else "10m"
        assert (made.reason, made.sizes) == (Reason.RESCUE, {"main": size(cpu, memory)})


@pytest.mark.parametrize("version", [(1, 33), (1, 34)])
@pytest.mark.parametrize("condition", ["Deferred", "Infeasible"])
def test_a_waiting_request_is_undone_in_the_same_patch(version, condition):
    waiting = asking_for(LIMITED, {"main": size("9", "100Mi/128Mi")}, resize_pending=ResizeCondition(condition))
    made = decide(climbing(waiting, node=node(kubelet_version=version))).decision
    assert made.sizes == {"main": size("10m", "100Mi/400Mi")}


def test_a_rescue_that_would_wait_too_is_not_sent():
    asked = {"main": size("10m/10m", "300Mi/300Mi")}
    waiting = asking_for(GUARANTEED, asked, resize_pending=ResizeCondition("Deferred"))
    assert decide(climbing(waiting)).decision.reason == Reason.DEFERRED


def test_on_1_33_the_condition_of_an_undone_request_is_not_blamed_on_the_rescue():
    raised = {"main": size("10m", "100Mi/400Mi")}
    stale = climbing(asking_for(LIMITED, raised, resize_pending=ResizeCondition("Infeasible")))
    stale.record.resize = replace(stale.record.resize, reason=Reason.RESCUE)
    plan = decide(stale)
    assert (plan.decision.reason, plan.obstacle) == (Reason.RESIZING, None)


@pytest.mark.parametrize(("used", "warns"), [("90Mi", False), ("120Mi", True)])
def test_a_ceiling_is_reported_only_when_memory_is_really_near_it(used, warns):
    at_ceiling = climbing(
        pod(cpu="10m", memory="128Mi/128Mi"), 3000, used, policy=policy(max_limit={"memory": "128Mi"})
    )
    assert (decide(at_ceiling).decision.reason == Reason.MAX_LIMIT) == warns


def test_other_changes_are_spaced_out_during_a_climb():
    raised = climbing(pod(cpu="10m", memory="100Mi/400Mi"), used="200Mi")
    assert decide(raised).decision.reason == Reason.COOLDOWN
    raised.record.resize = replace(raised.record.resize, time=NOW - 10)
    assert isinstance(decide(raised).decision, Resize)


@pytest.mark.parametrize(
    ("fields", "limit"), [({}, 228), ({"oom_bump_up_ratio": 3.0}, 384), ({"oom_min_bump_up": 32 * MI}, 160)]
)
def test_a_kill_raises_the_limit_by_the_policys_bump(fields, limit):
    record = watched(LIMITED)
    record.containers["main"].record_kill("main-0", 128 * MI, NOW)
    made = decide(situation(LIMITED, record, policy=policy(**fields))).decision
    assert (made.reason, made.sizes["main"].limits[MEMORY]) == (Reason.OOM_KILLED, limit * MI)


@pytest.mark.parametrize(
    ("kernel", "killed_at"),
    [(None, 128), (PodReading({MEMORY: 100 * MI}), 100), (PodReading({MEMORY: 128 * MI}, 60 * MI), 60)],
    ids=["its limit", "a stale pod cgroup", "the node ran out"],
)
def test_what_a_kill_shows_to_be_too_little(kernel, killed_at):
    record, kill = watched(LIMITED, "9m", "50Mi"), OomKill("main-0", NOW)
    assert killed_at_bytes(LIMITED, LIMITED.containers[0], kill, record, kernel) == killed_at * MI


def test_the_room_is_given_back_once_the_peak_is_forgotten():
    world = World(node=node())
    daemon = world.add(LIMITED, Use(9, 120 * MI))
    world.run(60)
    daemon.uses["main"].memory = 45 * MI
    world.run(DAY, every=HOUR)
    assert (daemon.kills, daemon.main.limits[MEMORY]) == (0, 180 * MI)
    world.run(9 * DAY, every=HOUR)
    assert daemon.main.limits[MEMORY] == 128 * MI
