"""Watches every container that has a memory limit, several times a second."""

import asyncio
import time
from collections.abc import Callable

from agent.daemon.sampling.roster import Roster
from agent.sizing.usage.alarm import note_climb

INTERVAL = 0.2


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
                history, age = daemon.record.containers[name], monotonic - probe.watched_from
                if note_climb(history, needed, probe.unreclaimable, probe.memory_limit or 0, age, time.time()):
                    alarm()
