"""`daemonfit forget` as an order, and the bound on the number of orders. The API server is a stand-in."""

import io
import json
import time

import pytest

from agent.kube.orders import orders_in
from agent.model.control import MAX_FORGETS, MAX_ORDERS, MOST_READ, Control
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Workload
from agent.model.quantity import DAY, HOUR
from agent.model.wire import format_time
from tests.caps import daemonfit_capped, run_capped
from tests.cli.fake_cluster import NODES, entry, node
from tests.cli.orders.test_giving import LOGS, ControlMap, refusal, stored

FORGET = ("forget", LOGS, "--yes", "--timeout=0")


@pytest.fixture
def control(fake):
    return ControlMap(fake)


def stretches(control):
    return [(each.node, each.start and round((each.since - each.start) / HOUR)) for each in control.orders.forgets]


def test_it_is_stored_for_longer_than_the_history_and_holds_no_pod(fake, control):
    control.entries["a"] = [entry("logs-a", "RightSized", "64Mi")]
    code, out, _ = fake.run(*FORGET, "--since=2h")
    [order] = control.orders.forgets
    assert (code, stretches(control), order.by, round((order.until - order.since) / DAY)) == (0, [("", 2)], "ada", 31)
    assert (control.orders.all, control.data["state"]) == ((), "Running")
    assert out.startswith("logging/logs: forgotten for 1 of 1 pod.\nOn a (logs-a): ") and "64Mi (RightSized)" in out
    assert control.orders.in_force(order.until).forgets == ()


def test_an_order_replaces_only_those_that_it_includes(fake, control):
    for flags in (["--since=3h"], ["--since=1h"], ["--node=a"]):
        fake.run(*FORGET, *flags)
    assert stretches(control) == [("", 3), ("", 1), ("a", 0)]
    fake.run(*FORGET, "--since=2h")
    assert stretches(control) == [("", 3), ("a", 0), ("", 2)]
    fake.run(*FORGET)
    assert stretches(control) == [("", 0)]


def test_other_orders_leave_it_and_it_leaves_them(fake, control):
    fake.run("pause", LOGS)
    assert "Still in force: logging/logs is paused" in fake.run(*FORGET)[1]
    for args in [("restore", "--yes", "--timeout=0"), ("resume", LOGS), ("resume", "--all")]:
        fake.run(*args)
    assert (stretches(control), control.orders.all) == ([("", 0)], ())


@pytest.mark.parametrize("reason", ["Shrink", "LimitCutFailed"])
def test_an_agent_that_does_not_know_the_order_is_named_and_a_resize_is_waited_for(fake, control, reason):
    control.silent, control.entries["a"] = ["b"], [entry("logs-a", reason)]
    code, out, _ = fake.run(*FORGET)
    assert code == 1 and "No answer from 1 node: b" in out and "or is upgraded within 31 days" in out
    assert "forgotten for 1 of 2 pods" in out and "On a (logs-a): still under way" in out
    # Release 0.2.0 takes only these for orders, and leaves every other key as it is.
    assert not any(key.split("_")[0] in ("pause", "pin") for key in control.data)


def test_an_order_for_a_node_names_its_kind(fake, control):
    fake.answers[NODES] = [node("a")]
    fake.answers[NODES][0]["metadata"]["labels"] = {INSTANCE_TYPE_LABEL: "m5.large", "other": "x"}
    [ordered] = json.loads(fake.run(*FORGET, "--node=a", "-o=json")[1])["ordered"]
    assert (ordered["kind"], control.orders.forgets[0].labels) == ("Forget", {INSTANCE_TYPE_LABEL: "m5.large"})


@pytest.mark.parametrize(("answer", "given"), [("y\n", 1), ("\n", 0), ("", 0)])
def test_it_asks_first_and_takes_no_stretch_from_a_variable(fake, control, monkeypatch, answer, given):
    monkeypatch.setenv("DAEMONFIT_SINCE", "7d")
    monkeypatch.setenv("DAEMONFIT_NODE", "a")
    monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda self: True})(answer))
    err = fake.run("forget", LOGS, "--timeout=0")[2]
    assert "This drops all of the history of logging/logs, for good." in err
    assert stretches(control) == [("", 0)] * given


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("forget", LOGS), "pass --yes"),
        (("forget", "--yes"), "NAMESPACE/NAME"),
        ((*FORGET, "--since=0"), "not between"),
        ((*FORGET, "--node=z"), "there is no node z"),
        (("forget", "ds/logs", "--yes"), "not its kind"),
    ],
)
def test_a_bad_order_is_refused_before_anything_is_written(fake, control, capsys, args, cause):
    assert cause in refusal(fake, capsys, *args)
    assert control.version == 1


def forgets(number):
    return {f"forget-1_x_d{n}": stored(since=format_time(time.time())) for n in range(number)}


def test_orders_to_forget_are_bounded_and_never_keep_a_pause_out(fake, control, capsys):
    control.data = forgets(MAX_FORGETS) | {f"pause_x_d{n}": stored() for n in range(MAX_ORDERS - 1)}
    assert "orders to forget already" in refusal(fake, capsys, *FORGET)
    assert fake.run("pause", LOGS)[0] == 0


@pytest.mark.parametrize("text", [stored(), stored(since="2020-01-01T00:00:00Z", reason="x" * 20_000), "{"])
def test_one_that_cannot_be_read_drops_nothing_and_shows_as_a_pause(text):
    orders = orders_in({"forget-1_x_y": text})
    assert (orders.forgets, orders.directive(Workload("x", "y")).control) == ((), Control.PAUSED)


CROWD = {f"pause_x_d{n}": '{"format":1}' for n in range(20_000)}


@pytest.mark.parametrize("args", [("pause", LOGS), ("resume",), ("resume", "x/d1"), FORGET])
def test_too_many_orders_are_refused_quickly_and_by_name(fake, control, args):
    control.data = CROWD
    result = daemonfit_capped("--kubeconfig", fake.kubeconfig, *args, mebibytes=200, cpu_seconds=5)
    assert (result.returncode, control.version) == (2, 1)
    assert "daemonfit-control holds 20,000 orders" in result.stderr and "`daemonfit resume --all`" in result.stderr


def test_agents_and_the_coordinator_take_too_many_orders_for_a_pause_of_the_fleet(tmp_path):
    (path := tmp_path / "control").write_text(json.dumps({"data": CROWD | {"state": "Running"}}))
    follow = """
import sys
from agent.kube.orders import parse_orders
from agent.model.audit import order_lines
from agent.model.control import Orders
orders = parse_orders(open(sys.argv[1], "rb").read()).in_force(0)
print(orders.directive(None).stops_everything, *(line.message for line in order_lines(Orders(), orders, 0)))
"""
    told = f"the fleet is paused (daemonfit-control holds 20,000 orders, and at most {MOST_READ} can be read)"
    assert run_capped(follow, path, mebibytes=200, cpu_seconds=5).stdout == f"True {told}\n"


def test_too_many_orders_can_be_removed_and_the_fleet_paused_and_restored_meanwhile(fake, control):
    control.data = CROWD | forgets(1) | {"note": "ours"}
    control.entries["a"] = [entry("logs-a", "Restored")]
    code, out, _ = fake.run("pause", "--reason=INC-7")
    assert (code, "No longer in force" in out, "holds 20,001 orders" in out) == (0, False, True)
    assert fake.run("restore", "--yes")[0] == 0
    assert (control.data["state"], CROWD.keys() <= control.data.keys()) == ("Paused", True)
    result = daemonfit_capped("--kubeconfig", fake.kubeconfig, "resume", "--all", mebibytes=200, cpu_seconds=5)
    assert (result.returncode, sorted(control.data)) == (0, ["forget-1_x_d0", "note", "state"])
