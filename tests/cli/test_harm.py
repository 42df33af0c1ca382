"""What `status`, `doctor` and `explain` say of harm and changes. tests/cluster/test_one_answer.py has real ones."""

import json
import time

import pytest

from agent.fleet.history.day import Day, HarmSeries, day_of
from agent.model.control import Control, Pause
from agent.model.harm import Harm
from agent.model.wire import format_time
from tests.cli.fake_cluster import DAEMON_SETS, NODES, POLICIES, REPORTS, daemon_set, entry, node, report
from tests.cli.test_explain import AGENTS, POD, RESERVED, filler, in_logging, waiting
from tests.cli.test_status import CONFIG_MAPS, HOUR, PODS, an_install, order, status, words  # noqa: F401
from tests.fleet.history.months import day_data
from tests.kube.objects import pod

COMMANDS = ("status", "doctor", "explain logging/logs", "explain logs-x", "explain node/small")


def ago(seconds):
    return format_time(time.time() - seconds)


def harm(kind, seconds=180, count=1, shrunk=True, suspect=True):
    times = {"firstAt": ago(seconds), "lastAt": ago(seconds)}
    return {"kind": kind, "count": count, "sized": shrunk, "shrunk": shrunk, "suspect": suspect} | times


def change(reason, seconds, before, after, **more):
    sizes = [{"main": {"requests": {"memory": each}}} for each in (before, after)]
    return {
        "reason": reason,
        "firstAt": ago(seconds),
        "lastAt": ago(seconds),
        "before": sizes[0],
        "after": sizes[1],
    } | more


def daemon(name="logs", memory="50Mi", *harms, **more):
    sized = {"sized": True, "onceSized": True, "sizedAt": ago(2 * HOUR)} if memory != "300Mi" else {}
    own = {"daemonSet": name, "watchedAt": ago(9 * HOUR), "harms": harms}
    return entry(f"{name}-x", "RightSized", memory) | own | sized | more


@pytest.fixture
def on_node(fake):
    def put(*entries):
        names = {each["daemonSet"] for each in entries} - {"logs", "deleted"}
        fake.answers[DAEMON_SETS] += [daemon_set(name) for name in sorted(names)]
        fake.answers |= {REPORTS: [report("small", *entries)], f"{REPORTS}/small": report("small", *entries)}
        fake.answers |= {in_logging(path): fake.answers[path] for path in (DAEMON_SETS, POLICIES, PODS)}

    fake.answers |= {NODES: [node("small")], POD: pod(), AGENTS: []}
    return put


@pytest.mark.parametrize("command", COMMANDS)
def test_a_restart_after_a_shrink_leads_with_its_cause_and_the_way_to_stop_it(fake, on_node, command):
    changes = [change("Shrink", 900, "300Mi", "8Mi"), change("Grow", 170, "8Mi", "300Mi")]
    on_node(daemon("logs", "300Mi", harm("Crash", count=3), harm("UndoneShrink"), changes=changes))
    code, out, _ = fake.run(*command.split(), *(["-o", "wide"] if command == "status" else []))
    said = " ".join(out.split())
    assert said.startswith(("Harm", "Cluster problem Harm", "This is from the NodeReport"))
    assert "logging/logs: 3 crashes and 1 undone shrink on small, last 3 minutes ago" in said
    assert (
        "may be the cause: it had shrunk the pod (on small, its memory request was 8Mi, and the template's 300Mi)"
        in said
    )
    assert f"daemonfit restore logging/logs --kubeconfig={fake.kubeconfig}\n" in out
    assert code == (command == "doctor")


@pytest.mark.parametrize(
    ("harms", "cause", "code"),
    [
        (lambda: [harm("OOMKill", suspect=False), harm("UndoneShrink", suspect=False)], "OwnLimit", 0),
        (lambda: [harm("OOMKill", suspect=False), harm("UndoneShrink", 3000)], "Shrink", 1),
        (lambda: [harm("Crash", shrunk=False, suspect=False)], "None", 0),
        (lambda: [harm("Disruption")], "Policy", 0),
        (lambda: [harm("Crash", 2 * HOUR)], "Shrink", 0),
    ],
)
def test_doctor_fails_only_while_daemonfit_may_be_doing_harm(fake, on_node, harms, cause, code):
    """The harms get their times when the test runs, which may be long after it was collected."""
    on_node(daemon("logs", "50Mi", *harms(), template={"main": {"limits": {"memory": "300Mi"}}}))
    found = status(fake)["harm"]
    assert (found["daemonSets"][0]["cause"], fake.run("doctor")[0], bool(found["stop"])) == (cause, code, bool(code))
    assert ("daemonfit restore" in words(fake, "status")) == (cause == "Shrink")


@pytest.mark.parametrize("command", ["status", "doctor", "explain logging/logs", "report"])
def test_no_all_clear_is_given_for_pods_that_no_agent_reports(fake, on_node, command):
    on_node(daemon())
    [logs] = (each for each in fake.answers[DAEMON_SETS] if each["metadata"]["name"] == "logs")
    for scheduled in 1, 3:
        logs["status"] = dict.fromkeys(("desiredNumberScheduled", "currentNumberScheduled", "numberReady"), scheduled)
        said = words(fake, *command.split())
        assert ("not counted for 2 pods that no agent reports" in said) == (scheduled == 3), said


def test_a_bystander_names_the_daemon_whose_memory_was_given_away(fake, on_node):
    on_node(daemon("proxy", "300Mi", harm("KubeletEviction", shrunk=False)), daemon(), daemon("cni", "300Mi"))
    [row] = status(fake)["harm"]["daemonSets"]
    assert (row["daemonSet"], row["cause"], row["suspects"]) == ("logging/proxy", "Neighbour", ["logging/logs"])
    assert row["stop"].startswith("daemonfit restore logging/logs ")
    said = words(fake, "explain", "logging/logs")
    assert "logging/proxy: 1 eviction by the kubelet" in said and "logging/logs's memory request was 50Mi" in said
    assert "do not widen yet" in said
    assert "proxy" not in words(fake, "explain", "logging/cni")
    assert [fake.run("doctor", f"logging/{name}")[0] for name in ("proxy", "cni", "logs")] == [1, 0, 1]


@pytest.mark.parametrize(
    "command", ["doctor logging/logs", "report logging/logs", "status -n logging", "report -n logging"]
)
def test_naming_the_culprit_shows_its_victim_in_another_namespace(fake, on_node, command):
    on_node(daemon("logs", "300Mi", harm("KubeletEviction", shrunk=False), namespace="other"), daemon())
    assert "other/logs: 1 eviction by the kubelet" in words(fake, *command.split())


def store(fake, name, kind, seconds, number=1, began=None, **more):
    """Puts harms into the history that no report has. The last of them came so many seconds ago."""
    last = int(time.time() - seconds)
    times = {"first": {kind: int(time.time() - (began or seconds))}, "last": {kind: last}}
    series = HarmSeries(namespace="logging", daemon_set=name, harms={kind: number}, suspect=True, **times, **more)
    fake.answers[CONFIG_MAPS] = [{"binaryData": day_data(Day(number=day_of(last), seconds=1, harms=(series,)))}]


def test_the_history_names_a_bystanders_culprit_and_holds_its_advice_back(fake, on_node):
    on_node(daemon("proxy", "300Mi"), daemon())
    store(fake, "proxy", Harm.KUBELET_EVICTION, 60, neighbours=(("logging", "logs"),))
    assert status(fake)["harm"]["stop"].startswith("daemonfit restore logging/logs ")
    logs, proxy = (json.loads(fake.run("explain", f"logging/{name}", "-o", "json")[1]) for name in ("logs", "proxy"))
    assert (logs["failedShrink"], proxy["failedShrink"]) == (True, False)
    assert "do not widen yet" in logs["canary"]["message"]


@pytest.mark.parametrize(
    ("began", "ended", "shown"), [(3000, 2400, 40), (25 * HOUR, 2400, 1), (25 * HOUR, 24.1 * HOUR, 0)]
)
def test_the_last_day_reaches_back_over_midnight(fake, on_node, monkeypatch, began, ended, shown):
    now = day_of(time.time()) * 24 * HOUR + 1800
    monkeypatch.setattr(time, "time", lambda: now)
    on_node(daemon())
    store(fake, "logs", Harm.OOM_KILL, ended, 40, began, sized=True, shrunk=True)
    assert sum(each["counts"]["OOMKill"] for each in status(fake)["harm"]["daemonSets"]) == shown


def test_a_kill_that_is_not_daemonfits_may_be_the_nodes(fake, on_node):
    on_node(daemon("logs", "50Mi", harm("OOMKill", suspect=False), template={"main": {"limits": {"memory": "1Gi"}}}))
    assert "may be too small, or the node too full" in words(fake, "status")


@pytest.mark.parametrize("harmed", [None, "now", "hours ago", "on a node that has gone", "missing"])
def test_a_canary_is_not_called_safe_below_harm_that_daemonfit_may_have_caused(fake, on_node, harmed):
    fake.answers[PODS] = [missing_from_small()] if harmed == "missing" else []
    on_node(daemon("cni"))
    crashes = {"now": [harm("Crash", 60)], "hours ago": [harm("Crash", 2 * HOUR)]}.get(harmed, [])
    entries = [daemon("logs", "50Mi", *crashes * (number == 0)) for number in range(60)]
    old = {"watchedAt": ago(48 * HOUR), "sizedAt": ago(48 * HOUR)}
    fake.answers[REPORTS] += [report(f"n{number}", each | old) for number, each in enumerate(entries)]
    if harmed == "on a node that has gone":
        store(fake, "logs", Harm.OOM_KILL, 2 * HOUR, sized=True, shrunk=True)
    assert f"Canary {'do not widen yet' if harmed else 'safe to widen'}" in words(fake, "explain", "logging/logs")


@pytest.mark.parametrize("stage", [{"state": Control.RESTORING}, {"restored": True}])
def test_a_restore_ends_the_advice_and_only_later_harm_fails_doctor(fake, on_node, order, stage):  # noqa: F811
    on_node(daemon("logs", "50Mi", harm("Crash")))
    fake.answers[CONFIG_MAPS] = [{}]
    for since, code in ((60, 0), (600, 1)):
        order(Pause(**stage, since=time.time() - since))
        assert (fake.run("doctor")[0], status(fake)["harm"]["daemonSets"][0]["stop"]) == (code, None)
        assert ("the restore has not helped, so move other pods" in words(fake, "status")) == bool(code)
    order(Pause(since=time.time() - 60))
    assert fake.run("doctor")[0] == 1


def test_nine_hurt_daemons_are_all_named_on_one_screen_with_one_command(fake, on_node):
    harms = harm("OOMKill"), harm("FailedProbe", count=2), harm("Unready", count=4), harm("UndoneShrink")
    on_node(*(daemon(f"daemon-{number}", "50Mi", *harms) for number in range(9)))
    lines = fake.run("status")[1].splitlines()
    assert len(lines) < 24 and lines[1].split()[3:6] == ["daemonfit", "restore", f"--kubeconfig={fake.kubeconfig}"]
    assert all(f"logging/daemon-{number}" in "".join(lines) for number in range(9))


def test_what_is_old_deleted_or_uncounted_is_not_taken_for_harm_or_for_health(fake, on_node):
    on_node(daemon("logs", "50Mi", harm("Crash", 25 * HOUR)), daemon("deleted", "50Mi", harm("Crash")))
    assert status(fake)["harm"]["summary"] == "none in the last day"
    assert "Harm none in the last day" in words(fake, "report")
    on_node(daemon(), entry("old-x", "NoPolicy") | {"daemonSet": "old"})
    assert "none seen in the last day; not counted for 1 pod" in words(fake, "status")


def test_the_history_adds_the_nodes_that_have_gone_and_counts_nothing_twice(fake, on_node):
    on_node(daemon("logs", "50Mi", harm("Crash", 1, count=2)))
    flags = {"sized": True, "shrunk": True, "suspect": True}
    series = HarmSeries(namespace="logging", daemon_set="logs", harms={Harm.CRASH: 2, Harm.OOM_KILL: 1}, **flags)
    days = (Day(number=day_of(time.time()) - back, harms=(series,)) for back in (0, 1))
    fake.answers[CONFIG_MAPS] = [{"binaryData": day_data(day)} for day in days]
    for command in ("status", "doctor", "explain logging/logs"):
        assert "logging/logs: 1 OOM kill and 2 crashes on small" in words(fake, *command.split())


def missing_from_small():
    stranded = waiting("300Mi") | {"metadata": pod()["metadata"]}
    stranded["status"]["conditions"][0]["lastTransitionTime"] = ago(60)
    on_small = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["small"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_small]}}
    stranded["spec"]["affinity"] = {"nodeAffinity": required}
    return stranded


def test_a_missing_daemon_is_harm(fake, on_node):
    fake.answers[PODS] = [missing_from_small()]
    on_node(daemon("cni"))
    for command in ("status", "explain logging/logs", "explain node/small"):
        said = words(fake, *command.split())
        assert "logging/logs: 1 missing pod on small" in said and "daemonfit may be the cause" in said
        assert "move another pod off the node" in said and "daemonfit restore" not in said
    assert "logging/logs: 1 missing pod on small, now daemonfit may be the cause" in words(fake, "report")


def test_no_advice_goes_against_a_shrink_that_failed(fake, on_node):
    fake.answers[DAEMON_SETS][0] = daemon_set(resources={"limits": {"cpu": 1, "memory": "1Gi"}})
    fake.answers[in_logging("/api/v1/limitranges")] = []
    for failed in ({}, {"failedAfterShrinkAt": ago(72 * HOUR)}):
        on_node(daemon("logs", "160Mi", **RESERVED, **failed))
        said = [words(fake, *command.split()) for command in ("explain logging/logs", "explain logs-x", "doctor")]
        assert ["would free" in each or "allowLimitsBelowTemplate" in each for each in said] == [not failed] * 3
    on_node(daemon("logs", "160Mi", **RESERVED))
    store(fake, "logs", Harm.OOM_KILL, 5 * 24 * HOUR, sized=True, shrunk=True)
    said = [words(fake, *command.split()) for command in ("explain logging/logs", "explain logs-x", "doctor")]
    assert not any("would free" in each or "allowLimitsBelowTemplate" in each for each in said)


def test_since_tells_what_was_changed_by_daemon_set(fake):
    shrinks = [change("Grow", 2 * HOUR, "200Mi", "300Mi"), change("Shrink", 600, "300Mi", "100Mi", count=2)]
    rolled = [change("NewPod", seconds, "300Mi", "100Mi") for seconds in (900, 300)]
    grown = daemon("cni", changes=[change("Rescue", 120, "300Mi", "1324Mi", firstAt=ago(3 * HOUR))])
    fake.answers[REPORTS] = [report("a", daemon(changes=shrinks), grown), report("b", daemon(changes=rolled))]
    said = words(fake, "status", "--since", "1h", "-o", "wide")
    assert "logging/logs: 2 shrinks, 2 new pods on 2 nodes; saves 400Mi; last 5 minutes ago on b: main memory" in said
    assert "logging/cni: 1 rescue on a; costs 1Gi, with some merged from 3 hours ago" in said
    assert [each["saved"] for each in status(fake, "--since", "1h")["changes"]] == [{}, {"memory": "400Mi"}]
    assert "Changed nothing in the last 1 minute" in words(fake, "status", "--since", "1m")
    assert "Changed" not in words(fake, "status")
    with pytest.raises(SystemExit):
        fake.run("status", "--since", "2d")


def test_a_node_shows_its_daemons_room_and_reserve(fake, on_node):
    fake.answers[PODS] = [filler("15Gi")]
    on_node(daemon("logs", "160Mi", used={"main": {"memory": "17Mi"}}, **RESERVED))
    reserve = {"kept": {"memory": "140Mi"}, "largestReturn": {"memory": "280Mi"}, "applicationsUseMemory": True}
    fake.answers[REPORTS][0]["spec"]["node"] = {"reserve": reserve}
    said = words(fake, "explain", "node", "small")
    assert "Requested 15Gi Free 1Gi and 4 CPU" in said and "against their templates, that saves 140Mi" in said
    assert "logging/logs 300Mi 17Mi 20Mi 140Mi 160Mi -" in said and "it falls short" in said
    assert json.loads(fake.run("explain", "no/small", "-o", "json")[1])["free"] == {"cpu": "4", "memory": "1Gi"}
    fake.answers[PODS] = 403
    assert "Free not known" in words(fake, "explain", "node/small")
    for name, why in (("other", "there is no node named other"), ("a,b", "is not the name of a node")):
        code, _, err = fake.run("explain", f"node/{name}")
        assert code == 2 and why in err
