"""What takes the whole fleet: learned sizes, autoscalers' samples, surges, canaries and shrink stops."""

import json

import pytest

from agent.cli.split import SPLIT_LABEL
from agent.kube.decoders.fleet import parse_samples
from agent.kube.decoders.nodes import parse_node
from agent.kube.decoders.policies import parse_policy
from agent.kube.paths import NODE_CLAIMS
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Workload
from agent.model.quantity import MEMORY
from agent.model.rule import NodeShape
from agent.sizing.decide.autoscaler import LEAST_QUIET_SECONDS
from tests.cluster.kit import (
    MI,
    PATIENCE,
    REPORTS,
    container,
    daemon_set,
    fill,
    hold,
    is_ready,
    mebibytes,
    memory,
    millicores,
    need_policy,
    policy,
    stays,
    uid,
)
from tests.testbed import NodeSpec, wait_for

pytestmark = pytest.mark.cluster


def stored_policy(space, name="daemon"):
    return space.cluster.api("GET", f"/apis/daemonfit.dev/v1alpha1/namespaces/{space.name}/sizingpolicies/{name}")


def await_condition(space, kind, status="True"):
    def found():
        conditions = stored_policy(space).get("status", {}).get("conditions", [])
        return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)

    return wait_for(found, 60, f"{kind} to be {status}")


def with_spec(subject, **fields):
    return subject | {"spec": subject["spec"] | fields}


def successor(space, node, old, name="daemon"):
    return space.pod(node, name, where=lambda pod: uid(pod) != uid(old))


def born_with(daemonfit, space, node):
    """The memory request, in Mi, of each pod that the webhook sized on that node."""
    logs = (f"/api/v1/namespaces/daemonfit/pods/{p['metadata']['name']}/log" for p in daemonfit.pods("coordinator"))
    text = "".join(daemonfit.cluster.api("GET", path) for path in logs)
    lines = (json.loads(line) for line in text.splitlines() if line.startswith("{"))
    births = (line for line in lines if (line["event"], line["namespace"], line["node"]) == ("birth", space.name, node))
    return [mebibytes(line["after"]["main"]["requests"]) for line in births]


def test_a_new_larger_node_gets_the_size_that_the_fleet_predicts(daemonfit, space, add_node):
    uses = {"small": 30, "medium": 60, "large": 120, "static": 120, "huge": 240}
    space.apply(daemon_set(uses, container(hold(uses), {"cpu": "10m", "memory": "50Mi"})))
    add_node(NodeSpec("medium", 4))
    for node in ("small", "medium", "large", "static"):
        daemonfit.await_usage(node, space, uses[node])
    space.apply(need_policy(update={"updateMode": "Initial"}, controlledResources=["memory"]))

    def rule():
        return parse_policy(json.dumps(stored_policy(space)).encode()).rule_for("main", MEMORY)

    learned = wait_for(rule, 90, "a learned rule")
    assert "per GiB" in stored_policy(space)["status"]["model"]
    add_node(NodeSpec("huge", 16))
    pod = space.pod("huge")
    node = parse_node(json.dumps(space.cluster.api("GET", "/api/v1/nodes/huge")).encode())
    predicted = [each.predict(NodeShape.of(node, 2, "")) / MI for each in (learned, rule())]
    assert min(abs(memory(pod) - each) for each in predicted) <= 1
    assert born_with(daemonfit, space, "huge") == [memory(pod)]
    assert 240 < memory(pod) < 480


def test_a_surge_passes_a_shrunk_and_a_grown_pod_on_a_full_node(daemonfit, space):
    """The new pod must start beside the old one, whatever daemonfit made of that one."""
    surge = {"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    for name, used, request in (("daemon", 20, "500Mi"), ("grown", 1, "200Mi")):
        main = container(hold(used), {"cpu": "5m", "memory": request})
        space.apply(with_spec(daemon_set(["small"], main, name=name), **surge))
    space.apply(need_policy(), need_policy("grown", minAllowed={"memory": "400Mi"}))
    shrunk = space.pod("small", where=lambda pod: memory(pod) < 100)
    grown = space.pod("small", "grown", where=lambda pod: memory(pod) == 400)
    fill(space, "small", leaving_mebibytes=100)
    wait_for(lambda: daemonfit.entry("small", space).get("templateFits") is False, 60, "the report")

    space.kubectl("rollout", "restart", "daemonset/daemon")
    assert memory(successor(space, "small", shrunk)) < 100
    wait_for(lambda: len(space.pods()) == 1, 60, "the old pod to go")
    space.kubectl("rollout", "restart", "daemonset/grown")
    space.pod("small", "grown", where=lambda pod: uid(pod) != uid(grown) and memory(pod) == 400)
    assert born_with(daemonfit, space, "small")[-1] <= 100
    assert space.pod("small", "filler")
    wait_for(lambda: stored_policy(space)["status"]["nodesWhereTemplateDoesNotFit"], 60, "the policy to count the node")


def test_a_canary_is_resized_and_born_sized_only_on_its_nodes(daemonfit, space):
    space.apply(daemon_set(["small", "large"], container(hold(1), {"cpu": "5m", "memory": "20Mi"})))
    first = {node: space.pod(node) for node in ("small", "large")}
    canary = {"matchLabels": {"kubernetes.io/hostname": "large"}}
    space.apply(
        with_spec(need_policy(minAllowed={"memory": "100Mi"}, controlledResources=["memory"]), nodeSelector=canary)
    )
    space.pod("large", where=lambda pod: memory(pod) == 100)
    daemonfit.await_birth("large", space, lambda request: request == 100)
    stays(lambda: memory(space.pod("small")) == 20, 2, "the template's size outside the canary")

    space.kubectl("delete", "pods", "-l", "app=daemon")
    second = {node: successor(space, node, old) for node, old in first.items()}
    assert (memory(second["small"]), "annotations" in second["small"]["metadata"]) == (20, False)
    assert (memory(second["large"]), second["large"]["metadata"]["generation"]) == (100, 1)


def test_failures_after_shrinks_stop_shrinking_until_the_policy_is_edited(space):
    probe = {"exec": {"command": ["sh", "-c", "test ! -e /dev/shm/broken"]}}
    probe |= {"periodSeconds": 1, "failureThreshold": 1, "timeoutSeconds": 60}
    main = container(hold(20), {"cpu": "5m", "memory": "300Mi"}, readinessProbe=probe)
    space.apply(daemon_set(["small", "large"], main), need_policy())
    for node in ("small", "large"):
        space.run_in(space.pod(node, where=lambda pod: memory(pod) < 100), "touch /dev/shm/broken")
    assert "on large, small; a new revision" in await_condition(space, "ShrinkingStopped")["message"]

    space.apply(need_policy(maxAllowed={"memory": "1Gi"}))
    await_condition(space, "ShrinkingStopped", "False")
    stays(lambda: "shrinkStop" not in stored_policy(space)["status"]["fleet"], 3, "the end of the stop")


@pytest.fixture(scope="class")
def karpenter(daemonfit):
    def choose(autoscaler):
        deployment = ("-n", "daemonfit", "deployment/daemonfit-coordinator")
        daemonfit.cluster.kubectl("set", "env", *deployment, f"DAEMONFIT_AUTOSCALER={autoscaler}")
        daemonfit.cluster.kubectl("rollout", "status", *deployment, "--timeout=120s")
        wait_for(lambda: all(map(is_ready, daemonfit.pods("coordinator"))), 60, "the old coordinator to go")

    choose("karpenter")
    yield
    choose("auto")


def marks(space, node):
    return space.cluster.api("GET", f"{REPORTS}/{node}").get("status", {}).get("sampled", [])


def observe_until_sampled(space, node, pod):
    def marked():
        return uid(pod) in [mark["podUid"] for mark in marks(space, node)]

    space.apply(need_policy(update={"updateMode": "Off"}))
    wait_for(marked, 60, "the pod to be named as the sample")


def test_a_split_moves_only_the_nodes_that_are_labelled(cluster, daemonfit, space, command, tmp_path):
    def owners():
        pods = cluster.api("GET", f"/api/v1/namespaces/{space.name}/pods")["items"]
        running = (pod for pod in pods if is_ready(pod))
        found = sorted((pod["spec"]["nodeName"], pod["metadata"]["ownerReferences"][0]["name"]) for pod in running)
        return len(found) == len(pods) and found

    nodes = ["large", "small", "static"]
    manifest = daemon_set(nodes, container(hold(20), {"cpu": "5m", "memory": "400Mi"}))
    manifest["metadata"]["namespace"] = space.name
    manifest["spec"]["updateStrategy"] = {"rollingUpdate": {"maxUnavailable": "100%"}}
    cluster.kubectl("label", "nodes", *nodes, f"{INSTANCE_TYPE_LABEL}=tiny")
    try:
        space.apply(manifest, policy(update={"updateMode": "Off"}))
        (base := tmp_path / "base").mkdir()
        (base / "daemon.yaml").write_text(json.dumps(manifest))
        (base / "kustomization.yaml").write_text("resources: [daemon.yaml]\n")
        split = ("split", f"{space.name}/daemon", "--base", str(base), "--dir", str(tmp_path / "split"))
        wait_for(lambda: command(*split, check=False).returncode == 0, PATIENCE, "three measured nodes", 2)
        cluster.kubectl("apply", "--server-side", "--force-conflicts", "-k", tmp_path / "split")
        space.kubectl("rollout", "status", "daemonset/daemon", "--timeout=90s")
        wait_for(lambda: owners() == [(node, "daemon") for node in nodes], 60, "the original on every node")

        cluster.kubectl("label", "node", "small", f"{SPLIT_LABEL}=true")
        moved = [("large", "daemon"), ("small", "daemon-small"), ("static", "daemon")]
        wait_for(lambda: owners() == moved, 60, "the copy to take over")
        assert 200 < memory(space.pod("small")) < 260
        assert stored_policy(space, "daemon-small")["spec"]["updatePolicy"]["updateMode"] == "Off"
    finally:
        cluster.kubectl("label", "nodes", *nodes, f"{INSTANCE_TYPE_LABEL}-", f"{SPLIT_LABEL}-")


@pytest.fixture
def order_node(cluster):
    """Makes a NodeClaim, as Karpenter does."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "karpenter.sh", "scope": "Cluster", "names": {"kind": "NodeClaim", "plural": "nodeclaims"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    name, kind = (
        "nodeclaims.karpenter.sh",
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"},
    )
    cluster.apply(kind | {"metadata": {"name": name}, "spec": spec})
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")

    def order(memory):
        claim = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"generateName": "default-"}}
        claim |= {"spec": {"resources": {"requests": {"memory": memory}}}}
        cluster.api("POST", NODE_CLAIMS, claim)

    yield order
    cluster.kubectl("delete", "crd", name)


def saved_samples(space):
    """The daemon's lowest memory request of each minute, in Mi."""
    stored = space.cluster.api("GET", "/api/v1/namespaces/daemonfit/configmaps/daemonfit-samples")
    pools = parse_samples(json.dumps(stored).encode()).lows.get(Workload(space.name, "daemon"), {})
    return [lows["main"][MEMORY] / MI for lows in pools.get("", {}).values()]


@pytest.mark.usefixtures("karpenter")
class TestUnderKarpenter:
    def test_the_fallback_gives_the_replacement_its_size(self, daemonfit, space):
        size = {"cpu": "100m", "memory": "128Mi"}
        space.apply(daemon_set(["static"], container(hold(5), size, size)))
        first = space.pod("static")
        observe_until_sampled(space, "static", first)
        space.apply(need_policy(update={"minReplicas": 1}, minAllowed={"cpu": "300m"}))
        assert millicores(successor(space, "static", first)) == 300
        assert stored_policy(space)["status"]["fleet"]["autoscaler"] == "Karpenter"
        assert [code for kind, _, code in daemonfit.writes(space) if kind == "eviction"] == [201]

    def test_the_newest_pod_is_held_at_the_reference_until_a_newer_one_comes(self, daemonfit, space):
        """Karpenter plans every node with the newest pod's requests."""
        space.apply(daemon_set(["small", "large"], container(hold(20), {"cpu": "5m", "memory": "500Mi"})))
        space.pod("small")
        first = space.pod("large")
        space.kubectl("delete", "pod", first["metadata"]["name"])
        newest = successor(space, "large", first)
        observe_until_sampled(space, "large", newest)
        space.apply(need_policy(controlledResources=["memory"]))
        older = space.pod("small", where=lambda pod: memory(pod) < 100)
        wait_for(lambda: daemonfit.entry("large", space).get("reason") == "AutoscalerSample", 30, "the hold")
        assert (memory(space.pod("large")), daemonfit.audit("large", space, event="resize")) == (500, [])

        daemonfit.await_birth("small", space, lambda request: request < 100)
        space.kubectl("delete", "pod", older["metadata"]["name"])
        space.pod("small", where=lambda pod: uid(pod) != uid(older) and memory(pod) == 500)
        assert born_with(daemonfit, space, "small")[-1] < 100
        assert daemonfit.audit("small", space, event="resize", reason="Reference")
        assert uid(space.pod("large", where=lambda pod: memory(pod) < 100)) == uid(newest)

    def test_a_bought_node_keeps_room_for_its_pods_across_a_restart(self, daemonfit, space, order_node, add_node):
        """The node is bought while the sample is 110Mi, with 40Mi to spare, and opens late."""
        cluster, taint = space.cluster, "example.com/starting:NoSchedule"
        main = container(hold({"small": 20, "bought": 300}), {"cpu": "5m", "memory": "500Mi"})
        space.apply(daemon_set(["small", "bought"], main, tolerations=[{"operator": "Exists"}]))
        space.apply(need_policy(controlledResources=["memory"], maxAllowed={"memory": "110Mi"}))
        wait_for(lambda: 110 in saved_samples(space), PATIENCE, "the low sample to be saved")
        order_node("1Gi")
        wait_for(lambda: any(mark.get("planned") for mark in marks(space, "small")), 30, "the order to be noticed")
        space.apply(need_policy(controlledResources=["memory"]))
        stays(lambda: memory(space.pod("small")) == 110, 5, "the sample, while a node starts")
        cluster.kubectl("delete", "nodeclaims", "--all")
        space.pod("small", where=lambda pod: memory(pod) == 500)
        order_node(f"{2048 - 40}Mi")

        daemonfit.upgrade("coordinator.autoscaler=karpenter")
        assert 110 in saved_samples(space)
        with daemonfit.without_coordinator():
            pass
        add_node(NodeSpec("bought", 2))
        cluster.kubectl("taint", "node", "bought", taint)
        assert memory(space.pod("bought")) == 150
        daemonfit.await_usage("bought", space, 300)
        stays(lambda: memory(space.pod("bought")) == 150, LEAST_QUIET_SECONDS + 5, "the birth request")

        cluster.kubectl("taint", "node", "bought", f"{taint}-")
        application = fill(space, "bought", leaving_mebibytes=0)
        assert memory(space.pod("bought")) == 150
        cluster.kubectl("delete", "nodeclaims", "--all")
        space.kubectl("delete", "pod", application["metadata"]["name"])
        space.pod("bought", where=lambda pod: memory(pod) == 500)

    def test_with_no_coordinator_a_bought_nodes_pod_goes_to_what_was_planned(self, daemonfit, space, add_node):
        """It is born at the template's size, and would leave no room for the pods that the node was bought for."""
        main = container(hold(20), {"cpu": "5m", "memory": "500Mi"})
        space.apply(daemon_set(["small", "large", "static", "bought"], main))
        learned = need_policy(controlledResources=["memory"], minAllowed={"memory": "150Mi"})
        learned["spec"]["referenceSize"] = "Learned"
        space.apply(learned)

        def reference():
            return stored_policy(space).get("status", {}).get("fleet", {}).get("reference", {}).get("main", {})

        wait_for(lambda: reference().get("memory") == "150Mi", PATIENCE, "the reference to be learned")
        with daemonfit.without_coordinator():
            add_node(NodeSpec("bought", 2))
            space.pod("bought", where=lambda pod: memory(pod) == 150)
            assert daemonfit.audit("bought", space, event="resize", reason="Reference")
