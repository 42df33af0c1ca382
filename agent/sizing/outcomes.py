"""What a patch or an eviction, and the answer to it, make of a record. Each function returns a new one."""

import math
from collections.abc import Callable
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.pod import Pod
from agent.model.quantity import CPU, MEMORY, RESOURCES
from agent.model.reason import Kind, Reason, Trait, reasons
from agent.model.size import Change, Size, Sizes, changes
from agent.sizing.state.health import shrink_after
from agent.sizing.state.pod_state import SentResize
from agent.sizing.state.record import Attempt, Backoff, DaemonRecord, Obstacle

BACKOFF_SECONDS = {Attempt.RESIZE: (10, 1800), Attempt.RESCUE: (1, 300), Attempt.EVICTION: (60, 3600)}
UNREACHABLE_SECONDS = BACKOFF_SECONDS | {Attempt.RESCUE: (1, 10), Attempt.EVICTION: (4, 3600)}
"""An outage must not delay the rescues after it. A new coordinator grants a moment before its Service leads to it."""
CONFLICTS_UNREPORTED = 3

Delay = Callable[[int, float, float], float]
"""Seconds to wait, from the number of failures and the first and the longest wait."""


class Failure(Struct, frozen=True):
    reason: Reason
    message: str
    refused: bool = True
    """False if the request may have taken effect all the same."""
    conflict: bool = False
    retry_after: float = 0
    never_in_place: bool = False
    """This cluster resizes no pod of that shape."""


def attempt_of(resize: Resize) -> Attempt:
    if resize.restarts:
        return Attempt.EVICTION
    # A rescue, a take-back and a repair must not wait behind any other resize that has failed.
    hurried = resize.takes_back or is_urgent(resize) or resize.reason.kind == Kind.FAILING
    return Attempt.RESCUE if hurried else Attempt.RESIZE


def is_urgent(resize: Resize) -> bool:
    """Only a higher limit is safe to send when the pod may no longer be as it was last seen."""
    return resize.reason in reasons(Trait.RESCUE)


def resize_sent(record: DaemonRecord, pod: Pod, resize: Resize, now: float) -> DaemonRecord:
    record = copy(record)
    if record.pod_uid == pod.uid:
        record.state = record.state.patch_sent(SentResize.of(resize, pod, now))
    return record


def resize_accepted(
    record: DaemonRecord, pod: Pod, resize: Resize, stored: Sizes, now: float, delay: Delay
) -> DaemonRecord:
    """`pod` is as it was before, and may have been replaced since. Admission can change what is `stored`."""
    record, attempt = copy(record), attempt_of(resize)
    rewritten = _rewritten(pod, resize, stored)
    why = f"admission rewrote the resize ({', '.join(map(str, rewritten))}); keep other webhooks off pods/resize"
    if rewritten and all(each.resource == CPU for each in rewritten) and record.obstacle is None:
        record.obstacle = Obstacle(Reason.FORBIDDEN, why, (CPU,), now)  # Memory need not wait for it.
    elif rewritten:
        _back_off(record, attempt, Failure(Reason.FORBIDDEN, why), now, delay)
    elif attempt != Attempt.RESIZE:  # That one ends when the resize is verified.
        record.end_backoff(attempt)
    if resize.takes_back:
        _back_off(record, Attempt.RESIZE, Failure(resize.reason, resize.message), now, delay)
    if record.pod_uid == pod.uid:
        # What is not as asked is never to be told as verified.
        note_resize(record, pod, replace(SentResize.of(resize, pod, now), after=stored, verified=bool(rewritten)))
    elif resize.restarts:
        record.disrupted_at = now
    return record


def resize_failed(record: DaemonRecord, resize: Resize, failure: Failure, now: float, delay: Delay) -> DaemonRecord:
    record = copy(record)
    if failure.refused:
        record.state = record.state.patch_refused()
    if failure.never_in_place:
        record.obstacle = Obstacle(failure.reason, failure.message, RESOURCES, now)
        return record
    _back_off(record, attempt_of(resize), failure, now, delay)
    return record


def eviction_sent(record: DaemonRecord) -> DaemonRecord:
    record = copy(record)
    record.state = record.state.eviction_sent()
    return record


def eviction_accepted(record: DaemonRecord, now: float) -> DaemonRecord:
    record = copy(record)
    record.disrupted_at = now
    record.end_backoff(Attempt.EVICTION)
    return record


def eviction_failed(record: DaemonRecord, failure: Failure, now: float, delay: Delay) -> DaemonRecord:
    record = copy(record)
    if failure.refused:
        record.state = record.state.eviction_refused()
    _back_off(record, Attempt.EVICTION, failure, now, delay)
    return record


def note_resize(record: DaemonRecord, pod: Pod, resize: SentResize) -> None:
    """Changes the caller's own copy, once an answer or the pod itself shows that a patch went through."""
    record.resize, record.state = resize, record.state.patch_accepted(resize)
    record.disrupted_at = resize.time if resize.restarts else record.disrupted_at
    record.known_spec = resize.after
    record.rescues += resize.reason == Reason.RESCUE
    if not _only_gives_back(record, resize):
        record.shrink = shrink_after(resize, pod, record.shrink)


def _only_gives_back(record: DaemonRecord, resize: SentResize) -> bool:
    """Says whether a resize only gives back what a spike or a boost took.

    A pod that fails after that would have failed at its template's size.
    """

    def gives_back(cut: Change) -> bool:
        template = (record.template or {}).get(cut.container, Size()).limits.get(MEMORY, math.inf)
        if cut.resource == CPU:
            return cut.container in record.unboosted
        return cut.after >= template and record.containers[cut.container].spike_is_over

    cuts = [change for change in changes(resize.before, resize.after) if change.after < change.before]
    return bool(cuts) and not resize.restarts and all(map(gives_back, cuts))


def _rewritten(pod: Pod, resize: Resize, stored: Sizes) -> list[Change]:
    """A rescue that got its limit has worked, whatever became of the rest."""
    meant = {change[:3] for change in changes(pod.spec_sizes, resize.sizes)}
    lost = [each for each in changes(resize.sizes, stored) if each[:3] in meant]
    return [each for each in lost if each.kind == "limit" and each.after < each.before] if is_urgent(resize) else lost


def _back_off(record: DaemonRecord, attempt: Attempt, failure: Failure, now: float, delay: Delay) -> None:
    last, reason, message = record.backoffs.get(attempt), failure.reason, failure.message
    failures = last.failures + 1 if last else 1
    bounds = (UNREACHABLE_SECONDS if reason in reasons(Trait.UNREACHABLE) else BACKOFF_SECONDS)[attempt]
    seconds = max(delay(failures, *bounds), failure.retry_after)
    if failure.conflict and failures <= CONFLICTS_UNREPORTED:
        reason, message, seconds = Reason.RESIZING, "the pod changed meanwhile; deciding again", 0.2
    record.backoffs = record.backoffs | {attempt: Backoff(reason, message, now + seconds, failures)}
