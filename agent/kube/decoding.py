"""What the parsers share. They declare only the fields that they read, so that msgspec skips the rest."""

from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from agent.kube.sharing import shared_amounts, shared_size
from agent.model.pod import Owner
from agent.model.quantity import MEMORY, RESOURCES, Amounts, parse_quantity
from agent.model.selector import Requirement
from agent.model.size import Size
from agent.model.wire import parse_time

T = TypeVar("T")

Quantity = str | int | float
Quantities = dict[str, Quantity] | None

NULL = Raw(b"null")
EMPTY = Raw(b"{}")


class Shape(Struct, frozen=True, rename="camel", gc=False):
    """Declares the fields that are read of an API object, or of a part of one."""


class Metadata(Shape, frozen=True):
    """Says which object and version this is. A watch reads it from every event, so it is kept small."""

    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0


class FullMetadata(Metadata, frozen=True):
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, Raw] | None = None
    """They can be large, so each is decoded only if it is wanted."""
    owner_references: tuple[Owner, ...] | None = None

    def created_at(self) -> float:
        """Raises ValueError. An object under admission has no time yet, and gives 0."""
        return read_time(self.creation_timestamp, "metadata.creationTimestamp") or 0.0


class Named(Shape, frozen=True):
    """An object of any kind, of which only the metadata is read."""

    metadata: Metadata


class RawObject(Shape, frozen=True):
    """An object whose spec and status are decoded apart, so that a fault in one does not cost the rest."""

    metadata: FullMetadata
    spec: Raw = EMPTY
    status: Raw = EMPTY


class ConfigMap(Shape, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, str] | None = None
    binary_data: dict[str, bytes] | None = None


class Versioned(Shape, frozen=True):
    """A stored document's version. It is read on its own, because a newer format may have changed any other field."""

    format: int


class Requirements(Shape, frozen=True):
    requests: Quantities = None
    limits: Quantities = None


class LabelSelector(Shape, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def requirements(self) -> tuple[Requirement, ...]:
        labels = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return (*labels, *self.match_expressions)


def decode(raw: bytes | Raw, kind: type[T], field: str = "") -> T:
    """Raises ValueError. `field` says where `raw` lies in its object."""
    try:
        return msgspec.json.decode(raw, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        problem, _, path = str(error).partition(" - at `$")
        where = (field + path.removesuffix("`")).lstrip(".")
        raise ValueError(f"{where}: {problem}" if where else problem) from None


def parse_metadata(raw: bytes) -> Metadata:
    return decode(raw, Named).metadata


def read_amounts(quantities: Quantities, field: str) -> Amounts:
    amounts: Amounts = {}
    for resource in RESOURCES:
        if quantities and resource in quantities:
            try:
                amounts[resource] = parse_quantity(resource, quantities[resource])
            except ValueError as error:
                raise ValueError(f"{field}.{resource}: {error}") from None
    return shared_amounts(amounts)


def has_fractional_bytes(quantities: Quantities) -> bool:
    """The API server writes those in thousandths."""
    return str((quantities or {}).get(MEMORY)).endswith("m")


def read_size(resources: Requirements | None, field: str) -> Size:
    given = resources or Requirements()
    requests = read_amounts(given.requests, f"{field}.requests")
    return shared_size(Size(requests, read_amounts(given.limits, f"{field}.limits")))


def read_time(text: str | None, field: str) -> float | None:
    try:
        return parse_time(text) if text else None
    except (ValueError, OverflowError):
        raise ValueError(f"{field}: {str(text)[:40]!r} is not a time") from None
