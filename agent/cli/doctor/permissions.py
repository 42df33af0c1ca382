"""What the caller and the agents may do, as the API server's authorizer sees it."""

from collections.abc import Iterable
from typing import NamedTuple

from agent.fleet.diagnosis.findings import Finding, Level
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.model.control import CONTROL_NAME

CHECK = "Permissions"
_REVIEWS = "/apis/authorization.k8s.io/v1"


class Need(NamedTuple):
    verb: str
    resource: str
    """As `kubectl auth can-i` takes it: `plural.group/subresource`."""
    purpose: str = ""
    namespace: str = ""
    name: str = ""

    def attributes(self) -> dict[str, str]:
        qualified, _, subresource = self.resource.partition("/")
        plural, _, group = qualified.partition(".")
        place = {"namespace": self.namespace, "name": self.name}
        return {"verb": self.verb, "group": group, "resource": plural, "subresource": subresource} | place

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" (for {self.purpose})" if self.purpose else "")


class _Status(Shape, frozen=True):
    allowed: bool = False


class _Review(Shape, frozen=True):
    status: _Status = _Status()


_OF_AGENTS = (
    Need("watch", "pods"),
    Need("patch", "pods/resize"),
    Need("create", "pods/eviction"),
    Need("watch", f"sizingpolicies.{paths.GROUP}"),
    Need("patch", f"nodereports.{paths.GROUP}"),
)


async def check_installer(client: Client, home: str) -> Finding:
    cluster_wide = (
        "customresourcedefinitions.apiextensions.k8s.io",
        "clusterroles.rbac.authorization.k8s.io",
        "clusterrolebindings.rbac.authorization.k8s.io",
        "mutatingwebhookconfigurations.admissionregistration.k8s.io",
        "validatingwebhookconfigurations.admissionregistration.k8s.io",
        "validatingadmissionpolicies.admissionregistration.k8s.io",
        "priorityclasses.scheduling.k8s.io",
        "namespaces",
    )
    needs = [Need("create", resource) for resource in cluster_wide]
    needs += [Need("create", resource, namespace=home) for resource in ("daemonsets.apps", "deployments.apps")]
    return await _check_caller(client, needs, "you may install the chart", "somebody else must install the chart: ")


async def check_user(client: Client, home: str) -> Finding:
    needs = (
        Need("list", f"nodereports.{paths.GROUP}", "report"),
        Need("get", "pods/proxy", "explain's evidence", home),
        Need("patch", "configmaps", "pause and restore", home, CONTROL_NAME),
        Need("create", "pods", "overhead's birth sizes"),
    )
    return await _check_caller(client, needs, "you may use every command")


async def _check_caller(client: Client, needs: Iterable[Need], allowed: str, lead: str = "") -> Finding:
    try:
        denied = await _denied(client, needs)
    except ApiError as error:
        # A read-only proxy refuses every POST.
        if error.status not in (403, 405):
            raise
        return Finding(CHECK, Level.NOTE, "yours were not checked: you may not create selfsubjectaccessreviews")
    return Finding(CHECK, Level.WARNING, f"{lead}you may not {denied}") if denied else Finding(CHECK, Level.OK, allowed)


async def check_agents(client: Client, home: str, account: str) -> Finding:
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"]
    try:
        denied = await _denied(
            client, _OF_AGENTS, {"user": f"system:serviceaccount:{home}:{account}", "groups": groups}
        )
    except ApiError as error:
        if error.status not in (403, 405):
            raise
        return Finding(CHECK, Level.NOTE, "the agents' were not checked: you may not create subjectaccessreviews")
    if denied:
        return Finding(CHECK, Level.PROBLEM, f"the agents may not {denied}; apply the chart again")
    return Finding(CHECK, Level.OK, "the agents may watch, resize, evict and report")


async def _denied(client: Client, needs: Iterable[Need], subject: dict[str, object] | None = None) -> str:
    path = f"{_REVIEWS}/{'' if subject else 'self'}subjectaccessreviews"

    async def is_allowed(need: Need) -> bool:
        review = await client.post(path, {"spec": {"resourceAttributes": need.attributes()} | (subject or {})})
        return decode(review, _Review).status.allowed

    return ", ".join([str(need) for need in needs if not await is_allowed(need)])
