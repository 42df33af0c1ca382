"""The stories can fail: each promise is broken in turn, in the product's own code, and a story must notice."""

import math
from copy import copy

import pytest

from agent.fleet.birth import pipeline
from agent.model.decision import Hold
from agent.model.reason import Reason
from agent.sizing import entries, frames, outcomes, progress, recommend, reserve, room
from agent.sizing.decide import by_usage, choice, eviction, setback
from tests.sizing import builders
from tests.sizing.test_invariants import STORIES, tell

BEFORE = {"ceilings": room.NodeRoom._ceilings, "take": room.NodeRoom.take, "birth": pipeline.fulfil}


def take_and_keep(node_room, wanted):
    node_room = copy(node_room)
    node_room.free = dict(node_room.free)
    return BEFORE["take"](node_room, wanted)


def forgetting_template_limits(*arguments):
    _, stay = BEFORE["ceilings"](*arguments)
    return stay, stay


def ignoring_limit_ranges(pod, wish, policy, rules):
    return BEFORE["birth"](pod, wish, policy)


BLIND = [(progress, "stale_resource", lambda *_: None), (progress, "_kernel_agrees", lambda *_: True)]
BREAKS = {
    "it acts without a policy": ("told to", 0, [(choice, "applying", lambda given, *_: given or builders.policy())]),
    "it grows into room that is taken": (
        "room",
        2,
        [(room.Room, "budget", lambda _, pod, node, **how: node.allocatable)],
    ),
    "it counts free room for each daemon": ("room", 0, [(room.NodeRoom, "take", take_and_keep)]),
    "it raises limits into requested memory": ("limits", 6, [(frames, "_memory_ceilings", lambda *_: {})]),
    "it forgets the template limits": (
        "template limits",
        27,
        [(room.NodeRoom, "_ceilings", forgetting_template_limits)],
    ),
    "it gives up all burst room": ("reserve", 2, [(reserve.Reserve, "added_to", lambda _, need: need)]),
    "it leaves the node no reserve": ("node's reserve", 41, [(room.NodeRoom, "_surplus", lambda *_: None)]),
    "it waits for room": ("waiting", 58, [(setback, "is_own_resize", lambda _: False)]),
    "it evicts in a loop": ("evictions", 1, [(eviction, "DAY", 0)]),
    "it shrinks on stale data": ("evidence", 2, [(recommend, "STALE_INTERVALS", math.inf)]),
    "it shrinks on too little": ("evidence", 1, [(recommend, "why_not_shrink", lambda *_: None)]),
    "it does not ask the kernel": ("verified", 0, BLIND),
    "it holds in silence": ("named", 0, [(by_usage, "why_unchanged", lambda *_: Hold(Reason.RIGHT_SIZED, ""))]),
    "it forgets a resize when it dies": ("a resize is forgotten", 5, [(outcomes, "resize_sent", lambda r, *_: r)]),
    "it hides that the template no longer fits": ("ahead of time", 41, [(entries, "fits", lambda *_: True)]),
    "a pod is born too large for its node": ("a place", 0, [(pipeline, "admitted", lambda pod, *_: pod)]),
    "a pod is born invalid": ("born invalid", 5, [(pipeline, "fulfil", ignoring_limit_ranges)]),
}
"""How the failure's message starts, the story to try first (which only saves time), and the patches."""


@pytest.mark.parametrize(("promise", "first", "patches"), BREAKS.values(), ids=BREAKS)
def test_a_story_fails_when(monkeypatch, promise, first, patches):
    for patch in patches:
        monkeypatch.setattr(*patch)
    for seed in (*range(first, STORIES), *range(first)):
        try:
            tell(seed)
        except AssertionError as failure:
            if str(failure).startswith(promise):
                return
    pytest.fail(f"no story broke the promise {promise!r}")
