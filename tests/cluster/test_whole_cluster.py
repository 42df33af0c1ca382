"""One install for the whole cluster, from a wheel, with no checkout and no Helm."""

import json
from contextlib import contextmanager

import pytest
import yaml

from agent.kube.paths import API_VERSION, CLUSTER_POLICIES
from tests.cli.programs import environment
from tests.cluster.kit import (
    PATIENCE,
    QUICK,
    REPORTS,
    Namespace,
    container,
    daemon_set,
    hold,
    memory,
    policy,
)
from tests.cluster.own_cluster import own_cluster
from tests.coordinator.ghost_node import refusal_of
from tests.testbed import IMAGE, NodeSpec, daemonfit_image, installed_wheel, wait_for
from tests.testbed.commands import run

pytestmark = [pytest.mark.cluster, pytest.mark.long]

NODE = "only"
HOME = "platform"
TEMPLATE_MI = 200
MANIFESTS = ("manifests", f"--image={IMAGE}", *(f"--agent-arg={flag}" for flag in QUICK))
CLUSTER_POLICY = {
    "apiVersion": API_VERSION,
    "kind": "ClusterSizingPolicy",
    "metadata": {"name": "default"},
    "spec": {"exclude": ["vendor/*"]},
}


@pytest.fixture(scope="module")
def cluster():
    with own_cluster([NodeSpec(NODE, 4)]) as started:
        started.load_image(daemonfit_image())
        yield started


@pytest.fixture
def command(cluster, tmp_path):
    program = installed_wheel()
    return lambda *args, **options: run(program, *args, env=environment(cluster.kubeconfig), cwd=tmp_path, **options)


@contextmanager
def applied(cluster, manifest, home):
    cluster.kubectl("apply", "--server-side", "-f-", input=manifest)
    try:
        for workload in ("daemonset/daemonfit-agent", "deployment/daemonfit-coordinator"):
            cluster.kubectl("-n", home, "rollout", "status", workload, f"--timeout={PATIENCE}s")
        yield
    finally:
        cluster.kubectl("delete", "--wait=false", "-f-", input=manifest)
        wait_for(lambda: not cluster.kubectl("get", "crds,daemonsets", "-A", "-o=name").stdout, 60, "the uninstall")
        cluster.kubectl("-n", home, "delete", "pods", "--all", f"--timeout={PATIENCE}s")


def oversized(name="daemon"):
    return daemon_set([NODE], container(hold(20), {"cpu": "10m", "memory": f"{TEMPLATE_MI}Mi"}), name=name)


def shrunk(pod):
    """It uses 20Mi, and keeps half of the rest in reserve."""
    return 110 <= memory(pod) < 130


def test_from_a_wheel_to_one_policy_its_exceptions_and_a_pause_that_expires(cluster, command):
    manifest = command(*MANIFESTS, "--namespace", HOME, "--with-namespace").stdout
    with (
        applied(cluster, manifest, HOME),
        Namespace(cluster, "logging") as space,
        Namespace(cluster, "vendor") as vendor,
    ):
        opted_out = oversized("opted-out")
        opted_out["metadata"]["annotations"] = {"daemonfit.dev/update-mode": "Off"}
        space.apply(oversized(), opted_out, oversized("own"), policy("own", minAllowed={"memory": "150Mi"}))
        vendor.apply(oversized())
        cluster.apply(CLUSTER_POLICY)
        space.pod(NODE, where=shrunk)
        space.pod(NODE, "own", where=lambda pod: memory(pod) == 150)

        paused = command("pause", "logging/late", "--for=25s", "--reason=a drill")
        assert "logging/late" in paused.stderr, "a warning that it does not exist yet"
        [order] = json.loads(command("status", "-o=json").stdout)["orders"]
        assert (order["daemonSet"], order["reason"]) == ("logging/late", "a drill")
        space.apply(oversized("late"))
        space.pod(NODE, "late", where=shrunk)
        log = cluster.kubectl("-n", HOME, "logs", "daemonset/daemonfit-agent", "-c=agent").stdout.splitlines()
        late = [json.loads(text) for text in log if '"pod":"late-' in text]
        assert "Paused" in [line["reason"] for line in late if line["time"] < order["until"]]
        assert min(line["time"] for line in late if line["event"] == "resize") >= order["until"]
        assert "nothing is paused or pinned" in command("status").stdout

        assert [memory(space.pod(NODE, "opted-out")), memory(vendor.pod(NODE))] == [TEMPLATE_MI] * 2
        status = cluster.api("GET", f"{CLUSTER_POLICIES}/default")["status"]
        assert status["covered"] == ["logging/daemon", "logging/late"]
        assert {each["daemonSet"]: each["reason"] for each in status["leftOut"]} == {
            "logging/opted-out": "OptedOut",
            "logging/own": "OwnPolicy",
            "vendor/daemon": "Excluded",
            f"{HOME}/daemonfit-agent": "OwnAgent",
        }
        # By now the coordinator has written its certificate and the caBundles.
        assert cluster.kubectl("diff", "--server-side", "-f-", input=manifest).stdout == ""
        cluster.kubectl("apply", "--server-side", "-f-", input=manifest)
        assert "0 problems" in command("doctor").stdout


def test_kustomize_moves_the_install_and_its_confinement(cluster, command, tmp_path):
    home = "moved"
    (tmp_path / "daemonfit.yaml").write_text(command(*MANIFESTS).stdout)
    replicas = [{"name": "daemonfit-coordinator", "count": 1}]
    settings = {"namespace": home, "resources": ["daemonfit.yaml"], "replicas": replicas}
    (tmp_path / "kustomization.yaml").write_text(yaml.dump(settings))

    def refusal(component, method, path, body=None):
        pods = f"/api/v1/namespaces/{home}/pods?labelSelector=app.kubernetes.io/component={component}"
        [pod] = cluster.api("GET", pods)["items"]
        bound = ("--bound-object-kind=Pod", "--bound-object-name", pod["metadata"]["name"])
        token = cluster.kubectl("-n", home, "create", "token", f"daemonfit-{component}", *bound).stdout.strip()
        return refusal_of(cluster.api, method, path, body, None, token)

    with applied(cluster, cluster.kubectl("kustomize", tmp_path).stdout, home), Namespace(cluster, "tracing") as space:
        space.apply(oversized(), policy())
        pod = space.pod(NODE, where=shrunk)
        name = pod["metadata"]["name"]
        containers = oversized()["spec"]["template"]["spec"]["containers"]
        wait_for(lambda: "daemonfit.dev/" in json.dumps(space.rehearse(pod, *containers)), PATIENCE, "a sized birth")
        assert "Paused on 1 of 1 node" in command("pause", "-n", home).stdout

        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        assert 'evictions.daemonfit.dev" denied' in refusal(
            "agent", "POST", f"{space.path}/pods/{name}/eviction", eviction
        )
        report = {key: cluster.api("GET", f"{REPORTS}/{NODE}")[key] for key in ("apiVersion", "kind", "spec")}
        assert "only its own node's report" in refusal(
            "agent", "POST", REPORTS, report | {"metadata": {"name": "other"}}
        )
        assert "pods that have no node" in refusal("coordinator", "DELETE", f"{space.path}/pods/{name}")
