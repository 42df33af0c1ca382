"""doctor, overhead, from-vpa and explain's fallback, against a real API server and the real webhook."""

import json

import pytest
import yaml

from tests.cluster.kit import container, daemon_set, hold, mebibytes, memory, need_policy, policy
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NOWHERE = ["no-such-node"]
SMALL = {"cpu": "10m", "memory": "32Mi"}


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def test_doctor_names_each_obstacle_and_its_policies_are_accepted(space, command):
    restarting = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    budget = {"selector": {"matchLabels": {"app": "guarded"}}, "maxUnavailable": 1}
    space.apply(
        daemon_set(NOWHERE, container(requests=SMALL), name="plain"),
        daemon_set(NOWHERE, container(), name="bare"),
        daemon_set(NOWHERE, container(limits=SMALL), name="guaranteed"),
        daemon_set(NOWHERE, container(requests=SMALL, resizePolicy=restarting), name="restarts"),
        daemon_set(NOWHERE, container("java -Xmx64m", SMALL, {"memory": "128Mi"}), name="java"),
        daemon_set(NOWHERE, container(requests=SMALL), name="guarded"),
        manifest("policy/v1", "PodDisruptionBudget", "guard", spec=budget),
    )
    found = json.loads(command("-n", space.name, "doctor", "-o", "json").stdout)
    assert {
        each["name"]: (each["inPlace"], [f["check"] for f in each["findings"]]) for each in found["daemonSets"]
    } == {
        "plain": ("yes", []),
        "bare": ("no", ["BestEffort"]),
        "guaranteed": ("partly", ["QoSClass"]),
        "restarts": ("partly", ["RestartRequired"]),
        "java": ("yes", ["RuntimeLimit"]),
        "guarded": ("yes", ["DisruptionBudget"]),
    }
    healthy = {finding["check"] for finding in found["cluster"] if finding["level"] == "ok"}
    assert healthy >= {"Kubernetes", "Resizing", "Installation", "Permissions", "Webhooks", "Autoscaler", "Pod slots"}
    assert "allowLimitsBelowTemplate: true" in command("doctor", "-n", space.name).stdout

    space.kubectl("apply", "-f", "-", input=command("doctor", "--policies", "-n", space.name).stdout)
    assert len(space.kubectl("get", "sizingpolicies", "-o", "name").stdout.split()) == 6
    space.apply(policy("plain", name="second"))
    assert command("doctor", "plain", "-n", space.name, check=False).returncode == 1


def test_overhead_counts_the_webhook_limit_ranges_rules_and_pod_templates(space, daemonfit, command):
    custom = manifest("v1", "PodTemplate", "custom", template={"spec": {"containers": [container()]}})
    custom["metadata"]["labels"] = {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"}
    defaults = {"limits": [{"type": "Container", "defaultRequest": {"memory": "48Mi"}}]}
    rule = {"memory": {"base": "20Mi", "perCore": "10Mi"}}
    space.apply(
        manifest("v1", "LimitRange", "defaults", spec=defaults),
        custom,
        daemon_set(["small"], container(hold(10), {"cpu": "10m", "memory": "300Mi"})),
        need_policy(),
        daemon_set(NOWHERE, container(requests=SMALL), name="ruled", affinity={}, nodeSelector={"pool": "big"}),
        policy("ruled", sizeRule=rule),
    )
    space.pod("small", where=lambda pod: memory(pod) < 100)
    daemonfit.await_birth("small", space, lambda request: request < 100)

    def sizes(*args):
        found = json.loads(command("overhead", *args, "-o", "json").stdout)
        own = (row for row in found["daemons"] if row["namespace"] == space.name)
        return {row["name"]: [mebibytes(row[stage]) for stage in ("template", "birth", "settled")] for row in own}

    live = sizes("small")
    assert live.keys() == {"daemon", "podtemplate/custom"}
    assert live["podtemplate/custom"] == [0, 48, 48]
    template, birth, settled = live["daemon"]
    assert template == 300
    assert 0 < birth < 100
    assert 0 < settled < 100

    def explained_as_rehearsed():
        pod = space.pod("small")
        said = json.loads(command("explain", pod["metadata"]["name"], "-n", space.name, "-o", "json").stdout)["nextPod"]
        given = space.rehearse(pod, container(requests={"cpu": "10m", "memory": "300Mi"}))["spec"]["containers"][0]
        return said["sizes"] == {"main": given["resources"]} and said

    said = wait_for(explained_as_rehearsed, 60, "explain to agree with the webhook")
    assert (said["notes"], said["setBy"][-1]["stage"]) == ([], "Wish")

    shape = ("--cpu", "16", "--memory", "64Gi", "--label", "pool=big")
    assert sizes(*shape) == {"ruled": [32, 180, 180], "podtemplate/custom": [0, 48, 48]}
    assert sizes(*shape, "--taint", "gpu:NoSchedule") == {}
    assert "the policy's rule is applied here" in command("overhead", *shape).stdout
    assert len(space.kubectl("get", "pods", "-o", "name").stdout.split()) == 1


def test_the_vpas_of_an_operators_daemon_set_give_one_policy_that_works(space, command):
    space.apply(manifest("v1", "ConfigMap", "maker"))
    maker, made = {"apiVersion": "v1", "kind": "ConfigMap", "name": "maker"}, daemon_set(NOWHERE, container())
    uid = space.kubectl("get", "configmap", "maker", "-o", "jsonpath={.metadata.uid}").stdout
    made["metadata"]["ownerReferences"] = [maker | {"uid": uid, "controller": True}]
    space.apply(made)
    spec = policy(update={"updateMode": "Auto"}, maxAllowed={"cpu": 0.5, "memory": "1Gi"})["spec"]
    specs = {"old": spec | {"targetRef": maker, "recommenders": [{"name": "x"}]}, "second": spec}
    vpas = [manifest("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", name, spec=own) for name, own in specs.items()]
    files = f"{yaml.safe_dump_all(vpas)}---\n{space.kubectl('get', 'daemonsets', '-o', 'yaml').stdout}"
    for output in ("yaml", "json"):
        converted = command("-n", space.name, "from-vpa", "-f", "-", "-o", output, input=files)
        assert "spec.recommenders has no effect" in converted.stderr
        space.kubectl("apply", "-f", "-", input=converted.stdout)
    space.kubectl("wait", "sizingpolicy/old", "--for=condition=Ready", "--timeout=90s")
    [stored] = json.loads(space.kubectl("get", "sizingpolicies", "-o", "json").stdout)["items"]
    assert stored["spec"]["resourcePolicy"]["containerPolicies"][0]["maxAllowed"] == {"cpu": "0.5", "memory": "1Gi"}
    space.kubectl("delete", "crd/verticalpodautoscalers.autoscaling.k8s.io", "--ignore-not-found")
    assert "has no VerticalPodAutoscaler API" in command("from-vpa", "-A", check=False).stderr


def test_a_reader_gets_the_report_and_is_told_what_is_forbidden(space, daemonfit, command, tmp_path):
    space.apply(daemon_set(["small"], container(requests=SMALL)))
    name, cluster = space.pod("small")["metadata"]["name"], daemonfit.cluster
    wait_for(lambda: daemonfit.entry("small", space), 60, "the pod in the report")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": space.kubectl("create", "token", "default").stdout.strip()}
    (reader := tmp_path / "kubeconfig").write_text(json.dumps(config))
    cluster.kubectl("create", "clusterrole", space.name, "--verb=get,list", "--resource=pods,nodereports")
    try:
        subject = f"--serviceaccount={space.name}:default"
        cluster.kubectl("create", "clusterrolebinding", space.name, f"--clusterrole={space.name}", subject)
        explained = command("explain", name, "-n", space.name, kubeconfig=reader).stdout
        refused = command("pause", kubeconfig=reader, check=False)
    finally:
        cluster.kubectl("delete", "clusterrole,clusterrolebinding", space.name, "--ignore-not-found")
    assert "from the NodeReport" in explained
    assert "NoPolicy" in explained
    assert "is what the agent asks for" in " ".join(explained.split())
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert 'cannot patch resource "configmaps"' in refused.stderr
