"""What the decoders share. They declare only the fields that they read, so that msgspec skips the rest.

Equal values are kept once: sizes repeat within and across objects, and a dict of two numbers takes 224 bytes. So
nothing that a decoder returns may be changed in place.
"""

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from agent.model.pod import Owner
from agent.model.quantity import MEMORY, Amounts, Resource, parse_amounts
from agent.model.selector import Requirement
from agent.model.size import Size, Sizes
from agent.model.wire import parse_time

T = TypeVar("T")

Quantity = str | int | float
Quantities = dict[str, Quantity] | None

NULL = Raw(b"null")
EMPTY = Raw(b"{}")

_REMEMBERED = 256

_AmountsKey = tuple[tuple[Resource, int], ...]
_SizeKey = tuple[_AmountsKey, _AmountsKey]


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
    generate_name: str = ""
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


def decode(raw: bytes | bytearray | Raw, kind: type[T], field: str = "") -> T:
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
    try:
        return shared_amounts(parse_amounts(quantities))
    except ValueError as error:
        raise ValueError(f"{field}.{error}") from None


def has_fractional_bytes(quantities: Quantities) -> bool:
    """Tells whether the memory has a fraction of a byte, which the API server writes in thousandths."""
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


def shared_amounts(amounts: Amounts) -> Amounts:
    return _amounts(tuple(amounts.items()))


def shared_size(size: Size) -> Size:
    return _size(_size_key(size))


def shared_sizes(sizes: Sizes) -> Sizes:
    return _sizes(tuple((name, _size_key(size)) for name, size in sizes.items()))


def shared_by_container(amounts: dict[str, Amounts]) -> dict[str, Amounts]:
    return _by_container(tuple((name, tuple(each.items())) for name, each in amounts.items()))


def shared_spikes(spikes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    return _spikes(tuple(spikes.items()))


def shared_names(names: Iterable[str]) -> frozenset[str]:
    return _names(tuple(names))


def _size_key(size: Size) -> _SizeKey:
    return tuple(size.requests.items()), tuple(size.limits.items())


@lru_cache(_REMEMBERED)
def _amounts(key: _AmountsKey) -> Amounts:
    return dict(key)


@lru_cache(_REMEMBERED)
def _size(key: _SizeKey) -> Size:
    return Size(_amounts(key[0]), _amounts(key[1]))


@lru_cache(_REMEMBERED)
def _by_container(key: tuple[tuple[str, tuple[tuple[Resource, int], ...]], ...]) -> dict[str, Amounts]:
    return {sys.intern(name): shared_amounts(dict(amounts)) for name, amounts in key}


@lru_cache(_REMEMBERED)
def _spikes(key: tuple[tuple[str, tuple[int, ...]], ...]) -> dict[str, tuple[int, ...]]:
    return {sys.intern(name): week for name, week in key}


@lru_cache(_REMEMBERED)
def _sizes(key: tuple[tuple[str, _SizeKey], ...]) -> Sizes:
    return {sys.intern(name): _size(size) for name, size in key}


@lru_cache(_REMEMBERED)
def _names(key: tuple[str, ...]) -> frozenset[str]:
    return frozenset(key)
