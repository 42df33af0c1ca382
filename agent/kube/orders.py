"""Reads, encodes and follows the ConfigMap that holds the orders. This is a stored format.

`state` says whether the fleet is paused. Each order has a key of its own, so that one that is spoilt costs no other:
`pause` for the fleet, `pause_NAMESPACE_NAME`, `pin_NAMESPACE_NAME` and `pin_NAMESPACE_NAME_NODE`. An order to forget
is named as a pin is, with `forget-TIME` for `pin`: a later one must not replace it before every agent has seen it.
"""

import asyncio
import re
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoding import Metadata, Shape, Versioned, decode, read_time
from agent.kube.watch import Mirror
from agent.model.control import (
    CONTROL_NAME,
    MAX_REASON_CHARACTERS,
    MOST_READ,
    AnyOrder,
    Control,
    Forget,
    Orders,
    Pause,
    Pin,
)
from agent.model.size import Sizes, increases
from agent.model.wire import format_time, from_wire, to_wire
from agent.sizing.startable import why_unstartable

ORDER_FORMAT = 1
STATE_KEY, FLEET_KEY = "state", "pause"
SEE_ORDERS = "SeeOrders"
"""This `state` leaves it to the key `pause`, whose order has an end or keeps rescues."""
MAX_ORDER_CHARACTERS = 16_384
_KEY = re.compile(r"pause|(pause|pin|forget-\d+)_[^_]+_[^_]+(_.+)?")


class ControlMap(Shape, frozen=True):
    metadata: Metadata = Metadata()
    data: dict[str, str] | None = None


class _Stored(Versioned, frozen=True, omit_defaults=True):
    state: Control = Control.PAUSED
    keep_rescue: bool = False
    restored: bool = False
    sizes: dict[str, Any] = {}
    start: str | None = None
    labels: dict[str, str] = {}
    since: str | None = None
    until: str | None = None
    by: str = ""
    reason: str = ""


def parse_orders(raw: bytes) -> Orders:
    """Returns every stored order, also those that have run out."""
    return orders_in(decode(raw, ControlMap).data or {})


def orders_in(data: Mapping[str, str]) -> Orders:
    """Too many orders are a pause of the fleet, since to read only some could lose a pause. A restore goes on."""
    keys, fleet = order_keys(data), _fleet_pause(data)
    if len(keys) > MOST_READ:
        state = fleet.state if fleet else Control.PAUSED
        why = f"{CONTROL_NAME} holds {len(keys):,} orders, and at most {MOST_READ} can be read"
        return Orders((Pause(state=state, reason=why, unread=len(keys)),))
    found = (order_at(key, data[key]) for key in sorted(keys) if key != FLEET_KEY)
    return Orders.of(filter(None, (fleet, *found)))


def order_keys(data: Mapping[str, str]) -> list[str]:
    return list(filter(_KEY.fullmatch, data))


def _fleet_pause(data: Mapping[str, str]) -> Pause | None:
    """A script that writes `state` gets what it always got, whatever an earlier order has left in `pause`."""
    told = order_at(FLEET_KEY, data[FLEET_KEY]) if FLEET_KEY in data else None
    pause = told if isinstance(told, Pause) else None
    written = data.get(STATE_KEY, Control.RUNNING)
    if written == SEE_ORDERS:
        return pause
    if written == Control.RUNNING:
        return None
    # A state that this version does not know is taken as a pause.
    state = Control.RESTORING if written == Control.RESTORING else Control.PAUSED
    return pause if pause and state_for(pause) == state else Pause(state=state)


def state_for(fleet_pause: Pause) -> str:
    return SEE_ORDERS if fleet_pause.keep_rescue or fleet_pause.until is not None else str(fleet_pause.state)


def order_at(key: str, text: str) -> AnyOrder | None:
    """Returns None for a key that is not an order's. An order that cannot be read is a pause of what its key names."""
    if not _KEY.fullmatch(key):
        return None
    kind, *names = key.split("_", 3)
    namespace, name, node = (*names, "", "", "")[:3]
    digest = f"{zlib.crc32(f'{key}={text}'.encode()):08x}"
    named: dict[str, Any] = {"namespace": namespace, "daemon_set": name.replace("..", "/"), "node": node, "id": digest}
    try:
        return _read(kind, text, named)
    except (ValueError, OverflowError) as error:
        return Pause(**named, reason=f"{key} in {CONTROL_NAME} cannot be read: {str(error)[:MAX_REASON_CHARACTERS]}")


def _read(kind: str, text: str, named: dict[str, Any]) -> AnyOrder:
    if len(text) > MAX_ORDER_CHARACTERS:
        raise ValueError(f"it has {len(text):,} characters, and the most is {MAX_ORDER_CHARACTERS:,}")
    raw = text.encode()
    if (version := decode(raw, Versioned).format) > ORDER_FORMAT:
        raise ValueError(f"format {version} is newer than {ORDER_FORMAT}; upgrade this daemonfit")
    stored = decode(raw, _Stored)
    common: dict[str, Any] = named | {
        "reason": stored.reason[:MAX_REASON_CHARACTERS],
        "by": stored.by[:MAX_REASON_CHARACTERS],
        "since": read_time(stored.since, "since") or 0,
        "until": read_time(stored.until, "until"),
    }
    if kind == "pause":
        if stored.state == Control.RUNNING:
            raise ValueError("state: a pause is Paused or Restoring")
        keep_rescue = stored.keep_rescue and stored.state == Control.PAUSED
        return Pause(**common, state=stored.state, keep_rescue=keep_rescue, restored=stored.restored)
    if kind != "pin":
        forget = Forget(**common, start=read_time(stored.start, "start") or 0, labels=stored.labels)
        if not 0 <= forget.start < forget.since:
            raise ValueError("since: what is forgotten needs an end, after its start")
        return forget
    sizes = from_wire(stored.sizes, Sizes)
    stated = sum(len(size.requests) + len(size.limits) for size in sizes.values())
    if not 0 < stated == len(increases({}, sizes)):
        raise ValueError("sizes: a pin needs requests or limits above zero")
    for name, size in sizes.items():
        if fault := why_unstartable(size):
            raise ValueError(f"sizes.{name}: {fault}")
    return Pin(**common, sizes=sizes)


def key_of(order: AnyOrder) -> str:
    """A key may not hold the slash in the name of another daemon controller, and no name holds `_` or `..`."""
    kind = f"forget-{order.since * 1000:.0f}" if isinstance(order, Forget) else type(order).__name__.lower()
    return "_".join(filter(None, (kind, order.namespace, order.daemon_set.replace("/", ".."), order.node)))


def text_of(order: AnyOrder) -> str:
    since, until = (format_time(time) if time else None for time in (order.since, order.until))
    stored = _Stored(ORDER_FORMAT, since=since, until=until, by=order.by, reason=order.reason)
    if isinstance(order, Forget):
        start = format_time(order.start) if order.start else None
        return msgspec.json.encode(replace(stored, start=start, labels=order.labels)).decode()
    if isinstance(order, Pin):
        return msgspec.json.encode(replace(stored, sizes=to_wire(order.sizes))).decode()
    stored = replace(stored, state=order.state, keep_rescue=order.keep_rescue, restored=order.restored)
    return msgspec.json.encode(stored).decode()


RECHECK_SECONDS = 10
"""An order ends by the wall clock, which can be set while a timer runs."""


class OrdersMirror(Mirror[Orders]):
    """Follows the orders that are in force. The end of one comes as a change, so nothing else needs a clock for it."""

    def __init__(
        self, client: Client, namespace: str, on_change: Callable[[object, object], None] | None = None
    ) -> None:
        params = {"fieldSelector": f"metadata.name={CONTROL_NAME}"}
        super().__init__(client, paths.config_maps(namespace), parse_orders, params=params, on_change=on_change)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def orders(self) -> Orders:
        return next(iter(self.items.values()), Orders())

    def _set(self, key: str, new: Orders | None, error: str | None = None) -> None:
        now = time.time()
        in_force = new and new.in_force(now)
        if self._timer:
            self._timer.cancel()
        if in_force and (ends := [order.until - now for order in in_force.stored if order.until is not None]):
            self._timer = asyncio.get_running_loop().call_later(min(*ends, RECHECK_SECONDS), self._set, key, new)
        super()._set(key, in_force, error)
