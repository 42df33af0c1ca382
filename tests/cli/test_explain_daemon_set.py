import json
import time

import pytest

from agent.model.control import Orders, Pause, Pin
from tests.cli.fake_cluster import DAEMON_SETS, NODES, POLICIES, REPORTS, daemon_set, entry, node, report, sizer
from tests.cli.test_explain import AGENTS, LIMIT_RANGES, POD, RESERVED, SWITCH, in_logging
from tests.kube.objects import pod

KRUISE = "/apis/apps.kruise.io/v1alpha1/namespaces/logging/daemonsets"


@pytest.fixture(autouse=True)
def a_fleet(fake):
    usual = {f"n{number:02}": entry(f"logs-{number}", "RightSized", f"{100 + number}Mi") for number in range(20)}
    odd = {
        "big": entry("logs-b", "RightSized", "440Mi"),
        "small": entry("logs-x", "RightSized", "20Mi"),
        "killed": entry("logs-k", "RightSized", "110Mi") | {"kills": 2},
        "full": entry("logs-f", "NoRoom", "110Mi", "no free room")
        | {"recommended": {"main": {"requests": {"memory": "310Mi"}}}},
        "gone": entry("logs-g", "NotRunning", "9Gi"),
    }
    reports = [report(name, own, own | {"daemonSet": "other", "kills": 9}) for name, own in (usual | odd).items()]
    barred = node("barred", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    fake.answers |= {REPORTS: reports, NODES: [*map(node, (*usual, *odd, "silent")), barred], SWITCH: [{}]}
    fake.answers |= {
        in_logging(DAEMON_SETS): [daemon_set()],
        DAEMON_SETS: [daemon_set()],
        in_logging(POLICIES): [sizer()],
    }
    fake.answers |= {POD: pod(), AGENTS: [], f"{REPORTS}/small": report("small", odd["small"])}


def explained(fake, *args):
    code, out, err = fake.run("explain", *args, "-o", "json")
    assert (code, err) == (0, "")
    return json.loads(out)


def test_outliers_come_first_and_the_spread_is_of_running_pods(fake):
    found = explained(fake, "ds/logs")
    assert [(each["node"], each["why"]) for each in found["nodes"][:5]] == [
        ("full", ["held back", "unmet need"]),
        ("killed", ["OOM kills"]),
        ("small", ["memory 0.18x the median"]),
        ("big", ["memory 4x the median"]),
        ("gone", []),
    ]
    [requests] = (each for each in found["spread"] if each["of"] == "request")
    assert [requests[name] for name in ("template", "min", "median", "p95", "max")] == [
        "300Mi",
        "20Mi",
        "110Mi",
        "119Mi",
        "440Mi",
    ]
    assert [(each["reason"], each["nodes"]) for each in found["reasons"]] == [
        ("NoRoom", 1),
        ("RightSized", 23),
        ("NotRunning", 1),
    ]
    assert (found["nodesWithoutReport"], found["governance"]["policy"]) == (["silent"], "logs")
    text = fake.run("explain", "ds/logs")[1]
    assert [each["reasonKind"] for each in (found["nodes"][0], *found["reasons"][:2])] == [
        "Capped",
        "Capped",
        "Settled",
    ]
    assert text.count("NoRoom (Capped)") == 2
    assert "held back, 200Mi short" in text and "full: no free room" in text and "logs-7" not in text
    assert "logs-7" in fake.run("explain", "ds/logs", "-o", "wide")[1]


@pytest.mark.parametrize(
    "spelling",
    [
        *("daemonset/logs", "daemonsets.apps/logs", "DaemonSet.v1.apps/logs", "DS/logs", "ds.apps/logs"),
        *("ds logs", "daemonsets -n logging logs", "logging/logs", "logs", "ds/logs -A", "logging/logs -n logging"),
    ],
)
def test_spellings(fake, spelling):
    assert explained(fake, *spelling.split())["name"] == "logs"


@pytest.mark.parametrize("spelling", ["pod logs-x", "Pods/logs-x", "logging/logs-x"])
def test_spellings_of_a_pod(fake, spelling):
    assert explained(fake, *spelling.split())["daemon"]["pod"] == "logs-x"


def test_another_controllers_daemon_set_is_named_as_doctor_prints_it(fake):
    fake.answers[KRUISE] = [daemon_set()]
    for spelling in ("daemonsets.apps.kruise.io/logs", "logging/daemonset.apps.kruise.io/logs"):
        assert explained(fake, spelling)["name"] == "daemonset.apps.kruise.io/logs"


@pytest.mark.parametrize(
    ("spelling", "why"),
    [
        ("ds/lgos", "not a pod or a DaemonSet in namespace logging"),
        ("deploy/logs", "give POD, ds/NAME or NAMESPACE/NAME"),
        ("deployments.apps/logs", "give POD, ds/NAME or NAMESPACE/NAME"),
        ("logging/logs -n other", "of namespace other"),
        ("ds/logs -A", "in each of logging, other; choose with -n"),
        ("ds/", "is not the name"),
        ("../logs", "give POD, ds/NAME or NAMESPACE/NAME"),
    ],
)
def test_what_is_unknown_or_ambiguous_is_refused(fake, spelling, why):
    fake.answers[DAEMON_SETS] += [daemon_set() | {"metadata": {"namespace": "other", "name": "logs"}}]
    code, out, err = fake.run("explain", *spelling.split())
    assert (code, out) == (2, "") and why in err


def test_the_reports_alone_will_do(fake):
    fake.answers |= dict.fromkeys((in_logging(DAEMON_SETS), in_logging(POLICIES), NODES, SWITCH), 403)
    found = explained(fake, "ds/logs")
    assert (len(found["nodes"]), found["governance"], found["orders"], found["nodesWithoutReport"]) == (
        25,
        None,
        None,
        None,
    )
    assert "you may not list configmaps, daemonsets.apps" in fake.run("explain", "ds/logs")[1]


def test_a_pod_has_only_the_orders_that_concern_it(fake, monkeypatch):
    logs, until = {"namespace": "logging", "daemon_set": "logs"}, time.time() + 600
    pauses = (Pause(**logs, reason="ours"), Pause(namespace="logging", daemon_set="other"), Pause(**logs, until=1))
    pins = (Pin(**logs, node="small", reason="here", until=until), Pin(**logs, node="big", reason="there", until=until))
    monkeypatch.setattr("agent.cli.snapshot.parse_orders", lambda raw: Orders(pauses, pins))
    assert [each["reason"] for each in explained(fake, "logs-x")["orders"]] == ["ours", "here"]
    assert [each["reason"] for each in explained(fake, "ds/logs")["orders"]] == ["ours", "here", "there"]
    for what in ("logs-x", "ds/logs"):
        assert "logging/logs on small is pinned at" in fake.run("explain", what)[1]


AT_LEAST = {
    "metadata": {"namespace": "logging"},
    "spec": {"limits": [{"type": "Container", "min": {"memory": "50Mi"}}]},
}


PREEMPTING = {in_logging(DAEMON_SETS): [daemon_set(priorityClassName="high")]}


@pytest.mark.parametrize(
    ("answers", "freed"),
    [
        ({}, "170Mi"),
        ({LIMIT_RANGES: [AT_LEAST]}, "110Mi"),
        ({in_logging(DAEMON_SETS): [daemon_set(priorityClassName="system-node-critical")]}, "nothing"),
        (PREEMPTING, "nothing"),
        (PREEMPTING | {in_logging(POLICIES): [sizer() | {"status": {"fleet": {"net": True}}}]}, "170Mi"),
        ({in_logging(POLICIES): []}, "nothing"),
        ({in_logging(POLICIES): 403}, None),
    ],
)
def test_need_and_reserve_are_shown_apart(fake, answers, freed):
    sizes = {"roomy": ("RightSized", "160Mi"), "full": ("NoRoom", "50Mi"), "gone": ("NotRunning", "160Mi")}
    fake.answers[REPORTS] = [report(name, entry("logs-x", *own) | RESERVED) for name, own in sizes.items()]
    fake.answers |= {LIMIT_RANGES: []} | answers
    found, said = explained(fake, "ds/logs"), " ".join(fake.run("explain", "ds/logs")[1].split())
    full = found["nodes"][0]
    assert (full["why"], full["short"], full["lackingReserve"]) == (
        ["held back", "lacks reserve"],
        {},
        {"memory": "110Mi"},
    )
    assert "held back, lacks 110Mi of reserve" in said
    assert "memory need - 20Mi 20Mi 20Mi 20Mi memory reserve - 140Mi" in said
    assert found["freeable"] == {None: None, "nothing": {}}.get(freed, {"memory": freed})
    assert f"reservePercent: 0 would free {freed}" in said if freed else "would free" not in said
