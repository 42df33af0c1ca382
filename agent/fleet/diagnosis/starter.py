"""A first policy for a DaemonSet: one that never restarts or evicts, or else has its cluster policy's settings."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from agent.fleet.diagnosis.findings import RIVAL_VPA, Verdict
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Pod
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import MEMORY, format_quantity
from agent.sizing.fit import DEFAULT_MAX_LIMIT_FACTOR


def with_names(verdicts: Iterable[Verdict], policies: Iterable[Policy]) -> Iterator[tuple[Verdict, str]]:
    taken = {(policy.namespace, policy.name) for policy in policies}
    for verdict in verdicts:
        name = free_name(verdict.daemon, taken)
        taken.add((verdict.daemon.workload.namespace, name))
        yield verdict, name


def free_name(daemon: DaemonSet, taken: Container[tuple[str, str]]) -> str:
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


def starter_spec(verdict: Verdict) -> dict[str, Any]:
    rivalled = any(finding.check == RIVAL_VPA for finding in verdict.findings)
    spec = starter_spec_for(verdict.daemon, verdict.pod, rivalled)
    if not (inherited := verdict.generated_spec):
        return spec
    if verdict.policy and verdict.policy.mode == UpdateMode.OFF:
        return inherited | {"updatePolicy": inherited["updatePolicy"] | spec["updatePolicy"]}
    return inherited


def starter_spec_for(daemon: DaemonSet, pod: Pod, rivalled: bool) -> dict[str, Any]:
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
