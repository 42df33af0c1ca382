"""First pods under Karpenter after a low sample. The template has 100Mi, and the node 2Gi."""

import pytest
from msgspec.structs import replace

from agent.coordinator.analysis import SampleTracker
from agent.fleet.birth.site import Site
from agent.model.node import INITIALIZED_LABEL, NodeClaim
from agent.model.pod import Workload
from agent.model.policy import Autoscaler, FleetStatus, UpdateMode
from agent.model.quantity import MEMORY, MI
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
    survey,
)

KARPENTER = policy(fleet=FleetStatus(autoscaler=Autoscaler.KARPENTER))
NEW = node(created_at=NOW, provider_id="own")
OTHER = Workload("ns", "other")


def claim(slack=0, ago=60, provider_id="own", **fields):
    return NodeClaim(created_at=NOW - ago, requests=memory(2048 - slack), provider_id=provider_id, **fields)


def born(*claims, low_at=range(30), on=NEW, workload=LOGS, policies=KARPENTER, **cluster):
    """The sample was 30Mi so many minutes ago, and otherwise 100Mi."""
    known = fleet(policies=policies, reports=None, nodes=on, claims=list(claims), **cluster)
    for ago in reversed(range(30)):
        seen = {"": [{"main": sizes(30 if ago in low_at else 100)["main"].requests}]}
        known.adopt(known.samples.noting(LOGS, seen, NOW - 60 * ago).noting(OTHER, seen, NOW - 60 * ago))
    site = Site.listed(known.nodes["a"], [])
    return (sized(pod(workload=workload), known, NOW, site) or sizes(100))["main"].requests[MEMORY] / MI


UNNAMED = replace(NEW, provider_id="")
ROOM = memory(2048)
OPEN, OPEN_CLAIM = node("b", labels={INITIALIZED_LABEL: "true"}), claim(0, provider_id="b", node="b")
CASES = {
    "no claim": (born(), 30),
    "no slack": (born(claim()), 30),
    "some slack": (born(claim(25)), 55),
    "no more than the reference": (born(claim(999)), 100),
    "a plan that the node cannot hold": (born(claim(-50)), 30),
    "a claim without requests": (born(replace(claim(), requests={})), 30),
    "a low sample long before the purchase": (born(claim(), low_at=[5]), 100),
    "one just before it": (born(claim(), low_at=[2]), 30),
    "one after it": (born(claim(ago=300), low_at=[1]), 100),
    "another node's claim": (born(claim(999, provider_id="other")), 30),
    "the claim of an earlier node with that ID": (born(claim(999, ago=3600)), 30),
    "its own among others": (born(claim(25), OPEN_CLAIM, on=[NEW, OPEN]), 55),
    "the slack of another that is starting": (born(claim(25), claim(10, provider_id="b", allocatable=ROOM)), 40),
    "or that has no machine yet": (born(claim(25), claim(10, provider_id="")), 30),
    "and the sample that it was bought with": (born(claim(), claim(ago=300, provider_id="b"), low_at=[5]), 30),
    "a claim without an ID yet": (born(claim(25, provider_id="")), 55),
    "a node without an ID takes the tightest": (born(claim(25), claim(10, provider_id="b"), on=UNNAMED), 40),
    "and the earliest": (born(claim(), claim(ago=300, provider_id="b"), on=UNNAMED, low_at=[5]), 30),
    "but none that has its node": (born(claim(25), OPEN_CLAIM, on=[UNNAMED, OPEN]), 55),
}


@pytest.mark.parametrize("case", CASES)
def test_a_birth_climbs_to_the_reference_by_what_the_plan_left_over(case):
    given, expected = CASES[case]
    assert given == expected


BOTH = {str(LOGS): daemon_set(), str(OTHER): daemon_set()}


def test_daemons_spend_the_slack_once():
    policies = [KARPENTER, replace(KARPENTER, name="other", target=OTHER)]
    assert [born(claim(41), workload=each, policies=policies, daemon_sets=BOTH) for each in (LOGS, OTHER)] == [50, 50]


def test_a_daemon_that_starts_at_its_template_has_the_first_call_on_the_slack():
    policies = [KARPENTER, replace(KARPENTER, name="other", target=OTHER, mode=UpdateMode.OFF)]
    assert born(claim(80), policies=policies, daemon_sets=BOTH) == 40


def test_without_claims_low_births_do_not_renew_the_low_sample():
    """A node registers every 30 s, and none has room to grow."""
    known = fleet(policies=KARPENTER, reports=report(entry(created_at=NOW - 9, requested=sizes(30))))
    sampling, births = SampleTracker(NOW - 3600), []
    for now in range(int(NOW), int(NOW) + 20 * 60, 30):
        survey(sampling, known, [KARPENTER], now)
        known.nodes[str(now)] = new = node(str(now), created_at=now + 1)
        size = sized(pod(node=new.name), known, now + 1, Site.listed(new, [])) or sizes(100)
        sampling.note_birth(pod(size, node=new.name, created_at=now + 1))
        known.reports[new.name] = report(entry(created_at=now + 1, requested=size), name=new.name)
        known.index(None, known.reports[new.name])
        births.append(size)
    assert (births[:32], births[-4:]) == ([sizes(30)] * 32, [sizes(100)] * 4)
