"""What a check finds, and the fixes for it: lines for a manifest, and a command that changes nothing else."""

import json
import math
import shlex
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from enum import StrEnum
from typing import Any

from msgspec import Struct

from agent.insight.snapshot import Part, Snapshot, Spec
from agent.insight.yaml_text import to_yaml
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Container, Pod, Role
from agent.model.policy import Policy, UpdateMode, applying
from agent.model.quantity import MEMORY, format_quantity
from agent.sizing.fit import DEFAULT_MAX_LIMIT_FACTOR

MOST_ENTRIES = 15
"""The CRD allows so many entries in `containerPolicies`."""

Edit = Callable[[Spec], object]
"""Changes a spec in place."""

_KEY = "containerName"


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    WARNING = "warning"
    PROBLEM = "problem"
    """daemonfit may be doing harm, cannot be installed, or does not do what it has been told to."""

    @property
    def rank(self) -> int:
        """Puts the worst first."""
        return -list(Level).index(self)


class Fix(Struct, frozen=True):
    where: str
    """This says where the lines go or, if there are none, what the command does."""
    lines: tuple[str, ...]
    command: str = ""
    """Makes the same change in the cluster. Empty where only a manifest can."""


class Finding(Struct, frozen=True):
    check: str
    level: Level
    message: str
    fixes: tuple[Fix, ...] = ()
    """Any one of them will do."""
    nodes: tuple[str, ...] = ()


class FixWriter(Struct, frozen=True):
    """Writes the fixes for one DaemonSet."""

    daemon: DaemonSet
    pod: Pod
    policy: Policy | None
    snapshot: Snapshot
    rivalled: bool
    """A VPA sizes it too."""

    @property
    def policy_spec(self) -> Spec | None:
        """Returns what a change to its policy starts from, or None where no such change should be advised."""
        if self.policy:
            return None if self.policy.error else self.snapshot.spec_of(self.policy)
        if self.snapshot.is_forbidden(Part.POLICIES) or not may_get_policy(self.daemon, self.snapshot):
            return None
        return starter_spec_for(self.daemon, self.pod, rivalled=self.rivalled)

    @property
    def is_governed(self) -> bool:
        return not self.rivalled and isinstance(applying(self.policy, None), Policy)

    @property
    def may_advise_less(self) -> bool:
        return not self.snapshot.has_failed_shrink(self.daemon.workload)

    def in_policy(self, edit: Edit, purpose: str = "") -> list[Fix]:
        """A generated policy would be put back, so the DaemonSet gets its own."""
        if (before := self.policy_spec) is None:
            return []
        policy, namespace, after = self.policy, self.daemon.workload.namespace, edited(before, edit)
        if len(entries_of(after)) > MOST_ENTRIES:
            return []
        if policy and not policy.generated_by:
            where = f"in the spec of SizingPolicy {policy.name}{purpose}"
            where += " (any edit also lets it shrink again, after failures)" if policy.fleet.shrink_stop else ""
            return [self.in_spec(where, "sizingpolicy", policy.name, before, after)]
        taken = {(each.namespace, each.name) for each in self.snapshot.policies}
        manifest = policy_manifest(namespace, free_name(self.daemon, taken), after)
        origin = f"keeps the settings of ClusterSizingPolicy {policy.generated_by}" if policy else "starts sizing it"
        command = f"printf %s {_quoted(manifest)} | {shlex.join(self.snapshot.scope.kubectl)} create -f -"
        return [Fix(f"in a new SizingPolicy, which {origin}{purpose}", _lines(manifest), command)]

    def in_spec(self, where: str, resource: str, name: str, before: Spec, after: Spec) -> Fix:
        """The lines have each changed field whole, so that they can take its place."""
        changed = {key: value for key, value in after.items() if before.get(key) != value}
        return Fix(where, _lines(changed), self._patch(resource, name, "json", [*_operations(before, after, "/spec")]))

    def in_container(self, container: Container, fields: Spec) -> Fix:
        daemon, where = self.daemon, f"in container {container.name}"
        if daemon.reconciled_by:
            return Fix(f"{where}, by way of {daemon.reconciled_by}, which writes the DaemonSet", _lines(fields))
        if not daemon.workload.is_daemon_set:
            return Fix(where, _lines(fields))
        kind = "containers" if container.role == Role.APP else "initContainers"
        patch = {"spec": {"template": {"spec": {kind: [{"name": container.name} | fields]}}}}
        command = self._patch("daemonset", daemon.workload.name, "strategic", patch)
        return Fix(f"{where}, which starts a rollout", _lines(fields), command)

    def by_a_rollout(self, effect: str) -> Fix:
        workload = self.daemon.workload
        words = ["-n", workload.namespace, "rollout", "restart", f"daemonset/{workload.name}"]
        return Fix(effect, (), shlex.join([*self.snapshot.scope.kubectl, *words]))

    def _patch(self, resource: str, name: str, kind: str, patch: object) -> str:
        words = [
            *self.snapshot.scope.kubectl,
            "-n",
            self.daemon.workload.namespace,
            "patch",
            resource,
            name,
            f"--type={kind}",
        ]
        return f"{shlex.join(words)} -p {_quoted(patch)}"


def together(template: Fix, policy: Fix) -> Fix:
    """Makes one fix of two changes. The policy's comes first, as it does no harm alone."""
    command = template.command and f"{policy.command} && {template.command}"
    lines = (*template.lines, f"# And, {policy.where}:", *(f"# {line}" for line in policy.lines))
    return Fix(f"{template.where}, together with the change to the policy", lines, command)


def edited(spec: Spec, edit: Edit) -> Spec:
    edit(copy := deepcopy(spec))
    return copy


def entries_of(spec: Spec) -> list[Spec]:
    return (spec.get("resourcePolicy") or {}).get("containerPolicies") or []


def own_entry(spec: Spec, container: str) -> Spec:
    """A named entry takes nothing from `*`, so a new one starts as a copy of that."""
    entries = spec.setdefault("resourcePolicy", {}).setdefault("containerPolicies", [])
    by_name: dict[str, Spec] = {entry[_KEY]: entry for entry in entries}
    if container not in by_name:
        by_name[container] = {_KEY: ""} | deepcopy(by_name.get("*", {})) | {_KEY: container}
        entries.append(by_name[container])
    return by_name[container]


def can_use_policy(daemon: DaemonSet) -> bool:
    return not (daemon.placement.is_for_windows or daemon.owner.kind == "PodTemplate")


def may_get_policy(daemon: DaemonSet, snapshot: Snapshot) -> bool:
    """Beside a cluster policy, one that has none was left out, which a policy of its own would override.

    An opt-out shows that too, also to a caller who may not list cluster policies.
    """
    left_out = daemon.workload.is_daemon_set and (snapshot.has_cluster_policy or bool(daemon.stated_modes))
    return can_use_policy(daemon) and not left_out


def free_name(daemon: DaemonSet, taken: Collection[tuple[str, str]]) -> str:
    """Applying a policy under a name that is taken would replace another DaemonSet's."""
    owner, workload = daemon.owner, daemon.workload
    stem = owner.name if workload.is_daemon_set else f"{owner.name}-{owner.kind.lower()}"
    name, number = stem, 1
    while (workload.namespace, name) in taken:
        number += 1
        name = f"{stem}-{number}"
    return name


def policy_manifest(namespace: str, name: str, spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "daemonfit.dev/v1alpha1", "kind": "SizingPolicy", "metadata": metadata, "spec": spec}


def starter_spec_for(daemon: DaemonSet, pod: Pod, *, rivalled: bool) -> dict[str, Any]:
    """Returns a first policy, which never restarts or evicts."""
    owner = daemon.owner
    spec: dict[str, Any] = {
        "targetRef": {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name},
        "updatePolicy": {"updateMode": UpdateMode.OFF if rivalled else UpdateMode.IN_PLACE},
    }
    # The default, spelled out: it is the number to review.
    ceilings = [
        {"containerName": name, "maxLimit": {MEMORY: format_quantity(MEMORY, limit * DEFAULT_MAX_LIMIT_FACTOR)}}
        for name, size in pod.spec_sizes.items()
        if (limit := size.limits.get(MEMORY))
    ]
    if ceilings:
        spec["resourcePolicy"] = {"containerPolicies": ceilings}
    return spec


def _operations(before: Any, after: Any, path: str) -> Iterator[Spec]:
    """Yields a JSON patch, since a merge patch would replace the whole list of containers."""
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        yield from ({"op": "remove", "path": f"{path}/{key}"} for key in before if key not in after)
        for key, value in after.items():
            yield from _operations(before.get(key), value, f"{path}/{key}")
    elif before and path.endswith("/containerPolicies"):
        yield from _entry_operations(before, after, path)
    else:
        yield {"op": "add", "path": path, "value": after}


def _entry_operations(before: list[Spec], after: list[Spec], path: str) -> Iterator[Spec]:
    """Entries are changed and appended, or one is removed. If they have moved since, the patch fails as a whole."""
    for index, old in enumerate(before):
        if after[index : index + 1] != [old]:
            # A VPA's entry may have no name.
            field, value = (f"/{_KEY}", old[_KEY]) if _KEY in old else ("", old)
            yield {"op": "test", "path": f"{path}/{index}{field}", "value": value}
            if len(after) < len(before):
                yield {"op": "remove", "path": f"{path}/{index}"}
                return
            yield from _operations(old, after[index], f"{path}/{index}")
    yield from ({"op": "add", "path": f"{path}/-", "value": new} for new in after[len(before) :])


def _quoted(data: object) -> str:
    return shlex.quote(json.dumps(data, separators=(",", ":")))


def _lines(fields: Spec) -> tuple[str, ...]:
    plain = json.loads(json.dumps(fields))
    # A top level of scalars would be written in braces.
    flow = None if any(isinstance(value, dict | list) for value in plain.values()) else False
    return tuple(to_yaml(plain, default_flow_style=flow, width=math.inf).splitlines())
