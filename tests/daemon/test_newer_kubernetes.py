"""Pod-level resources and init containers, on stand-ins for Kubernetes 1.36 and 1.37, which no registry serves."""

import json
from functools import partial

import pytest

from agent.daemon.actuator import resize_failure, resize_patch
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError
from agent.model.decision import Hold, Resize
from agent.model.pod import WHOLE_POD
from agent.model.quantity import CPU, MEMORY, MI, parse_quantity, total
from agent.model.reason import Reason
from agent.model.sample import KernelLimits
from agent.model.wire import format_time, to_wire
from agent.sizing.intake import note_kill
from agent.sizing.outcomes import resize_failed
from agent.sizing.progress import Progress, progress_of
from agent.sizing.step import step
from tests.sizing.builders import NOW, amounts, node, policy, situation, size, watched

V136, V137 = (1, 36), (1, 37)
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


def applied(pod, version=V136):
    """The kubelet's part, on cgroup v1. It derives the pod's CPU request from a cgroup weight, which loses some."""
    resources, last = pod["spec"]["resources"], pod["status"].get("resources")
    requests = resources["requests"] | {"cpu": "80m"}
    if last and version < V137:
        requests["memory"] = max(requests["memory"], last["requests"]["memory"], key=partial(parse_quantity, MEMORY))
    limits = {"memory": "9007199254740988Ki"} | resources.get("limits", {})
    allocated = to_wire(total([amounts(**resources["requests"]), amounts(**pod["spec"].get("overhead", {}))]))
    status = {"allocatedResources": allocated, "resources": {"requests": requests, "limits": limits}}
    return pod | {"status": pod["status"] | status}


def parsed(pod):
    return parse_pod(json.dumps(pod).encode())


def decided(pod, record=None, version=V136, pod_cgroup=None, **fields):
    fields["node"] = node(kubelet_version=version)
    kernel = KernelLimits(
        pod_cgroup or pod.cgroup_limits, {c.name: c.in_force.limits for c in pod.sized_containers if c.running}
    )
    record = record or watched(pod, "5m", "20Mi")
    record.template = fields.get("template") or pod.spec_sizes
    return step(situation(pod, record, kernel=kernel, **fields))


def test_a_pod_is_resized_as_a_whole_but_not_below_its_containers():
    before = whole()
    resize = decided(parsed(before), version=V137, policy=policy(allow_limits_below_template=True)).decision
    patch = resize_patch(parsed(before), resize.sizes, guard_version=True)
    assert patch["spec"] == {"resources": {"requests": {"cpu": "20m", "memory": "30Mi"}, "limits": {"memory": "150Mi"}}}

    asked, kernel = before | {"spec": before["spec"] | patch["spec"]}, amounts(memory="150Mi")
    assert parsed(asked).reserved() == amounts(cpu="500m", memory="400Mi")
    assert progress_of(parsed(asked), KernelLimits(kernel, {WHOLE_POD: kernel})) == Progress.APPLYING
    assert progress_of(parsed(applied(asked, V137)), KernelLimits(kernel, {WHOLE_POD: kernel})) == Progress.DONE
    assert [parsed(applied(asked, each)).reserved()[MEMORY] // MI for each in (V136, V137)] == [400, 30]


def test_where_a_lower_memory_request_would_free_nothing_it_is_left_to_a_new_pod():
    before = whole()
    resize = decided(parsed(before)).decision
    assert resize.sizes == {WHOLE_POD: size("20m", "400Mi/800Mi")}
    after = applied(before | {"spec": before["spec"] | resize_patch(parsed(before), resize.sizes, True)["spec"]})
    hold = decided(parsed(after)).decision
    assert hold.request.sizes == {WHOLE_POD: size("20m", "30Mi/800Mi")}


def test_the_overhead_in_the_status_counts_once_and_no_limit_is_no_limit():
    pod = whole(resizable=False)
    pod["spec"] |= {"overhead": {"memory": "50Mi"}, "resources": {"requests": {"cpu": "500m", "memory": "400Mi"}}}
    seen = parsed(applied(pod))
    assert (seen.reserved()[MEMORY], seen.sizes_in_force) == (450 * MI, seen.spec_sizes)
    assert progress_of(seen, KernelLimits({}, {WHOLE_POD: {}})) == Progress.DONE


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


def test_if_the_pods_cgroup_keeps_the_old_limit_the_pod_is_replaced():
    raised = looping()
    raised["spec"]["containers"][0]["resources"] = {"requests": {"memory": "16Mi"}, "limits": {"memory": "16Mi"}}
    before = parsed(raised)
    record = watched(before)
    note_kill(record, before, before.containers[0], before.containers[0].oom_kill, None, NOW)
    raised["spec"]["initContainers"][0]["resources"]["limits"]["memory"] = "64Mi"  # The status shares this.
    circumstances = {"template": before.spec_sizes, "pod_cgroup": amounts(memory="16Mi")}
    waiting = decided(parsed(raised), record, **circumstances)
    assert (waiting.decision.reason, waiting.decision.request) == (Reason.POD_CGROUP_STALE, None)
    hold = decided(parsed(raised), waiting.record, now=NOW + 61, **circumstances).decision
    assert hold.request.sizes["prepare"].limits == {MEMORY: 64 * MI}


GATE_OFF = "resize of pods with pod-level resources is forbidden when its feature gate is disabled"
OLDER_KUBELET = 'pods "a" is forbidden: pod update requires features Resize which are not available on node "node"'


def test_a_cluster_without_pod_level_resizes_is_not_asked_again():
    pod = parsed(whole())
    taken = decided(pod)
    record = resize_failed(taken.record, taken.decision, resize_failure(ApiError(422, GATE_OFF)), NOW, lambda *_: 0)
    assert decided(pod, record).decision.request.sizes == {WHOLE_POD: size("20m", "30Mi/800Mi")}


@pytest.mark.parametrize(
    "refusal",
    [
        ApiError(422, "spec: Forbidden: resources for non-sidecar init containers are immutable"),
        ApiError(403, OLDER_KUBELET),
    ],
    ids=["API server", "kubelet"],
)
def test_a_cluster_that_refuses_that_is_not_asked_again(refusal):
    pod, taken = killed_init()
    failure = resize_failure(refusal)
    decision = decided(pod, resize_failed(taken.record, taken.decision, failure, NOW, lambda *_: 0)).decision
    assert decision.request.sizes["prepare"].limits == {MEMORY: 64 * MI}
    assert "init container prepare" in decision.message
