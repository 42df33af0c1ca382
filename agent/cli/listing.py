"""Lists what a cluster may not have, or the caller may not see."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from agent.kube.client import Client, Param
from agent.kube.decoders.daemon_sets import parse_daemon_set, parse_pod_template
from agent.kube.errors import ApiError
from agent.kube.paths import API_VERSION, collection
from agent.model.daemon_set import DaemonSet
from agent.model.pod import DAEMON_POD_KEY
from agent.model.wording import some

T = TypeVar("T")

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

_DAEMON_SET_VERSIONS = ("apps/v1", "apps.kruise.io/v1alpha1")
_ADD_ONS = (".apps.kruise.io", ".autoscaling.k8s.io")
"""Their lists fail for as long as a conversion webhook is down."""


def policies_in(namespace: str | None) -> str:
    return collection(f"/apis/{API_VERSION}", namespace, "sizingpolicies")


def resource_of(path: str) -> str:
    """As kubectl names it: `plural.group`."""
    _, root, group, *_, plural = path.split("/")
    return f"{plural}.{group}" if root == "apis" else plural


class Lister:
    """A command that lacks one list still has something to say, and says what it could not see."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.forbidden: set[str] = set()
        self.unserved: set[str] = set()
        self._failed: dict[str, str] = {}

    @property
    def gaps(self) -> Sequence[str]:
        """What could not be seen, and why."""
        failures = [f"listing {resource} failed: {why}" for resource, why in self._failed.items()]
        return ([f"you may not list {some(self.forbidden)}"] if self.forbidden else []) + failures

    async def list(self, path: str, parse: Callable[[bytes], T], **params: Param) -> list[T]:
        try:
            return await self.client.list(path, parse, **params)
        except ApiError as error:
            resource = resource_of(path)
            if error.status in (403, 404):
                (self.forbidden if error.status == 403 else self.unserved).add(resource)
            elif error.status >= 500 and resource.endswith(_ADD_ONS):
                self._failed[resource] = str(error)
            else:
                raise
            return []


async def list_daemon_sets(lister: Lister, namespace: str | None) -> list[DaemonSet]:
    """OpenKruise's too, and the PodTemplates that stand for other controllers."""
    templates = collection("/api/v1", namespace, "podtemplates")
    found = await lister.list(templates, parse_pod_template, labelSelector=f"{DAEMON_POD_KEY}=true")
    for version in _DAEMON_SET_VERSIONS:
        path = collection(f"/apis/{version}", namespace, "daemonsets")
        # Without the ordinary ones, no answer would be true.
        source = lister.client if version == "apps/v1" else lister
        found += await source.list(path, partial(parse_daemon_set, version=version))
    return sorted({each.workload: each for each in found}.values(), key=lambda each: each.workload)
