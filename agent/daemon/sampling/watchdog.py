"""Watches every container that has a memory limit, several times a second."""

import asyncio
import time
from collections.abc import Callable

from agent.daemon.sampling.roster import Roster
from agent.sizing.usage.alarm import note_climb

INTERVAL = 0.2
CLOSE_INTERVAL = 0.025
"""While a rise could be a step or a slope."""


async def watch_limits(roster: Roster, alarm: Callable[[], None]) -> None:
    interval = INTERVAL
    while True:
        await asyncio.sleep(interval)
        monotonic, interval = time.monotonic(), INTERVAL
        for daemon in roster.daemons:
            if daemon.policy is None:
                continue
            if daemon.starting:
                roster.find_unreported(daemon)
            for name, probe in daemon.probes.items():
                needed, history = probe.limit_needed(monotonic), daemon.record.containers[name]
                history.note_peak(probe.unreclaimable)
                if needed is None:
                    interval = CLOSE_INTERVAL if probe.undecided else interval
                    continue
                age = monotonic - probe.watched_from
                if note_climb(history, needed, probe.unreclaimable, probe.memory_limit or 0, age, time.time()):
                    alarm()
