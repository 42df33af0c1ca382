"""Decodes Nodes and their NodeReports. A report's spec comes from its node, and is not trusted."""

import logging
import re
from contextlib import suppress
from sys import intern
from typing import TypeVar

from msgspec import Raw, field, json
from msgspec.structs import replace

from agent.kube.decoding import (
    EMPTY,
    NULL,
    FullMetadata,
    Quantities,
    Shape,
    decode,
    read_amounts,
    shared_amounts,
    shared_by_container,
    shared_names,
    shared_sizes,
    shared_spikes,
)
from agent.model.node import Node, Taint, TaintedNode
from agent.model.quantity import parse_number
from agent.model.report import (
    REPORT_FORMAT,
    Awaited,
    DaemonReport,
    Grant,
    NodeFacts,
    NodeReport,
    Refusal,
    ReportSpec,
    ReportStatus,
    Sampled,
)
from agent.model.wire import decode_wire

log = logging.getLogger(__name__)

T = TypeVar("T")

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?![0-9])")
_OLDEST_SUPPORTED = (1, 33)
"""This stands in for a version that cannot be read. To take that kubelet for older would have its pods evicted."""

MAX_REPORT_BYTES = 2**20


class _NodeSpec(Shape, frozen=True):
    provider_id: str = field(default="", name="providerID")
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class _Condition(Shape, frozen=True):
    type: str
    status: str


class _Info(Shape, frozen=True):
    kubelet_version: str = ""


class _NodeStatus(Shape, frozen=True):
    allocatable: Quantities = None
    conditions: tuple[_Condition, ...] | None = None
    node_info: _Info = _Info()


class _Node(Shape, frozen=True):
    metadata: FullMetadata
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


def parse_node(raw: bytes) -> Node:
    """Decodes a node. One whose kubelet has not reported yet has no room, and version 0.0."""
    return _node(decode(raw, _Node))


def _node(node: _Node) -> Node:
    return Node(
        name=node.metadata.name,
        uid=node.metadata.uid,
        created_at=node.metadata.created_at(),
        allocatable=read_amounts(node.status.allocatable, "status.allocatable"),
        max_pods=_max_pods(node.status.allocatable),
        labels={intern(key): intern(value) for key, value in (node.metadata.labels or {}).items()},
        conditions=shared_names(c.type for c in node.status.conditions or () if c.status == "True"),
        taints=shared_names(taint.key for taint in node.spec.taints or () if taint.effect != "PreferNoSchedule"),
        cordoned=node.spec.unschedulable,
        terminating=node.metadata.deletion_timestamp is not None,
        kubelet_version=_version(node.status.node_info.kubelet_version),
        provider_id=node.spec.provider_id,
    )


def parse_tainted_node(raw: bytes) -> TaintedNode:
    node = decode(raw, _Node)
    return TaintedNode(_node(node), node.spec.taints or ())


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


class _ReportFormat(Shape, frozen=True):
    format: int = REPORT_FORMAT


class _ReportSpec(Shape, frozen=True):
    dry_run: bool = False
    control: str = "Running"
    orders: list[str] = []
    node: Raw = NULL
    daemons: list[Raw] | None = None


class _ReportStatus(Shape, frozen=True):
    grants: list[Raw] | None = None
    refusals: list[Raw] | None = None
    awaited: list[Raw] | None = None
    sampled: list[Raw] | None = None
    conditions: list[Raw] | None = None


class _Report(Shape, frozen=True):
    metadata: FullMetadata
    spec: Raw = EMPTY
    status: _ReportStatus | None = None


def parse_report(raw: bytes) -> NodeReport:
    """Decodes a report that is to be kept."""
    report = parse_passing_report(raw)
    return replace(report, spec=replace(report.spec, daemons=tuple(map(_compact, report.spec.daemons))))


def parse_passing_report(raw: bytes) -> NodeReport:
    """Takes half the time, and gives a report that shares no memory with others."""
    if len(raw) > MAX_REPORT_BYTES:
        raise ValueError(f"the report has {len(raw)} bytes, above the limit of {MAX_REPORT_BYTES}")
    report = decode(raw, _Report)
    # The format is read on its own, because a newer format may have changed any other field.
    if (version := decode(report.spec, _ReportFormat, "spec").format) > REPORT_FORMAT:
        raise ValueError(f"spec.format: {version} is newer than {REPORT_FORMAT}; upgrade this daemonfit")
    name, spec, status = (
        report.metadata.name,
        decode(report.spec, _ReportSpec, "spec"),
        report.status or _ReportStatus(),
    )
    return NodeReport(
        name=name,
        resource_version=report.metadata.resource_version,
        answered=bool(status.conditions),
        node_uid=next((owner.uid for owner in report.metadata.owner_references or () if owner.kind == "Node"), ""),
        spec=ReportSpec(
            format=version,
            dry_run=spec.dry_run,
            control=intern(spec.control),
            orders=tuple(map(intern, spec.orders)),
            node=_record(EMPTY if spec.node == NULL else spec.node, NodeFacts, "spec.node"),
            daemons=_entries(spec.daemons, DaemonReport, name, "spec.daemons"),
        ),
        status=ReportStatus(
            grants=_entries(status.grants, Grant, name, "status.grants"),
            refusals=_entries(status.refusals, Refusal, name, "status.refusals"),
            awaited=_entries(status.awaited, Awaited, name, "status.awaited"),
            sampled=_entries(status.sampled, Sampled, name, "status.sampled"),
        ),
    )


def _record(data: Raw, kind: type[T], field: str) -> T:
    try:
        return decode_wire(data, kind)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{field}: {error}") from None


def _entries(given: list[Raw] | None, kind: type[T], report: str, field: str) -> tuple[T, ...]:
    entries: list[T] = []
    dropped, first_error = 0, ""
    for index, entry in enumerate(given or ()):
        try:
            entries.append(_record(entry, kind, f"{field}[{index}]"))
        except ValueError as error:
            with suppress(ValueError):
                entries.append(_record(_without_journal(entry), kind, field))
            dropped, first_error = dropped + 1, first_error or str(error)
    if dropped:
        log.warning("NodeReport %s: dropped all or part of %d of %s, first %s", report, dropped, field, first_error)
    return tuple(entries)


def _without_journal(entry: Raw) -> Raw:
    """A later version's kind of harm must not cost the entry that sizes the next pod. Its harms are then unknown."""
    fields = decode(entry, dict[str, Raw])
    return Raw(json.encode({name: fields[name] for name in fields.keys() - {"harms", "changes", "watchedAt"}}))


def _compact(daemon: DaemonReport) -> DaemonReport:
    """Shares equal values, because the coordinator holds an entry for every daemon on every node."""
    return replace(
        daemon,
        namespace=intern(daemon.namespace),
        daemon_set=intern(daemon.daemon_set),
        revision=intern(daemon.revision),
        reason=intern(daemon.reason),
        template=shared_sizes(daemon.template),
        recommended=shared_sizes(daemon.recommended),
        requested=shared_sizes(daemon.requested),
        applied=shared_sizes(daemon.applied),
        birth=shared_sizes(daemon.birth),
        start=shared_by_container(daemon.start),
        usual=shared_by_container(daemon.usual),
        reserve=shared_by_container(daemon.reserve),
        burst=shared_sizes(daemon.burst),
        incident=shared_by_container(daemon.incident),
        spikes=shared_spikes(daemon.spikes),
        held=shared_amounts(daemon.held),
        spare=shared_amounts(daemon.spare),
    )
