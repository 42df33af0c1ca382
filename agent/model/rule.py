"""How a container's need follows its node. This is a stored format: it is part of a policy's status."""

import math
from operator import mul

from msgspec import Struct

from agent.model.node import Node
from agent.model.quantity import CPU, GI, MEMORY, Resource

REACH = 2
"""A learned rule follows a fact to this many times the most seen, and to this fraction of the least."""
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
        lowest = (least[0] / REACH, least[1] / REACH, least[2] / REACH, least[3])
        cores, gibibytes, max_pods, pods = (
            min(max(fact, low), high * REACH) for fact, low, high in zip(facts, lowest, most, strict=True)
        )
        return cores, gibibytes, max_pods, pods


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
        """A node beyond the rule's reach counts as the nearest one within it."""
        facts = self.experience.within_reach(shape.facts) if self.experience else shape.facts
        factor, margin = self.for_group(shape.group)
        amount = (self.base + sum(map(mul, self.slopes, facts))) * factor * (1 + margin)
        return math.ceil(min(amount, LARGEST)) if amount > 0 else None

    def is_outgrown_by(self, shape: NodeShape) -> bool:
        """Says whether the node is so much larger than the rule's teachers that a prediction is only a lower bound."""
        if self.experience is None:
            return False
        matters = (True, True, self.per_max_pod, self.per_pod)
        facts = zip(shape.facts, self.experience.most, matters, strict=True)
        return any(fact > most * REACH for fact, most, counts in facts if counts)

    def for_group(self, name: str) -> tuple[float, float]:
        """The factor on the terms, and the margin."""
        for group in self.groups:
            if group.name == name:
                return group.factor, self.group_margin
        return 1, self.margin


Rules = dict[str, dict[Resource, SizeRule]]
"""By container name."""
