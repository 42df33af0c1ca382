"""Decodes the objects that only the coordinator and the commands read. The node agent never imports this.

They are ClusterSizingPolicies and Namespaces, the policies' statuses, the log of a node autoscaler's samples,
Karpenter's NodeClaims, ResourceQuotas, PodDisruptionBudgets, and the ConfigMaps that each keep a day of the history.
"""

import base64
import logging
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from agent.fleet.conditions import Condition
from agent.fleet.coverage import ClusterPolicyStatus
from agent.fleet.history.day import HISTORY_FORMAT, KEPT_DAYS, Day, DaySeries
from agent.fleet.policy_status import PolicyStatus
from agent.fleet.queue import Applicant
from agent.fleet.samples import SampleLog, StoredLog, load
from agent.fleet.state import DisruptionBudget, Quota, Scope, tightest
from agent.kube.decoders.pods import UNSCHEDULED_DAEMONS, parse_pod
from agent.kube.decoders.policies import with_sizing_spec
from agent.kube.decoding import (
    ConfigMap,
    FullMetadata,
    LabelSelector,
    Metadata,
    Quantities,
    RawObject,
    Requirements,
    Shape,
    Versioned,
    decode,
    read_amounts,
)
from agent.model.cluster_policy import ClusterPolicy
from agent.model.daemon_set import Placement
from agent.model.node import NodeClaim
from agent.model.pod import Pod
from agent.model.policy import Policy
from agent.model.quantity import MEMORY, RESOURCES, Amounts, parse_quantity
from agent.model.selector import Requirement
from agent.model.size import Size

log = logging.getLogger(__name__)

T = TypeVar("T")

KIND = "ClusterSizingPolicy"
SELECTORS = ("namespaceSelector", "selector")
EXCLUDE_PATTERN = re.compile(r"[-a-z0-9*?]+/[-a-z0-9.*?]+")

SAMPLES_NAME = "daemonfit-samples"
SAMPLES_KEY = "samples.json"


class NamespaceLabels(NamedTuple):
    name: str
    labels: dict[str, str]
    terminating: bool


class _StrictSelector(LabelSelector, frozen=True, forbid_unknown_fields=True):
    """Refuses unknown fields, because labels that are misplaced would otherwise select everything."""


def parse_namespace(raw: bytes) -> NamespaceLabels:
    metadata = decode(raw, RawObject).metadata
    return NamespaceLabels(metadata.name, metadata.labels or {}, bool(metadata.deletion_timestamp))


def parse_cluster_policy(raw: bytes) -> ClusterPolicy:
    """A spec that cannot be used gives a policy with `error` set, and with as much of its scope as can be read."""
    parsed = decode(raw, RawObject)
    metadata = parsed.metadata
    policy = ClusterPolicy(
        name=metadata.name,
        uid=metadata.uid,
        generation=metadata.generation,
        resource_version=metadata.resource_version,
        terminating=bool(metadata.deletion_timestamp),
    )
    try:
        spec = decode(parsed.spec, dict[str, Any], "spec")
    except ValueError as error:
        return replace(policy, namespace_selector=None, selector=None, error=str(error))
    errors: list[str] = []
    namespace_selector, selector = (_selector(spec.pop(key, None), key, errors) for key in SELECTORS)
    exclude = _patterns(spec.pop("exclude", None), errors)
    sizing = with_sizing_spec(Policy(namespace="", name=metadata.name, target=None), parsed.spec)
    return replace(
        policy,
        namespace_selector=namespace_selector,
        selector=selector,
        exclude=exclude,
        spec=spec,
        mode=sizing.mode,
        ignored_fields=sizing.ignored_fields,
        error=errors[0] if errors else sizing.error,
    )


def _selector(given: object, key: str, errors: list[str]) -> tuple[Requirement, ...] | None:
    try:
        return (
            () if given is None else decode(msgspec.json.encode(given), _StrictSelector, f"spec.{key}").requirements()
        )
    except ValueError as error:
        errors.append(str(error))
        return None


def _patterns(given: object, errors: list[str]) -> tuple[str, ...]:
    if not isinstance(given, list | None):
        errors.append("spec.exclude: must be a list of patterns")
        return ()
    patterns: list[str] = []
    for index, pattern in enumerate(given or ()):
        if isinstance(pattern, str) and EXCLUDE_PATTERN.fullmatch(pattern):
            patterns.append(pattern)
        else:
            errors.append(f"spec.exclude[{index}]: {str(pattern)[:40]!r} is not NAMESPACE/NAME, such as vendor/*")
    return tuple(patterns)


class _Conditions(Shape, frozen=True):
    conditions: tuple[Condition, ...] = ()


def parse_policy_status(raw: bytes) -> PolicyStatus:
    return _status(raw, PolicyStatus)


def parse_cluster_policy_status(raw: bytes) -> ClusterPolicyStatus:
    return _status(raw, ClusterPolicyStatus)


def parse_conditions(raw: bytes) -> tuple[Condition, ...]:
    return _status(raw, _Conditions).conditions


def _status(raw: bytes, kind: type[T]) -> T:
    """A status that cannot be read counts as empty, and so is written anew."""
    try:
        return decode(decode(raw, RawObject).status, kind)
    except ValueError:
        return kind()


def parse_samples(raw: bytes) -> SampleLog:
    """A log that is spoilt, or of a later version, counts as empty and so is written anew."""
    text = (decode(raw, ConfigMap).data or {}).get(SAMPLES_KEY, "{}")
    try:
        return load(decode(text.encode(), StoredLog))
    except ValueError as error:
        log.warning("ignoring the contents of ConfigMap %s: %s", SAMPLES_NAME, error)
        return SampleLog()


def samples_data(stored: StoredLog) -> dict[str, str]:
    return {SAMPLES_KEY: msgspec.json.encode(stored).decode()}


class _ClaimSpec(Shape, frozen=True):
    resources: Requirements = Requirements()


class _ClaimStatus(Shape, frozen=True, rename={"provider_id": "providerID", "node_name": "nodeName"}):
    provider_id: str = ""
    node_name: str = ""
    allocatable: Quantities = None


class _NodeClaim(Shape, frozen=True):
    metadata: FullMetadata
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()


def parse_node_claim(raw: bytes) -> NodeClaim:
    claim = decode(raw, _NodeClaim)
    return NodeClaim(
        created_at=claim.metadata.created_at(),
        requests=read_amounts(claim.spec.resources.requests, "spec.resources.requests"),
        allocatable=read_amounts(claim.status.allocatable, "status.allocatable"),
        provider_id=claim.status.provider_id,
        node=claim.status.node_name,
    )


class _ScopeSelector(Shape, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class _QuotaSpec(Shape, frozen=True):
    hard: Quantities = None
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _QuotaStatus(Shape, frozen=True):
    hard: Quantities = None
    used: Quantities = None


class _Quota(Shape, frozen=True):
    metadata: Metadata
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()


def parse_quota(raw: bytes) -> Quota:
    parsed = decode(raw, _Quota)
    # Admission enforces the status, which follows the spec a moment later.
    hard, used = (parsed.spec.hard or {}) | (parsed.status.hard or {}), parsed.status.used or {}

    def left(prefix: str) -> Amounts:
        return {
            resource: max(parse_quantity(resource, hard[name]) - parse_quantity(resource, used.get(name, 0)), 0)
            for resource in RESOURCES
            if (name := prefix + resource) in hard
        }

    # A count is written as a quantity too, such as 1k.
    counts = (name for name in ("pods", "count/pods") if name in hard)
    pods = [max(parse_quantity(MEMORY, hard[name]) - parse_quantity(MEMORY, used.get(name, 0)), 0) for name in counts]
    return Quota(
        parsed.metadata.namespace,
        Size(tightest([left(""), left("requests.")]), left("limits.")),
        (*map(Scope, parsed.spec.scopes), *parsed.spec.scope_selector.match_expressions),
        parsed.metadata.name,
        min(pods, default=None),
    )


class _BudgetSpec(Shape, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _BudgetStatus(Shape, frozen=True):
    expected_pods: int = 0


class _Budget(Shape, frozen=True):
    metadata: Metadata
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


def parse_disruption_budget(raw: bytes) -> DisruptionBudget:
    budget = decode(raw, _Budget)
    return DisruptionBudget(
        namespace=budget.metadata.namespace,
        name=budget.metadata.name,
        selector=budget.spec.selector.requirements() if budget.spec.selector else None,
        min_available=budget.spec.min_available,
        max_unavailable=budget.spec.max_unavailable,
        expected_pods=budget.status.expected_pods,
    )


HISTORY_SELECTOR = "app.kubernetes.io/name=daemonfit,app.kubernetes.io/component=history"
DAY_KEY = "day.json.gz"
MAX_DAY_BYTES, MAX_DAY_VALUES, MAX_DAY_COLLECTIONS = 16 * 2**20, 750_000, 200_000
"""A day may have so many once it is unpacked. They are counted in its text, before they take any memory."""
_GZIP, _PIECE_BYTES = 31, 2**14


def history_name(day: int) -> str:
    return f"daemonfit-history-{day % (KEPT_DAYS + 1):02}"


def parse_day(raw: bytes) -> Day | None:
    """Returns None for a ConfigMap that has not been used yet."""
    stored = decode(raw, ConfigMap)
    if not (data := (stored.binary_data or {}).get(DAY_KEY)):
        return None
    try:
        if (name := stored.metadata.name) and name not in map(history_name, range(KEPT_DAYS + 1)):
            raise ValueError("no day is kept under this name")
        text = _unpacked_day(data)
        if (version := decode(text, Versioned).format) != HISTORY_FORMAT:
            raise ValueError(f"format {version} is not {HISTORY_FORMAT}; upgrade this daemonfit")
        (day := decode(text, Day)).check()
        return day
    except (zlib.error, ValueError) as error:
        raise ValueError(f"ConfigMap {stored.metadata.name}: {error}") from None


def _unpacked_day(data: bytes) -> bytes:
    text = zlib.decompressobj(wbits=_GZIP).decompress(data, MAX_DAY_BYTES + 1)
    for found, most, what in (
        (len(text), MAX_DAY_BYTES, "bytes"),
        (text.count(b","), MAX_DAY_VALUES, "values"),
        (text.count(b"{") + text.count(b"["), MAX_DAY_COLLECTIONS, "lists and objects"),
    ):
        if found > most:
            raise ValueError(f"it unpacks to more than {most:,} {what}")
    return text


def packed(day: Day, series: Iterable[DaySeries]) -> Iterator[bytes]:
    """Packs the day with these series, one at a time: a large day would take megabytes, and stall the webhooks."""
    packer = zlib.compressobj(wbits=_GZIP)
    head = msgspec.json.encode(replace(day, series=())).removesuffix(b"]}")
    for start in range(0, len(head), _PIECE_BYTES):
        yield packer.compress(head[start : start + _PIECE_BYTES])
    for index, each in enumerate(series):
        yield packer.compress((b"," if index else b"") + msgspec.json.encode(each))
    yield packer.compress(b"]}") + packer.flush()


def as_data(pieces: Iterable[bytes]) -> dict[str, str]:
    """Joins the pieces into a ConfigMap's `binaryData`."""
    return {DAY_KEY: base64.b64encode(b"".join(pieces)).decode()}


FAILED_DAEMONS = UNSCHEDULED_DAEMONS | {"fieldSelector": "status.phase=Failed"}
_OUT_OF = "OutOf"


class _Failure(Shape, frozen=True):
    reason: str = ""


class _FailedPod(Shape, frozen=True):
    status: _Failure = _Failure()


def parse_refused_pod(raw: bytes) -> Pod | None:
    """Gives a daemon's pod that its kubelet had no room for, as if the scheduler had said so, and None for others."""
    reason = decode(raw, _FailedPod).status.reason
    if not reason.startswith(_OUT_OF) or (pod := parse_pod(raw)).workload is None:
        return None
    why = f"Insufficient {reason.removeprefix(_OUT_OF)}"
    return replace(pod, unschedulable_since=pod.created_at, unschedulable_why=why)


class _PendingPod(Shape, frozen=True):
    spec: Placement


def parse_applicant(raw: bytes) -> Applicant | None:
    """Returns None for any pod but an application's that the scheduler has found no room for."""
    if b"Unschedulable" not in raw:
        return None
    pod = parse_pod(raw)
    if pod.workload or pod.terminating or not (pod.lacks or pod.lacks_a_slot):
        return None
    return _shared_applicant(msgspec.json.encode(Applicant(pod.requests(), decode(raw, _PendingPod).spec)))


@lru_cache(maxsize=1024)
def _shared_applicant(encoded: bytes) -> Applicant:
    """A batch of thousands of pods is held, and looked at for each birth, as one."""
    return msgspec.json.decode(encoded, type=Applicant)
