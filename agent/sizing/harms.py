"""Notices each harm to a daemon's pod, and each change of its size, once. No size depends on what this finds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from agent.model.harm import NEW_POD, RESTARTS, Harm, HarmRecord, SizeChange, makes_node_fuller
from agent.model.pod import Container, End, Pod, Role
from agent.model.quantity import CPU, MEMORY, MINUTE
from agent.model.sample import Sample
from agent.model.size import Change, Size, Sizes, changes, increases, with_values
from agent.sizing.progress import applied_sizes
from agent.sizing.state.journal import Noted
from agent.sizing.state.pod_state import Evicting
from agent.sizing.state.record import DaemonRecord, was_sized
from agent.sizing.state.template import is_sized_at_birth, sizes_before_birth
from agent.sizing.usage.history import THROTTLED_SHARE

EXCUSE_SECONDS = 10 * MINUTE
START_SECONDS = 10 * MINUTE
"""A container has so long to become Ready."""
UNREADY_SECONDS = 5 * MINUTE
"""A pod that stays unready counts again after so long."""
_FAILURES = RESTARTS | {Harm.UNREADY}
_STOPPED = (0, 137, 143)
"""A program that the kubelet stops ends with one of these: it obeys SIGTERM, or dies of that or of SIGKILL."""
_GO_STOPPED = 2
"""As the first process of a container, a Go program ends with this on SIGTERM, but also when it panics."""


class Sighting(NamedTuple):
    """What the agent has just found out about a pod, beyond its status."""

    now: float
    node_is_fuller: Callable[[DaemonRecord], bool]
    """Tells whether any daemon's size makes the node fuller for the daemon of that record."""
    kills: Sequence[tuple[str, int]] = ()
    """Each new one has its container, and the memory that was not enough."""
    samples: Sequence[Sample] = ()
    """These are new, and of containers that are past their start."""
    node_is_short: bool = False
    """The node has so little memory left that any of its programs may stall."""


class _Found(NamedTuple):
    kind: Harm
    time: float
    number: int = 1
    of_the_node: bool = False
    """The node ran out of memory, before the pod had reached its template's limit."""


def note_pod(record: DaemonRecord, pod: Pod, seen: Sighting, outgoing: bool = False) -> list[HarmRecord]:
    """Returns the harms that it has added to the journal. The record has followed the pod, and has its kills."""
    journal, now = record.journal, seen.now
    journal.expire(now)
    journal.watched_at = journal.watched_at or float(int(now))
    found = [] if record.noted.pod_uid == pod.uid else list(_begin(record, pod, now))
    found += [*_resizes(record, pod, now), *_kills(record, pod, seen), *_eviction(record, pod, now)]
    if not (pod.terminating or pod.finished):
        found += [each for container in pod.containers for each in _runs(record, container, now)]
        found += _throttling(record.noted, seen)
    added = _add(record, pod, found, seen)
    record.noted.sizes = pod.spec_sizes
    if not outgoing:
        journal.sized_at = (journal.sized_at or float(int(now))) if _moves(record, pod, pod.spec_sizes) else None
    return added


def note_departure(record: DaemonRecord, pod: Pod, seen: Sighting) -> list[HarmRecord]:
    """Takes a last look at the record's pod. One that was evicted may be deleted and replaced within a moment."""
    return _add(record, pod, _eviction(record, pod, seen.now), seen) if record.noted.pod_uid == pod.uid else []


def crowds(record: DaemonRecord, pod: Pod, victim: DaemonRecord) -> bool:
    """A daemon's own raised limit is no cause of its harm, since the template's would have ended it sooner."""
    moves = _moves(record, pod, applied_sizes(pod), record.noted.sizes)
    return any(makes_node_fuller(each) and (record is not victim or each.kind == "request") for each in moves)


def _begin(record: DaemonRecord, pod: Pod, now: float) -> Iterator[_Found]:
    """What a pod went through before the daemon was watched is not counted."""
    last, noted = record.noted, Noted(pod_uid=pod.uid, failed_at=record.failed_after_shrink_at)
    record.noted = noted
    if last.pod_uid and not last.evicted and record.disrupted_at == now:
        yield _Found(Harm.DISRUPTION, now)
    if pod.created_at < (record.journal.watched_at or now):
        noted.ends = {each.name: _ended_runs(each) for each in pod.containers}
    if record.resize:
        noted.resized_at = record.resize.time
    elif is_sized_at_birth(pod):
        _note_change(record, NEW_POD, sizes_before_birth(pod), pod.spec_sizes, min(pod.created_at, now), now)


def _resizes(record: DaemonRecord, pod: Pod, now: float) -> Iterator[_Found]:
    noted, resize = record.noted, record.resize
    if noted.sizes and noted.sizes != pod.spec_sizes:
        moved = {(each.container, each.resource) for each in changes(noted.sizes, pod.spec_sizes)}
        for container in pod.containers:
            if any((name, r) in moved for r in container.restarts_on for name in (container.name, *_whole(pod))):
                noted.excused_until = noted.excused_until | {container.name: now + EXCUSE_SECONDS}
    if resize and resize.time != noted.resized_at:
        noted.resized_at = resize.time
        _note_change(record, resize.reason, resize.before, resize.after, resize.time, now)
        if resize.restarts:
            yield _Found(Harm.DISRUPTION, now)
    if (failed_at := record.failed_after_shrink_at) and failed_at != noted.failed_at:
        noted.failed_at = failed_at
        yield _Found(Harm.UNDONE_SHRINK, failed_at)


def _whole(pod: Pod) -> Iterable[str]:
    return pod.spec_sizes if pod.pod_level else ()


def _note_change(record: DaemonRecord, reason: str, before: Sizes, after: Sizes, time: float, now: float) -> None:
    if moves := [each for each in changes(before, after) if each.container in before]:
        was = with_values({}, (each._replace(after=each.before) for each in moves if each.before))
        time = float(int(time))
        change = SizeChange(reason=str(reason), first_at=time, last_at=time, before=was, after=with_values({}, moves))
        record.journal.add_change(change, now)


def _kills(record: DaemonRecord, pod: Pod, seen: Sighting) -> Iterator[_Found]:
    for name, amount in () if pod.evicted else seen.kills:
        kill, limit = record.containers[name].kill, _template(record, pod).get(name, Size()).limits.get(MEMORY)
        yield _Found(Harm.OOM_KILL, kill.time if kill else seen.now, of_the_node=not limit or amount < limit)


def _eviction(record: DaemonRecord, pod: Pod, now: float) -> Iterator[_Found]:
    if not record.noted.evicted and (pod.evicted or (pod.terminating and record.state.within(Evicting))):
        record.noted.evicted = True
        kind = Harm.KUBELET_EVICTION if pod.evicted else Harm.DISRUPTION
        yield _Found(kind, now, of_the_node=pod.evicted_for_memory)


def _runs(record: DaemonRecord, container: Container, now: float) -> Iterator[_Found]:
    noted, name, end = record.noted, container.name, container.last_end
    if (new := _ended_runs(container) - noted.ends.get(name, 0)) > 0:
        noted.ends = noted.ends | {name: noted.ends.get(name, 0) + new}
        # The status tells only of the last end, so any that were missed are taken to be like it.
        if end and not (end.is_blameless or _has_done_its_work(container, end)):
            is_counted = any(end.container_id in each.counted_kills for each in record.containers.values())
            is_excused = now < noted.excused_until.get(name, 0)
            kind = Harm.OOM_KILL if is_counted or end.out_of_memory else _cause(container, end, noted)
            if new := new - (is_counted or is_excused):
                yield _Found(kind, end.time or now, new)
        noted.excused_until = {other: time for other, time in noted.excused_until.items() if other != name}
    if not (container.running and container.id):
        return
    if container.ready:
        if noted.ready.get(name) != container.id or name in noted.unready:
            noted.ready = noted.ready | {name: container.id}
            noted.unready = {other: run for other, run in noted.unready.items() if other != name}
    elif container.role != Role.INIT:
        due = max(noted.unready_at + UNREADY_SECONDS, (container.started_at or now) + START_SECONDS)
        if noted.ready.get(name) == container.id:
            due = noted.unready_at + UNREADY_SECONDS if noted.unready.get(name) == container.id else now
            noted.unready = noted.unready | {name: container.id}
        if now >= max(due, noted.excused_until.get(name, 0)):
            noted.unready_at = now
            yield _Found(Harm.UNREADY, now)


def _ended_runs(container: Container) -> int:
    """The kubelet counts a restart only once the next run begins, which may be minutes after the end."""
    end = container.last_end
    is_down = end is not None and end.container_id == container.id and not _has_done_its_work(container, end)
    return container.restart_count + (is_down and not container.running)


def _has_done_its_work(container: Container, end: End) -> bool:
    return container.role == Role.INIT and end.exit_code == 0


def _cause(container: Container, end: End, noted: Noted) -> Harm:
    """The status does not say that a probe failed, so this goes by whether one could have, and by the exit code."""
    was_unready = noted.unready.get(container.name) == end.container_id
    was_stopped = end.exit_code in _STOPPED or (end.exit_code == _GO_STOPPED and was_unready)
    was_probed = container.probed_after is not None and end.seconds >= container.probed_after
    return Harm.FAILED_PROBE if was_stopped and was_probed else Harm.CRASH


def _throttling(noted: Noted, seen: Sighting) -> Iterator[_Found]:
    """Time without throttling is taken off, so that the bursts of a daemon which is mostly idle come to nothing."""
    if not seen.samples:
        return
    seconds = max(
        each.seconds if (each.throttled_share or 0) >= THROTTLED_SHARE else -each.seconds for each in seen.samples
    )
    minutes, noted.throttled_seconds = divmod(max(noted.throttled_seconds + seconds, 0), MINUTE)
    if minutes:
        yield _Found(Harm.THROTTLED, seen.now, int(minutes))


def _add(record: DaemonRecord, pod: Pod, found: Iterable[_Found], seen: Sighting) -> list[HarmRecord]:
    added = []
    for each in found:
        if (time := float(int(min(each.time, seen.now)))) < (record.journal.watched_at or 0):
            continue
        cuts, is_undone = _cuts(record, pod), each.kind == Harm.UNDONE_SHRINK
        harm = HarmRecord(
            kind=each.kind,
            first_at=time,
            last_at=time,
            count=each.number,
            sized=bool(_moves(record, pod, applied_sizes(pod), record.noted.sizes)) or is_undone,
            shrunk=bool(cuts) or is_undone,
            suspect=_is_suspect(each, cuts, record, seen),
        )
        record.journal.add_harm(harm, seen.now)
        added.append(harm)
    return added


def _moves(record: DaemonRecord, pod: Pod, *views: Sizes) -> list[Change]:
    """Returns how these sizes of the pod differ from its template's. One that was restored is no longer sized."""
    if not was_sized(pod, record):
        return []
    template = _template(record, pod)
    return [each for sizes in views for each in changes(template, sizes) if each.container in template]


def _cuts(record: DaemonRecord, pod: Pod) -> list[Change]:
    """Returns the values that are below the template's, or were at the last look: a rescue may have come too late."""
    if not was_sized(pod, record):
        return []
    template, views = _template(record, pod), (applied_sizes(pod), record.noted.sizes)
    return [cut for sizes in views for cut in increases(sizes, template) if cut.container in sizes]


def _template(record: DaemonRecord, pod: Pod) -> Sizes:
    return record.template or pod.spec_sizes | sizes_before_birth(pod)


def _is_suspect(found: _Found, cuts: list[Change], record: DaemonRecord, seen: Sighting) -> bool:
    """A pod that runs into its template's own limit would have done so without daemonfit."""
    match found.kind:
        case Harm.DISRUPTION:
            return True
        case Harm.UNDONE_SHRINK:
            earlier = record.journal.harms
            causes = [each for each in earlier if each.kind in _FAILURES and found.time - each.last_at < MINUTE]
            return not causes or any(each.suspect for each in causes)
        case Harm.THROTTLED:
            return (CPU, "limit") in (cut[1:3] for cut in cuts)
        case Harm.OOM_KILL if (MEMORY, "limit") in (cut[1:3] for cut in cuts):
            return True
        case Harm.OOM_KILL | Harm.KUBELET_EVICTION:
            return found.of_the_node and seen.node_is_fuller(record)
    return bool(cuts) or (found.kind != Harm.CRASH and seen.node_is_short and seen.node_is_fuller(record))
