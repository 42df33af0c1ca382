"""Decodes DaemonSets and the PodTemplates that stand for other daemon controllers, and makes their pods."""

import hashlib
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from agent.kube.decoders.pods import controller_of, parse_pod, target_of
from agent.kube.decoding import FullMetadata, Shape, decode
from agent.model.cluster_policy import OPT_OUT_ANNOTATION
from agent.model.daemon_set import AGENT_LABELS, DaemonSet, Placement
from agent.model.pod import (
    AUTHORED_ANNOTATION,
    DAEMON_POD_KEY,
    SYSTEM_CRITICAL_CLASSES,
    SYSTEM_CRITICAL_PRIORITY,
    Owner,
    with_defaults,
)
from agent.sizing.own_pods import REQUESTS_ANNOTATION, as_charted


class _PodSpec(Shape, frozen=True):
    priority_class_name: str = ""
    service_account_name: str = "default"


class _Template(Shape, frozen=True):
    spec: Raw
    metadata: FullMetadata = FullMetadata()


class _RollingUpdate(Shape, frozen=True):
    max_surge: int | str = 0


class _Strategy(Shape, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _Spec(Shape, frozen=True):
    template: Raw
    update_strategy: _Strategy = _Strategy()


class _Status(Shape, frozen=True):
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_ready: int = 0


class _DaemonSet(Shape, frozen=True):
    metadata: FullMetadata
    spec: _Spec
    status: _Status = _Status()


class _PodTemplate(Shape, frozen=True):
    metadata: FullMetadata
    template: Raw


def parse_daemon_set(raw: bytes, version: str = "apps/v1") -> DaemonSet:
    """Decodes a DaemonSet of this API version, which a list's items do not name themselves."""
    parsed = decode(raw, _DaemonSet)
    metadata, strategy, status = parsed.metadata, parsed.spec.update_strategy, parsed.status
    owner = Owner(version, "DaemonSet", metadata.name, metadata.uid, controller=True)
    # Only a pod of an older revision makes a rollout: unready or missing pods may be what a new size cures.
    outdated = status.updated_number_scheduled < status.current_number_scheduled
    return replace(
        _from_template(metadata, owner, parsed.spec.template, "spec.template"),
        managed_by=controller_of(metadata.namespace, metadata.owner_references or ()),
        surges=strategy.type == "RollingUpdate" and strategy.rolling_update.max_surge not in (0, "0%"),
        rolling_out=outdated or status.observed_generation < metadata.generation,
        desired=status.desired_number_scheduled,
        scheduled=status.current_number_scheduled,
        ready=status.number_ready,
    )


def parse_pod_template(raw: bytes) -> DaemonSet:
    parsed = decode(raw, _PodTemplate)
    metadata = parsed.metadata
    itself = Owner("v1", "PodTemplate", metadata.name, metadata.uid, controller=True)
    owner = next((owner for owner in metadata.owner_references or () if owner.controller), itself)
    return replace(_from_template(metadata, owner, parsed.template, "template"), has_status=False)


def pod_manifest(daemon_set: DaemonSet, node: str, revision: str = "") -> dict[str, Any]:
    """Returns the pod that the DaemonSet's controller would create on a node, for a dry run."""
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


def _from_template(metadata: FullMetadata, owner: Owner, raw: Raw, field: str) -> DaemonSet:
    template, workload = decode(raw, _Template, field), target_of(metadata.namespace, owner)
    spec, labels = decode(template.spec, _PodSpec, f"{field}.spec"), template.metadata.labels or {}
    # Only a daemon's pod has its runtime settings read.
    annotations: dict[str, object] = {DAEMON_POD_KEY: "true"}
    for key in (AUTHORED_ANNOTATION, REQUESTS_ANNOTATION):
        if text := (template.metadata.annotations or {}).get(key):
            annotations[key] = text
    marked = {"namespace": metadata.namespace, "annotations": annotations, "ownerReferences": [owner]}
    pod = parse_pod(msgspec.json.encode({"metadata": marked, "spec": template.spec}))
    pod = pod.with_specs(as_charted(pod, pod.spec_sizes))
    if spec.priority_class_name in SYSTEM_CRITICAL_CLASSES:
        pod = replace(pod, priority=SYSTEM_CRITICAL_PRIORITY)
    return DaemonSet(
        workload=workload,
        pod=with_defaults(replace(pod, workload=workload)),
        owner=owner,
        created_at=metadata.created_at(),
        labels=labels,
        own_labels=metadata.labels or {},
        stated_modes=tuple(
            decode(each.annotations[OPT_OUT_ANNOTATION], str, OPT_OUT_ANNOTATION)
            for each in (metadata, template.metadata)
            if each.annotations and OPT_OUT_ANNOTATION in each.annotations
        ),
        placement=decode(template.spec, Placement, f"{field}.spec"),
        priority_class=spec.priority_class_name,
        service_account=spec.service_account_name,
        is_agent=any(AGENT_LABELS.items() <= each.items() for each in (labels, metadata.labels or {})),
        raw_template=bytes(raw),
        revision=hashlib.sha256(raw).hexdigest()[:10],
    )
