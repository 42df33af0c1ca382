"""The chart, as Helm renders it without a cluster."""

import json
import re

import pytest
import yaml

from agent import __version__
from agent.kube.decoders.fleet import HISTORY_SELECTOR, history_name
from agent.kube.decoders.pods import parse_pod
from agent.model.quantity import CPU, MEMORY, MI
from agent.sizing.own_pods import wanted_by
from tests.daemonset.rendering import CHART, DIRECTORY, MONITORING, as_installed, by_name, helm, render, rendered
from tests.testbed.commands import run


def permissions(role):
    return {(resource, verb) for rule in role["rules"] for resource in rule["resources"] for verb in rule["verbs"]}


@pytest.fixture(scope="module")
def installed():
    return by_name((DIRECTORY / "install.yaml").read_text())


def test_lint():
    assert "0 chart(s) failed" in run(helm(), "lint", "--strict", "--kube-version=1.33.0", CHART).stdout


def test_install_yaml_is_in_step_with_the_chart(installed):
    assert installed == rendered(), "run: daemonset/render.sh > daemonset/install.yaml"


def test_the_chart_and_the_example_have_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    example = yaml.safe_load((DIRECTORY / "examples/argocd-application.yaml").read_text())["spec"]["source"]
    assert {chart["version"], chart["appVersion"], example["helm"]["valuesObject"]["image"]["tag"]} == {__version__}


def test_install_yaml_has_a_labelled_namespace_no_hook_and_no_certificate(installed):
    labels = installed["Namespace", "daemonfit"]["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "privileged"
    assert not any(word in yaml.dump(list(installed.values())) for word in ("helm.sh/hook", "caBundle:"))
    assert installed["Secret", "daemonfit-coordinator"].keys().isdisjoint({"data", "stringData"})
    assert "data" not in installed["ConfigMap", "daemonfit-samples"]


def test_the_chart_has_an_empty_place_for_each_day_that_the_coordinator_may_write(installed):
    names = sorted({history_name(day) for day in range(1000)})
    assert any(rule.get("resourceNames") == names for rule in installed["Role", "daemonfit-coordinator"]["rules"])
    for name in names:
        stored = installed["ConfigMap", name]
        assert stored.keys().isdisjoint({"data", "binaryData"})
        assert ",".join(map("=".join, stored["metadata"]["labels"].items())) == HISTORY_SELECTOR


def test_the_agent_has_these_permissions_and_no_more(installed):
    expected = {
        "nodes": "list watch",
        "pods": "list watch",
        "sizingpolicies": "list watch",
        "nodereports": "list watch create patch",
        "pods/resize": "patch",
        "pods/eviction": "create",
        "controllerrevisions": "get",
        "daemonsets": "get",
        "limitranges": "list",
        "verticalpodautoscalers": "list",
        "poddisruptionbudgets": "get",
        "events": "create",
    }
    granted = permissions(installed["ClusterRole", "daemonfit-agent"])
    assert granted == {(resource, verb) for resource, verbs in expected.items() for verb in verbs.split()}


def test_the_agent_runs_everywhere_unprivileged_and_preempts_nothing(installed):
    pod = installed["DaemonSet", "daemonfit-agent"]["spec"]["template"]["spec"]
    [agent], [setup] = pod["containers"], pod["initContainers"]
    assert pod["tolerations"] == [{"operator": "Exists"}]
    assert installed["PriorityClass", pod["priorityClassName"]]["preemptionPolicy"] == "Never"
    assert pod.keys().isdisjoint({"hostNetwork", "hostPID", "hostIPC"})
    assert pod["securityContext"]["runAsUser"] == 65532
    assert agent["securityContext"]["readOnlyRootFilesystem"]
    assert agent["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert setup["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["CHOWN"]}
    assert [mount["name"] for mount in agent["volumeMounts"] if not mount.get("readOnly")] == ["state"]


@pytest.mark.parametrize(("kind", "name"), [("DaemonSet", "agent"), ("Deployment", "coordinator")])
def test_its_pods_start_without_requests_unless_those_equal_the_limits(kind, name):
    def pod(*resources):
        template = rendered(*(f"{name}.resources.{each}" for each in resources))[kind, f"daemonfit-{name}"]
        return parse_pod(json.dumps(template["spec"]["template"]).encode())

    growing = pod("requests.cpu=1", "requests.memory=100Mi")
    assert (growing.requests(), wanted_by(growing)) == ({CPU: 0, MEMORY: 0}, {CPU: 1000, MEMORY: 100 * MI})
    fixed = pod("requests.cpu=1", "requests.memory=100Mi", "limits.memory=100Mi")
    assert (fixed.requests(), wanted_by(fixed)) == ({CPU: 1000, MEMORY: 100 * MI}, {})


def test_without_the_coordinator_the_agent_cannot_evict():
    objects = rendered("coordinator.enabled=false")
    assert ("pods/eviction", "create") not in permissions(objects["ClusterRole", "daemonfit-agent"])
    assert not [kind for kind, name in objects if "Webhook" in kind or "coordinator" in name]
    [agent] = objects["DaemonSet", "daemonfit-agent"]["spec"]["template"]["spec"]["containers"]
    assert "--no-coordinator" in agent["args"]


def test_values_reach_the_pods():
    values = ["image.repository=example.test/fit", "image.tag=v1", "agent.extraArgs={--dry-run}"]
    objects = rendered(*values, "coordinator.ports.webhook=10260", "coordinator.replicas=2")
    [agent] = objects["DaemonSet", "daemonfit-agent"]["spec"]["template"]["spec"]["containers"]
    [coordinator] = objects["Deployment", "daemonfit-coordinator"]["spec"]["template"]["spec"]["containers"]
    assert (agent["image"], agent["args"][-1]) == ("example.test/fit:v1", "--dry-run")
    assert "--webhook-listen=:10260" in coordinator["args"]
    assert coordinator["ports"][0]["containerPort"] == 10260
    assert ("PodDisruptionBudget", "daemonfit-coordinator") in objects


def test_fleet_values_reach_the_pods():
    objects = rendered("agent.maxDaemonShare=30%", "coordinator.autoscaler=karpenter", flags=["--namespace=fit"])
    [agent] = objects["DaemonSet", "daemonfit-agent"]["spec"]["template"]["spec"]["containers"]
    [coordinator] = objects["Deployment", "daemonfit-coordinator"]["spec"]["template"]["spec"]["containers"]
    assert "--max-daemon-share=30%" in agent["args"]
    assert {"name": "DAEMONFIT_NAMESPACE", "value": "fit"} in agent["env"]
    assert {"name": "DAEMONFIT_AUTOSCALER", "value": "karpenter"} in coordinator["env"]


@pytest.mark.parametrize("restore", [True, False])
def test_uninstalling_restores_first_if_asked_and_ends_the_pause_last(restore, tmp_path):
    objects = as_installed(tmp_path, f"uninstall.restore={restore}".lower())
    hooks = {key: each["metadata"].get("annotations", {}).get("helm.sh/hook") for key, each in objects.items()}
    assert hooks["ConfigMap", "daemonfit-control"] == "post-delete"
    assert {events for (_, name), events in hooks.items() if name == "daemonfit-restore"} == (
        {"pre-delete"} if restore else set()
    )


@pytest.mark.parametrize("labelled_by", ["Auto", "Hook", "Manifest", "None"])
def test_the_output_of_helm_template_has_nothing_of_an_uninstall(labelled_by):
    objects = rendered(f"namespace.labelledBy={labelled_by}", flags=["--api-versions=apps/v1/DaemonSet"])
    assert {name for kind, name in objects if kind == "Job"} <= {"daemonfit-label-namespace"}
    assert ("ConfigMap", "daemonfit-control") not in objects


@pytest.mark.parametrize(
    ("namespace", "values", "labelled"),
    [("daemonfit", [], True), ("monitoring", [], False), ("monitoring", ["namespace.labelledBy=Hook"], True)],
)
def test_only_its_own_namespace_is_made_privileged_unasked(tmp_path, namespace, values, labelled):
    objects = as_installed(tmp_path, *values, flags=[f"--namespace={namespace}"])
    assert ("pod-security.kubernetes.io" in yaml.dump(list(objects.values()))) == labelled


def test_every_hook_fits_on_a_full_node(tmp_path):
    jobs = [each for (kind, _), each in as_installed(tmp_path, flags=["--is-upgrade"]).items() if kind == "Job"]
    requests = [job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] for job in jobs]
    assert requests == [{"cpu": "0", "memory": "0"}] * 4


def test_monitoring_objects_carry_the_users_labels():
    objects = rendered(*MONITORING, "monitoring.podMonitor.labels.release=main")
    dashboard = objects["ConfigMap", "daemonfit-dashboard"]
    assert objects["PodMonitor", "daemonfit"]["metadata"]["labels"]["release"] == "main"
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(dashboard["data"]["daemonfit.json"])["uid"] == "daemonfit"


def test_the_argo_cd_example_renders_without_hooks_and_ignores_objects_that_exist(tmp_path):
    spec = yaml.safe_load((DIRECTORY / "examples/argocd-application.yaml").read_text())["spec"]
    (values := tmp_path / "values.yaml").write_text(yaml.dump(spec["source"]["helm"]["valuesObject"]))
    chart = DIRECTORY.parent / spec["source"]["path"]
    manifest = run(helm(), "template", "daemonfit", chart, "--kube-version=1.33.0", "--values", values).stdout
    assert "helm.sh/hook" not in manifest
    assert {(each["kind"], each["name"]) for each in spec["ignoreDifferences"]} <= by_name(manifest).keys()


def test_every_field_of_a_policy_is_documented(installed):
    def names(schema):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield name
            yield from names(field)

    [version] = installed["CustomResourceDefinition", "sizingpolicies.daemonfit.dev"]["spec"]["versions"]
    fields = set(names(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    assert fields - set(re.findall(r"[\w-]+", (DIRECTORY.parent / "docs/policy.md").read_text())) == set()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("agent.extraArg={--dry-run}", "extraArg"),
        ("agent.extraArgs=--dry-run", "extraArgs"),
        ("coordinator.ports.webhook=443", "webhook"),
        ("coordinator.ports.webhook=80", "webhook"),
        ("coordinator.ports.webhook=10250,coordinator.hostNetwork=true", "kubelet"),
        ("openshift=yes", "openshift"),
        ("namespace.labelledBy=Magic", "labelledBy"),
        ("agent.maxDaemonShare=30", "maxDaemonShare"),
        ("agent.maxDaemonShare=130%", "maxDaemonShare"),
        ("coordinator.autoscaler=keda", "autoscaler"),
        ("monitoring.podMonitor.interval=often", "interval"),
    ],
)
def test_a_bad_value_is_named(value, named):
    refused = render(value, check=False)
    assert refused.returncode
    assert named in refused.stderr
