"""Which advice is given. tests/cluster/test_advice.py applies it."""

import json
import shlex

import pytest
import yaml
from msgspec.structs import replace

from agent.kube import paths
from agent.kube.decoders.policies import parse_policy
from agent.model.cluster_policy import OPT_OUT_ANNOTATION
from tests.cli.fake_cluster import (
    DAEMON_SETS,
    HEALTHY,
    NODES,
    POLICIES,
    REPORTS,
    daemon_set,
    entry,
    node,
    report,
    sizer,
)
from tests.cli.test_doctor import BUDGETS, LIMITED, OWN_LIMIT, RESTARTS, VPAS, budget, examine

GUARANTEED = {"limits": {"cpu": 1, "memory": "1Gi"}}


@pytest.fixture(autouse=True)
def a_healthy_cluster(fake):
    fake.answers |= HEALTHY | {NODES: [node("a")], DAEMON_SETS: [daemon_set()]}


@pytest.fixture
def generated(monkeypatch):
    monkeypatch.setattr("agent.cli.snapshot.parse_policy", lambda raw: replace(parse_policy(raw), generated_by="all"))


def with_entries(*entries, **spec):
    return sizer(resourcePolicy={"containerPolicies": entries}, **spec)


def finding(fake, check):
    return next((each for each in examine(fake)[2]["findings"] if each["check"] == check), None)


def test_the_lines_for_a_manifest_keep_the_other_entries(fake):
    for_all = {"containerName": "*", "maxAllowed": {"memory": "2Gi"}, "minAllowed": {"cpu": "1m"}}
    fake.answers |= {DAEMON_SETS: [daemon_set(resources=GUARANTEED)], POLICIES: [with_entries(for_all)]}
    [fix] = finding(fake, "QoSClass")["fixes"]
    own = {"containerName": "main", "allowLimitsBelowTemplate": True, "minAllowed": {"cpu": "1", "memory": "256Mi"}}
    assert yaml.safe_load("\n".join(fix["lines"])) == {
        "resourcePolicy": {"containerPolicies": [for_all, for_all | own]}
    }


def test_a_cpu_limit_without_a_floor_is_pointed_out(fake):
    policy = with_entries({"containerName": "*", "allowLimitsBelowTemplate": True})
    fake.answers |= {DAEMON_SETS: [daemon_set(resources=GUARANTEED)], POLICIES: [policy]}
    [fix] = finding(fake, "QoSClass")["fixes"]
    assert fix["lines"][-1].strip() == "minAllowed: {cpu: '1'}"


@pytest.mark.parametrize(
    ("daemon", "policies", "check", "fixes"),
    [
        (daemon_set(resources={}), [], "BestEffort", 2),
        (daemon_set(resources={}, priorityClassName="system-node-critical"), [], "BestEffort", 1),
        (daemon_set(resources={}), [sizer(updatePolicy={"updateMode": "Off"})], "BestEffort", 1),
        (daemon_set(resources={}), [sizer(updatePolicy={"minReplicas": 4})], "BestEffort", 1),
        (daemon_set(resources=GUARANTEED), 403, "QoSClass", 0),
        (daemon_set(resources=GUARANTEED), [with_entries({"containerName": "main", "mode": "Off"})], "QoSClass", 0),
        (
            daemon_set(resources=GUARANTEED),
            [with_entries(*({"containerName": f"c{n}"} for n in range(15)))],
            "QoSClass",
            0,
        ),
        (daemon_set(resources=LIMITED, container=OWN_LIMIT | RESTARTS), [], "RestartRequired", 1),
        (
            daemon_set(resources=LIMITED, container=OWN_LIMIT),
            [sizer(updatePolicy={"updateMode": "Initial"})],
            "RuntimeLimit",
            0,
        ),
    ],
)
def test_a_fix_that_would_not_work_is_not_offered(fake, daemon, policies, check, fixes):
    fake.answers |= {DAEMON_SETS: [daemon], POLICIES: policies}
    assert len(finding(fake, check)["fixes"]) == fixes


def test_an_operators_daemon_set_is_not_patched(fake):
    owned = daemon_set(container=RESTARTS)
    owned["metadata"]["ownerReferences"] = [
        {"apiVersion": "x.io/v1", "kind": "Logging", "name": "l", "controller": True}
    ]
    fake.answers[DAEMON_SETS] = [owned]
    fix = finding(fake, "RestartRequired")["fixes"][0]
    assert fix["command"] == "" and "logging.x.io/l" in fix["where"]


def test_a_vpas_entry_needs_no_container_name(fake):
    nameless = {"startupBoost": {"cpu": {"type": "Factor", "factor": 2}}}
    fake.answers[VPAS] = [with_entries(nameless)]
    [fix] = finding(fake, "CompetingVPA")["fixes"]
    path = "/spec/resourcePolicy/containerPolicies/0"
    assert json.loads(shlex.split(fix["command"])[-1])[:2] == [
        {"op": "test", "path": path, "value": nameless},
        {"op": "remove", "path": f"{path}/startupBoost"},
    ]


def test_an_opt_out_is_not_overridden_by_one_who_cannot_see_cluster_policies(fake):
    shy = daemon_set(resources=GUARANTEED)
    shy["metadata"]["annotations"] = {OPT_OUT_ANNOTATION: "Off"}
    fake.answers |= {DAEMON_SETS: [shy], paths.CLUSTER_POLICIES: 403}
    assert finding(fake, "QoSClass")["fixes"] == []
    assert fake.run("doctor", "--policies")[1] == ""
    assert "kind: SizingPolicy" in fake.run("doctor", "--policies", "logs")[1]


def test_a_shared_budget_gets_one_bound(fake):
    fake.answers |= {DAEMON_SETS: [daemon_set(), daemon_set("cni")], BUDGETS: [budget(maxUnavailable=1)]}
    assert finding(fake, "DisruptionBudget")["fixes"][0]["lines"] == ["minAvailable: 5"]


def test_an_injected_container_is_known_from_the_reports(fake):
    fake.answers[POLICIES] = [with_entries({"containerName": "proxy"})]
    assert "proxy matches none of main" in finding(fake, "ContainerName")["message"]
    fake.answers[REPORTS] = [report("a", entry("logs-a", "RightSized") | {"template": {"main": {}, "proxy": {}}})]
    assert finding(fake, "ContainerName") is None


def test_a_cluster_policys_container_name_need_match_only_somewhere(fake, generated):
    entries = {"containerName": "cni"}, {"containerName": "nowhere"}
    other = with_entries(*entries, name="cni", targetRef={"kind": "DaemonSet", "name": "cni"})
    fake.answers[POLICIES] = [with_entries(*entries), other]
    fake.answers[DAEMON_SETS] += [daemon_set("cni", container={"name": "cni"})]
    assert "containerName nowhere in ClusterSizingPolicy all" in examine(fake)[1]["ContainerName"]["message"]
    assert finding(fake, "ContainerName") is None


def test_a_named_starter_leaves_an_observing_cluster_policy_with_its_bounds(fake, generated):
    bounds = {"containerName": "*", "maxAllowed": {"cpu": "1"}}
    fake.answers[POLICIES] = [with_entries(bounds, updatePolicy={"updateMode": "Off", "minReplicas": 4})]
    assert fake.run("doctor", "--policies")[1] == ""
    [own] = json.loads(fake.run("doctor", "--policies", "logs", "-o", "json")[1])["items"]
    assert (own["metadata"]["name"], own["spec"]["updatePolicy"]) == (
        "logs-2",
        {"updateMode": "InPlace", "minReplicas": 4},
    )
    assert own["spec"]["resourcePolicy"]["containerPolicies"] == [bounds]


WHOLE_LIMIT = {"requests": {"cpu": "10m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}


def test_a_burstable_pod_that_requests_its_whole_memory_limit_is_told_how_to_shrink(fake):
    fake.answers |= {DAEMON_SETS: [daemon_set(resources=WHOLE_LIMIT)], POLICIES: [sizer()]}
    assert examine(fake)[2]["inPlace"] == "partly"
    [fix] = finding(fake, "TemplateLimit")["fixes"]
    [own] = yaml.safe_load("\n".join(fix["lines"]))["resourcePolicy"]["containerPolicies"]
    assert own == {"containerName": "main", "allowLimitsBelowTemplate": True, "minAllowed": {"memory": "256Mi"}}
    for entry_ in (own, {"containerName": "*", "reservePercent": 0}):
        fake.answers[POLICIES] = [with_entries(entry_)]
        assert finding(fake, "TemplateLimit") is None


def test_that_advice_never_lets_a_cpu_limit_fall(fake):
    fake.answers[DAEMON_SETS] = [daemon_set(resources=WHOLE_LIMIT | {"limits": {"cpu": 1, "memory": "1Gi"}})]
    assert finding(fake, "TemplateLimit")["fixes"] == []


def test_a_template_is_critical_by_its_priority_class(fake):
    fake.answers[DAEMON_SETS] = [daemon_set(resources=WHOLE_LIMIT, priorityClassName="system-node-critical")]
    assert [each["check"] for each in examine(fake)[2]["findings"]] == ["CriticalFloor"]
    fake.answers[DAEMON_SETS] = [daemon_set(resources=GUARANTEED, priorityClassName="system-node-critical")]
    assert "although the pod is system-critical" in finding(fake, "QoSClass")["fixes"][0]["where"]


def test_no_change_to_the_template_is_advised_that_a_policy_makes_needless(fake):
    fake.answers |= {DAEMON_SETS: [daemon_set(resources={})], POLICIES: [sizer()]}
    sized, bare = entry("logs-a", "RightSized"), entry("logs-b", "BestEffort") | {"requested": {"main": {}}}
    fake.answers[REPORTS] = [report("a", sized), report("b", bare)]
    commands = [each["command"] for each in finding(fake, "BestEffort")["fixes"]]
    assert commands[0].endswith("-n logging rollout restart daemonset/logs")
    assert not any("patch daemonset" in each for each in commands)
    assert "This replaces the pods that have none:" in fake.run("doctor")[1]
    fake.answers[REPORTS] = [report("a", sized)]
    assert finding(fake, "BestEffort") is None


def test_an_add_on_that_would_be_put_back_is_not_patched(fake):
    add_on = daemon_set(container=RESTARTS)
    add_on["metadata"]["labels"] = {"addonmanager.kubernetes.io/mode": "Reconcile"}
    fake.answers[DAEMON_SETS] = [add_on]
    assert not any("patch daemonset" in each["command"] for each in finding(fake, "RestartRequired")["fixes"])


def test_the_worst_is_printed_first(fake):
    fake.answers[DAEMON_SETS] = [daemon_set("bare", resources={}), daemon_set(container=RESTARTS)]
    fake.answers[POLICIES] = [sizer(), sizer("second")]
    said = fake.run("doctor")[1]
    assert said.index("Conflict") < said.index("RestartRequired") < said.index("BestEffort ", said.index("Conflict"))
    assert said.index("\nlogging/logs\n") < said.index("\nlogging/bare\n")
