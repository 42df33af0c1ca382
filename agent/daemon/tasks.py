"""Work that waits on the API, kept off the path of the decisions."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable

log = logging.getLogger(__name__)


class Tasks:
    """At most one task for each key, so that one slow request delays nothing else."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self.wake = on_done
        """Called when a task ends, and by one that has news before that."""

    def __contains__(self, key: Hashable) -> bool:
        return key in self._running

    def start(self, key: Hashable, work: Callable[[], Coroutine[None, None, None]]) -> None:
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key, work))

    async def finish(self, grace: float) -> None:
        if tasks := list(self._running.values()):
            _, late = await asyncio.wait(tasks, timeout=grace)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _run(self, key: Hashable, work: Callable[[], Coroutine[None, None, None]]) -> None:
        try:
            await work()
        except Exception:
            log.exception("%s failed", key)
            await asyncio.sleep(5)  # or the next pass would start it again at once
        finally:
            del self._running[key]
        self.wake()
