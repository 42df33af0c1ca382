"""Watches every container that has a memory limit, several times a second."""

import asyncio
import time
from collections.abc import Callable

from agent.daemon.sampling.roster import Roster

INTERVAL = 0.2
REPEAT_SECONDS = 5
"""A container that stays near a limit which cannot rise wakes the agent only this often."""
REPEAT_GROWTH = 1.1
YOUNG_SECONDS = 60
"""A new container climbs to its usual level, and that is no reason to raise its limit at every rollout."""


async def watch_limits(roster: Roster, alarm: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(INTERVAL)
        monotonic = time.monotonic()
        for daemon in roster.daemons:
            if daemon.policy is None:
                continue
            if daemon.starting:
                roster.find_unreported(daemon)
            for name, probe in daemon.probes.items():
                if (needed := probe.limit_needed(monotonic)) is None:
                    continue
                history, now = daemon.record.containers[name], time.time()
                young = monotonic - probe.watched_from < YOUNG_SECONDS
                if young and history.has_lived_with(probe.unreclaimable, probe.memory_limit or 0, now):
                    continue
                last = history.climb
                if last is None or needed > last.amount * REPEAT_GROWTH or abs(now - last.time) > REPEAT_SECONDS:
                    history.record_climb(needed, now)
                    history.need_bytes = probe.unreclaimable
                    alarm()
