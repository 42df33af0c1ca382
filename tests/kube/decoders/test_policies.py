import pytest

from agent.kube.decoders.policies import parse_policy, parse_vpa
from agent.model.pod import Workload
from agent.model.policy import ContainerPolicy, EvictionRequirement, Policy, UpdateMode, Vpa
from agent.model.quantity import CPU, GI, MEMORY, MI
from tests.kube import objects
from tests.kube.objects import encoded

LOGS = Workload("logging", "logs")
IDENTITY = {"namespace": "logging", "name": "sizes", "target": LOGS, "generation": 3, "resource_version": "9"}


@pytest.fixture
def policy():
    return objects.policy()


def test_every_field(policy):
    every = ContainerPolicy(
        controlled=(MEMORY,),
        controls_limits=False,
        min_allowed={CPU: 10},
        max_allowed={CPU: 2000},
        max_limit={MEMORY: 4 * GI},
        allow_limits_below_template=True,
        oom_bump_up_ratio=1.5,
        oom_min_bump_up=10 * MI,
    )
    assert parse_policy(encoded(policy)) == Policy(
        **IDENTITY,
        mode=UpdateMode.RECREATE,
        min_replicas=1,
        max_unavailable="10%",
        eviction_requirements=(EvictionRequirement((MEMORY,), higher=True),),
        allow_displacement=True,
        allow_critical_eviction=True,
        allow_qos_change=True,
        allow_container_restart=True,
        containers={"*": every, "proxy": ContainerPolicy(controlled=())},
    )


def test_the_defaults_are_the_models(policy):
    containers = {"containerPolicies": [{"containerName": "*", "maxAllowed": {"cpu": "0"}}]}
    policy["spec"] = {"targetRef": policy["spec"]["targetRef"], "resourcePolicy": containers}
    assert parse_policy(encoded(policy)) == Policy(**IDENTITY, containers={"*": ContainerPolicy()})


def test_fields_without_effect_are_listed(policy):
    policy["spec"]["recommenders"] = [{"name": "custom"}]
    policy["spec"]["updatePolicy"]["evictAfterOOMSeconds"] = 0
    containers = policy["spec"]["resourcePolicy"]["containerPolicies"]
    containers[1] |= {"memoryAggregationIntervalCount": 8, "startupBoost": {}, "maxAllowed": {"hugepages-2Mi": "1Gi"}}
    containers.append({"containerName": "proxy"})
    parsed = parse_policy(encoded(policy))
    assert (parsed.error, parsed.for_container("proxy").controlled) == (None, ())
    assert parsed.ignored_fields == (
        "spec.recommenders",
        "spec.updatePolicy.evictAfterOOMSeconds",
        "spec.resourcePolicy.containerPolicies[1].memoryAggregationIntervalCount",
        "spec.resourcePolicy.containerPolicies[1].startupBoost",
        "spec.resourcePolicy.containerPolicies[1].maxAllowed.hugepages-2Mi",
        "spec.resourcePolicy.containerPolicies[2]",
    )


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"minAllowed": {"cpu": "some"}}, "minAllowed.cpu"),
        ({"minAllowed": {"cpu": "3"}}, "minAllowed.cpu: 3 is above maxAllowed 2"),
        ({"minAllowed": {"memory": "5Gi"}}, "minAllowed.memory: 5Gi is above maxLimit 4Gi"),
        ({"oomBumpUpRatio": "0.5"}, "oomBumpUpRatio"),
        ({"oomMinBumpUp": "-1"}, "oomMinBumpUp"),
        ({"mode": "On"}, "mode"),
    ],
)
def test_an_unusable_container_policy_keeps_its_target_and_mode(policy, change, field):
    policy["spec"]["resourcePolicy"]["containerPolicies"][0] |= change
    parsed = parse_policy(encoded(policy))
    assert (parsed.target, parsed.mode) == (LOGS, UpdateMode.RECREATE)
    assert parsed.error.startswith(f"spec.resourcePolicy.containerPolicies[0].{field}")


@pytest.mark.parametrize(
    ("field", "value"),
    [("updateMode", "Always"), ("updateMode", False), ("maxUnavailable", "101%"), ("maxUnavailable", -1)],
)
def test_an_unusable_update_policy(policy, field, value):
    policy["spec"]["updatePolicy"][field] = value
    parsed = parse_policy(encoded(policy))
    assert parsed.target == LOGS
    assert parsed.error.startswith(f"spec.updatePolicy.{field}: ")


@pytest.mark.parametrize("target", [None, {"kind": "Deployment", "name": "web"}, {"kind": "DaemonSet"}])
def test_a_target_that_is_no_daemon_set(policy, target):
    policy["spec"]["targetRef"] = target
    parsed = parse_policy(encoded(policy))
    assert parsed.target is parse_vpa(encoded(policy)).target is None
    assert parsed.error.startswith("spec.targetRef: ")


@pytest.mark.parametrize(
    ("update", "active"), [(None, True), ({"updateMode": "Off"}, False), ({"updateMode": "FromTheFuture"}, True)]
)
def test_a_vpa_is_active_unless_it_is_off(policy, update, active):
    policy["spec"]["updatePolicy"] = update
    assert parse_vpa(encoded(policy)) == Vpa("logging", "sizes", LOGS, active)
