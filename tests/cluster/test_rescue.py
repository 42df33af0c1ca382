"""Preventing OOM kills, and recovering from them."""

from itertools import groupby

import pytest

from tests.cluster.kit import (
    MI,
    SIZED,
    climb,
    container,
    daemon_set,
    hold,
    memory,
    policy,
    restarts,
    statuses,
    stays,
    uid,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

REQUESTS = {"cpu": "10m", "memory": "32Mi"}


def managed(daemonfit, space, node):
    pod = space.pod(node)
    wait_for(
        lambda: daemonfit.entry(node, space).get("reason") not in (None, "NoPolicy", "NotRunning"), 60, "the agent"
    )
    return pod


def backing_off(pod):
    return any("running" not in status["state"] and status["restartCount"] for status in statuses(pod))


@pytest.mark.every_version
def test_a_climb_is_rescued_before_the_kill(daemonfit, space):
    """The climb pauses well below the limit, so only its slope can call for the rescue, and no stall can kill it."""
    space.apply(daemon_set(["large"], container("sleep inf", REQUESTS, {"memory": "128Mi"})))
    space.apply(policy(maxLimit={"memory": "2Gi"}))
    pod = managed(daemonfit, space, "large")
    space.run_in(pod, climb(90, per_second=25))
    daemonfit.await_audit("large", space, event="resize", reason="Rescue")
    daemonfit.await_audit("large", space, event="verified", reason="Rescue")
    space.run_in(pod, hold(40))
    daemonfit.await_usage("large", space, 130)
    assert restarts(space.pod("large")) == 0
    assert not daemonfit.audit("large", space, event="kill")


def test_a_rescue_beside_a_request_of_fractional_bytes_is_verified(daemonfit, space):
    space.apply(daemon_set(["large"], container("sleep inf", {"memory": "0.12Gi"}, {"memory": "128Mi"})))
    space.apply(policy(controlledResources=["memory"], minAllowed={"memory": "0.12Gi"}))
    space.run_in(managed(daemonfit, space, "large"), climb(90, per_second=25))
    daemonfit.await_audit("large", space, event="verified", reason="Rescue")


@pytest.mark.every_version
def test_a_rescue_undoes_a_waiting_request(daemonfit, space):
    space.apply(daemon_set(["large"], container("sleep inf", REQUESTS, {"cpu": "8", "memory": "128Mi"})), policy())
    pod = managed(daemonfit, space, "large")
    cores = space.cluster.api("GET", "/api/v1/nodes/large")["status"]["allocatable"]["cpu"]
    waiting = {
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cores}, "limits": {"cpu": cores}}}]}
    }
    path = f"{space.path}/pods/{pod['metadata']['name']}/resize"
    space.cluster.api("PATCH", path, waiting, "application/strategic-merge-patch+json")
    daemonfit.await_audit("large", space, reason="Deferred")
    space.run_in(pod, hold(118))
    line = daemonfit.await_audit("large", space, reason="Rescue")
    assert line["before"]["main"]["requests"]["cpu"] == cores != line["after"]["main"]["requests"]["cpu"]
    assert restarts(space.pod("large", where=lambda pod: memory(pod, "limits") > 128)) == 0


@pytest.mark.every_version
def test_a_crash_loop_before_any_sample_is_raised_until_it_runs(daemonfit, space):
    """The kubelet leaves the pod's cgroup behind when it resizes a container that is down."""
    needs_250 = "dd if=/dev/zero of=/dev/null bs=250M count=1 && " + hold(250)
    space.apply(daemon_set(["large"], container(needs_250, REQUESTS, {"memory": "100Mi"})))
    space.pod("large", ready=False, where=backing_off)
    space.apply(policy(oomMinBumpUp="200Mi"))

    daemonfit.await_usage("large", space, 250)
    pod = space.pod("large")
    stays(lambda: restarts(space.pod("large")) == restarts(pod), 5, "the running container")
    assert 250 < memory(pod, "limits") <= 400
    limits = [line["after"]["main"]["limits"]["memory"] for line in daemonfit.audit("large", space, event="resize")]
    assert limits[0] == "300Mi"
    assert len(list(groupby(limits))) <= 8
    assert all(int(limit.removesuffix("Mi")) > 250 for limit in limits)
    assert daemonfit.audit("large", space, reason="PodCgroupStale")


@pytest.mark.every_version
def test_a_stale_pod_cgroup_is_repaired_in_place(daemonfit, space):
    """Once it has a higher limit, the container needs the memory only when it is told to."""
    limit = "$(cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/memory/memory.limit_in_bytes)"
    pause = f"until [ {limit} -le {100 * MI} -o -e /dev/shm/go ]; do sleep 0.5; done 2>/dev/null"
    script = f"{pause}; dd if=/dev/zero of=/dev/null bs=150M count=1 && {hold(150)}"
    space.apply(daemon_set(["large"], container(script, REQUESTS, {"memory": "100Mi"})))
    first = space.pod("large", ready=False, where=backing_off)
    space.apply(policy(update={"updateMode": "InPlace"}))
    daemonfit.await_audit("large", space, event="verified", reason="PodCgroupStale")
    repaired = space.pod("large")
    space.run_in(repaired, "touch /dev/shm/go")
    daemonfit.await_usage("large", space, 150)
    assert (uid(pod := space.pod("large")), restarts(pod)) == (uid(first), restarts(repaired))


def test_a_climb_stops_at_the_ceiling(daemonfit, space):
    """Ten seconds of it are no evidence of a leak."""
    space.apply(daemon_set(["large"], container("sleep inf", REQUESTS, {"memory": "64Mi"})))
    space.apply(policy(maxLimit={"memory": "160Mi"}))
    space.run_in(managed(daemonfit, space, "large"), climb(150, per_second=15))
    assert "leak" not in daemonfit.await_audit("large", space, reason="MaxLimit")["message"]
    space.pod("large", where=lambda pod: memory(pod, "limits") == 160)


def test_file_cache_is_not_need_but_shared_memory_is(daemonfit, space):
    """Against the real kernel's accounting."""

    def writing_to(name, medium):
        main = container(hold(20), REQUESTS, {"memory": "400Mi"}, volumeMounts=[{"name": "data", "mountPath": "/data"}])
        return daemon_set(["large"], main, name=name, volumes=[{"name": "data", "emptyDir": {"medium": medium}}])

    def cached():
        usage = daemonfit.status("large", space)["containers"][0]["usage"]["memoryBytes"]
        return usage["activeFile"] + usage["inactiveFile"]

    space.apply(writing_to("daemon", ""), writing_to("shared", "Memory"))
    daemonfit.await_usage("large", space, 20)
    space.apply(policy(), policy("shared"))
    managed(daemonfit, space, "large")
    for name in ("daemon", "shared"):
        write = "dd if=/dev/zero of=/data/f bs=1M count=200 conv=fsync; cat /data/f /data/f"
        space.run_in(space.pod("large", name), write)
    space.pod("large", "shared", where=lambda pod: memory(pod) > 220)
    wait_for(lambda: cached() > 190 * MI, 60, "the file to be cached")
    daemonfit.await_decision("large", space, SIZED)
    assert (memory(pod := space.pod("large")) < 64, memory(pod, "limits")) == (True, 400)


def test_a_thrashing_cache_gets_more_room(daemonfit, space):
    """Cache that is evicted and read again is needed."""
    # In pieces, because on cgroup v1 a limit full of dirty pages can end in a kill.
    script = "for n in $(seq 9); do dd if=/dev/zero of=/data/$n bs=1M count=10 conv=fsync; done; "
    script += "while :; do cat /data/* >/dev/null; sleep .1; done"
    main = container(script, REQUESTS, {"memory": "64Mi"}, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    space.apply(daemon_set(["large"], main, volumes=[{"name": "data", "emptyDir": {}}]), policy())
    assert restarts(space.pod("large", where=lambda pod: memory(pod, "limits") > 95)) == 0


def test_a_throttled_limit_is_raised(daemonfit, space):
    """Mean use stays below a limit that is too low."""
    bursts = "while :; do head -c 2000000 /dev/zero | md5sum >/dev/null; sleep .3; done"
    space.apply(daemon_set(["large"], container(bursts, REQUESTS, {"cpu": "15m"})), policy())
    space.pod("large", where=lambda pod: pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] != "15m")

    def limits():
        lines = daemonfit.audit("large", space, event="resize")
        return [int(line["after"]["main"]["limits"]["cpu"].removesuffix("m")) for line in lines]

    logged = wait_for(lambda: max(found := limits(), default=0) > 15 and found, 60, "the raise to be logged")
    assert min(logged) >= 15
    assert logged[-1] > 15
