"""LimitRanges."""

from agent.kube.decoding import Metadata, Quantities, Shape, decode, has_fractional_bytes, read_amounts
from agent.model.namespace import LimitRange, LimitRule
from agent.model.quantity import RESOURCES, Resource, parse_number


class _Limit(Shape, frozen=True):
    type: str
    min: Quantities = None
    max: Quantities = None
    max_limit_request_ratio: Quantities = None
    default_request: Quantities = None
    default: Quantities = None


class _Spec(Shape, frozen=True):
    limits: tuple[_Limit, ...] | None = None


class _LimitRange(Shape, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()


def parse_limit_range(raw: bytes) -> LimitRange:
    parsed = decode(raw, _LimitRange)
    rules = (
        _rule(limit, f"spec.limits[{index}]")
        for index, limit in enumerate(parsed.spec.limits or ())
        if limit.type in ("Container", "Pod")
    )
    return LimitRange(parsed.metadata.namespace, parsed.metadata.name, tuple(rules))


def _rule(limit: _Limit, field: str) -> LimitRule:
    return LimitRule(
        per_pod=limit.type == "Pod",
        min=read_amounts(limit.min, f"{field}.min"),
        max=read_amounts(limit.max, f"{field}.max"),
        max_ratio=_ratios(limit.max_limit_request_ratio, f"{field}.maxLimitRequestRatio"),
        default_requests=read_amounts(limit.default_request, f"{field}.defaultRequest"),
        default_limits=read_amounts(limit.default, f"{field}.default"),
        fractional_max=has_fractional_bytes(limit.max),
    )


def _ratios(quantities: Quantities, field: str) -> dict[Resource, float]:
    given = quantities or {}
    try:
        return {resource: float(parse_number(given[resource])) for resource in RESOURCES if resource in given}
    except ValueError as error:
        raise ValueError(f"{field}: {error}") from None
