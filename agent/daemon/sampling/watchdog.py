"""Watches every container that has a memory limit, several times a second."""

import asyncio
import time
from collections.abc import Callable

from agent.daemon.sampling.probe import Probe
from agent.daemon.sampling.roster import Roster
from agent.host.cgroup_files import Tripwire, await_movement
from agent.sizing.usage.history import note_climb

INTERVAL = 0.2
CLOSE_INTERVAL = 0.025
"""While a rise could be a step or a slope."""


async def watch_limits(roster: Roster, alarm: Callable[[], None]) -> None:
    while True:
        interval, still = _look(roster, alarm)
        if still is not None and (tripwires := _tripwires(still)) is not None:
            still_at = await _rest(roster, tripwires)
            for probe in still:
                probe.stayed_level(still_at)
        else:
            await asyncio.sleep(interval)


def _look(roster: Roster, alarm: Callable[[], None]) -> tuple[float, list[Probe] | None]:
    """Returns the seconds until the next, and the watched probes if the memory of all stands still."""
    monotonic, interval, still, restless = time.monotonic(), INTERVAL, [], False
    for daemon in roster.daemons:
        if daemon.policy is None:
            continue
        if daemon.starting:
            roster.find_unreported(daemon)
            restless = True
        for name, probe in daemon.probes.items():
            if probe.memory_limit is None:
                continue
            if (needed := probe.limit_needed(monotonic)) is None and probe.level_at is not None:
                still.append(probe)
                continue
            history, restless = daemon.record.containers[name], True
            history.note_peak(probe.unreclaimable)
            if needed is None:
                interval = CLOSE_INTERVAL if probe.undecided else interval
                continue
            age = monotonic - probe.watched_from
            if note_climb(history, needed, probe.unreclaimable, probe.memory_limit, age, time.time()):
                alarm()
    return interval, None if restless else still


def _tripwires(probes: list[Probe]) -> list[Tripwire] | None:
    found = [tripwire for probe in probes if (tripwire := probe.tripwire())]
    return found if len(found) == len(probes) else None


async def _rest(roster: Roster, tripwires: list[Tripwire]) -> float:
    """In a thread, where a look costs half of what it does in a turn of the event loop."""
    updates, over = roster.updates, False
    try:
        return await asyncio.to_thread(await_movement, tripwires, INTERVAL, lambda: over or roster.updates != updates)
    finally:
        over = True
