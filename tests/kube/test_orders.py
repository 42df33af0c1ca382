import asyncio
import json
import time

import pytest
from msgspec.structs import replace

from agent.kube.orders import OrdersMirror, key_of, order_at, orders_in, text_of
from agent.model.control import Control, Pause, Pin
from agent.model.pod import Workload
from tests.sizing.builders import NOW, size

NAMED = {"namespace": "ns", "daemon_set": "logs", "by": "ada", "reason": 'é "x"', "since": NOW, "until": NOW + 60}
TIMED = text_of(Pause(since=NOW, until=NOW + 60))


@pytest.mark.parametrize(
    "order",
    [
        Pause(**NAMED, keep_rescue=True),
        Pause(**NAMED | {"daemon_set": "daemonset.apps.kruise.io/logs"}, state=Control.RESTORING),
        Pin(**NAMED, node="ip-10-0-0-1.ec2.internal", sizes={"cpu": size("1", "/1G")}),
    ],
)
def test_an_order_reads_back(order):
    assert replace(order_at(key_of(order), text_of(order)), id="") == order


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"format": 2, "until": "2020-01-01T00:00:00Z"}',
        '{"format": 1, "until": "soon", "sizes": {"main": {"requests": {"cpu": "1"}}}}',
        '{"format": 1}',
        '{"format": 1, "sizes": {"main": {"requests": {"cpu": "0"}}}}',
        '{"format": 1, "sizes": {"main": {"limits": {"memory": "lots"}}}}',
        '{"format": 1, "sizes": {"main": {"limits": {"cpu": "512Mi"}}}}',
        '{"format": 1, "sizes": {"main": {"limits": {"memory": "512m"}}}}',
        '{"format": 1, "sizes": {"main": {"requests": {"memory": "2Mi"}}}}',
        '{"format": 1, "sizes": {"main": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}}',
    ],
)
def test_an_unreadable_order_pauses_what_it_names_and_nothing_else(text):
    good = Pin(**NAMED, sizes={"main": size("1")})
    orders = orders_in({"pin_ns_logs_a": text, key_of(good): text_of(good), "note": "x"}).in_force(NOW)
    here, there = (orders.directive(Workload("ns", "logs"), node) for node in "ab")
    assert here.stops_everything and "pin_ns_logs_a in daemonfit-control cannot be read" in here.pause.reason
    assert (there.pause, there.pin.sizes, orders.control) == (None, good.sizes, Control.RUNNING)


@pytest.mark.parametrize(
    ("state", "during", "after"),
    [
        ("SeeOrders", "Paused", "Running"),
        ("Paused", "Paused", "Paused"),
        ("Restoring", "Restoring", "Restoring"),
        ("Running", "Running", "Running"),
        ("Frozen", "Paused", "Paused"),
    ],
)
def test_a_script_that_writes_the_state_is_not_overruled_by_an_earlier_order(state, during, after):
    orders = orders_in({"state": state, "pause": TIMED})
    assert (orders.in_force(NOW).control, orders.in_force(NOW + 61).control) == (during, after)


async def test_the_end_of_an_order_comes_as_a_change():
    changed = asyncio.Event()
    mirror = OrdersMirror(None, "daemonfit", lambda old, new: changed.set())
    data = {"pause_ns_logs": text_of(Pause(until=time.time() + 1)), "pause_ns_other": text_of(Pause())}
    mirror.store(json.dumps({"metadata": {"name": "daemonfit-control"}, "data": data}).encode())
    assert len(mirror.orders.pauses) == 2
    changed.clear()
    await asyncio.wait_for(changed.wait(), 30)
    assert [pause.daemon_set for pause in mirror.orders.pauses] == ["other"]
