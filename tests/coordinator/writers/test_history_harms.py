"""Harms and timelines in the stored days, with replicas that come and go."""

import pytest

from agent.fleet.history import timeline
from agent.fleet.history.day import MOST_MOMENTS, Day
from agent.fleet.history.harms import MOST_OF_A_POD
from agent.fleet.missing import Cause, Stranded
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.model.harm import Harm
from agent.model.pod import Workload
from agent.model.wire import format_time
from tests.coordinator.writers import test_history_writer
from tests.fleet.history.months import DAY, Machine, daemon_set, entry, machines
from tests.kube.objects import encoded

NOON, world = test_history_writer.NOON, test_history_writer.world
LOGS = Workload("logging", "logs")


def crashed(name, count, at=NOON, kind="Crash", created_at=1, **flags):
    harms = [{"kind": kind, "firstAt": format_time(at), "lastAt": format_time(at), "count": count, **flags}]
    return Machine(name, entry(64, harms=harms, watchedAt=format_time(1)), created_at=created_at)


def counted(world, number=None, kind=Harm.CRASH):
    return sum(each.harms.get(kind, 0) for each in world.day(number).harms)


async def test_each_harm_counts_once_through_an_outage_a_departure_and_a_change_of_leader(world):
    world.put(crashed("a", 2), crashed("b", 10))
    first = world.start()
    await world.run(30)
    world.remove("b")
    await world.run(30)
    assert counted(world) == 12
    world.stop(first)
    world.put(crashed("a", 3), crashed("c", 1))
    await world.run(600, stride=600)
    second, third = world.start(), world.start(leads=False)
    await world.run(30)
    assert counted(world) == 14, "those of the outage count"
    world.stop(second)
    await world.run(1)
    world.put(crashed("c", 5), crashed("a", 4))
    world.remove("c")
    world.leaders = [third]
    await world.run(30)
    assert counted(world) == 19
    assert sum(each.hurt_pods for each in world.day().harms) == 3


async def test_two_replicas_that_both_think_they_lead_count_a_harm_once(world):
    world.put(crashed("a", 1))
    world.start(), world.start()
    await world.run(45)
    world.put(crashed("a", 2))
    await world.run(90)
    assert counted(world) == 2


async def test_a_harm_that_is_reported_after_midnight_counts_on_one_day(world):
    world.now = 20001 * DAY - 60
    world.put(crashed("a", 7), *machines([64]))
    world.start()
    await world.run(70)
    world.put(crashed("node-0", 1, at=20001 * DAY - 5))
    await world.run(30)
    assert (counted(world, 20000), counted(world, 20001)) == (7, 1)


async def test_a_node_that_returns_or_lies_adds_little(world):
    world.put(crashed("a", 2), crashed("liar", 10**6, kind="OOMKill"))
    world.start()
    await world.run(5)
    world.remove("a")
    again = crashed("a", 2, created_at=world.now)
    again.node["metadata"]["uid"] = "another"
    world.put(again, crashed("liar", 1, kind="Missing"))
    await world.run(5)
    world.put(crashed("liar", 10**6, kind="OOMKill"))
    await world.run(30)
    assert [each.harms for each in world.day().harms] == [{Harm.CRASH: 2, Harm.OOM_KILL: MOST_OF_A_POD[Harm.OOM_KILL]}]


async def test_sized_pods_have_their_own_time_and_agents_that_count_nothing_have_none(world):
    watched = {"watchedAt": format_time(1)}
    world.put(*machines([64], "shrunk", applied=64, sized=True, **watched), *machines([64, 64], "plain", **watched))
    world.put(*machines([64], "older"), *machines([64], "restored", sized=True, **watched))
    replica = world.start()
    await world.run(101)
    await replica.finish()
    assert {(each.sized, each.shrunk): each.seconds for each in world.day().harms} == {
        (False, False): 300,
        (True, True): 100,
    }


async def test_a_node_that_lacks_a_daemon_counts_once_and_a_moments_lack_does_not(world):
    def lacking(node, cause=Cause.NO_ROOM):
        return Stranded(workload=LOGS, cause=cause, lacks=("memory",), nodes=(node,))

    world.put(*machines([64]))
    first = world.start()
    await world.run(5)
    world.stranded = [lacking("a"), lacking("brief"), lacking("surging", Cause.STALLED_SURGE)]
    await world.run(10)
    del world.stranded[1]
    await world.run(40)
    world.stop(first), world.start()
    await world.run(400, stride=10)
    assert counted(world, kind=Harm.MISSING) == 1


async def test_a_missing_pod_is_blamed_as_the_commands_blame_it(world):
    world.put(*machines([64, 64], applied=64, sized=True, onceSized=True))
    world.stranded = [
        Stranded(workload=LOGS, cause=Cause.NO_ROOM, lacks=(lack,), nodes=(f"node-{number}",))
        for number, lack in enumerate(["memory", "pods"])
    ]
    world.start()
    await world.run(60)
    missing = [each for each in world.day().harms if each.harms]
    assert [(each.suspect, each.harms) for each in missing] == [(False, {Harm.MISSING: 1}), (True, {Harm.MISSING: 1})]
    assert all(each.last[Harm.MISSING] >= NOON for each in missing)


async def test_a_bystanders_harm_is_stored_with_its_times_and_its_suspects(world):
    def evicted(*times):
        at = [{"firstAt": format_time(each), "lastAt": format_time(each)} for each in times]
        victim = entry(64, name="proxy", harms=[{"kind": "KubeletEviction", "suspect": True} | each for each in at])
        return Machine("a", victim, entry(64, applied=64, sized=True))

    world.fleet.daemon_sets["logging/proxy"] = parse_daemon_set(encoded(daemon_set(name="proxy")))
    world.put(evicted(NOON - 900))
    first = world.start()
    await world.run(30)
    world.stop(first), world.put(evicted(NOON - 900, NOON)), world.start()
    await world.run(30)
    [series] = (each for each in world.day().harms if each.harms)
    assert (series.daemon_set, series.suspects) == ("proxy", {LOGS})
    assert [*series.first.values(), *series.last.values()] == [NOON - 900, NOON]


async def test_an_incident_on_one_node_shows_long_before_a_large_fleets_round_comes_to_it(world):
    world.put(*machines([100] * 1000))
    world.start()
    await world.run(105)
    began = world.now % DAY
    world.put(Machine("node-0", entry(900, applied=1000)))
    await world.run(20)
    world.put(Machine("node-0", entry(100)))
    await world.run(40)
    before, during, after = world.day().timelines[0].moments
    assert (before.pods, before.memory.need, before.memory.request) == (1000, 100_000, 500_000)
    assert (during.highest_memory.need, during.highest_memory.request, during.memory.need) == (900, 1000, 100_800)
    assert (during.second - began, after.second - began) == (pytest.approx(5, abs=6), pytest.approx(25, abs=6))


async def test_an_outage_is_a_gap_in_the_timeline(world):
    world.put(*machines([100, 100]))
    first = world.start()
    await world.run(30)
    world.stop(first), world.remove("node-1")
    await world.run(3600, stride=3600)
    world.start()
    await world.run(30)
    assert [each.pods for each in world.day().timelines[0].moments] == [2, 0, 1]


def test_a_restless_day_keeps_three_minutes_of_incident_within_the_bounds():
    def levels(mebibytes):
        return b"".join(each.to_bytes(4, "little") for each in [0] * 6 + [mebibytes] * 6)

    timelines = timeline.Timelines()
    timelines.begin(Day(number=0), 0)
    for second in range(0, DAY, 60):
        others = {Workload("n", str(n)): levels(100 + second % 660 // 60 * 4) for n in range(40 * (second < 9000))}
        need = 900 if 3600 <= second < 3780 else 100 + second % 420 // 60 * 4
        timelines.put("node", others | {LOGS: levels(need)})
        list(timelines.mark(second))
    every = timelines.so_far()
    assert len(every) == 41 and sum(len(each.moments) for each in every) <= MOST_MOMENTS
    moments = every[0].moments
    [peak] = (place for place, each in enumerate(moments) if each.memory.need == 900)
    assert (moments[peak].second, moments[peak + 1].second) == (3600, 3780)
