"""Sorts a DaemonSet's node types into a few classes, each of which can be planned at a size of its own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct

from agent.fleet.learning import REFERENCE_NODES, lasting_requests
from agent.fleet.samples import Requests
from agent.fleet.state import Member
from agent.insight.savings.document import Pair, worth
from agent.insight.savings.tally import COVERED_SHARE
from agent.insight.savings.template import NEGLIGIBLE, rounded
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.pod import Pod, QoS
from agent.model.policy import Policy
from agent.model.quantity import Amounts, excess, larger, total
from agent.model.size import Size, Sizes
from agent.sizing.decide.orders import HANDS_OFF_POLICY
from agent.sizing.fit import with_floors

CPU_LABELS = ("karpenter.k8s.aws/instance-cpu", "karpenter.azure.com/sku-cpu")
"""Karpenter knows these before it buys a node. One value stands for many instance types, unseen ones included."""
MOST_CLASSES = 3
WORTHWHILE_SHARE = 0.05
"""One more DaemonSet has to free this share of what the template requests on all the nodes."""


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
    typed = {value: seen for value, seen in by_type.items() if value}
    classes = [NodeClass((value,), _enough(seen, pod, policy), len(seen)) for value, seen in sorted(typed.items())]
    classes.sort(key=lambda each: -_worth([each], pod) / each.nodes)
    # The last one is the template's own, which any type may join.
    classes.append(NodeClass((), {}, 0))
    least = WORTHWHILE_SHARE * worth(Pair.of(pod.requests()), None) * sum(each.nodes for each in classes)
    losses = [_loss(*pair, pod) for pair in pairwise(classes)]
    while losses:
        few = [index for index, each in enumerate(classes[:-1]) if each.nodes < REFERENCE_NODES]
        # A class of too few nodes joins a neighbour first.
        choices = {near for index in few for near in (index - 1, index) if near >= 0} or range(len(losses))
        index = min(choices, key=lambda each: (losses[each], each))
        if not few and len(losses) <= MOST_CLASSES and losses[index] >= least and losses[index] > 0:
            break
        classes[index : index + 2] = [_joined(*classes[index : index + 2])]
        del losses[index]
        for near in (index - 1, index):
            if 0 <= near < len(losses):
                losses[near] = _loss(classes[near], classes[near + 1], pod)
    return classes[:-1]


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
    floored = with_floors(wanted, pod, policy if policy and not policy.error else HANDS_OFF_POLICY)
    return {
        name: lower
        for name, amounts in floored.items()
        if (lower := {r: amount for r, amount in amounts.items() if amount <= template[name][r] - NEGLIGIBLE[r]})
    }


def _joined(first: NodeClass, second: NodeClass) -> NodeClass:
    """A request that either of them leaves at the template's stays there."""
    requests: Requests = {}
    for name in sorted(first.requests.keys() & second.requests.keys()):
        ours, theirs = first.requests[name], second.requests[name]
        if both := {r: amount for r, amount in larger(ours, theirs).items() if r in ours and r in theirs}:
            requests[name] = both
    return NodeClass(tuple(sorted((*first.values, *second.values))), requests, first.nodes + second.nodes)


def _loss(first: NodeClass, second: NodeClass, pod: Pod) -> float:
    return _worth([first, second], pod) - _worth([_joined(first, second)], pod)


def _worth(classes: Iterable[NodeClass], pod: Pod) -> float:
    return worth(Pair.of(room_freed(classes, pod)), None)
