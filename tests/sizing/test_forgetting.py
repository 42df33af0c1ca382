"""`daemonfit forget` on the model node, with the default warm-up and cooldown."""

import pytest
from msgspec.structs import replace

from agent.model.control import Forget, Orders
from agent.model.node import POOL_LABELS
from agent.model.pod import ResizeCondition
from agent.model.policy import Autoscaler, FleetStatus, ShrinkStop, UpdateMode
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.model.rule import SizeRule
from agent.sizing.forgetting import forget, without_lessons
from tests.sizing.builders import node, pod, policy
from tests.sizing.model_node import Use
from tests.sizing.test_orders import NAMED, pause, pin
from tests.sizing.test_situations import evictions, limit, request, running
from tests.sizing.world import SETTINGS, World

TEMPLATE = pod(cpu="100m", memory="200Mi/300Mi")
with_and_without_reserve = pytest.mark.parametrize("reserve", [0, 50])


def after_a_bad_time(subject=TEMPLATE, to=600, per_second=20, **fields):
    """Use has been high for so long that it counts as need. Returns the sizes from before that, too."""
    world, daemon = running(subject, Use(10, 50 * MI), policy(**fields))
    world.run(6 * HOUR, every=600)
    before = daemon.main
    daemon.uses["main"].cpu = 400
    world.climb(daemon, to * MI, per_second * MI)
    world.run(2 * HOUR, every=600)
    daemon.uses["main"].memory, daemon.uses["main"].cpu = 50 * MI, 10
    world.run(60)
    assert limit(daemon) > to
    daemon.acts.clear()
    return world, daemon, before


def order(world, since=None, **fields):
    start, name = world.now - since if since else 0, f"forget-{world.now}"
    given = Forget(**NAMED, start=start, since=world.now, until=world.now + 31 * DAY, id=name, **fields)
    world.orders = replace(world.orders, forgets=(*world.orders.forgets, given))
    return given


@pytest.mark.parametrize(("to", "per_second"), [(600, 20), (320, 5000)], ids=["rescued", "killed"])
@with_and_without_reserve
def test_a_pod_returns_in_one_resize_to_what_the_rest_calls_for_and_stays(to, per_second, reserve):
    world, daemon, before = after_a_bad_time(to=to, per_second=per_second, reserve_percent=reserve)
    kills, given = daemon.kills, order(world, 2.1 * HOUR)
    assert (kills > 0) == (per_second > 20)
    world.run(20)
    entry = daemon.record.report
    assert (request(daemon), limit(daemon)) == (pytest.approx(before.requests[MEMORY] / MI, abs=4), 300)
    assert daemon.main.requests[CPU] == pytest.approx(before.requests[CPU], abs=3)
    assert (entry.kills, entry.rescues, entry.incident, entry.burst) == (0, 0, {}, {})
    assert entry.need["main"][MEMORY] < 64 * MI and entry.birth == daemon.pod.spec_sizes
    assert world.report.orders == (given.id,)
    world.run(5 * HOUR, every=600)
    assert (len(daemon.acts), daemon.kills) == (1, kills)


@pytest.mark.parametrize("subject", [TEMPLATE, pod(cpu="100m/100m", memory="300Mi/300Mi")], ids=["", "Guaranteed"])
@with_and_without_reserve
def test_without_any_history_it_returns_to_the_template_and_warms_up_again(subject, reserve):
    world, daemon, _ = after_a_bad_time(subject, reserve_percent=reserve)
    order(world)
    world.run(20)
    assert (daemon.pod.spec_sizes, daemon.record.report.need) == (subject.spec_sizes, {})
    world.run(HOUR / 2, every=300)
    assert len(daemon.acts) == 1
    world.run(2 * HOUR, every=600)
    assert daemon.record.report.need["main"][MEMORY] < 64 * MI


def test_a_pod_that_was_shrunk_grows_to_its_template_within_its_policy():
    world, daemon = running(TEMPLATE, Use(10, 50 * MI), policy(max_allowed={"memory": "150Mi"}))
    world.run(3 * HOUR, every=600)
    order(world)
    world.run(20)
    assert (request(daemon), daemon.main.requests[CPU], daemon.acts[-1][1].reason) == (150, 100, Reason.GROW)


@pytest.mark.parametrize("since", [None, 2.1 * HOUR])
def test_what_is_in_use_now_stays_covered(since):
    world, daemon, _ = after_a_bad_time()
    daemon.uses["main"].memory = 500 * MI  # No sample has shown this yet.
    order(world, since)
    for _ in range(12):
        world.run(10)
        assert (request(daemon) > 500, limit(daemon) > 550, daemon.kills, evictions(daemon)) == (True, True, 0, 0)


def test_a_cut_that_the_kubelet_refused_is_tried_again_before_the_cooldown_is_over():
    world, daemon, _ = after_a_bad_time()
    order(world)
    world.stuck = True
    world.run(10)
    world.now += 20
    daemon.pod, world.stuck = replace(daemon.pod, resize_in_progress=ResizeCondition("Error")), False
    world._reconcile()
    world.run(SETTINGS.cooldown / 2)
    assert [act.reason for _, act in daemon.acts] == [Reason.SHRINK, Reason.LIMIT_CUT_FAILED, Reason.SHRINK]
    assert daemon.pod.sizes_in_force == TEMPLATE.spec_sizes


def test_it_is_applied_once_also_across_a_restart():
    world, daemon, _ = after_a_bad_time()
    order(world)
    world.run(20)
    world.climb(daemon, 400 * MI, 20 * MI)
    world.run(30)
    daemon.uses["main"].memory = 50 * MI
    world.restart_agent()
    world.run(600)
    assert request(daemon) > 400


def test_an_agent_that_hears_of_it_late_keeps_what_it_has_seen_since():
    world, daemon, _ = after_a_bad_time()
    given, world.orders = order(world), Orders()
    world.run(2 * HOUR, every=600)
    daemon.uses["main"].memory = 120 * MI
    world.run(2 * HOUR, every=600)
    daemon.uses["main"].memory, world.orders = 50 * MI, Orders(forgets=(given,))
    world.run(20)
    assert (120 < request(daemon) < 160, limit(daemon)) == (True, 300)


@pytest.mark.parametrize("fields", [{}, {"node": "another"}], ids=["from before its time", "for another node"])
def test_an_order_that_is_about_none_of_its_readings_changes_nothing(fields):
    world, daemon, _ = after_a_bad_time()
    given = order(world, **fields)
    world.orders = Orders(forgets=(given if fields else replace(given, since=world.now - DAY),))
    world.run(60)
    assert (daemon.acts, request(daemon) > 600) == ([], True)


@pytest.mark.parametrize(
    "hold", [lambda world: pause(world, 600), lambda world: pin(world, memory="700Mi", seconds=600)]
)
def test_a_pause_or_a_pin_holds_the_size_and_the_history_goes_all_the_same(hold):
    world, daemon, _ = after_a_bad_time()
    hold(world)
    held, given = daemon.main, order(world, 2.1 * HOUR)
    world.run(300)
    assert (daemon.main, given.id in world.report.orders) == (held, True)
    assert daemon.record.report.need["main"][MEMORY] < 64 * MI
    world.run(600)
    assert (request(daemon) < 64, limit(daemon)) == (True, 300)


def test_a_rule_from_before_the_order_counts_for_nothing_without_a_coordinator():
    world, daemon, _ = after_a_bad_time()
    learned = FleetStatus(rules={"main": {MEMORY: SizeRule(base=280 * MI)}})
    daemon.policy, given = replace(daemon.policy, fleet=learned), order(world)
    world.run(20)
    assert request(daemon) == 200
    daemon.policy = replace(daemon.policy, fleet=replace(learned, forgotten=(given.id,)))
    world.run(20)
    assert request(daemon) == 280


def test_a_stop_on_shrinking_keeps_only_the_template():
    world, daemon, _ = after_a_bad_time()
    daemon.policy = replace(daemon.policy, fleet=FleetStatus(shrink_stop=ShrinkStop(message="", stopped_at=0)))
    order(world, 2.1 * HOUR)
    world.run(600)
    assert daemon.pod.spec_sizes == TEMPLATE.spec_sizes


@pytest.mark.parametrize("mode", [UpdateMode.INITIAL, UpdateMode.RECREATE])
def test_a_pod_that_may_not_be_resized_is_left_running_and_its_successor_has_the_size(mode):
    world, daemon, _ = after_a_bad_time()
    daemon.policy = replace(daemon.policy, mode=mode)
    order(world)
    world.run(600)
    assert daemon.acts == []
    world.recreate(daemon)
    assert daemon.pod.spec_sizes == TEMPLATE.spec_sizes


def test_the_entry_of_a_pod_that_has_gone_sizes_no_successor():
    world, daemon, _ = after_a_bad_time()
    forget(daemon.record, None, [order(world)], world.now, SETTINGS)
    entry = daemon.record.report
    assert (entry.birth, entry.need, entry.recommended, entry.once_sized) == ({}, {}, {}, True)


def test_it_is_acknowledged_only_with_a_new_reading():
    world, daemon, _ = after_a_bad_time()
    forget(daemon.record, daemon.pod, [given := order(world, 2.1 * HOUR)], world.now, SETTINGS)
    world._settle()
    assert (world.report.orders, daemon.acts) == ((), [])
    world.run(10)
    assert world.report.orders == (given.id,)


@pytest.mark.parametrize(("since", "remembered"), [(HOUR, True), (9 * HOUR, False)])
def test_an_incident_goes_only_if_it_is_in_the_stretch(since, remembered):
    world, daemon = running(pod(cpu="10m", memory="32Mi"), Use(9, 20 * MI), policy())
    for memory, seconds in ((20, 3 * HOUR), (800, 600), (20, 6 * HOUR)):
        daemon.uses["main"].memory = memory * MI
        world.run(seconds, every=600)
    assert daemon.record.report.incident
    order(world, since)
    world.run(20)
    assert (bool(daemon.record.report.incident), request(daemon) < 40) == (remembered, True)


def test_an_order_for_one_node_takes_no_lesson_from_the_fleet():
    learned = policy(fleet=FleetStatus(rules={"main": {MEMORY: SizeRule(base=280 * MI)}}, tail={"main": 200}))
    assert without_lessons(learned, [order(World(node=node()), 600, node="another")]) == learned


@with_and_without_reserve
@pytest.mark.parametrize("fields", [{}, {"since": 600}, {"node": "another"}], ids=str)
def test_a_node_group_keeps_its_size_until_that_is_learned_anew(fields, reserve):
    world, size = World(node=node(labels={POOL_LABELS[0]: "pool"})), {"main": {MEMORY: 900 * MI}}
    learned = FleetStatus(autoscaler=Autoscaler.CLUSTER_AUTOSCALER, groups={"pool": size}, reference=size)
    daemon = world.add(pod(cpu="10m", memory="128Mi"), Use(9, 800 * MI), policy(fleet=learned, reserve_percent=reserve))
    world.run(3 * HOUR, every=600)
    order(world, **fields)
    world.run(60)
    assert request(daemon) == 900


def after(*stretches, reserve):
    """Each stretch is of MiB and seconds."""
    world, daemon = running(pod(cpu="10m", memory="32Mi"), Use(9, 20 * MI), policy(reserve_percent=reserve))
    for memory, seconds in stretches:
        daemon.uses["main"].memory = memory * MI
        world.run(seconds, every=min(seconds, 1200))
    return world, daemon


@with_and_without_reserve
@pytest.mark.parametrize(("since", "remembered"), [(600, True), (81 * 60, True), (1.5 * HOUR, False)])
def test_a_burst_that_is_still_being_judged_does_not_become_need(since, remembered, reserve):
    world, daemon = after((20, 4 * HOUR), (800, 240), (20, 80 * 60), reserve=reserve)
    order(world, since)
    world.run(20)
    assert daemon.record.report.need["main"][MEMORY] < 32 * MI
    world.restart_agent()
    world.run(3 * HOUR, every=600)
    assert (bool(daemon.record.report.incident), request(daemon) <= 32) == (remembered, True)


@with_and_without_reserve
def test_use_that_no_longer_counted_does_not_count_again(reserve):
    world, daemon = after((20, 2 * HOUR), (100, HOUR), (20, 24 * HOUR), reserve=reserve)
    daemon.uses["main"].cpu = 400
    world.run(2 * HOUR, every=600)
    daemon.uses["main"].cpu = 9
    world.run(3 * HOUR, every=600)
    before = daemon.record.report.need["main"]
    order(world, 3.5 * HOUR)
    for _ in range(3):
        world.run(600, every=600)
        assert [r for r, need in daemon.record.report.need["main"].items() if need > before[r] * 1.1] == []


@with_and_without_reserve
@pytest.mark.parametrize("later_kills", [1, 12])
def test_a_kill_from_before_the_stretch_still_holds_the_limit(later_kills, reserve):
    world, daemon = running(TEMPLATE, Use(10, 50 * MI), policy(reserve_percent=reserve, max_limit={"memory": "600Mi"}))

    def spike(to):
        world.climb(daemon, to * MI, 50000 * MI)
        daemon.uses["main"].memory = 50 * MI
        world.run(60)

    world.run(3 * HOUR, every=600)
    spike(320)
    world.run(5 * HOUR, every=1200)
    raised, start = limit(daemon), world.now
    for _ in range(later_kills):
        spike(int(limit(daemon)) + 20)
    world.run(600, every=60)
    assert (daemon.kills, limit(daemon) > raised) == (1 + later_kills, True)
    world.restart_agent()
    order(world, world.now - start + 60)
    world.run(1200, every=120)
    assert (limit(daemon), daemon.record.report.kills) == (pytest.approx(raised, abs=1), 1)
    spike(320)
    assert daemon.kills == 1 + later_kills
    world.run(600, every=60)
    order(world)
    world.run(60)
    assert (limit(daemon), daemon.record.report.kills) == (300, 0)
