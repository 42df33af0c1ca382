"""Counts and lists of names, as messages give them."""

from collections.abc import Iterable

NAMES_SHOWN = 10


def count(number: int, noun: str, separator: str = "") -> str:
    return f"{number:{separator}} {noun}{'' if number == 1 else 's'}"


def long_count(number: int, noun: str) -> str:
    """For reports, whose figures all have their thousands set apart."""
    return count(number, noun, ",")


def some(names: Iterable[str], shown: int = NAMES_SHOWN) -> str:
    """A list that fits a sentence, whatever the fleet's size."""
    every = sorted(names)
    return ", ".join(every[:shown]) + (f" and {len(every) - shown} more" if len(every) > shown else "")
