"""Stops shrinking across the fleet when a DaemonSet's pods fail after it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from agent.fleet.state import Fleet, Member
from agent.fleet.status.conditions import Condition, of_type, some_of
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.policy import Policy, ShrinkStop
from agent.model.quantity import HOUR
from agent.model.report import DaemonReport
from agent.model.wire import parse_time

CONDITION = "ShrinkingStopped"
FAILING_SHARE = 0.02
FAILING_NODES = (2, 20)
"""One node may be a stray or a liar, and a large fleet always has a few pods that restart."""


def next_stop(
    policy: Policy, daemon_set: DaemonSet | None, failed: Sequence[Member], fleet: Fleet, since: float, now: float
) -> ShrinkStop | None:
    """`since` is when the last stop ended: the failures that led to it must not bring it back."""
    revision = daemon_set.revision if daemon_set else ""
    if stop := policy.fleet.shrink_stop:
        ended = stop.policy_generation != policy.generation or (revision and stop.revision != revision)
        return None if ended else stop
    earliest = max(since, now - HOUR)
    failing = [m.node.name for m in failed if earliest < (m.entry.failed_after_shrink_at or 0) < now + HOUR]
    least, most = FAILING_NODES
    if len(failing) < least or len(failing) < min(math.ceil(FAILING_SHARE * _covered(policy, fleet, most)), most):
        return None
    message = f"pods restarted or turned unready soon after a shrink, on {some_of(failing)}"
    return ShrinkStop(message=message, stopped_at=round(now), policy_generation=policy.generation, revision=revision)


def _covered(policy: Policy, fleet: Fleet, most: int) -> int:
    """A canary is judged by its own size. Counting ends where it no longer matters."""
    nodes = (fleet.nodes.get(name) for name in (fleet.entries.get(policy.target, ()) if policy.target else ()))
    return sum(islice((1 for node in nodes if node and policy.covers(node)), math.ceil(most / FAILING_SHARE)))


def failed_members(fleet: Fleet, workload: Workload) -> list[Member]:
    """Pods of an older revision say nothing about the current one."""
    entries = fleet.entries.get(workload, {})
    failed = [(name, entry) for name, entry in entries.items() if entry.failed_after_shrink_at]
    if failed and workload.is_daemon_set:
        current = current_revision(entries.values())
        failed = [(name, entry) for name, entry in failed if entry.revision == current]
    return [member for member in fleet.members(failed) if not member.report.spec.dry_run]


def current_revision(entries: Iterable[DaemonReport]) -> str | None:
    """That of the newest pods. It takes two, or one false report would hide every real failure."""
    seen: set[str] = set()
    for entry in sorted(entries, key=lambda entry: -entry.created_at):
        if entry.revision in seen:
            return entry.revision
        seen.add(entry.revision)
    return None


def shrinking_since(conditions: Sequence[Condition]) -> float:
    if condition := of_type(conditions, CONDITION):
        with suppress(ValueError):
            return parse_time(condition.last_transition_time)
    return 0


def stop_condition(stop: ShrinkStop | None) -> Condition:
    if stop is None:
        return Condition(CONDITION, "False", "NoFailures")
    ends = "a new revision of the DaemonSet, or any edit" if stop.revision else "any edit"
    return Condition(
        CONDITION, "True", "FailedAfterShrink", f"{stop.message}; {ends} of this policy's spec ends the stop"
    )
