"""What a running pod requests when a node autoscaler may plan with it."""

import pytest
from msgspec.structs import replace

from agent.fleet.learning import lasting_requests
from agent.model.decision import Resize
from agent.model.node import POOL_LABELS
from agent.model.policy import Autoscaler, FleetStatus
from agent.model.quantity import HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.decide.choice import decide
from tests.sizing.builders import amounts, node, pod, policy, situation, size, watched
from tests.sizing.model_node import Use
from tests.sizing.world import World

KARPENTER = FleetStatus(autoscaler=Autoscaler.KARPENTER)


def as_the_sample(template, use, fleet=KARPENTER, has=None, **fields):
    """Returns the sample's memory request and limit after one decision, in Mi."""
    subject = pod(cpu="10m", memory=has or template)
    fields |= {"policy": policy(fleet=fleet), "template": {"main": size("10m", template)}, "sampled": True}
    decision = decide(situation(subject, watched(subject, "9m", use), **fields)).decision
    main = (decision.sizes if isinstance(decision, Resize) else subject.spec_sizes)["main"]
    return main.requests[MEMORY] / MI, main.limits.get(MEMORY, 0) / MI


def test_one_nodes_need_takes_the_sample_to_three_references_at_most():
    assert as_the_sample("128Mi", "1536Mi") == (384, 0)
    assert as_the_sample("128Mi", "1536Mi", has="1700Mi") == (384, 0)


def test_what_most_nodes_need_is_no_excess():
    request, _ = as_the_sample("8Mi", "300Mi", replace(KARPENTER, reference={"main": amounts(memory="300Mi")}))
    assert 300 < request < 400


def test_a_bounded_samples_limit_follows_its_node():
    request, limit = as_the_sample("128Mi/1Gi", "1000Mi")
    assert request == 384 and limit > 1024


def test_the_bound_leaves_no_more_memory_unrequested_than_the_template_could():
    request, _ = as_the_sample("32Mi/128Mi", "400Mi", has="440Mi/512Mi")
    assert 400 - (128 - 32) <= request < 400


@pytest.mark.parametrize(
    ("has", "planned", "expected"), [(100, 100, 100), (40, 40, 40), (40, 70, 70), (220, 100, 100), (220, 40, 100)]
)
def test_the_sample_does_not_rise_above_what_starting_nodes_were_bought_with(has, planned, expected):
    plan = {"main": amounts(memory=f"{planned}Mi")}
    assert as_the_sample("100Mi", "200Mi", has=f"{has}Mi", planned=plan)[0] == expected
    assert as_the_sample("100Mi", "200Mi", has=f"{has}Mi")[0] == 220


def test_a_limit_in_the_template_does_not_take_the_sample_above_what_starting_nodes_were_bought_with():
    plan = {"main": amounts(memory="100Mi")}
    assert as_the_sample("100Mi/128Mi", "200Mi", has="100Mi/300Mi", planned=plan)[0] == 100
    assert as_the_sample("100Mi/128Mi", "200Mi", has="192Mi/300Mi", planned=plan)[0] == 192
    assert as_the_sample("100Mi/128Mi", "200Mi", has="100Mi/300Mi")[0] == 220


def test_a_group_that_has_not_been_learned_takes_nothing_that_is_in_use():
    fleet = FleetStatus(autoscaler=Autoscaler.CLUSTER_AUTOSCALER)
    assert as_the_sample("128Mi", "800Mi", fleet, has="880Mi")[0] == 880
    assert as_the_sample("128Mi", "800Mi", fleet)[0] == 128


def test_a_burst_does_not_teach_the_fleet_a_size_without_the_reserve():
    world = World(node=node())
    daemon = world.add(pod(cpu="10m", memory="500Mi"), Use(9, 40 * MI), policy(reserve_percent=50))
    taught = []
    for use, seconds, every in ((40, 4 * HOUR, 600), (800, 240, 60), (40, 1200, 600), (40, 6 * HOUR, 600)):
        daemon.uses["main"].memory = use * MI
        world.run(seconds, every=every)
        taught.append(lasting_requests(daemon.record.report)["main"][MEMORY] / MI)
    assert (min(taught), max(taught), taught[-1] < 300) == (taught[0], 500, True), taught


def in_a_group(use, group="small", hours=3):
    groups = {"small": {"main": amounts(memory="200Mi")}, "large": {"main": amounts(memory="900Mi")}}
    world = World(node=node(labels={POOL_LABELS[0]: group}))
    fleet = FleetStatus(autoscaler=Autoscaler.CLUSTER_AUTOSCALER, groups=groups)
    daemon = world.add(pod(cpu="10m", memory="500Mi"), Use(9, use * MI), policy(fleet=fleet))
    world.run(hours * HOUR, every=600)
    return daemon


@pytest.mark.parametrize(
    ("use", "group", "expected"),
    [
        (20, "small", 200),
        (170, "small", 200),
        (300, "small", 330),
        (900, "small", 500),
        (20, "large", 900),
        (20, "never seen", 500),
    ],
)
def test_under_cluster_autoscaler_a_groups_pods_request_the_same_unless_they_need_more(use, group, expected):
    daemon = in_a_group(use, group)
    assert daemon.main.requests[MEMORY] / MI == expected
    assert daemon.plan.birth["main"] == daemon.main
    assert (daemon.decision.reason == Reason.AUTOSCALER_SAMPLE) == (expected != 330)


def test_a_pod_in_its_warm_up_joins_its_group_but_not_below_what_it_uses():
    assert [in_a_group(use, hours=0.5).main.requests[MEMORY] / MI for use in (20, 300)] == [200, 500]


def test_a_pod_that_no_coordinator_has_seen_goes_to_its_groups_size_at_once():
    """It was born at its template's size on a node that was bought for less."""
    subject = pod(cpu="10m", memory="500Mi")
    fleet = FleetStatus(autoscaler=Autoscaler.CLUSTER_AUTOSCALER, groups={"": {"main": amounts(memory="200Mi")}})
    young = situation(subject, watched(subject, "9m", "20Mi", seconds=10), policy=policy(fleet=fleet), sampled=True)
    assert decide(young).decision.sizes["main"].requests[MEMORY] == 200 * MI
