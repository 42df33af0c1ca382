"""The node that most users run, cgroup v2 with the systemd driver, as a virtual machine with an emulated processor."""

import pytest

from tests.cluster.kit import (
    MI,
    Daemonfit,
    Namespace,
    container,
    daemon_set,
    hold,
    memory,
    millicores,
    need_policy,
    restarts,
)
from tests.conftest import unavailable
from tests.testbed import Cluster, NodeSpec, Unavailable, daemonfit_image, wait_for
from tests.testbed.cache import silent
from tests.testbed.programs import static_busybox
from tests.testbed.vm_system import vm_system

pytestmark = [pytest.mark.cluster, pytest.mark.long]

NODE = "v2"
PATIENCE = 240
SPIN = "while :; do :; done"


@pytest.fixture(scope="module")
def daemonfit():
    try:
        # With an empty cache this takes minutes, in which the other workers build the image.
        vm_system(static_busybox(silent), silent)
        with Cluster([]) as cluster:
            cluster.load_image(daemonfit_image())
            cluster.add_node(NodeSpec(NODE, 2, vm=True))
            installed = Daemonfit(cluster)
            timing = ("--sample-interval=2s", "--warmup=8s", "--cooldown=4s")
            installed.upgrade("coordinator.enabled=false", "namespace.labelledBy=None", agent_args=timing)
            yield installed
    except Unavailable as reason:
        unavailable(reason)


def in_cgroup(cluster, pod, script):
    """Runs on the virtual node, in the directory of the pod's first container."""
    scope = "cri-containerd-" + pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2] + ".scope"
    return cluster.on(NODE, "sh", "-ec", f"cd $(find /sys/fs/cgroup/kubepods.slice -name {scope}); {script}").stdout


def test_resize_verification_rescue_and_a_kill(daemonfit):
    cluster, space = daemonfit.cluster, Namespace(daemonfit.cluster, "default")
    main = container(hold(20), {"cpu": "100m", "memory": "100Mi"}, {"cpu": "1", "memory": "128Mi"})
    space.apply(daemon_set([NODE], main), need_policy(maxLimit={"memory": "160Mi"}))

    def pod(where):
        return space.pod(NODE, where=where, timeout=PATIENCE)

    def logged(**fields):
        return daemonfit.await_audit(NODE, space, PATIENCE, **fields)

    def limits_in_kernel(current):
        return [int(line) / MI for line in in_cgroup(cluster, current, "cat memory.max ../memory.max").split()]

    first = pod(lambda pod: memory(pod) < 50)
    logged(event="verified")
    usage = daemonfit.status(NODE, space)["containers"][0]["usage"]
    assert daemonfit.get(NODE, "/status")["cgroupVersion"] == 2
    assert 20 * MI <= usage["memoryBytes"]["anonymous"] < 24 * MI
    assert None not in (usage["memoryStallShare"], usage["memoryBytes"]["reclaimableSlab"], usage["cpuMillicores"])

    # An emulated kubelet takes seconds over a resize, so this climb pauses below the limit.
    space.run_in(first, hold(98))
    raised = pod(lambda pod: memory(pod, "limits") > 128)
    logged(event="resize", reason="Rescue")
    logged(event="verified", reason="Rescue")
    assert (restarts(raised), limits_in_kernel(raised)) == (0, [160, 160])

    # With the limit at its ceiling, nothing can prevent this kill; on v2 it takes the whole container.
    space.run_in(raised, hold(80))
    assert "160Mi" in logged(event="kill")["message"]
    pod(lambda pod: restarts(pod) == 1)
    space.apply(need_policy(maxLimit={"memory": "1Gi"}))
    # Its reason is OOMKilled, or Rescue if the climb before the kill called for more.
    recovered = pod(lambda pod: memory(pod, "limits") >= 260)
    wait_for(lambda: limits_in_kernel(recovered) == [memory(pod(bool), "limits")] * 2, PATIENCE, "the kernel", 1)
    assert len(daemonfit.audit(NODE, space, event="kill")) == 1
    assert "Traceback" not in daemonfit.log(NODE)


def test_swap_memory_high_and_waiting_for_a_core(daemonfit):
    cluster, space = daemonfit.cluster, Namespace(daemonfit.cluster, "default")
    main = container(hold(40), {"cpu": "100m", "memory": "64Mi"}, {"memory": "200Mi"})
    capped = container(SPIN, {"cpu": "300m"}, {"cpu": "300m"})
    space.apply(daemon_set([NODE], main, name="slowed"), need_policy("slowed", controlledResources=["cpu"]))
    space.apply(daemon_set([NODE], capped, name="capped"))

    def usage(name, where, what):
        def seen():
            status = daemonfit.status(NODE, space, name)
            found = status and status["containers"][0]["usage"]
            return found and where(found) and found

        return wait_for(seen, PATIENCE, what, 1)

    def slowed(where):
        return space.pod(NODE, "slowed", where=where, timeout=PATIENCE)

    # The kernel's own figure has it waiting for 70% of the time.
    usage("capped", lambda u: (u["throttledShare"] or 0) > 0.5 and u["cpuWaitShare"] < 0.25, "throttling alone")
    space.kubectl("delete", "daemonset/capped")
    pod = slowed(lambda pod: millicores(pod) <= 50)

    # This is the virtual machine's own swap. The kubelet gives pods none by default.
    swap = "/var/lib/containerd/swap"
    cluster.on(NODE, "sh", "-ec", f"fallocate -l 64M {swap}; chmod 600 {swap}; mkswap {swap}; swapon {swap}")
    in_cgroup(cluster, pod, "echo max >memory.swap.max; echo 30M >memory.reclaim || true")
    swapped = usage("slowed", lambda u: u["memoryBytes"]["swapped"] > 20 * MI, "swapped memory")["memoryBytes"]
    assert swapped["anonymous"] < 20 * MI and 40 * MI <= swapped["need"] < 48 * MI

    space.run_in(pod, "while [ ! -e /tmp/stop ]; do i=0; while [ $i -lt 500 ]; do i=$((i+1)); done; sleep 1; done")
    space.apply(daemon_set([NODE], container(SPIN, {"cpu": "500m"}), name="hog"))
    usage("slowed", lambda u: (u["cpuWaitShare"] or 0) > 0.05 and u["waitedForCpuAt"], "waiting")
    slowed(lambda pod: millicores(pod) >= 100)
    space.kubectl("delete", "daemonset/hog")
    space.apply(need_policy("slowed", update={"updateMode": "Off"}))  # A resize can reset memory.high.

    # It is held far below its limit, and would never be killed.
    in_cgroup(cluster, pod, "echo 0 >memory.swap.max; echo 60M >memory.high")
    space.run_in(pod, f"touch /tmp/stop; {hold(90)}")
    usage("slowed", lambda u: u["throttledAtMemoryHigh"] and u["memoryHighBytes"] == 60 * MI, "memory.high")
    space.apply(need_policy("slowed"))
    slowed(lambda pod: memory(pod, "limits") > 200)
    assert "Traceback" not in daemonfit.log(NODE)
