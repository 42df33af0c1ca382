"""From a node that has gone to a patch that is in."""

import json
import time

import pytest
import yaml

from agent.kube.decoders.fleet import parse_day
from agent.model.pod import AUTHORED_ANNOTATION
from tests.cluster.kit import REPORTS, container, daemon_set, hold, mebibytes, memory
from tests.testbed import NodeSpec, wait_for

pytestmark = pytest.mark.cluster

USAGE = {"small": 20, "large": 20, "busy": 200}


def test_a_patch_covers_a_node_that_has_gone_and_then_passes_the_check(cluster, daemonfit, space, command, tmp_path):
    def suggested(*flags):
        [part] = json.loads(command("report", "-n", space.name, "-o", "json", *flags).stdout)["daemonSets"]
        return mebibytes(part["suggestedTemplate"].get("main", {}).get("requests", {})), part["evidence"]["nodes"]

    def needs(node):
        return mebibytes(daemonfit.entry(node, space).get("need", {}).get("main", {}))

    def reports():
        return [each["metadata"]["name"] for each in cluster.api("GET", REPORTS)["items"]]

    main = container(hold(USAGE), {"cpu": "50m", "memory": "64Mi"})
    sidecar = container(name="proxy", requests={"cpu": "5m", "memory": "100Mi"}, restartPolicy="Always")
    manifest = daemon_set(USAGE, main, initContainers=[container("true", name="setup"), sidecar])
    manifest["metadata"]["namespace"] = space.name
    manifest["spec"]["updateStrategy"] = {"rollingUpdate": {"maxUnavailable": "100%"}}
    cluster.add_node(NodeSpec("busy", 4))
    try:
        space.apply(manifest)
        wait_for(lambda: "busy" in reports(), 90, "the busy node's report")
        wait_for(lambda: all(needs(node) >= used for node, used in USAGE.items()), 90, "each node's need", 0.5)
    finally:
        cluster.remove_node("busy")
    wait_for(lambda: "busy" not in reports(), 60, "its report to go")
    wait_for(lambda: suggested("--since", "7d")[0] > USAGE["busy"], 60, "the history to have the node", 3)
    assert suggested()[0] > USAGE["busy"]

    old = {pod["metadata"]["uid"] for pod in daemonfit.pods("coordinator")}
    cluster.kubectl("-n", "daemonfit", "delete", "pod", "-l", "app.kubernetes.io/component=coordinator")
    stopped_at = time.time()
    daemonfit.wait_until_ready()
    assert old.isdisjoint(pod["metadata"]["uid"] for pod in daemonfit.pods("coordinator"))

    def written_at():
        stored = cluster.api("GET", "/api/v1/namespaces/daemonfit/configmaps")["items"]
        return max(parse_day(json.dumps(each).encode()).through for each in stored if "binaryData" in each)

    wait_for(lambda: written_at() > stopped_at, 90, "the new coordinator to write the history", 1)
    assert suggested("--since", "7d")[1] == len(USAGE)

    check = ("export", "daemon", "-n", space.name, "--check")
    drifted = command(*check, check=False)
    assert drifted.returncode == 1 and "main memory request 64Mi -> " in drifted.stdout
    (patch := tmp_path / "patch.yaml").write_text(command(*check[:-1]).stdout)
    (tmp_path / "daemon.yaml").write_text(json.dumps(manifest))
    (tmp_path / "kustomization.yaml").write_text("resources: [daemon.yaml]\npatches: [{path: patch.yaml}]\n")
    built = yaml.safe_load(cluster.kubectl("kustomize", tmp_path).stdout)["spec"]["template"]["spec"]
    patched = space.kubectl("patch", "daemonset", "daemon", "--patch-file", patch, "-o", "json").stdout

    def sizes(spec):
        every = spec["initContainers"] + spec["containers"]
        return [(each["name"], each["image"], mebibytes(each["resources"].get("requests", {}))) for each in every]

    assert sizes(built) == sizes(json.loads(patched)["spec"]["template"]["spec"])
    annotations = json.loads(patched)["spec"]["template"]["metadata"]["annotations"]
    assert json.loads(annotations[AUTHORED_ANNOTATION])["proxy"]["memory"] == "100Mi"
    assert [name for name, _, _ in sizes(built)] == ["setup", "proxy", "main"]
    assert command(*check).stdout == "0 of 1 template drifted from the advice.\n"
    pod = space.pod("small", where=lambda pod: memory(pod) > USAGE["busy"])
    assert memory(pod) < 2 * USAGE["busy"] and memory(pod, name="proxy") < 100
    command(*check)
