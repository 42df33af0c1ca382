"""Finds things in a cluster that may not have them, for a caller who may not see them all."""

import asyncio
import re
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from agent.insight.snapshot import Gap, Lack
from agent.kube import paths
from agent.kube.client import Client, Param
from agent.kube.decoders.daemon_sets import parse_daemon_set, parse_pod_template
from agent.kube.errors import ApiError
from agent.kube.paths import collection
from agent.model.daemon_set import AGENT_SELECTOR, DaemonSet
from agent.model.errors import UserError
from agent.model.pod import DAEMON_POD_KEY
from agent.model.wording import some

T = TypeVar("T")

DEFAULT_HOME = "daemonfit"
DAEMON_SET = re.compile(r"(ds|daemonsets?)((\.v1)?\.apps)?", re.IGNORECASE)
_KRUISE = re.compile(r"daemonsets?(\.v1\w*)?\.apps\.kruise\.io", re.IGNORECASE)

_KRUISE_VERSION = "apps.kruise.io/v1alpha1"
_ADD_ONS = (".apps.kruise.io", ".autoscaling.k8s.io")
"""Their lists fail for as long as a conversion webhook is down."""

_LACKS = {403: Lack.FORBIDDEN, 404: Lack.UNSERVED}


class Lister:
    """Notes a list that is forbidden or not served as a gap, since a command without it still has something to say."""

    def __init__(self, client: Client, *, required: bool = False, optional: bool = False) -> None:
        """Any failure is an error for a `required` list, and only a gap for an `optional` one."""
        self.client, self._required, self._optional = client, required, optional
        self.gaps: list[Gap] = []

    async def list(self, path: str, parse: Callable[[bytes], T], **params: Param) -> list[T]:
        try:
            return await self.client.list(path, parse, **params)
        except ApiError as error:
            resource, lack = _resource_of(path), _LACKS.get(error.status, Lack.FAILED)
            may_fail = self._optional or (error.status >= 500 and resource.endswith(_ADD_ONS))
            if self._required or (lack == Lack.FAILED and not may_fail):
                raise
            self.gaps.append(Gap(resource, lack, str(error)))
            return []


async def side_by_side(*requests: Awaitable[T]) -> list[T]:
    """Lets all of them end, and then raises the first one's error, so that it does not depend on timing."""
    results = []
    for result in await asyncio.gather(*requests, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def home_of(client: Client, args: Namespace) -> str:
    """Returns the namespace that daemonfit is installed in."""
    return str(args.home or home_among(await list_agents(client, None)))


def home_among(agents: list[DaemonSet] | None) -> str:
    """The usual namespace is assumed where there is no install, or the caller may not look for one."""
    homes = {agent.workload.namespace for agent in agents or ()} or {DEFAULT_HOME}
    if len(homes) > 1:
        raise UserError(f"daemonfit is installed in namespaces {some(homes)}; choose one with --daemonfit-namespace")
    return homes.pop()


async def installs(client: Client, namespace: str | None = None) -> list[str] | None:
    """Returns the namespaces that have the agent's DaemonSet, or None if the caller may not list DaemonSets."""
    agents = await list_agents(client, namespace)
    return None if agents is None else sorted({agent.workload.namespace for agent in agents})


async def list_agents(client: Client, namespace: str | None) -> list[DaemonSet] | None:
    """Returns the agent's DaemonSets, or None if the caller may not list DaemonSets."""
    lister = Lister(client)
    agents = await lister.list(paths.daemon_sets(namespace), parse_daemon_set, labelSelector=AGENT_SELECTOR)
    return None if lister.gaps else [agent for agent in agents if agent.is_agent]


async def list_daemon_sets(lister: Lister, namespace: str | None) -> list[DaemonSet]:
    """Lists the daemons of every kind of controller. Without the ordinary DaemonSets, no answer would be true."""
    ordinary = await lister.client.list(paths.daemon_sets(namespace), parse_daemon_set)
    return by_workload(await list_other_controllers(lister, namespace) + ordinary)


async def list_other_controllers(lister: Lister, namespace: str | None) -> list[DaemonSet]:
    """Lists OpenKruise's DaemonSets, and the PodTemplates that stand for other controllers."""
    templates = collection("/api/v1", namespace, "podtemplates")
    kruise = collection(f"/apis/{_KRUISE_VERSION}", namespace, "daemonsets")
    found = await lister.list(templates, parse_pod_template, labelSelector=f"{DAEMON_POD_KEY}=true")
    return found + await lister.list(kruise, partial(parse_daemon_set, version=_KRUISE_VERSION))


def by_workload(daemons: list[DaemonSet]) -> list[DaemonSet]:
    """Sorts them, and keeps the last of those that stand for one workload."""
    return sorted({each.workload: each for each in daemons}.values(), key=lambda each: each.workload)


def workload_name(kind: str, name: str) -> str:
    """A DaemonSet goes by its name alone, and another controller by `kind.group/name`."""
    if not kind or DAEMON_SET.fullmatch(kind):
        return name
    return f"{'daemonset.apps.kruise.io' if _KRUISE.fullmatch(kind) else kind.lower()}/{name}"


def _resource_of(path: str) -> str:
    """Names a collection as kubectl does, by `plural.group`."""
    _, root, group, *_, plural = path.split("/")
    return f"{plural}.{group}" if root == "apis" else plural
