"""The cluster's daemon controllers, and the pods that they would make."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from agent.cli.listing import AGENT_LABELS, Lister, collection
from agent.cli.placement import Placement
from agent.kube.decoders.owners import target_of
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoding import Metadata, Owner, Shape, decode
from agent.model.namespace import LimitRule
from agent.model.pod import DAEMON_POD_KEY, Container, Pod, Workload
from agent.model.size import Size

Json = dict[str, Any]

_DAEMON_SET_VERSIONS = ("apps/v1", "apps.kruise.io/v1alpha1")


class Daemon(Struct, frozen=True, kw_only=True):
    workload: Workload
    owner: Owner
    """The controller, as its pods and a policy refer to it."""
    template: Json
    placement: Placement
    pod: Pod
    """Made from the template alone, before admission."""
    desired: int | None = None
    ready: int | None = None

    @property
    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = self.template.get("metadata", {}).get("labels") or {}
        return labels

    @property
    def is_agent(self) -> bool:
        return AGENT_LABELS.items() <= self.labels.items()

    def manifest(self, node: str, revision: str = "") -> Json:
        """The pod that the DaemonSet controller would create for that node."""
        given, spec = self.template.get("metadata", {}), self.template["spec"]
        metadata = {
            "generateName": f"{self.owner.name}-",
            "labels": self.labels | ({"controller-revision-hash": revision} if revision else {}),
            "annotations": given.get("annotations") or {},
            "ownerReferences": [msgspec.to_builtins(self.owner)],
        }
        this_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [this_node]}}
        affinity = spec.get("affinity", {})
        placed = {
            "affinity": affinity | {"nodeAffinity": affinity.get("nodeAffinity", {}) | required},
            "tolerations": [*spec.get("tolerations", ()), *msgspec.to_builtins(self.placement.added_tolerations)],
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | placed}


class _Metadata(Metadata, frozen=True):
    owner_references: tuple[Owner, ...] = ()


class _Spec(Shape, frozen=True):
    template: Raw


class _Status(Shape, frozen=True):
    desired_number_scheduled: int = 0
    number_ready: int = 0


class _DaemonSet(Shape, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


class _PodTemplate(Shape, frozen=True):
    metadata: _Metadata
    template: Raw


class _Template(Shape, frozen=True):
    spec: Placement


async def list_daemons(lister: Lister, namespace: str | None) -> list[Daemon]:
    """DaemonSets, OpenKruise's too, and the PodTemplates that stand for other controllers."""
    templates = collection("/api/v1", namespace, "podtemplates")
    found = await lister.list(templates, parse_pod_template, labelSelector=f"{DAEMON_POD_KEY}=true")
    for version in _DAEMON_SET_VERSIONS:
        path, parse = collection(f"/apis/{version}", namespace, "daemonsets"), partial(parse_daemon, version=version)
        # Without the ordinary ones, no answer would be true.
        found += await (lister.client if version == "apps/v1" else lister).list(path, parse)
    return sorted({daemon.workload: daemon for daemon in found}.values(), key=lambda daemon: daemon.workload)


def parse_daemon(raw: bytes, version: str = "apps/v1") -> Daemon:
    parsed = decode(raw, _DaemonSet)
    owner = Owner(version, "DaemonSet", parsed.metadata.name, parsed.metadata.uid, controller=True)
    daemon = _daemon(parsed.metadata.namespace, owner, parsed.spec.template)
    return replace(daemon, desired=parsed.status.desired_number_scheduled, ready=parsed.status.number_ready)


def parse_pod_template(raw: bytes) -> Daemon:
    parsed = decode(raw, _PodTemplate)
    itself = Owner("v1", "PodTemplate", parsed.metadata.name, parsed.metadata.uid, controller=True)
    owner = next((owner for owner in parsed.metadata.owner_references if owner.controller), itself)
    return _daemon(parsed.metadata.namespace, owner, parsed.template)


def _daemon(namespace: str, owner: Owner, raw_template: Raw) -> Daemon:
    template, workload = decode(raw_template, Json, "template"), target_of(namespace, owner)
    placement = decode(raw_template, _Template, "template").spec
    # Only a daemon's pod has its runtime settings read.
    metadata = {"namespace": namespace, "annotations": {DAEMON_POD_KEY: "true"}, "ownerReferences": [owner]}
    pod = parse_pod(msgspec.json.encode({"metadata": metadata, "spec": template["spec"]}))
    pod = with_defaults(replace(pod, workload=workload), ())
    return Daemon(workload=workload, owner=owner, template=template, placement=placement, pod=pod)


def with_defaults(pod: Pod, rules: Iterable[LimitRule]) -> Pod:
    """As the API server fills a new pod in: first requests from its limits, then from LimitRanges."""
    defaults = [rule for rule in rules if not rule.per_pod]

    def filled(container: Container) -> Container:
        requests, limits = container.spec.limits | container.spec.requests, container.spec.limits
        for rule in defaults:
            requests, limits = rule.default_requests | requests, rule.default_limits | limits
        return replace(container, spec=Size(requests, limits))

    return replace(pod, containers=tuple(map(filled, pod.containers)))
