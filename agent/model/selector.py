"""Label selectors."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct


class Requirement(Struct, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        number, bound = _integer(value or ""), _integer(self.values[0] if self.values else "")
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound


def selects(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.is_met_by(labels) for requirement in requirements)


def _integer(text: str) -> int | None:
    """Reads an integer as the scheduler does. Python alone would also take `1_0`, which is a valid label value."""
    return int(text) if re.fullmatch("[-+]?[0-9]{1,63}", text) and -(2**63) <= int(text) < 2**63 else None
