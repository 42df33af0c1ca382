"""What a DaemonSet's series cannot show, and the sentences that say so."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum

from agent.insight.need import NEGLIGIBLE
from agent.model.pod import SYSTEM_CRITICAL_CLASSES
from agent.model.quantity import CPU, MEMORY, MI, describe_quantity, round_up
from agent.model.size import Size, Sizes
from agent.model.wording import count
from agent.replay.input.prometheus import metrics
from agent.replay.input.prometheus.history import LASTING_SAMPLES, PodHistory, Readings, Stay
from agent.sizing.fit import Slot
from agent.sizing.usage.demand import MARGIN
from agent.sizing.usage.memory import FULL_SHARE, needed_cache_bytes, process_bytes

HIDDEN_SIZES = (
    "the sizes of its containers do not explain its pods' QoS class or scheduled requests. It has pod-level resources, "
    "which kube-state-metrics does not export, or series of requests and limits are dropped"
)
LOOK_EVERY = 12
"""Doubts are looked for once in so many samples, since what memory consists of changes slowly."""


class Doubt(StrEnum):
    """Something that the series cannot show, and that the agent would see."""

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
    NO_CPU = "Container {name} cannot be sized on {nodes}: it has no rate of {metrics.CPU_SECONDS} there."
    NO_MEMORY = "Container {name} cannot be sized on {nodes}: it has no {metrics.WORKING_SET} there."
    UNLISTED = (
        "Container {name} counts as part of the daemon on {nodes}. It has no requests, and without "
        "{metrics.CONTAINER} a debug container looks the same."
    )
    POD_LEVEL = (
        "It counts as BestEffort on {nodes}. Without {metrics.QOS_CLASS}, pods with pod-level resources look the same."
    )
    PRIORITY = (
        "It may save nothing on {nodes}: the series do not tell whether its priority class {name} lets it preempt. "
        "If so, its pods keep their requests, unless the cluster has daemonfit's admission net."
    )


Doubts = dict[tuple[Doubt, str], float]
"""These are one pod's doubts, each with the name that it is about, if any, and its largest amount."""


def note_doubts(doubts: Doubts, readings: Readings, size: Size) -> None:
    for moment in list(readings.working_set)[::-LOOK_EVERY]:
        for doubt, amount in _of_memory(readings, moment):
            doubts[doubt, ""] = max(amount, doubts.get((doubt, ""), 0))
    if max(readings.cores.values(), default=0) * 1000 >= size.limits.get(CPU, math.inf) * FULL_SHARE:
        doubts[Doubt.THROTTLED, ""] = size.limits[CPU]


def of_last_pod(history: PodHistory, template: Sizes, stay: Stay) -> Doubts:
    found = []
    if not history.listed and len(template) > 1:
        unsized = template.keys() - history.init_sizes.keys()
        found += [(Doubt.UNLISTED, name) for name in unsized if template[name] == Size()]
    if not history.qos_class and all(size == Size() for size in (history.init_sizes | template).values()):
        found.append((Doubt.POD_LEVEL, ""))
    if stay.priority_class not in ("", *SYSTEM_CRITICAL_CLASSES):
        found.append((Doubt.PRIORITY, stay.priority_class))
    return dict.fromkeys(found, 0)


def of_missing_readings(template: Sizes, readings: Mapping[Slot, int]) -> Doubts:
    """A pod that has only just started has had no time for all of them."""
    if max(readings.values()) < LASTING_SAMPLES:
        return {}
    kinds = {CPU: Doubt.NO_CPU, MEMORY: Doubt.NO_MEMORY}
    return {(doubt, name): 0 for name in template for r, doubt in kinds.items() if not readings.get(Slot(name, r))}


def caveats(pods: list[Doubts], unseen: int, hidden: int, sizes: int) -> list[str]:
    """Words the doubts of a DaemonSet's pods, which have so many `sizes`. More were `unseen`, or had `hidden` sizes."""
    amounts = defaultdict(list)
    for doubts in pods:
        for about, amount in doubts.items():
            amounts[about].append(amount)
    found = []
    for doubt, name in sorted(amounts, key=lambda each: (list(Doubt).index(each[0]), each[1])):
        most, nodes = max(amounts[doubt, name]), count(len(amounts[doubt, name]), "node")
        text = (
            describe_quantity(CPU, round(most))
            if doubt == Doubt.THROTTLED
            else describe_quantity(MEMORY, round_up(most, MI))
        )
        found.append(doubt.format(amount=text, name=name, nodes=nodes, metrics=metrics))
    if sizes > 1:
        found.append(
            f"Its pods have {sizes:,} different sizes, as in a rollout or under a VPA. Each counts as a template."
        )
    if hidden:
        found.append(f"It is left out on {count(hidden, 'node')}: {HIDDEN_SIZES}.")
    if unseen:
        found.append(f"cAdvisor has no readings of it on {count(unseen, 'node')}, which no figure includes.")
    return found


def _of_memory(readings: Readings, time: float) -> Iterator[tuple[Doubt, float]]:
    memory = readings.memory_at(time)
    assert memory is not None
    code = needed_cache_bytes(memory)
    amounts = {Doubt.CACHE: memory.usage - readings.rss.get(time, 0)}
    if time in readings.rss and time in readings.uncached:
        amounts = {
            Doubt.KERNEL: memory.anonymous - readings.rss[time],
            Doubt.CODE: 0 if time in readings.mapped else code,
            Doubt.SHARED: 0 if time in readings.shared else memory.file_cache - code,
        }
    least = max(NEGLIGIBLE[MEMORY], MARGIN * (process_bytes(memory) + code))
    return ((doubt, amount) for doubt, amount in amounts.items() if amount >= least)
