"""Decodes what governs a DaemonSet's sizes in its namespace: SizingPolicies, rival VPAs and LimitRanges."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, field
from msgspec.structs import asdict, replace

from agent.kube.decoders.pods import target_of
from agent.kube.decoding import (
    EMPTY,
    NULL,
    LabelSelector,
    Metadata,
    Quantities,
    Quantity,
    RawObject,
    Shape,
    decode,
    has_fractional_bytes,
    read_amounts,
)
from agent.model.cluster_policy import GENERATED_BY_LABEL, GENERATED_SUFFIX, fingerprint
from agent.model.namespace import LimitRange, LimitRule
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Owner, Workload
from agent.model.policy import (
    DEFAULT_CONTAINER_POLICY,
    Boost,
    ContainerPolicy,
    EvictionRequirement,
    FleetStatus,
    Policy,
    UpdateMode,
    Vpa,
)
from agent.model.quantity import (
    CPU,
    MEMORY,
    RESOURCES,
    Amounts,
    Resource,
    format_quantity,
    parse_number,
    parse_quantity,
)
from agent.model.rule import SizeRule
from agent.model.wire import from_wire

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_FACTOR = 1000
_BOOST_FIELD = "startupBoost"

_Count = Annotated[int, Meta(ge=0)]
_PERCENTAGE = re.compile(r"(100|[1-9]?[0-9])%")


class _CpuBoost(Shape, frozen=True):
    type: Literal["Factor", "Quantity"] = "Factor"
    factor: Annotated[int, Meta(ge=1, le=MAX_FACTOR)] | None = None
    quantity: Quantity | None = None
    duration_seconds: Annotated[int, Meta(ge=0, lt=2**31)] = 0


class _Boost(Shape, frozen=True):
    cpu: _CpuBoost


class _SizeRule(Shape, frozen=True):
    base: Quantity = 0
    per_pod: Quantity = 0
    per_max_pod: Quantity = 0
    per_core: Quantity = 0
    per_gibibyte: Quantity = field(default=0, name="perGiB")


class _EvictionRequirement(Shape, frozen=True):
    resources: tuple[str, ...]
    change_requirement: Literal["TargetHigherThanRequests", "TargetLowerThanRequests"]


class _UpdatePolicy(Shape, frozen=True):
    update_mode: str | None = None
    min_replicas: _Count = 2
    max_unavailable: _Count | str = 1
    eviction_requirements: tuple[_EvictionRequirement, ...] = ()
    allow_displacement: bool = False
    allow_critical_eviction: bool = False
    allow_qos_change: bool = field(default=False, name="allowQoSChange")
    allow_container_restart: bool = False
    evict_after_oom_seconds: Any = field(default=None, name="evictAfterOOMSeconds")


class _ContainerPolicy(Shape, frozen=True):
    container_name: Annotated[str, Meta(min_length=1)]
    mode: Literal["Auto", "Off"] = "Auto"
    min_allowed: Quantities = None
    max_allowed: Quantities = None
    max_limit: Quantities = None
    controlled_resources: tuple[str, ...] | None = None
    controlled_values: Literal["RequestsAndLimits", "RequestsOnly"] = "RequestsAndLimits"
    allow_limits_below_template: bool = False
    reserve_percent: Annotated[int, Meta(ge=0, le=100)] = DEFAULT_CONTAINER_POLICY.reserve_percent
    oom_bump_up_ratio: Quantity = DEFAULT_CONTAINER_POLICY.oom_bump_up_ratio
    oom_min_bump_up: Quantity = DEFAULT_CONTAINER_POLICY.oom_min_bump_up
    size_rule: dict[Resource, _SizeRule] = {}
    memory_aggregation_interval: Any = None
    memory_aggregation_interval_seconds: Any = None
    memory_aggregation_interval_count: Any = None
    startup_boost: Any = None


class _ResourcePolicy(Shape, frozen=True):
    container_policies: tuple[_ContainerPolicy, ...] = ()


class _Spec(Shape, frozen=True):
    update_policy: _UpdatePolicy = _UpdatePolicy()
    resource_policy: _ResourcePolicy = _ResourcePolicy()
    node_selector: LabelSelector = field(default_factory=LabelSelector)
    node_percentage: Annotated[int, Meta(ge=0, le=100)] = 100
    group_by_label: str = INSTANCE_TYPE_LABEL
    reference_size: Literal["Template", "Learned"] = "Template"
    recommenders: Any = None
    startup_boost: Any = None


class _Limit(Shape, frozen=True):
    type: str
    min: Quantities = None
    max: Quantities = None
    max_limit_request_ratio: Quantities = None
    default_request: Quantities = None
    default: Quantities = None


class _LimitRangeSpec(Shape, frozen=True):
    limits: tuple[_Limit, ...] | None = None


class _LimitRange(Shape, frozen=True):
    metadata: Metadata
    spec: _LimitRangeSpec = _LimitRangeSpec()


def parse_policy(raw: bytes) -> Policy:
    """A spec that cannot be used gives a policy with `error` set, so that its DaemonSet's pods can say why."""
    parsed = decode(raw, RawObject)
    metadata = parsed.metadata
    policy = Policy(
        namespace=metadata.namespace,
        name=metadata.name,
        target=None,
        generation=metadata.generation,
        resource_version=metadata.resource_version,
        created_at=metadata.created_at(),
        has_status=parsed.status != EMPTY,
        fleet=_fleet_status(parsed.status),
    )
    try:
        if metadata.name.endswith(GENERATED_SUFFIX) and (source := (metadata.labels or {}).get(GENERATED_BY_LABEL)):
            spec, owners = decode(parsed.spec, dict[str, Any], "spec"), metadata.owner_references or ()
            mark = fingerprint(spec, source, (owner.uid for owner in owners))
            policy = replace(policy, generated_by=source, fingerprint=mark)
        return with_sizing_spec(replace(policy, target=_target(parsed)), parsed.spec)
    except ValueError as error:
        return replace(policy, error=str(error))


def with_sizing_spec(policy: Policy, spec: Raw) -> Policy:
    """Adds the fields that both kinds of policy have. The mode is kept even if another field cannot be used."""
    try:
        policy = replace(policy, mode=_mode(_mode_name(spec)))
        return _with_spec(policy, decode(spec, _Spec, "spec"))
    except ValueError as error:
        return replace(policy, error=str(error))


def parse_vpa(raw: bytes) -> Vpa:
    parsed = decode(raw, RawObject)
    target = None
    with suppress(ValueError):
        target = _target(parsed)
    active = _mode_name(parsed.spec) != "Off" or _boosts(parsed.spec)
    return Vpa(parsed.metadata.namespace, parsed.metadata.name, target, active)


def parse_limit_range(raw: bytes) -> LimitRange:
    parsed = decode(raw, _LimitRange)
    rules = (
        _limit_rule(limit, f"spec.limits[{index}]")
        for index, limit in enumerate(parsed.spec.limits or ())
        if limit.type in ("Container", "Pod")
    )
    return LimitRange(parsed.metadata.namespace, parsed.metadata.name, tuple(rules))


def _boosts(spec: Raw) -> bool:
    """VPA boosts new pods, and takes that back, also with updateMode Off."""
    containers = _read_field(spec, list[dict[str, Any]], "spec.resourcePolicy.containerPolicies") or []
    return any(each.get("startupBoost") for each in (decode(spec, dict[str, Any], "spec"), *containers))


def _read_field(section: Raw, kind: type[T], path: str) -> T | None:
    """Decodes one field, whatever is wrong with the others. The first name in `path` is that of `section`."""
    where, *names = path.split(".")
    for name in names:
        section = decode(section, dict[str, Raw], where).get(name, NULL)
        where += f".{name}"
        if section == NULL:
            return None
    return decode(section, kind, where)


def _fleet_status(raw_status: Raw) -> FleetStatus:
    """A status that cannot be read costs only what the coordinator has learned."""
    try:
        return from_wire(_read_field(raw_status, dict[str, Any], "status.fleet") or {}, FleetStatus)
    except (ValueError, OverflowError) as error:
        log.warning("ignoring a SizingPolicy's status.fleet: %s", error)
        return FleetStatus()


def _target(parsed: RawObject) -> Workload:
    reference = _read_field(parsed.spec, Owner, "spec.targetRef")
    if reference is None or not reference.name:
        raise ValueError("spec.targetRef: must name a DaemonSet")
    return target_of(parsed.metadata.namespace, reference)


def _mode_name(spec: Raw) -> str | None:
    return _read_field(spec, str, "spec.updatePolicy.updateMode")


def _mode(name: str | None) -> UpdateMode:
    if name is None:
        return UpdateMode.IN_PLACE_OR_RECREATE
    try:
        return UpdateMode.RECREATE if name == "Auto" else UpdateMode(name)
    except ValueError:
        raise ValueError(f"spec.updatePolicy.updateMode: {name[:40]!r} is none of {', '.join(UpdateMode)}") from None


def _with_spec(policy: Policy, spec: _Spec) -> Policy:
    update = spec.update_policy
    if isinstance(update.max_unavailable, str) and not _PERCENTAGE.fullmatch(update.max_unavailable):
        raise ValueError("spec.updatePolicy.maxUnavailable: must be a count, or a percentage such as 10%")
    ignored = list(_ignored_in_spec(spec))
    for_all, unused = _boost(spec.startup_boost, policy.mode)
    ignored += [f"spec.{unused}"] if unused else []
    containers: dict[str, ContainerPolicy] = {}
    for index, container in enumerate(spec.resource_policy.container_policies):
        path = f"spec.resourcePolicy.containerPolicies[{index}]"
        if container.container_name in containers:
            ignored.append(path)
        else:
            own, unused = _boost(container.startup_boost, policy.mode)
            ignored.extend(f"{path}.{name}" for name in _ignored_in_container(container, unused))
            containers[container.container_name] = replace(_container_policy(container, path), boost=own)
    return replace(
        policy,
        min_replicas=update.min_replicas,
        max_unavailable=update.max_unavailable,
        eviction_requirements=tuple(
            EvictionRequirement(_known(entry.resources), entry.change_requirement == "TargetHigherThanRequests")
            for entry in update.eviction_requirements
        ),
        allow_displacement=update.allow_displacement,
        allow_critical_eviction=update.allow_critical_eviction,
        allow_qos_change=update.allow_qos_change,
        allow_container_restart=update.allow_container_restart,
        node_selector=spec.node_selector.requirements(),
        node_percentage=spec.node_percentage,
        group_label=spec.group_by_label,
        learned_reference=spec.reference_size == "Learned",
        containers=containers,
        boost=for_all,
        ignored_fields=tuple(ignored),
    )


def _container_policy(given: _ContainerPolicy, path: str) -> ContainerPolicy:
    min_allowed = _bounds(given.min_allowed, f"{path}.minAllowed")
    max_allowed = _bounds(given.max_allowed, f"{path}.maxAllowed")
    max_limit = _bounds(given.max_limit, f"{path}.maxLimit")
    for name, ceilings in (("maxAllowed", max_allowed), ("maxLimit", max_limit)):
        for resource, ceiling in ceilings.items():
            if (floor := min_allowed.get(resource, 0)) > ceiling:
                raise ValueError(
                    f"{path}.minAllowed.{resource}: {format_quantity(resource, floor)} is above "
                    f"{name} {format_quantity(resource, ceiling)}"
                )
    if (ratio := _number(given.oom_bump_up_ratio, f"{path}.oomBumpUpRatio")) < 1:
        raise ValueError(f"{path}.oomBumpUpRatio: must be at least 1")
    _number(given.oom_min_bump_up, f"{path}.oomMinBumpUp")
    controlled = RESOURCES if given.controlled_resources is None else _known(given.controlled_resources)
    return ContainerPolicy(
        controlled=() if given.mode == "Off" else controlled,
        controls_limits=given.controlled_values == "RequestsAndLimits",
        min_allowed=min_allowed,
        max_allowed=max_allowed,
        max_limit=max_limit,
        allow_limits_below_template=given.allow_limits_below_template,
        reserve_percent=given.reserve_percent,
        oom_bump_up_ratio=ratio,
        oom_min_bump_up=parse_quantity(MEMORY, given.oom_min_bump_up),
        size_rules=_size_rules(given.size_rule, f"{path}.sizeRule"),
    )


def _boost(given: Any, mode: UpdateMode) -> tuple[Boost | None, str]:
    """Returns the boost, or else how its field is listed as ignored. The rest of its policy still applies."""
    if not given or mode == UpdateMode.OFF:
        return None, "" if given is None else _BOOST_FIELD
    try:
        cpu = decode(msgspec.json.encode(given), _Boost).cpu
        if cpu.type == "Factor" and cpu.factor is not None:
            return Boost(factor=cpu.factor, seconds=cpu.duration_seconds), ""
        if cpu.type == "Quantity" and cpu.quantity is not None:
            return Boost(millicores=parse_quantity(CPU, cpu.quantity), seconds=cpu.duration_seconds), ""
        raise ValueError(f"type {cpu.type} needs cpu.{cpu.type.lower()}")
    except ValueError as error:
        return None, f"{_BOOST_FIELD} ({error})"


def _size_rules(stated: dict[Resource, _SizeRule], path: str) -> dict[Resource, SizeRule]:
    rules: dict[Resource, SizeRule] = {}
    for resource, rule in stated.items():
        scale = 1000 if resource == CPU else 1
        try:
            terms: dict[str, Any] = {name: float(parse_number(text) * scale) for name, text in asdict(rule).items()}
        except ValueError as error:
            raise ValueError(f"{path}.{resource}: {error}") from None
        rules[resource] = SizeRule(**terms)
    return rules


def _bounds(quantities: Quantities, path: str) -> Amounts:
    """As in VPA, a bound of zero is no bound."""
    return {resource: amount for resource, amount in read_amounts(quantities, path).items() if amount}


def _number(quantity: Quantity, path: str) -> float:
    try:
        return float(parse_number(quantity))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _known(names: tuple[str, ...]) -> tuple[Resource, ...]:
    return tuple(resource for resource in RESOURCES if resource in names)


def _ignored_in_spec(spec: _Spec) -> Iterator[str]:
    yield from _set_fields(
        ("spec.recommenders", spec.recommenders or None),
        ("spec.updatePolicy.evictAfterOOMSeconds", spec.update_policy.evict_after_oom_seconds),
    )
    for index, entry in enumerate(spec.update_policy.eviction_requirements):
        yield from _other_resources(f"spec.updatePolicy.evictionRequirements[{index}].resources", entry.resources)


def _ignored_in_container(given: _ContainerPolicy, unused_boost: str) -> Iterator[str]:
    yield from _set_fields(
        ("memoryAggregationInterval", given.memory_aggregation_interval),
        ("memoryAggregationIntervalSeconds", given.memory_aggregation_interval_seconds),
        ("memoryAggregationIntervalCount", given.memory_aggregation_interval_count),
    )
    yield from filter(None, [unused_boost])
    yield from _other_resources("minAllowed", given.min_allowed)
    yield from _other_resources("maxAllowed", given.max_allowed)
    yield from _other_resources("maxLimit", given.max_limit)
    yield from _other_resources("controlledResources", given.controlled_resources)


def _set_fields(*fields: tuple[str, object]) -> list[str]:
    return [path for path, value in fields if value is not None]


def _other_resources(path: str, names: Iterable[str] | None) -> list[str]:
    return [f"{path}.{name}" for name in names or () if name not in RESOURCES]


def _limit_rule(limit: _Limit, path: str) -> LimitRule:
    return LimitRule(
        per_pod=limit.type == "Pod",
        min=read_amounts(limit.min, f"{path}.min"),
        max=read_amounts(limit.max, f"{path}.max"),
        max_ratio=_ratios(limit.max_limit_request_ratio, f"{path}.maxLimitRequestRatio"),
        default_requests=read_amounts(limit.default_request, f"{path}.defaultRequest"),
        default_limits=read_amounts(limit.default, f"{path}.default"),
        fractional_max=has_fractional_bytes(limit.max),
    )


def _ratios(quantities: Quantities, path: str) -> dict[Resource, float]:
    given = quantities or {}
    try:
        return {resource: float(parse_number(given[resource])) for resource in RESOURCES if resource in given}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
