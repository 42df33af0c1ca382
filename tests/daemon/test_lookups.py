"""Look-ups that fail or hang. No API server does that on cue, so the client is a stand-in."""

import asyncio
import json
import math

import pytest
from msgspec.structs import replace

from agent.daemon import view
from agent.daemon.view import Tasks
from agent.kube.errors import ApiError
from agent.model.namespace import LimitRange, LimitRule
from agent.model.quantity import MEMORY, MI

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


def declaring(memory):
    return {
        "spec": {
            "template": {"spec": {"containers": [{"name": "main", "resources": {"requests": {"memory": memory}}}]}}
        }
    }


class AfterAnAdoption:
    async def get(self, path):
        if "/daemonsets/" in path:
            return json.dumps(declaring("300Mi")).encode()
        if "/controllerrevisions/first-" in path:
            return json.dumps({"data": declaring("400Mi")}).encode()
        raise ApiError(404, "not found")


@pytest.mark.parametrize(
    ("maker", "generation", "expected"),
    [("first", 2, [400 * MI]), ("", 2, [300 * MI]), ("", 1, [])],
    ids=["adopted", "made from an adopted revision", "and never resized"],
)
async def test_a_template_is_found_although_its_revision_has_another_daemon_sets_name(pod, maker, generation, expected):
    tasks, pod = Tasks(lambda: None), replace(pod, adopted_from=maker, generation=generation, annotations={})
    known = view.Lookups(AfterAnAdoption(), tasks)
    known.fetch_declared(pod.workload, pod)
    await tasks.finish(60)
    assert [size.requests[MEMORY] for size in known.declared(pod).values()] == expected
