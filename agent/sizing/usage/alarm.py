"""Whether a climb is worth waking the agent for."""

from agent.sizing.usage.history import ContainerHistory

REPEAT_SECONDS = 5
"""A container that stays near a limit which cannot rise wakes the agent only this often."""
REPEAT_GROWTH = 1.1
YOUNG_SECONDS = 60
"""A new container climbs to its usual level, and that is no reason to raise its limit at every rollout."""


def note_climb(history: ContainerHistory, needed: int, used: int, limit: int, age: float, now: float) -> bool:
    """Takes in the limit that a `Climb` calls for. True if that is news."""
    if age < YOUNG_SECONDS and history.has_lived_with(used, limit, now):
        return False
    last = history.climb
    if last and needed <= last.amount * REPEAT_GROWTH and abs(now - last.time) <= REPEAT_SECONDS:
        return False
    history.record_climb(needed, now)
    history.need_bytes = used
    history.note_peak(used)
    return True
