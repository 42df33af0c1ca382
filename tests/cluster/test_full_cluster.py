"""daemonfit is upgraded from the latest release, and uninstalled, on a cluster that has no room left."""

import json
import re

import pytest

from tests.cli.programs import SCRIPTS, environment
from tests.cluster.kit import (
    CHART,
    PATIENCE,
    QUICK,
    Daemonfit,
    Namespace,
    application,
    container,
    daemon_set,
    fill,
    hold,
    is_ready,
    is_unschedulable,
    memory,
    millicores,
    policy,
    uid,
)
from tests.cluster.own_cluster import own_cluster
from tests.cluster.release import load_release
from tests.conftest import unavailable
from tests.testbed import IMAGE, NodeSpec, Unavailable, daemonfit_image, wait_for
from tests.testbed.commands import run
from tests.testbed.sandbox import PROJECT

pytestmark = [pytest.mark.cluster, pytest.mark.long]

NODE, SLOTS = "only", 9
OWN = {"agent": 64, "coordinator": 128}
"""The Mi that the chart requests."""


@pytest.fixture
def daemonfit():
    with own_cluster([NodeSpec(NODE, 2, max_pods=SLOTS)]) as cluster:
        try:
            helm_upgrade(cluster, *load_release(cluster))
        except Unavailable as reason:
            unavailable(reason)
        cluster.load_image(daemonfit_image())
        yield Daemonfit(cluster)


def helm_upgrade(cluster, chart, *flags):
    values = json.dumps({"agent": {"extraArgs": QUICK}, "coordinator": {"replicas": 1}})
    flags += ("--install", "--create-namespace", "--namespace=daemonfit", "--values=-", "--wait")
    cluster.helm("upgrade", "daemonfit", chart, *flags, input=values)


def own_pod(daemonfit, component, where=lambda pod: True):
    def only():
        pods = daemonfit.pods(component)
        return len(pods) == 1 and is_ready(pods[0]) and where(pods[0]) and pods[0]

    return wait_for(only, PATIENCE, f"the one {component}")


def leave_pending(space, name, mebibytes):
    space.apply(application(name, NODE, mebibytes))
    wait_for(lambda: is_unschedulable(space.pods(name)[0]), PATIENCE, f"{name} to be Pending")


def has_net_entries(space):
    return space.cluster.version.startswith("1.33.") or NODE in space.kubectl("get", "heldsizes", "-o=json").stdout


def assert_no_net(cluster):
    wait_for(lambda: "heldsizes" not in cluster.kubectl("get", "crds").stdout, 30, "the net's entries to go")


def install_beside_the_daemon_and_leave_by_the_manual(space):
    cluster = space.cluster
    env = environment(cluster.kubeconfig, cluster.directory / "bin")
    flags = " ".join(f"--agent-arg={flag}" for flag in QUICK)
    install = f"daemonfit manifests -n {space.name} --image {IMAGE} {flags} | kubectl apply --server-side -f -"
    run("bash", "-c", install, env=env)
    space.kubectl("rollout", "status", "daemonset/daemonfit-agent", f"--timeout={PATIENCE}s")
    wait_for(lambda: has_net_entries(space), PATIENCE, "the shrunk daemon's entry")

    [documented] = re.findall(
        r"```sh\n(daemonfit restore .*?)```", (PROJECT / "docs/install.md").read_text(), re.DOTALL
    )
    uninstall = re.sub(r"(-n|--namespace) daemonfit", rf"\1 {space.name}", documented)
    stopped = run("bash", "-c", uninstall, env=env, check=False)
    assert (stopped.returncode, "Cannot restart without daemonfit" in stopped.stdout) == (1, True)
    run("bash", "-c", uninstall.replace("--yes", "--yes --best-effort"), env=env, timeout=PATIENCE)
    assert "daemonfit" not in space.kubectl("get", "configmaps,daemonsets", "-o=name").stdout
    assert_no_net(cluster)
    namespace = cluster.api("GET", space.path)
    assert (namespace["status"]["phase"], "pod-security" in json.dumps(namespace)) == ("Active", False)


def test_an_upgrade_and_an_uninstall_cost_no_pod(daemonfit):
    cluster = daemonfit.cluster
    space = Namespace(cluster, "logging").__enter__()
    space.apply(daemon_set([NODE], container(hold(20), {"cpu": "10m", "memory": "600Mi"})))
    daemonfit.await_usage(NODE, space, 20)
    space.apply(policy(maxAllowed={"memory": "50Mi"}))
    space.pod(NODE, where=lambda pod: memory(pod) < 60)
    filler = fill(space, NODE, leaving_mebibytes=0)
    # Together they take all that the release's own pods give up.
    for name, mebibytes in OWN.items():
        leave_pending(space, name, mebibytes)

    helm_upgrade(cluster, CHART)
    for component in OWN:
        own_pod(daemonfit, component, lambda pod: pod["spec"]["containers"][0]["image"] == IMAGE)
    space.pod(NODE, "agent")

    # Room that comes free pays for its own pods.
    space.kubectl("delete", "pods", *OWN)
    for component, mebibytes in OWN.items():
        own_pod(daemonfit, component, lambda pod, c=component, m=mebibytes: memory(pod, name=c) == m)
    assert millicores(daemonfit.agent(NODE), name="agent") == 10

    # With no pod slot left, the old agent stays until there is one.
    old, spare = daemonfit.agent(NODE), [f"slot-{number}" for number in range(SLOTS - 4)]
    space.apply(*(application(name, NODE, 0) for name in spare))
    leave_pending(space, "hopeful", 0)
    cluster.kubectl("-n", "daemonfit", "rollout", "restart", "daemonset/daemonfit-agent")
    wait_for(lambda: any(map(is_unschedulable, daemonfit.pods("agent"))), PATIENCE, "the new agent to wait")
    assert uid(daemonfit.agent(NODE)) == uid(old)
    space.kubectl("delete", "pods", *spare)
    own_pod(daemonfit, "agent", lambda pod: uid(pod) != uid(old) and memory(pod, name="agent") == OWN["agent"])

    shrunk = space.pod(NODE)
    wait_for(lambda: has_net_entries(space), PATIENCE, "the shrunk daemon's entry")
    stopped = cluster.helm("uninstall", "daemonfit", "-n", "daemonfit", check=False)
    assert stopped.returncode
    assert f"Cannot restart without daemonfit: logging/{shrunk['metadata']['name']} on {NODE}" in stopped.stderr
    status = run(SCRIPTS / "daemonfit", "status", env=environment(cluster.kubeconfig)).stdout
    assert "nothing is paused or pinned" in status
    space.kubectl("delete", "pod", shrunk["metadata"]["name"])
    space.pod(NODE, where=lambda pod: uid(pod) != uid(shrunk))

    # Helm upgrades the release again only after a rollback.
    cluster.helm("rollback", "daemonfit", "2", "-n", "daemonfit")
    cluster.helm("upgrade", "daemonfit", CHART, "-n", "daemonfit", "--reuse-values", "--dry-run=server")

    cluster.kubectl("-n", "daemonfit", "create", "configmap", "daemonfit-uninstall", "--from-literal=force=true")
    cluster.helm("uninstall", "daemonfit", "-n", "daemonfit")
    assert "daemonfit" not in cluster.kubectl("-n", "daemonfit", "get", "configmaps,daemonsets,jobs", "-o=name").stdout
    assert_no_net(cluster)

    install_beside_the_daemon_and_leave_by_the_manual(space)
    assert (uid(space.pod(NODE, "filler")), space.events("Preempted")) == (uid(filler), [])
