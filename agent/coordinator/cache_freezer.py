"""Keeps Python's cycle collector off the caches: a pass over thousands of reports stalls every webhook call."""

import gc

FREEZE_SECONDS = 1
FREEZES_PER_FULL_PASS = 3600


class CacheFreezer:
    def __init__(self) -> None:
        self._freezes = 0

    async def step(self) -> float:
        """Frozen objects are still freed by reference counting. The rare full pass finds those in cycles."""
        self._freezes += 1
        if self._freezes % FREEZES_PER_FULL_PASS == 0:
            gc.unfreeze()
        gc.collect()
        gc.freeze()
        return FREEZE_SECONDS
