"""A DaemonSet's first pod on a node. The template has 100Mi and a limit of 500Mi; the node has two cores and 2Gi."""

import pytest

from agent.fleet.birth.pipeline import birth_of, needs_site
from agent.fleet.birth.site import Site
from agent.fleet.birth.sources import Source
from agent.model.control import Orders, Pause
from agent.model.daemon_set import Placement
from agent.model.pod import SYSTEM_CRITICAL_PRIORITY, QoS, Workload
from agent.model.policy import Autoscaler, FleetStatus, ShrinkStop, Starts, UpdateMode
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import NodeFacts
from agent.model.rule import SizeRule
from agent.model.selector import Requirement
from agent.model.size import Size
from tests.fleet.builders import (
    LOGS,
    NOW,
    daemon_set,
    entry,
    fleet,
    memory,
    node,
    pod,
    policy,
    report,
    sized,
    sizes,
    stuck,
)

NEW = node(created_at=NOW - 5)
OTHER = Workload("ns", "other")
BEST_EFFORT = pod({"main": Size()})
GPUS_ONLY = (Requirement("gpu", "Exists"),)


def ruled(per_core, container=None, status=None, **fields):
    rules = {"main": {MEMORY: SizeRule(per_core=per_core * MI)}}
    return policy(container, fleet=FleetStatus(rules=rules, **status or {}), **fields)


def application(mib):
    return pod(sizes(mib, mib), uid="app", workload=None)


def born(policies, newborn=None, on=NEW, pods=(), **cluster):
    known = fleet(**{"policies": policies, "reports": None, "nodes": on} | cluster)
    newborn = newborn or pod()
    return sized(newborn, known, NOW, Site.listed(on, pods) if needs_site(newborn, known, NOW) else None)


def without_entry(free, **more):
    return report(entry(daemon_set="other"), facts=NodeFacts(free=free), **more)


STOP = {"shrink_stop": ShrinkStop(message="", stopped_at=NOW)}
CASES = {
    "the limit keeps its proportion": (born(ruled(150)), sizes(300, 1500)),
    "it keeps the reserve": (born(ruled(10, {"reserve_percent": 50})), sizes(60, 500)),
    "within maxLimit": (born(ruled(150, {"max_limit": memory(800)})), sizes(300, 800)),
    "a shrink keeps the template's limit": (born(ruled(20)), sizes(40)),
    "a stated rule first": (born(ruled(150, {"size_rules": {MEMORY: SizeRule(base=60 * MI)}})), sizes(60)),
    "no rule": (born(policy({"min_allowed": memory(200)})), None),
    "no shrink under a stop": (born(ruled(20, status=STOP)), None),
    "growth under a stop": (born(ruled(100, status=STOP)), sizes(200, 1000)),
    "other pods' room": (born(ruled(150), pods=[application(1848)]), sizes(200)),
    "its limit too": (born(ruled(150), pods=[application(1248)]), sizes(300, 800)),
    "unless it may displace": (born(ruled(150, allow_displacement=True), pods=[application(1248)]), sizes(300, 1500)),
    "pods that cannot be listed": (born(ruled(150), pods=None), None),
    "a critical pod's margin": (
        born(ruled(150), pod(priority=SYSTEM_CRITICAL_PRIORITY), pods=[application(1848)]),
        sizes(159),
    ),
    "the daemons' share": (born(ruled(150), share=0.25, pods=[pod(sizes(312), workload=OTHER)]), sizes(200, 1500)),
    "a report's room": (born(ruled(150), reports=without_entry(memory(256))), sizes(256)),
    "an old node without an agent": (born(ruled(20), on=node()), None),
    "a node that the agent leaves out": (
        born(
            ruled(20),
            agents=OTHER,
            daemon_sets={str(OTHER): daemon_set(placement=Placement(node_selector={"gpu": "yes"}))},
        ),
        None,
    ),
    "an enlarged pod is still stuck": (born(ruled(150), unscheduled=stuck()), None),
    "agents that only pretend": (born(ruled(20), reports=report(name="b", dry_run=True)), None),
    "a kubelet yet to report": (born(ruled(150), on=node(created_at=NOW, allocatable={})), None),
    "outside the canary": (born(ruled(150, node_selector=GPUS_ONLY)), None),
    "paused": (born(ruled(150), control=Orders((Pause(),))), None),
}


@pytest.mark.parametrize("case", CASES)
def test_a_first_pod_follows_the_rule_within_bounds(case):
    given, expected = CASES[case]
    assert given == expected


def test_two_daemons_born_at_once_share_the_room():
    policies = [ruled(1000), ruled(500, name="other", target=OTHER)]
    daemon_sets = {str(LOGS): daemon_set(), str(OTHER): daemon_set(), "ns/plain": daemon_set(template=sizes(448))}
    requests = [
        born(policies, pod(workload=each), daemon_sets=daemon_sets)["main"].requests[MEMORY] / MI
        for each in (LOGS, OTHER)
    ]
    assert requests == [1050, 550]


def test_a_daemon_of_other_nodes_takes_no_room():
    daemon_sets = {
        str(LOGS): daemon_set(),
        "ns/gpu": daemon_set(template=sizes(2000), placement=Placement(node_selector={"gpu": "yes"})),
    }
    assert born(ruled(150), daemon_sets=daemon_sets) == sizes(300, 1500)


def test_the_report_of_an_earlier_node_of_that_name_is_ignored():
    stale = type(report())(name="a", node_uid="earlier", spec=report().spec)
    assert born(ruled(20), on=node(created_at=NOW, uid="now"), reports=stale) == sizes(40)


def test_best_effort_gets_requests_with_or_without_an_entry():
    least = {"main": Size({CPU: 1} | memory(8))}
    assert born(policy(), BEST_EFFORT) == least
    known = report(entry(birth={}, template={}, held={}, spare={}), facts=NodeFacts(free={CPU: 512} | memory(512)))
    birth = birth_of(BEST_EFFORT, fleet(reports=known), NOW)
    assert (birth.sizes, birth.source) == (least, Source.BEST_EFFORT)


KARPENTER = {"autoscaler": Autoscaler.KARPENTER}


def bought(subject, seen, newborn=None):
    """`seen` gives the sample by minutes ago."""
    known, newborn = fleet(policies=subject, reports=None, nodes=NEW), newborn or pod()
    for ago in sorted(seen, reverse=True):
        known.adopt(known.samples.noting(LOGS, {"": [{"main": seen[ago]}]}, NOW - 60 * ago))
    return sized(newborn, known, NOW, Site.listed(NEW, [])) or newborn.spec_sizes


def steady(mib):
    return dict.fromkeys(range(30), sizes(mib)["main"].requests)


def test_on_a_bought_node_requests_are_the_reference_and_limits_follow_the_node():
    assert bought(ruled(150, status=KARPENTER), steady(100)) == sizes(100, 1500)
    assert bought(ruled(20, status=KARPENTER), steady(100)) == sizes(100)


@pytest.mark.parametrize(("minutes_ago", "expected"), [(1, 30), (15, 30), (20, 100)])
def test_the_lowest_sample_around_the_purchase_beats_min_allowed(minutes_ago, expected):
    """Karpenter plans every node with the newest pod's requests."""
    subject = policy({"min_allowed": memory(80)}, fleet=FleetStatus(**KARPENTER))
    assert bought(subject, steady(100) | {minutes_ago: steady(30)[0]}) == sizes(expected)


def test_a_learned_reference_above_the_template_needs_an_unbroken_record():
    subject = policy(fleet=FleetStatus(reference={"main": memory(300)}, **KARPENTER), learned_reference=True)
    assert bought(subject, steady(300)) == sizes(300)
    assert bought(subject, {0: steady(300)[0]}) == sizes(100)


def test_best_effort_on_a_bought_node_gets_one_millicore():
    given = bought(ruled(150, status=KARPENTER), {}, BEST_EFFORT)
    assert (given, BEST_EFFORT.qos(given)) == ({"main": Size({CPU: 1})}, QoS.BURSTABLE)


@pytest.mark.parametrize("mode", [UpdateMode.INITIAL, UpdateMode.RECREATE])
def test_a_pod_that_will_never_grow_in_place_does_not_start_low(mode):
    assert bought(ruled(150, {"min_allowed": memory(120)}, KARPENTER, mode=mode), steady(12)) == sizes(120, 1500)


@pytest.mark.parametrize(("per_core", "expected"), [(300, 100), (30, 60)])
def test_a_low_sample_does_not_cut_a_guaranteed_pods_limit_below_its_need(per_core, expected):
    amounts = sizes(100)["main"].requests
    starts = {"starts": Starts("r1", {"main": memory(32)})}
    subject = ruled(per_core, {"allow_limits_below_template": True}, KARPENTER | starts)
    assert bought(subject, steady(40), pod({"main": Size(amounts, amounts)}))["main"].limits[MEMORY] == expected * MI
