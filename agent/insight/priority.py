"""The priority of a DaemonSet's pods, as far as its template tells."""

from msgspec.structs import replace

from agent.model.daemon_set import DaemonSet
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY


def with_assumed_priority(daemon_set: DaemonSet) -> DaemonSet:
    """A template only names its class. Any but daemonfit's own is taken to preempt, so as to promise no saving."""
    may_preempt = bool(daemon_set.priority_class) and not daemon_set.is_agent
    priority = SYSTEM_CRITICAL_PRIORITY if daemon_set.critical else int(may_preempt)
    return replace(daemon_set, pod=replace(daemon_set.pod, priority=priority))
