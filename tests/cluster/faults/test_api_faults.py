"""An API server that fails, falls silent or refuses: no crash, no shrink on stale data, and no person needed."""

from itertools import groupby

import pytest

from tests.cluster.faults.proxy import ErrorEvent
from tests.cluster.faults.scene import NODE, oversized, shrunk
from tests.cluster.kit import agent_token, climb, container, daemon_set, memory, need_policy, restarts, stays
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster


POLICIES = "/apis/daemonfit.dev/v1alpha1/sizingpolicies"


def overloaded(proxy):
    return (429, 500, 503)[len(proxy.calls) % 3]


def test_a_storm_of_410_429_and_5xx_gets_a_back_off(space, proxy, agent):
    oversized(space)
    agent.start_ready()
    proxy.calls.clear()
    proxy.before = lambda call: 410 if call.is_watch and len(proxy.calls) < 6 else overloaded(proxy)
    proxy.cut_watches()
    space.apply(need_policy())
    stays(lambda: agent.get("/healthz"), 8, "liveness")
    assert 5 <= len(proxy.calls) < 50
    proxy.before = lambda call: None
    shrunk(space)


def test_a_shrink_that_falls_due_waits_for_the_watches(space, proxy, agent):
    oversized(space)
    space.apply(need_policy(controlledResources=["memory"]))
    agent.start_ready("--warmup=12s")
    wait_for(lambda: agent.reason(space) == "WarmingUp", 30, "the policy to arrive")
    proxy.before = lambda call: overloaded(proxy) if call.is_watch else None
    proxy.cut_watches()

    def resized():
        return any(call.is_resize for call in proxy.calls)

    wait_for(lambda: resized() or agent.reason(space) == "ApiUnavailable", 60, "the shrink to fall due")
    stays(lambda: not resized(), 2, "the hold")
    proxy.before = lambda call: None
    shrunk(space)


def test_a_410_or_a_stray_404_on_a_watch_brings_a_list_and_no_restore(space, proxy, agent):
    oversized(space)
    space.apply(need_policy())
    agent.start_ready()
    shrunk(space)
    faults, seen = [404, ErrorEvent(410), 410], []

    def fail_policy_watches(call):
        if call.path.startswith(POLICIES):
            seen.append("watch" if call.is_watch else "list")
            return faults.pop(0) if call.is_watch and faults else None
        return None

    proxy.before = fail_policy_watches
    proxy.cut_watches()
    wait_for(lambda: seen.count("watch") >= 4, 60, "a watch after each fault")
    assert [kind for kind, _ in groupby(seen)][:7] == ["watch", "list"] * 3 + ["watch"]
    assert '"Restore"' not in agent.log()
    assert memory(space.pod(NODE)) < 60
    space.apply(need_policy(minAllowed={"memory": "100Mi"}))
    space.pod(NODE, where=lambda pod: memory(pod) == 100)


def test_a_watch_that_goes_silent_is_replaced(space, proxy, agent, monkeypatch):
    monkeypatch.setenv("SHORT_WATCHES", "1")
    oversized(space)
    agent.start_ready()
    proxy.silent = True
    space.apply(need_policy())
    wait_for(lambda: "timed out" in agent.log(), 60, "the silence to be noticed")
    proxy.silent = False
    shrunk(space)


def test_a_rotated_token_is_picked_up(daemonfit, space, proxy, agent):
    oversized(space)
    agent.start_ready()
    old, new = agent.token_file.read_text(), agent_token(space.cluster, daemonfit.agent(NODE))
    agent.token_file.write_text(new)
    proxy.before = lambda call: 401 if call.authorization == f"Bearer {old}" else None
    proxy.cut_watches()
    space.apply(need_policy())
    shrunk(space)
    assert proxy.calls[-1].authorization == f"Bearer {new}"


def test_the_refusal_of_kubernetes_1_36_is_understood(daemonfit, space, proxy, agent):
    """A stand-in: from 1.36 the API server itself refuses what the node can never hold."""
    oversized(space)
    refusal = {"code": 403, "message": "not enough capacity", "details": {"causes": [{"reason": "NodeCapacity"}]}}
    proxy.before = lambda call: refusal if call.is_resize else None
    agent.start_ready()
    space.apply(need_policy(update={"minReplicas": 1}, minAllowed={"memory": "1Gi"}))
    wait_for(lambda: agent.reason(space) == "NodeCapacity", 30, "the refusal to be named")
    stays(lambda: sum(call.is_resize for call in proxy.calls) == 1, 3, "the back-off")
    assert daemonfit.writes(space) == []


def test_a_rescue_does_not_wait_for_look_ups_that_fail(space, proxy, agent):
    space.apply(daemon_set([NODE], container("sleep inf", {"memory": "32Mi"}, {"memory": "128Mi"})), need_policy())
    pod = space.pod(NODE)
    proxy.before = lambda call: 503 if "autoscaling.k8s.io" in call.path or "controllerrevisions" in call.path else None
    agent.start_ready()
    wait_for(lambda: agent.reason(space) == "ApiUnavailable", 60, "the look-ups to fail")
    space.run_in(pod, climb(90, per_second=25))
    rescued = space.pod(NODE, where=lambda pod: memory(pod, "limits") > 128, timeout=60)
    assert (restarts(rescued), memory(rescued)) == (0, 32)
    assert b"requests" not in next(call.body for call in proxy.calls if call.is_resize)
