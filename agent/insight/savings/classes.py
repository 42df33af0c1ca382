"""Sorts a DaemonSet's node types into a few classes, each of which can be planned at a size of its own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from msgspec import Struct

from agent.fleet.learning import REFERENCE_NODES, lasting_requests
from agent.fleet.samples import Requests
from agent.fleet.state import Member
from agent.insight.need import NEGLIGIBLE
from agent.insight.savings.document import Pair, worth
from agent.insight.savings.sums import COVERED_SHARE
from agent.insight.savings.template import rounded
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import Amounts, excess, total
from agent.model.size import Size, Sizes
from agent.sizing.fit import with_floors

CPU_LABELS = ("karpenter.k8s.aws/instance-cpu", "karpenter.azure.com/sku-cpu")
"""Karpenter knows these before it buys a node. One value stands for many instance types, unseen ones included."""
MOST_CLASSES = 3
WORTHWHILE_SHARE = 0.02
"""One more DaemonSet has to free this share of what the template requests on all the nodes."""
_DEFAULT_POLICY = Policy(namespace="", name="", target=None)


class NodeClass(Struct, frozen=True):
    values: tuple[str, ...]
    """The values of the label by which the nodes are sorted."""
    requests: Requests
    """Those that are below the template's."""
    nodes: int

    @property
    def sizes(self) -> Sizes:
        return {name: Size(amounts) for name, amounts in self.requests.items()}


def class_label(members: Sequence[Member]) -> str:
    """Nodes that Karpenter did not buy may lack its labels, and are left out of the classes."""
    labels = (label for label in CPU_LABELS if 2 * sum(label in each.node.labels for each in members) > len(members))
    return next(labels, INSTANCE_TYPE_LABEL)


def node_classes(members: Sequence[Member], pod: Pod, policy: Policy | None) -> list[NodeClass]:
    """`pod` is the template's."""
    label = class_label(members)
    by_type: defaultdict[str, list[Requests]] = defaultdict(list)
    for node, _, entry in members:
        if entry.need:
            by_type[node.labels.get(label, "")].append(lasting_requests(entry))
    return classes_of(by_type, pod, policy)


def classes_of(by_type: Mapping[str, Sequence[Requests]], pod: Pod, policy: Policy | None) -> list[NodeClass]:
    """Returns the classes that get less than the template, smallest first. `by_type` has what each node's pod gets."""
    if pod.qos() == QoS.GUARANTEED or pod.pod_level:
        return []  # A lower request would cost the one its QoS class, and the other has no size by container.
    types = [NodeClass((value,), _enough(seen, pod, policy), len(seen)) for value, seen in by_type.items() if value]
    types.sort(key=lambda each: (-_saving(each.requests, pod), each.values))
    # A class has the size of one type, or that which covers all the types up to one.
    own = [each.requests for each in types]
    offers = [(size, _saving(size, pod)) for size in (*own, *accumulate(own, _covering))]
    covered = [[index for index, each in enumerate(own) if _covering(size, each) == size] for size, _ in offers]
    least = WORTHWHILE_SHARE * worth(Pair.of(pod.requests()), None) * sum(each.nodes for each in types)
    chosen: dict[int, int] = {}  # The best offer so far, for each type that has one.

    def gaining(offer: int) -> dict[int, float]:
        gains = {each: offers[offer][1] - (offers[chosen[each]][1] if each in chosen else 0) for each in covered[offer]}
        gains = {each: gain * types[each].nodes for each, gain in gains.items() if gain > 0}
        return gains if sum(types[each].nodes for each in gains) >= REFERENCE_NODES else {}

    for _ in range(MOST_CLASSES if offers else 0):
        best = max(range(len(offers)), key=lambda offer: sum(gaining(offer).values()))
        if sum((gains := gaining(best)).values()) <= least:
            break
        chosen |= dict.fromkeys(gains, best)
    classes = []
    for offer in sorted(set(chosen.values()), key=lambda each: -offers[each][1]):
        members = [types[each] for each, taken in chosen.items() if taken == offer]
        values = tuple(sorted(each.values[0] for each in members))
        classes.append(NodeClass(values, offers[offer][0], sum(each.nodes for each in members)))
    return classes


def room_freed(classes: Iterable[NodeClass], pod: Pod) -> Amounts:
    """Returns how much less an autoscaler would plan for all of the classes' nodes together."""
    freed = ((excess(pod.requests(), pod.requests(sizes_of(each, pod))), each.nodes) for each in classes)
    return total({resource: amount * nodes for resource, amount in one.items()} for one, nodes in freed)


def sizes_of(node_class: NodeClass, pod: Pod) -> Sizes:
    return {name: size.overlaid(node_class.sizes.get(name, size)) for name, size in pod.spec_sizes.items()}


def _enough(seen: Sequence[Requests], pod: Pod, policy: Policy | None) -> Requests:
    """Returns the requests below the template's that cover most of one type's nodes."""
    template = {name: size.requests for name, size in pod.spec_sizes.items()}
    wanted: Requests = {name: {} for name in template}
    for name, stated in template.items():
        for resource, request in stated.items():
            amounts = sorted(each.get(name, {}).get(resource, request) for each in seen)
            wanted[name][resource] = rounded(resource, amounts[math.ceil(COVERED_SHARE * len(amounts)) - 1])
    floored = with_floors(wanted, pod, policy if policy and not policy.error else _DEFAULT_POLICY)
    return {
        name: lower
        for name, amounts in floored.items()
        if (lower := {r: amount for r, amount in amounts.items() if amount <= template[name][r] - NEGLIGIBLE[r]})
    }


def _covering(first: Requests, second: Requests) -> Requests:
    """A request that either of them leaves at the template's stays there."""
    both = {
        name: {r: max(amount, second[name][r]) for r, amount in amounts.items() if r in second[name]}
        for name, amounts in first.items()
        if name in second
    }
    return {name: amounts for name, amounts in both.items() if amounts}


def _saving(requests: Requests, pod: Pod) -> float:
    return worth(Pair.of(room_freed([NodeClass((), requests, 1)], pod)), None)
