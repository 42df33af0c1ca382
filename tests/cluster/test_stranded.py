"""Daemons without a policy are missing from a node, and daemonfit names them."""

import json

import pytest

from tests.cluster.kit import container, daemon_set
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "small"


def test_a_daemon_without_room_or_quota_is_named_by_status_doctor_and_the_metric(daemonfit, space, command):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "budget"}}
    space.apply(quota | {"spec": {"hard": {"requests.cpu": "100m"}}})
    wait_for(
        lambda: space.cluster.api("GET", f"{space.path}/resourcequotas/budget")["status"].get("used"), 60, "a quota"
    )
    too_large = container(requests={"cpu": "1m", "memory": "3Gi"})
    space.apply(
        daemon_set([NODE], too_large, name="roomless"),
        daemon_set([NODE], too_large, name="refused", nodeName=NODE),
        daemon_set([NODE], container(requests={"cpu": "200m"}), name="rationed"),
    )
    [coordinator] = daemonfit.pods("coordinator")
    metrics = f"/api/v1/namespaces/daemonfit/pods/{coordinator['metadata']['name']}:9644/proxy/metrics"

    def series():
        lines = daemonfit.cluster.api("GET", metrics).splitlines()
        return sorted(line for line in lines if "pod_stranded{" in line and f'"{space.name}"' in line)

    refused, roomless, rationed = wait_for(lambda: len(found := series()) == 3 and found, 90, "the metric to name all")
    assert 'cause="KubeletRefusal",daemonset="refused"' in refused
    assert 'cause="NoRoom",daemonset="roomless",lacks="memory"' in roomless and f'target_node="{NODE}"' in roomless
    assert 'cause="Quota",daemonset="rationed",lacks="requests.cpu",quota="budget"' in rationed

    def all_named():
        status = json.loads(command("status", "-n", space.name, "-o", "json").stdout)
        return len(status["stranded"]) == 3 and status

    with daemonfit.without_coordinator():
        # The controller makes a new pod for each one that the kubelet refuses, ever more slowly.
        status = wait_for(all_named, 90, "status to name all three")
        doctor = command("doctor", "-n", space.name, check=False)
    assert {(each["daemonSet"], each["cause"], *each["lacks"], *each["nodes"]) for each in status["stranded"]} == {
        (f"{space.name}/roomless", "NoRoom", "memory", NODE),
        (f"{space.name}/refused", "KubeletRefusal", "memory", NODE),
        (f"{space.name}/rationed", "Quota", "requests.cpu", NODE),
    }
    assert ("Stranded", "problem") in [(each["check"], each["level"]) for each in status["health"]]
    said = " ".join(doctor.stdout.split())
    assert doctor.returncode == 1
    assert f"on {NODE} cannot start: the daemon is missing for lack of memory" in said
    assert f"rationed has no pod on {NODE}: ResourceQuota budget is out of requests.cpu; raise the quota" in said
