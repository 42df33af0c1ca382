import pytest

from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.nodes import parse_node, parse_tainted_node
from agent.model.quantity import MEMORY, MI
from tests.cli.fake_cluster import daemon_set, node
from tests.kube.objects import encoded

GPU = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


def parsed(**spec):
    return parse_daemon_set(encoded(daemon_set(**spec)))


def named(operator, name):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}


def required(*terms):
    selector = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": selector}}


def zone(operator, *values):
    return {"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "taints", "runs"),
    [
        ({"nodeSelector": {"zone": "1"}}, [], True),
        ({"nodeSelector": {"zone": "2"}}, [], False),
        (required(zone("In", "2"), zone("Lt", "2")), [], True),
        (required(zone("DoesNotExist")), [], False),
        (required({}), [], False),
        (required(named("NotIn", "a")), [], False),
        ({}, [GPU], False),
        ({}, [GPU | {"effect": "PreferNoSchedule"}], True),
        ({"tolerations": [{"operator": "Exists"}]}, [GPU], True),
        ({"tolerations": [{"key": "gpu", "value": "no"}]}, [GPU], False),
        ({"tolerations": [GPU | {"effect": "NoExecute"}]}, [GPU], False),
        ({}, [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}], True),
        ({}, [{"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}], False),
        ({"hostNetwork": True}, [{"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}], True),
    ],
)
def test_placement(spec, taints, runs):
    site = parse_tainted_node(encoded(node("a", labels={"zone": "1"}, taints=taints)))
    assert (parsed(**spec).placement.why_not(site) is None) == runs


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, "abc"),
        ({"nodeName": "b"}, "b"),
        (required(named("In", "a"), named("In", "c")), "ac"),
        (required(named("NotIn", "a") | zone("In", "1")), "b"),
        (required({}), ""),
        (required(zone("In", "1"), zone("In", "2")) | {"nodeSelector": {"disk": "ssd"}}, "bc"),
    ],
)
def test_a_pod_is_expected_on_the_chosen_nodes_whatever_their_taints(spec, expected):
    labels = {"a": {"zone": "1"}, "b": {"zone": "1", "disk": "ssd"}, "c": {"zone": "2", "disk": "ssd"}}
    nodes = [parse_node(encoded(node(name, labels=labels[name], taints=[GPU]))) for name in labels]
    assert "".join(each.name for each in nodes if parsed(**spec).may_run_on(each)) == expected


def test_the_revision_follows_the_template():
    assert parsed().revision == parsed().revision != parsed(nodeName="a").revision


def test_requests_count_init_containers():
    setup = {"name": "setup", "resources": {"limits": {"memory": "500Mi"}}}
    assert parsed(initContainers=[setup]).requests[MEMORY] == 500 * MI


@pytest.mark.parametrize(("container", "expected"), [({}, 1024), ({"limits": {"memory": "300Mi"}}, 300)])
def test_a_pod_level_request_defaults_to_the_containers_or_else_to_the_limit(container, expected):
    whole = daemon_set(resources=container)
    whole["spec"]["template"]["spec"]["resources"] = {"limits": {"memory": "1Gi"}}
    assert parse_daemon_set(encoded(whole)).pod.pod_level.requests == {MEMORY: expected * MI}
