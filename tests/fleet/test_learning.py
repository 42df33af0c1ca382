"""What nodes of 2 to 8Gi teach, and what a first pod on another node then gets."""

import pytest
from msgspec.structs import replace

from agent.fleet.birth.site import Site
from agent.fleet.learning import learn_model, readings_of
from agent.fleet.policy_status import Findings, PolicyStatus, next_status
from agent.model.node import POOL_LABELS, Host
from agent.model.policy import Autoscaler, FleetStatus
from agent.model.quantity import CPU, GI, HOUR, MEMORY, MI
from agent.model.report import NodeFacts, NodeReserve
from agent.model.rule import SizeRule
from agent.model.size import Size
from tests.fleet.builders import LOGS, NOW, daemon_set, entry, fleet, memory, node, pod, policy, report, sized, sizes
from tests.sizing import builders
from tests.sizing.model_node import Use
from tests.sizing.world import World


def node_of(gibibytes, name=None):
    return node(name or f"n{gibibytes}", allocatable={CPU: 2000, MEMORY: gibibytes * GI}, created_at=NOW - 5)


def taught(needs, usual=(28, 28, 28), known=None):
    nodes = [node_of(each) for each in (2, 4, 8)]
    reports = [
        report(entry(need={"main": memory(need)}, usual={"main": memory(level)}), name=each.name)
        for each, need, level in zip(nodes, needs, usual, strict=True)
    ]
    cluster, under = fleet(reports=reports, nodes=nodes), known or policy()
    model = learn_model(under, readings_of(under, cluster.members(cluster.entries_of(LOGS))), ["main"])
    return policy(fleet=FleetStatus(rules=model.rules, reference=model.reference))


def born(under, template, gibibytes=64, reports=None):
    new = node_of(gibibytes, "a")
    birth = sized(pod(template), fleet(policies=under, reports=reports, nodes=new), NOW, Site.listed(new, []))
    return (birth or template)["main"].requests


def test_a_surge_that_happens_to_line_up_teaches_nothing():
    assert born(taught((35, 70, 140), usual=(28, 60, 28)), sizes(31))[MEMORY] == 31 * MI


@pytest.mark.parametrize("needs", [(35, 35, 260), (800, 800, 800)], ids=["on one node", "on all"])
def test_a_rule_and_a_reference_stand_through_a_surge(needs):
    quiet = taught((35, 35, 35))
    assert quiet.fleet.rules and taught(needs, known=quiet) == quiet


def published(recommended, known, template=None, groups="xxx"):
    """Each node needs 89m of CPU, and its pod gets more."""
    stated = {"main": Size({CPU: 450})}
    nodes = [node(str(number), labels={POOL_LABELS[0]: group}) for number, group in enumerate(groups)]
    reports = [
        report(entry(need={"main": {CPU: 89}}, recommended={"main": Size({CPU: cpu})}, template=stated), name=each.name)
        for each, cpu in zip(nodes, recommended, strict=True)
    ]
    daemons = replace(daemon_set(), pod=template or pod(stated))
    cluster = fleet(reports=reports, nodes=nodes, policies=known, daemon_sets=daemons)
    model = learn_model(known, readings_of(known, cluster.members(cluster.entries_of(LOGS))), ["main"])
    return next_status(known, PolicyStatus(), cluster, Findings(model=model), HOUR, NOW)[1]


@pytest.mark.parametrize(("priority", "expected"), [(0, 225), (2_000_000_000, 450)])
def test_the_reference_is_what_pods_really_get(priority, expected):
    template = pod({"main": Size({CPU: 450})}, priority=priority)
    assert published([225] * 3, policy(), template).reference == {"main": {CPU: expected}}


def test_each_node_group_gets_one_size_that_covers_its_nodes_and_seldom_changes():
    def after(recommended, known, groups="xxy"):
        status = published(recommended, policy(fleet=known), groups=groups)
        return status, {group: sizes["main"][CPU] for group, sizes in status.groups.items()}

    first, sizes = after([100, 200, 300], FleetStatus(autoscaler=Autoscaler.CLUSTER_AUTOSCALER))
    assert sizes == pytest.approx({"x": 220, "y": 330}, abs=1)
    assert after([100, 215, 290], first)[1] == sizes
    assert after([100, 100], first, "xx")[1] == pytest.approx({"x": 110, "y": 330}, abs=1)
    assert after([100, 100, 1900], first, "xxx")[1]["x"] == 450
    assert after([800, 800, 1900], first, "xxx")[1]["x"] == pytest.approx(880, abs=1)
    assert after([100, 200, 300], FleetStatus(autoscaler=Autoscaler.KARPENTER))[1] == {}


def test_a_peak_that_all_nodes_reach_is_taught():
    assert born(taught((90, 90, 90)), sizes(31), 8)[MEMORY] == 90 * MI


@pytest.mark.parametrize(("template", "within", "beyond"), [(31, 280, 280), (400, 280, 400)])
def test_beyond_its_reach_a_rule_raises_no_further_and_lowers_nothing(template, within, beyond):
    under = taught((35, 70, 140), usual=(28, 60, 125))
    requests = [born(under, sizes(template), gibibytes)[MEMORY] / MI for gibibytes in (16, 64)]
    assert requests == pytest.approx([within, beyond], abs=1)


@pytest.mark.parametrize("percent", [0, 50])
@pytest.mark.parametrize("tight", [(), (CPU,)])
def test_a_first_pod_gets_the_weight_that_a_running_one_keeps(percent, tight):
    status = FleetStatus(rules={"main": {CPU: SizeRule(base=2)}}, tight=tight)
    world = World(node=builders.node(), host=Host(cpu_busy_share=0.2))
    running = world.add(builders.pod(cpu="250m"), Use(3), builders.policy(reserve_percent=percent, fleet=status))
    world.recreate(running)
    world.run(30 * HOUR, every=1800)
    newborn = born(policy({"reserve_percent": percent}, fleet=status), {"main": Size({CPU: 250})})
    assert newborn[CPU] == pytest.approx(running.main.requests[CPU], abs=2)
    assert newborn[CPU] >= 50


@pytest.mark.parametrize(("in_use", "kept", "expected"), [(False, 0, 210), (True, 0, 400), (True, 150, 250)])
def test_a_first_pod_leaves_the_nodes_reserve_enough_for_its_return(in_use, kept, expected):
    under = policy({"reserve_percent": 50}, fleet=FleetStatus(rules={"main": {MEMORY: SizeRule(base=20 * MI)}}))
    facts = NodeFacts(free=memory(900), reserve=NodeReserve(kept=memory(kept), applications_use_memory=in_use))
    others = report(entry(daemon_set="other"), facts=facts)
    assert born(under, sizes(400), reports=others)[MEMORY] == expected * MI
