"""`report` and `export` give one advice, and none that is hasty, would be undone or goes against a failed shrink."""

import json
import re
import time

import pytest
import yaml
from msgspec.structs import replace

from agent.coordinator.analysis import NODE_POOLS
from agent.fleet.history.day import HarmSeries
from agent.kube.decoders.daemon_sets import parse_daemon_set, pod_manifest
from agent.kube.decoders.pods import parse_pod
from agent.model.harm import Harm
from agent.model.node import Node
from agent.model.policy import Policy
from agent.model.quantity import HOUR, MI, MINUTE
from agent.model.sample import Memory, Sample
from agent.model.wire import format_time, to_wire
from agent.replay.methods.daemonfit import BOUNDLESS, IdealPod
from agent.sizing.entries import entry_of
from tests.cli.fake_cluster import DAEMON_SETS, sizer
from tests.cli.test_export import exported, pod_spec, with_history
from tests.cli.test_report_answers import PRICES, document, suggested, text
from tests.fleet.history.months import CONFIG_MAPS, Machine, daemon_set, entry, machines, recorded, serve, sizing
from tests.kube.objects import encoded
from tests.testbed.commands import run

HASTY = "lowers requests on less than a day of evidence"


def requests(fake, *flags):
    return pod_spec(fake, *flags)["containers"][0]["resources"]["requests"]


def for_days(fake, fleet, whole=None, **more):
    sets = [whole or daemon_set()]
    serve(fake, fleet, [recorded(ago, fleet, sets) for ago in (2, 1, 0)], sets, **more)


def test_a_size_is_the_same_in_report_with_and_without_since_and_in_export(fake):
    sets, busy = [daemon_set(limit=600)], machines([785] * 3, "gone", limits=(600, 1178))
    live = machines([310] * 3, limits=(600, 700))
    serve(fake, live, [recorded(3, busy, sets), recorded(0, live, sets)], sets)
    rule = {"type": "Container", "min": {"cpu": "150m"}}
    fake.answers["/api/v1/limitranges"] = [{"metadata": {"namespace": "logging"}, "spec": {"limits": [rule]}}]
    patch = pod_spec(fake)["containers"][0]["resources"]
    assert patch == suggested(fake) == suggested(fake, "--since=7d")
    assert (patch["requests"]["cpu"], patch["limits"]) == ("160m", {"memory": "1280Mi"})
    drift = fake.run("export", "--check")[1].splitlines()[0].removeprefix("logging/logs: ")
    assert f"nodes: {drift}." in text(fake)


def test_the_command_of_a_step_prints_the_reports_own_figures(fake):
    quiet = machines([50] * 3)
    serve(fake, quiet, [recorded(5, machines([900] * 3)), recorded(1, quiet)])
    [step] = document(fake, "--since=2d")["nextSteps"]
    assert step["how"] == "daemonfit export logging/logs --since 2d"
    fake.answers["/apis/apps/v1/namespaces/logging/daemonsets"] = fake.answers[DAEMON_SETS]
    fake.answers["/api/v1/namespaces/logging/limitranges"] = []
    fake.answers["/apis/daemonfit.dev/v1alpha1/namespaces/logging/sizingpolicies"] = []
    assert requests(fake, *step["how"].split()[2:]) == suggested(fake, "--since=2d")["requests"] != requests(fake)
    assert [part["name"] for part in document(fake, "logging/logs")["daemonSets"]] == ["logs"]
    for command in "report", "export":
        assert "no DaemonSet named logging/typo" in fake.run(command, "logging/typo")[2]


@pytest.mark.parametrize(("settings", "median"), [({}, "144Mi"), ({"maxAllowed": {"memory": "48Mi"}}, None)])
def test_a_median_is_never_above_the_request_that_covers_more_nodes(fake, settings, median):
    with_history(fake, machines([130] * 4), policies=sizing(reservePercent=0, **settings))
    patch = exported(fake)
    assert re.findall(r"half of the nodes.* (\d+Mi) of memory", patch) == [median] * bool(median)
    assert requests(fake)["memory"] == (median or "48Mi")
    assert ("at 48Mi, which is less than it needs" in patch) == (not median)


def test_a_lower_request_on_less_than_a_day_says_so(fake):
    with_history(fake, machines([50] * 3))
    assert HASTY in exported(fake).splitlines()[1] and HASTY in text(fake)
    assert HASTY in exported(fake, "--as=helm-values", "--values-path=resources")
    with_history(fake, machines([900] * 3))
    assert HASTY not in exported(fake)
    for_days(fake, machines([50] * 3))
    assert HASTY not in exported(fake) + text(fake)


def test_many_nodes_do_not_make_up_for_the_hours_before_a_daemonset_was_made(fake):
    fleet, whole = machines([50] * 30), daemon_set()
    yesterday = recorded(1, fleet)
    whole["metadata"]["creationTimestamp"] = format_time(yesterday.through - HOUR)
    serve(fake, fleet, [yesterday, recorded(0, fleet)], [whole])
    assert HASTY in exported(fake)


def through_a_stall(whole):
    """Yields a node before, in and after four minutes in which a shipper of 2Mi buffers 800Mi."""
    parsed = parse_daemon_set(encoded(whole))
    manifest = pod_manifest(parsed, "node")
    manifest["metadata"] |= {"namespace": "logging", "name": "pod", "uid": "uid"}
    policy = Policy(namespace="logging", name="logs", target=parsed.workload)
    pod, now = IdealPod(parse_pod(encoded(manifest)), policy, Node(name="node", allocatable=BOUNDLESS), 0), 0
    for minutes, first, last in (180, 2, 2), (4, 2, 800), (2, 2, 2), (360, 2, 2):
        for tick in range(1, (ticks := minutes * MINUTE // 30) + 1):
            now, used = now + 30, round((first + (last - first) * tick / ticks) * MI)
            memory = Memory(usage=used, anonymous=used)
            pod.observe("main", Sample(time=now, seconds=30, cpu_millicores=5, cpu_wait_share=0, memory=memory))
            plan = pod.step(now).plan
        yield Machine("node", to_wire(entry_of(parsed.workload, pod.situation(now), plan, plan.decision)))


@pytest.mark.parametrize("has_history", [False, True])
def test_one_stall_is_named_and_moves_no_request(fake, has_history):
    whole, days, patches = daemon_set(10), [], []
    for days_ago, node in zip((3, 2, 1, 0), through_a_stall(whole), strict=True):
        days += [recorded(days_ago, [node], [whole])] * has_history
        serve(fake, [node], days, [whole])
        patches.append((requests(fake)["memory"], "An incident is left out: main took up to 1Gi" in exported(fake)))
    assert patches == [("10Mi", False), *[("10Mi", True)] * 3]
    assert "An incident is left out" in text(fake)


def test_what_was_forgotten_is_left_out_before_the_coordinator_has_rewritten_the_days(fake):
    quiet = machines([50] * 3)
    serve(fake, quiet, [recorded(2, machines([700] * 3)), recorded(1, quiet)])
    assert requests(fake)["memory"] == "704Mi"
    order = json.dumps({"format": 1, "since": format_time(time.time())})
    fake.answers[CONFIG_MAPS].insert(
        0, {"metadata": {"name": "daemonfit-control"}, "data": {"forget-1_logging_logs": order}}
    )
    assert requests(fake)["memory"] == suggested(fake)["requests"]["memory"] == "288Mi"


def failed_on_a_live_node(fake, fleet):
    for_days(fake, [*fleet, Machine("hurt", entry(50, failedAfterShrinkAt=format_time(time.time())))])


def failed_on_a_node_that_has_gone(fake, fleet):
    undone = HarmSeries(namespace="logging", daemon_set="logs", sized=True, harms={Harm.UNDONE_SHRINK: 1})
    serve(fake, fleet, [replace(recorded(2, fleet), harms=(undone,)), recorded(1, fleet), recorded(0, fleet)])


def stopped_for_the_fleet(fake, fleet):
    stop = {"message": "pods restarted", "stoppedAt": format_time(time.time()), "policyGeneration": 1}
    for_days(fake, fleet, policies=[sizer() | {"status": {"fleet": {"shrinkStop": stop}}}])


@pytest.mark.parametrize("fail", [failed_on_a_live_node, failed_on_a_node_that_has_gone, stopped_for_the_fleet])
def test_no_advice_goes_against_a_shrink_that_failed(fake, fail):
    fail(fake, machines([50] * 20, cpu=300))
    fake.answers[NODE_POOLS[0]] = [{}]
    assert requests(fake) == {"cpu": "320m", "memory": "500Mi"} and "A shrink of it failed" in exported(fake)
    for flags in (), ("--since=7d",):
        report = document(fake, *flags)
        [part] = report["daemonSets"]
        assert part["suggestedTemplate"]["main"]["requests"] == requests(fake)
        assert report["recommended"]["freed"]["memoryBytes"] == report["bill"]["releases"]["memoryBytes"] == 0
        assert all(step["net"]["memoryBytes"] <= 0 for step in report["nextSteps"])
        assert not re.search("too much|reservePercent|500Mi ->", text(fake, *flags))


def test_an_add_on_gets_a_policy_and_no_patch(fake):
    whole = daemon_set()
    whole["metadata"]["labels"] = {"addonmanager.kubernetes.io/mode": "Reconcile"}
    for_days(fake, machines([50] * 3), whole)
    fake.answers[NODE_POOLS[0]] = [{}]
    policy = "daemonfit doctor --policies logging/logs"
    for flags in (), ("--as=helm-values",), ("--check",):
        code, out, err = fake.run("export", *flags)
        assert code == 2 and "500Mi" not in out and "add-on manager would undo" in err and policy in err
    assert [step["how"] for step in document(fake)["nextSteps"]] == [policy]
    assert "daemonfit export" not in text(fake) and "Commit" not in text(fake)
    whole["metadata"]["labels"] = {"addonmanager.kubernetes.io/mode": "EnsureExists"}
    assert requests(fake)["memory"] == "288Mi"


def test_an_operators_daemonset_gets_no_patch_but_is_checked(fake):
    whole = daemon_set()
    whole["metadata"]["ownerReferences"] = [{"apiVersion": "a.io/v1", "kind": "Logs", "name": "x", "controller": True}]
    for_days(fake, machines([50] * 3), whole)
    code, out, err = fake.run("export")
    assert (code, out) == (2, "") and "logs.a.io/x would undo a patch" in err
    assert fake.run("export", "--check")[0] == 1
    assert "Set these by way of logs.a.io/x" in text(fake) and "Commit" not in text(fake)


@pytest.mark.parametrize(
    ("need", "reason", "steps"), [(50, "RightSized", 0), (900, "RightSized", 0), (900, "NoRoom", 1)]
)
def test_no_commit_is_asked_for_where_a_policy_does_the_work(fake, need, reason, steps):
    for_days(fake, machines([need] * 3, applied=need, reason=reason), policies=[sizer()])
    assert len(document(fake)["nextSteps"]) == steps
    assert ("the template need not change" in text(fake)) == (not steps)


def test_a_pod_that_its_policy_holds_below_its_use_has_the_policy_changed(fake):
    for_days(
        fake, machines([900] * 3, applied=600, reason="MaxAllowed"), policies=sizing(maxAllowed={"memory": "600Mi"})
    )
    [step] = document(fake)["nextSteps"]
    assert "maxAllowed" in step["message"] and step["how"] == "kubectl edit sizingpolicy logs -n logging"


def test_a_lack_of_memory_comes_before_a_saving_and_that_before_a_share_of_cpu(fake):
    entries = entry(500, name="cpu", cpu=2000), entry(50, name="wasteful"), entry(600, name="short")
    sets = [daemon_set(name=each["daemonSet"]) for each in entries]
    serve(fake, [Machine(f"node-{n}", *entries) for n in range(3)], daemon_sets=sets)
    steps = [(step["daemonSet"], step["concern"]) for step in document(fake)["nextSteps"]]
    assert steps == [("logging/short", "Risk"), ("logging/wasteful", "Saving"), ("logging/cpu", "CpuShare")]


@pytest.mark.parametrize("flags", [(), PRICES, ("-o", "html", *PRICES), ("--group-by=kubernetes.io/os", *PRICES)])
def test_it_says_saves_or_costs_and_has_no_signed_figures(fake, flags):
    entries = entry(50, name="wasteful"), entry(900, name="short", cpu=1)
    serve(fake, [Machine("node", *entries)], daemon_sets=[daemon_set(name=each["daemonSet"]) for each in entries])
    words = re.sub(r"(?s)<style.*</style>|<[^>]*>", " ", text(fake, *flags))
    assert not re.search(r" [-+]\d|value of| 0 of ", words)
    assert "saves 450Mi" in words and "costs 400Mi" in words and "Recommended sizes would cost 270Mi" in words


def test_a_daemonset_that_wants_no_pod_does_not_fail_the_check_unless_it_is_named(fake):
    idle = daemon_set(name="gpu") | {"status": {}}
    serve(fake, machines([500] * 3), daemon_sets=[daemon_set(), idle])
    assert (fake.run("export", "--check")[0], fake.run("export", "--check", "logs", "gpu")[0]) == (0, 2)
    serve(fake, machines([500] * 3), daemon_sets=[idle])
    assert fake.run("export", "--check")[0] == 2


@pytest.mark.parametrize("name", ["12e45", "n", "y", "0o17", "0x1f", "1e3", "on", "2027-01-01", "007"])
def test_kubectl_reads_every_name_as_text(fake, kubectl, tmp_path, name):
    whole = daemon_set(name=name, containers=[name])
    whole["metadata"]["namespace"] = name
    with_history(fake, machines([50], name=name, namespace=name, containers=[name]), whole)
    (path := tmp_path / "patch.yaml").write_text(exported(fake))
    command = ("patch", "--local", "-f", path, "-p", "{}", "-o", "json", f"--kubeconfig={fake.kubeconfig}")
    assert json.loads(run(kubectl, *command).stdout) == yaml.safe_load(path.read_text())
