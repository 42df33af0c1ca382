"""Changes the orders in the ConfigMap so that nobody else's are lost. It reads nothing but that ConfigMap."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from agent.insight.orders import Amendment
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoding import decode
from agent.kube.errors import ApiError, jittered_delay
from agent.kube.orders import FLEET_KEY, STATE_KEY, ControlMap, key_of, order_at, orders_in, state_for, text_of
from agent.model.control import CONTROL_NAME, MAX_ORDERS, Control, Order, Orders, Pause, Pin
from agent.model.errors import UserError
from agent.model.pod import Workload

ATTEMPTS = 12
MAX_KEY_CHARACTERS = 253


async def give_order(client: Client, home: str, order: Pause | Pin) -> Amendment:
    """Stores an order in place of the one of its kind for the same pods. A restore also ends the pins on them."""

    def ends(old: Order) -> bool:
        if isinstance(order, Pin):
            return isinstance(old, Pin) and (old.workload, old.node) == (order.workload, order.node)
        if isinstance(old, Pause):
            return old.workload == order.workload
        return order.state == Control.RESTORING and order.workload in (None, old.workload)

    return await _amend(client, home, order.workload, order, ends, order.since, must_read=order.workload is not None)


async def end_orders(
    client: Client, home: str, workload: Workload | None, node: str | None, now: float, *, everything: bool
) -> Amendment:
    """Ends the fleet's pause, or a DaemonSet's orders, or its pin on one node, or else `everything`."""

    def ends(old: Order) -> bool:
        return everything or (old.workload == workload and node in (None, old.node))

    return await _amend(client, home, workload, None, ends, now, must_read=everything or workload is not None)


async def _amend(
    client: Client,
    home: str,
    workload: Workload | None,
    order: Pause | Pin | None,
    ends: Callable[[Order], bool],
    now: float,
    *,
    must_read: bool,
) -> Amendment:
    """Reads, changes and writes, and begins again if somebody else was first. What has run out is removed too."""
    for attempt in range(1, ATTEMPTS + 1):
        stored = await _read(client, home, required=must_read)
        data = stored.data or {}
        standing = orders_in(data).in_force(now)
        ended = list(filter(ends, standing.all))
        if workload and not (order or ended):
            return Amendment(workload, None, [], standing)
        others = Orders(
            tuple(each for each in standing.pauses if each not in ended),
            tuple(each for each in standing.pins if each not in ended),
        )
        patch = _patch(data, others, _with_other_containers(order, ended))
        if workload is None:
            patch.setdefault(FLEET_KEY, None)  # It is removed also for a caller who may not read it.
        try:
            await _write(client, home, stored.metadata.resource_version, patch, workload, create=order is not None)
            break
        except ApiError as error:
            if error.status != 409 or attempt == ATTEMPTS:
                raise
            await asyncio.sleep(jittered_delay(attempt, 0.05, 1))
    written = orders_in({key: text for key, text in {**data, **patch}.items() if text is not None})
    return Amendment(workload, next((each for each in written.all if each not in others.all), None), ended, others)


async def _read(client: Client, home: str, *, required: bool) -> ControlMap:
    """A caller who may only patch the ConfigMap sees an empty one, and can still pause the fleet."""
    try:
        return decode(await client.get(f"{paths.config_maps(home)}/{CONTROL_NAME}"), ControlMap)
    except ApiError as error:
        if error.status == 404 or (error.status == 403 and not required):
            return ControlMap()
        raise


def _with_other_containers(order: Pause | Pin | None, replaced: list[Pause | Pin]) -> Pause | Pin | None:
    """A pin keeps what the one that it replaces has stated for other containers."""
    if not isinstance(order, Pin):
        return order
    earlier = next((each.sizes for each in replaced if isinstance(each, Pin)), {})
    return replace(order, sizes=earlier | order.sizes)


def _patch(data: Mapping[str, str], others: Orders, given: Pause | Pin | None) -> dict[str, str | None]:
    """Returns the keys to change, so that only `others` and `given` are left. None removes a key."""
    kept = {each.id for each in others.all}
    patch: dict[str, str | None] = {
        key: None for key, text in data.items() if (order := order_at(key, text)) and order.id not in kept
    }
    if isinstance(given, Pause) and given.workload is None:
        patch[STATE_KEY] = state_for(given)
        if given == Pause(state=given.state, since=given.since):
            return patch  # `state` says all there is to say.
    elif others.fleet_pause is None:
        patch[STATE_KEY] = Control.RUNNING
    if given is None:
        return patch
    if given.workload and sum(each.workload is not None for each in others.all) >= MAX_ORDERS:
        raise UserError(f"there are {MAX_ORDERS} pauses and pins already; end some, or pause the whole fleet")
    if len(key := key_of(given)) > MAX_KEY_CHARACTERS:
        raise UserError(f"the names in {given.subject} are too long for a ConfigMap's key; pause the whole fleet")
    return patch | {key: text_of(given)}


async def _write(
    client: Client, home: str, version: str, patch: Mapping[str, str | None], workload: Workload | None, *, create: bool
) -> None:
    """Raises a conflict if somebody else was first. Without a `version`, only the fleet's order may set `state`."""
    maps = paths.config_maps(home)
    if version or workload is None:
        try:
            guard = {"metadata": {"resourceVersion": version}} if version else {}
            await client.patch(f"{maps}/{CONTROL_NAME}", guard | {"data": patch})
            return
        except ApiError as error:
            if error.status != 404:
                raise
    data = {key: text for key, text in patch.items() if text is not None}
    try:
        if create:
            await client.post(maps, {"metadata": {"name": CONTROL_NAME}, "data": data})
    except ApiError as error:
        if error.status == 404:
            raise UserError(f"there is no namespace {home}; pass daemonfit's with --daemonfit-namespace") from None
        raise
