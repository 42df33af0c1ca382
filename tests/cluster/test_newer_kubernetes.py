"""What changes in place from Kubernetes 1.36, and what does not on an older kubelet under that API server."""

import json

import pytest

from agent.daemon.actuator import resize_failure
from agent.kube.client import Client, Patch, load_credentials
from agent.kube.errors import ApiError
from tests.cluster.kit import (
    MI,
    PATIENCE,
    application,
    container,
    daemon_set,
    fill,
    hold,
    is_unschedulable,
    mebibytes,
    memory,
    need_policy,
    restarts,
    stays,
    uid,
)
from tests.testbed import NodeSpec, wait_for
from tests.testbed.cluster import DEFAULT_VERSION

pytestmark = [pytest.mark.cluster, pytest.mark.kubernetes(since=36)]

NODE = "small"
ALONE = {"minReplicas": 1}
TIGHT = {"memory": "16Mi"}
STARVED_INIT = container("dd if=/dev/zero of=/dev/null bs=30M count=1", TIGHT, TIGHT, name="prepare")


def in_force(pod, kind="requests"):
    return pod["status"].get("resources", {}).get(kind, {})


@pytest.mark.kubernetes(until=36)
def test_a_pod_without_a_limit_is_resized_as_a_whole_and_only_what_is_free_counts_as_freed(daemonfit, space, command):
    whole = {"requests": {"cpu": "500m", "memory": "200Mi"}}
    space.apply(daemon_set([NODE], container(hold(20)), resources=whole))
    first = space.pod(NODE)
    name = first["metadata"]["name"]
    space.apply(need_policy(update={"updateMode": "InPlace"}, maxAllowed={"cpu": "100m"}))
    daemonfit.await_audit(NODE, space, event="verified")
    spec = space.pod(NODE)["spec"]["resources"]
    assert (spec["requests"]["cpu"] != "500m", spec["requests"]["memory"], spec.get("limits")) == (True, "200Mi", None)

    def freed():
        parts = json.loads(command("report", "-n", space.name, "-o", "json").stdout)["daemonSets"]
        return parts and parts[0]["total"]["freed"]["cpuMillicores"] and parts[0]["total"]["freed"]

    assert wait_for(freed, 60, "the report to show the resize", 1)["memoryBytes"] == 0
    assert "limits" not in daemonfit.entry(NODE, space)["applied"]["(pod)"]
    assert "8589934592" not in command("explain", "-n", space.name, name).stdout

    space.run_in(first, hold(220))
    # The status keeps its first memory request for the pod's life.
    grown = space.pod(NODE, where=lambda pod: mebibytes(pod["spec"]["resources"]["requests"]) > 240)
    wait_for(lambda: mebibytes(daemonfit.entry(NODE, space)["applied"]["(pod)"]["requests"]) > 240, 60, "the report")
    assert (uid(grown), restarts(grown)) == (uid(first), 0)


@pytest.mark.kubernetes(until=36)
def test_the_scheduler_counts_a_pod_level_memory_request_that_was_lowered(daemonfit, space):
    """The agent relies on this when it leaves such a cut to the next pod."""
    space.apply(daemon_set([NODE], container(), resources={"requests": {"cpu": "50m", "memory": "400Mi"}}))
    name = space.pod(NODE)["metadata"]["name"]
    fill(space, NODE, leaving_mebibytes=420)  # It counts no pod-level request, so 20Mi are left.
    lower = {"spec": {"resources": {"requests": {"memory": "50Mi"}}}}
    space.kubectl("patch", "pod", name, "--subresource=resize", "-p", json.dumps(lower))
    space.pod(NODE, where=lambda pod: mebibytes(pod["status"]["allocatedResources"]) == 50)
    space.apply(application("hopeful", NODE, 200))
    wait_for(lambda: is_unschedulable(space.pods("hopeful")[0]), 30, "the application to be Pending")
    stays(lambda: mebibytes(in_force(space.pod(NODE))) == 400, 3, "the old request in the status")


def test_a_pod_level_limit_is_raised_in_place(daemonfit, space):
    whole = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}}
    space.apply(daemon_set([NODE], container(hold(116)), resources=whole))
    first = space.pod(NODE)
    space.apply(need_policy(update={"updateMode": "InPlace"}))
    space.pod(NODE, where=lambda pod: mebibytes(in_force(pod, "limits")) > 160)
    space.run_in(first, hold(30))
    limit = "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes"
    assert int(space.kubectl("exec", first["metadata"]["name"], "--", "sh", "-c", limit).stdout) > 160 * MI
    stays(lambda: restarts(space.pod(NODE)) == 0, 3, "the container")


def test_an_init_container_that_runs_out_of_memory_is_raised_in_place(daemonfit, space):
    space.apply(daemon_set([NODE], container(requests=TIGHT), initContainers=[STARVED_INIT]))
    first = space.pod(NODE, ready=False, where=restarts)
    space.apply(need_policy(update={"updateMode": "InPlace"}))
    assert uid(space.pod(NODE)) == uid(first)


def test_that_pod_is_replaced_if_its_cgroup_keeps_the_old_limit(daemonfit, space):
    space.apply(daemon_set([NODE], container(requests=TIGHT, limits=TIGHT), initContainers=[STARVED_INIT]))
    first = space.pod(NODE, ready=False, where=restarts)
    space.apply(need_policy(update=ALONE))
    assert uid(space.pod(NODE, timeout=2 * PATIENCE)) != uid(first)


def test_a_restart_of_all_containers_raises_only_the_one_that_ran_out_of_memory(daemonfit, space):
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [137]}}
    script = "sleep 2; mkfifo /tmp/full; exec dd if=/dev/zero of=/tmp/full bs=30M count=1 3<>/tmp/full"
    main = container(script, TIGHT, TIGHT, restartPolicy="Never", restartPolicyRules=[rule])
    space.apply(daemon_set([NODE], main, container("sleep inf", TIGHT, {"memory": "32Mi"}, name="other")))
    space.apply(need_policy(update={"updateMode": "InPlace"}))
    daemonfit.await_audit(NODE, space, event="kill")
    daemonfit.await_usage(NODE, space, 30)
    pod = space.pod(NODE, where=lambda pod: memory(pod, "limits") > 30)
    assert memory(pod, "limits", "other") == 32


async def test_the_refusal_of_what_a_node_can_never_hold_is_understood(space):
    space.apply(application("app", NODE, 10))
    space.pod(NODE, "app")
    patch = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"memory": "1Ti"}}}]}}
    async with Client(load_credentials(str(space.cluster.kubeconfig)), "daemonfit-test") as client:
        with pytest.raises(ApiError) as refusal:
            await client.patch(f"{space.path}/pods/app/resize", patch, Patch.STRATEGIC)
    assert resize_failure(refusal.value).reason == "NodeCapacity"


def test_on_an_older_kubelet_a_new_pod_gets_what_cannot_change_in_place(daemonfit, space, add_node):
    add_node(NodeSpec("older", version=DEFAULT_VERSION))
    roomy = {"cpu": "10m", "memory": "400Mi"}
    space.apply(
        daemon_set(["older"], container(requests=TIGHT), initContainers=[STARVED_INIT], name="init"),
        daemon_set(["older"], container(hold(20)), resources={"requests": roomy}, name="whole"),
        daemon_set(["older"], container(hold(20), roomy), name="plain"),
    )
    first = {name: space.pod("older", name, ready=False) for name in ("init", "whole", "plain")}
    space.apply(*(need_policy(name, update=ALONE) for name in first))

    assert uid(space.pod("older", "plain", lambda pod: memory(pod) < 60)) == uid(first["plain"])
    whole = space.pod("older", "whole", lambda pod: uid(pod) != uid(first["whole"]))
    assert mebibytes(whole["spec"]["resources"]["requests"]) < 60
    assert uid(space.pod("older", "init")) != uid(first["init"])
    refused = [write for write in daemonfit.writes(space) if write[2] == 403]
    assert refused == [("resize", first["init"]["metadata"]["name"], 403)]
    assert not daemonfit.audit("older", space, reason="Forbidden")
