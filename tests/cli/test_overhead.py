import json

import pytest

from agent.model.daemon_set import AGENT_LABELS
from agent.model.node import INSTANCE_TYPE_LABEL
from tests.cli.fake_cluster import DAEMON_SETS, NODES, POLICIES, REPORTS, daemon_set, entry, node, report, sizer
from tests.kube.objects import pod

DRY_RUN = "POST /api/v1/namespaces/logging/pods"
SHAPE = ("--cpu=8", "--memory=32Gi")
RULE = {"containerPolicies": [{"containerName": "*", "sizeRule": {"memory": {"base": "90Mi", "perPod": "2Mi"}}}]}


def row(fake, *args):
    fake.answers = {DAEMON_SETS: [daemon_set()], DRY_RUN: lambda body: body} | fake.answers
    found = json.loads(fake.run("overhead", *args, "-o", "json")[1])
    (only,) = found["daemons"]
    sizes = [only[stage]["memory"] for stage in ("template", "birth", "settled")]
    return [*sizes, only["birthBasis"], only["settledBasis"]]


def test_a_sidecar_from_another_webhook_counts(fake):
    def inject(body):
        body["spec"]["containers"].append({"name": "mesh", "resources": {"requests": {"memory": "100Mi"}}})
        return body

    fake.answers[DRY_RUN] = inject
    assert row(fake, *SHAPE) == ["300Mi", "400Mi", "400Mi", "DryRun", "Birth"]


def test_a_refused_dry_run_is_named(fake):
    fake.answers[DRY_RUN] = 403
    assert row(fake, *SHAPE) == ["300Mi", "300Mi", "300Mi", "Template", "Birth"]
    assert "No dry run for logging/logs: refused" in fake.run("overhead", *SHAPE)[1]


def test_a_rule_sizes_a_shape_but_not_beyond_what_an_autoscaler_set_aside(fake):
    fake.answers[POLICIES] = [sizer(resourcePolicy=RULE)]
    assert row(fake, *SHAPE, "--pods=50") == ["300Mi", "196Mi", "285Mi", "DryRunAndRule", "Rule"]
    fake.answers[POLICIES][0]["status"] = {"fleet": {"autoscaler": "Karpenter"}}
    assert row(fake, *SHAPE, "--pods=110") == ["300Mi", "300Mi", "310Mi", "DryRun", "Rule"]


def test_first_pods_share_a_shapes_room_as_they_do_at_the_webhook(fake):
    target = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "other"}
    rule = {"containerPolicies": [{"containerName": "*", "sizeRule": {"memory": {"base": "900Mi"}}}]}
    fake.answers[POLICIES] = [sizer(resourcePolicy=rule), sizer("other", targetRef=target, resourcePolicy=rule)]
    fake.answers |= {DAEMON_SETS: [daemon_set(), daemon_set("other")], DRY_RUN: lambda body: body}
    found = json.loads(fake.run("overhead", "--cpu=2", "--memory=1000Mi", "-o", "json")[1])
    assert [each["birth"]["memory"] for each in found["daemons"]] == ["500Mi", "500Mi"]


def test_a_quota_bounds_a_forecast_as_it_does_a_birth(fake):
    quota = {"metadata": {"namespace": "logging"}, "spec": {"hard": {"requests.memory": "305Mi"}}}
    fake.answers |= {POLICIES: [sizer(resourcePolicy=RULE)], "/api/v1/resourcequotas": [quota]}
    assert row(fake, *SHAPE, "--pods=110")[2] == "305Mi"


@pytest.mark.parametrize(("pool", "birth"), [("general", "197Mi"), ("gpu", "300Mi")])
def test_no_rule_applies_on_a_node_that_gets_no_agent(fake, pool, birth):
    agent = daemon_set("agent", nodeSelector={"pool": "general"})
    agent["metadata"]["labels"] = AGENT_LABELS
    fake.answers |= {POLICIES: [sizer(resourcePolicy=RULE)], DAEMON_SETS: [agent, daemon_set()], DRY_RUN: lambda b: b}
    found = json.loads(fake.run("overhead", *SHAPE, f"--label=pool={pool}", "-o", "json")[1])
    assert found["daemons"][-1]["birth"]["memory"] == birth


def test_an_instance_type_settles_like_its_nodes(fake):
    leaving = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
    fake.answers[NODES] = [node(name, labels={INSTANCE_TYPE_LABEL: "m5"}, taints=leaving) for name in "abc"]
    sizes = {"a": "40Mi", "b": "60Mi", "c": "900Mi", "other": "1Mi"}
    fake.answers[REPORTS] = [report(name, entry("logs-x", "RightSized", size)) for name, size in sizes.items()]
    assert row(fake, "--instance-type=m5") == ["300Mi", "300Mi", "60Mi", "DryRun", "Peers"]
    assert "(known: m5); add --cpu and --memory" in fake.run("overhead", "--instance-type=m6")[2]


@pytest.mark.parametrize(
    ("ready", "key"),
    [(False, "example.com/booting"), (True, "karpenter.sh/unregistered"), (True, "node.cilium.io/agent-not-ready")],
)
def test_a_node_that_is_starting_keeps_no_daemon_off_its_type(fake, ready, key):
    labels = {INSTANCE_TYPE_LABEL: "m5"}
    starting = node("new", ready, labels, [{"key": key, "effect": "NoSchedule"}])
    starting["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    fake.answers[NODES] = [node("old", labels=labels), starting]
    assert row(fake, "--instance-type=m5")[0] == "300Mi"


@pytest.mark.parametrize(("state", "note"), [({"control": "Paused"}, "is paused"), ({"dryRun": True}, "--dry-run")])
def test_no_rule_applies_while_the_webhook_would_apply_none(fake, state, note):
    fake.answers |= {POLICIES: [sizer(resourcePolicy=RULE)], REPORTS: [report("a") | {"spec": state}]}
    assert row(fake, *SHAPE) == ["300Mi", "300Mi", "300Mi", "DryRun", "Birth"]
    assert note in fake.run("overhead", *SHAPE)[1]


def test_a_paused_daemon_set_is_born_at_its_templates_size_as_at_the_webhook(fake):
    fake.answers[POLICIES] = [sizer(resourcePolicy=RULE)]
    fake.answers["/api/v1/namespaces/daemonfit/configmaps"] = [
        {"data": {"pause_logging_logs": json.dumps({"format": 1})}}
    ]
    assert row(fake, *SHAPE)[1] == "300Mi"
    assert "Births follow the pauses and pins" in fake.run("overhead", *SHAPE)[1]


@pytest.mark.parametrize(("percentage", "birth"), [(49, "300Mi"), (50, "196Mi")])
def test_a_new_node_is_in_a_canary_if_most_are(fake, percentage, birth):
    fake.answers[POLICIES] = [sizer(resourcePolicy=RULE, nodePercentage=percentage)]
    assert row(fake, *SHAPE)[1] == birth
    assert "nodePercentage" in fake.run("overhead", *SHAPE)[1]


def test_a_live_daemon_without_a_template_is_named(fake):
    fake.answers |= {f"{NODES}/a": node("a"), DAEMON_SETS: [], "/api/v1/pods": [pod()]}
    [note] = json.loads(fake.run("overhead", "a", "-o", "json")[1])["notes"]
    assert note.startswith("Not counted") and "logging/logs-x" in note


def test_a_repeatable_flag_replaces_its_environment_variable(fake, monkeypatch):
    monkeypatch.setenv("DAEMONFIT_LABEL", "pool=gpu")
    fake.answers[DAEMON_SETS] = [daemon_set(nodeSelector={"pool": "gpu"})]
    assert row(fake, *SHAPE) == row(fake, *SHAPE, "--label=pool=gpu", "--label=a=b")
    assert "its nodeSelector wants pool=gpu" in fake.run("overhead", *SHAPE, "--label=a=b")[1]


@pytest.mark.parametrize("args", [(), ("a", "--cpu=1"), ("--cpu=1",), (*SHAPE, "--pods=500")])
def test_an_unclear_question_is_refused(fake, args):
    code, out, err = fake.run("overhead", *args)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert "unexpected" not in err
