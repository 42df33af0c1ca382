"""Fits models in a child process. In a thread, a fit would fight every webhook call for the GIL."""

import asyncio
import logging
import os
import pickle
import sys
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from agent.fleet.learning import Model, NeedReading, learn_model
from agent.model.policy import Policy

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
NICENESS = 19


class Job(Struct, frozen=True):
    policy: Policy
    containers: list[str]
    readings: list[bytes]
    """Each is a list of NeedReadings, as MessagePack."""

    def digest(self) -> object:
        """Returns something small that is equal for equal jobs."""
        return self.policy, self.containers, hash(tuple(self.readings))


async def fit_models(jobs: list[Job]) -> tuple[list[Model | None], float]:
    """Returns a model for each job, or None where the fit failed, and the CPU seconds spent."""
    if not any(job.readings for job in jobs):
        return [_fit(job) for job in jobs], 0
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-P", "-m", __name__)
    child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, process_group=0)
    try:
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, NICENESS)
        async with asyncio.timeout(PATIENCE_SECONDS):
            # One at a time, so that neither process holds a copy of them all.
            with suppress(ConnectionError):
                for job in jobs:
                    assert child.stdin
                    child.stdin.write(pickle.dumps(job))
                    await child.stdin.drain()
            answer, _ = await child.communicate(pickle.dumps(None))
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        raise ChildProcessError(f"the process that fits models ended with status {child.returncode}")
    models, spent = pickle.loads(answer)
    return models, spent


def _fit(job: Job) -> Model | None:
    try:
        readings = (each for part in job.readings for each in msgspec.msgpack.decode(part, type=list[NeedReading]))
        return learn_model(job.policy, readings, job.containers)
    except Exception:
        log.exception("cannot learn about %s", job.policy.target)
        return None


if __name__ == "__main__":
    fitted = [_fit(job) for job in iter(lambda: pickle.load(sys.stdin.buffer), None)]
    pickle.dump((fitted, time.process_time()), sys.stdout.buffer)
