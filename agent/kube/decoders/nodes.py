"""Nodes."""

import re
from sys import intern

from msgspec import field

from agent.kube.decoding import Metadata, Quantities, Shape, decode, read_amounts, read_time
from agent.kube.sharing import shared_names
from agent.model.node import Node, Taint, TaintedNode
from agent.model.quantity import parse_number

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])")
_OLDEST_SUPPORTED = (1, 33)
"""For a kubelet that names itself in its own way. To take it for older would have its pods evicted."""


class _Metadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class _Spec(Shape, frozen=True):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class _Condition(Shape, frozen=True):
    type: str
    status: str


class _Info(Shape, frozen=True):
    kubelet_version: str = ""


class _Status(Shape, frozen=True):
    allocatable: Quantities = None
    conditions: tuple[_Condition, ...] | None = None
    node_info: _Info = _Info()


class _Node(Shape, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_node(raw: bytes) -> Node:
    """A node whose kubelet has not reported yet has no room, and version 0.0."""
    node = decode(raw, _Node)
    return Node(
        name=node.metadata.name,
        uid=node.metadata.uid,
        created_at=read_time(node.metadata.creation_timestamp, "metadata.creationTimestamp") or 0.0,
        allocatable=read_amounts(node.status.allocatable, "status.allocatable"),
        max_pods=_max_pods(node.status.allocatable),
        labels={intern(key): intern(value) for key, value in (node.metadata.labels or {}).items()},
        conditions=shared_names(c.type for c in node.status.conditions or () if c.status == "True"),
        taints=shared_names(taint.key for taint in node.spec.taints or ()),
        cordoned=node.spec.unschedulable,
        terminating=node.metadata.deletion_timestamp is not None,
        kubelet_version=_version(node.status.node_info.kubelet_version),
        provider_id=node.spec.provider_id,
    )


def parse_tainted_node(raw: bytes) -> TaintedNode:
    return TaintedNode(parse_node(raw), decode(raw, _Node).spec.taints or ())


def _max_pods(allocatable: Quantities) -> int:
    try:
        return int(parse_number((allocatable or {}).get("pods", 0)))
    except ValueError as error:
        raise ValueError(f"status.allocatable.pods: {error}") from None


def _version(text: str) -> tuple[int, int]:
    if not text:
        return 0, 0
    if not (match := _VERSION.match(text)):
        return _OLDEST_SUPPORTED
    return int(match[1]), int(match[2])
