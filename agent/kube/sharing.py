"""One copy of equal values. Sizes repeat within and across objects, and a dict of two numbers takes 224 bytes.

Nothing that a parser returns may be changed in place.
"""

import sys
from collections.abc import Iterable
from functools import lru_cache

from agent.model.quantity import Amounts, Resource
from agent.model.size import Size, Sizes

_REMEMBERED = 256

_AmountsKey = tuple[tuple[Resource, int], ...]
_SizeKey = tuple[_AmountsKey, _AmountsKey]


def shared_amounts(amounts: Amounts) -> Amounts:
    return _amounts(tuple(amounts.items()))


def shared_size(size: Size) -> Size:
    return _size(_key(size))


def shared_sizes(sizes: Sizes) -> Sizes:
    return _sizes(tuple((name, _key(size)) for name, size in sizes.items()))


def shared_names(names: Iterable[str]) -> frozenset[str]:
    return _names(tuple(names))


def _key(size: Size) -> _SizeKey:
    return tuple(size.requests.items()), tuple(size.limits.items())


@lru_cache(_REMEMBERED)
def _amounts(key: _AmountsKey) -> Amounts:
    return dict(key)


@lru_cache(_REMEMBERED)
def _size(key: _SizeKey) -> Size:
    return Size(_amounts(key[0]), _amounts(key[1]))


@lru_cache(_REMEMBERED)
def _sizes(key: tuple[tuple[str, _SizeKey], ...]) -> Sizes:
    return {sys.intern(name): _size(size) for name, size in key}


@lru_cache(_REMEMBERED)
def _names(key: tuple[str, ...]) -> frozenset[str]:
    return frozenset(key)
