"""Whatever doctor tells people to paste is pasted, into a shell and a real API server."""

import json

import pytest
import yaml

from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.policies import parse_policy
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.size import Size
from agent.sizing.fit import Frame, Slot, bound
from tests.cli.programs import environment
from tests.cluster.kit import container, daemon_set, policy
from tests.cluster.test_restraint import VPA_CRD
from tests.testbed import wait_for
from tests.testbed.commands import run

pytestmark = pytest.mark.cluster

NOWHERE = ["no-such-node"]
SMALL, WHOLE = {"cpu": "10m", "memory": "32Mi"}, {"cpu": "200m", "memory": "400Mi"}
OWN_LIMIT = [{"name": "GOMEMLIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]
RESTARTS = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
VPAS = VPA_CRD["metadata"]["name"]


def manifest(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def with_entries(name, *entries, update=None):
    made = policy(name, update=update)
    made["spec"]["resourcePolicy"]["containerPolicies"] = entries
    return made


def guaranteed(name):
    return daemon_set(NOWHERE, container(limits=WHOLE), container(limits=WHOLE, name="side"), name=name)


class Patient:
    def __init__(self, space, command, tmp_path):
        self.space, self._command = space, command
        # The command must find the cluster by its own flags.
        self._environment = environment(tmp_path / "no-kubeconfig", space.cluster.directory / "bin")

    def doctor(self, *args):
        flags = ("--kubeconfig", self.space.cluster.kubeconfig, "-n", self.space.name)
        return self._command("doctor", *flags, *args, check=False).stdout

    def warnings(self):
        return {
            each["name"]: serious
            for each in json.loads(self.doctor("-o", "json"))["daemonSets"]
            if (serious := [finding for finding in each["findings"] if finding["level"] != "note"])
        }

    def paste(self, line, **options):
        return run("sh", "-c", line, env=self._environment, **options)

    def get(self, *what):
        return json.loads(self.space.kubectl("get", *what, "-o", "json").stdout)

    def lowest_limits(self, name, policy_name=None):
        """By container: the millicores and mebibytes that a daemon which uses nothing is left with."""
        followed = parse_policy(json.dumps(self.get("sizingpolicy", policy_name or name)).encode())
        pod = parse_daemon_set(json.dumps(self.get("daemonset", name)).encode()).pod
        frame = Frame(pod=pod, policy=followed, template=pod.spec_sizes, current=pod.spec_sizes, budget={})
        idle = Size({CPU: 1, MEMORY: MI}, {CPU: 1, MEMORY: MI})
        return {
            each: tuple(
                bound(frame, Slot(each, r), idle, True)[1].amount // unit for r, unit in ((CPU, 1), (MEMORY, MI))
            )
            for each in pod.spec_sizes
        }


@pytest.fixture
def patient(space, command, tmp_path):
    return Patient(space, command, tmp_path)


@pytest.fixture
def vpa_api(cluster):
    cluster.apply(VPA_CRD)
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{VPAS}")
    yield
    cluster.kubectl("delete", "crd", VPAS)


def test_each_fix_is_accepted_ends_its_finding_and_keeps_the_other_settings(space, patient, vpa_api):
    reading = container(requests=SMALL, limits={"memory": "64Mi"}, env=OWN_LIMIT)
    sidecar = container(requests=SMALL, name="side", restartPolicy="Always", resizePolicy=RESTARTS)
    boost = {"cpu": {"type": "Factor", "factor": 2}}
    vpa = policy("rivalled", startupBoost=boost, maxAllowed={"cpu": "1"})["spec"] | {"startupBoost": boost}
    budget = {"selector": {"matchLabels": {"app": "guarded"}}, "maxUnavailable": 1}
    for_all = {"containerName": "*", "allowLimitsBelowTemplate": True, "minAllowed": {"cpu": "50m"}}
    space.apply(
        guaranteed("new"),
        guaranteed("shadowed"),
        with_entries("shadowed", {"containerName": "main", "maxLimit": {"memory": "1Gi"}}, for_all),
        guaranteed("starred"),
        policy("starred", update={"minReplicas": 5}, maxAllowed={"cpu": "150m"}, minAllowed={"memory": "150Mi"}),
        *(daemon_set(NOWHERE, container(), name=name) for name in ("bare", "evicted")),
        policy("evicted", update={"updateMode": "InPlace", "maxUnavailable": 3}),
        *(
            daemon_set(NOWHERE, container(requests=SMALL), name=n, initContainers=[sidecar])
            for n in ("still", "restarted")
        ),
        daemon_set(NOWHERE, reading, name="reads"),
        *(daemon_set(NOWHERE, container(requests=SMALL), name=n) for n in ("typo", "stale", "guarded", "rivalled")),
        *(with_entries(name, {"containerName": "mian", "maxAllowed": SMALL}, for_all) for name in ("typo", "stale")),
        manifest("policy/v1", "PodDisruptionBudget", "guard", budget),
        manifest("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "old", vpa),
    )
    chosen = {
        **dict.fromkeys(("new", "shadowed", "starred"), ("QoSClass", 0)),
        "bare": ("BestEffort", 0),
        "evicted": ("BestEffort", 1),
        "still": ("RestartRequired", 0),
        "restarted": ("RestartRequired", 1),
        "reads": ("RuntimeLimit", 0),
        "typo": ("ContainerName", 0),
        "stale": ("ContainerName", 1),
        "guarded": ("DisruptionBudget", 0),
        "rivalled": ("CompetingVPA", 0),
    }
    found, printed = patient.warnings(), [line.strip() for line in patient.doctor().splitlines()]
    assert {name: [each["check"] for each in own] for name, own in found.items()} == {
        name: [check] for name, (check, _) in chosen.items()
    }
    for name, (_, index) in chosen.items():
        fix = found[name][0]["fixes"][index]
        assert fix["command"] in printed
        patient.paste(fix["command"])
    assert patient.warnings() == {}

    assert patient.lowest_limits("new") == {"main": (200, 100), "side": (200, 100)}
    assert patient.lowest_limits("shadowed") == {"main": (200, 100), "side": (50, 1)}
    assert patient.lowest_limits("starred") == {"main": (150, 150), "side": (150, 150)}
    spec = {each["metadata"]["name"]: each["spec"] for each in patient.get("sizingpolicies")["items"]}
    for name in ("new", "shadowed", "starred", "evicted", "typo", "stale", "restarted"):
        lines = yaml.safe_load("\n".join(found[name][0]["fixes"][chosen[name][1]]["lines"]))
        assert spec[name] | lines.get("spec", lines) == spec[name]
    entries = {name: each.get("resourcePolicy", {}).get("containerPolicies") for name, each in spec.items()}
    assert entries["shadowed"][0]["maxLimit"] == {"memory": "1Gi"}
    assert [each["maxAllowed"] for each in entries["starred"]] == [{"cpu": "150m"}] * 3
    assert spec["starred"]["updatePolicy"]["minReplicas"] == 5
    assert spec["evicted"]["updatePolicy"] == {
        "updateMode": "InPlaceOrRecreate",
        "maxUnavailable": 3,
        "allowQoSChange": True,
    }
    assert (entries["typo"], entries["stale"]) == ([{"containerName": "main", "maxAllowed": SMALL}, for_all], [for_all])
    assert (
        patient.get(VPAS, "old")["spec"]
        == policy("rivalled", update={"updateMode": "Off"}, maxAllowed={"cpu": "1"})["spec"]
    )

    # Advice that is out of date must not hit the entry that has moved up, or replace a policy.
    assert patient.paste(found["stale"][0]["fixes"][1]["command"], check=False).returncode
    assert patient.paste(found["new"][0]["fixes"][0]["command"], check=False).returncode


def test_under_a_cluster_policy_the_fix_is_an_own_policy_with_its_settings(space, patient):
    spec = policy(update={"updateMode": "InPlace", "minReplicas": 4}, maxLimit={"memory": "1Gi"})["spec"]
    del spec["targetRef"]
    spec |= {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}}, "exclude": ["*/vendor"]}
    space.apply(guaranteed("daemon"), guaranteed("copied"), guaranteed("vendor"))
    space.cluster.apply(manifest("daemonfit.dev/v1alpha1", "ClusterSizingPolicy", space.name, spec))

    def sources():
        return {each["name"]: each["clusterPolicy"] for each in json.loads(patient.doctor("-o", "json"))["daemonSets"]}

    try:
        status = ("get", "clustersizingpolicy", space.name, "-o", "jsonpath={.status}")
        wait_for(lambda: f"{space.name}/vendor" in space.cluster.kubectl(*status).stdout, 60, "its status")
        wait_for(lambda: sources() == {"daemon": space.name, "copied": space.name, "vendor": None}, 60, "its policies")
        found = patient.warnings()
        assert (found["vendor"][0]["fixes"], patient.doctor("--policies")) == ([], "")
        patient.paste(found["daemon"][0]["fixes"][0]["command"])
        space.kubectl("create", "-f", "-", input=patient.doctor("--policies", "copied"))
        wait_for(lambda: not any(sources().values()), 60, "the own policies to win")
        assert patient.warnings().keys() == {"copied", "vendor"}
        own = {each["name"]: each["policy"] for each in json.loads(patient.doctor("-o", "json"))["daemonSets"]}
    finally:
        space.cluster.kubectl("delete", "clustersizingpolicy", space.name)
    assert patient.lowest_limits("daemon", own["daemon"]) == {"main": (200, 100), "side": (200, 100)}
    for name in ("daemon", "copied"):
        kept = parse_policy(json.dumps(patient.get("sizingpolicy", own[name])).encode())
        assert (kept.mode, kept.min_replicas) == ("InPlace", 4)
        assert [kept.for_container(each).max_limit for each in ("main", "side")] == [{MEMORY: 1024 * MI}] * 2
