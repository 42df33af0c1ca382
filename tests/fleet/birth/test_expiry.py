"""A node of 2Gi whose agent is not Ready. It last reported 100Mi held, 300Mi spare and a wish for 400Mi."""

import json

import pytest
from msgspec.structs import replace

from agent.coordinator.mirrors import Mirrors
from agent.fleet.birth.pipeline import needs_site
from agent.fleet.birth.site import Site
from agent.model.pod import Workload
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import NodeFacts
from agent.model.rule import SizeRule
from agent.model.size import Size
from tests.fleet.builders import (
    LOGS,
    NODE,
    NOW,
    app,
    daemon_set,
    entry,
    fleet,
    memory,
    pod,
    policy,
    report,
    sized,
    sizes,
)

OTHER = Workload("ns", "other")
FREE = NodeFacts(free={CPU: 512} | memory(512))
TWO = {
    "reports": report(entry(), entry(daemon_set="other")),
    "daemon_sets": {str(LOGS): daemon_set(), str(OTHER): daemon_set()},
}
FIRST = {
    "reports": report(entry(daemon_set="other", spare=memory(48)), facts=FREE),
    "policies": policy({"size_rules": {MEMORY: SizeRule(base=400 * MI)}}),
}


def born(pods, newborn=None, attended=(), **cluster):
    """The memory request, in Mi."""
    known, newborn = replace(fleet(**cluster), attended=attended), newborn or pod()
    given = sized(newborn, known, NOW, Site.listed(NODE, pods) if needs_site(newborn, known, NOW) else None)
    return (given or newborn.spec_sizes)["main"].requests.get(MEMORY, 0) / MI


@pytest.mark.parametrize(
    ("pods", "cluster", "expected"),
    [
        pytest.param([app(1000)], {}, 400, id="the room is still there"),
        pytest.param([app(1898)], {}, 150, id="applications took most of it"),
        pytest.param([app(1898), pod()], {}, 150, id="the old pod has not gone yet"),
        pytest.param([app(1648), pod(sizes(400))], {}, 400, id="an earlier birth took it"),
        pytest.param(None, {}, 100, id="the pods cannot be listed"),
        pytest.param(None, {"reports": report(entry(held=memory(250)))}, 250, id="held room needs no list"),
        pytest.param([app(1898)], {"reports": report(entry(held=memory(250)))}, 150, id="held room was taken too"),
        pytest.param(None, {"reports": report(entry(birth=sizes(40)))}, 40, id="a shrink needs no room"),
        pytest.param([app(1548)], TWO, 100, id="another daemon may be born into what is left"),
        pytest.param([app(1248), pod(sizes(400), workload=OTHER)], TWO, 400, id="one has had its part"),
        pytest.param([app(1000)], FIRST, 400, id="a first pod"),
        pytest.param([app(1700)], FIRST, 200, id="a first pod comes after the shares"),
        pytest.param(None, FIRST, 100, id="a first pod without a list"),
    ],
)
def test_only_room_that_the_nodes_pods_confirm_is_offered(pods, cluster, expected):
    assert born(pods, **cluster) == expected


def test_in_a_surge_the_old_pod_counts_at_its_real_size():
    pods = [app(1548), pod(sizes(300))]
    assert born(pods, pod(revision="r2"), daemon_sets=daemon_set(surges=True)) == 200


def test_room_that_is_unknown_does_not_squeeze_a_surge_below_its_template():
    grown = report(entry(held=sizes(400)["main"].requests, spare=sizes(400)["main"].requests))
    assert born(None, pod(revision="r2"), daemon_sets=daemon_set(surges=True), reports=grown) == 100


@pytest.mark.parametrize(("taken", "expected"), [(1000, 8), (2048, 0)])
def test_a_best_effort_pod_gets_memory_only_if_there_is_some(taken, expected):
    reported = report(entry(birth={}, template={}, held={}, spare={}), facts=FREE)
    assert born([app(taken)], pod({"main": Size()}), reports=reported) == expected


def test_a_node_with_a_ready_agent_keeps_its_room_and_costs_no_request():
    assert not needs_site(pod(), replace(fleet(), attended={"a"}), NOW)
    assert born(None, attended={"a"}) == 400


def test_a_node_is_attended_while_any_of_its_agents_is_ready():
    mirrors = Mirrors(None, "daemonfit", print, None)

    def attended_after(name, ready, **metadata):
        status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
        spec = {"nodeName": "a", "containers": [{"name": "agent"}]}
        mirrors.agents.store(
            json.dumps({"metadata": {"name": name} | metadata, "spec": spec, "status": status}).encode()
        )
        return mirrors.fleet.is_attended("a")

    assert not attended_after("old", False)
    assert attended_after("old", True)
    assert attended_after("new", True)
    assert attended_after("old", True, deletionTimestamp="2026-01-01T00:00:00Z")
    assert not attended_after("new", False)
