"""Amounts, durations, counts and lists of names, as every message, table and page words them."""

import math
from collections.abc import Iterable

from agent.model.quantity import CPU, DAY, GI, HOUR, MEMORY, MI, MINUTE, RESOURCES, Amounts, Resource, describe_quantity

NAMES_SHOWN = 10
_UNITS = {CPU: (("m", 1), ("", 1000)), MEMORY: (("Mi", MI), ("Gi", GI), ("Ti", 1024 * GI))}


def amount(resource: Resource, value: float | None) -> str:
    """Rounds a sum or a mean to three digits. A pod's own size goes through `describe_quantity`, to match kubectl."""
    if value is None or value == 0:
        return "-" if value is None else "0"
    units = _UNITS[resource]
    suffix, unit = next((each for each in reversed(units) if abs(value) >= each[1]), units[0])
    scaled = value / unit
    digits = 0 if unit == units[0][1] or abs(scaled) >= 100 else 1 if abs(scaled) >= 10 else 2
    return f"{round(scaled, digits) or 0:g}{suffix}"


def cpu_and_memory(amounts: Amounts) -> str:
    """Gives both resources in one cell. Ten cores or gibibytes and more are a node's, and are rounded."""

    def cell(resource: Resource) -> str:
        value = amounts.get(resource, 0)
        if value >= 10 * _UNITS[resource][1][1]:
            return amount(resource, value)
        return describe_quantity(resource, value) if value else "-"

    return " / ".join(map(cell, RESOURCES))


def duration(seconds: float) -> str:
    for unit, name in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= unit:
            number = round(seconds / unit, 0 if unit == MINUTE and seconds >= 2 * MINUTE else 1)
            return f"{number:g} {name}{'' if number == 1 else 's'}"
    return f"{seconds:.2g} s"


def as_flag(seconds: float) -> str:
    """Writes a duration as a command line takes it."""
    unit, suffix = next((each for each in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")) if seconds % each[0] == 0), (1, "s"))
    return f"{math.ceil(seconds / unit)}{suffix}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], shown: int = NAMES_SHOWN) -> str:
    """Lists so few of the names that they fit a sentence, whatever the fleet's size."""
    every = sorted(names)
    return ", ".join(every[:shown]) + (f" and {len(every) - shown} more" if len(every) > shown else "")


def memory_and_cpu(amounts: Amounts) -> str:
    """Names only the resources that have an amount, for a sentence."""
    named = ((MEMORY, ""), (CPU, " CPU"))
    return " and ".join(describe_quantity(r, amounts[r]) + suffix for r, suffix in named if amounts.get(r))
