"""How a container's need follows its node. This is a stored format: it is part of a policy's status."""

import math
from operator import mul

from msgspec import Struct

from agent.model.node import Node
from agent.model.quantity import CPU, GI, MEMORY, Resource

REACH_UP = 16
REACH_DOWN = 4
"""A learned rule follows a fact to this many times the most seen, and to this fraction of the least."""
OTHER_SIZE = 2
LARGEST = 2**62

Facts = tuple[float, float, float, float]
"""Cores, GiB, max pods and running pods."""


class NodeShape(Struct, frozen=True, kw_only=True):
    cores: float
    gibibytes: float
    max_pods: int
    pods: float
    """Running pods."""
    group: str = ""
    """The value of the policy's `groupByLabel`."""

    @classmethod
    def of(cls, node: Node, pods: float, group_label: str) -> "NodeShape":
        return cls(
            cores=node.allocatable.get(CPU, 0) / 1000,
            gibibytes=node.allocatable.get(MEMORY, 0) / GI,
            max_pods=node.max_pods,
            pods=pods,
            group=node.labels.get(group_label, ""),
        )

    @property
    def facts(self) -> Facts:
        return self.cores, self.gibibytes, self.max_pods, self.pods


class Experience(Struct, frozen=True, kw_only=True, rename="camel"):
    """The nodes that taught a rule: how many, and the least and the most of each fact."""

    nodes: int
    least: Facts
    most: Facts

    def within_reach(self, facts: Facts) -> Facts:
        """A node is bought to be filled, so an empty one counts as the least busy one seen."""
        least, most = self.least, self.most
        lowest = (least[0] / REACH_DOWN, least[1] / REACH_DOWN, least[2] / REACH_DOWN, least[3])
        cores, gibibytes, max_pods, pods = (
            min(max(fact, low), high * REACH_UP) for fact, low, high in zip(facts, lowest, most, strict=True)
        )
        return cores, gibibytes, max_pods, pods

    def vouches_for_constant(self, facts: Facts) -> bool:
        """Nodes of one size cannot show that size makes no difference."""
        sizes = list(zip(facts, self.least, self.most, strict=True))[:2]
        varied = any(most >= least * OTHER_SIZE for _, least, most in sizes)
        return varied or all(fact <= most * OTHER_SIZE for fact, _, most in sizes)


class GroupFactor(Struct, frozen=True):
    name: str
    factor: float


class SizeRule(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A request, in millicores or bytes. A stated rule has only the five terms."""

    base: float = 0
    per_pod: float = 0
    per_max_pod: float = 0
    per_core: float = 0
    per_gibibyte: float = 0
    margin: float = 0
    """The share added to the terms on a node whose group is not listed."""
    groups: tuple[GroupFactor, ...] = ()
    group_margin: float = 0
    """The share added on a node whose group is listed."""
    experience: Experience | None = None

    @property
    def slopes(self) -> Facts:
        return self.per_core, self.per_gibibyte, self.per_max_pod, self.per_pod

    def predict(self, shape: NodeShape) -> int | None:
        """Returns None where the rule knows too little."""
        facts = shape.facts
        if self.experience:
            if not any(self.slopes) and not self.experience.vouches_for_constant(facts):
                return None
            facts = self.experience.within_reach(facts)
        factor, margin = self.for_group(shape.group)
        amount = (self.base + sum(map(mul, self.slopes, facts))) * factor * (1 + margin)
        return math.ceil(min(amount, LARGEST)) if amount > 0 else None

    def for_group(self, name: str) -> tuple[float, float]:
        """The factor on the terms, and the margin."""
        for group in self.groups:
            if group.name == name:
                return group.factor, self.group_margin
        return 1, self.margin


Rules = dict[str, dict[Resource, SizeRule]]
"""By container name."""
