"""A cap on the daemons' share of a node, spent by priority."""

from collections.abc import Iterable

from msgspec import Struct

from agent.model.quantity import RESOURCES, Amounts, excess, total


class Allowance(Struct, frozen=True):
    """Bounds on one pod's requests as a whole."""

    entitled: Amounts
    """What higher priorities leave it. It gives back anything more, down to its template's size."""
    reachable: Amounts
    """What keeps the daemons under the cap while the others are as they are."""


class Share:
    """Every daemon keeps its base; the rest of the cap goes to them in the order in which they ask."""

    def __init__(self, cap: Amounts, bases: Iterable[Amounts], reserved: Iterable[Amounts]) -> None:
        self._unspent = excess(cap, total(bases))
        self._headroom = excess(cap, total(reserved))

    def allowance(self, base: Amounts, reserved: Amounts) -> Allowance:
        return Allowance(total([base, self._unspent]), total([reserved, self._headroom]))

    def spend(self, base: Amounts, reserved: Amounts, wanted: Amounts, getting: Amounts) -> None:
        self._unspent = excess(self._unspent, excess(wanted, base))
        self._headroom = excess(self._headroom, excess(getting, reserved))


def base_of(reserved: Amounts, template: Amounts) -> Amounts:
    return {resource: min(reserved[resource], template[resource]) for resource in RESOURCES}
