import tracemalloc

from hypothesis import given

from agent.daemon.policies import PackedPolicy, PolicyMirror
from agent.kube.decoders.policies import parse_policy
from agent.model.pod import Workload
from agent.model.policy import Policy
from tests.kube import objects
from tests.model.fuzzing import EDITS, STRIDES, VALUES, damaged, outcome, seeded


def policy_for(name, generation=1):
    policy = objects.policy()
    policy["metadata"] |= {"namespace": "logging", "name": name, "generation": generation}
    policy["spec"]["targetRef"]["name"] = name
    return objects.encoded(policy)


@seeded(30)
@given(VALUES, STRIDES, EDITS)
def test_any_policy_unpacks_as_it_was(value, stride, edits):
    for raw in (policy_for("logs"), *damaged(objects.policy(), value, stride, edits)):
        if isinstance(policy := outcome(parse_policy, raw), Policy):
            assert PackedPolicy.of(policy).unpacked() == policy


def test_the_policies_of_other_nodes_daemons_take_little_memory_and_wake_nobody():
    woken = []
    mirror = PolicyMirror(None, lambda: woken.append(True))
    own = {Workload("logging", "logs")}
    assert not mirror.of(own)
    tracemalloc.start()
    for number in range(900):
        mirror.store(policy_for(f"other-{number}"))
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 2**20 and not woken
    for generation in (1, 2):
        mirror.store(policy_for("logs", generation))
        assert (list(mirror.of(own)), len(woken)) == ([parse_policy(policy_for("logs", generation))], generation)


def test_a_number_that_cannot_be_packed_spoils_only_its_policy():
    policy, mirror = objects.policy(), PolicyMirror(None, lambda: None)
    policy["spec"]["updatePolicy"]["minReplicas"] = 10**30
    assert "out of range" in mirror.store(objects.encoded(policy)).unpacked().error
