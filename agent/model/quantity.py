"""Kubernetes quantities as whole numbers: CPU in millicores, memory in bytes."""

import math
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache

KI = 2**10
MI = 2**20
GI = 2**30

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY


class Resource(StrEnum):
    CPU = "cpu"
    MEMORY = "memory"


CPU = Resource.CPU
MEMORY = Resource.MEMORY
RESOURCES = (CPU, MEMORY)

Amounts = dict[Resource, int]
"""A resource that is not set is absent, never zero."""

STEP: Amounts = {CPU: 1, MEMORY: MI}
"""The granularity of the sizes that daemonfit chooses."""

_LARGEST = 2**63 - 1
_SUFFIXES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]{0,2}))")


def parse_number(quantity: str | int | float) -> Fraction:
    """The exact value of a non-negative quantity such as `1.5`, `100m` or `2Gi`."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match or (match[3] or "") not in _SUFFIXES:
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity such as 250m or 128Mi")
    return Fraction(match[1]) * (Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]])


@lru_cache(maxsize=512, typed=True)
def parse_quantity(resource: Resource, quantity: str | int | float) -> int:
    """Rounds up and saturates, as Kubernetes does."""
    return min(math.ceil(parse_number(quantity) * (1000 if resource == CPU else 1)), _LARGEST)


def parse_amounts(quantities: Mapping[str, str | int | float] | None) -> Amounts:
    """Reads CPU and memory from a resource list, and ignores other resources. An error starts with the resource."""
    amounts: Amounts = {}
    for resource in RESOURCES:
        if quantities and resource in quantities:
            try:
                amounts[resource] = parse_quantity(resource, quantities[resource])
            except ValueError as error:
                raise ValueError(f"{resource}: {error}") from None
    return amounts


def format_quantity(resource: Resource, amount: int) -> str:
    """Exact: parsing the text gives the amount back."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for suffix, unit in (("Gi", GI), ("Mi", MI), ("Ki", KI)):
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return str(amount)


def describe_quantity(resource: Resource, amount: float) -> str:
    """Rounded, for messages."""
    return format_quantity(resource, round(amount / STEP[resource]) * STEP[resource])


def round_up(amount: float, step: int) -> int:
    return math.ceil(amount / step) * step


def round_down(amount: float, step: int) -> int:
    return int(amount // step) * step


def total(parts: Iterable[Amounts]) -> Amounts:
    """The sum, with every resource present."""
    summed = dict.fromkeys(RESOURCES, 0)
    for part in parts:
        for resource, amount in part.items():
            summed[resource] += amount
    return summed


def larger(first: Amounts, second: Amounts) -> Amounts:
    """Resource by resource."""
    return {resource: max(first.get(resource, 0), second.get(resource, 0)) for resource in RESOURCES}


def fits(amounts: Amounts, room: Amounts) -> bool:
    """A resource that `room` lacks has none."""
    return not any(excess(amounts, room).values())


def excess(amounts: Amounts, over: Amounts) -> Amounts:
    """Returns how far each amount lies above the other; zero where it does not."""
    return {resource: max(amounts.get(resource, 0) - over.get(resource, 0), 0) for resource in RESOURCES}
