"""What the API server's refusals mean, and what a person can do about them."""

import asyncio
import re

import msgspec

from agent.kube import paths
from agent.kube.client import Client
from agent.kube.errors import ApiError
from agent.model.reason import Reason
from agent.sizing.outcomes import Failure

_BUDGET_NAME = re.compile(r"disruption budget ([a-z0-9][-.a-z0-9]*)")
_NEVER_IN_PLACE = re.compile(r"non-sidecar init containers are immutable|pod-level resources cannot be resized")
ADVICE_SECONDS = 1
"""The pod's rescues wait behind this look-up."""


def resize_failure(error: ApiError) -> Failure:
    if error.status == 422 and _NEVER_IN_PLACE.search(error.message):
        message = f"this cluster cannot make that change in place: {error.message}"
        return Failure(Reason.KUBERNETES_VERSION, message, never_in_place=True)
    return _failure(*resize_refusal(error), error)


async def eviction_failure(client: Client, namespace: str, error: ApiError) -> Failure:
    reason, message = await eviction_refusal(client, namespace, error)
    # A 500 that names its cause is a refusal too.
    return _failure(reason, message, error, refused=reason != Reason.API_UNAVAILABLE)


def _failure(reason: Reason, message: str, error: ApiError, refused: bool = False) -> Failure:
    return Failure(reason, message, refused or 400 <= error.status < 500, error.status == 409, error.retry_after or 0)


def resize_refusal(error: ApiError) -> tuple[Reason, str]:
    """None of these is cured by an eviction."""
    said = error.message
    if error.status == 403 and any(cause.reason == "NodeCapacity" for cause in error.causes):
        return Reason.NODE_CAPACITY, f"the node can never hold that size: {said}"
    if error.status == 403 and "quota" in said.lower():
        return Reason.QUOTA, f"raise the namespace's ResourceQuota: {said}"
    if error.status == 403 and re.search(r"(usage|ratio) per (Container|Pod)", said):
        return Reason.LIMIT_RANGE, f"a LimitRange refuses the size: {said}"
    if error.status in (401, 403):
        return Reason.FORBIDDEN, f"RBAC or an admission policy refuses the resize: {said}"
    if error.status in (400, 404, 405, 422):
        return Reason.REJECTED, f"the API server rejects the resize: {said}"
    return Reason.API_UNAVAILABLE, f"the resize did not go through: {error}"


async def eviction_refusal(client: Client, namespace: str, error: ApiError) -> tuple[Reason, str]:
    said = error.message
    if cause := next((cause for cause in error.causes if cause.reason == "DisruptionBudget"), None):
        advice = await _budget_advice(client, namespace, cause.message)
        return Reason.DISRUPTION_BUDGET, f"a PodDisruptionBudget refuses the eviction (429): {cause.message}{advice}"
    if error.status == 500 and "more than one PodDisruptionBudget" in said:
        return (
            Reason.DISRUPTION_BUDGET,
            "several PodDisruptionBudgets select the pod, so it cannot be evicted; keep one",
        )
    if error.status == 500 and "failed calling webhook" in said and "daemonfit" in said:
        return Reason.COORDINATOR_UNAVAILABLE, f"the API server cannot reach the coordinator's webhook: {said}"
    if error.status in (400, 401, 403, 422):
        return Reason.FORBIDDEN, f"the eviction is refused: {said}"
    return Reason.API_UNAVAILABLE, f"the eviction did not go through: {error}"


async def _budget_advice(client: Client, namespace: str, message: str) -> str:
    if not (named := _BUDGET_NAME.search(message)):
        return ""
    try:
        async with asyncio.timeout(ADVICE_SECONDS):
            spec = msgspec.json.decode(await client.get(paths.disruption_budget(namespace, named[1]))).get("spec", {})
    except (ApiError, TimeoutError, ValueError):
        return ""
    if isinstance(spec.get("minAvailable"), int):
        return ""
    return (
        f". For a DaemonSet, Kubernetes reads maxUnavailable or a percentage as zero disruptions: "
        f"give {named[1]} an integer minAvailable"
    )
