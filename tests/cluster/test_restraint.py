"""What daemonfit must not do: take room that is not free, fight another sizer, or hammer the API."""

import pytest

from tests.cluster.kit import (
    container,
    daemon_set,
    fill,
    hold,
    is_at_least,
    memory,
    need_policy,
    policy,
    restarts,
    stays,
    uid,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

VPA_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "verticalpodautoscalers.autoscaling.k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, only for tests"},
    },
    "spec": {
        "group": "autoscaling.k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "VerticalPodAutoscaler", "plural": "verticalpodautoscalers"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}
UNDERSIZED = container(hold(60), {"cpu": "1m", "memory": "16Mi"})


def test_more_than_the_node_holds_gets_what_fits(daemonfit, space):
    """The rest is reported as unmet."""
    space.apply(daemon_set(["small"], UNDERSIZED), policy(minAllowed={"memory": "8Gi"}))
    pod = space.pod("small", where=lambda pod: memory(pod) > 1024)
    line = daemonfit.await_audit("small", space, event="hold", reason="NodeCapacity")
    assert "8Gi" in line["message"]
    assert daemonfit.get("small", "/status")["node"]["free"]["memory"] == "0"
    assert not daemonfit.audit("small", space, event="take-back")

    if is_at_least(space.cluster, 1, 36):
        return  # The API server lets no such patch through to the kubelet.

    # The kubelet's own form of the refusal, as when a node has shrunk under a patch.
    too_large = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"memory": "8Gi"}}}]}}
    path = f"{space.path}/pods/{pod['metadata']['name']}/resize"
    space.cluster.api("PATCH", path, too_large, "application/strategic-merge-patch+json")
    daemonfit.await_audit("small", space, event="take-back", reason="NodeCapacity")
    settled = space.pod("small", where=lambda p: not any("Resize" in c["type"] for c in p["status"]["conditions"]))
    assert (uid(settled), memory(settled)) == (uid(pod), memory(pod))


def test_free_room_is_spent_once_and_no_neighbour_dies(daemonfit, space):
    """The kubelet would kill a neighbour for a critical pod that grows too far."""
    main = container(hold(10), {"cpu": "5m", "memory": "300Mi"})
    space.apply(
        daemon_set(["small"], main, name="cni", priorityClassName="system-node-critical"), daemon_set(["small"], main)
    )
    space.pod("small", "cni"), space.pod("small")
    filler = fill(space, "small", leaving_mebibytes=100)
    space.apply(policy("cni", minAllowed={"memory": "800Mi"}), policy(minAllowed={"memory": "800Mi"}))

    def together():
        return memory(space.pod("small", "cni")) + memory(space.pod("small"))

    wait_for(lambda: together() == 700, 60, "the free room to be spent")
    for name in ("cni", "daemon"):
        daemonfit.await_audit("small", space, daemonSet=name, reason="NoRoom")
    stays(lambda: together() == 700, 4, "the sizes")
    assert (uid(pod := space.pod("small", "filler")), restarts(pod)) == (uid(filler), 0)
    assert not daemonfit.audit("small", space, reason="Deferred")


def test_a_second_policy_or_an_active_vpa_is_named_and_not_fought(daemonfit, space):
    """Two controllers would undo each other's resizes."""
    space.cluster.apply(VPA_CRD)
    space.kubectl("wait", "--for=condition=Established", "crd", VPA_CRD["metadata"]["name"])
    vpa = policy(name="old", update={"updateMode": "Recreate"})
    space.apply(vpa | {"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler"})
    space.apply(policy(), policy("twice"), policy("twice", name="twice-again"))
    space.apply(daemon_set(["large"], UNDERSIZED), daemon_set(["large"], UNDERSIZED, name="twice"))

    operator = space.cluster.api("POST", f"{space.path}/configmaps", {"metadata": {"name": "operator"}})
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "operator"}
    owned = daemon_set(["large"], container(requests={"cpu": "1m", "memory": "12Mi"}), name="owned")
    owned["metadata"]["ownerReferences"] = [owner | {"uid": uid(operator), "controller": True}]
    boosts = policy(name="boosts", update={"updateMode": "Off"})
    boosts["spec"] |= {"targetRef": owner, "startupBoost": {"cpu": {"type": "Factor", "factor": 2}}}
    space.apply(boosts | {"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler"})
    space.apply(owned, policy("owned", controlledResources=[]))

    for name, other in (
        ("daemon", "VerticalPodAutoscaler old"),
        ("twice", "SizingPolicy twice-again"),
        ("owned", "VerticalPodAutoscaler boosts"),
    ):
        assert other in daemonfit.await_audit("large", space, daemonSet=name, reason="Conflict")["message"]
    stays(lambda: daemonfit.writes(space) == [], 3, "the hold")
    space.kubectl("delete", "verticalpodautoscaler/old", "sizingpolicy/twice-again")
    for name in ("daemon", "twice"):
        space.pod("large", name, where=lambda pod: memory(pod) > 60)


def test_a_used_up_quota_gets_a_back_off_and_no_eviction(daemonfit, space):
    """A replacement would meet the same quota."""
    space.apply(daemon_set(["small", "large"], UNDERSIZED))
    pods = [space.pod(node) for node in ("small", "large")]
    for node in ("small", "large"):
        daemonfit.await_usage(node, space, 60)
    quota = {"hard": {"requests.memory": "32Mi"}}
    space.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "tight"}, "spec": quota})
    wait_for(lambda: space.cluster.api("GET", f"{space.path}/resourcequotas/tight")["status"].get("used"), 60, "quota")
    space.apply(policy())

    for node in ("small", "large"):
        assert "exceeded quota: tight" in daemonfit.await_audit(node, space, reason="Quota")["message"]
    stays(lambda: len(daemonfit.writes(space)) <= 4, 8, "the back-off")
    assert {(kind, code) for kind, _, code in daemonfit.writes(space)} == {("resize", 403)}
    assert [uid(space.pod(node)) for node in ("small", "large")] == [uid(pod) for pod in pods]
    assert len(daemonfit.audit("small", space, reason="Quota")) == 1


def test_a_limit_range_bounds_the_patch_before_it_is_sent(daemonfit, space):
    rule = {"type": "Container", "max": {"memory": "200Mi"}, "maxLimitRequestRatio": {"memory": "4"}}
    space.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "range"}, "spec": {"limits": [rule]}})
    main = container(hold(5), {"cpu": "50m", "memory": "100Mi"}, {"memory": "160Mi"})
    space.apply(daemon_set(["large"], main), daemon_set(["large"], main, name="big"))
    space.apply(need_policy(), policy("big", minAllowed={"memory": "300Mi"}))
    space.pod("large", where=lambda pod: memory(pod) == 40)
    space.pod("large", "big", where=lambda pod: memory(pod) == memory(pod, "limits") == 200)
    assert {code for _, _, code in daemonfit.writes(space)} <= {200, 409}
