"""Sizes that a person or VPA has set, and pods whose size is the whole pod's."""

import json

import pytest

from agent.kube.decoders.pods import parse_pod
from tests.cluster.kit import container, daemon_set, hold, is_at_least, mebibytes, memory, need_policy, restarts, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "large"


def resize_by_hand(space, pod, **resources):
    patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    space.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=resize", "-p", json.dumps(patch))


def test_a_size_that_was_grown_before_the_hand_over_survives_the_next_birth(daemonfit, space):
    limit = "$(cat /sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/memory.max 2>/dev/null)"
    fills = f"until [ {limit} -gt 200000000 ]; do sleep 1; done; {hold(180)}"
    space.apply(daemon_set([NODE], container(fills, {"cpu": "10m", "memory": "16Mi"}, {"memory": "32Mi"})))
    first = space.pod(NODE)
    resize_by_hand(space, first, requests={"memory": "200Mi"}, limits={"memory": "250Mi"})
    daemonfit.await_usage(NODE, space, 180)
    space.apply(need_policy())
    daemonfit.await_birth(NODE, space, lambda request: request > 180)

    space.kubectl("delete", "pod", first["metadata"]["name"])
    second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first))
    assert memory(second, "limits") == 250
    daemonfit.await_usage(NODE, space, 180)
    assert restarts(space.pod(NODE)) == 0


@pytest.mark.every_version
def test_a_resize_by_hand_is_told_and_stands_for_a_warm_up(daemonfit, space):
    space.apply(need_policy(), daemon_set([NODE], container(hold(5), {"cpu": "10m", "memory": "100Mi"})))
    resize_by_hand(space, space.pod(NODE, where=lambda pod: memory(pod) < 50), requests={"memory": "300Mi"})
    told = daemonfit.await_audit(NODE, space, event="manual-resize")
    assert told["after"]["main"]["requests"]["memory"] == "300Mi"

    def shrinks():
        lines = daemonfit.audit(NODE, space, event="resize")
        return [
            line
            for line in lines
            if line["before"]["main"]["requests"]["memory"] == "300Mi" != line["after"]["main"]["requests"]["memory"]
        ]

    assert wait_for(shrinks, 60, "the size to follow usage again")[0]["time"] >= told["message"].rpartition(" ")[2]


@pytest.mark.kubernetes(until=36)
def test_pod_level_resources_are_sized_by_a_new_pod_where_they_cannot_change_in_place(daemonfit, space, command):
    own = container(hold(10), {"memory": "20Mi"}, name="own")
    whole = {"requests": {"cpu": "500m", "memory": "400Mi"}, "limits": {"memory": "800Mi"}}
    space.apply(daemon_set([NODE], container(hold(40)), own, resources=whole))
    first = space.pod(NODE)
    space.apply(need_policy(update={"minReplicas": 1}))

    second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first))
    resources = second["spec"]["resources"]
    assert 50 < mebibytes(resources["requests"]) < 100
    assert resources["limits"] == whole["limits"]
    assert second["spec"]["containers"][1]["resources"] == {"requests": {"memory": "20Mi"}}
    writes = [subresource for subresource, _, _ in daemonfit.writes(space)]
    # From 1.36 its CPU changes in place.
    assert [each for each in writes if each != "resize" or not is_at_least(space.cluster, 1, 36)] == ["eviction"]

    wait_for(lambda: daemonfit.entry(NODE, space)["podUid"] == uid(second), 60, "the new pod's entry")
    for shown in (daemonfit.get(NODE, "/metrics"), daemonfit.get(NODE, "/")):
        assert "(pod)" in shown
    assert "(pod)" in command("explain", "-n", space.name, second["metadata"]["name"]).stdout
    assert space.name in command("overhead", NODE, "-o", "json").stdout
    assert "PodLevelResources" in command("doctor", "-n", space.name, "-o", "json", check=False).stdout
    [reported] = json.loads(command("report", "-n", space.name, "-o", "json").stdout)["daemonSets"]
    assert reported["total"]["freed"]["memoryBytes"] > 300 * 2**20


def test_an_adopted_pod_keeps_its_template_and_gets_it_back(daemonfit, space):
    first = daemon_set([NODE], container(hold(5), {"cpu": "10m", "memory": "100Mi"}))
    space.apply(first)
    pod = space.pod(NODE)
    space.apply(need_policy())
    space.pod(NODE, where=lambda pod: memory(pod) < 50)

    space.kubectl("delete", "daemonset", "daemon", "--cascade=orphan")
    space.apply(need_policy("renamed"), first | {"metadata": {"name": "renamed"}})
    entry = wait_for(lambda: daemonfit.entry(NODE, space, "renamed"), 60, "the adopted pod's entry")
    assert (entry["podUid"], entry["template"]["main"]["requests"]["memory"]) == (uid(pod), "100Mi")
    space.kubectl("delete", "sizingpolicy", "renamed")
    space.pod(NODE, where=lambda now: (uid(now), memory(now)) == (uid(pod), 100))

    # An agent that has no record of the pod goes by the revision, which has kept the first name.
    adopted = parse_pod(json.dumps(space.pod(NODE)).encode())
    assert (adopted.workload.name, adopted.adopted_from) == ("renamed", "daemon")
    revisions = space.cluster.api("GET", f"/apis/apps/v1/namespaces/{space.name}/controllerrevisions")["items"]
    assert [each["metadata"]["name"] for each in revisions] == [f"daemon-{adopted.revision}"]
