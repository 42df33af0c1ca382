"""A record as the state file has it: the pod's state lies flat, so that an older agent can still read it."""

from typing import Any

from agent.model.report import DisruptionRequest
from agent.sizing.state.pod_state import (
    SETTLED,
    AwaitingGrant,
    AwaitingKernel,
    Evicting,
    InFlight,
    PodState,
    SentResize,
    awaiting,
)
from agent.sizing.state.record import DaemonRecord, RecordFields

STATE_FORMAT = 1


class StoredRecord(RecordFields):
    unanswered: SentResize | None = None
    unanswered_before: SentResize | None = None
    unsettled_since: float | None = None
    nudges: int = 0
    evicting: bool = False
    evicting_again: bool = False
    request: DisruptionRequest | None = None
    requested_at: float = 0


def store(record: DaemonRecord) -> StoredRecord:
    return StoredRecord(**_shared(record), **flat_fields(record.state))


def load(stored: StoredRecord) -> DaemonRecord:
    return DaemonRecord(**_shared(stored), state=state_in(stored))


def flat_fields(state: PodState) -> dict[str, Any]:
    in_flight, waiting, asking = state.within(InFlight), state.within(AwaitingKernel), state.within(AwaitingGrant)
    evicting = state.within(Evicting)
    return {
        "unanswered": in_flight.patch if in_flight else None,
        "unanswered_before": in_flight.earlier if in_flight else None,
        "unsettled_since": waiting.since if waiting else None,
        "nudges": waiting.nudges if waiting else 0,
        "evicting": evicting is not None,
        "evicting_again": evicting is not None and evicting.repeated,
        "request": asking.request if asking else None,
        "requested_at": asking.since if asking else 0,
    }


def state_in(stored: StoredRecord) -> PodState:
    state: PodState = SETTLED
    if stored.unsettled_since is not None:
        kind = awaiting(stored.resize) if stored.resize and not stored.resize.verified else AwaitingKernel
        state = kind(stored.unsettled_since, stored.nudges)
    if stored.request:
        state = AwaitingGrant(state, stored.request, stored.requested_at)
    if stored.evicting:
        state = Evicting(state, stored.evicting_again)
    return InFlight(state, stored.unanswered, stored.unanswered_before) if stored.unanswered else state


def _shared(record: RecordFields) -> dict[str, Any]:
    return {name: getattr(record, name) for name in RecordFields.__struct_fields__}
