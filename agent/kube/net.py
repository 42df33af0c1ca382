"""Finds out whether the cluster has the admission net."""

from collections.abc import Awaitable, Callable

from agent.kube.errors import ApiError

NET_NAME = "daemonfit-net"
VERSIONS = ("admissionregistration.k8s.io/v1", "admissionregistration.k8s.io/v1beta1")
_POLICIES, _BINDINGS = "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"

Get = Callable[[str], Awaitable[bytes]]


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
