"""A pod's states, in any order of events: what is beneath an interruption goes on, and the state file loses nothing."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.model.reason import Reason
from agent.model.report import Disruption, DisruptionRequest
from agent.sizing.state.pod_state import SETTLED, AwaitingGrant, AwaitingKernel, SentResize
from agent.sizing.state.record import DaemonRecord, StoredRecord, load, store

GROW, UNDO = SentResize(Reason.GROW, {}, {}, 1), SentResize(Reason.DEFERRED, {}, {}, 2, undoes=True)
RESTORE, NUDGE = SentResize(Reason.RESTORE, {}, {}, 3), SentResize(Reason.POD_CGROUP_STALE, {}, {}, 4)
REQUEST = DisruptionRequest(Disruption.EVICT, {})
EVENTS = {
    "sent": lambda state: state.patch_sent(GROW),
    "refused": lambda state: state.patch_refused(),
    "accepted": lambda state: state.patch_accepted(GROW),
    "undone": lambda state: state.patch_accepted(UNDO),
    "restored": lambda state: state.patch_accepted(RESTORE),
    "nudged": lambda state: state.patch_accepted(NUDGE),
    "unconfirmed": lambda state: state.size_unconfirmed(5),
    "confirmed": lambda state: state.size_confirmed(),
    "asked": lambda state: state.grant_asked(REQUEST, 6),
    "dropped": lambda state: state.request_dropped(),
    "evicted": lambda state: state.eviction_sent(),
    "spared": lambda state: state.eviction_refused(),
}


def after(events):
    state = SETTLED
    for event in events:
        state = EVENTS[event](state)
    return state


@pytest.mark.parametrize(
    ("events", "name"),
    [
        ("sent", "InFlight"),
        ("sent refused", "Settled"),
        ("sent sent refused", "InFlight"),
        ("sent accepted", "AwaitingKernel"),
        ("sent accepted confirmed", "Settled"),
        ("sent confirmed", "InFlight"),
        ("unconfirmed", "AwaitingKernel"),
        ("sent accepted sent undone", "TakenBack"),
        ("sent restored unconfirmed", "Restoring"),
        ("undone confirmed asked", "AwaitingGrant"),
        ("unconfirmed asked dropped", "AwaitingKernel"),
        ("asked sent accepted", "AwaitingGrant"),
        ("asked evicted", "Evicting"),
        ("asked evicted spared", "AwaitingGrant"),
        ("asked evicted evicted spared", "Evicting"),
    ],
)
def test_transition(events, name):
    assert after(events.split()).name == name


def test_an_interruption_stops_no_clock_beneath_it():
    state = after(["accepted", "asked", "sent", "nudged", "unconfirmed"]).grant_asked(REQUEST, 60).clock_set(100)
    assert (state.within(AwaitingKernel), state.within(AwaitingGrant).since) == (AwaitingKernel(101, 1), 106)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(sorted(EVENTS)), max_size=10))
def test_every_state_survives_the_state_file(events):
    patches = {"accepted": GROW, "undone": UNDO, "restored": RESTORE, "nudged": NUDGE}
    record = DaemonRecord(state=after(events))
    for event in events:
        if event in patches:
            record.resize = patches[event]
        elif event == "confirmed" and record.resize:
            record.resize = msgspec.structs.replace(record.resize, verified=True)
    assert load(msgspec.json.decode(msgspec.json.encode(store(record)), type=StoredRecord)) == record
