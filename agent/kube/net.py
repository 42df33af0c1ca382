"""Finds out whether the cluster can have the admission net, and whether it has."""

from collections.abc import Awaitable, Callable

from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError

NET_NAME = "daemonfit-net"
VERSIONS = ("admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1")
_POLICIES, _BINDINGS = "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"

Get = Callable[[str], Awaitable[bytes]]


class _Resource(Shape, frozen=True):
    name: str


class _Discovery(Shape, frozen=True):
    resources: tuple[_Resource, ...] = ()


async def served_resources(get: Get, path: str) -> set[str]:
    return {each.name for each in decode(await get(path), _Discovery).resources}


async def served_net_version(get: Get) -> str | None:
    """Returns the newest API version that has MutatingAdmissionPolicies. Any caller may ask."""
    for version in VERSIONS:
        try:
            if _POLICIES in await served_resources(get, f"/apis/{version}"):
                return version
        except ApiError as error:
            if error.status != 404:
                raise
    return None


async def is_net_installed(get: Get) -> bool:
    """Says whether its policy and its binding exist. Raises ApiError when it cannot tell."""
    for version in VERSIONS:
        try:
            for plural in _POLICIES, _BINDINGS:
                await get(f"/apis/{version}/{plural}/{NET_NAME}")
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            return True
    return False
