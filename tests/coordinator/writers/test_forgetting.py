"""What `daemonfit forget` takes from the policy's status and from the stored days, in virtual time."""

import pytest
from msgspec.structs import replace

from agent.coordinator.leader import WriterContext
from agent.coordinator.writers import config_maps
from agent.coordinator.writers.forgotten_days import ForgottenDayWriter
from agent.fleet.history.day import day_of
from agent.model.control import Forget, Orders
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.quantity import DAY, HOUR
from tests.coordinator.writers import test_history_writer, test_status_writers
from tests.fleet.builders import LOGS, memory
from tests.fleet.history.months import Machine, entry, machines


def order(world, namespace="logging", since=None, **fields):
    start = world.now - since if since else 0
    given = Forget(namespace=namespace, daemon_set="logs", start=start, since=world.now, id="f", **fields)
    world.fleet.control["control"] = Orders(forgets=(given,))


def acknowledge(world):
    for name, report in world.fleet.reports.items():
        world.fleet.reports[name] = replace(report, spec=replace(report.spec, orders=("f",)))


@pytest.fixture
def history(monkeypatch):
    monkeypatch.setattr(config_maps, "PAUSE_SECONDS", 0)
    world = test_history_writer.World()
    world.fleet = replace(world.fleet, control={})
    return world


async def rewrite_past_days(world):
    writer = ForgottenDayWriter(WriterContext(world.api, world.telemetry, lambda: True), "daemonfit", world.fleet)
    for _ in range(20):
        await writer.turn(world.now)
    assert await writer.wanted(world.now) == {}


async def test_today_loses_the_stretch_once_and_no_stale_report_brings_it_back(history):
    history.put(*machines([704, 704]))
    first = history.start()
    await history.run(45)
    history.put(*machines([704], kills=2))
    order(history, since=HOUR)
    await history.run(45)
    assert (history.needs(), history.kills()) == ({}, 0)

    history.put(*machines([64, 128]))
    acknowledge(history)
    await history.run(45)
    history.remove("node-1")
    await history.run(45)
    history.stop(first)
    history.start()
    await history.run(45)
    assert history.needs() == {64: 1, 128: 1}


@pytest.mark.parametrize(
    ("fields", "left"),
    [
        ({}, [{}, {}, {}]),
        ({"since": DAY}, [{64: 1, 704: 1}, {64: 1, 704: 1}, {}]),
        ({"node": "b", "labels": {INSTANCE_TYPE_LABEL: "large"}}, [{64: 1}] * 3),
        ({"namespace": "other"}, [{64: 1, 704: 1}] * 3),
    ],
)
async def test_past_days_lose_what_the_order_is_about(history, fields, left):
    history.put(Machine("a", entry(64)), Machine("b", entry(704), kind="large"))
    days = range(day_of(history.now), day_of(history.now) + 3)
    history.start()
    for _ in days:
        await history.run(45)
        history.now += DAY
    order(history, **fields)
    await rewrite_past_days(history)
    assert [history.needs(number) for number in days] == left

    history.api.writes.clear()
    await rewrite_past_days(history)
    assert history.api.writes == []


async def test_a_policy_learns_anew_and_only_from_agents_that_have_forgotten():
    world = test_status_writers.World()
    world.teach(lambda cores: 500 + 10 * cores, usual={"main": memory(500)})
    await world.wait(700)
    assert {"rules", "reference", "busiest"} <= {name for name, value in world.status()["fleet"].items() if value}

    reference = world.status()["fleet"]["reference"]
    order(world, LOGS.namespace)
    await world.policies.turn(world.now)  # The last fit is still at hand.
    for _ in range(2):
        status = world.status()["fleet"]
        assert (status["rules"], status["busiest"], status["forgotten"]) == ({}, {}, ["f"])
        assert status["reference"] == reference
        await world.wait(700)

    world.teach(lambda cores: 50, usual={"main": memory(40)})
    acknowledge(world)
    await world.wait(700)
    assert (world.predicted(64) < 70, world.status()["fleet"]["busiest"]) == (True, {"main": {"memory": "40Mi"}})
    assert world.status()["fleet"]["reference"] not in ({}, reference)
