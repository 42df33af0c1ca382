"""Notices a pod that fails soon after it was shrunk, or born smaller than its template."""

from msgspec.structs import replace

from agent.model.pod import TEMPLATE_ANNOTATION, Pod
from agent.model.reason import Reason
from agent.model.size import Sizes, changes
from agent.sizing.state.pod_state import SentResize, Settled
from agent.sizing.state.record import DaemonRecord, Shrink
from agent.sizing.usage.history import HOUR

_BY_USAGE = (Reason.GROW, Reason.SHRINK, Reason.REFERENCE)


def shrink_after(resize: SentResize, pod: Pod, shrink: Shrink | None) -> Shrink | None:
    """What to hold the pod's health against. A restart that the resize itself calls for is no failure."""
    if (resize.reason in _BY_USAGE or resize.restarts) and _shrinks(resize.before, resize.after):
        # A restart that an earlier resize called for may be still to come.
        shrink = Shrink(resize.time, max(pod.restart_count, shrink.restart_count if shrink else 0), pod.ready)
    restarting = _restarted_by(pod, resize.before, resize.after)
    if not (shrink and restarting):
        return shrink
    # After a lost answer, the pod may show the restart already.
    to_come = _restarted_by(pod, pod.sizes_in_force, resize.after) | {c.name for c in pod.containers if not c.running}
    return Shrink(shrink.time, max(pod.restart_count, shrink.restart_count) + len(restarting & to_come), ready=False)


def note_health(record: DaemonRecord, pod: Pod, now: float) -> None:
    if record.shrink is None and record.resize is None and TEMPLATE_ANNOTATION in pod.annotations and record.template:
        record.shrink = Shrink(pod.created_at, 0, ready=False) if _shrinks(record.template, pod.spec_sizes) else None
    shrink = record.shrink
    if shrink is None or now - shrink.time >= HOUR or (record.failed_after_shrink_at or 0) >= shrink.time:
        return
    if pod.restart_count > shrink.restart_count or (shrink.ready and not pod.ready):
        record.failed_after_shrink_at = now
    elif record.resize and record.resize.restarts and pod.restart_count == shrink.restart_count:
        record.shrink = replace(shrink, ready=shrink.ready or (pod.ready and bool(record.state.within(Settled))))


def _restarted_by(pod: Pod, before: Sizes, after: Sizes) -> set[str]:
    restarts_on = {container.name: container.restarts_on for container in pod.containers}
    return {c.container for c in changes(before, after) if c.resource in restarts_on.get(c.container, ())}


def _shrinks(before: Sizes, after: Sizes) -> bool:
    return any(change.after < change.before for change in changes(before, after))
