"""The chart on a real cluster: its schemas, upgrades and locked-down installs."""

import json
import re
from contextlib import suppress

import pytest
import yaml

from agent.kube.decoders.policies import parse_policy
from tests.cluster.kit import CHART, container, daemon_set, policy
from tests.coordinator.ghost_node import GhostNode, refusal_of
from tests.testbed import wait_for
from tests.testbed.sandbox import PROJECT

pytestmark = pytest.mark.cluster

VPA_SPEC = """
targetRef: {apiVersion: apps/v1, kind: DaemonSet, name: fluent-bit}
recommenders: [{name: custom}]
startupBoost: {cpu: {type: Factor, factor: 3, durationSeconds: 10}}
updatePolicy:
  updateMode: Auto
  minReplicas: 1
  evictAfterOOMSeconds: 300
  evictionRequirements: [{resources: [cpu, memory], changeRequirement: TargetHigherThanRequests}]
resourcePolicy:
  containerPolicies:
    - {containerName: istio-proxy, mode: "Off"}
    - containerName: "*"
      minAllowed: {cpu: 2, memory: 0.5Gi}
      maxAllowed: {cpu: 2000m, memory: 1e9, ephemeral-storage: 1Gi}
      controlledResources: [cpu, memory]
      controlledValues: RequestsOnly
      oomBumpUpRatio: "1.5"
      oomMinBumpUp: 104857600
      memoryAggregationIntervalSeconds: 3600
      memoryAggregationIntervalCount: 8
      startupBoost: {cpu: {type: Quantity, quantity: 500m}}
"""


def with_spec(**fields):
    return policy() | {"spec": policy()["spec"] | fields}


def try_to_apply(daemonfit, manifest):
    return daemonfit.cluster.kubectl("apply", "--dry-run=server", "-f-", input=json.dumps(manifest), check=False)


@pytest.mark.parametrize(
    ("named", "manifest"),
    [
        ("updatePolicy.updateMode", policy(update={"updateMode": "Sometimes"})),
        ("updatePolicy.maxUnavailable", policy(update={"maxUnavailable": "150%"})),
        ("updatePolicy.maxUnavailable", policy(update={"maxUnavailable": -1})),
        ("updatePolicy.minReplicas", policy(update={"minReplicas": 0})),
        ("minAllowed.memory", policy(minAllowed={"memory": "1GB"})),
        ("minAllowed.memroy", policy(minAllowed={"memroy": "1Gi"})),
        ("maxAllowed.cpu", policy(maxAllowed={"cpu": "-100m"})),
        ("maxLimit.cpu", policy(maxLimit={"cpu": -1})),
        ("above maxAllowed.cpu", policy(minAllowed={"cpu": 2}, maxAllowed={"cpu": "1500m"})),
        ("above maxLimit.memory", policy(minAllowed={"memory": "1Gi"}, maxLimit={"memory": "1G"})),
        ("oomBumpUpRatio", policy(oomBumpUpRatio="0.9")),
        ("controlledResources", policy(controlledResources=["ram"])),
        ("Duplicate value", with_spec(resourcePolicy={"containerPolicies": [{"containerName": "a"}] * 2})),
        ("targetRef.kind", with_spec(targetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"})),
        ("spec.targetRef", policy() | {"spec": {}}),
        ("nodePercentage", with_spec(nodePercentage=101)),
        ("need values", with_spec(nodeSelector={"matchExpressions": [{"key": "pool", "operator": "In"}]})),
        ("referenceSize", with_spec(referenceSize="Largest")),
        ("sizeRule.memory.perPod", policy(sizeRule={"memory": {"perPod": "-1Mi"}})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_policy_is_refused_naming_the_field(daemonfit, named, manifest):
    refused = try_to_apply(daemonfit, manifest)
    assert refused.returncode
    assert named in refused.stderr


def test_a_vpas_spec_and_daemonfits_additions_are_accepted(daemonfit):
    allowed = ["allowDisplacement", "allowCriticalEviction", "allowQoSChange", "allowContainerRestart"]
    update = dict.fromkeys(allowed, True) | {"maxUnavailable": "10%"}
    additions = policy(update=update, maxLimit={"cpu": 4, "memory": "4Gi"}, allowLimitsBelowTemplate=True)
    fleet = with_spec(nodeSelector={"matchLabels": {"pool": "a"}}, groupByLabel="pool", referenceSize="Learned")
    rule = policy(sizeRule={"cpu": {"perCore": "2.5m"}, "memory": {"perMaxPod": "1Mi", "perGiB": 1024}})
    kruise = with_spec(targetRef={"apiVersion": "apps.kruise.io/v1alpha1", "kind": "DaemonSet", "name": "a"})
    for manifest in (policy() | {"spec": yaml.safe_load(VPA_SPEC)}, additions, fleet, rule, kruise):
        accepted = try_to_apply(daemonfit, manifest)
        assert (accepted.returncode, accepted.stderr) == (0, "")


@pytest.mark.parametrize("name", ["log-shipper", "monitoring-agent", "cni"])
def test_an_example_policy_is_accepted_and_usable(daemonfit, name):
    example = yaml.safe_load((PROJECT / f"daemonset/examples/{name}.yaml").read_text())
    example["metadata"]["namespace"] = "default"
    path = "/apis/daemonfit.dev/v1alpha1/namespaces/default/sizingpolicies?dryRun=All&fieldValidation=Strict"
    parsed = parse_policy(json.dumps(daemonfit.cluster.api("POST", path, example)).encode())
    assert (parsed.error, parsed.ignored_fields) == (None, ())


def test_kubectl_shows_what_the_coordinator_and_the_agents_wrote(daemonfit, space):
    def row(*what):
        header, line = space.kubectl("get", *what).stdout.splitlines()
        return {name[0].strip(): line[name.start() : name.end()].strip() for name in re.finditer(r"\S+ *", header)}

    space.apply(daemon_set(["small"], container()), policy(update={"updateMode": "Off"}))
    shown = {"TARGET": "daemon", "MODE": "Off", "READY": "True", "REASON": "ModeOff", "AUTOSCALER": "None"}
    wait_for(lambda: shown.items() <= row("sizingpolicy/daemon").items(), 60, f"the columns {shown}")
    shown = {"MEMORY": "2Gi", "CONTROL": "Running", "SIZED": "True", "TEMPLATES-FIT": "True"}
    wait_for(lambda: shown.items() <= row("nodereport/small").items(), 60, f"the columns {shown}")


def test_applying_again_changes_nothing(daemonfit):
    cluster = daemonfit.cluster
    manifest = cluster.helm("get", "manifest", "daemonfit", "-n", "daemonfit").stdout
    for mode in ([], ["--server-side", "--force-conflicts"]):
        difference = cluster.kubectl("diff", *mode, "-f-", input=manifest, check=False)
        assert (difference.returncode, difference.stdout) == (0, "")


def test_the_api_server_accepts_install_yaml(daemonfit):
    applied = daemonfit.cluster.kubectl("apply", "--dry-run=server", "-f", PROJECT / "daemonset/install.yaml")
    assert "daemonset.apps/daemonfit-agent" in applied.stdout


def test_a_namespace_that_holds_other_things_is_not_made_privileged_unasked(daemonfit, space):
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce=baseline")
    install = ("template", "daemonfit", CHART, "-n", space.name, "--dry-run=server")
    assert "set namespace.labelledBy=Hook" in daemonfit.cluster.helm(*install, check=False).stderr


def test_an_upgrade_brings_new_fields_and_keeps_policies_and_a_pause(daemonfit, space):
    cluster, control = daemonfit.cluster, "/api/v1/namespaces/daemonfit/configmaps"
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/nodePercentage"
    older = ("patch", "crd/sizingpolicies.daemonfit.dev", "--type=json", "--field-manager=helm", "-p")
    upgrade = ("upgrade", "daemonfit", CHART, "-n", "daemonfit", "--reset-then-reuse-values")

    def crd_hook(*flags):
        hooks = json.loads(cluster.helm(*upgrade, *flags, "--dry-run=server", "-o=json").stdout)["hooks"]
        return {hook["kind"]: yaml.safe_load(hook["manifest"]) for hook in hooks if "upgrade-crds" in hook["name"]}

    space.apply(policy(minAllowed={"cpu": "20m"}))
    cluster.kubectl("-n", "daemonfit", "delete", "configmap/daemonfit-control", "--ignore-not-found")
    cluster.api("POST", control, {"metadata": {"name": "daemonfit-control"}, "data": {"state": "Paused"}})
    try:
        cluster.kubectl(*older, json.dumps([{"op": "remove", "path": field}]))
        wait_for(lambda: try_to_apply(daemonfit, with_spec(nodePercentage=5)).returncode, 60, "the older schema")
        assert not crd_hook("--set=crds.upgrade=false")
        [rule] = crd_hook()["ClusterRole"]["rules"]
        assert rule["resourceNames"] == ["sizingpolicies.daemonfit.dev"]
        notes = cluster.helm(*upgrade).stdout
        assert not crd_hook()
        wait_for(lambda: not try_to_apply(daemonfit, with_spec(nodePercentage=5)).returncode, 60, "the new schema")
        assert "the fleet is Paused" in notes
        assert cluster.api("GET", f"{control}/daemonfit-control")["data"] == {"state": "Paused"}
        assert "cpu: 20m" in space.kubectl("get", "sizingpolicy/daemon", "-o", "yaml").stdout
    finally:
        cluster.api("DELETE", f"{control}/daemonfit-control")


def test_no_agent_waits_for_a_node_without_a_kubelet(daemonfit):
    cluster = daemonfit.cluster
    # The ordinary node comes last, so the others have been considered once it has its pod.
    nodes = {
        "fargate": {"eks.amazonaws.com/compute-type": "fargate"},
        "virtual": {"type": "virtual-kubelet"},
        "ordinary": {"eks.amazonaws.com/compute-type": "auto", "kubernetes.io/arch": "arm64"},
    }

    def intended():
        affinities = (pod["spec"]["affinity"]["nodeAffinity"] for pod in daemonfit.pods("agent"))
        required = (each["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] for each in affinities)
        return nodes.keys() & {terms[0]["matchFields"][0]["values"][0] for terms in required}

    try:
        for name, labels in nodes.items():
            metadata = {"name": name, "labels": labels | {"kubernetes.io/os": "linux"}}
            cluster.api("POST", "/api/v1/nodes", {"metadata": metadata})
        wait_for(lambda: "ordinary" in intended(), 60, "an agent for the ordinary node")
        assert intended() == {"ordinary"}
    finally:
        cluster.kubectl("delete", "nodes", *nodes, "--ignore-not-found")
        cluster.kubectl("-n", "daemonfit", "delete", "pods", "--field-selector=spec.nodeName=", "--wait=false")
        wait_for(lambda: not intended(), 90, "that agent to go")


def test_a_restricted_namespace_and_two_coordinators_on_the_host_network(daemonfit, space):
    cluster = daemonfit.cluster
    cluster.kubectl("label", "--overwrite", "namespace", "daemonfit", "pod-security.kubernetes.io/enforce=restricted")
    agent = cluster.api("GET", "/apis/apps/v1/namespaces/daemonfit/daemonsets/daemonfit-agent")["spec"]["template"]
    create = ("POST", "/api/v1/namespaces/daemonfit/pods?dryRun=All", agent | {"metadata": {"name": "rehearsal"}})

    def refusal():
        with suppress(AssertionError):
            return refusal_of(cluster.api, *create)

    try:
        assert "violates PodSecurity" in wait_for(refusal, 60, "admission to know of the label")
        daemonfit.upgrade("coordinator.hostNetwork=true", "coordinator.replicas=2")
        assert cluster.api(*create)["metadata"]["name"] == "rehearsal"
        pods = [pod for pod in daemonfit.pods("coordinator") if "deletionTimestamp" not in pod["metadata"]]
        assert [pod["status"]["podIP"] == pod["status"]["hostIP"] for pod in pods] == [True, True]
        assert {pod["spec"]["containers"][0]["ports"][0]["hostPort"] for pod in pods} == {443}

        def leads(pod):
            path = f"/api/v1/namespaces/daemonfit/pods/{pod['metadata']['name']}:9644/proxy/metrics"
            return "daemonfit_coordinator_leader 1.0" in cluster.api("GET", path)

        wait_for(lambda: sum(map(leads, pods)) == 1, 60, "exactly one writer")
        with GhostNode(cluster) as ghost:
            space.apply(daemon_set([ghost.name], container(), terminationGracePeriodSeconds=0))
            assert "has no grant" in refusal_of(ghost.evict, space, space.pod(ghost.name, ready=False))
    finally:
        daemonfit.upgrade()
        wait_for(lambda: len(daemonfit.pods("coordinator")) == 1, 60, "the other coordinators to stop")
