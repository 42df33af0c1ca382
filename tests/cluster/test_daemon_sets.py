"""What daemonfit reads from a DaemonSet, against the pods that the real controller and API server make of it."""

import pytest

from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.nodes import parse_tainted_node
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_limit_range
from agent.model.pod import with_defaults
from agent.model.quantity import parse_amounts
from tests.cluster.kit import container, daemon_set
from tests.kube.objects import encoded
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

MAIN = container(requests={"memory": "20Mi"})
SIDECAR = container(requests={"memory": "10Mi"}, name="sidecar", restartPolicy="Always")
SETUP = container("true", limits={"memory": "50Mi"}, name="setup")


def required(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def named(operator, node):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [node]}]}


CASES = {
    "pinned": (MAIN, {"affinity": required(named("In", "small")), "initContainers": [SETUP, SIDECAR]}),
    "kept-off": (MAIN, {"affinity": required(named("NotIn", "small")), "initContainers": [SIDECAR, SETUP]}),
    "node-name": (container(), {"affinity": None, "nodeName": "large", "initContainers": [SETUP]}),
    "empty-term": (MAIN, {"affinity": required({})}),
    "bare-init": (
        container(limits={"cpu": "10m", "memory": "20Mi"}),
        {"initContainers": [container("true", name="a")]},
    ),
    "pod-level": (MAIN, {"resources": {"limits": {"cpu": "20m", "memory": "90Mi"}}}),
}


@pytest.mark.parametrize("defaults", [{}, {"memory": "40Mi"}], ids=["plain", "limit-range"])
def test_the_nodes_requests_and_class_are_those_of_the_real_pods(cluster, space, defaults):
    usual = {"metadata": {"name": "usual"}, "spec": {"limits": [{"type": "Container", "defaultRequest": defaults}]}}
    rules = parse_limit_range(encoded(cluster.api("POST", f"{space.path}/limitranges", usual))).rules
    space.apply(*(daemon_set(["small"], main, name=name, **spec) for name, (main, spec) in CASES.items()))
    nodes = [parse_tainted_node(encoded(each)) for each in cluster.api("GET", "/api/v1/nodes")["items"]]

    def placed():
        listed = cluster.api("GET", f"/apis/apps/v1/namespaces/{space.name}/daemonsets")["items"]
        parsed = [parse_daemon_set(encoded(each)) for each in listed]
        bound = cluster.api("GET", f"{space.path}/pods?fieldSelector=spec.nodeName!=")["items"]
        return not any(each.rolling_out for each in parsed) and len(bound) == sum(e.desired for e in parsed) and parsed

    parsed = wait_for(placed, 60, "the controller's pods")
    # kubectl sums a pod's requests as the scheduler does, but overlooks pod-level ones.
    rows = [line.split() for line in cluster.kubectl("describe", "nodes").stdout.splitlines()]
    counted = {row[1]: parse_amounts({"cpu": row[2], "memory": row[6]}) for row in rows if row[:1] == [space.name]}
    for each in parsed:
        pods, expected = space.pods(each.workload.name), with_defaults(each.pod, rules)
        chosen = {site.node.name for site in nodes if each.placement.why_not(site) is None}
        assert {pod["spec"]["nodeName"] for pod in pods} == chosen, each.workload
        assert chosen == {site.node.name for site in nodes if each.may_run_on(site.node)}, each.workload
        for pod in pods:
            real = parse_pod(encoded(pod))
            assert (expected.spec_sizes, expected.pod_level) == (real.spec_sizes, real.pod_level), each.workload
            assert real.pod_level or expected.requests() == counted[real.name], each.workload
            assert expected.qos() == pod["status"]["qosClass"], each.workload
