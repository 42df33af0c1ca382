"""A first pod on a bought node. It was born with 110Mi, as planned, and is the sample for a template of 500Mi."""

import pytest
from msgspec.structs import replace

from agent.model.policy import Autoscaler, FleetStatus
from agent.model.quantity import MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.decide.autoscaler import NEW_NODE_SECONDS
from agent.sizing.decide.choice import decide
from tests.sizing.builders import NOW, node, pod, policy, situation, size, watched
from tests.sizing.model_node import Use
from tests.sizing.world import World

KARPENTER = policy(fleet=FleetStatus(autoscaler=Autoscaler.KARPENTER))
BORN = pod(cpu="100m", memory="110Mi/600Mi")
OF_A_POOL = {"karpenter.sh/nodepool": "default"}


def new(*taints, age=60, **fields):
    return node(created_at=NOW - age, taints=frozenset(taints), **fields)


CASES = {
    "a known start-up taint": ({"node": new("node.cilium.io/agent-not-ready")}, True),
    "Cluster Autoscaler's": ({"node": new("startup-taint.cluster-autoscaler.kubernetes.io/a")}, True),
    "any taint on an empty node": ({"node": new("a"), "empty": True}, True),
    "a taint that applications have passed": ({"node": new("a")}, False),
    "not initialized": ({"node": new(labels=OF_A_POOL)}, True),
    "initialized": ({"node": new(labels=OF_A_POOL | {"karpenter.sh/initialized": "true"})}, False),
    "pods are arriving": ({"node": new(), "quiet_seconds": 100}, True),
    "they have landed": ({"node": new(), "quiet_seconds": 300}, False),
    "an old node": ({"node": new("a", age=NEW_NODE_SECONDS), "empty": True, "quiet_seconds": 0}, False),
    "no autoscaler": ({"node": new("a"), "empty": True, "quiet_seconds": 0, "policy": policy()}, False),
}


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(("fields", "waits"), CASES.values(), ids=CASES)
def test_the_birth_request_is_kept_while_pods_are_to_come(fields, waits, sampled):
    fields = {"policy": KARPENTER, "template": {"main": size("100m", "500Mi/600Mi")}, "sampled": sampled} | fields
    reason = decide(situation(BORN, watched(BORN, "90m", "200Mi", seconds=60), **fields)).decision.reason
    assert reason in ((Reason.SCHEDULING_BUSY, Reason.AUTOSCALER_SAMPLE) if waits else (Reason.GROW, Reason.REFERENCE))


def closed(used):
    world = World(node=new("starting", age=0))
    return world, world.add(BORN, Use(memory=used * MI), KARPENTER)


def test_a_node_that_never_opens_holds_the_request_for_a_bounded_time():
    world, daemon = closed(300)
    world.run(NEW_NODE_SECONDS - 10)
    assert (daemon.acts, daemon.decision.reason) == ([], Reason.SCHEDULING_BUSY)
    world.run(10)
    assert daemon.main.requests[MEMORY] > 300 * MI


def test_the_planned_pods_fit_when_the_node_opens_late():
    world, daemon = closed(300)
    world.run(120)
    world.node, world.quiet = replace(world.node, taints=frozenset()), False
    world.run(60)
    world.fill({MEMORY: 0})
    assert world.applications[0].requests()[MEMORY] == world.node.allocatable[MEMORY] - 110 * MI
    assert daemon.acts == []


def test_a_limit_follows_usage_meanwhile():
    world, daemon = closed(570)
    world.run(60)
    assert (daemon.main.requests[MEMORY], daemon.kills) == (110 * MI, 0)
    assert daemon.main.limits[MEMORY] > 800 * MI


def test_a_climb_is_rescued_meanwhile():
    world, daemon = closed(100)
    world.run(20)
    world.climb(daemon, 1000 * MI, 100 * MI)
    world.run(60)
    assert (daemon.main.requests[MEMORY], daemon.kills) == (110 * MI, 0)
    assert Reason.RESCUE in [act.reason for _, act in daemon.acts]


@pytest.mark.parametrize(("used", "waits"), [(109, True), (150, False)], ids=["headroom", "a shortage"])
def test_on_an_older_node_only_headroom_waits_for_arriving_pods(used, waits):
    """A consolidation's first pods make the daemon busier, and its growth must not shut out the last."""
    world = World(node=node(), quiet=False)
    daemon = world.add(BORN, Use(memory=used * MI), KARPENTER)
    world.run(120)
    assert (daemon.main.requests[MEMORY] == 110 * MI) == waits
    world.quiet = True
    world.run(10)
    assert daemon.main.requests[MEMORY] > max(used, 110) * MI


def test_a_rollout_meanwhile_takes_no_more_room():
    world, daemon = closed(300)
    world.run(60)
    world.recreate(daemon, revision="2")
    assert daemon.main.requests[MEMORY] == 110 * MI
