"""Look-ups that fail or hang. No API server does that on cue, so the client is a stand-in."""

import asyncio
import math

import pytest

from agent.daemon import view
from agent.daemon.view import Tasks
from agent.kube.errors import ApiError
from agent.model.namespace import LimitRange, LimitRule
from agent.model.quantity import MEMORY

RULE = LimitRule(max_ratio={MEMORY: 2.0})


class WithoutVpas:
    def __init__(self, hangs):
        self.hangs = hangs

    async def list(self, path, parse, **parameters):
        if "limitranges" in path:
            return [LimitRange("logging", "ratio", (RULE,))]
        if self.hangs:
            await asyncio.Future()
        raise ApiError(503, "service unavailable")


@pytest.mark.parametrize("hangs", [False, True])
async def test_the_agent_is_woken_with_what_is_known_when_the_vpas_cannot_be_had(monkeypatch, pod, hangs):
    monkeypatch.setattr(view, "OVERDUE_SECONDS", 0.01 if hangs else 600)
    monkeypatch.setattr(view, "jittered_delay", lambda *_: 600)
    woken = asyncio.Event()
    tasks = Tasks(woken.set)
    known = view.Lookups(WithoutVpas(hangs), tasks)
    known.fetch_namespace("logging")
    await asyncio.wait_for(woken.wait(), 60)
    facts = known.namespaces["logging"]
    assert (facts.rules, facts.age) == ((RULE,), math.inf)
    assert (known.is_overdue(pod.workload), bool(known.problem(pod.workload))) == (hangs, not hangs)
    await tasks.finish(0)
