"""Pauses of one DaemonSet, pauses that keep rescues, and pins, on the model node."""

import pytest
from msgspec.structs import replace

from agent.model.control import Control, Orders, Pause, Pin
from agent.model.decision import Evict
from agent.model.namespace import LimitRule
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.decide.choice import decide
from agent.sizing.entries import BIRTH_DRIFT
from agent.sizing.node_pass import DaemonView, NodeView, node_pass
from agent.sizing.room import free_room
from tests.sizing import promises
from tests.sizing.builders import CRITICAL, NOW, amounts, node, pod, policy, situation, size, watched
from tests.sizing.model_node import Use
from tests.sizing.world import World

TEMPLATE = pod(cpu="100m", memory="200Mi/300Mi")
GUARANTEED = pod(cpu="100m/100m", memory="300Mi/300Mi")
NAMED = {"namespace": "system", "daemon_set": "daemon"}


def running(subject=TEMPLATE, using=100, on=None, **fields):
    world = World(node=on or node(), check=promises.check)
    daemon = world.add(subject, Use(10, using * MI), **fields)
    world.run(20)
    return world, daemon


def pin(world, cpu="", memory="", seconds=HOUR, **fields):
    terms = {"since": world.now + 1, "until": world.now + seconds, "id": f"{cpu}{memory}"}
    world.orders = replace(world.orders, pins=(Pin(**NAMED, **terms, sizes={"main": size(cpu, memory)}, **fields),))
    world.run(60)


def pause(world, seconds=HOUR, **fields):
    order = Pause(**NAMED, since=world.now, until=world.now + seconds, id="pause", **fields)
    world.orders = replace(world.orders, pauses=(order,))


def test_a_pause_stops_one_daemon_set_until_it_runs_out():
    world, daemon = running()
    other = world.add(pod(cpu="100m", memory="200Mi/300Mi", name="other"), Use(10, 100 * MI))
    pause(world, 3 * HOUR, by="ada", reason="INC-7")
    world.run(2 * HOUR, every=600)
    assert (daemon.acts, daemon.decision.reason) == ([], Reason.PAUSED)
    assert "by ada (INC-7); `daemonfit resume system/daemon`" in daemon.decision.message
    assert other.main.requests[MEMORY] < 200 * MI
    assert (world.report.control, world.report.orders) == (Control.RUNNING, ("pause",))
    world.run(2 * HOUR, every=600)
    assert daemon.main == other.main


@pytest.mark.parametrize(("keep_rescue", "limit_rises"), [(True, True), (False, False)])
def test_only_a_pause_that_keeps_rescues_raises_a_limit_and_passes_it_on(keep_rescue, limit_rises):
    world, daemon = running()
    pause(world, 9 * HOUR, keep_rescue=keep_rescue)
    world.run(2 * HOUR, every=600)
    world.climb(daemon, 500 * MI, 20 * MI)
    world.run(2 * HOUR, every=600)
    raised = daemon.main
    assert (raised.limits[MEMORY] > 500 * MI, daemon.kills == 0) == (limit_rises, limit_rises)
    assert raised.requests == TEMPLATE.spec_sizes["main"].requests
    world.recreate(daemon)
    needed = 750 * MI if limit_rises else raised.limits[MEMORY]
    assert daemon.main.requests == raised.requests
    assert daemon.main.limits[MEMORY] == pytest.approx(needed, rel=BIRTH_DRIFT * limit_rises)


def test_a_pause_that_keeps_rescues_ends_an_oom_loop_even_by_an_eviction():
    world, daemon = running()
    pause(world, keep_rescue=True)
    daemon.uses["main"].memory = 350 * MI
    world.run(300)
    assert daemon.kills and daemon.pod.ready
    assert (daemon.pod_cgroup[MEMORY] > 350 * MI, daemon.decision.reason) == (True, Reason.PAUSED)


OWN_RULES = {
    "a policy's bounds": policy(max_allowed={"memory": "250Mi"}, max_limit={"memory": "400Mi"}),
    "an uncontrolled resource": policy(controlled=(CPU,)),
    "requests only": policy(controls_limits=False),
    "Off": policy(mode=UpdateMode.OFF),
    "Initial": policy(mode=UpdateMode.INITIAL),
    "a canary": policy(node_percentage=0),
    "no policy": None,
}


@pytest.mark.parametrize("own", OWN_RULES.values(), ids=OWN_RULES)
def test_a_pin_holds_through_a_birth_and_then_lets_go(own):
    world, daemon = running(policy=own)
    pin(world, memory="2Gi", seconds=3 * HOUR)
    world.run(2 * HOUR, every=600)
    assert (daemon.main, daemon.decision.reason, len(daemon.acts)) == (size("100m", "2Gi/2Gi"), Reason.PINNED, 1)
    world.recreate(daemon)
    assert daemon.main == size("100m", "2Gi/2Gi")
    world.run(20)
    world.restart_agent()
    world.run(4 * HOUR, every=600)
    assert daemon.main.requests[MEMORY] <= 200 * MI
    assert (daemon.main.limits[MEMORY], daemon.record.unpinned) == (300 * MI, {})


def test_without_a_policy_the_pod_goes_back_to_what_it_had_by_hand():
    world, daemon = running(policy=None)
    daemon.template = pod(cpu="100m", memory="50Mi/150Mi")
    daemon.record.template = daemon.template.spec_sizes
    pin(world, memory="1Gi", seconds=100)
    world.run(100)
    assert (daemon.main, daemon.decision.reason) == (size("100m", "200Mi/300Mi"), Reason.NO_POLICY)


def test_a_pin_ends_an_oom_loop_and_its_end_does_not_bring_that_back():
    world, daemon = running(using=500, policy=None)
    assert not daemon.pod.ready
    pin(world, memory="1Gi")
    world.run(200)
    assert (daemon.pod.ready, daemon.births) == (True, 1)  # It died too soon for its pod's cgroup to be repaired.
    kills = daemon.kills
    world.run(2 * HOUR, every=20)
    assert (daemon.main, daemon.kills) == (size("100m", "200Mi/1Gi"), kills)


@pytest.mark.parametrize(("own", "using"), [(None, 100), (policy(mode=UpdateMode.IN_PLACE), 500)])
def test_a_pin_evicts_no_running_pod_without_a_policy_and_none_against_one(own, using):
    world, daemon = running(GUARANTEED, using, policy=own)
    world.static = (CPU, MEMORY)
    pin(world, memory="1Gi")
    world.run(200)
    assert (daemon.births, daemon.decision.reason) == (0, Reason.MODE_IN_PLACE)


def test_under_a_policy_that_evicts_a_pin_replaces_a_pod_that_cannot_change_in_place():
    world, daemon = running(GUARANTEED)
    world.static = (CPU,)
    pin(world, cpu="1")
    assert [type(act) for _, act in daemon.acts].count(Evict) == 1
    assert (daemon.main, daemon.decision.reason) == (size("1/1", "300Mi/300Mi"), Reason.PINNED)


@pytest.mark.parametrize(
    ("subject", "cpu", "memory", "gets", "reason"),
    [
        (GUARANTEED, "", "200Mi", size("100m/100m", "200Mi/200Mi"), Reason.PINNED),
        (GUARANTEED, "/2", "", size("2/2", "300Mi/300Mi"), Reason.PINNED),
        (TEMPLATE, "", "/150Mi", size("100m", "150Mi/150Mi"), Reason.PINNED),
        (TEMPLATE, "101m", "", size("101m", "200Mi/300Mi"), Reason.PINNED),
        (TEMPLATE, "", "50Mi/60Mi", size("100m", "50Mi/120Mi"), Reason.MEMORY_IN_USE),
        (TEMPLATE, "/1", "", size("100m", "200Mi/300Mi"), Reason.REJECTED),
        (replace(TEMPLATE, priority=CRITICAL), "10m", "", size("10m", "200Mi/300Mi"), Reason.PINNED),
        (pod(cpu="1/1", memory="200Mi/300Mi"), "", "1Gi", size("1/1", "1023Mi/1Gi"), Reason.PINNED),
        (pod(), "", "1Gi", size(), Reason.BEST_EFFORT),
    ],
)
def test_what_a_pin_comes_to(subject, cpu, memory, gets, reason):
    world, daemon = running(subject, policy=None)
    pin(world, cpu, memory)
    assert (daemon.main, daemon.decision.reason) == (gets, reason)


def test_a_limit_range_caps_a_pin():
    world, daemon = running(rules=(LimitRule(max=amounts(memory="600Mi")),))
    pin(world, memory="1Gi")
    assert (daemon.main, daemon.decision.reason) == (size("100m", "600Mi/600Mi"), Reason.LIMIT_RANGE)


def test_on_a_full_node_a_pin_takes_what_is_free_also_at_a_birth_and_the_rest_later():
    world, daemon = running(policy=policy(allow_displacement=True))
    world.fill(amounts(memory="300Mi"))
    pin(world, memory="2Gi")
    assert daemon.main == size("100m", "500Mi/500Mi")
    assert daemon.decision.message.startswith("pinned, but main wants a memory request of 2Gi and gets 500Mi")
    world.recreate(daemon)
    assert (daemon.main, free_room(world.node, world.pods)[MEMORY]) == (size("100m", "500Mi/500Mi"), 0)
    world.applications = []
    world.run(20)
    assert daemon.main == size("100m", "2Gi/2Gi")


@pytest.mark.parametrize(("memory", "rescued"), [("250Mi", True), ("250Mi/300Mi", False)])
def test_a_rescue_goes_beyond_a_pin_unless_the_limit_was_stated(memory, rescued):
    world, daemon = running()
    pin(world, memory=memory)
    world.climb(daemon, 400 * MI, 20 * MI)
    world.run(600)
    assert (daemon.main.requests[MEMORY], daemon.main.limits[MEMORY] > 400 * MI) == (250 * MI, rescued)


def test_of_a_pin_and_a_pause_the_later_one_counts():
    world, daemon = running()
    pause(world)
    pin(world, cpu="500m")
    assert daemon.main.requests[CPU] == 500
    world.orders = replace(world.orders, pins=(replace(world.orders.pins[0], sizes={"main": size("700m")}),))
    pause(world)
    world.run(60)
    assert (daemon.main.requests[CPU], daemon.decision.reason) == (500, Reason.PAUSED)


@pytest.mark.parametrize(("state", "cpu"), [(Control.PAUSED, 500), (Control.RESTORING, 100)])
def test_the_fleets_switch_beats_any_pin(state, cpu):
    world, daemon = running(policy=None)
    pin(world, cpu="500m")
    world.control = state
    pin(world, cpu="700m")
    assert daemon.main.requests[CPU] == cpu


def test_a_nodes_own_pin_comes_before_the_daemon_sets():
    pins = [Pin(**NAMED, node=name, sizes={"main": size(cpu)}) for name, cpu in (("a", "2"), ("", "1"))]
    orders = Orders(pins=tuple(pins))
    assert [orders.directive(TEMPLATE.workload, name).pin for name in "ab"] == pins


def test_a_pin_does_not_fight_a_rival():
    directive = Orders(pins=(Pin(**NAMED, since=NOW, sizes={"main": size("1")}),)).directive(TEMPLATE.workload)
    contested = situation(TEMPLATE, policy=None, rival="VerticalPodAutoscaler old", directive=directive)
    assert decide(contested).decision.reason == Reason.CONFLICT


@pytest.mark.parametrize(("busy", "acknowledged"), [(True, ()), (False, ("1",))])
def test_an_order_is_acknowledged_only_once_an_earlier_patch_has_its_answer(busy, acknowledged):
    view = NodeView(now=NOW, node=node(), pods=[TEMPLATE], orders=Orders((Pause(**NAMED, id="1"),)))
    known = {"record": watched(TEMPLATE), "declared": TEMPLATE.spec_sizes, "last_orders": Orders()}
    daemon = DaemonView(workload=TEMPLATE.workload, pod=TEMPLATE, busy=busy, **known)
    assert node_pass(view, [daemon]).report.orders == acknowledged


def test_a_nudge_is_not_passed_on_to_the_next_pod():
    directive = Orders(pins=(Pin(**NAMED, sizes={"main": size(memory="2Gi")}),)).directive(TEMPLATE.workload)
    nudged = situation(pod(cpu="100m", memory="2Gi/2049Mi"), template=TEMPLATE.spec_sizes, directive=directive)
    plan = decide(nudged)
    assert (plan.decision.reason, plan.birth) == (Reason.PINNED, {"main": size("100m", "2Gi/2Gi")})


def test_a_pod_that_still_dies_at_the_limit_of_a_pin_that_has_ended_is_not_called_restored():
    world, daemon = running(using=250, policy=None)
    pin(world, memory="/100Mi", seconds=300)
    world.recreate(daemon)
    world.run(900)
    assert (daemon.main, daemon.pod_cgroup[MEMORY]) == (TEMPLATE.spec_sizes["main"], 100 * MI)
    assert (daemon.decision.reason, "delete the pod" in daemon.decision.message) == (Reason.POD_CGROUP_STALE, True)
    world.recreate(daemon)
    world.run(60)
    assert (daemon.pod.ready, daemon.decision.reason) == (True, Reason.NO_POLICY)


@pytest.mark.parametrize("cpu", ["500m", "1500m"])
def test_a_pin_to_part_of_a_core_blames_no_policy(cpu):
    world, daemon = running(pod(cpu="1/1", memory="300Mi/300Mi"), policy=None)
    pin(world, cpu)
    assert daemon.decision.message.endswith("whole cores stay whole; pin a whole number")


def test_a_restore_just_after_a_pin_does_not_wait_for_the_pins_cooldown():
    world = World(node=node(), check=promises.check)
    daemon = world.add(pod(cpu="100m", memory="50Mi/100Mi"), Use(90, 40 * MI), policy=None)
    world.run(120)
    pin(world, memory="200Mi")
    daemon.uses["main"].memory = 120 * MI
    world.run(20)
    world.orders, world.control = Orders(), Control.RESTORING
    world.run(60)
    assert daemon.main.requests[MEMORY] == 50 * MI


def test_a_request_of_zero_is_restored():
    world = World(node=node(), check=promises.check)
    daemon = world.add(pod(cpu="0", memory="50Mi"), Use(0, 45 * MI))
    world.run(2 * HOUR, every=300)
    assert daemon.main.requests[CPU] == 1
    daemon.policy = None
    world.run(60)
    assert daemon.main.requests[CPU] == 0
