"""Notices a pod that fails soon after it was shrunk, or cannot start below its template, and has that undone."""

from msgspec.structs import replace

from agent.model.pod import Pod
from agent.model.quantity import DAY, HOUR
from agent.model.reason import Trait, reasons
from agent.model.size import Change, Sizes, changes, increases, with_values
from agent.sizing.start import without_boost
from agent.sizing.state.pod_state import SentResize, Settled
from agent.sizing.state.record import DaemonRecord, Shrink, was_sized
from agent.sizing.state.template import is_sized_at_birth


def shrink_after(resize: SentResize, pod: Pod, shrink: Shrink | None) -> Shrink | None:
    """Returns the shrink to hold the pod's health against. A restart that the resize itself calls for is no failure."""
    if (resize.reason in reasons(Trait.BY_USAGE) or resize.restarts) and _shrinks(resize.before, resize.after):
        # A restart that an earlier resize called for may be still to come.
        restarts = max(pod.restart_count, shrink.restart_count if shrink else 0)
        earlier = shrink.cut_from if shrink and resize.time - shrink.time < HOUR else {}
        shrink = Shrink(resize.time, restarts, pod.ready, with_values(earlier, _cuts(resize.before, resize.after)))
    restarting = _restarted_by(pod, resize.before, resize.after)
    if not (shrink and restarting):
        return shrink
    # After a lost answer, the pod may show the restart already.
    to_come = _restarted_by(pod, pod.sizes_in_force, resize.after) | {c.name for c in pod.containers if not c.running}
    restarts = max(pod.restart_count, shrink.restart_count) + len(restarting & to_come)
    return replace(shrink, restart_count=restarts, ready=False)


def note_health(record: DaemonRecord, pod: Pod, now: float) -> None:
    if record.shrink is None and record.resize is None and is_sized_at_birth(pod) and record.template:
        cuts = _cuts(record.template, without_boost(pod.spec_sizes, record.unboosted))
        record.shrink = Shrink(pod.created_at, 0, False, with_values({}, cuts)) if cuts else None
    _note_failed_start(record, pod, now)
    if record.undone and record.template and now - (record.failed_after_shrink_at or 0) >= DAY:
        record.undone = _within(record.undone, record.template)
    shrink = record.shrink
    if shrink is None or now - shrink.time >= HOUR or (record.failed_after_shrink_at or 0) >= shrink.time:
        return
    if pod.restart_count > shrink.restart_count or (shrink.ready and not pod.ready):
        record.failed_after_shrink_at = now
        record.undone = with_values(record.undone, increases({}, shrink.cut_from))
    elif record.resize and record.resize.restarts and pod.restart_count == shrink.restart_count:
        record.shrink = replace(shrink, ready=shrink.ready or (pod.ready and bool(record.state.within(Settled))))


def _note_failed_start(record: DaemonRecord, pod: Pod, now: float) -> None:
    """However long ago the pod was made smaller: it may not have had to start since."""
    if not any(history.runs.failed_start for history in record.containers.values()):
        return
    if was_sized(pod, record) and record.template and not (record.resize and record.resize.restarts):
        undone = with_values(record.undone, _cuts(record.template, pod.spec_sizes))
        if undone != record.undone:
            record.undone, record.failed_after_shrink_at = undone, now


def _within(undone: Sizes, template: Sizes) -> Sizes:
    """A failure may be chance, and must not cost the node more than the template for good."""
    most = {value[:3]: value.after for value in increases({}, template)}
    return with_values(
        {}, (v._replace(after=min(v.after, most[v[:3]])) for v in increases({}, undone) if v[:3] in most)
    )


def _cuts(before: Sizes, after: Sizes) -> list[Change]:
    """The way back from each value that was made smaller."""
    return [change for change in increases(after, before) if change.container in after]


def _restarted_by(pod: Pod, before: Sizes, after: Sizes) -> set[str]:
    restarts_on = {container.name: container.restarts_on for container in pod.containers}
    return {c.container for c in changes(before, after) if c.resource in restarts_on.get(c.container, ())}


def _shrinks(before: Sizes, after: Sizes) -> bool:
    return any(change.after < change.before for change in changes(before, after))
