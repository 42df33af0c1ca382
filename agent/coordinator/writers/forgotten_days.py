"""Rewrites the stored days that an order to forget is about. Today's is left to the writer that is adding to it."""

import asyncio
from collections.abc import Mapping

from agent.coordinator.leader import Writer, WriterContext
from agent.fleet.forgetting import day_without, touches
from agent.fleet.history.day import KEPT_DAYS, day_of
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.decoders.fleet import as_data, history_name, packed, parse_day
from agent.kube.decoding import parse_metadata


class ForgottenDayWriter(Writer):
    step, kind = "history", "ConfigMap"
    writes_per_turn = 2

    def __init__(self, context: WriterContext, namespace: str, fleet: Fleet) -> None:
        super().__init__(context)
        self._maps, self._fleet = paths.config_maps(namespace), fleet
        self._done: dict[str, set[str]] = {}
        """The orders that each ConfigMap is known to have had."""
        self._pending: dict[str, set[str]] = {}

    async def wanted(self, now: float) -> Mapping[str, object]:
        orders, today = self._fleet.orders.forgets, day_of(now)
        ids = {
            history_name(n): {each.id for each in orders if touches(each, n)} for n in range(today - KEPT_DAYS, today)
        }
        self._done = {name: done for name, done in self._done.items() if name in ids}
        self._pending = {name: due for name, due in ids.items() if due - self._done.get(name, set())}
        return self._pending

    async def write(self, key: str, now: float) -> None:
        orders, raw = self._fleet.orders.forgets, await self._api.get(f"{self._maps}/{key}")
        try:
            day = await asyncio.to_thread(parse_day, raw)
        except ValueError:
            day = None  # Nobody else can read it either.
        if day and (rest := day_without(day, orders)) is not day:
            data = await asyncio.to_thread(as_data, packed(rest, rest.series))
            guard = {"resourceVersion": parse_metadata(raw).resource_version}
            await self._api.patch(f"{self._maps}/{key}", {"metadata": guard, "binaryData": data})
        self._done[key] = self._pending[key]
