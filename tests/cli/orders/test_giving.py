"""Orders for one DaemonSet. The stand-in is for silent agents, races, and callers with few rights."""

import io
import json
import threading
import time
from argparse import ArgumentParser

import pytest

from agent.cli.main import COMMANDS, _module_of
from agent.cli.orders.session import SELF_REVIEWS
from agent.kube.orders import orders_in
from agent.model.control import MAX_ORDERS
from agent.model.daemon_set import AGENT_LABELS
from agent.model.quantity import MEMORY, MI
from agent.model.wire import format_time
from tests.cli.fake_cluster import CONTROL, DAEMON_SETS, NODES, REPORTS, daemon_set, entry, node, report

LOGS = "logging/logs"
PIN = ("pin", LOGS, "--for=1h", "--timeout=0")


class ControlMap:
    """The ConfigMap, with agents that follow it at once."""

    def __init__(self, fake):
        self.data, self.version, self.silent, self.racing = {}, 1, [], []
        self.entries = {"a": [entry("logs-a", "Pinned", "500Mi")]}
        fake.answers |= {
            f"GET {CONTROL}": lambda _: {"metadata": {"resourceVersion": str(self.version)}, "data": self.data},
            f"PATCH {CONTROL}": self.patch,
            NODES: lambda _: [node(name) for name in (*self.entries, *self.silent)],
            REPORTS: self.reports,
            SELF_REVIEWS: {"status": {"userInfo": {"username": "ada"}}},
            "/apis/apps/v1/namespaces/logging/daemonsets": [daemon_set()],
        }

    @property
    def orders(self):
        return orders_in(self.data)

    def patch(self, body):
        if self.racing:
            self.data, self.version = self.data | self.racing.pop(), self.version + 1
        if int(body.get("metadata", {}).get("resourceVersion", self.version)) != self.version:
            return 409
        self.data = {key: text for key, text in (self.data | body["data"]).items() if text is not None}
        self.version += 1
        return {}

    def reports(self, _):
        orders = self.orders.in_force(time.time())
        current = [report(name, *entries, control=orders.control) for name, entries in self.entries.items()]
        for each in current:
            each["spec"]["orders"] = orders.ids_on(each["metadata"]["name"])
        return current + [report(name, entry("old", "Paused")) for name in self.silent]


@pytest.fixture
def control(fake):
    return ControlMap(fake)


def stored(**fields):
    return json.dumps({"format": 1} | fields)


def refusal(fake, capsys, *args):
    try:
        code, _, err = fake.run(*args)
    except SystemExit as stop:
        code, err = stop.code, capsys.readouterr().err
    assert (code, err.count("\n")) == (2, 1)
    return err


def test_a_named_pause_leaves_the_state_and_removes_what_has_run_out(fake, control):
    control.data = {"pause_x_old": stored(until="2020-01-01T00:00:00Z"), "pin_x_spoilt": "{", "note": "ours"}
    code, out, err = fake.run("pause", LOGS, "--for=2h", "--reason", 'a "quoted"\n\x1b[2Jline')
    pause = control.orders.pauses[0]
    assert (code, err, control.data["state"]) == (0, "", "Running")
    assert control.data.keys() == {"state", "pause_logging_logs", "pin_x_spoilt", "note"}
    assert (pause.by, pause.reason, round(pause.until - pause.since)) == ("ada", 'a "quoted" [2Jline', 7200)
    assert out.startswith("logging/logs: Paused on 1 of 1 node.\nOrdered: logging/logs is paused until 20")


def test_an_order_runs_by_the_clusters_clock(fake, control):
    fake.answers[SELF_REVIEWS] = {"metadata": {"creationTimestamp": format_time(time.time() + 9000)}}
    fake.run("pause", "--for=1h")
    assert control.orders.fleet_pause.until == pytest.approx(time.time() + 12600, abs=100)


def test_an_order_that_came_first_is_kept(fake, control):
    control.data = {"pause_x_y": stored(until="2020-01-01T00:00:00Z")}
    control.racing = [{"state": "Paused", "pause_x_y": stored(reason="renewed")}]
    fake.run("pause", LOGS)
    assert [pause.subject for pause in control.orders.pauses] == ["the fleet", LOGS, "x/y"]


def test_an_agent_that_does_not_acknowledge_has_not_answered(fake, control):
    control.silent = ["b"]
    code, out, _ = fake.run("pause", LOGS, "--timeout=0")
    assert (code, control.data["state"]) == (1, "Running")
    assert "No answer from 1 node: b" in out
    assert "Not reached on b (old): its node did not answer" in fake.run(*PIN, "--memory=500Mi")[1]
    fake.run("resume", LOGS)
    assert control.data == {"state": "Running"}


def test_a_plain_resume_tells_what_remains(fake, control):
    for args in [("pause", "--keep-rescue"), ("pause", "x/y"), (*PIN, "--memory=500Mi", "--node=a")]:
        assert fake.run(*args)[0] == 0
    out = fake.run("resume")[1]
    assert "No longer in force: the fleet is paused except for rescues" in out and out.count("Still in force") == 2
    assert "has no pause or pin" in fake.run("resume", LOGS, "--node=b")[2]
    assert len(json.loads(fake.run("resume", "--all", "-o=json")[1])["ended"]) == 2
    assert control.data == {"state": "Running"}


def test_resuming_one_daemon_set_tells_that_the_fleet_is_still_paused(fake, control):
    control.data = {"state": "Paused", "pause_logging_logs": stored()}
    code, out, _ = fake.run("resume", LOGS)
    assert (code, control.data) == (0, {"state": "Paused"})
    assert "logging/logs: Paused on" in out and "Still in force: the fleet is paused" in out


def test_a_restore_ends_the_pins_on_what_it_restores(fake, control):
    fake.run(*PIN, "--memory=500Mi")
    control.entries["a"] = [entry("logs-a", "Restored"), entry("other", "Resizing") | {"daemonSet": "other"}]
    code, out, _ = fake.run("restore", LOGS, "--yes")
    assert (code, [(each.subject, each.state) for each in control.orders.all]) == (0, [(LOGS, "Paused")])
    assert control.orders.pauses[0].restored
    assert "Restored 1 of 1 pod" in out and "No longer in force: logging/logs is pinned" in out


UNINSTALL = ("restore", "--yes", "--for-uninstall", "--timeout=0")
QUOTAS = "/api/v1/resourcequotas"


def quota(left, kind="requests"):
    status = {"hard": {f"{kind}.memory": f"{1000 + left}Mi"}, "used": {f"{kind}.memory": "1000Mi"}}
    return {"metadata": {"namespace": "logging", "name": "all"}, "spec": {"hard": status["hard"]}, "status": status}


def unrestored(pod="short", memory="50Mi", **fields):
    return entry(pod, "NotRestored", memory) | {"daemonSet": pod} | fields


LOWERED_LIMIT = {
    "template": {"main": {"requests": {"memory": "50Mi"}, "limits": {"memory": "300Mi"}}},
    "applied": {"main": {"requests": {"memory": "50Mi"}, "limits": {"memory": "100Mi"}}},
}


@pytest.mark.parametrize(
    ("entries", "quotas", "cause"),
    [
        ([unrestored(templateFits=False)], [], "requests 250Mi more memory, which the node does not have"),
        ([unrestored(), unrestored("other")], [], "logging/other needs the same room"),
        ([unrestored()], [quota(200)], "the ResourceQuota of logging lacks 50Mi of memory"),
        ([unrestored(**LOWERED_LIMIT)], [quota(0, "limits")], "lacks 200Mi of memory"),
        ([unrestored()], [quota(250)], None),
        ([unrestored(memory="400Mi")], [quota(0)], None),
        ([entry("back", "Restored", "300Mi")], [quota(0)], None),
    ],
)
def test_an_uninstall_stops_only_for_a_daemon_that_could_not_restart(fake, control, entries, quotas, cause):
    control.entries["a"], fake.answers[QUOTAS] = entries, quotas
    code, out, _ = fake.run(*UNINSTALL)
    named = [line for line in out.splitlines() if line.startswith("Cannot restart without daemonfit: logging/short")]
    assert [cause in line for line in named] == ([True] if cause else [])
    assert (code, control.orders.control) == ((1, "Running") if cause else (0, "Paused"))

    code, out, _ = fake.run(*UNINSTALL, "--best-effort")
    assert (code, control.orders.control, "Cannot restart" in out) == (0, "Paused", bool(cause))


@pytest.mark.parametrize("pause", [None, ("pause",), ("pause", "--keep-rescue", "--for=1h")])
@pytest.mark.parametrize(("quotas", "expected"), [([], 1), (403, 2)])
def test_an_uninstall_that_stops_leaves_the_orders_as_they_were(fake, control, pause, quotas, expected):
    for order in filter(None, (pause, ("pause", "x/y"), (*PIN, "--memory=500Mi"))):
        fake.run(*order)
    before = control.orders
    control.entries["a"], fake.answers[QUOTAS] = [unrestored(templateFits=False)], quotas
    assert (fake.run(*UNINSTALL)[0], control.orders) == (expected, before)


def test_an_uninstall_does_not_trust_the_room_of_a_silent_node(fake, control):
    control.entries["a"], control.silent, fake.answers[QUOTAS] = [], ["b"], []
    code, out, _ = fake.run(*UNINSTALL, "-o=json")
    assert (code, [each["node"] for each in json.loads(out)["cannotRestart"]]) == (1, ["b"])


def test_a_pin_names_the_nodes_where_it_falls_short_and_keeps_other_containers(fake, control):
    control.data = {"pin_logging_logs": stored(sizes={"side": {"requests": {"cpu": "1"}}})}
    control.entries |= {"b": [entry("logs-b", "NoRoom", message="it is full")], "c": [entry("logs-c", "Pinned")]}
    code, out, _ = fake.run(*PIN, "--memory=500Mi")
    assert (code, control.orders.pins[0].sizes["main"].requests) == (1, {MEMORY: 500 * MI})
    assert "side" in control.orders.pins[0].sizes
    assert "1 of 3 pods at the pinned size.\nNot reached on b (logs-b): NoRoom: it is full" in out
    assert "on c (logs-c): still under way" in out


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (PIN, "state a size"),
        (("pin", LOGS, "--memory=1Gi"), "--for"),
        ((*PIN, "--memory=512"), "as in 512Mi"),
        ((*PIN, "--memory=512m"), "as in 512Mi"),
        ((*PIN, "--memory=1GB"), "not a quantity"),
        ((*PIN, "--cpu=500"), "check the unit"),
        ((*PIN, "--memory=2Gi", "--memory-limit=1Gi"), "request is above the memory limit"),
        ((*PIN, "--cpu-limit=512Mi"), "is an amount of memory"),
        ((*PIN, "--cpu-limit=536870912"), "more than any machine has"),
        ((*PIN, "--cpu-limit=5m"), "less than 10m"),
        ((*PIN, "--memory-limit=512m"), "as in 512Mi"),
        ((*PIN, "--memory-limit=4Mi", "--force"), "less than 8Mi"),
        ((*PIN, "--cpu=1", "--memory=0"), "less than 8Mi"),
        ((*PIN, "--cpu-limit=1"), "has no cpu limit"),
        ((*PIN, "--cpu=1", "-c", "mian"), "it has main"),
        (("pin", "logging/log", "--for=1h", "--cpu=1"), "no DaemonSet logging/log (logging has logs"),
        (("pause", "logs"), "not NAMESPACE/NAME"),
        (("pause", "logging/Logs_"), "not NAMESPACE/NAME"),
        (("pause", "ds/logs"), "not its kind"),
        (("resume", "ds/logs"), "not its kind"),
        (("pause", "logging/" + "x" * 250), "too long"),
        (("pause", "--for=0"), "not between"),
        (("pause", "--reason", "x" * 201), "the most is 200"),
        (("pause", "-n", "logging"), "`daemonfit pause logging/NAME`"),
        (("resume", "--daemonfit-namespace", "logging"), "not installed in namespace logging"),
        (("restore", "--yes", "-n", "logging"), "`daemonfit restore logging/NAME`"),
        (("resume", "--node=a"), "name its DaemonSet"),
    ],
)
def test_a_bad_order_is_refused_before_anything_is_written(fake, control, capsys, args, cause):
    fake.answers["/apis/apps/v1/namespaces/ds/daemonsets"] = []
    fake.answers["/apis/apps/v1/namespaces/logging/daemonsets"].append(daemon_set("x" * 250))
    assert cause in refusal(fake, capsys, *args)
    assert control.version == 1


def test_the_number_of_orders_is_bounded_but_the_fleet_can_still_be_paused(fake, control, capsys):
    control.data = {f"pause_x_d{number}": stored() for number in range(MAX_ORDERS)}
    assert "end some" in refusal(fake, capsys, "pause", LOGS)
    assert (fake.run("pause")[0], control.data["state"]) == (0, "Paused")


@pytest.mark.parametrize(
    ("variables", "flags", "home"),
    [
        ({"NAMESPACE": "one"}, (), "one"),
        ({"DAEMONFIT_NAMESPACE": "two"}, (), "two"),
        ({"NAMESPACE": "one", "DAEMONFIT_NAMESPACE": "two"}, (), "two"),
        ({"DAEMONFIT_NAMESPACE": "two"}, ("-n", "three"), "three"),
        ({"NAMESPACE": "one"}, ("--daemonfit-namespace", "three"), "three"),
    ],
)
def test_either_flag_or_its_variable_says_where_daemonfit_is(fake, monkeypatch, variables, flags, home):
    agents = daemon_set("daemonfit-agent")
    agents["metadata"]["labels"] = agents["spec"]["template"]["metadata"]["labels"] = AGENT_LABELS
    path = CONTROL.replace("/daemonfit/", f"/{home}/")
    fake.answers |= {NODES: [], REPORTS: [], f"/apis/apps/v1/namespaces/{home}/daemonsets": [agents]}
    fake.answers[f"PATCH {path}"] = fake.answers.pop(f"PATCH {CONTROL}")
    for name, value in variables.items():
        monkeypatch.setenv(f"DAEMONFIT_{name}", value)
    assert (fake.run("pause", *flags)[0], fake.states) == (0, ["Paused"])


def test_a_caller_with_few_rights_can_still_restore_the_fleet(fake, control):
    fake.answers |= dict.fromkeys(
        ["/apis/apps/v1/namespaces/daemonfit/daemonsets", SELF_REVIEWS, f"GET {CONTROL}"], 403
    )
    control.entries["a"] = [entry("logs-a", "Restored")]
    assert (fake.run("restore", "--yes", "--namespace", "daemonfit")[0], control.data["state"]) == (0, "Paused")


@pytest.mark.parametrize("flags", [(), ("-n", "daemonfit")])
def test_the_brake_works_while_daemon_sets_cannot_be_listed(fake, control, flags):
    fake.answers |= dict.fromkeys([DAEMON_SETS, "/apis/apps/v1/namespaces/daemonfit/daemonsets"], 500)
    assert (fake.run("pause", *flags)[0], control.data["state"]) == (0, "Paused")


def test_a_kind_is_not_taken_for_a_namespace_that_the_caller_may_not_see(fake, control, capsys):
    fake.answers["/apis/apps/v1/namespaces/ds/daemonsets"] = 403
    assert "not its kind" in refusal(fake, capsys, "pause", "ds/logs")
    assert control.data == {}


@pytest.mark.parametrize("kind", ["ds", "daemonset.apps", "DaemonSet"])
def test_a_daemon_set_is_paused_also_when_its_kind_is_named(fake, control, kind):
    code, _, err = fake.run("pause", f"logging/{kind}/logs")
    assert (code, err, [pause.subject for pause in control.orders.pauses]) == (0, "", [LOGS])


def test_resume_all_does_not_claim_to_have_ended_orders_that_it_may_not_read(fake, control):
    control.data = {"pause_logging_logs": stored()}
    fake.answers[f"GET {CONTROL}"] = 403
    code, out, _ = fake.run("resume", "--all")
    assert (code != 0, out, control.version) == (True, "", 1)


def test_a_guaranteed_pods_limit_is_a_request_too_and_needs_its_unit(fake, control, capsys):
    amounts = {"cpu": "100m", "memory": "300Mi"}
    control.entries["a"][0]["template"] = {"main": {"requests": amounts, "limits": amounts}}
    assert "check the unit" in refusal(fake, capsys, *PIN, "--cpu-limit=500")
    assert control.data == {}


@pytest.mark.parametrize(
    ("flags", "accepted"),
    [
        (["--memory-limit=90Mi"], False),
        (["--memory=90Mi"], False),
        (["--memory=120Mi"], True),
        (["--memory=90Mi", "--force"], True),
    ],
)
def test_a_limit_that_would_kill_the_next_pod_needs_force(fake, control, flags, accepted):
    size = {"cpu": "100m", "memory": "300Mi"}
    guaranteed = {"template": {"main": {"requests": size, "limits": size}}, "used": {"main": {"memory": "100Mi"}}}
    fake.answers |= {NODES: [node("a")], REPORTS: [report("a", entry("logs-a", "RightSized") | guaranteed)]}
    _, out, err = fake.run("pin", "logging/logs", "--for=1h", "--timeout=0", *flags)
    assert ("Ordered: " in out, "logs-a has used 100Mi" in err) == (accepted, not accepted)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cpu-limit=500", "more than a has, which is 4; check the unit"),
        ("--memory=20Gi", "more than a has, which is 16Gi"),
        ("--memory-limit=2Gi", "allows at most 1Gi of memory"),
        ("--cpu=3", "allows at most 2 of cpu"),
        ("--memory=16Mi", "allows no less than 32Mi of memory"),
        ("--memory=100Mi --memory-limit=500Mi", "at most 4 times the request"),
        ("--memory-limit=150Mi", "needs a memory limit of 200Mi to start"),
    ],
)
def test_a_pin_that_its_nodes_or_its_namespace_would_not_start_is_refused(fake, control, capsys, flags, cause):
    template = {"main": {"requests": {"memory": "300Mi"}, "limits": {"cpu": "1", "memory": "400Mi"}}}
    control.entries["a"][0] |= {"template": template, "start": {"main": {"memory": "200Mi"}}}
    elsewhere = node("elsewhere")
    elsewhere["status"]["allocatable"] |= {"memory": "64Gi"}
    each = {"min": {"memory": "32Mi"}, "max": {"memory": "1Gi"}, "maxLimitRequestRatio": {"memory": "4"}}
    limits = [{"type": "Container"} | each, {"type": "Pod", "max": {"cpu": "2"}}]
    ranges = [{"metadata": {"namespace": "logging", "name": "bounds"}, "spec": {"limits": limits}}]
    fake.answers |= {NODES: [node("a"), elsewhere], "/api/v1/namespaces/logging/limitranges": ranges}
    assert cause in refusal(fake, capsys, *PIN, *flags.split())
    assert control.data == {}
    assert "Ordered: " in fake.run(*PIN, "--memory=250Mi", "--memory-limit=1000Mi")[1]


def test_the_brake_does_not_wait_for_a_list_that_hangs(fake, control, monkeypatch):
    monkeypatch.setattr("agent.cli.orders.session.LOOK_SECONDS", 0.2)
    over, answered = threading.Event(), []
    for path in (DAEMON_SETS, "/api/v1/namespaces/logging/podtemplates"):
        fake.answers[path] = lambda _: answered.append(over.wait(10)) or []
    try:
        _, out, err = fake.run("pause", "logging/logs", "--timeout=0")
        assert ("Ordered: logging/logs is paused" in out, answered) == (True, [])
        assert "cannot check that logging/logs exists: no answer" in err
    finally:
        over.set()


EVERY_ORDER = [("pause",), ("pause", LOGS), ("resume",), ("restore", LOGS, "--yes"), (*PIN, "--cpu=1")]


@pytest.fixture
def slow_lists(fake, control, monkeypatch):
    """The lists that grow with the fleet answer only once an order is written. Those that gave up are recorded."""
    monkeypatch.setattr("agent.cli.orders.session.LOOK_SECONDS", 0.5)
    written, gave_up = threading.Event(), []

    def slow(path, answer):
        def respond(body):
            if not written.wait(10):
                gave_up.append(path)
                written.set()
            return answer(body)

        return respond

    fake.answers |= {path: slow(path, fake.answers[path]) for path in (NODES, REPORTS)}
    fake.answers[f"PATCH {CONTROL}"] = lambda body: (control.patch(body), written.set())[0]
    yield gave_up
    written.set()


@pytest.mark.parametrize("order", [*EVERY_ORDER, ("restore",), (*PIN, "--memory=500Mi", "--node=a")], ids=" ".join)
def test_an_order_is_written_without_waiting_for_the_fleets_lists(fake, control, slow_lists, monkeypatch, order):
    control.data = {"pause_x_y": stored()}
    monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda self: True})("y\n"))
    fake.run(*order, "--timeout=0")
    assert (slow_lists, control.version > 1) == ([], True)


def test_a_limit_that_cannot_be_checked_in_time_needs_force(fake, control, slow_lists, capsys):
    limited = {"requests": {"memory": "300Mi"}, "limits": {"memory": "400Mi"}}
    fake.answers["/apis/apps/v1/namespaces/logging/daemonsets"] = [daemon_set(resources=limited)]
    assert "could not be read in time" in refusal(fake, capsys, *PIN, "--memory-limit=350Mi")
    assert control.data == {}
    assert "Ordered: " in fake.run(*PIN, "--memory-limit=350Mi", "--force")[1]
    assert slow_lists == []


def test_a_pause_is_written_before_its_name_is_looked_up(fake, control):
    pauses_by_then = []
    fake.answers["/apis/apps/v1/namespaces/logging/daemonsets"] = lambda _: (
        pauses_by_then.extend(control.orders.all) or []
    )
    assert "there is no DaemonSet logging/logs" in fake.run("pause", LOGS)[2]
    assert [pause.subject for pause in pauses_by_then] == [LOGS]


def test_a_pause_is_stored_after_the_same_few_requests_in_a_fleet_of_any_size(fake, control):
    def until_stored(nodes):
        control.data, control.silent, fake.requests[:] = {}, [f"node-{n}" for n in range(nodes)], []
        fake.run("pause", LOGS, "--timeout=0")
        return sorted(fake.requests[: fake.requests.index(f"PATCH {CONTROL}")])

    requests = until_stored(500)
    assert requests == until_stored(1)
    assert [each.partition("?")[0] for each in requests] == [
        f"GET {CONTROL}",
        f"GET {DAEMON_SETS}",
        f"POST {SELF_REVIEWS}",
    ]
    assert "labelSelector=" in requests[1]


def variables_of_other_commands():
    """Returns their names, but for those that say which installation to talk to, and how."""
    flags = set()
    for command in COMMANDS.keys() - {"pause", "pin", "resume", "restore", "forget"}:
        _module_of(command).add_arguments(parser := ArgumentParser())
        flags |= {flag[2:] for flag in parser._option_string_actions if flag.startswith("--")}
    flags -= {"kubeconfig", "context", "as-user", "as-group", "as-uid", "request-timeout", "daemonfit-namespace"}
    return [f"DAEMONFIT_{flag.upper().replace('-', '_')}" for flag in flags]


@pytest.mark.parametrize("value", ["wide", "logging", "2", "1Gi", "no/such value"])
@pytest.mark.parametrize("order", [*EVERY_ORDER, (*PIN, "--memory=500Mi")], ids=" ".join)
def test_the_variables_of_other_commands_change_no_order(fake, control, monkeypatch, order, value):
    def result():
        control.data = {}
        code, *_ = fake.run(*order, "--timeout=0")
        return (
            code,
            control.data.get("state"),
            [(each.subject, getattr(each, "sizes", None)) for each in control.orders.all],
        )

    expected = result()
    for name in variables_of_other_commands():
        monkeypatch.setenv(name, value)
    assert result() == expected


def test_a_namespace_in_the_variable_that_cannot_be_checked_gets_no_order(fake, control, monkeypatch):
    monkeypatch.setenv("DAEMONFIT_NAMESPACE", "logging")
    fake.answers["/apis/apps/v1/namespaces/logging/daemonsets"] = 403
    assert (fake.run("pause")[0], control.data["state"]) == (0, "Paused")


@pytest.mark.parametrize("status", [403, 503])
def test_a_namespace_in_the_variable_that_holds_the_orders_counts_while_lists_fail(fake, control, monkeypatch, status):
    monkeypatch.setenv("DAEMONFIT_NAMESPACE", "sizing")
    fake.answers = {
        path.replace("/namespaces/daemonfit/", "/namespaces/sizing/"): answer for path, answer in fake.answers.items()
    }
    fake.answers["/apis/apps/v1/namespaces/sizing/daemonsets"] = status
    assert (fake.run("pause", "--timeout=0")[0], control.data.get("state")) == (0, "Paused")


def test_the_variables_that_an_order_understands_still_count(fake, control, monkeypatch):
    for name, value in {"OUTPUT": "json", "REASON": "a drill", "FOR": "1h"}.items():
        monkeypatch.setenv(f"DAEMONFIT_{name}", value)
    assert json.loads(fake.run("pause")[1])["state"] == "Paused"
    assert (control.orders.fleet_pause.reason, control.orders.fleet_pause.until is None) == ("a drill", False)


@pytest.mark.parametrize("reason", ["NoPolicy", "ModeOff", "Paused", "OfANewerAgent"])
def test_restore_names_a_pod_that_daemonfit_sized_whatever_its_agent_says(fake, control, reason):
    ours = {"sized": True}
    control.entries["a"] = [
        entry("small", reason, message="it stays") | ours,
        entry("as-template", reason, "300Mi") | ours,
        entry("gone", "NotRunning") | ours,
        entry("theirs", reason),
    ]
    code, out, _ = fake.run("restore", "--yes")
    assert (code, out.count("Not restored")) == (1, 1)
    assert f"Not restored: logging/small on a: {reason}: it stays" in out
