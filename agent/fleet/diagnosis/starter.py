"""A first policy for a DaemonSet: one that never restarts or evicts."""

from collections.abc import Iterable, Iterator
from typing import Any

from agent.fleet.diagnosis.findings import Verdict
from agent.fleet.diagnosis.workloads import RIVAL_VPA
from agent.model.policy import Policy, UpdateMode
from agent.model.quantity import MEMORY, format_quantity
from agent.sizing.constraints.bounds import DEFAULT_MAX_LIMIT_FACTOR


def with_names(verdicts: Iterable[Verdict], policies: Iterable[Policy]) -> Iterator[tuple[Verdict, str]]:
    """Applying a policy under a name that is taken would replace another DaemonSet's."""
    taken = {(policy.namespace, policy.name) for policy in policies}
    for verdict in verdicts:
        owner, workload = verdict.daemon.owner, verdict.daemon.workload
        stem = owner.name if workload.is_daemon_set else f"{owner.name}-{owner.kind.lower()}"
        name, number = stem, 1
        while (workload.namespace, name) in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add((workload.namespace, name))
        yield verdict, name


def starter_spec(verdict: Verdict) -> dict[str, Any]:
    owner, rivalled = verdict.daemon.owner, any(finding.check == RIVAL_VPA for finding in verdict.findings)
    spec: dict[str, Any] = {
        "targetRef": {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name},
        "updatePolicy": {"updateMode": UpdateMode.OFF if rivalled else UpdateMode.IN_PLACE},
    }
    # The default, spelled out: it is the number to review.
    ceilings = [
        {"containerName": name, "maxLimit": {MEMORY: format_quantity(MEMORY, limit * DEFAULT_MAX_LIMIT_FACTOR)}}
        for name, size in verdict.pod.spec_sizes.items()
        if (limit := size.limits.get(MEMORY))
    ]
    if ceilings:
        spec["resourcePolicy"] = {"containerPolicies": ceilings}
    return spec
