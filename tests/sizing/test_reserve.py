"""What daemons keep for bursts, each for itself and together, under default policies."""

import json

import pytest
from msgspec.structs import replace

from agent.kube.errors import ApiError
from agent.model.pod import AUTHORED_ANNOTATION, ResizeCondition
from agent.model.policy import DEFAULT_CONTAINER_POLICY, FleetStatus
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MI, WEEK
from agent.model.reason import Reason
from agent.model.report import Awaited
from agent.model.sample import Memory
from agent.sizing.room import free_room
from tests.sizing import promises
from tests.sizing.builders import CRITICAL, amounts, container, node, pod, policy
from tests.sizing.model_node import Use
from tests.sizing.world import World

DEFAULT = DEFAULT_CONTAINER_POLICY.reserve_percent


def world_of(*templates, used=20, memory="2Gi", use=None, **fields):
    world = World(node=node(memory=memory), check=promises.check, applications_use=use)
    rule = policy(**{"reserve_percent": DEFAULT} | fields)
    pods = (pod(cpu="500m", memory=each, name=f"daemon-{index}") for index, each in enumerate(templates))
    return world, [world.add(each, Use(10, used * MI), rule) for each in pods]


def settle(world):
    world.run(2 * HOUR, every=300)


def application(memory, name="shop"):
    return pod(memory=memory, name=name, workload=None)


def request(daemon):
    return daemon.main.requests[MEMORY] // MI


def limit(daemon):
    return daemon.main.limits[MEMORY] // MI


def unrequested_by_applications(world):
    return (world.node.allocatable[MEMORY] - sum(each.requests()[MEMORY] for each in world.applications)) // MI


@pytest.mark.parametrize(
    ("percent", "memory", "cpu"), [(0, 24, 11), (DEFAULT, 212, 255), (80, 325, 402), (100, 400, 500)]
)
def test_a_daemon_keeps_that_share_of_its_headroom(percent, memory, cpu):
    world, (daemon,) = world_of("400Mi", reserve_percent=percent)
    settle(world)
    assert (request(daemon), daemon.main.requests[CPU]) == (memory, cpu)
    kept = world.report.daemons[0].reserve.get("main", {})
    assert (kept.get(MEMORY, 0) // MI, kept.get(CPU, 0)) == (memory - 24, cpu - 11)


def test_what_the_busiest_nodes_need_is_no_headroom():
    world, (daemon,) = world_of("1000Mi", used=90, fleet=FleetStatus(busiest={"main": {MEMORY: 850 * MI}}))
    settle(world)
    assert request(daemon) == 99 + 150 // 2


def test_it_keeps_at_least_a_share_of_its_own_need_and_never_more_than_the_template():
    busiest = FleetStatus(busiest={"main": {MEMORY: 1000 * MI}})
    world, daemons = world_of("1000Mi", "120Mi", "50Mi", used=90, fleet=busiest)
    settle(world)
    assert list(map(request, daemons)) == [149, 120, 99]


def test_a_cache_that_fills_after_the_warm_up_becomes_the_usual_need():
    world, (daemon,) = world_of("1000Mi", used=3)
    settle(world)
    daemon.uses["main"].memory = 350 * MI
    world.run(3 * HOUR, every=300)
    assert 350 * MI <= world.report.daemons[0].usual["main"][MEMORY] <= 362 * MI


def test_an_incident_hardly_moves_the_usual_need():
    world, (daemon,) = world_of("1000Mi", used=100)
    settle(world)
    daemon.uses["main"].memory = 900 * MI
    world.run(600)
    assert 100 * MI <= world.report.daemons[0].usual["main"][MEMORY] <= 103 * MI


@pytest.mark.parametrize(
    ("fields", "kept"), [({}, 200), ({"reserve_percent": 0}, 24), ({"allow_limits_below_template": True}, 112)]
)
def test_a_request_that_equals_its_limit_is_not_overcommitted(fields, kept):
    world, (daemon,) = world_of("200Mi/200Mi", **fields)
    settle(world)
    assert request(daemon) == kept


def test_the_reserve_stays_within_max_allowed_without_being_called_a_cap():
    world, (daemon,) = world_of("400Mi", max_allowed={"memory": "100Mi"})
    settle(world)
    assert (request(daemon), daemon.decision.reason) == (100, Reason.RIGHT_SIZED)


def test_a_committed_suggestion_does_not_shrink_again():
    world, (daemon,) = world_of("212Mi")
    daemon.pod = replace(daemon.pod, annotations={AUTHORED_ANNOTATION: json.dumps({"main": {"memory": "400Mi"}})})
    settle(world)
    assert request(daemon) == 212


def test_the_next_pod_is_born_with_the_reserve():
    world, (daemon,) = world_of("400Mi")
    settle(world)
    world.recreate(daemon)
    assert request(daemon) == 212


@pytest.mark.parametrize(("use", "kept"), [(0.97, 600), (0.4, 312), (None, 312)])
def test_a_lone_daemon_keeps_its_template_where_applications_use_their_memory(use, kept):
    world, (daemon,) = world_of("600Mi", use=use)
    world.applications.append(application("1400Mi"))
    settle(world)
    assert request(daemon) == kept
    assert not world.report.node.reserve.falls_short


def test_daemons_together_keep_enough_for_any_one_to_return_and_then_rest():
    world, daemons = world_of("600Mi", "100Mi", "100Mi", use=0.95)
    world.applications.append(application("1000Mi"))
    settle(world)
    assert 600 + 2 * 20 <= sum(map(request, daemons)) <= 600 + 2 * 20 + 60
    reserve, patches = world.report.node.reserve, sum(len(each.acts) for each in daemons)
    assert reserve.kept[MEMORY] >= reserve.largest_return[MEMORY] == 580 * MI
    world.run(DAY, every=600)
    assert sum(len(each.acts) for each in daemons) == patches


def test_the_reserve_is_topped_up_from_free_room_once_applications_show_their_use_and_given_back_after_a_week():
    world, (daemon,) = world_of("600Mi", use=0.95)
    settle(world)
    assert request(daemon) == 312
    world.applications.append(application("1000Mi"))
    world.run(60)
    assert request(daemon) == 600
    world.applications_use = 0.2
    world.run(WEEK - HOUR, every=HOUR)
    assert request(daemon) == 600
    world.run(2 * HOUR, every=20)
    assert request(daemon) == 312


def test_a_node_that_filled_before_its_reserve_could_be_topped_up_says_so():
    world, (daemon,) = world_of("600Mi", use=0.95)
    settle(world)
    world.fill(amounts(memory="0"))
    world.run(60)
    assert (daemon.decision.reason, world.report.node.reserve.falls_short) == (Reason.NO_ROOM, True)


def test_a_daemon_that_is_being_replaced_still_counts():
    world, (large, small) = world_of("600Mi", "400Mi", use=0.95)
    world.applications.append(application("900Mi"))
    settle(world)
    before = request(small)
    world.delete(large)
    world.run(60)
    assert request(small) == before > 212


def test_daemons_that_were_deleted_do_not_stand_in_the_way_of_a_rescue():
    world, (leaky, *deleted) = world_of(*["64Mi/128Mi"] * 3, memory="3Gi", max_limit=amounts(memory="2Gi"))
    settle(world)
    for each in deleted:
        world.climb(each, 600 * MI, 50 * MI)
    world.run(60)
    for each in deleted:
        world.delete(each)
        world.deleted.add(each.pod.workload)
    world.run(10)
    world.climb(leaky, 1500 * MI, 50 * MI)
    assert leaky.kills == 0


def test_no_pod_is_evicted_only_to_gain_a_reserve():
    world = World(node=node(), check=promises.check, static=(CPU, MEMORY))
    rule = policy(reserve_percent=0, allow_limits_below_template=True)
    daemon = world.add(pod(cpu="50m/50m", memory="800Mi/800Mi"), Use(45, 100 * MI), rule)
    world.run(3 * DAY, every=HOUR / 2)
    assert request(daemon) < 200
    uid, daemon.policy = daemon.pod.uid, policy(reserve_percent=DEFAULT, allow_limits_below_template=True)
    world.run(3 * DAY, every=HOUR / 2)
    assert daemon.pod.uid == uid
    assert daemon.plan.birth["main"].requests[MEMORY] > 400 * MI


def test_the_reserve_pays_for_a_rescue_on_a_full_node():
    world, (leaky, *_) = world_of("64Mi/128Mi", "300Mi/600Mi", "300Mi/600Mi", "300Mi/600Mi", use=0.95)
    settle(world)
    world.fill(amounts(memory="0"))
    world.run(60)
    world.climb(leaky, 170 * MI, 30 * MI)
    assert (leaky.kills, request(leaky) < 64) == (0, True)
    assert 170 < limit(leaky) <= unrequested_by_applications(world) - 300 - 2 * 20


def test_rescues_leave_room_for_every_template_limit():
    world, daemons = world_of(*["64Mi/160Mi"] * 4, use=0.95)
    world.applications.append(application(f"{2048 - 798}Mi"))
    settle(world)
    for leaky in daemons[:2]:
        world.climb(leaky, 400 * MI, 30 * MI)
    assert max(map(limit, daemons)) > 160
    assert sum(map(limit, daemons)) <= 798


def rescued(**fields):
    world, (daemon,) = world_of("100Mi/220Mi", use=0.95, **fields)
    daemon.pod = daemon.template = replace(daemon.pod, priority=CRITICAL)
    world.applications.append(application("600Mi"))
    settle(world)
    world.climb(daemon, 400 * MI, 50 * MI)
    assert limit(daemon) > 600
    return world, daemon


def test_a_raised_limit_is_requested_so_that_the_scheduler_cannot_give_it_away():
    world, daemon = rescued()
    world.run(60)
    assert request(daemon) == limit(daemon) > 600
    daemon.uses["main"].memory = 20 * MI
    world.run(HOUR)
    assert request(daemon) == limit(daemon) <= 620
    world.run(2 * WEEK, every=20 * 60 * 3)
    world.run(60)
    assert (request(daemon), limit(daemon)) == (100, 220)


@pytest.mark.parametrize("percent", [0, DEFAULT])
def test_a_raised_limit_comes_down_when_an_application_takes_that_memory_first(percent):
    world, daemon = rescued(reserve_percent=percent)
    daemon.uses["main"].memory = 50 * MI
    world.fill(amounts(memory="0"))
    world.run(20)
    assert (limit(daemon), daemon.acts[-1][1].reason) == (220, Reason.LIMIT_LOWERED)
    world.climb(daemon, 400 * MI, 50 * MI)
    assert (limit(daemon), daemon.record.failed_after_shrink_at) == (220, None)


def test_an_incident_that_is_over_does_not_cost_the_next_one_its_rescue():
    world, (leaky, *others) = world_of("64Mi/128Mi", *["300Mi/600Mi"] * 3, use=0.95)
    settle(world)
    world.fill(amounts(memory="0"))
    for used in (150, 20):
        for other in others:
            other.uses["main"].memory = used * MI
        world.run(60)
    world.climb(leaky, 170 * MI, 30 * MI)
    assert leaky.kills == 0


def test_a_limit_that_cannot_be_lowered_is_not_tried_in_a_loop():
    world, daemon = rescued()
    daemon.uses["main"].memory, before, world.stuck = 50 * MI, len(daemon.acts), True
    world.fill(amounts(memory="0"))
    world.run(20)
    daemon.pod = replace(daemon.pod, resize_in_progress=ResizeCondition("Error"))
    world._reconcile()
    world.sync(daemon)
    world._reconcile()
    assert [act.reason for _, act in daemon.acts[before:]] == [Reason.LIMIT_LOWERED, Reason.LIMIT_CUT_FAILED]


def test_a_daemon_that_lacks_only_reserve_is_not_suspected_of_leaking():
    world, (daemon,) = world_of("600Mi", use=0.95, used=10)
    settle(world)
    world.fill(amounts(memory="0"))
    for used in (12, 15, 18, 22, 27):
        daemon.uses["main"].memory = used * MI
        world.run(10)
    assert daemon.decision.reason == Reason.NO_ROOM


def test_a_raised_limit_that_page_cache_keeps_up_stays_requested():
    world, daemon = rescued()
    world.run(60)
    daemon.uses["main"].memory = Memory(usage=(limit(daemon) - 10) * MI, anonymous=20 * MI, inactive_file=800 * MI)
    world.run(2 * WEEK, every=HOUR)
    world.run(60)
    assert request(daemon) == limit(daemon) > 600


def test_a_rescue_leaves_room_for_a_whole_pod_to_return():
    world, (leaky,) = world_of("64Mi/128Mi", use=0.95)
    three = pod(*(container(name, "10m", "200Mi/400Mi") for name in ("main", "second", "third")), name="sidecars")
    world.add(three, Use(5, 20 * MI), policy(reserve_percent=DEFAULT))
    world.applications.append(application(f"{2048 - 664}Mi"))
    settle(world)
    world.climb(leaky, 200 * MI, 30 * MI)
    assert limit(leaky) == 128


def test_no_daemon_shrinks_on_the_strength_of_anothers_growth_that_is_refused():
    world, (refused, other) = world_of("300Mi", "600Mi", use=0.95)
    world.applications.append(application("900Mi"))
    settle(world)
    patch, lowest = world._patch, []

    def refusing_one(daemon, resize):
        world.api_error = ApiError(403, "exceeded quota") if daemon is refused else None
        patch(daemon, resize)
        lowest.append(request(other))

    world._patch, refused.uses["main"].memory = refusing_one, 130 * MI
    world.run(2 * HOUR)
    assert lowest == sorted(lowest) != []


def test_a_surge_lends_the_reserve_nothing():
    world, (large, small) = world_of("600Mi", "300Mi", use=0.95)
    world.applications.append(application("800Mi"))
    settle(world)
    before = request(large)
    world.surge(small, starts=True)
    world.run(600)
    assert request(large) >= before > 312


def test_a_neighbours_rollout_lowers_no_raised_limit():
    world, (leaky,) = world_of("64Mi/128Mi", use=0.95)
    fixed = [world.add(pod(cpu="50m/50m", memory="400Mi/400Mi", name=name), Use(5, 20 * MI), None) for name in "ab"]
    settle(world)
    world.fill(amounts(memory="0"))
    world.climb(leaky, 200 * MI, 30 * MI)
    raised = limit(leaky)
    fixed[0].pod = replace(fixed[0].pod, terminating=True)
    world.check = lambda *_: None
    world.run(20)
    assert limit(leaky) == raised > 200


def test_a_pod_that_waits_for_its_victims_lowers_no_raised_limit():
    world, daemon = rescued(reserve_percent=0)
    raised, world.placed = limit(daemon), [application("1200Mi", name="preemptor")]
    world.run(20)
    assert limit(daemon) == raised


def test_a_limit_is_not_lowered_to_below_what_a_climb_has_reached_since_the_last_sample():
    world, daemon = rescued()
    world.fill(amounts(memory="0"))
    world._reconcile()
    assert daemon.acts[-1][1].reason == Reason.LIMIT_LOWERED
    assert limit(daemon) >= 400 * 1.2


def awaiting(world, mebibytes):
    world.fill(amounts(memory="10Mi"))
    world.run(600)
    requests = amounts(memory=f"{mebibytes}Mi")
    world.awaited = Awaited(namespace="ns", daemon_set="missing", pod_uid="missing", requests=requests)
    world.run(30)
    return free_room(world.node, world.pods)[MEMORY] // MI


def test_daemons_make_way_for_a_missing_one_from_their_reserve_and_only_once():
    world, daemons = world_of("400Mi", "400Mi")
    settle(world)
    assert awaiting(world, 300) == 300
    assert "making way for ns/missing" in daemons[0].acts[-1][1].message
    world.run(HOUR, every=300)
    assert free_room(world.node, world.pods)[MEMORY] == 300 * MI
    world.fill(amounts(memory="250Mi"))
    world.run(HOUR, every=300)
    assert free_room(world.node, world.pods)[MEMORY] <= 250 * MI


@pytest.mark.parametrize(
    ("templates", "use", "mebibytes"),
    [
        pytest.param(("400Mi", "400Mi"), None, 400, id="it would take what they need"),
        pytest.param(("400Mi", "400Mi"), 0.95, 100, id="one of them could no longer return"),
        pytest.param(("400Mi", "400Mi/400Mi"), None, 300, id="a floor holds one of them"),
    ],
)
def test_nobody_makes_way_unless_that_is_enough_and_safe(templates, use, mebibytes):
    world, _ = world_of(*templates, use=use)
    world.applications.append(application("500Mi"))
    settle(world)
    assert awaiting(world, mebibytes) <= 10


def squeezed():
    """A limit was raised into the other daemons' reserve, and they come to use that, a little at a time."""
    world, (raised, *others) = world_of("200Mi/200Mi", *["300Mi/600Mi"] * 3, use=0.95)
    settle(world)
    world.fill(amounts(memory="0"))
    world.run(4, every=0.2)
    world.climb(raised, 130 * MI, 50 * MI)
    before, first = len(raised.acts), limit(raised)
    return world, raised, others, before, first


def test_a_limit_follows_falling_room_in_a_few_steps_and_is_never_above_it():
    world, raised, others, before, first = squeezed()
    rooms = []
    world.check = lambda view, daemons, result: rooms.append(result.turns[0].situation.room.may_stay_at["main"])
    for used in range(20, 200, 5):
        for other in others:
            other.uses["main"].memory = used * MI
        world.run(1, every=1)
        assert limit(raised) * MI <= max(rooms[-1], 200 * MI)
    steps = [act.reason for _, act in raised.acts[before:]]
    assert (first, limit(raised)) == (338, 200)
    assert set(steps) == {Reason.LIMIT_LOWERED} and len(steps) <= 3


def test_a_limit_that_has_all_the_room_does_not_follow_a_neighbours_wobble():
    world, raised, others, before, first = squeezed()
    for turn in range(1, 7):
        for other in others:
            other.uses["main"].memory = (20 + turn % 2 * 3) * MI
        world.run(1, every=1)
    assert (limit(raised), raised.acts[before:]) == (first, [])


def test_what_a_lowered_limit_left_is_there_before_a_kill():
    world, raised, others, _, _ = squeezed()
    for other in others:
        other.uses["main"].memory = 50 * MI
    world.run(2, every=1)
    lowered = limit(raised)
    assert raised.acts[-1][1].reason == Reason.LIMIT_LOWERED
    world.climb(raised, (lowered + 20) * MI, 50 * MI)
    assert raised.kills == 0
