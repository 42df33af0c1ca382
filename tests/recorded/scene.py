"""A varied cluster under the latest release, whose objects `python -m tests.recorded.scene` saves in cluster.json."""

import json
import os
import sys
import time
from pathlib import Path

from tests.cluster.kit import (
    PATIENCE,
    QUICK,
    REPORTS,
    STATIC_CPUS,
    Daemonfit,
    Namespace,
    climb,
    container,
    daemon_set,
    hold,
    memory,
    millicores,
    policy,
)
from tests.cluster.release import load_release
from tests.cluster.test_restraint import VPA_CRD
from tests.testbed import ApiError, Cluster, NodeSpec, wait_for
from tests.testbed.commands import run
from tests.testbed.releases import LATEST

SIZES = {"small": 2, "medium": 4, "large": 8, "spot": 6}
"""In GiB. The last node leaves, so that only the history knows it."""
NODES = ("small", "medium", "large")
RECORDING = Path(__file__).with_name("cluster.json")
SAVED = {
    "v1": "nodes namespaces pods podtemplates configmaps events limitranges resourcequotas services",
    "apps/v1": "daemonsets deployments controllerrevisions",
    "policy/v1": "poddisruptionbudgets",
    "discovery.k8s.io/v1": "endpointslices",
    "coordination.k8s.io/v1": "leases",
    "scheduling.k8s.io/v1": "priorityclasses",
    "admissionregistration.k8s.io/v1": "mutatingwebhookconfigurations validatingwebhookconfigurations",
    "autoscaling.k8s.io/v1": "verticalpodautoscalers",
    "daemonfit.dev/v1alpha1": "sizingpolicies clustersizingpolicies nodereports",
}
TRIMMED = {
    "managedFields",
    "kubectl.kubernetes.io/last-applied-configuration",
    "images",
    "machineID",
    "systemUUID",
    "bootID",
    "kernelVersion",
}


def node(name):
    labels = {"node.kubernetes.io/instance-type": f"m.{name}", "pool": "batch" if SIZES[name] > 4 else "general"}
    return NodeSpec(name, SIZES[name], labels=labels, kubelet=STATIC_CPUS if name == "large" else {})


def sized(cpu, memory):
    return {"cpu": cpu, "memory": memory}


def manifest(api_version, kind, name, spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def install(cluster, chart, *flags):
    values = {
        "agent": {"extraArgs": QUICK},
        "coordinator": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": "large"}},
    }
    flags += ("--create-namespace", "--namespace=daemonfit", "--values=-")
    cluster.helm("install", "daemonfit", chart, *flags, input=json.dumps(values))
    cluster.apply(VPA_CRD)
    Daemonfit(cluster).wait_until_ready()


def start_daemons(cluster):
    logging, monitoring, vendor = (Namespace(cluster, name).__enter__() for name in ("logging", "monitoring", "vendor"))
    limits = {"type": "Container", "default": {"memory": "256Mi"}, "max": {"memory": "1Gi"}}
    shipping = hold({name: 10 + 6 * size for name, size in SIZES.items()})
    logging.apply(
        manifest("v1", "LimitRange", "defaults", {"limits": [limits]}),
        manifest("v1", "ResourceQuota", "budget", {"hard": {"requests.memory": "4Gi", "pods": "20"}}),
        daemon_set(SIZES, container(shipping, sized("100m", "300Mi"), {"memory": "600Mi"}), name="shipper"),
        daemon_set(NODES[:2], container(hold(60), sized("10m", "16Mi")), name="parser"),
    )
    exporting = hold({"small": 10, "medium": 20, "large": 45, "spot": 90})
    proxy = container(requests=sized("20m", "64Mi"), name="proxy")
    whole = sized("100m", "128Mi")
    monitoring.apply(
        daemon_set(SIZES, container(exporting, sized("10m", "20Mi")), proxy, name="exporter"),
        daemon_set(NODES[:2], container(hold(5), sized("10m", "32Mi"), {"memory": "96Mi"}), name="tracer"),
        daemon_set(NODES[1:], container(hold(5), whole, whole), name="profiler"),
    )
    vpa = policy("backup", update={"updateMode": "Off"}, maxAllowed={"memory": "1Gi"})["spec"]
    vendor.apply(
        daemon_set(["small"], container(hold(8)), name="scanner"),
        daemon_set(NODES[1:], container(hold(12), sized("50m", "200Mi")), name="backup"),
        daemon_set(["small"], container(requests=sized("10m", "3Gi")), name="oversized"),
        manifest("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "backup", vpa),
        manifest("v1", "Pod", "shop", {"containers": [container(requests=sized("50m", "1Gi"))], "nodeName": "medium"}),
    )
    network = container(hold(6), sized("50m", "100Mi"))
    Namespace(cluster, "kube-system").apply(
        daemon_set(NODES, network, name="network", priorityClassName="system-node-critical")
    )


def size_daemons(cluster):
    daemonfit = Daemonfit(cluster)
    logging, monitoring = Namespace(cluster, "logging"), Namespace(cluster, "monitoring")
    for name, size in SIZES.items():
        daemonfit.await_usage(name, logging, 10 + 6 * size, "shipper")
    daemonfit.await_usage("spot", monitoring, 90, "exporter")
    daemonfit.await_usage("small", logging, 60, "parser")
    logging.apply(policy("shipper"), policy("parser", maxAllowed={"memory": "48Mi"}))
    monitoring.apply(policy("profiler", update={"minReplicas": 1}, minAllowed={"cpu": "200m"}))
    cluster.apply(manifest("daemonfit.dev/v1alpha1", "ClusterSizingPolicy", "default", {"exclude": ["vendor/*"]}))
    logging.pod("small", "shipper", where=lambda pod: memory(pod) < 100)
    monitoring.pod("large", "exporter", where=lambda pod: memory(pod) > 45)
    monitoring.pod("large", "profiler", where=lambda pod: millicores(pod) == 200)

    monitoring.run_in(monitoring.pod("medium", "tracer"), climb(110, 5))
    daemonfit.await_audit("medium", monitoring, reason="Rescue")
    monitoring.run_in(monitoring.pod("small", "tracer"), hold(300))
    wait_for(lambda: daemonfit.entry("small", monitoring, "tracer").get("kills"), PATIENCE, "the kill to be reported")

    cluster.remove_node("spot")
    cluster.kubectl("delete", "pods", "-A", "--field-selector=spec.nodeName=spot", "--force")


def give_orders(cluster, source):
    def command(line):
        program = "from agent.cli.main import main; raise SystemExit(main())"
        environment = os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "PYTHONPATH": str(source)}
        run(sys.executable, "-P", "-c", program, *line.split(), env=environment)

    command("pin logging/shipper --node medium --memory 150Mi --for 4h --reason backlog")
    command("pause monitoring/exporter --for 2h --keep-rescue --reason incident")


def trimmed(value):
    if isinstance(value, list):
        return [trimmed(each) for each in value]
    if isinstance(value, dict):
        return {
            key: "CA_BUNDLE" if key == "caBundle" else trimmed(each)
            for key, each in value.items()
            if key not in TRIMMED
        }
    return value


def is_wanted(plural, item):
    """Leaves out the cluster's certificates, and the Events of its routine."""
    if plural == "configmaps":
        return item["metadata"]["name"].startswith("daemonfit-")
    if plural == "events":
        return item["source"].get("component") == "daemonfit" or item["reason"] == "FailedScheduling"
    return True


def births(cluster):
    """What a dry run makes of each DaemonSet's pod, on each node and on one that does not exist."""
    pods = cluster.api("GET", "/api/v1/pods")["items"]
    for daemons in cluster.api("GET", "/apis/apps/v1/daemonsets")["items"]:
        space, name = Namespace(cluster, daemons["metadata"]["namespace"]), daemons["metadata"]["name"]
        pod = next(pod for pod in pods if pod["metadata"].get("generateName") == f"{name}-")
        terms = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        template = daemons["spec"]["template"]["spec"]["containers"]
        containers = [{key: each[key] for key in ("name", "image", "resources")} for each in template]
        for where in (*NODES, "elsewhere"):
            terms["nodeSelectorTerms"][0]["matchFields"][0]["values"] = [where]
            born = space.rehearse(pod, *containers)
            resources = {each["name"]: each["resources"] for each in born["spec"]["containers"]}
            admitted = {"annotations": born["metadata"].get("annotations", {}), "resources": resources}
            yield f"{space.name}/{name}/{where}", admitted


def probe_refusal(cluster):
    try:
        cluster.api("PATCH", f"{REPORTS}/small/status?dryRun=All&fieldManager=probe.daemonfit.dev", {})
    except ApiError as error:
        return error.body
    raise AssertionError("the probe's webhook was not called")


def save(cluster):
    daemonfit = Daemonfit(cluster)
    documents, objects = {"/version": cluster.api("GET", "/version")}, {}
    for version, plurals in SAVED.items():
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        documents[root] = discovery = cluster.api("GET", root)
        discovery["resources"] = [
            each for each in discovery["resources"] if each["name"].split("/")[0] in plurals.split()
        ]
        for plural in plurals.split():
            items = cluster.api("GET", f"{root}/{plural}")["items"]
            objects[f"{root}/{plural}"] = [trimmed(item) for item in items if is_wanted(plural, item)]
    for name in NODES:
        agent = daemonfit.agent(name)["metadata"]["name"]
        documents[f"/api/v1/namespaces/daemonfit/pods/{agent}:9642/proxy/status"] = daemonfit.get(name, "/status")
    recording = {"documents": documents, "objects": objects, "births": dict(births(cluster))}
    recording |= {"probeRefusal": probe_refusal(cluster), "time": round(time.time())}
    RECORDING.write_text(by_line(recording, 3).replace(LATEST, "VERSION") + "\n")


def by_line(value, depth):
    """JSON that breaks lines only so far down, which gives each object a line of its own."""
    if depth and value and isinstance(value, dict):
        return (
            "{\n" + ",\n".join(f"{json.dumps(key)}:{by_line(each, depth - 1)}" for key, each in value.items()) + "\n}"
        )
    if depth and value and isinstance(value, list):
        return "[\n" + ",\n".join(by_line(each, depth - 1) for each in value) + "\n]"
    return json.dumps(value, separators=(",", ":"))


def main():
    with Cluster([node(name) for name in SIZES]) as cluster:
        chart, flag = load_release(cluster)
        install(cluster, chart, flag)
        start_daemons(cluster)
        size_daemons(cluster)
        give_orders(cluster, chart.parents[1])
        time.sleep(30)  # The coordinator saves its history every 20 s.
        save(cluster)


if __name__ == "__main__":
    main()
