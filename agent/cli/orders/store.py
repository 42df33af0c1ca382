"""Changes the orders in the ConfigMap so that nobody else's are lost. It reads nothing but that ConfigMap."""

import asyncio
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from agent.insight.orders import Amendment
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoding import decode
from agent.kube.errors import ApiError, jittered_delay
from agent.kube.orders import (
    FLEET_KEY,
    STATE_KEY,
    ControlMap,
    key_of,
    order_at,
    order_keys,
    orders_in,
    state_for,
    text_of,
)
from agent.model.control import (
    CONTROL_NAME,
    MAX_FORGETS,
    MAX_ORDERS,
    AnyOrder,
    Control,
    Forget,
    Order,
    Orders,
    Pause,
    Pin,
)
from agent.model.errors import UserError
from agent.model.pod import Workload

ATTEMPTS = 12
MAX_KEY_CHARACTERS = 253


async def give_order(client: Client, home: str, order: AnyOrder) -> Amendment:
    """Stores an order in place of the one of its kind for the same pods. A restore also ends the pins on them."""

    def ends(old: Order) -> bool:
        if isinstance(order, Forget) or isinstance(old, Forget):
            return isinstance(order, Forget) and isinstance(old, Forget) and order.includes(old)
        if isinstance(order, Pin):
            return isinstance(old, Pin) and (old.workload, old.node) == (order.workload, order.node)
        if isinstance(old, Pause):
            return old.workload == order.workload
        return order.state == Control.RESTORING and order.workload in (None, old.workload)

    return await _amend(client, home, order.workload, order, ends, order.since)


async def end_orders(
    client: Client, home: str, workload: Workload | None, node: str | None, now: float, *, everything: bool
) -> Amendment:
    """Ends the fleet's pause, or a DaemonSet's orders, or its pin on one node, or else every pause and pin."""

    def ends(old: Order) -> bool:
        return not isinstance(old, Forget) and (everything or (old.workload == workload and node in (None, old.node)))

    return await _amend(client, home, workload, None, ends, now, everything=everything)


async def _amend(
    client: Client,
    home: str,
    workload: Workload | None,
    order: AnyOrder | None,
    ends: Callable[[Order], bool],
    now: float,
    *,
    everything: bool = False,
) -> Amendment:
    """Reads, changes and writes, and begins again if somebody else was first. What has run out is removed too."""
    for attempt in range(1, ATTEMPTS + 1):
        stored = await _read(client, home, required=everything or workload is not None)
        data = stored.data or {}
        standing = orders_in(data).in_force(now)
        ended = list(filter(ends, standing.stored))
        crowd = next((pause for pause in standing.pauses if pause.unread), None)
        if crowd and not everything and (workload or order is None):
            raise UserError(f"{crowd}; {crowd.undoing}")
        if not everything:
            ended = [each for each in ended if each is not crowd]
        if workload and not (order or ended):
            return Amendment(workload, None, [], standing)
        others = Orders.of(each for each in standing.stored if each not in ended)
        patch = _patch(others, _with_other_containers(order, ended))
        if not crowd:
            patch = dict.fromkeys(_keys_not_of(others, data)) | patch
        elif everything:
            patch = dict.fromkeys(_crowding_keys(data)) | patch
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
    if crowd:
        # Agents read nothing but the fleet's state, and so acknowledge no more than that.
        return Amendment(None, Pause(state=order.state) if isinstance(order, Pause) else None, ended, others)
    return Amendment(
        workload, next((each for each in written.stored if each not in others.stored), None), ended, others
    )


async def _read(client: Client, home: str, *, required: bool) -> ControlMap:
    """A caller who may only patch the ConfigMap sees an empty one, and can still pause the fleet."""
    try:
        return decode(await client.get(f"{paths.config_maps(home)}/{CONTROL_NAME}"), ControlMap)
    except ApiError as error:
        if error.status == 404 or (error.status == 403 and not required):
            return ControlMap()
        raise


def _with_other_containers(order: AnyOrder | None, replaced: list[AnyOrder]) -> AnyOrder | None:
    """A pin keeps what the one that it replaces has stated for other containers."""
    if not isinstance(order, Pin):
        return order
    earlier = next((each.sizes for each in replaced if isinstance(each, Pin)), {})
    return replace(order, sizes=earlier | order.sizes)


def _keys_not_of(others: Orders, data: Mapping[str, str]) -> list[str]:
    kept = {each.id for each in others.stored}
    return [key for key, text in data.items() if (order := order_at(key, text)) and order.id not in kept]


def _crowding_keys(data: Mapping[str, str]) -> set[str]:
    """Of too many orders only those to forget stay, if they are no more than the command writes."""
    keys = set(order_keys(data))
    forgets = {key for key in keys if key.startswith("forget")}
    if len(forgets) > MAX_FORGETS:
        return keys
    return keys - {key for key in forgets if isinstance(order_at(key, data[key]), Forget)}


def _patch(others: Orders, given: AnyOrder | None) -> dict[str, str | None]:
    """Returns the keys to set for `given`, beside `others`."""
    patch: dict[str, str | None] = {}
    if isinstance(given, Pause) and given.workload is None:
        patch[STATE_KEY] = state_for(given)
        if given == Pause(state=given.state, since=given.since):
            return patch  # `state` says all there is to say.
    elif others.fleet_pause is None:
        patch[STATE_KEY] = Control.RUNNING
    if given is None:
        return patch
    if isinstance(given, Forget):
        if len(others.forgets) >= MAX_FORGETS:
            raise UserError(
                f"there are {MAX_FORGETS} orders to forget already; remove the oldest `forget-` keys from the "
                f"ConfigMap {CONTROL_NAME}, which only agents that are away still need"
            )
    elif given.workload and sum(each.workload is not None for each in others.all) >= MAX_ORDERS:
        raise UserError(f"there are {MAX_ORDERS} pauses and pins already; end some, or pause the whole fleet")
    if len(key := key_of(given)) > MAX_KEY_CHARACTERS:
        remedy = "" if isinstance(given, Forget) else "; pause the whole fleet"
        raise UserError(f"the names in {given.subject} are too long for a ConfigMap's key{remedy}")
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
