"""How much of a container's memory it really needs."""

from agent.model.quantity import MI
from agent.model.sample import Memory, Sample

CODE_ALLOWANCE = 64 * MI
"""Mapped files count up to here: enough for a program's code, but not for a mapped journal."""

THRASHING_BYTES_PER_SECOND = 1 * MI
THRASHING_STALL_SHARE = 0.01


def process_bytes(memory: Memory) -> int:
    """Anonymous, shared and locked memory."""
    return max(memory.usage - memory.file_cache - memory.kernel, memory.anonymous + memory.shared)


def pinned_kernel_bytes(memory: Memory, host_unreclaimable: int | None) -> int:
    """Kernel memory that cannot be reclaimed, such as BPF maps."""
    if memory.reclaimable_slab is not None:
        return max(memory.kernel - memory.reclaimable_slab, 0)
    # cgroup v1 does not split it, but no container pins more than the whole machine does.
    return memory.kernel if host_unreclaimable is None else min(memory.kernel, host_unreclaimable)


def unreclaimable_bytes(memory: Memory) -> int:
    """What leads to a kill at the limit. Kernel memory of unknown kind is left out, or slab would be chased."""
    return process_bytes(memory) + pinned_kernel_bytes(memory, host_unreclaimable=0)


def needed_cache_bytes(memory: Memory, refaulted_while_thrashing: int = 0) -> int:
    """A thrashing container needs all of its cache and then some; any other only its code."""
    if refaulted_while_thrashing:
        return memory.file_cache + min(refaulted_while_thrashing, memory.usage // 2)
    return min(memory.mapped_file, memory.file_cache, CODE_ALLOWANCE)


def is_thrashing(sample: Sample) -> bool:
    """Evicted pages keep coming back, and, where the kernel can tell, the container waits for them."""
    if (sample.refaulted_bytes or 0) < THRASHING_BYTES_PER_SECOND * sample.seconds:
        return False
    return sample.memory_stall_share is None or sample.memory_stall_share >= THRASHING_STALL_SHARE
