"""A ClusterSizingPolicy, the marks on what is generated from it, and its status, which is a stored format."""

import hashlib
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from agent.model.policy import UpdateMode
from agent.model.selector import Requirement

OPT_OUT_ANNOTATION = "daemonfit.dev/update-mode"
GENERATED_BY_LABEL = "daemonfit.dev/cluster-policy"
"""On a SizingPolicy that the coordinator made from a ClusterSizingPolicy."""
GENERATED_SUFFIX = "-generated"
"""Of such a policy's name. A copy under another name is its maker's own, although it has the label."""


class ClusterPolicy(Struct, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    generation: int = 0
    resource_version: str = ""
    terminating: bool = False
    namespace_selector: tuple[Requirement, ...] | None = ()
    selector: tuple[Requirement, ...] | None = ()
    """Of a DaemonSet's own labels. Either selector is None if it cannot be read."""
    exclude: tuple[str, ...] = ()
    spec: dict[str, Any] = {}
    """The rest of the spec, as given: a SizingPolicy's, without `targetRef`."""
    mode: UpdateMode = UpdateMode.IN_PLACE_OR_RECREATE
    ignored_fields: tuple[str, ...] = ()
    error: str | None = None
    """Why the spec cannot be used. Such a policy generates nothing, and what it has generated stays."""


class Omission(StrEnum):
    """Why a DaemonSet is left out. What calls for action comes first, here and in a status."""

    REJECTED = "Rejected"
    INVALID_POLICY = "InvalidPolicy"
    INVALID_ANNOTATION = "InvalidAnnotation"
    UNREADABLE = "Unreadable"
    CONFLICT = "Conflict"
    OPTED_OUT = "OptedOut"
    OWN_POLICY = "OwnPolicy"
    OWN_AGENT = "OwnAgent"
    OVERLAP = "Overlap"
    EXCLUDED = "Excluded"
    NOT_SELECTED = "NotSelected"


class LeftOut(Struct, frozen=True, rename="camel"):
    daemon_set: str
    """As namespace/name."""
    reason: str
    message: str

    @property
    def rank(self) -> int:
        """The lowest says most. A reason of a later version may call for action."""
        return list(Omission).index(Omission(self.reason)) if self.reason in set(Omission) else 0


class ClusterCoverage(Struct, frozen=True, kw_only=True, rename="camel"):
    """In a large cluster the lists are cut short. The counts are always whole."""

    format: int = 1
    covered: tuple[str, ...] = ()
    """Each as namespace/name."""
    left_out: tuple[LeftOut, ...] = ()
    covered_count: int = 0
    left_out_count: int = 0
    left_out_by_reason: dict[str, int] = {}


def fingerprint(spec: Mapping[str, Any], generated_by: str, owner_uids: Iterable[str]) -> str:
    """Returns a digest of all that the coordinator decides about a generated policy."""
    decided = spec, generated_by, list(owner_uids)
    return hashlib.sha256(msgspec.json.encode(decided, order="sorted")).hexdigest()[:16]
