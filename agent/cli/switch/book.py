"""Changes the orders in the ConfigMap, so that nobody else's are lost."""

import asyncio
import time
from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from agent.cli.switch.waiting import call_roll
from agent.fleet.status.roll_call import Awaited
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.control import (
    FLEET_KEY,
    SEE_ORDERS,
    STATE_KEY,
    ControlMap,
    key_of,
    order_at,
    orders_in,
    state_for,
    switch_in,
    text_of,
)
from agent.kube.decoding import decode
from agent.kube.errors import ApiError, jittered_delay
from agent.model.control import CONTROL_NAME, MAX_ORDERS, Control, Orders, Pause, Pin
from agent.model.errors import UserError
from agent.model.pod import Workload

ATTEMPTS = 12
MAX_KEY_CHARACTERS = 253
_BARE = Pause()

Order = Pause | Pin


class Amendment(Struct, frozen=True):
    given: Order | None
    """As it is stored."""
    ended: list[Order]
    others: Orders
    """In force, and left as they were."""
    awaited: Awaited


async def set_state(client: Client, namespace: str, state: Control, pause: Pause = _BARE) -> Amendment:
    """Of the pause's DaemonSet, or of the fleet. A restore also ends the pins on what it restores."""

    def ends(order: Order) -> bool:
        if isinstance(order, Pause):
            return order.workload == pause.workload
        return state == Control.RESTORING and pause.workload in (None, order.workload)

    given = None if state == Control.RUNNING else replace(pause, state=state)
    return await amend(client, namespace, pause.workload, ends, lambda ended: given, pause.since or time.time())


async def amend(
    client: Client,
    home: str,
    workload: Workload | None,
    ends: Callable[[Order], bool],
    gives: Callable[[list[Order]], Order | None],
    now: float,
    must_read: bool = False,
) -> Amendment:
    """`gives` is told what has ended. Orders that have run out are removed on the way."""
    for attempt in range(1, ATTEMPTS + 1):
        stored = await _read(client, home, required=must_read or workload is not None)
        data = stored.data or {}
        standing = orders_in(data).in_force(now)
        ended = list(filter(ends, standing.all))
        others = Orders(
            tuple(each for each in standing.pauses if each not in ended),
            tuple(each for each in standing.pins if each not in ended),
        )
        given = gives(ended)
        patch = _patch(data, others, given)
        if state := await _next_state(client, others, given):
            patch[STATE_KEY] = state
        if workload is None:
            patch.setdefault(FLEET_KEY, None)  # Also for a caller who may not read it.
        try:
            await _write(client, home, stored.metadata.resource_version, patch, workload, create=given is not None)
        except ApiError as error:
            if error.status != 409 or attempt == ATTEMPTS:
                raise
            await asyncio.sleep(jittered_delay(attempt, 0.05, 1))
        else:
            break
    written = {key: text for key, text in {**data, **patch}.items() if text is not None}
    given = next((each for each in orders_in(written).all if each not in others.all), None)
    gone = frozenset(each.id for each in ended if each != given)
    return Amendment(given, ended, others, Awaited(switch_in(written), workload, given, gone))


async def _read(client: Client, home: str, required: bool) -> ControlMap:
    """The fleet's switch can be set by a caller who may only patch it."""
    try:
        return decode(await client.get(f"{paths.config_maps(home)}/{CONTROL_NAME}"), ControlMap)
    except ApiError as error:
        if error.status == 404 or (error.status == 403 and not required):
            return ControlMap()
        raise


def _patch(data: Mapping[str, str], others: Orders, given: Order | None) -> dict[str, str | None]:
    kept = {each.id for each in others.all}
    patch: dict[str, str | None] = {
        key: None for key, text in data.items() if (order := order_at(key, text)) and order.id not in kept
    }
    if given is None or (isinstance(given, Pause) and replace(given, since=0, state=_BARE.state) == _BARE):
        return patch  # `state` says all there is to say.
    if given.workload and sum(each.workload is not None for each in others.all) >= MAX_ORDERS:
        raise UserError(f"there are {MAX_ORDERS} pauses and pins already; end some, or pause the whole fleet")
    if len(key := key_of(given)) > MAX_KEY_CHARACTERS:
        raise UserError(f"the names in {given.subject} are too long for a ConfigMap's key; pause the whole fleet")
    return patch | {key: text_of(given)}


async def _next_state(client: Client, others: Orders, given: Order | None) -> str | None:
    """None leaves it. An agent that knows only the switch must not go on resizing what is paused or pinned."""
    if isinstance(given, Pause) and given.workload is None:
        return state_for(given)
    if others.fleet_pause:
        return None
    try:
        outdated = bool(given or others.all) and bool((await call_roll(client)).outdated)
    except ApiError:
        outdated = True
    return SEE_ORDERS if outdated else Control.RUNNING


async def _write(
    client: Client, home: str, version: str, patch: Mapping[str, str | None], workload: Workload | None, create: bool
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
