"""The stories can fail: each promise is broken in turn, in the product's own code, and a story must notice."""

import math

import pytest

from agent.fleet.birth import pipeline
from agent.model.decision import Hold
from agent.model.reason import Reason
from agent.sizing import entries, frames, outcomes, progress, recommend, room
from agent.sizing.decide import by_usage, choice, eviction
from tests.sizing import builders
from tests.sizing.test_invariants import STORIES, tell

BEFORE = {"take": room.Ledger.take, "birth": pipeline.fulfil}


def take_and_keep(ledger, wanted):
    return BEFORE["take"](room.Ledger(ledger.free), wanted)


def ignoring_limit_ranges(pod, wish, policy, rules):
    return BEFORE["birth"](pod, wish, policy)


BLIND = [(progress, "stale_resource", lambda *_: None), (progress, "_kernel_agrees", lambda *_: True)]
BREAKS = {
    "it acts without a policy": ("told to", 2, [(choice, "applying", lambda given, *_: given or builders.policy())]),
    "it grows into room that is taken": ("room", 7, [(frames, "budget", lambda pod, node, *_: node.allocatable)]),
    "it counts free room for each daemon": ("room", 1, [(room.Ledger, "take", take_and_keep)]),
    "it raises limits into requested memory": ("limits", 7, [(frames, "_memory_ceilings", lambda *_: {})]),
    "it evicts in a loop": ("evictions", 51, [(eviction, "DAY", 0)]),
    "it shrinks on stale data": ("evidence", 22, [(recommend, "STALE_INTERVALS", math.inf)]),
    "it shrinks on too little": ("evidence", 16, [(recommend, "_why_not_shrink", lambda *_: None)]),
    "it does not ask the kernel": ("verified", 2, BLIND),
    "it holds in silence": ("named", 0, [(by_usage, "why_unchanged", lambda *_: Hold(Reason.RIGHT_SIZED, ""))]),
    "it forgets a resize when it dies": ("a resize is forgotten", 2, [(outcomes, "resize_sent", lambda r, *_: r)]),
    "it hides that the template no longer fits": ("ahead of time", 16, [(entries, "fits", lambda *_: True)]),
    "a pod is born invalid": ("born invalid", 31, [(pipeline, "fulfil", ignoring_limit_ranges)]),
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
