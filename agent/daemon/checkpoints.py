"""Saves the history, without ever making a decision wait for the disk."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from agent.host.state import StateFile
from agent.sizing.state.record import StoredRecord

log = logging.getLogger(__name__)

AHEAD_SECONDS = 2


class Checkpoints:
    def __init__(
        self,
        state: StateFile[StoredRecord],
        records: Callable[[], Mapping[str, StoredRecord]],
        on_failure: Callable[[], None],
    ) -> None:
        self._state, self._records, self._on_failure = state, records, on_failure
        self._due = asyncio.Event()
        self._saving = asyncio.Lock()

    def save_soon(self) -> None:
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await self._write()

    async def save(self) -> None:
        self._due.set()
        await self._write()

    async def save_ahead(self) -> None:
        """Before a request. A disk that hangs must not hold that up, or the daemon's rescues behind it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(AHEAD_SECONDS):
                await asyncio.shield(self.save())

    async def _write(self) -> None:
        async with self._saving:
            if not self._due.is_set():
                return  # One write serves all who waited for it.
            self._due.clear()
            try:
                await asyncio.to_thread(self._state.write, self._state.encode(self._records()))
            except OSError as error:
                self._on_failure()
                log.warning("cannot write %s: %s; history is kept in memory meanwhile", self._state.path, error)
