"""The requests and limits of containers."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from agent.model.quantity import RESOURCES, Amounts, Resource, describe_quantity


class Size(Struct, frozen=True, omit_defaults=True):
    requests: Amounts = {}
    limits: Amounts = {}

    def with_default_requests(self) -> "Size":
        """A limit stands in for a request that is not stated."""
        return Size(self.limits | self.requests, self.limits)

    def overlaid(self, other: "Size") -> "Size":
        """Returns a copy with the values that `other` has."""
        return Size(self.requests | other.requests, self.limits | other.limits)

    def replacing(self, resource: Resource, request: int | None, limit: int | None) -> "Size":
        """A copy with one resource changed. None leaves a value as it is."""
        return Size(
            self.requests if request is None else {**self.requests, resource: request},
            self.limits if limit is None else {**self.limits, resource: limit},
        )


Sizes = dict[str, Size]
"""By container name."""


class Change(NamedTuple):
    """One value that differs between two sizes. An absent value reads as zero."""

    container: str
    resource: Resource
    kind: Literal["request", "limit"]
    before: int
    after: int

    def __str__(self) -> str:
        before = describe_quantity(self.resource, self.before) if self.before else "none"
        after = describe_quantity(self.resource, self.after)
        return f"{self.container} {self.resource} {self.kind} {before} -> {after}"


def changes(before: Sizes, after: Sizes) -> Iterator[Change]:
    for name, new in after.items():
        if (old := before.get(name) or Size()) is new:
            continue
        for resource in RESOURCES:
            if (was := old.requests.get(resource, 0)) != (now := new.requests.get(resource, 0)):
                yield Change(name, resource, "request", was, now)
            if (was := old.limits.get(resource, 0)) != (now := new.limits.get(resource, 0)):
                yield Change(name, resource, "limit", was, now)


def with_values(sizes: Sizes, moves: Iterable[Change]) -> Sizes:
    """Each of these values is raised to its `after`, or added."""
    raised = dict(sizes)
    for change in moves:
        size = raised.get(change.container, Size())
        request, limit = (max(each.get(change.resource, 0), change.after) for each in (size.requests, size.limits))
        is_request = change.kind == "request"
        raised[change.container] = size.replacing(
            change.resource, request if is_request else None, None if is_request else limit
        )
    return raised


def increases(before: Sizes, after: Sizes) -> list[Change]:
    return [change for change in changes(before, after) if change.after > change.before]


def is_near(before: Sizes, after: Sizes, share: float) -> bool:
    """No value has moved by more than this share of what it was."""
    return all(abs(change.after - change.before) <= share * change.before for change in changes(before, after))


def describe_sizes(sizes: Sizes) -> str:
    values = increases({}, sizes)
    return ", ".join(f"{v.container} {v.resource} {v.kind} {describe_quantity(v.resource, v.after)}" for v in values)


def describe_changes(before: Sizes, after: Sizes) -> str:
    return ", ".join(map(str, changes(before, after)))
