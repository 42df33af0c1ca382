"""The cluster's policies, packed: it can have a thousand, and a node needs only those of its own daemons."""

import zlib
from collections.abc import Callable, Collection

from msgspec import MsgspecError, Struct, msgpack

from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.policies import parse_policy
from agent.kube.watch import Mirror
from agent.model.pod import Workload
from agent.model.policy import DEFAULT_CONTAINER_POLICY, Policy

_USUAL = msgpack.encode(Policy(namespace="", name="", target=None, containers={"*": DEFAULT_CONTAINER_POLICY}))
"""Most of any policy is like this one, and so takes no room."""
_WINDOW_BITS, _MEMORY_LEVEL = -12, 1


class PackedPolicy(Struct, frozen=True, gc=False):
    target: Workload | None
    data: bytes

    @classmethod
    def of(cls, policy: Policy) -> "PackedPolicy":
        packer = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=_USUAL)
        return cls(policy.target, packer.compress(msgpack.encode(policy)) + packer.flush())

    def unpacked(self) -> Policy:
        return msgpack.decode(zlib.decompressobj(_WINDOW_BITS, _USUAL).decompress(self.data), type=Policy)


class PolicyMirror(Mirror[PackedPolicy]):
    """Calls `on_change` only for the workloads that were last asked about. A new pod brings a pass by itself."""

    def __init__(self, client: Client, on_change: Callable[[], None]) -> None:
        def changed(old: PackedPolicy | None, new: PackedPolicy | None) -> None:
            if any(each and each.target in self._asked for each in (old, new)):
                on_change()

        # Without the CRDs the agent still observes.
        super().__init__(client, paths.POLICIES, _parse, on_change=changed, optional=True)
        self._asked: Collection[Workload] = ()
        self._unpacked: dict[PackedPolicy, Policy] = {}

    def of(self, workloads: Collection[Workload]) -> Collection[Policy]:
        known, self._asked = self._unpacked, workloads
        wanted = (each for each in self.items.values() if each.target in workloads)
        self._unpacked = {each: known.get(each) or each.unpacked() for each in wanted}
        return self._unpacked.values()


def _parse(raw: bytes) -> PackedPolicy:
    """Unpacks it once, so that a policy which cannot be held is told as such and never fails a pass."""
    policy = parse_policy(raw)
    try:
        (packed := PackedPolicy.of(policy)).unpacked()
    except (OverflowError, MsgspecError) as error:
        problem = f"a value is out of range: {error}"
        return PackedPolicy.of(
            Policy(namespace=policy.namespace, name=policy.name, target=policy.target, error=problem)
        )
    return packed
