"""Pauses, pins and orders to forget, from the command to the kernel."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent.kube.decoders.fleet import parse_day
from tests.cluster.kit import climb, container, daemon_set, fill, hold, mebibytes, memory, need_policy, restarts, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

CONTROL = "/api/v1/namespaces/daemonfit/configmaps/daemonfit-control"


@pytest.fixture(autouse=True)
def no_order_is_left(cluster, command):
    yield
    command("resume", "--all")
    forgets = [key for key in cluster.api("GET", CONTROL)["data"] if key.startswith("forget")]
    cluster.api("PATCH", CONTROL, {"data": dict.fromkeys(forgets)})


def test_orders_for_single_daemon_sets(daemonfit, space, command):
    cluster, frozen, pinned = daemonfit.cluster, f"{space.name}/daemon", f"{space.name}/bare"
    refused = command("pause", "-n", space.name, check=False)
    assert (refused.returncode, f"daemonfit pause {space.name}/NAME" in refused.stderr) == (2, True)
    assert "daemonfit-control" not in space.kubectl("get", "configmaps").stdout

    # An OOM loop with no policy. It mends while the rest goes on.
    starved = container(
        "dd if=/dev/zero of=/dev/null bs=80M count=1 && sleep inf", {"memory": "30Mi"}, {"memory": "30Mi"}
    )
    space.apply(daemon_set(["static"], starved, name="loop"))
    space.pod("static", "loop", where=restarts, ready=False)
    command("pin", f"{space.name}/loop", "--node=static", "--memory=150Mi", "--for=1h", "--timeout=0", check=False)

    # Several people at once, about names that do not exist yet.
    orders = [(frozen, "--keep-rescue", "--reason", "INC-7"), (f"{space.name}/a",), (f"{space.name}/b", "--for=3s")]
    with ThreadPoolExecutor() as pool:
        paused = list(pool.map(lambda order: command("pause", *order, check=False), orders))
    assert f"there is no DaemonSet {frozen}" in paused[0].stderr
    assert f"{frozen}: Paused on 3 of 3 nodes." in paused[0].stdout
    assert daemonfit.await_audit("small", space, event="pause-ended", daemonSet="b")["reason"] == "Expired"
    began = daemonfit.await_audit("small", space, event="pause", daemonSet="daemon")
    assert (began["by"], began["why"]) == (
        cluster.kubectl("auth", "whoami", "-o=jsonpath={..username}").stdout,
        "INC-7",
    )

    sizes = {"requests": {"cpu": "50m", "memory": "100Mi"}, "limits": {"memory": "100Mi"}}
    bare = daemon_set(["small", "large"], container(hold(20), **sizes), name="bare")
    space.apply(daemon_set(["large"], container(hold(5), **sizes)), need_policy(), bare)
    first = space.pod("large")
    daemonfit.await_decision("large", space, "Paused")
    space.run_in(first, climb(130, 30))
    rescued = space.pod("large", where=lambda pod: memory(pod, "limits") > 130)
    assert (memory(rescued), restarts(rescued)) == (100, 0)
    line = daemonfit.await_audit("large", space, event="resize", reason="Rescue")
    assert (line["podUid"], line["policy"], line["order"]) == (uid(first), "daemon", began["order"])
    assert line["evidence"]["main"]["memory"]["inUse"]

    # No policy, and a node that is full.
    for node in ("small", "large"):
        daemonfit.await_usage(node, space, 20, "bare")
    fill(space, "small", leaving_mebibytes=100)
    result = command("pin", pinned, "--memory=400Mi", "--for=1h", check=False)
    assert (result.returncode, "1 of 2 pods at the pinned size" in result.stdout) == (1, True)
    assert "Not reached on small" in result.stdout and "request of 400Mi and gets 200Mi" in result.stdout
    assert memory(space.pod("large", "bare"), "limits") == 400
    keys = {
        "state",
        *(
            f"{kind}_{space.name}_{name}"
            for kind, name in [("pause", "daemon"), ("pause", "a"), ("pin", "bare"), ("pin", "loop_static")]
        ),
    }
    data = cluster.api("GET", CONTROL)["data"]
    assert (set(data), data["state"]) == (keys, "Running")

    old = {uid(rescued), uid(space.pod("large", "bare"))}
    space.kubectl("delete", "pods", "--field-selector=spec.nodeName=large")
    born = [space.pod("large", name, where=lambda pod: uid(pod) not in old) for name in ("daemon", "bare")]
    assert (memory(born[0], "limits") > 130, memory(born[1])) == (True, 400)
    assert not [line for line in daemonfit.audit("large", space, event="resize") if line["podUid"] in map(uid, born)]

    daemonfit.await_audit("large", space, event="hold", podUid=uid(born[0]))
    daemonfit.await_usage("large", space, 5)
    restored = json.loads(command("restore", frozen, "--yes", "-o", "json").stdout)
    assert [(pod["pod"], pod["outcome"]) for pod in restored["pods"]] == [(born[0]["metadata"]["name"], "Restored")]
    assert f"Still in force: {pinned} is pinned" in command("resume").stdout

    daemonfit.await_decision("static", space, "Pinned", "loop")
    assert memory(space.pod("static", "loop")) == 150

    with daemonfit.without_coordinator():
        command("pause", frozen, "--for=5s", check=False)
        command("pin", pinned, "--memory=150Mi", "--for=5s", check=False)
        space.pod("large", where=lambda pod: memory(pod) > 100)  # It has needed that much.
        for node in ("small", "large"):
            space.pod(node, "bare", where=lambda pod: (memory(pod), memory(pod, "limits")) == (100, 100))
        wait_for(lambda: daemonfit.audit("large", space, event="pin-ended", reason="Expired"), 10, "the pin's end")


def test_a_forgotten_burst_leaves_the_pod_the_agent_and_the_stored_day(daemonfit, space, command):
    name, bursts = f"{space.name}/daemon", {"small": 200, "large": 90}
    sizes = {"requests": {"cpu": "50m", "memory": "60Mi"}, "limits": {"memory": "100Mi"}}
    space.apply(daemon_set(bursts, container(hold(20), **sizes)), need_policy())

    def stored_peak():
        maps = daemonfit.cluster.api("GET", CONTROL.rpartition("/")[0])["items"]
        days = [parse_day(json.dumps(each).encode()) for each in maps if "binaryData" in each]
        own = [each for day in days for each in day.series if each.namespace == space.name]
        return max((peak for each in own for peak in each.peaks.get("memory", ())), default=0)

    for node, burst in bursts.items():
        space.run_in(space.pod(node, where=lambda pod: memory(pod) < 50), f"echo $$ >/burst; {climb(burst, 15)}")
    for node, burst in bursts.items():
        wait_for(lambda n=node, b=burst: mebibytes(daemonfit.entry(n, space)["need"]["main"]) > b + 20, 60, "its need")
    # The burst ends on one node, and goes on on the other.
    space.kubectl("exec", space.pod("small")["metadata"]["name"], "--", "sh", "-c", "kill -9 -$(cat /burst)")
    wait_for(lambda: stored_peak() > 220, 60, "the history to have the burst", 1)

    with daemonfit.without_coordinator():
        before = [space.pod(node) for node in bursts]
        assert memory(before[0]) > 220
        assert f"{name}: forgotten for 2 of 2 pods." in command("forget", name, "--since=10m", "--yes").stdout
        calm, busy = after = [space.pod(node) for node in bursts]
        assert (memory(calm) <= 60, memory(calm, "limits"), memory(busy, "limits") > 110) == (True, 100, True)
        assert [(uid(pod), restarts(pod)) for pod in after] == [(uid(pod), restarts(pod)) for pod in before]
        assert daemonfit.await_audit("small", space, event="forget")["daemonSet"] == "daemon"

    wait_for(lambda: stored_peak() < 200, 60, "the returning coordinator to rewrite the day", 1)
    policy = f"/apis/daemonfit.dev/v1alpha1/namespaces/{space.name}/sizingpolicies/daemon"
    wait_for(
        lambda: daemonfit.cluster.api("GET", policy)["status"]["fleet"].get("forgotten"), 30, "the policy's status"
    )
