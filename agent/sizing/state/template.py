"""The size that a pod would have without daemonfit."""

from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from agent.model.pod import ANNOTATION_PREFIX, ASKED_ANNOTATION, AUTHORED_ANNOTATION, TEMPLATE_ANNOTATION, Pod
from agent.model.quantity import Amounts, Resource, parse_quantity
from agent.model.size import Size, Sizes, changes
from agent.model.wire import from_wire
from agent.sizing.own_pods import as_charted

T = TypeVar("T")


NET_ANNOTATION = ANNOTATION_PREFIX + "net-cut"
"""Left by the admission net: `v1`, the pod's revision, and `CONTAINER/KIND/RESOURCE/BEFORE/AFTER` for each value.

It is not JSON, because an admission policy must read it too.
"""


class NetValue(NamedTuple):
    """A request or limit of a pod that the net has cut, whether or not it cut this one."""

    container: str
    kind: str
    """`requests` or `limits`."""
    resource: Resource
    spelled: str
    """`before`, as the pod had it."""
    before: int
    after: int


def net_values(pod: Pod) -> list[NetValue]:
    """Returns nothing for an annotation that the net cannot have left, such as one that was copied into a template."""
    words = pod.annotations.get(NET_ANNOTATION, "").split()
    if words[:2] != ["v1", pod.revision]:
        return []
    try:
        return [_net_value(word) for word in words[2:]]
    except ValueError:
        return []


def _net_value(word: str) -> NetValue:
    container, kind, name, spelled, cut = word.split("/")
    resource = Resource(name)
    before, after = parse_quantity(resource, spelled), parse_quantity(resource, cut)
    if kind not in ("requests", "limits") or after > before:
        raise ValueError(word)
    return NetValue(container, kind, resource, spelled, before, after)


def is_sized_at_birth(pod: Pod) -> bool:
    return TEMPLATE_ANNOTATION in pod.annotations or bool(net_values(pod))


def sizes_before_birth(pod: Pod) -> Sizes:
    """Returns the template's sizes if the net or the webhook has changed them, and otherwise nothing."""
    sizes: Sizes = {}
    for value in net_values(pod):
        amounts = (value.before, None) if value.kind == "requests" else (None, value.before)
        sizes[value.container] = sizes.get(value.container, Size()).replacing(value.resource, *amounts)
    return sizes or _annotation(pod, TEMPLATE_ANNOTATION, Sizes) or {}


def authored_requests(pod: Pod) -> dict[str, Amounts]:
    """Returns the requests that the template had before a suggestion was committed, if it records them."""
    return _annotation(pod, AUTHORED_ANNOTATION, dict[str, Amounts]) or {}


class Asked(Struct, frozen=True, omit_defaults=True):
    revision: str
    """So that an annotation which was copied into a template counts for nothing."""
    sizes: Sizes
    unboosted: Sizes = {}
    """What the containers with a startup boost return to."""


def asked_at_birth(pod: Pod) -> Sizes:
    """Returns the sizes that the webhook gave this pod, if it did."""
    return _asked(pod).sizes


def unboosted_at_birth(pod: Pod) -> Sizes:
    return _asked(pod).unboosted


def _asked(pod: Pod) -> Asked:
    asked = _annotation(pod, ASKED_ANNOTATION, Asked)
    return asked if asked and asked.revision == pod.revision else Asked(pod.revision, {})


def was_rewritten_at_birth(pod: Pod) -> bool:
    """Says whether later admission changed a value that the webhook had set.

    Only a pod that was never resized can tell.
    """
    asked = asked_at_birth(pod) if pod.generation <= 1 else {}
    meant = {change[:3] for change in changes(sizes_before_birth(pod), asked)}
    return any(change[:3] in meant for change in changes(asked, pod.spec_sizes))


def template_of(pod: Pod, declared: Sizes, first_seen: Sizes | None = None) -> Sizes:
    """What admission added to the declared sizes, such as LimitRange defaults or a sidecar, counts as template.

    `first_seen` is the pod's size before any rescue that did not wait for `declared`.
    """
    created = pod.spec_sizes | (first_seen or {})
    if pod.generation > 1:
        # A resize may have added requests, but never adds a limit.
        created = {name: Size(limits=size.limits) if name in declared else size for name, size in created.items()}
    created |= sizes_before_birth(pod)
    sizes: Sizes = {}
    for name in pod.spec_sizes:
        given = declared.get(name, Size())
        sizes[name] = Size(created[name].requests | given.requests, created[name].limits | given.limits)
    return as_charted(pod, sizes)


def _annotation(pod: Pod, key: str, kind: type[T]) -> T | None:
    if (text := pod.annotations.get(key)) is None:
        return None
    try:
        return from_wire(msgspec.json.decode(text), kind)
    except (ValueError, OverflowError, RecursionError):
        return None
