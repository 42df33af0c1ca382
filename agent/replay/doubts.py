"""Where a DaemonSet's series cannot show what the agent would see."""

import math
from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum

from agent.fleet.savings.suggestion import NEGLIGIBLE
from agent.model.quantity import CPU, MEMORY, MI, describe_quantity, round_up
from agent.model.size import Size
from agent.model.wording import count
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.history import Readings
from agent.sizing.usage.demand import MARGIN
from agent.sizing.usage.memory import FULL_SHARE, needed_cache_bytes, process_bytes

LOOK_EVERY = 12
"""Samples. What memory consists of changes slowly."""


class Doubt(StrEnum):
    CACHE = (
        "Memory may be up to {amount} too high on {nodes}: without {metrics.USAGE}, {metrics.RSS} and {metrics.CACHE}, "
        "the whole working set counts as needed. The agent leaves page cache out."
    )
    KERNEL = (
        "Memory may be up to {amount} too high on {nodes}: that much is kernel memory, and counts as needed. "
        "The agent leaves out what is reclaimable slab, which cAdvisor does not tell from BPF maps and the like."
    )
    CODE = (
        "Memory may be up to {amount} too high on {nodes}: without {metrics.MAPPED}, which kube-prometheus-stack "
        "drops, that much page cache counts as code. The agent counts only what is mapped."
    )
    SHARED = (
        "Memory may be up to {amount} too low on {nodes}: without {metrics.ACTIVE_FILE}, tmpfs and shared memory "
        "look like page cache, which is left out. The agent counts them."
    )
    THROTTLED = (
        "CPU may be too low on {nodes}: use reached the limit of {amount}, which hides what more was wanted. "
        "The agent sees the throttling."
    )


Doubts = dict[Doubt, float]
"""Of one pod, each with its largest amount."""


def note_doubts(doubts: Doubts, readings: Readings, size: Size) -> None:
    for time in list(readings.working_set)[::-LOOK_EVERY]:
        for doubt, amount in _of_memory(readings, time):
            doubts[doubt] = max(amount, doubts.get(doubt, 0))
    if max(readings.cores.values(), default=0) * 1000 >= size.limits.get(CPU, math.inf) * FULL_SHARE:
        doubts[Doubt.THROTTLED] = size.limits[CPU]


def caveats(pods: list[Doubts], unseen: int) -> list[str]:
    """`unseen` pods had no readings."""
    amounts = defaultdict(list)
    for doubts in pods:
        for doubt, amount in doubts.items():
            amounts[doubt].append(amount)
    found = []
    for doubt in filter(amounts.__contains__, Doubt):
        most = max(amounts[doubt])
        text = (
            describe_quantity(CPU, round(most))
            if doubt == Doubt.THROTTLED
            else describe_quantity(MEMORY, round_up(most, MI))
        )
        found.append(doubt.format(amount=text, nodes=count(len(amounts[doubt]), "node"), metrics=metrics))
    if unseen:
        found.append(f"cAdvisor has no readings of it on {count(unseen, 'node')}, which no figure includes.")
    return found


def _of_memory(readings: Readings, time: float) -> Iterator[tuple[Doubt, float]]:
    memory = readings.sample(time, 0).memory
    assert memory is not None
    code = needed_cache_bytes(memory)
    amounts: Doubts = {Doubt.CACHE: memory.usage - readings.rss.get(time, 0)}
    if time in readings.rss and time in readings.uncached:
        amounts = {
            Doubt.KERNEL: memory.anonymous - readings.rss[time],
            Doubt.CODE: 0 if time in readings.mapped else code,
            Doubt.SHARED: 0 if time in readings.shared else memory.file_cache - code,
        }
    least = max(NEGLIGIBLE[MEMORY], MARGIN * (process_bytes(memory) + code))
    return ((doubt, amount) for doubt, amount in amounts.items() if amount >= least)
