"""The pod that a DaemonSet's controller would create, for a dry run."""

from typing import Any

import msgspec

from agent.kube.decoding import decode
from agent.model.daemon_set import DaemonSet


def pod_manifest(daemon_set: DaemonSet, node: str, revision: str = "") -> dict[str, Any]:
    template = decode(daemon_set.raw_template, dict[str, Any], "template")
    spec = template["spec"]
    metadata = {
        "generateName": f"{daemon_set.owner.name}-",
        "labels": daemon_set.labels | ({"controller-revision-hash": revision} if revision else {}),
        "annotations": template.get("metadata", {}).get("annotations") or {},
        "ownerReferences": [msgspec.to_builtins(daemon_set.owner)],
    }
    this_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [this_node]}}
    affinity = spec.get("affinity", {})
    placed = {
        "affinity": affinity | {"nodeAffinity": affinity.get("nodeAffinity", {}) | required},
        "tolerations": [*spec.get("tolerations", ()), *msgspec.to_builtins(daemon_set.placement.added_tolerations)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | placed}
