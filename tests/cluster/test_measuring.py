"""What a container's own use does not show: waiting for a core, its pod's memory, and a sandboxed runtime."""

import pytest

from benchmarks.busy_core import HOG, PERIODIC, application, pinned
from tests.cluster.kit import (
    MI,
    PATIENCE,
    container,
    daemon_set,
    hold,
    memory,
    millicores,
    need_policy,
    restarts,
    stays,
)
from tests.conftest import unavailable
from tests.testbed import NodeSpec, Unavailable
from tests.testbed.gvisor import add_gvisor, runtime_class

pytestmark = pytest.mark.cluster

NODE = "large"


def test_a_daemon_that_waits_for_a_core_gets_its_templates_request_back_and_keeps_it(daemonfit, space):
    # Other tests keep the cores busy too, so it does nothing until it has been shrunk.
    held_back = f"import signal; signal.signal(signal.SIGUSR1, lambda *_: 0); signal.pause()\n{PERIODIC}"
    space.apply(daemon_set([NODE], pinned(held_back, millicores=100)), need_policy(controlledResources=["cpu"]))
    first = space.pod(NODE, where=lambda pod: millicores(pod) <= 50)
    space.apply(application("hog", NODE, pinned(HOG, PATIENCE, millicores=500)))
    space.pod(NODE, "hog")
    space.run_in(first, "kill -USR1 1")

    space.pod(NODE, where=lambda pod: millicores(pod) == 100)
    assert daemonfit.status(NODE, space)["containers"][0]["evidence"]["cpu"]["rule"] == "waiting"
    stays(lambda: millicores(space.pod(NODE)) == 100, 10, "the template's request")


def test_a_volume_that_outlives_its_writer_is_requested_and_rescued(daemonfit, space):
    script = "[ -e /data/file ] && exec sleep inf; dd if=/dev/zero of=/data/file bs=1M count=150"
    mounts = [{"name": "data", "mountPath": "/data"}]
    main = container(script, {"cpu": "100m", "memory": "32Mi"}, {"memory": "200Mi"}, volumeMounts=mounts)
    space.apply(daemon_set([NODE], main, volumes=[{"name": "data", "emptyDir": {"medium": "Memory"}}]))
    space.pod(NODE, where=lambda pod: restarts(pod) == 1)
    space.apply(need_policy())
    pod = space.pod(NODE, where=lambda pod: 150 < memory(pod) < 200)
    used = daemonfit.status(NODE, space)["containers"][0]["usage"]["memoryBytes"]
    assert 149 * MI < used["leftover"] <= used["need"] < 156 * MI

    # The container itself stays below half of its limit, while its pod passes the whole.
    space.run_in(pod, hold(33))
    daemonfit.await_audit(NODE, space, event="verified", reason="Rescue")
    space.run_in(pod, hold(30))
    daemonfit.await_usage(NODE, space, 63)
    assert (restarts(space.pod(NODE)), daemonfit.audit(NODE, space, event="kill")) == (1, [])


def test_a_gvisor_pod_is_left_alone_and_another_runtime_class_is_not(cluster, daemonfit, space, add_node):
    try:
        classes = {"sandboxed": add_gvisor(cluster), "ordinary": "nvidia"}
    except Unavailable as reason:
        unavailable(reason)
    # Such a pod ends only with its node.
    node = "sandboxing"
    add_node(NodeSpec(node))
    cluster.apply(runtime_class("nvidia", "runc"))
    main = container(hold(60), {"cpu": "100m", "memory": "200Mi"}, {"memory": "256Mi"})
    for name, runtime in classes.items():
        space.apply(daemon_set([node], main, name=name, runtimeClassName=runtime), need_policy(name))

    daemonfit.await_decision(node, space, "Sandboxed", "sandboxed")
    space.pod(node, "ordinary", where=lambda pod: 60 < memory(pod) < 100)
    stays(lambda: memory(space.pod(node, "sandboxed")) == 200, 3, "the sandboxed pod's request")
    assert not {"birth", "need"} & {key for key, value in daemonfit.entry(node, space, "sandboxed").items() if value}
