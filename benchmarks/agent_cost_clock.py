"""Runs the agent on a clock that skips the wait between samples. `benchmarks.agent_cost` starts it in the agent's pod.

The event loop keeps real time, so requests, watches and resizes take as long as they really do.
"""

import asyncio
import math
import os
import random
import sys
import time

from msgspec.structs import replace

from agent.cli.main import main
from agent.daemon import node_agent
from agent.daemon.node_agent import PASS_PAUSE, Agent
from agent.host.cgroups import ContainerCgroup
from agent.model.sample import Memory
from agent.sizing.state.pod_state import AwaitingKernel

DAY = 86400
SWING_VARIABLE = "SIMULATED_SWING"
"""When set, usage is generated, and swings by this share of its level over each day."""

real_time, real_monotonic, real_read = time.time, time.monotonic, ContainerCgroup.read
skipped = 0.0


class HurriedAgent(Agent):
    async def run(self):
        skipping = asyncio.create_task(self._skip())
        try:
            await super().run()
        finally:
            skipping.cancel()

    async def _skip(self):
        global skipped
        while True:
            await asyncio.sleep(PASS_PAUSE / 4)
            resizing = any(daemon.pod and daemon.record.state.within(AwaitingKernel) for daemon in self._roster.daemons)
            if self._sampled and not (self._wake.is_set() or self._tasks._running or resizing):
                skipped += self._options.settings.sample_interval
                self._wake.set()


def generated_read(self):
    """The real reading, with generated CPU and memory use."""
    if (reading := real_read(self)) is None:
        return None
    now = time.monotonic()
    level, seconds, before = getattr(self, "generated", None) or (random.uniform(0.2, 1), 0.0, now)
    level_now = level * (1 + float(os.environ[SWING_VARIABLE]) * math.sin(2 * math.pi * now / DAY))
    seconds += 0.01 * level_now * random.lognormvariate(0, 0.15) * (now - before)
    used = round(40 * 2**20 * level_now * random.lognormvariate(0, 0.01))
    self.generated = (level, seconds, now)
    return replace(reading, cpu_seconds=seconds, memory=Memory(usage=used, anonymous=used))


if __name__ == "__main__":
    asyncio.BaseEventLoop.time = lambda self: real_monotonic()
    time.time, time.monotonic = lambda: real_time() + skipped, lambda: real_monotonic() + skipped
    node_agent.Agent = HurriedAgent
    if os.environ.get(SWING_VARIABLE):
        ContainerCgroup.read = generated_read
    sys.exit(main(["run", *sys.argv[1:]]))
