"""What a test asks of a node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NodeSpec:
    name: str
    memory_gib: float = 2  # allocatable
    cpus: float | None = None  # allocatable; by default all of the machine's, or one for a virtual node
    max_pods: int = 110
    kubelet: Mapping[str, Any] = field(default_factory=dict)  # KubeletConfiguration fields
    labels: Mapping[str, str] = field(default_factory=dict)
    version: str | None = None  # of its kubelet; by default the cluster's
    vm: bool = False
    real_pressure: bool = False  # the OOM scores and memory-pressure eviction of a real node of this size

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", self.name):
            raise ValueError(f"a node's name is lower-case letters, digits and dashes, not {self.name!r}")
        if not self.memory_gib > 0:
            raise ValueError(f"node {self.name} needs some memory, not {self.memory_gib} GiB")
        if self.cpus is not None and "reservedSystemCPUs" in self.kubelet:
            raise ValueError(f"node {self.name}: reservedSystemCPUs already decides the allocatable CPUs")
        if self.real_pressure and self.vm:
            raise ValueError(f"node {self.name}: real_pressure is for ordinary nodes, not virtual ones")
