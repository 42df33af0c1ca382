import json

import pytest
import yaml

from agent.kube.decoders.policies import parse_policy
from agent.model.daemon_set import AGENT_LABELS
from tests.cli.fake_cluster import DAEMON_SETS, HEALTHY, NODES, POLICIES, REPORTS, daemon_set, node, report, sizer

VPAS = "/apis/autoscaling.k8s.io/v1/verticalpodautoscalers"
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
REVIEWS = "/apis/authorization.k8s.io/v1"
LIMITED = {"requests": {"memory": "64Mi"}, "limits": {"memory": "128Mi"}}
OWN_LIMIT = {"env": [{"name": "GOMEMLIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]}
RESTARTS = {"resizePolicy": [{"resourceName": r, "restartPolicy": "RestartContainer"} for r in ("cpu", "memory")]}
DEFAULTS = {
    "metadata": {"namespace": "logging"},
    "spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]},
}


@pytest.fixture(autouse=True)
def a_healthy_cluster(fake):
    fake.answers |= HEALTHY | {NODES: [node("a")], DAEMON_SETS: [daemon_set()]}


def examine(fake):
    code, out, _ = fake.run("doctor", "-o", "json")
    found = json.loads(out)
    troubles = {each["check"]: each for each in found["cluster"] if each["level"] in ("warning", "problem")}
    return code, troubles, found["daemonSets"][0]


def budget(name="guard", **spec):
    return {"metadata": {"namespace": "logging", "name": name}, "spec": {"selector": {}, **spec}}


@pytest.mark.parametrize(
    ("answers", "code", "in_place", "checks"),
    [
        ({}, 0, "yes", []),
        ({DAEMON_SETS: [daemon_set(resources={})]}, 0, "no", ["BestEffort"]),
        ({DAEMON_SETS: [daemon_set(resources={})], "/api/v1/limitranges": [DEFAULTS]}, 0, "yes", []),
        ({DAEMON_SETS: [daemon_set(resources={"limits": {"cpu": 1, "memory": "1Gi"}})]}, 0, "partly", ["QoSClass"]),
        ({DAEMON_SETS: [daemon_set(container=RESTARTS)]}, 0, "no", ["RestartRequired"]),
        ({DAEMON_SETS: [daemon_set(resources=LIMITED, container=OWN_LIMIT)]}, 0, "yes", ["RuntimeLimit"]),
        ({DAEMON_SETS: [daemon_set(os={"name": "windows"})]}, 0, "no", ["Windows"]),
        ({NODES: [node("a", version="v1.32.0")]}, 0, "no", ["KubernetesVersion"]),
        ({NODES: [node("a", version="v1.32.0"), node("b")]}, 0, "partly", ["KubernetesVersion"]),
        ({VPAS: [sizer()]}, 0, "no", ["CompetingVPA"]),
        ({VPAS: [sizer()], POLICIES: [sizer()]}, 1, "no", ["CompetingVPA"]),
        ({VPAS: [sizer(updatePolicy={"updateMode": "Off"})]}, 0, "yes", []),
        ({POLICIES: [sizer(updatePolicy={"updateMode": "Maybe"})]}, 1, "no", ["InvalidPolicy"]),
        ({BUDGETS: [budget(minAvailable=2)]}, 0, "yes", []),
        ({BUDGETS: [budget(minAvailable=3)]}, 0, "yes", ["DisruptionBudget"]),
        ({BUDGETS: [budget(minAvailable=3) | {"status": {"expectedPods": 8}}]}, 0, "yes", []),
        ({BUDGETS: [budget(minAvailable="10%")]}, 0, "yes", ["DisruptionBudget"]),
        ({BUDGETS: [budget(minAvailable=1), budget("other", minAvailable=1)]}, 0, "yes", ["DisruptionBudget"]),
        ({BUDGETS: [budget(maxUnavailable=1, selector={"matchLabels": {"app": "web"}})]}, 0, "yes", []),
    ],
)
def test_verdicts(fake, answers, code, in_place, checks):
    fake.answers |= answers
    exit_code, _, verdict = examine(fake)
    assert (exit_code, verdict["inPlace"], [each["check"] for each in verdict["findings"]]) == (code, in_place, checks)
    assert all(check in fake.run("doctor")[1] for check in checks)


def test_a_pod_template_has_no_number_of_pods(fake):
    metadata = {"namespace": "logging", "name": "stand-in"}
    templates = [{"metadata": metadata, "template": daemon_set()["spec"]["template"]}]
    fake.answers |= {DAEMON_SETS: [], "/api/v1/podtemplates": templates}
    assert examine(fake)[2]["pods"] is None
    assert ["logging/podtemplate/stand-in", "-"] in [line.split()[:2] for line in fake.run("doctor")[1].splitlines()]


def test_an_old_cluster_fails(fake):
    fake.answers |= {"/version": {"gitVersion": "v1.32.9"}, "/api/v1": {"resources": []}}
    code, troubles, _ = examine(fake)
    assert (code, troubles.keys()) == (1, {"Kubernetes", "Resizing"})


def test_lists_nodes_without_a_slot_for_the_agent(fake):
    def pod(on, labels=None):
        return {"metadata": {"labels": labels}, "spec": {"nodeName": on, "containers": []}}

    fake.answers[NODES] = [node("full", pods=1), node("served", pods=1), node("roomy", pods=2)]
    fake.answers["/api/v1/pods"] = [pod("full"), pod("served", AGENT_LABELS), pod("roomy")]
    assert examine(fake)[1]["Pod slots"]["nodes"] == ["full"]


def test_says_what_the_caller_may_not_do_or_see(fake):
    fake.answers |= {NODES: 403, f"{REVIEWS}/selfsubjectaccessreviews": {"status": {}}}
    troubles = examine(fake)[1]
    assert "create customresourcedefinitions" in troubles["Permissions"]["message"]
    assert troubles["Unchecked"]["message"] == "you may not list nodes"


def test_an_autoscaler_that_the_coordinator_does_not_heed(fake):
    fake.answers |= {"/apis/karpenter.sh/v1/nodepools": [{}], POLICIES: [sizer()]}
    assert "Karpenter" in examine(fake)[1]["Autoscaler"]["message"]
    fake.answers[POLICIES] = [sizer() | {"status": {"fleet": {"autoscaler": "Karpenter"}}}]
    assert examine(fake)[1] == {}


def test_a_broken_installation(fake):
    agent = daemon_set("agent") | {"status": {"desiredNumberScheduled": 1, "numberReady": 1}}
    agent["metadata"] |= {"namespace": "daemonfit", "labels": AGENT_LABELS}
    fake.answers |= {DAEMON_SETS: [daemon_set(), agent], POLICIES: [], REPORTS: [report("a")]}
    fake.answers[f"{REVIEWS}/subjectaccessreviews"] = {"status": {}}
    for kind in ("mutating", "validating"):
        path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
        fake.answers[path] = [{"webhooks": [{"clientConfig": {}}]}]
    code, troubles, _ = examine(fake)
    assert (code, troubles.keys()) == (1, {"Permissions", "Webhooks"})
    assert "patch pods/resize" in troubles["Permissions"]["message"]
    assert "caBundle is missing" in troubles["Webhooks"]["message"]


def test_starter_policies_are_valid_and_leave_a_vpa_its_daemon(fake):
    fake.answers |= {DAEMON_SETS: [daemon_set(), daemon_set("cni", LIMITED)], VPAS: [sizer()]}
    printed = yaml.safe_load_all(fake.run("doctor", "--policies")[1])
    policies = [parse_policy(json.dumps(each).encode()) for each in printed]
    assert [(p.target.name, p.mode, p.error) for p in policies] == [("cni", "InPlace", None), ("logs", "Off", None)]


def test_a_starter_never_replaces_a_policy(fake):
    fake.answers |= {DAEMON_SETS: [daemon_set(), daemon_set("cni"), daemon_set("cni-2")], POLICIES: [sizer("cni")]}
    printed = yaml.safe_load_all(fake.run("doctor", "--policies")[1])
    names = {each["spec"]["targetRef"]["name"]: each["metadata"]["name"] for each in printed}
    assert names == {"cni": "cni-2", "cni-2": "cni-2-2"}
    fake.answers[POLICIES] = 403
    code, out, err = fake.run("doctor", "--policies")
    assert (code, out) == (2, "") and "you may not list sizingpolicies" in err


def test_starters_say_what_could_not_be_seen(fake):
    fake.answers[VPAS] = 403
    code, out, err = fake.run("doctor", "--policies")
    assert (code, yaml.safe_load(out)["kind"]) == (0, "SizingPolicy")
    assert "you may not list verticalpodautoscalers" in err


def test_a_broken_add_on_or_a_read_only_proxy_does_not_stop_it(fake):
    fake.answers |= {"/apis/apps.kruise.io/v1alpha1/daemonsets": 500, f"{REVIEWS}/selfsubjectaccessreviews": 403}
    code, troubles, verdict = examine(fake)
    assert (code, verdict["inPlace"]) == (0, "yes")
    assert "listing daemonsets.apps.kruise.io failed" in troubles["Unchecked"]["message"]
    assert "yours were not checked" in fake.run("doctor")[1]
    fake.answers[NODES] = 500
    assert fake.run("doctor")[0] == 2


def test_every_finding_has_every_field(fake):
    findings = json.loads(fake.run("doctor", "-o", "json")[1])["cluster"]
    assert {tuple(each) for each in findings} == {("check", "level", "message", "fixes", "nodes")}


@pytest.mark.parametrize(
    ("served", "answer", "level"), [(True, {}, "ok"), (True, 404, "warning"), (True, 403, "note"), (False, 404, "note")]
)
def test_says_whether_the_admission_net_is_installed(fake, served, answer, level):
    agent = daemon_set("agent")
    agent["metadata"] |= {"namespace": "daemonfit", "labels": AGENT_LABELS}
    coordinator = {"spec": {"replicas": 1}, "status": {"readyReplicas": 1}}
    fake.answers |= {DAEMON_SETS: [agent], "/apis/apps/v1/namespaces/daemonfit/deployments": [coordinator]}
    fake.answers[f"{REVIEWS}/subjectaccessreviews"] = {"status": {}}
    group = "/apis/admissionregistration.k8s.io/v1"
    fake.answers[group] = {"resources": [{"name": "mutatingadmissionpolicies"}] * served}
    fake.answers[f"{group}/mutatingadmissionpolicies/daemonfit-net"] = {}
    fake.answers[f"{group}/mutatingadmissionpolicybindings/daemonfit-net"] = answer
    findings = json.loads(fake.run("doctor", "-o", "json")[1])["cluster"]
    assert [each["level"] for each in findings if each["check"] == "Admission net"] == [level]


@pytest.mark.parametrize("spelling", ["logging/logs", "logs", "ds/logs", "logging/ds/logs", "logging/logs -n logging"])
def test_a_daemon_set_is_named_as_for_every_command(fake, spelling):
    fake.answers[DAEMON_SETS] += [daemon_set("cni")]
    fake.answers["/apis/apps/v1/namespaces/logging/daemonsets"] = fake.answers[DAEMON_SETS]
    found = json.loads(fake.run("doctor", "-o", "json", *spelling.split())[1])
    assert [each["name"] for each in found["daemonSets"]] == ["logs"]


@pytest.mark.parametrize(
    ("spelling", "why"),
    [
        ("logging/logs other/logs", "there is no DaemonSet named other/logs;"),
        ("logging/logs -n other", "logging/logs is not in namespace other"),
        ("logging/", "is not NAMESPACE/NAME"),
    ],
)
def test_a_name_that_leads_to_no_daemon_set_is_refused(fake, capsys, spelling, why):
    try:
        code, _, err = fake.run("doctor", *spelling.split())
    except SystemExit as stop:
        code, err = stop.code, capsys.readouterr().err
    assert code == 2 and why in err
