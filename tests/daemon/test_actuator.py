import pytest
from kubernetes import client

from agent.daemon.actuator import eviction_refusal, resize_patch, resize_refusal
from agent.kube.errors import ApiError, Cause
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.reason import Reason
from agent.model.size import Size


def test_the_patch_is_what_the_official_client_would_send(pod):
    size = Size({CPU: 1500, MEMORY: 300 * MI}, {MEMORY: 2048 * MI})
    wanted = pod.spec_sizes | {"extra": size, "proxy": size, "main": size}
    resources = client.V1ResourceRequirements(requests={"cpu": "1500m", "memory": "300Mi"}, limits={"memory": "2Gi"})
    proxy, main, extra = (client.V1Container(name=name, resources=resources) for name in ("proxy", "main", "extra"))
    official = client.V1Pod(
        metadata=client.V1ObjectMeta(uid="u1", resource_version="7"),
        spec=client.V1PodSpec(init_containers=[proxy], containers=[main, extra]),
    )
    assert resize_patch(pod, wanted, guard_version=True) == client.ApiClient().sanitize_for_serialization(official)


def test_a_rescue_names_only_what_changes_and_no_version(pod):
    patch = resize_patch(pod, pod.spec_sizes | {"extra": Size({MEMORY: MI})}, guard_version=False)
    assert patch == {
        "metadata": {"uid": "u1"},
        "spec": {"containers": [{"name": "extra", "resources": {"requests": {"memory": "1Mi"}}}]},
    }


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (ApiError(403, "no", (Cause("NodeCapacity"),)), Reason.NODE_CAPACITY),
        (ApiError(403, 'pods "x" is forbidden: exceeded quota: team'), Reason.QUOTA),
        (ApiError(403, "maximum memory usage per Container is 1Gi, but limit is 2Gi"), Reason.LIMIT_RANGE),
        (ApiError(403, 'cannot patch resource "pods/resize"'), Reason.FORBIDDEN),
        (ApiError(422, "ValidatingAdmissionPolicy denied request"), Reason.REJECTED),
        (ApiError(429, "slow down"), Reason.API_UNAVAILABLE),
        (ApiError(0, "timed out"), Reason.API_UNAVAILABLE),
    ],
)
def test_a_refused_resize_is_named(error, reason):
    named, message = resize_refusal(error)
    assert named == reason
    assert error.message in message


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (ApiError(429, "throttled"), Reason.API_UNAVAILABLE),
        (ApiError(429, "no", (Cause("DisruptionBudget", "not now"),)), Reason.DISRUPTION_BUDGET),
        (ApiError(500, "This pod has more than one PodDisruptionBudget"), Reason.DISRUPTION_BUDGET),
        (ApiError(500, 'failed calling webhook "evictions.daemonfit.dev"'), Reason.COORDINATOR_UNAVAILABLE),
        (ApiError(403, "daemonfit: no grant"), Reason.FORBIDDEN),
    ],
)
async def test_a_refused_eviction_is_named(error, reason):
    assert (await eviction_refusal(None, "logging", error))[0] == reason


def test_a_rescue_does_not_send_the_requests_again(pod):
    """It carries no version, so it would undo a change that the watch has not brought yet."""
    raised = pod.spec_sizes["main"].replacing(MEMORY, None, 400 * MI)
    patch = resize_patch(pod, pod.spec_sizes | {"main": raised}, guard_version=False)
    assert patch["spec"] == {"containers": [{"name": "main", "resources": {"limits": {"memory": "400Mi"}}}]}
