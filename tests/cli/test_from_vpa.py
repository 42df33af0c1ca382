import json

import pytest
import yaml

from agent.kube.decoders.policies import parse_policy
from agent.model.pod import DAEMON_POD_KEY
from agent.model.policy import applying, governing
from tests.cli.fake_cluster import daemon_set, sizer

VPAS = "/apis/autoscaling.k8s.io/v1/namespaces/logging/verticalpodautoscalers"
DAEMON_SETS = "/apis/apps/v1/namespaces/logging/daemonsets"
POLICIES = "/apis/daemonfit.dev/v1alpha1/namespaces/logging/sizingpolicies"
COLLECTOR = {"apiVersion": "opentelemetry.io/v1beta1", "kind": "OpenTelemetryCollector", "name": "otel"}


def vpa_for(target, name="logs", mode="Auto", created=None):
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": target} if isinstance(target, str) else target
    vpa = sizer(name, targetRef=reference, updatePolicy={"updateMode": mode}) | {"kind": "VerticalPodAutoscaler"}
    vpa["metadata"]["creationTimestamp"] = created and f"{created}-01-01T00:00:00Z"
    return vpa


def made_by(owner, name):
    made = daemon_set(name) | {"kind": "DaemonSet"}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True, "uid": "1"}]
    return made


def working(out):
    """The names of the policies by DaemonSet. Each must be one that the agent follows once the VPAs are gone."""
    policies = [parse_policy(json.dumps(each).encode()) for each in yaml.safe_load_all(out)]
    for policy in policies:
        assert applying(*governing(policy.target, policies, ())) == policy
    assert len({policy.name for policy in policies}) == len(policies)
    return {policy.target.name: policy.name for policy in policies}


def test_keeps_the_spec_and_names_what_has_no_effect(fake):
    containers = [{"containerName": "*", "maxAllowed": {"memory": "1Gi"}, "memoryAggregationIntervalCount": 3}]
    vpa = sizer(updatePolicy={"updateMode": "Auto"}, resourcePolicy={"containerPolicies": containers})
    vpa["metadata"]["resourceVersion"] = "7"
    fake.answers[VPAS] = [vpa, sizer("web", targetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"})]
    code, out, err = fake.run("from-vpa")
    (policy,) = yaml.safe_load_all(out)
    assert (code, policy["spec"], policy["metadata"]) == (0, vpa["spec"], {"name": "logs", "namespace": "logging"})
    assert "containerPolicies[0].memoryAggregationIntervalCount has no effect" in err
    assert "Auto never resizes in place" in err
    assert "until this VPA is deleted" in err
    assert "logging/web: skipped: it targets a Deployment" in err
    assert yaml.safe_load(fake.run("from-vpa", "--update-mode=Off")[1])["spec"]["updatePolicy"]["updateMode"] == "Off"


def test_one_bad_vpa_does_not_stop_the_others(fake, tmp_path):
    vpas = [sizer("bad", updatePolicy={"updateMode": "Sometimes"}), sizer("odd", updatePolicy=3), sizer("good")]
    documents = [each | {"kind": "VerticalPodAutoscaler"} for each in vpas]
    (file := tmp_path / "all.yaml").write_text(yaml.safe_dump_all([None, {"kind": "List", "items": documents}]))
    code, out, err = fake.run("from-vpa", "-f", str(file))
    assert (code, yaml.safe_load(out)["metadata"]["name"]) == (1, "good")
    assert "logging/bad: not converted: spec.updatePolicy.updateMode" in err
    assert "logging/odd: not converted" in err


@pytest.mark.parametrize(
    ("content", "cause"), [(b"a: [", "not a YAML"), (b"\xff\x00", "not a YAML"), (b"", "found no")]
)
def test_bad_files_are_named(fake, tmp_path, content, cause):
    (file := tmp_path / "bad.yaml").write_bytes(content)
    code, _, err = fake.run("from-vpa", "-f", str(file))
    assert (code, err.count("\n")) == (2, 1)
    assert cause in err


def test_what_the_crd_would_refuse_is_named_and_left_out(fake):
    first = {"containerName": "main", "maxAllowed": {"memory": "1Gi", "nvidia.com/gpu": 1}, "minAllowed": None}
    containers = {"containerPolicies": [first, {"containerName": "main", "mode": "Off"}]}
    fake.answers[VPAS] = [sizer(updatePolicy={"updateMode": "Off", "newField": 1}, resourcePolicy=containers)]
    code, out, err = fake.run("from-vpa")
    kept = {"containerPolicies": [{"containerName": "main", "maxAllowed": {"memory": "1Gi"}}]}
    assert (code, yaml.safe_load(out)["spec"]) == (
        0,
        sizer(updatePolicy={"updateMode": "Off"}, resourcePolicy=kept)["spec"],
    )
    assert [line.split()[1] for line in err.splitlines()] == [
        "spec.resourcePolicy.containerPolicies[1]",
        "spec.updatePolicy.newField",
        "spec.resourcePolicy.containerPolicies[0].maxAllowed.nvidia.com/gpu",
    ]


def test_every_file_is_read_and_an_empty_section_is_none(fake, tmp_path):
    for name in "ab":
        vpa = vpa_for(name, name)
        vpa["spec"] |= {"updatePolicy": None, "resourcePolicy": None}
        (tmp_path / name).write_text(yaml.safe_dump(vpa))
    code, out, _ = fake.run("from-vpa", "-f", str(tmp_path / "a"), "-f", str(tmp_path / "b"))
    assert (code, [each["metadata"]["name"] for each in yaml.safe_load_all(out)]) == (0, ["a", "b"])


@pytest.mark.parametrize(
    ("vpas", "source"),
    [
        ([vpa_for("logs", "advice", "Off", 2020), vpa_for("logs", "live", "Auto", 2024)], "live"),
        ([vpa_for("logs", "a-newer", "Auto", 2024), vpa_for("logs", "older", "Initial", 2020)], "older"),
        ([vpa_for("logs", "advice", "Off"), vpa_for(COLLECTOR, "operators")], "operators"),
    ],
)
def test_several_vpas_of_a_daemon_set_give_one_policy_from_the_one_that_vpa_follows(fake, vpas, source):
    fake.answers |= {VPAS: vpas, DAEMON_SETS: [made_by(COLLECTOR, "logs")]}
    code, out, err = fake.run("from-vpa", "--update-mode=InPlaceOrRecreate")
    assert (code, working(out)) == (0, {"logs": source})
    assert f"skipped: logs can have one policy, which is made from {source}" in err
    assert err.count("changes nothing until") == sum(
        each["spec"]["updatePolicy"]["updateMode"] != "Off" for each in vpas
    )


def test_a_vpa_on_an_operators_resource_gives_a_policy_for_each_daemon_set_that_it_makes(fake):
    rollout = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"}
    fake.answers[VPAS] = [vpa_for(COLLECTOR, "otel"), vpa_for(rollout, "web")]
    fake.answers[DAEMON_SETS] = [made_by(COLLECTOR, "agent"), daemon_set("logs")]
    code, out, err = fake.run("from-vpa")
    assert (code, working(out)) == (0, {"agent": "otel"})
    assert "targets DaemonSet agent, which OpenTelemetryCollector otel makes" in err
    assert "logging/web: skipped: it targets a Rollout, which owns no DaemonSet" in err
    assert fake.run("from-vpa", "otel")[:2] == (0, out)
    assert fake.run("from-vpa", "web")[:2] == (1, "")
    fake.answers[DAEMON_SETS].append(made_by(COLLECTOR, "windows"))
    assert working(fake.run("from-vpa")[1]) == {"agent": "otel-agent", "windows": "otel-windows"}
    assert working(fake.run("from-vpa", "logging/agent")[1]) == {"agent": "otel-agent"}


def test_where_the_daemon_sets_are_unknown_it_says_so(fake, tmp_path):
    fake.answers |= {VPAS: [vpa_for(COLLECTOR, "otel"), vpa_for("logs")], DAEMON_SETS: 403}
    (vpas := tmp_path / "vpas.yaml").write_text(yaml.safe_dump_all(fake.answers[VPAS]))
    for arguments, remedy in ([], "ask for that permission"), (["-f", str(vpas)], "kubectl get daemonsets"):
        code, out, err = fake.run("from-vpa", *arguments)
        assert (code, working(out)) == (1, {"logs": "logs"})
        assert "cannot tell whether OpenTelemetryCollector otel makes a DaemonSet" in err and remedy in err
    (daemons := tmp_path / "daemons.yaml").write_text(yaml.safe_dump({"items": [made_by(COLLECTOR, "agent")]}))
    code, out, _ = fake.run("from-vpa", "-f", str(vpas), "-f", str(daemons))
    assert (code, working(out)) == (0, {"agent": "otel", "logs": "logs"})


def test_a_resource_that_may_own_a_daemon_set_through_another_is_not_skipped_in_silence(fake):
    fake.answers[VPAS] = [vpa_for(COLLECTOR, "otel"), vpa_for("logs")]
    fake.answers[DAEMON_SETS] = [daemon_set(), made_by(COLLECTOR | {"name": "another"}, "agent")]
    assert fake.run("from-vpa")[0] == 0
    fake.answers[DAEMON_SETS][1] = made_by(COLLECTOR | {"kind": "Internal"}, "agent")
    code, _, err = fake.run("from-vpa")
    assert code == 1 and "cannot tell whether OpenTelemetryCollector otel makes DaemonSet agent" in err


def test_no_policy_is_printed_that_would_find_no_target(fake):
    slip = {"apiVersion": "v1", "kind": "Daemonset", "name": "logs"}
    fake.answers |= {VPAS: [vpa_for("deleted", "stale"), vpa_for(slip)], DAEMON_SETS: [daemon_set()]}
    code, out, err = fake.run("from-vpa")
    assert (code, working(out)) == (1, {"logs": "logs"})
    assert "logging/stale: not converted: there is no DaemonSet logging/deleted" in err


def test_a_named_vpa_of_another_controller_of_daemon_pods_keeps_its_target(fake):
    owner = {"apiVersion": "example.com/v1", "kind": "Herd", "name": "cows"}
    metadata = {"namespace": "logging", "name": "cow", "annotations": {DAEMON_POD_KEY: "true"}}
    pod = {"metadata": metadata | {"ownerReferences": [owner | {"controller": True}]}, "spec": {"containers": []}}
    fake.answers |= {VPAS: [vpa_for(owner, "herd")], DAEMON_SETS: [], "/api/v1/namespaces/logging/pods": [pod]}
    code, out, _ = fake.run("from-vpa", "herd")
    assert (code, working(out)) == (0, {"herd.example.com/cows": "herd"})


def test_policies_that_exist_get_no_rival_and_lose_no_target(fake):
    fake.answers[VPAS] = [vpa_for("logs"), vpa_for("audit", "audit"), vpa_for("disk", "disk"), vpa_for("net", "net")]
    fake.answers[DAEMON_SETS] = [daemon_set(name) for name in ("logs", "audit", "disk", "net")]
    fake.answers[POLICIES] = [vpa_for("logs", "audit"), vpa_for("disk", "disk"), vpa_for("net", "starter", "Off")]
    code, out, err = fake.run("from-vpa")
    assert (code, working(out)) == (1, {"audit": "audit-audit", "disk": "disk", "net": "net"})
    assert "logging/logs: not converted: SizingPolicy audit already sizes logs" in err


@pytest.mark.parametrize("given", ["other/logs", "other/its-vpa", "-n other ds/logs", "-n other its-vpa"])
def test_it_takes_a_daemon_set_or_its_vpa(fake, given):
    vpas = [vpa_for("logs", "its-vpa"), vpa_for("audit", "audit"), vpa_for("bad", "bad", "Sometimes")]
    for vpa in vpas:
        vpa["metadata"]["namespace"] = "other"
    fake.answers[VPAS.replace("logging", "other")] = vpas
    code, out, err = fake.run("from-vpa", *given.split())
    assert (code, working(out)) == (0, {"logs": "its-vpa"}) and "other/bad" not in err
    assert "there is no VerticalPodAutoscaler named other/nothing" in fake.run("from-vpa", "other/nothing")[2]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(vpa_for("logs", mode="Off"), indent="\t"),
        json.dumps([vpa_for("logs", mode="Off")]),
        yaml.safe_dump(vpa_for("logs", mode="Off")).replace("'Off'", "Off"),
        yaml.safe_dump_all([vpa_for("logs"), vpa_for("logs", mode="Off")]),
    ],
    ids=["tabs", "an array", "Off without quotes", "an overlay"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_as_people_write_them(fake, tmp_path, text, encoding):
    (file := tmp_path / "vpa").write_text(text, encoding)
    code, out, err = fake.run("from-vpa", "-f", str(file))
    assert (code, yaml.safe_load(out)["spec"]) == (0, vpa_for("logs", mode="Off")["spec"])
    assert ("the last counts" in err) == ("---" in text)


@pytest.mark.parametrize(
    ("before", "after", "code", "words"),
    [
        ("", "", 0, "cpu: '0.05'"),
        ("0.05", ".nan", 2, "infinite or NaN"),
        ("name: its-vpa", "name: Its VPA", 1, "metadata.name: 'Its VPA' is not a name"),
        ("name: its-vpa", "uid: u", 1, "logging/(no name): not converted"),
        ("  name: its-vpa", "\tname: its-vpa", 2, "line 4: found character '\\t'"),
    ],
)
def test_nothing_is_printed_that_kubectl_would_refuse_and_no_bound_is_lost(fake, tmp_path, before, after, code, words):
    vpa = vpa_for("logs", "its-vpa")
    vpa["spec"]["resourcePolicy"] = {"containerPolicies": [{"containerName": "*", "minAllowed": {"cpu": 0.05}}]}
    (file := tmp_path / "vpa.yaml").write_text(yaml.safe_dump(vpa).replace(before, after))
    outcome, out, err = fake.run("from-vpa", "-f", str(file))
    assert outcome == code and words in (err if code else out)
