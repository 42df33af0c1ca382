"""Finds the pod or the DaemonSet that a person means, however kubectl or daemonfit would name it."""

import re

from agent.cli.doctor.surroundings import daemon_sets_if_allowed
from agent.cli.explain.sources import find_pod
from agent.cli.kinds import DAEMON_SET, workload_name
from agent.cli.listing import Lister
from agent.kube.errors import ApiError
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.pod import Pod, Workload
from agent.model.wording import some

_POD = re.compile(r"(po|pods?)(\.v1\.?)?", re.IGNORECASE)

Target = Pod | DaemonSet | Workload
"""A Workload is a DaemonSet that can be known only from the reports."""


def namespace_in(given: str) -> str | None:
    """As in kubectl, a word that names a kind is a kind, even if a namespace has that name too."""
    first, slash, _ = given.partition("/")
    is_kind = _POD.fullmatch(first) or DAEMON_SET.fullmatch(first) or "." in first
    return first if slash and first and not is_kind else None


async def find_target(lister: Lister, given: str, namespace: str | None) -> Target:
    """`namespace` is None for every one. It is that of `given`, if that has one."""
    kind, _, name = given.removeprefix(f"{namespace_in(given)}/" if namespace_in(given) else "").rpartition("/")
    if not name.strip("."):
        raise UserError(f"{given!r} is not the name of a pod")
    if _POD.fullmatch(kind):
        return await find_pod(lister.client, namespace, name)
    if kind:
        if found := await _find_daemon_set(lister, namespace, workload_name(kind, name)):
            return found
        raise unknown_target(given, namespace)
    if namespace_in(given) and isinstance(found := await _find_daemon_set(lister, namespace, name), DaemonSet):
        return found
    try:
        return await find_pod(lister.client, namespace, name)
    except ApiError as error:
        found = await _find_daemon_set(lister, namespace, name) if error.status in (403, 404) else None
        if isinstance(found, DaemonSet) or (found and namespace_in(given)):
            return found
        if namespace_in(given) and error.status == 404:
            raise unknown_target(given, namespace) from None
        raise


def unknown_target(given: str, namespace: str | None) -> UserError:
    place = f"namespace {namespace}" if namespace else "any namespace"
    forms = "give POD, ds/NAME or NAMESPACE/NAME, and check -n and --context"
    return UserError(f"{given!r} is not a pod or a DaemonSet in {place}; {forms}")


async def _find_daemon_set(lister: Lister, namespace: str | None, name: str) -> DaemonSet | Workload | None:
    daemons = await daemon_sets_if_allowed(lister, namespace)
    found = [each for each in daemons or () if each.workload.name == name]
    if len(found) > 1:
        places = some(each.workload.namespace for each in found)
        raise UserError(f"there is a DaemonSet {name} in each of {places}; choose with -n")
    if daemons is None and namespace is None:
        raise UserError("you may not list DaemonSets in every namespace; choose one with -n")
    if found:
        return found[0]
    return Workload(namespace, name) if namespace and (daemons is None or "/" in name) else None
