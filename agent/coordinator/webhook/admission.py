"""AdmissionReviews, and the patch that sizes a pod."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from agent.fleet.disruption import Eviction
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoding import NULL, Shape, decode
from agent.model.pod import ASKED_ANNOTATION, TEMPLATE_ANNOTATION, WHOLE_POD, Pod
from agent.model.quantity import format_quantity
from agent.model.size import Sizes, changes
from agent.model.wire import to_wire
from agent.sizing.state.template import Asked

NODE_NAME_EXTRA = "authentication.kubernetes.io/node-name"

Json = dict[str, Any]


class _User(Shape, frozen=True):
    extra: dict[str, list[str]] | None = None


class Request(Shape, frozen=True):
    uid: str
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    user_info: _User = _User()
    object: Raw = NULL


class _Review(Shape, frozen=True):
    request: Request


class _Preconditions(Shape, frozen=True):
    uid: str | None = None


class _DeleteOptions(Shape, frozen=True):
    preconditions: _Preconditions | None = None


class _Eviction(Shape, frozen=True):
    delete_options: _DeleteOptions | None = None


def parse_request(body: bytes) -> Request:
    return decode(body, _Review).request


def pod_in(request: Request) -> Pod:
    """A new pod may have no namespace of its own yet, and has only the prefix of its name."""
    pod = parse_pod(bytes(request.object))
    return replace(
        pod,
        namespace=request.namespace,
        name=pod.name or (f"{pod.workload.name}-" if pod.workload else ""),
        workload=pod.workload and pod.workload._replace(namespace=request.namespace),
    )


def eviction_in(request: Request) -> Eviction:
    options = decode(request.object, _Eviction).delete_options or _DeleteOptions()
    nodes = (request.user_info.extra or {}).get(NODE_NAME_EXTRA) or [""]
    return Eviction(request.namespace, request.name, (options.preconditions or _Preconditions()).uid or "", nodes[0])


def sizing_patch(
    request: Request,
    before: Sizes,
    after: Sizes,
    template: Sizes | None = None,
    revision: str = "",
    unboosted: Sizes | None = None,
) -> list[Json]:
    """Values that do not change keep their spelling, and other resources and claims stay."""
    pod, patch = msgspec.json.decode(request.object), []
    for name, path, holder in _holders_of_resources(pod["spec"]):
        resources = holder.get("resources") or {}
        own = [change for change in changes(before, after) if change.container == name]
        for change in own:
            key, quantity = f"{change.kind}s", format_quantity(change.resource, change.after)
            resources[key] = (resources.get(key) or {}) | {change.resource.value: quantity}
        # A limit such as 0.1Gi was rounded up, and a request of that amount would be above it.
        for change in own:
            if change.kind == "request" and change.after == after[name].limits.get(change.resource):
                resources["requests"][change.resource.value] = resources["limits"][change.resource.value]
        if own:
            patch.append({"op": "add", "path": f"{path}/resources", "value": resources})
    if not pod["metadata"].get("annotations"):
        patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
    if revision:
        patch.append(_annotating(ASKED_ANNOTATION, Asked(revision, after, unboosted or {})))
    return [*patch, _annotating(TEMPLATE_ANNOTATION, before if template is None else template)]


def _holders_of_resources(spec: Json) -> Iterator[tuple[str, str, Json]]:
    """Each with the name that its size goes by, and its path."""
    yield WHOLE_POD, "/spec", spec
    for group in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(group) or ()):
            yield container["name"], f"/spec/{group}/{index}", container


def _annotating(key: str, record: object) -> Json:
    path = "/metadata/annotations/" + key.replace("/", "~1")
    return {"op": "add", "path": path, "value": json.dumps(to_wire(record), separators=(",", ":"))}


def admit(request: Request, patch: list[Json] | None = None) -> Json:
    encoded = {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    return _review({"uid": request.uid, "allowed": True} | (encoded if patch else {}))


def deny(request: Request, message: str) -> Json:
    status = {"code": 403, "reason": "Forbidden", "message": f"daemonfit: {message}"}
    return _review({"uid": request.uid, "allowed": False, "status": status})


def _review(response: Json) -> Json:
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
