"""Records as people and the API read them: quantities and times as text."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from agent.model.quantity import CPU, MEMORY, RESOURCES, Resource, format_quantity, parse_quantity

T = TypeVar("T")

_REMEMBERED = 4096
"""A fleet has about so many sizes."""
_EARLIEST = datetime.min.replace(tzinfo=UTC).timestamp()
_LATEST = datetime.max.replace(microsecond=0, tzinfo=UTC).timestamp()


def format_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> float:
    """Only a time that `format_time` can write again. One without a zone is taken as UTC."""
    moment = datetime.fromisoformat(text)
    time = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not _EARLIEST <= time <= _LATEST:
        raise ValueError(f"{text[:40]!r} is outside the years 1 to 9999")
    return time


def to_wire(record: object) -> Any:
    """Plain JSON values. Numbers under `cpu` and `memory` become quantities, and those under `...At` times."""
    return _as_text("", msgspec.to_builtins(record))


def from_wire(data: object, kind: type[T]) -> T:
    """The reverse of `to_wire`. Raises ValueError, naming the field, for anything that does not fit."""
    try:
        return decode_wire(msgspec.json.encode(data), kind)
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def decode_wire(text: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Does the same for JSON text.

    The quantities and times are replaced by numbers in the text, so that msgspec builds the record by itself. To walk
    the decoded values in Python takes five times as long, and a large fleet's reports have millions.
    """
    for field, as_number in _CONVERSIONS:
        parts = field.split(text)
        parts[1::2] = map(as_number, parts[1::2])
        text = b"".join(parts)
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _as_text(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_text(name, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text("", item) for item in value]
    if key in RESOURCES and isinstance(value, int):
        return format_quantity(Resource(key), value)
    if key.endswith("At") and isinstance(value, int | float):
        return format_time(value)
    return value


@lru_cache(_REMEMBERED)
def _millicores(member: bytes) -> bytes:
    return b'"cpu":%d' % parse_quantity(CPU, _value_of(member))


@lru_cache(_REMEMBERED)
def _bytes(member: bytes) -> bytes:
    return b'"memory":%d' % parse_quantity(MEMORY, _value_of(member))


@lru_cache(maxsize=8)
def _seconds(member: bytes) -> bytes:
    if not isinstance(text := _value_of(member), str):
        raise ValueError(f"{str(text)[:40]} is not a time such as 2026-01-31T12:00:00Z")
    return b'At":%a' % parse_time(text)


def _value_of(member: bytes) -> Any:
    try:
        return msgspec.json.decode(member.partition(b":")[2])
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None


def _members(key_end: bytes) -> re.Pattern[bytes]:
    """Matches a key with a string or a number. No string can hold that, since a quote within it is escaped."""
    return re.compile(rb'(%s\s*+:\s*+(?:"[^"\\]*+"|[-0-9][-+.0-9eE]*+))' % key_end)


_CONVERSIONS = ((_members(b'"cpu"'), _millicores), (_members(b'"memory"'), _bytes), (_members(b'At"'), _seconds))
