"""The test cluster leaves nothing behind, runs out of memory as a real one does, and says why it failed."""

import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.cluster.kit import MI, PATIENCE, Namespace, container, daemon_set, restarts, statuses, stays
from tests.testbed import (
    BUSYBOX,
    Cluster,
    CommandFailed,
    NodeSpec,
    SlowVolume,
    Unavailable,
    cgroups,
    check_host,
    programs,
    wait_for,
)
from tests.testbed.browser import chromium
from tests.testbed.cache import silent
from tests.testbed.evidence import describe_cluster
from tests.testbed.local_node import SYSCTLS
from tests.testbed.sandbox import PROJECT

SLEEPER = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "sleeper"},
    "spec": {"containers": [{"name": "main", "image": BUSYBOX}]},
}


def host_state():
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return {
        "mounts": [mount for mount in mounts if "cgroup" in mount or cgroups.PREFIX in mount],
        "links": [name for name in psutil.net_if_addrs() if name.startswith(("net0", "node", "cni0"))],
        "sysctls": {name: path.read_text() for name in SYSCTLS if (path := Path("/proc/sys", name)).exists()},
        "state": [Path(path).exists() for path in ("/var/lib/kubelet", "/var/lib/daemonfit", "/run/containerd")],
    }


def cgroups_of(directory):
    return [group for hierarchy in cgroups.hierarchies() for group in hierarchy.own.glob(f"{directory.name}-*")]


def alive(processes):
    """The names of those that still run."""
    names = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                names.append(process.name())
    return names


@pytest.mark.cluster
def test_a_cluster_with_a_running_pod_leaves_the_host_as_it_was():
    before = host_state()
    strangers = set(psutil.Process().children(recursive=True))
    with Cluster([NodeSpec("one", memory_gib=3, max_pods=7, labels={"pool": "a"})]) as cluster:
        cluster.apply(SLEEPER)
        cluster.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pod/sleeper")
        cluster.on("one", "mkdir", "/var/lib/daemonfit")
        node = cluster.api("GET", "/api/v1/nodes/one")
        assert node["metadata"]["labels"]["pool"] == "a"
        assert {"memory": "3Gi", "pods": "7"}.items() <= node["status"]["allocatable"].items()
        assert any(cluster.cgroup_root("one").glob("**/kubepods/besteffort/pod*"))
        assert cluster.run("ip", "route", "show", "default").stdout == ""
        assert cgroups_of(cluster.directory)
        assert host_state() == before
        processes = set(psutil.Process().children(recursive=True)) - strangers
        assert {"etcd", "kubelet", "sleep"} <= set(alive(processes))

    assert not alive(processes)
    assert not cgroups_of(cluster.directory)
    assert not cluster.directory.exists()
    assert host_state() == before


@pytest.mark.cluster
def test_a_failed_wait_shows_the_pods_state_events_and_log(space):
    space.apply(daemon_set(["small"], container("echo last words $((6 * 7)); exit 3")))
    wait_for(lambda: space.events("BackOff"), PATIENCE, "the container to have failed")
    name = space.pod("small", ready=False, where=restarts)["metadata"]["name"]
    with pytest.raises(AssertionError) as polled:
        wait_for(lambda: False, 0)
    with pytest.raises(CommandFailed) as rolled_out:
        space.kubectl("rollout", "status", "daemonset/daemon", "--timeout=1s")
    for failure in (polled, rolled_out):
        shown = "".join(traceback.format_exception_only(failure.value))
        for expected in (f"pod {space.name}/{name} on small", '"exitCode": 3', "BackOff", "| last words 42"):
            assert expected in shown


def application(name, *containers, **pod_spec):
    spec = {"containers": containers, "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, **pod_spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


@pytest.fixture
def tight():
    """A namespace on a cluster whose one node has 512Mi."""
    with Cluster([NodeSpec("one", memory_gib=0.5, real_pressure=True)]) as cluster:
        yield Namespace(cluster, "default")


def start_holding(space, name, *, request, use):
    """Starts a pod, and waits until it holds that many Mi."""
    script = f"dd if=/dev/zero bs={use}M count=1 | (head -c 1 >/dev/null; touch /full; sleep inf)"
    probe = {"exec": {"command": ["test", "-e", "/full"]}, "periodSeconds": 1}
    space.apply(application(name, container(script, {"memory": f"{request}Mi"}, readinessProbe=probe)))
    return space.pod("one", name)


def await_failure(space, name):
    return space.pod("one", name, ready=False, where=lambda pod: pod["status"]["phase"] == "Failed")


@pytest.mark.cluster
def test_with_real_pressure_the_kernel_kills_the_pod_above_its_request_and_not_the_largest(tight):
    start_holding(tight, "large", request=400, use=380)
    burst = "exec dd if=/dev/zero of=/dev/null bs=300M count=1"
    tight.apply(application("greedy", container(burst, {"memory": "20Mi"})))
    assert statuses(await_failure(tight, "greedy"))[0]["state"]["terminated"]["reason"] == "OOMKilled"

    def in_large(*argv):
        return tight.kubectl("exec", "large", "--", *argv).stdout.split()

    assert "dd" in in_large("ps", "-o", "comm")
    assert int(in_large("cat", "/proc/1/oom_score_adj")[0]) == 1000 - 1000 * 400 // (512 + 100)
    assert int(in_large("cat", "/proc/meminfo")[1]) * 1024 == psutil.virtual_memory().total


@pytest.mark.cluster
def test_with_real_pressure_the_kubelet_evicts_when_pods_use_more_than_is_allocatable(tight):
    def summary():
        return tight.cluster.api("GET", "/api/v1/nodes/one/proxy/stats/summary")

    def measured():
        return any(pod.get("memory", {}).get("workingSetBytes", 0) > 80 * MI for pod in summary()["pods"])

    start_holding(tight, "greedy", request=20, use=90)
    # The kubelet ranks pods by figures that are some seconds old, in which a new pod uses nothing.
    wait_for(measured, what="the kubelet to measure the pod")
    wait_for(lambda: summary()["node"]["memory"]["availableBytes"] > 612 * MI, what="the machine's memory to show")
    start_holding(tight, "large", request=480, use=460)
    status = await_failure(tight, "greedy")["status"]
    assert status["reason"] == "Evicted"
    assert "low on resource: memory. Threshold quantity: 100Mi" in status["message"]
    assert tight.pods("large")[0]["status"]["phase"] == "Running"


@pytest.mark.cluster
def test_a_slow_volume_keeps_a_pod_placed_but_not_bound():
    with Cluster([NodeSpec("one")]) as cluster, SlowVolume(cluster, "default") as slow:
        space = Namespace(cluster, "default")
        space.apply(application("waiter", container(), volumes=[slow.volume]))
        assert slow.await_placement() == "one"
        stays(lambda: "nodeName" not in space.pods("waiter")[0]["spec"], 2, "the wait for the volume")
        if not cluster.version.startswith("1.33."):
            assert space.pods("waiter")[0]["status"]["nominatedNodeName"] == "one"
        slow.provision()
        assert "nominatedNodeName" not in space.pod("one", "waiter")["status"]


def test_a_cluster_that_does_not_answer_does_not_hide_the_failure():
    def refuse(path):
        raise ConnectionRefusedError

    assert "cannot be described: ConnectionRefusedError" in describe_cluster(refuse)


@pytest.mark.cluster
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_cluster_ends_with_its_owner(ending):
    command = [sys.executable, "-m", "tests.testbed", "up", "one:1"]
    with subprocess.Popen(command, cwd=PROJECT, stdout=subprocess.PIPE, text=True, process_group=0) as owner:
        try:
            directory = Path(owner.stdout.readline().split()[1].removeprefix("KUBECONFIG=")).parent
            processes = psutil.Process(owner.pid).children(recursive=True)
            assert "kubelet" in alive(processes)
            assert cgroups_of(directory)
            os.killpg(owner.pid, ending)
            wait_for(lambda: not alive(processes), what="the cluster's processes to end")
        finally:
            owner.kill()

    assert not cgroups_of(directory)
    assert not directory.exists()


def test_another_operating_system_is_named(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(Unavailable, match="needs Linux, and this is darwin"):
        check_host()


def test_the_lack_of_root_is_named(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(Unavailable, match="needs root"):
        check_host()


@pytest.mark.parametrize(
    ("find", "message"),
    [
        (lambda: programs.kubernetes("1.34.3", silent), r"kubernetes-1\.34\.3 is not on PATH.* micromamba"),
        (lambda: programs.static_busybox(silent), r"busybox-static.* no apt-get"),
        (lambda: chromium(silent), r"chromium.* no apt-get"),
    ],
    ids=["conda-forge", "Debian", "Chromium"],
)
def test_a_program_that_cannot_be_fetched_is_named(monkeypatch, tmp_path, find, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match=message):
        find()
