"""The statuses that only the coordinator reads. One that cannot be read counts as empty, and is written anew."""

from typing import TypeVar

from msgspec import Raw

from agent.fleet.coverage.status import ClusterPolicyStatus
from agent.fleet.status.conditions import Condition
from agent.fleet.status.policy_status import PolicyStatus
from agent.kube.decoding import Shape, decode

T = TypeVar("T")


class _Object(Shape, frozen=True):
    status: Raw = Raw(b"{}")


class _Conditions(Shape, frozen=True):
    conditions: tuple[Condition, ...] = ()


def parse_policy_status(raw: bytes) -> PolicyStatus:
    return _status(raw, PolicyStatus)


def parse_cluster_policy_status(raw: bytes) -> ClusterPolicyStatus:
    return _status(raw, ClusterPolicyStatus)


def parse_conditions(raw: bytes) -> tuple[Condition, ...]:
    return _status(raw, _Conditions).conditions


def _status(raw: bytes, kind: type[T]) -> T:
    try:
        return decode(decode(raw, _Object).status, kind)
    except ValueError:
        return kind()
