"""Takes a container's samples and kills into its record."""

from agent.model.node import Host
from agent.model.pod import Container, OomKill, Pod
from agent.model.quantity import CPU, MEMORY
from agent.model.sample import PodReading, Sample
from agent.model.settings import Settings
from agent.sizing.state.record import DaemonRecord

NEAR_LIMIT_SHARE = 0.8


def take_in(
    record: DaemonRecord, pod: Pod, container: Container, sample: Sample, host: Host, settings: Settings
) -> None:
    history = record.containers[container.name]
    runs, starting = history.runs, record.is_starting(container.name, sample.time - sample.seconds, settings)
    history.observe(sample, container.in_force, host, settings, pod.ready, steady=not starting)
    if (millicores := _cpu_since_start(sample, container)) is not None:
        runs.note_use(CPU, round(millicores))
    if sample.memory:
        runs.note_use(MEMORY, history.need_bytes)
    runs.close_sample(sample.time, settings)


def _cpu_since_start(sample: Sample, container: Container) -> float | None:
    """A run's first sample has no rate, and may be the only one that its start's work shows in."""
    if sample.cpu_millicores is not None or sample.cpu_seconds is None or container.started_at is None:
        return sample.cpu_millicores
    return 1000 * sample.cpu_seconds / max(sample.time - container.started_at, 1)


def note_kill(
    record: DaemonRecord, pod: Pod, container: Container, kill: OomKill, kernel: PodReading | None, now: float
) -> int:
    """Records the kill, and returns the memory that was not enough."""
    amount = killed_at_bytes(pod, container, kill, record, kernel)
    record.containers[container.name].record_kill(kill.container_id, amount, min(kill.time, now))
    return amount


def killed_at_bytes(
    pod: Pod, container: Container, kill: OomKill, record: DaemonRecord, kernel: PodReading | None
) -> int:
    history, size = record.containers[container.name], container.in_force
    last_seen = (
        history.last_memory.working_set if pod.evicted_for_memory and history.last_memory else history.need_bytes
    )
    limit = size.limits.get(MEMORY)
    if not limit or pod.evicted_for_memory:
        return max(last_seen, size.requests.get(MEMORY, 0) if not pod.evicted_for_memory else 0)

    # A kill can be reported after the raise that came too late for it.
    if record.resize and kill.time < record.resize.time and container.name in record.resize.before:
        limit = min(limit, record.resize.before[container.name].limits.get(MEMORY, limit))
    if kernel is None:
        return limit
    # A pod cgroup left at its old limit kills below the container's own.
    others = pod.limits()[MEMORY] - container.spec.limits.get(MEMORY, 0) if len(pod.sized_containers) > 1 else 0
    if MEMORY in kernel.limits and kernel.limits[MEMORY] > others:
        limit = min(limit, kernel.limits[MEMORY] - others)
    # If the pod never came near the limit, it was the node that ran out.
    if kernel.peak_bytes and kernel.peak_bytes < limit * NEAR_LIMIT_SHARE:
        return max(kernel.peak_bytes, last_seen)
    return limit
