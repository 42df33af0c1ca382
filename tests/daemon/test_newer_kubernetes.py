"""Pod-level resources and init containers, on a stand-in for Kubernetes 1.36, whose kubelet cannot be had here."""

import json

import pytest

from agent.daemon.actuator import resize_failure, resize_patch
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError
from agent.model.decision import Hold, Resize
from agent.model.pod import WHOLE_POD
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.reason import Reason
from agent.model.sample import KernelLimits
from agent.model.wire import format_time
from agent.sizing.intake import note_kill
from agent.sizing.outcomes import resize_failed
from agent.sizing.progress import Progress, progress_of
from agent.sizing.step import step
from tests.sizing.builders import NOW, amounts, policy, situation, size, watched

OWNER = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemon", "controller": True}
OWN = {"requests": {"cpu": "20m", "memory": "30Mi"}, "limits": {"memory": "150Mi"}}


def manifest(spec, status):
    return {
        "metadata": {"namespace": "system", "name": "a", "uid": "a", "ownerReferences": [OWNER]},
        "spec": spec,
        "status": status,
    }


def whole(resizable=True):
    resources = {"requests": {"cpu": "500m", "memory": "400Mi"}, "limits": {"memory": "800Mi"}}
    running = {"state": {"running": {}}, "ready": True}
    statuses = [
        running | {"name": name, "containerID": name, "resources": own} for name, own in (("a", {}), ("b", OWN))
    ]
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": statuses}
    pod = manifest({"resources": resources, "containers": [{"name": "a"}, {"name": "b", "resources": OWN}]}, status)
    return applied(pod) if resizable else pod


def looping():
    resources = {"requests": {"memory": "16Mi"}, "limits": {"memory": "16Mi"}}
    ended = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": format_time(NOW - 5)}}
    status = {"name": "prepare", "containerID": "x", "state": ended, "resources": resources}
    spec = {"initContainers": [{"name": "prepare", "resources": resources}], "containers": [{"name": "main"}]}
    return manifest(spec, {"phase": "Pending", "initContainerStatuses": [status]})


def applied(pod):
    """The kubelet's part. It derives the pod's CPU request from a cgroup weight, which loses some."""
    resources = pod["spec"]["resources"]
    coarse = resources | {"requests": resources["requests"] | {"cpu": "80m"}}
    return pod | {"status": pod["status"] | {"allocatedResources": resources["requests"], "resources": coarse}}


def parsed(pod):
    return parse_pod(json.dumps(pod).encode())


def decided(pod, record=None, **fields):
    kernel = KernelLimits(pod.cgroup_limits, {c.name: c.in_force.limits for c in pod.sized_containers if c.running})
    record = record or watched(pod, "5m", "20Mi")
    record.template = pod.spec_sizes
    return step(situation(pod, record, kernel=kernel, **fields))


def test_a_pod_is_resized_as_a_whole_but_not_below_its_containers():
    before = whole()
    resize = decided(parsed(before), policy=policy(allow_limits_below_template=True)).decision
    patch = resize_patch(parsed(before), resize.sizes, guard_version=True)
    assert patch["spec"] == {"resources": {"requests": {"cpu": "20m", "memory": "30Mi"}, "limits": {"memory": "150Mi"}}}

    asked, kernel = before | {"spec": before["spec"] | patch["spec"]}, amounts(memory="150Mi")
    assert parsed(asked).reserved() == amounts(cpu="500m", memory="400Mi")
    assert progress_of(parsed(asked), KernelLimits(kernel, {WHOLE_POD: kernel})) == Progress.APPLYING
    assert progress_of(parsed(applied(asked)), KernelLimits(kernel, {WHOLE_POD: kernel})) == Progress.DONE


def test_where_the_status_shows_no_pod_level_size_no_patch_is_tried_and_the_next_pod_gets_it():
    taken = decided(parsed(whole(resizable=False)))
    assert isinstance(taken.decision, Hold)
    assert taken.decision.request.sizes == taken.plan.birth == {WHOLE_POD: size("20m", "30Mi/800Mi")}


@pytest.mark.parametrize(("condition", "reserved"), [(None, 900), ("Deferred", 900), ("Infeasible", 400)])
def test_a_neighbours_pod_level_resize_counts_as_the_scheduler_counts_it(condition, reserved):
    pod = whole()
    pod["spec"] = pod["spec"] | {"resources": {"requests": {"memory": "900Mi"}}}
    pod["status"]["conditions"] = (
        [{"type": "PodResizePending", "status": "True", "reason": condition}] if condition else []
    )
    assert parsed(pod).reserved() == {CPU: 20, MEMORY: reserved * MI}


def killed_init():
    pod = parsed(looping())
    record = watched(pod)
    note_kill(record, pod, pod.containers[0], pod.containers[0].oom_kill, None, NOW)
    return pod, decided(pod, record)


def test_an_init_container_that_ran_out_of_memory_is_raised_in_place():
    pod, taken = killed_init()
    assert (type(taken.decision), taken.decision.reason) == (Resize, Reason.OOM_KILLED)
    patch = resize_patch(pod, taken.decision.sizes, guard_version=False)
    assert patch["spec"] == {"initContainers": [{"name": "prepare", "resources": {"limits": {"memory": "64Mi"}}}]}


def test_a_cluster_that_refuses_that_is_not_asked_again():
    pod, taken = killed_init()
    failure = resize_failure(ApiError(422, "spec: Forbidden: resources for non-sidecar init containers are immutable"))
    decision = decided(pod, resize_failed(taken.record, taken.decision, failure, NOW, lambda *_: 0)).decision
    assert decision.request.sizes["prepare"].limits == {MEMORY: 64 * MI}
    assert "init container prepare" in decision.message
