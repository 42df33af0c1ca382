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
    policy,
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


def test_resize_verification_rescue_and_a_kill():
    try:
        # With an empty cache this takes minutes, in which the other workers build the image.
        vm_system(static_busybox(silent), silent)
        with Cluster([]) as cluster:
            cluster.load_image(daemonfit_image())
            cluster.add_node(NodeSpec(NODE, 2, vm=True))
            exercise(cluster)
    except Unavailable as reason:
        unavailable(reason)


def exercise(cluster):
    daemonfit, space = Daemonfit(cluster), Namespace(cluster, "default")
    timing = ("--sample-interval=2s", "--warmup=8s", "--cooldown=4s")
    daemonfit.upgrade("coordinator.enabled=false", "namespace.labelledBy=None", agent_args=timing)
    main = container(hold(20), {"cpu": "100m", "memory": "100Mi"}, {"cpu": "1", "memory": "128Mi"})
    space.apply(daemon_set([NODE], main), policy(maxLimit={"memory": "160Mi"}))

    def pod(where):
        return space.pod(NODE, where=where, timeout=PATIENCE)

    def logged(**fields):
        return daemonfit.await_audit(NODE, space, PATIENCE, **fields)

    def limits_in_kernel(current):
        scope = (
            "cri-containerd-" + current["status"]["containerStatuses"][0]["containerID"].partition("://")[2] + ".scope"
        )
        script = f"cd $(find /sys/fs/cgroup/kubepods.slice -name {scope}) && cat memory.max ../memory.max"
        return [int(line) / MI for line in cluster.on(NODE, "sh", "-c", script).stdout.split()]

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
    space.apply(policy(maxLimit={"memory": "1Gi"}))
    # Its reason is OOMKilled, or Rescue if the climb before the kill called for more.
    recovered = pod(lambda pod: memory(pod, "limits") >= 260)
    wait_for(lambda: limits_in_kernel(recovered) == [memory(pod(bool), "limits")] * 2, PATIENCE, "the kernel", 1)
    assert len(daemonfit.audit(NODE, space, event="kill")) == 1
    assert "Traceback" not in daemonfit.log(NODE)
