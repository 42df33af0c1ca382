"""Decodes the admission net's HeldSizes, and the PriorityClasses that say which daemons may preempt."""

from typing import NamedTuple

from agent.fleet.net import HeldSizes, PriorityClass
from agent.kube.decoding import Metadata, RawObject, Shape, decode
from agent.model.pod import Workload


class StoredHeldSizes(NamedTuple):
    workload: Workload
    resource_version: str
    owner_uids: tuple[str, ...]
    spec: HeldSizes | None
    """None if it cannot be read, and so is to be written anew."""


def parse_held_sizes(raw: bytes) -> StoredHeldSizes:
    stored = decode(raw, RawObject)
    metadata = stored.metadata
    try:
        spec = decode(stored.spec, HeldSizes)
    except ValueError:
        spec = None
    owners = tuple(owner.uid for owner in metadata.owner_references or ())
    return StoredHeldSizes(Workload(metadata.namespace, metadata.name), metadata.resource_version, owners, spec)


class _PriorityClass(Shape, frozen=True):
    metadata: Metadata
    value: int = 0
    preemption_policy: str | None = None
    global_default: bool = False


def parse_priority_class(raw: bytes) -> PriorityClass:
    parsed = decode(raw, _PriorityClass)
    return PriorityClass(parsed.metadata.name, parsed.value, parsed.preemption_policy != "Never", parsed.global_default)
