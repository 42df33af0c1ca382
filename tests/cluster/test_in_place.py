"""Sizing without a restart, with the agent running as a pod under its own RBAC."""

import re
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent.model.wire import parse_time
from tests.cluster.kit import (
    MI,
    PATIENCE,
    QUICK,
    SIZED,
    container,
    daemon_set,
    hold,
    memory,
    millicores,
    need_policy,
    restarts,
    stays,
    uid,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster


def kernel_memory_limits(cluster, node, pod):
    """Of the pod's cgroup and of its first container's, read without daemonfit's own reader."""
    container_id = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    files = (
        f for name in ("memory.max", "memory.limit_in_bytes") for f in cluster.cgroup_root(node).glob(f"**/{name}")
    )
    inner = next(file for file in files if container_id in file.parent.name)
    return [int((directory / inner.name).read_text()) / MI for directory in (inner.parent.parent, inner.parent)]


@pytest.mark.every_version
def test_one_daemonset_gets_three_sizes_on_three_nodes(daemonfit, space):
    """`large` and `static` are the same size."""
    usage = {"small": 60, "large": 200, "static": 900}
    space.apply(daemon_set(usage, container(hold(usage), {"cpu": "500m", "memory": "500Mi"})))
    before = {node: space.pod(node) for node in usage}
    space.apply(need_policy())

    for node, used in usage.items():
        pod = space.pod(node, where=lambda pod, used=used: used < memory(pod) < 1.6 * used)
        assert (uid(pod), restarts(pod)) == (uid(before[node]), 0)
        line = daemonfit.await_audit(node, space, event="verified")
        assert line["pod"] == pod["metadata"]["name"]
        assert line["before"]["main"]["requests"] == {"cpu": "500m", "memory": "500Mi"}
    # Filling the other two takes seconds of CPU, which on a busy machine counts as starvation for an hour.
    space.pod("small", where=lambda pod: millicores(pod) < 500)
    assert {(kind, code) for kind, _, code in daemonfit.writes(space)} <= {("resize", 200), ("resize", 409)}
    assert wait_for(lambda: space.events("Resized"), 60, "an Event")
    template = space.cluster.api("GET", f"/apis/apps/v1/namespaces/{space.name}/daemonsets/daemon")
    assert template["metadata"]["generation"] == 1


@pytest.mark.every_version
def test_limits_and_native_sidecars_follow_into_the_kernel(daemonfit, space):
    main = container(hold(20), {"cpu": "10m", "memory": "32Mi"}, {"memory": "64Mi"})
    sidecar = container(
        hold(10), {"cpu": "10m", "memory": "200Mi"}, {"memory": "256Mi"}, "side", restartPolicy="Always"
    )
    space.apply(daemon_set(["small"], main, initContainers=[sidecar]))
    pod = space.pod("small")
    space.run_in(pod, hold(39))
    daemonfit.await_usage("small", space, 59)
    space.apply(need_policy())

    pod = space.pod("small", where=lambda pod: memory(pod) > 59 and memory(pod, name="side") < 30)
    daemonfit.await_decision("small", space, SIZED)
    pod = space.pod("small")
    limit = memory(pod, "limits")
    assert limit > 80
    assert memory(pod, "limits", "side") == 256
    assert kernel_memory_limits(space.cluster, "small", pod) == [limit + 256, limit]
    assert restarts(pod) == 0


def test_nothing_is_written_without_a_policy_or_in_mode_off(daemonfit, space):
    oversized = container(hold(30), {"cpu": "100m", "memory": "300Mi"})
    space.apply(daemon_set(["large"], oversized), daemon_set(["large"], oversized, name="off"))
    space.apply(need_policy("off", update={"updateMode": "Off"}))
    # Without a policy, the recommendation has the default reserve: half of the way from the need to the template.
    for name, reason, least, most in (("daemon", "NoPolicy", 165, 180), ("off", "ModeOff", 30, 60)):

        def warm(name=name):
            status = daemonfit.status("large", space, name)
            return (
                status and status["containers"][0]["evidence"].get("cpu", {}).get("observedSeconds", 0) > 7 and status
            )

        status = wait_for(warm, 60, "the warm-up to pass")
        assert status["decision"]["reason"] == reason
        assert least < int(status["containers"][0]["recommended"]["requests"]["memory"].removesuffix("Mi")) < most
    assert daemonfit.writes(space) == []
    assert len(daemonfit.audit("large", space, daemonSet="daemon")) == 1


def test_dry_run_says_what_it_would_do_and_sizes_no_pod(daemonfit, space):
    daemonfit.upgrade(agent_args=(*QUICK, "--dry-run"))
    try:
        space.apply(daemon_set(["small"], container(hold(80), {"cpu": "100m", "memory": "16Mi"})), need_policy())
        line = daemonfit.await_audit("small", space, event="would-resize")
        assert (line["reason"], line["before"]["main"]["requests"]["memory"]) == ("Grow", "16Mi")
        first = space.pod("small")
        wait_for(lambda: daemonfit.entry("small", space).get("recommended"), 60, "the report")
        space.kubectl("delete", "pod", first["metadata"]["name"])
        assert memory(space.pod("small", where=lambda pod: uid(pod) != uid(first))) == 16
        assert daemonfit.writes(space) == []
        space.kubectl("delete", "sizingpolicy", "daemon")
    finally:
        daemonfit.upgrade()


def test_readings_agree_with_the_kubelets(daemonfit, space):
    busy = "while :; do :; done & " + hold(64)
    space.apply(daemon_set(["large"], container(busy, {"cpu": "100m", "memory": "100Mi"}, {"cpu": "100m"})))
    name = space.pod("large")["metadata"]["name"]
    daemonfit.await_usage("large", space, 64)
    filled_at, seen = time.time(), []

    def kubelet_reading():
        usage = (daemonfit.status("large", space) or {"containers": [{"usage": None}]})["containers"][0]["usage"]
        seen.extend([usage] if usage else [])
        text = space.cluster.api("GET", "/api/v1/nodes/large/proxy/metrics/resource")
        found = dict(re.findall(rf'^container_(\w+)\{{container="main".*pod="{name}"\}} (\S+ \d+)$', text, re.M))
        cpu, at = map(float, found.get("cpu_usage_seconds_total", "0 0").split())
        steady = cpu > 1 and at / 1000 > filled_at + 1
        return steady and seen and seen[-1]["cpuSeconds"] > cpu and (cpu, at / 1000, found)

    cpu, at, found = wait_for(kubelet_reading, PATIENCE, "the kubelet's figures", 0.4)
    working_set = float(found["memory_working_set_bytes"].split()[0])
    nearest = min(seen, key=lambda usage: abs(parse_time(usage["time"]) - at))
    apart = abs(parse_time(nearest["time"]) - at)
    assert nearest["memoryBytes"]["workingSet"] == pytest.approx(working_set, abs=MI)
    # At a 100m limit, the counters can differ by a tenth of the time between the two readings.
    # Either reader can also stall between taking the time and the counter.
    assert nearest["cpuSeconds"] == pytest.approx(cpu, abs=0.1 * apart + 0.06)


def test_history_survives_a_restart_of_the_agent_and_a_rollout(daemonfit, space):
    space.apply(daemon_set(["small"], container(hold(30), {"cpu": "50m", "memory": "300Mi"})))
    space.apply(need_policy(controlledResources=["memory"]))
    first = space.pod("small", where=lambda pod: memory(pod) < 60)
    space.run_in(first, "dd if=/dev/zero bs=100M count=1 | until [ -e /dev/shm/done ]; do sleep 0.5; done")
    daemonfit.await_usage("small", space, 130)
    space.run_in(first, "touch /dev/shm/done")
    space.pod("small", where=lambda pod: memory(pod) > 130)
    daemonfit.await_decision("small", space, SIZED)
    size = memory(space.pod("small"))
    daemonfit.await_birth("small", space, lambda request: request == size)

    daemonfit.restart_agent("small")
    space.kubectl("rollout", "restart", "daemonset/daemon")
    second = space.pod("small", where=lambda pod: uid(pod) != uid(first))
    assert (memory(second), second["metadata"]["generation"]) == (size, 1), "born at the node's size"
    stays(lambda: memory(space.pod("small")) == size, 7, "the size that the remembered peak calls for")


def test_a_raised_template_stands_until_the_revision_has_evidence(daemonfit, space):
    """A person's increase outweighs what the last revision used."""
    space.apply(daemon_set(["small"], container(hold(120), {"cpu": "5m", "memory": "300Mi"})), need_policy())
    first = space.pod("small", where=lambda pod: memory(pod) < 200)
    daemonfit.await_birth("small", space, lambda request: request < 200)
    space.apply(daemon_set(["small"], container(hold(120), {"cpu": "5m", "memory": "600Mi"})))
    second = space.pod("small", where=lambda pod: uid(pod) != uid(first) and memory(pod) < 200)

    lines = daemonfit.audit("small", space, pod=second["metadata"]["name"])
    shrink = next(
        line for line in lines if line["reason"] == "Shrink" and line["after"]["main"]["requests"]["memory"] != "600Mi"
    )
    assert shrink["before"]["main"]["requests"]["memory"] == "600Mi"
    assert "WarmingUp" in [line["reason"] for line in lines[: lines.index(shrink)]]


@pytest.mark.every_version
def test_vpas_container_settings_are_honoured(daemonfit, space):
    requests = {"cpu": "100m", "memory": "100Mi"}
    uses = {"main": 5, "off": 5, "capped": 80}
    containers = [container(hold(used), requests, {"memory": "100Mi"}, name) for name, used in uses.items()]
    sizing = need_policy(controlledResources=["cpu"], minAllowed={"cpu": "40m"})
    sizing["spec"]["resourcePolicy"]["containerPolicies"] += [
        {"containerName": "off", "mode": "Off"},
        {"containerName": "capped", "maxAllowed": {"memory": "60Mi"}, "controlledValues": "RequestsOnly"},
    ]
    space.apply(daemon_set(["large"], *containers), sizing)
    pod = space.pod("large", where=lambda pod: millicores(pod) == 40 and memory(pod, name="capped") == 60)
    assert [memory(pod), memory(pod, name="off"), millicores(pod, name="off")] == [100, 100, 100]
    assert [memory(pod, "limits", name) for name in ("main", "off", "capped")] == [100, 100, 100]
    assert "raise maxAllowed" in daemonfit.await_audit("large", space, reason="MaxAllowed")["message"]


def test_endpoints(daemonfit, space):
    space.apply(daemon_set(["small"], container(hold(40), {"cpu": "10m", "memory": "16Mi"})))
    daemonfit.await_usage("small", space, 40)
    space.apply(need_policy())
    pod = space.pod("small", where=lambda pod: memory(pod) > 40)
    daemonfit.await_audit("small", space, event="verified")
    assert daemonfit.get("small", "/healthz") == daemonfit.get("small", "/readyz") == "ok\n"

    node = daemonfit.get("small", "/status")["node"]
    assert (node["allocatable"]["memory"], node["maxPods"], node["conditions"]) == ("2Gi", 110, ["Ready"])
    assert node["runningPods"] >= 2
    assert node["host"]["memoryAvailableBytes"] < 2048 * MI < node["host"]["memoryTotalBytes"]

    families = text_string_to_metric_families(daemonfit.get("small", "/metrics"))
    own = [sample for family in families for sample in family.samples if sample.labels.get("namespace") == space.name]
    requests = {s.labels["stage"]: s.value for s in own if s.name == "daemonfit_container_memory_request_bytes"}
    assert (requests["template"], requests["applied"]) == (16 * MI, memory(pod) * MI)
    assert sum(sample.value for sample in own if sample.name == "daemonfit_resizes_total") >= 1
