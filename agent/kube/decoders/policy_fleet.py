"""The parts of a SizingPolicy that are about the fleet: which nodes, stated rules, and `status.fleet`."""

import logging
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, field
from msgspec.structs import asdict, replace

from agent.kube.decoding import LabelSelector, Quantity, Shape, decode
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.policy import FleetStatus, Policy
from agent.model.quantity import CPU, Resource, parse_number
from agent.model.rule import SizeRule
from agent.model.wire import from_wire

log = logging.getLogger(__name__)


class StatedRule(Shape, frozen=True):
    base: Quantity = 0
    per_pod: Quantity = 0
    per_max_pod: Quantity = 0
    per_core: Quantity = 0
    per_gibibyte: Quantity = field(default=0, name="perGiB")


class _Spec(Shape, frozen=True):
    node_selector: LabelSelector = field(default_factory=LabelSelector)
    node_percentage: Annotated[int, Meta(ge=0, le=100)] = 100
    group_by_label: str = INSTANCE_TYPE_LABEL
    reference_size: Literal["Template", "Learned"] = "Template"


class _Status(Shape, frozen=True):
    fleet: Any = None


def with_fleet_spec(policy: Policy, raw_spec: Raw) -> Policy:
    spec = decode(raw_spec, _Spec, "spec")
    return replace(
        policy,
        node_selector=spec.node_selector.requirements(),
        node_percentage=spec.node_percentage,
        group_label=spec.group_by_label,
        learned_reference=spec.reference_size == "Learned",
    )


def read_rules(stated: dict[Resource, StatedRule], path: str) -> dict[Resource, SizeRule]:
    rules: dict[Resource, SizeRule] = {}
    for resource, rule in stated.items():
        scale = 1000 if resource == CPU else 1
        try:
            terms: dict[str, Any] = {name: float(parse_number(text) * scale) for name, text in asdict(rule).items()}
        except ValueError as error:
            raise ValueError(f"{path}.{resource}: {error}") from None
        rules[resource] = SizeRule(**terms)
    return rules


def read_fleet_status(raw_status: Raw) -> FleetStatus:
    """A status that cannot be read costs only what the coordinator has learned."""
    try:
        return from_wire((decode(raw_status, _Status).fleet or {}), FleetStatus)
    except (ValueError, OverflowError) as error:
        log.warning("ignoring a SizingPolicy's status.fleet: %s", error)
        return FleetStatus()
