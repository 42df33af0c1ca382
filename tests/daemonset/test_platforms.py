"""What managed clusters, OpenShift and other charts need of the chart. None of those clusters is run."""

import json
import shutil

import pytest
import yaml

from agent import __version__
from agent.kube.kubeconfig import proxy_from_environment
from tests.conftest import unavailable
from tests.daemonset.rendering import CHART, MONITORING, as_installed, by_name, helm, rendered
from tests.testbed import Unavailable
from tests.testbed.commands import run
from tests.testbed.releases import RELEASES, release_source

EVERYTHING = [*MONITORING, "openshift=true", "namespace.labelledBy=Hook"]


def pods(objects):
    workloads = {name: each for (kind, name), each in objects.items() if kind in ("DaemonSet", "Deployment", "Job")}
    return {name: each["spec"]["template"]["spec"] for name, each in workloads.items()}


@pytest.mark.parametrize(
    ("values", "port", "capabilities"),
    [
        ([], 10250, None),
        (["coordinator.hostNetwork=true"], 443, ["NET_BIND_SERVICE"]),
        (["coordinator.hostNetwork=true", "coordinator.ports.webhook=9643"], 9643, None),
    ],
)
def test_the_webhook_has_a_port_that_firewalls_pass_and_root_only_to_bind_it(values, port, capabilities):
    [coordinator] = pods(rendered(*values))["daemonfit-coordinator"]["containers"]
    assert f"--webhook-listen=:{port}" in coordinator["args"]
    assert coordinator["ports"][0]["containerPort"] == port
    assert coordinator["securityContext"]["capabilities"].get("add") == capabilities
    assert (coordinator["securityContext"].get("runAsUser") == 0) == bool(capabilities)


def test_a_users_affinity_is_kept_and_leaves_virtual_nodes_out_too():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    pool = {"key": "pool", "operator": "In", "values": ["a"]}
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}

    def affinity(*terms):
        preferred = [{"weight": 1, "preference": {"matchExpressions": [pool]}}]
        nodes = {required: {"nodeSelectorTerms": list(terms)}, required.replace("required", "preferred"): preferred}
        return {"nodeAffinity": nodes, "podAntiAffinity": {required: [{"topologyKey": "zone"}]}}

    [real] = pods(rendered())["daemonfit-agent"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    given = json.dumps(affinity({"matchExpressions": [pool]}, named, {}))
    agent = pods(rendered(flags=[f"--set-json=agent.affinity={given}"]))["daemonfit-agent"]
    assert agent["affinity"] == affinity({"matchExpressions": [pool, *real["matchExpressions"]]}, named | real, {})


@pytest.mark.parametrize("host_network", ["false", "true"])
def test_on_openshift_each_pod_fits_the_constraints_that_it_may_use(host_network, tmp_path):
    objects = as_installed(tmp_path, *EVERYTHING, f"coordinator.hostNetwork={host_network}", flags=["--is-upgrade"])
    restricted = {"volumes": ["configMap", "emptyDir"], "allowedCapabilities": [], "allowHostNetwork": False}
    restricted |= {"runAsUser": {"type": "MustRunAsRange"}, "seLinuxContext": {"type": "MustRunAs"}}

    def usable(account):
        for (kind, _), binding in objects.items():
            if kind == "RoleBinding" and binding["subjects"][0]["name"] == account:
                for rule in objects["Role", binding["roleRef"]["name"]]["rules"]:
                    if (rule["resources"], rule["verbs"]) == (["securitycontextconstraints"], ["use"]):
                        return objects["SecurityContextConstraints", *rule["resourceNames"]]
        return restricted

    assert pods(objects)["daemonfit-agent"]["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    for pod in pods(objects).values():
        allowed = usable(pod["serviceAccountName"])
        assert {key for volume in pod.get("volumes", ()) for key in volume} <= {"name", *allowed["volumes"]}
        assert pod.get("hostNetwork", False) <= allowed["allowHostNetwork"]
        for context in (part["securityContext"] for part in (pod, *pod["containers"], *pod.get("initContainers", ()))):
            assert "runAsUser" not in context or allowed["runAsUser"]["type"] == "RunAsAny"
            assert "seLinuxOptions" not in context or allowed["seLinuxContext"]["type"] == "RunAsAny"
            assert set(context.get("capabilities", {}).get("add", ())) <= set(allowed["allowedCapabilities"])


def test_the_restore_hook_ignores_a_proxy_that_every_pod_is_given(monkeypatch, tmp_path):
    """As the agents do. A hook that cannot reach the API server stops the uninstall."""
    [restore] = pods(as_installed(tmp_path))["daemonfit-restore"]["containers"]
    given = {"HTTPS_PROXY": "http://127.0.0.1:3128", "NO_PROXY": ".svc"}
    for name, value in (given | {each["name"]: each["value"] for each in restore["env"] if "value" in each}).items():
        monkeypatch.setenv(name, value)
    assert proxy_from_environment("https://192.0.2.1:443") is None


def template(chart, *flags):
    return by_name(run(helm(), "template", "platform", chart, "--kube-version=1.33.0", *flags).stdout)


def test_it_is_a_subchart_that_its_parent_turns_on_and_off(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/daemonfit")
    dependency = {"name": "daemonfit", "version": __version__, "condition": "daemonfit.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.dump(parent))
    on = template(tmp_path, "--is-upgrade", "--set=daemonfit.enabled=true,global.region=north")
    assert on == template(CHART, "--is-upgrade")
    assert template(tmp_path, "--set=daemonfit.enabled=false") == {}


@pytest.mark.parametrize("version", RELEASES)
def test_it_renders_with_only_the_values_of_a_release(version, tmp_path):
    """`helm upgrade --reuse-values` carries the values of the first install through every later release."""
    try:
        released = release_source(version) / "daemonset/chart/values.yaml"
    except Unavailable as reason:
        unavailable(reason)
    shutil.copy(released, chart := shutil.copytree(CHART, tmp_path / "chart"))
    assert ("Job", "daemonfit-upgrade-crds") in template(chart, "--is-upgrade")


def test_a_namespace_that_looks_like_a_number_stays_text(tmp_path):
    objects = as_installed(tmp_path, *EVERYTHING, flags=["--is-upgrade", "--namespace=123"])
    assert {each["metadata"].get("namespace") for each in objects.values()} == {"123", None}
