"""Replicas on one stand-in API server, in virtual time."""

import base64
import gzip
import json

import pytest
from hypothesis import given

from agent.coordinator.leader import WriterContext
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers import config_maps
from agent.coordinator.writers.config_maps import HistoryWriter
from agent.fleet.history import recorder
from agent.fleet.history.day import Day, day_of, joined
from agent.fleet.state import Fleet
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import DAY_KEY, history_name, parse_day
from agent.kube.errors import ApiError
from tests.coordinator.fake_api import FakeApi
from tests.fleet.history.months import CONFIG_MAPS, DAY, Machine, daemon_set, day_data, entry, machines, recorded
from tests.kube.objects import encoded
from tests.model.fuzzing import EDITS, STRIDES, VALUES, damaged, outcome, seeded

NOON = 20000.5 * DAY


class World:
    def __init__(self):
        self.now, self.api, self.replicas, self.leaders = NOON, FakeApi(), [], []
        self.fleet = Fleet(nodes={}, reports={}, daemon_sets={"logging/logs": parse_daemon_set(encoded(daemon_set()))})
        self.telemetry, self.stranded = Telemetry(print), []
        for day in range(31):
            self.api.set(self.path(day), {})

    def path(self, day=None):
        return f"{CONFIG_MAPS}/{history_name(day_of(self.now) if day is None else day)}"

    def start(self, leads=True):
        context = WriterContext(self.api, self.telemetry, lambda: replica in self.leaders)
        replica = HistoryWriter(context, "daemonfit", self.fleet, (), lambda: self.now, lambda _: self.stranded)
        self.replicas.append(replica)
        self.leaders += [replica] * leads
        return replica

    def stop(self, replica):
        self.replicas.remove(replica)

    def put(self, *added):
        for node, report in (each.parsed() for each in added):
            old, self.fleet.nodes[node.name] = self.fleet.reports.get(node.name), node
            self.fleet.reports[node.name] = report
            for replica in self.replicas:
                replica.report_changed(old, report)

    def remove(self, name, order=("node", "report")):
        for kind in order:
            old = getattr(self.fleet, f"{kind}s").pop(name)
            for replica in self.replicas:
                getattr(replica, f"{kind}_changed")(old, None)

    async def run(self, seconds, stride=1):
        for _ in range(seconds // stride):
            self.now += stride
            for replica in self.replicas:
                await replica.turn(self.now)

    def day(self, number=None):
        return parse_day(encoded(self.api.objects[self.path(number)]))

    def needs(self, number=None):
        return joined(each.peaks.get("memory", {}) for each in self.day(number).series)

    def kills(self, number=None):
        return sum(each.kills for each in self.day(number).series)


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(config_maps, "PAUSE_SECONDS", 0)
    return World()


@pytest.mark.parametrize("order", [("node", "report"), ("report", "node")])
async def test_a_node_that_was_drained_and_never_visited_is_stored_once_within_a_minute(world, order):
    world.put(*machines([64, 64]))
    world.start()
    await world.run(45)
    world.put(Machine("busy", entry(704, reason="NotRunning"), created_at=world.now))
    world.remove("busy", order)
    await world.run(30)
    assert world.needs() == {64: 2, 704: 1}


async def test_a_restart_keeps_peaks_and_nodes_that_went_meanwhile_and_counts_none_twice(world):
    world.put(*machines([64, 128, 704]))
    first = world.start()
    await world.run(30)
    world.stop(first)
    world.remove("node-2")
    world.put(*machines([64, 64]), *machines([256], "later", created_at=world.now))
    await world.run(600, stride=600)
    world.start()
    await world.run(30)
    assert world.needs() == {64: 1, 128: 1, 256: 1, 704: 1}
    assert world.day().seconds < 60, "the outage was not watched"


@pytest.mark.parametrize("past_midnight", [False, True])
async def test_a_new_leader_adds_exactly_what_the_old_one_had_not_saved(world, past_midnight):
    world.now = 20001 * DAY - 70 if past_midnight else NOON
    world.put(*machines([64, 64]))
    leader, standby = world.start(), world.start(leads=False)
    await world.run(5)
    world.put(Machine("node-0", entry(64, kills=2)))
    await world.run(55)
    assert world.kills() == 2
    world.stop(leader)
    await world.run(1)
    world.put(Machine("node-0", entry(64, kills=3)), Machine("node-1", entry(704)))
    world.remove("node-1")
    await world.run(15)
    world.leaders = [standby]
    await world.run(30)
    assert (world.kills() + (world.kills(20000) if past_midnight else 0), world.needs()) == (3, {64: 1, 704: 1})


async def test_two_replicas_that_both_think_they_lead_count_a_kill_once(world):
    world.put(*machines([64]))
    world.start(), world.start()
    await world.run(5)
    world.put(Machine("node-0", entry(64, kills=1)))
    await world.run(90)
    assert (world.kills(), world.needs()) == (1, {64: 1})


async def test_a_replica_that_is_stopped_saves_a_node_that_has_just_gone(world):
    world.put(*machines([64, 704]))
    replica = world.start()
    await world.run(1)
    world.put(*machines([64, 768]))
    world.remove("node-1")
    await replica.finish()
    assert world.needs() == {64: 1, 768: 1}


async def test_a_write_that_fails_loses_nothing(world):
    world.put(*machines([64, 704]))
    world.start()
    world.api.failures[world.path()] = ApiError(500, "etcd is away")
    await world.run(1)
    world.remove("node-1")
    await world.run(30)
    assert world.telemetry.registry.get_sample_value("daemonfit_coordinator_errors_total", {"step": "history"})
    world.api.failures.clear()
    await world.run(120, stride=120)
    await world.run(30)
    assert world.needs() == {64: 1, 704: 1}


async def test_a_day_takes_the_place_of_the_one_31_days_before_and_a_quiet_fleet_is_seldom_written(world):
    world.now = 20001 * DAY - 300
    world.api.set(world.path(20001), {"binaryData": day_data(Day(number=20001 - 31, seconds=DAY))})
    world.put(*machines([704]))
    world.start()
    await world.run(200, stride=10)
    world.put(*machines([64]))
    await world.run(1300, stride=10)
    assert (world.needs(20000), world.needs(20001), world.day().number) == ({704: 1}, {64: 1}, 20001)
    assert 800 < world.day().seconds <= 1200 and len(world.api.writes) <= 7


async def test_a_node_cannot_invent_daemons_or_containers_or_count_without_end(world):
    world.put(Machine("liar", entry(64)))
    world.start()
    await world.run(1)
    invented = entry(2**30, containers=("main", "invented"), kills=10**15)
    world.put(Machine("liar", invented, entry(64, name="invented", kills=5)))
    await world.run(30)
    assert {(each.daemon_set, each.container) for each in world.day().series} == {
        ("", ""),
        ("logs", ""),
        ("logs", "main"),
    }
    assert (world.needs(), world.kills()) == ({16384: 1}, recorder.MOST_EVENTS)


async def test_a_missing_or_spoilt_place_is_told_and_gets_in_nobodys_way(world, caplog):
    world.put(*machines([64]))
    world.start()
    del world.api.objects[world.path()]
    await world.run(3)
    assert caplog.text.count("no history is kept") == 1
    world.api.set(world.path(), {"binaryData": {DAY_KEY: "AAAA"}})
    await world.run(config_maps.GAP_SECONDS + 30)
    assert world.needs() == {64: 1} and "ignoring a day" in caplog.text


def test_a_days_size_does_not_follow_the_number_of_nodes_or_kinds(monkeypatch):
    def stored(nodes):
        return len(day_data(recorded(1, machines(100 + n % 100 for n in range(nodes))))[DAY_KEY])

    assert stored(1000) < 1.1 * stored(100)
    monkeypatch.setattr(recorder, "DETAILED_SERIES", 30)
    day = recorded(1, [Machine(f"node-{n}", entry(64), kind=f"type-{n}") for n in range(100)])
    assert len(day.series) <= 36 and joined(each.peaks.get("memory", {}) for each in day.series) == {64: 100}


@seeded(30)
@given(VALUES, STRIDES, EDITS)
def test_a_damaged_day_is_read_or_refused(value, stride, edits):
    day = recorded(1, machines([64]))
    assert parse_day(encoded({"binaryData": day_data(day)})) == day
    document = json.loads(gzip.decompress(base64.b64decode(day_data(day)[DAY_KEY])))
    for text in damaged(document, value, stride, edits):
        raw = encoded({"binaryData": {DAY_KEY: base64.b64encode(gzip.compress(text)).decode()}})
        assert isinstance(outcome(parse_day, raw), Day | ValueError)
