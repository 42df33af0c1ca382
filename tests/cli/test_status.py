import json
import time

import pytest
import yaml
from rich.cells import cell_len

from agent.cli.main import main
from agent.fleet.history.day import Day, DaySeries, day_of
from agent.model.control import Control, Orders, Pause, Pin
from agent.model.daemon_set import AGENT_LABELS
from agent.model.quantity import MEMORY, MI
from agent.model.size import Size
from agent.model.wire import format_time
from tests.cli.fake_cluster import (
    DAEMON_SETS,
    HEALTHY,
    NODES,
    POLICIES,
    REPORTS,
    daemon_set,
    entry,
    node,
    report,
    sizer,
)
from tests.fleet.history.months import day_data

AGENTS = "/apis/apps/v1/namespaces/daemonfit/daemonsets"
COORDINATORS = "/apis/apps/v1/namespaces/daemonfit/deployments"
CONFIG_MAPS = "/api/v1/namespaces/daemonfit/configmaps"
CLUSTER_POLICIES = "/apis/daemonfit.dev/v1alpha1/clustersizingpolicies"
EVENTS, PODS = "/api/v1/events", "/api/v1/pods"
HOUR = 3600


@pytest.fixture(autouse=True)
def an_install(fake):
    agent = daemon_set("agent") | {"status": {"desiredNumberScheduled": 1, "numberReady": 1}}
    agent["metadata"] |= {"namespace": "daemonfit", "labels": AGENT_LABELS}
    fake.answers |= HEALTHY | {NODES: [node("a")], DAEMON_SETS: [daemon_set(), agent], AGENTS: [agent]}
    fake.answers |= {POLICIES: [sizer()], REPORTS: [report("a", entry("logs-a", "RightSized"))], EVENTS: [], PODS: []}
    fake.answers |= {COORDINATORS: [{"spec": {"replicas": 2}, "status": {"readyReplicas": 2}}], CONFIG_MAPS: []}
    fake.answers["/apis/authorization.k8s.io/v1/subjectaccessreviews"] = {"status": {"allowed": True}}


@pytest.fixture
def order(monkeypatch):
    def give(*orders):
        given = Orders(*(tuple(each for each in orders if isinstance(each, kind)) for kind in (Pause, Pin)))
        monkeypatch.setattr("agent.cli.snapshot.parse_orders", lambda raw: given)

    return give


def status(fake, *args):
    code, out, _ = fake.run("status", "-o", "json", *args)
    assert code == 0
    return json.loads(out)


def words(fake, *args):
    return " ".join(fake.run(*args)[1].split())


def short(name, reason, needs, has="50Mi", **more):
    recommended = {"main": {"requests": {"memory": needs}}}
    return entry(f"{name}-x", reason, has) | {"daemonSet": name, "recommended": recommended} | more


def history(days_ago, through=0, **kills):
    series = (DaySeries(namespace="logging", daemon_set=name, kind=0, kills=n) for name, n in kills.items())
    now = time.time()
    return {"binaryData": day_data(Day(number=day_of(now) - days_ago, through=now - through, series=tuple(series)))}


def event(pod, message, ago):
    subject, when = {"namespace": "logging", "name": pod}, format_time(time.time() - ago)
    return {"involvedObject": subject, "message": message, "lastTimestamp": when, "source": {"host": "a"}}


def test_coverage_says_why_each_daemon_set_is_not_sized(fake):
    def for_(name, **spec):
        return sizer(name, targetRef={"kind": "DaemonSet", "name": name}, **spec)

    fake.answers[DAEMON_SETS] += [daemon_set(name) for name in ("watched", "twice", "vendor", "plain")]
    fake.answers[POLICIES] += [for_("watched", updatePolicy={"updateMode": "Off"}), for_("twice")]
    fake.answers[POLICIES] += [for_("twice") | {"metadata": {"namespace": "logging", "name": "again"}}]
    left_out = {"daemonSet": "logging/vendor", "reason": "Excluded", "message": "it matches */vendor"}
    fake.answers[CLUSTER_POLICIES] = [
        {"status": {"leftOut": [left_out | {"reason": reason}]}} for reason in ("Excluded", "NotSelected")
    ]
    found = status(fake)
    states = {each["daemonSet"].removeprefix("logging/"): each["state"] for each in found["coverage"]}
    assert states == {
        "logs": "Sized",
        "watched": "ModeOff",
        "twice": "Conflict",
        "vendor": "LeftOut",
        "plain": "NoPolicy",
    }
    assert (found["health"][0]["level"], found["health"][0]["check"]) == ("problem", "Policies")
    assert "1 of 5 DaemonSets sized" in words(fake, "status")
    assert "logging/vendor: LeftOut: it matches */vendor (Excluded)" in words(fake, "status", "-o", "wide")
    assert yaml.safe_load(fake.run("status", "-o", "yaml")[1])["coverage"] == found["coverage"]

    assert fake.run("doctor", "--policies")[1] == ""
    assert "name: vendor" in fake.run("doctor", "--policies", "vendor")[1]

    fake.answers[CLUSTER_POLICIES] = [{}, {"status": {"leftOut": [left_out | {"reason": "Rejected"}]}}]
    assert "cannot be applied to logging/vendor (Rejected)" in words(fake, "status")


def test_orders_say_who_why_and_until_when(fake, order):
    now, logs = time.time(), {"namespace": "logging", "daemon_set": "logs"}
    fake.answers[CONFIG_MAPS] = [{}]
    order(
        Pause(**logs, reason="incident\n[bold]7\x1b[2J", by="ada", until=now + 3 * HOUR, keep_rescue=True),
        Pause(namespace="logging", daemon_set="over", until=now - 1),
        Pause(state=Control.RESTORING),
        Pin(**logs, node="a", by="bo", until=now + HOUR, sizes={"main": Size(limits={MEMORY: 900 * MI})}),
    )
    assert [each["state"] for each in status(fake)["orders"]] == ["Restoring", "Paused", "Pinned"]
    until = format_time(now + 3 * HOUR)[:19]
    for command in ("status", "doctor"):
        said = words(fake, command)
        assert "the fleet is being restored;" in said and "logging/over" not in said
        assert f"logging/logs is paused except for rescues until {until}Z, by ada (incident [bold]7[2J)" in said
        assert "logging/logs on a is pinned at main memory limit 900Mi until" in said
    said = words(fake, "status")
    assert "being restored; it has no end" in said and "[2J); it ends in 3 hours" in said
    assert [each["state"] for each in status(fake, "-n", "other")["orders"]] == ["Restoring"]


def test_doctor_names_the_one_command_that_ends_too_many_orders(fake, order):
    fake.answers[CONFIG_MAPS] = [{}]
    order(Pause(unread=300))
    assert "`daemonfit resume --all` ends that" in words(fake, "doctor")


def test_unmet_need_puts_what_is_blocked_first_and_leaves_out_what_passes(fake):
    limits = {
        name: {"main": {"limits": {"memory": amount}}} for name, amount in (("applied", "1Gi"), ("recommended", "2Gi"))
    }
    fake.answers[REPORTS] = [
        report(
            "a", short("unsized", "NoPolicy", "4Gi"), short("full", "NoRoom", "150Mi"), short("soon", "Cooldown", "1Gi")
        ),
        report(
            "b",
            short("full", "MaxAllowed", "250Mi"),
            short("near", "NoRoom", "55Mi"),
            short("limited", "MaxLimit", "") | limits,
        ),
    ]
    fake.answers[REPORTS] += [report("c", short("agent", "NoPolicy", "70Mi", namespace="daemonfit"))]
    found = [(each["daemonSet"], each["pods"], each["node"], each["short"]) for each in status(fake)["unmetNeed"]]
    assert found == [
        ("logging/limited", 1, "b", {"memory": "1Gi"}),
        ("logging/full", 2, "b", {"memory": "200Mi"}),
        ("logging/unsized", 1, "a", {"memory": "4046Mi"}),
    ]


def test_only_what_has_a_recent_date_is_recent(fake):
    fake.answers[REPORTS] = [report("a", entry("cut-short-x", "RightSized") | {"kills": 40, "rescues": 9})]
    fake.answers[CONFIG_MAPS] = [history(0, cni=1), history(1, cni=2), history(2, cni=4), history(31, old=8)]
    fake.answers[EVENTS] = [
        event("cut-short-x", "Rescue: main memory limit 1Gi -> 2Gi", 180),
        event("cut-short-x", "Grow: main cpu request 1 -> 2", 5),
        event("gone-abcde", "Rescue: main memory limit 1Gi -> 2Gi", 72 * HOUR),
    ]
    found = [(each["daemonSet"], each["kills"], each["rescues"]) for each in status(fake)["recent"]["daemonSets"]]
    assert found == [("logging/cni", 3, 0), ("logging/logs", 0, 1)]
    said = words(fake, "status")
    assert f"3 OOM kills and 1 rescue since {format_time(time.time() - 24 * HOUR)[:10]}T00:00Z" in said
    assert "logging/logs: 1 rescue; Rescue 3 minutes ago on a" in said

    fake.answers[CONFIG_MAPS] = [history(1, through=5 * HOUR)]
    assert "1 rescue seen, but there is no recent history; 40 kills ever" in words(fake, "status")


@pytest.mark.parametrize(
    ("path", "unknown"),
    [
        (REPORTS, {"harm", "changes", "unmetNeed", "shortReserves"}),
        (POLICIES, {"coverage"}),
        (DAEMON_SETS, {"coverage", "stranded"}),
        (CONFIG_MAPS, {"orders"}),
        (PODS, {"stranded"}),
        (EVENTS, {"recent"}),
        *((path, set()) for path in (NODES, AGENTS, COORDINATORS, CLUSTER_POLICIES)),
    ],
)
def test_what_is_forbidden_is_unknown_and_not_fine(fake, path, unknown):
    fake.answers[path] = 403
    found = status(fake, "--daemonfit-namespace=daemonfit")
    assert {name for name, part in found.items() if part is None} == unknown
    said = words(fake, "status", "--daemonfit-namespace=daemonfit", "--since=1h")
    assert said.count("not known") == len(unknown) and f"you may not list {path.rpartition('/')[2]}" in said


def test_a_pause_shows_in_the_reports_to_whoever_may_not_read_the_orders(fake):
    fake.answers |= {CONFIG_MAPS: 403, REPORTS: [report("a", control="Paused"), {"spec": 1}]}
    said = words(fake, "status")
    assert "the fleet is paused, by the reports of 1 agent" in said and "1 NodeReport cannot be read" in said


def test_without_an_install_it_says_so(fake):
    fake.answers |= {AGENTS: [], DAEMON_SETS: [daemon_set()], POLICIES: None, REPORTS: None}
    said = words(fake, "status")
    assert "not installed in namespace daemonfit" in said and "0 of 1 DaemonSet sized" in said
    assert "history" not in said


def test_doctor_only_notes_a_missing_cluster_policy_crd(fake):
    def notes():
        code, out, _ = fake.run("doctor", "-o", "json")
        return code, [each["level"] for each in json.loads(out)["cluster"] if "ClusterSizingPolic" in each["message"]]

    assert notes() == (0, ["note"])
    fake.answers[CLUSTER_POLICIES] = []
    assert notes() == (0, [])


def test_a_fleet_in_every_kind_of_trouble_fits_one_screen(fake, order, capsys, monkeypatch):
    names = [f"{'long-' * 12}{number}" for number in range(100)]
    nodes = [f"ip-10-0-{number}.eu-central-1.compute.internal" for number in range(40)]
    fake.answers[NODES] = [node(name) for name in (*nodes, "silent")]
    fake.answers[DAEMON_SETS] += [daemon_set(name) for name in names]
    entries = [short(name, "NoRoom", f"{100 + number}Mi") for number, name in enumerate(names)]
    fake.answers[REPORTS] = [report(name, *entries) for name in nodes]
    fake.answers |= {CONFIG_MAPS: [history(0, **dict.fromkeys(names, 2))], CLUSTER_POLICIES: 403}
    fake.answers[COORDINATORS] = [{"spec": {"replicas": 2}}]
    order(*(Pause(namespace="logging", daemon_set=name, by="ada", reason="why " + "字" * 200) for name in names))
    monkeypatch.setenv("KUBECONFIG", str(fake.kubeconfig))
    assert main(["status", "--context", "fake"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 24 and max(map(cell_len, lines)) <= 100
    assert "by ada (why" in " ".join(" ".join(lines).split())
    titles = [line[:12].strip() for line in lines if line[0] != " "]
    assert titles == ["Harm", "Health", "Coverage", "Orders", "Stranded", "Unmet need", "Recent", "Unchecked"]
    assert "problem Coordinator: 0 of 2 replicas Ready" in lines[1]
    assert sum(line.endswith("more: daemonfit status -o wide --context=fake") for line in lines) >= 3
    assert words(fake, "status", "-o", "wide").count("(NoRoom)") == 100


def test_one_section_may_take_the_lines_that_the_others_leave(fake):
    fake.answers[REPORTS] = [report("a", *(short(f"d{number}", "NoRoom", "1Gi") for number in range(30)))]
    lines = fake.run("status")[1].splitlines()
    assert len(lines) == 23 and sum("(NoRoom)" in line for line in lines) == 13
    assert "and 17 more" in lines[-2]


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_the_reports_and_the_agents_daemon_set_are_listed_once(fake, command):
    misnamed = {"containerPolicies": [{"containerName": "sidecar"}]}
    fake.answers[POLICIES] = [sizer(resourcePolicy=misnamed)]
    assert "1 of 1 agent Ready" in words(fake, command)
    assert sum(REPORTS in request for request in fake.requests) == 1
    assert sum("/daemonsets?" in request and "labelSelector" in request for request in fake.requests) == 1


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_both_commands_check_what_they_can_of_an_install_that_is_partly_hidden(fake, command):
    fake.answers[AGENTS] = 403
    fake.answers[REPORTS] += [{"spec": 1}]
    said = words(fake, command, "--daemonfit-namespace=daemonfit")
    assert "the agents were not checked; 1 NodeReport seen" in said and "2 of 2 replicas Ready" in said
    assert "1 NodeReport cannot be read" in said


def test_the_rest_is_shown_while_events_cannot_be_listed(fake):
    fake.answers[EVENTS] = 500
    screen = status(fake)
    assert screen["coverage"] and not screen.get("recent")
    assert "listing events failed" in screen["unchecked"][0]


def reserving(name, *entries, kept="100Mi", used=True):
    reserve = {"kept": {"memory": kept}, "largestReturn": {"memory": "280Mi"}, "applicationsUseMemory": used}
    found = report(name, *entries)
    found["spec"]["node"] = {"reserve": reserve}
    return found


def test_a_pod_that_lacks_only_its_reserve_is_not_short_of_need(fake):
    reserve = {"reserve": {"main": {"memory": "150Mi"}}}
    guaranteed = {
        name: {"main": {"requests": {"memory": amount}, "limits": {"memory": amount}}}
        for name, amount in (("applied", "50Mi"), ("recommended", "200Mi"))
    }
    entries = [short(name, "NoRoom", needs, **reserve) for name, needs in (("fed", "200Mi"), ("hungry", "290Mi"))]
    fake.answers[REPORTS] = [report("a", *entries, short("whole", "NoRoom", "", **reserve) | guaranteed)]
    assert [(each["daemonSet"], each["short"]) for each in status(fake)["unmetNeed"]] == [
        ("logging/hungry", {"memory": "90Mi"})
    ]


def test_nodes_are_named_where_a_lowered_request_leaves_too_little_reserve(fake):
    lowered, by_hand = entry("logs-a", "NoRoom") | {"sized": True}, entry("logs-a", "NoPolicy")
    fake.answers[REPORTS] = [
        reserving("enough", lowered, kept="280Mi"),
        reserving("idle", lowered, used=False),
        reserving("untouched", by_hand),
        reserving("grown", entry("logs-a", "RightSized", "400Mi") | {"sized": True}),
        report("old", lowered),
    ]
    assert status(fake)["shortReserves"] == []
    assert "eserve" not in words(fake, "status")

    fake.answers[REPORTS] += [reserving("bad", lowered), reserving("worse", lowered, kept="10Mi")]
    assert status(fake)["shortReserves"] == [
        {"node": name, "kept": {"memory": kept}, "largestReturn": {"memory": "280Mi"}}
        for name, kept in (("worse", "10Mi"), ("bad", "100Mi"))
    ]
    said = words(fake, "status")
    assert "falls short on 2 nodes; make room so that the daemons can take it, or raise reservePercent" in said
    assert "worse: 10Mi, against 280Mi for its largest daemon's return" in said
    assert status(fake, "-n", "other")["shortReserves"] == []
    fake.answers[REPORTS] = 403
    assert status(fake)["shortReserves"] is None


QUOTAS = "/api/v1/resourcequotas"


def pod_quota(used):
    status = {"hard": {"pods": "1k"}, "used": {"pods": str(used)}}
    return {"metadata": {"namespace": "logging", "name": "budget"}, "status": status}


@pytest.fixture
def rationed(fake, monkeypatch):
    monkeypatch.setattr("agent.cli.snapshot.SECOND_LOOK_SECONDS", 0)
    fake.answers |= {QUOTAS: [pod_quota(1000)], POLICIES: [], NODES: [node(name) for name in "abc"]}


def test_a_quota_is_named_with_as_many_of_its_nodes_as_can_be_seen(fake, rationed):
    why = "ResourceQuota budget is out of pods; raise the quota"
    assert f"logging/logs has no pod on a, b, c: {why}" in words(fake, "status")
    assert "problem Stranded: pods of logging/logs cannot start" in words(fake, "status")
    assert fake.run("doctor")[0] == 1
    fake.answers |= {NODES: 403, PODS: 403, REPORTS: 403}
    for command in ("status", "doctor"):
        assert f"logging/logs has no pod on 3 nodes: {why}" in words(fake, command)


def test_a_quota_that_only_lags_behind_a_rollout_is_not_named(fake, rationed):
    answers = iter([[pod_quota(1000)], [pod_quota(999)]])
    fake.answers[QUOTAS] = lambda _: next(answers)
    assert status(fake)["stranded"] == []


def test_quotas_are_read_only_where_pods_are_missing_and_then_must_be_seen(fake):
    fake.answers[QUOTAS] = 403
    found = status(fake)
    assert (found["stranded"], found["unchecked"]) == (None, ["you may not list resourcequotas"])
    fake.answers[DAEMON_SETS] = [daemon_set() | {"status": {"desiredNumberScheduled": 3, "currentNumberScheduled": 3}}]
    found = status(fake)
    assert (found["stranded"], found["unchecked"]) == ([], [])


def test_a_page_that_is_too_large_to_hold_is_streamed_and_an_object_that_is_too_large_refused(fake, monkeypatch):
    fake.answers[REPORTS] = [report(f"n{number}", short("full", "NoRoom", "150Mi")) for number in range(900)]
    monkeypatch.setattr("agent.kube.retrying_client.WHOLE_PAGE_BYTES", 1000)
    assert status(fake)["unmetNeed"][0]["pods"] == 900
    monkeypatch.undo()
    fake.answers[NODES] = [node("a", labels={"large": "x" * 17 * 2**20})]
    code, _, err = fake.run("status")
    assert code == 2 and "refused a listed object above the limit of 16 MiB" in err
