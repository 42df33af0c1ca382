"""One agent follows another, after `kill -9` or in an upgrade: no second eviction, and no lost history."""

from collections import Counter

import pytest

from agent.model.quantity import DAY
from tests.cluster.faults.scene import NODE, oversized, shrunk
from tests.cluster.kit import container, daemon_set, hold, memory, millicores, need_policy, restarts, stays, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster


def test_kill_9_before_and_after_every_step_of_an_eviction(daemonfit, space, proxy, agent):
    size = {"cpu": "100m", "memory": "64Mi"}
    space.apply(daemon_set([NODE], container(hold(10), size, size)))
    first = space.pod(NODE)
    space.apply(need_policy(update={"minReplicas": 1}, minAllowed={"cpu": "300m"}))
    deaths = []

    def die_once(call, moment):
        if call.is_resize:
            step = "resize" if b"300m" in call.body else "take-back"
        else:
            step = "eviction" if "/eviction" in call.path else "request" if b'"request"' in call.body else None
        if step and (step, moment) not in deaths:
            deaths.append((step, moment))
            agent.kill()
            return 503
        return None

    proxy.before = lambda call: die_once(call, "before")
    proxy.after = lambda call, status: status < 300 and die_once(call, "after")

    def replaced():
        if not (agent.process and agent.running):
            agent.start()
        return [pod for pod in space.pods() if uid(pod) != uid(first)] and agent.reason(space)

    wait_for(replaced, 180, "the replacement")
    second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first))
    assert millicores(second) == 300
    assert Counter(step for step, _ in deaths) == {"resize": 2, "take-back": 2, "request": 2, "eviction": 2}

    space.apply(need_policy(update={"minReplicas": 1}, minAllowed={"cpu": "400m"}))
    wait_for(lambda: agent.reason(space) == "EvictedRecently", 60, "the day's eviction to be remembered")
    for jump in (2 * DAY, -2 * DAY):
        agent.set_clock(jump)
        stays(lambda: agent.reason(space) == "EvictedRecently", 2, "the day's wait, whatever the clock says")
    assert [code for kind, _, code in daemonfit.writes(space) if kind == "eviction"] == [201]


def test_kill_9_before_the_answer_to_a_shrink_loses_no_history_and_no_way_back(space, proxy, agent):
    first = oversized(space)
    agent.start_ready()
    before = agent.await_history(space, 6)
    proxy.after = lambda call, status: call.is_resize and status == 200 and agent.kill()
    space.apply(need_policy())
    wait_for(lambda: not agent.running, 60, "the shrink")
    proxy.after = lambda call, status: None
    shrunk(space)

    agent.start_ready()
    assert agent.observed_seconds(space) >= before
    space.kubectl("delete", "sizingpolicy", "daemon")
    restored = space.pod(NODE, where=lambda pod: memory(pod) == 300)
    assert (uid(restored), restarts(restored)) == (uid(first), 0)


def test_of_two_agents_one_acts_and_the_other_takes_over_its_history(space, agent, new_proxy, new_agent):
    oversized(space)
    agent.start_ready()
    second_proxy = new_proxy()
    second = new_agent(second_proxy)
    second.start_ready()
    space.apply(need_policy())
    shrunk(space)
    before = agent.await_history(space, 6)
    assert "another agent runs on this node" in second.get("/status")
    assert second_proxy.calls == []

    assert agent.stop() == 0
    assert second.observed_seconds(space) >= before
    space.kubectl("delete", "sizingpolicy", "daemon")
    space.pod(NODE, where=lambda pod: memory(pod) == 300)


def test_an_agent_pod_is_ready_while_it_stands_by(daemonfit, vacated, space):
    oversized(space)
    space.apply(need_policy(minAllowed={"memory": "400Mi"}))
    assert daemonfit.get(NODE, "/status")["problem"] == "another agent runs on this node"
    stays(lambda: daemonfit.writes(space) == [], 3, "the second agent's silence")
