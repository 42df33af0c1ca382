import pytest
from msgspec.structs import replace

from agent.model.policy import FleetStatus
from agent.model.quantity import HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.model.rule import Experience, GroupFactor, NodeShape, SizeRule
from agent.model.sample import Sample
from agent.model.settings import Settings
from agent.replay.methods.daemonfit import IdealPod
from agent.sizing.decide.choice import decide
from agent.sizing.rules.prior import rule_floor
from agent.sizing.usage.demand import Estimate
from tests.sizing.builders import NOW, anonymous, node, pod, policy, situation, watched

RULE = SizeRule(base=100, per_pod=2)
STEP_SECONDS = 60


def shape(pods, group=""):
    return NodeShape(cores=4, gibibytes=8, max_pods=110, pods=pods, group=group)


def estimate(target):
    return Estimate(target, target, target, "recent-peak", target, target)


@pytest.mark.parametrize(
    ("own", "warm", "pods", "expected"),
    [
        pytest.param(None, False, 10, 120, id="no history"),
        pytest.param(50, False, 10, 120, id="too little history"),
        pytest.param(50, True, 10, 0, id="history takes over"),
        pytest.param(50, True, 11, 0, id="one more pod"),
        pytest.param(50, True, 5, 0, id="pods leave"),
        pytest.param(50, True, 60, 150, id="a light node grows from its own level"),
        pytest.param(400, True, 60, 500, id="so does a heavy one"),
        pytest.param(200, True, 60, 220, id="pods that use already reflects count once"),
    ],
)
def test_floor_after_ten_pods_were_seen(own, warm, pods, expected):
    assert rule_floor(RULE, shape(pods), 10, own and estimate(own), warm) == expected


def test_growth_follows_the_group():
    rule = replace(RULE, groups=(GroupFactor("gpu", 3),))
    assert [rule_floor(rule, shape(20, group), 10, estimate(50), True) for group in ("gpu", "")] == [110, 70]


def test_beyond_its_reach_a_rule_sets_the_floor_of_the_largest_node_within_it():
    rule = SizeRule(per_core=100, experience=Experience(nodes=3, least=(0.5, 1, 110, 5), most=(1, 2, 110, 5)))
    assert rule_floor(rule, shape(10), 0, None, False) == 200


def run(under, pods_by_minute):
    """A daemon of 60Mi + 2Mi per pod, a minute behind its pods. Yields use, the request in force and the decision."""
    subject, load = IdealPod(pod(cpu="10m", memory="200Mi"), under, node(), NOW), pods_by_minute[0]
    for minute, pods in enumerate(pods_by_minute):
        now, used, size = NOW + minute * STEP_SECONDS, (60 + 2 * load) * MI, subject.sizes["main"]
        subject.record.note_load(pods, STEP_SECONDS, Settings())
        subject.observe("main", Sample(time=now, seconds=STEP_SECONDS, cpu_millicores=9, memory=anonymous(used)))
        decision, load = subject.step(now, pods, empty=pods <= 10).decision, pods
        yield used, size.requests[MEMORY], decision


PER_POD = SizeRule(base=66 * MI, per_pod=2.2 * MI)
STATED = policy(size_rules={MEMORY: PER_POD})
LEARNED = policy(fleet=FleetStatus(rules={"main": {MEMORY: PER_POD}}))


@pytest.mark.parametrize("under", [STATED, LEARNED], ids=["stated", "learned"])
@pytest.mark.parametrize("empty_minutes", [5, 120])
def test_an_empty_node_fills_with_pods(under, empty_minutes):
    load = [10] * empty_minutes + [40, 70] + [100] * 90
    steps = list(run(under, load))
    assert {request for _, request, _ in steps[:empty_minutes]} == {200 * MI}
    assert all(used <= request for used, request, _ in steps)
    assert max(request for _, request, _ in steps) == pytest.approx(286 * MI, rel=0.05)
    assert any(used > request for used, request, _ in run(policy(), [10] * 120 + load))


def test_an_empty_node_says_why_it_does_not_shrink():
    *_, (_, _, decision) = run(LEARNED, [10] * 70)
    assert decision.reason == Reason.NODE_EMPTY


def test_a_node_that_needs_less_than_the_rule_shrinks_once_it_is_known():
    subject = pod(cpu="10m", memory="286Mi")
    reasons = []
    for seconds in (HOUR / 2, 2 * HOUR):
        record = watched(subject, cpu="9m", memory="100Mi", seconds=seconds)
        record.pods_seen = 100
        reasons.append(decide(situation(subject, record, policy=LEARNED, running_pods=100)).decision.reason)
    assert reasons == [Reason.SIZE_RULE, Reason.SHRINK]
