import json

import pytest

from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_policy
from agent.kube.orders import parse_orders
from agent.model.control import Control
from agent.model.node import Node
from agent.model.pod import DAEMON_POD_KEY
from agent.model.policy import Autoscaler, FleetStatus
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.rule import NodeShape, SizeRule
from agent.model.wire import to_wire

TARGET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs"}


def policy(status=None, **spec):
    body = {"metadata": {"namespace": "a", "name": "p"}, "spec": {"targetRef": TARGET, **spec}, "status": status or {}}
    return parse_policy(json.dumps(body).encode())


def nodes(count, **labels):
    return [Node(name=f"node-{index}", allocatable={}, labels=labels) for index in range(count)]


@pytest.mark.parametrize(
    ("owner", "metadata", "target"),
    [
        (("apps.kruise.io/v1alpha1", "DaemonSet", "logs"), {}, None),
        (("example.com/v1", "Agent", "logs"), {"annotations": {DAEMON_POD_KEY: "true"}}, None),
        (
            ("datadoghq.com/v1alpha1", "ExtendedDaemonSetReplicaSet", "logs-x7"),
            {"labels": {"extendeddaemonset.datadoghq.com/name": "logs"}},
            ("datadoghq.com/v1alpha1", "ExtendedDaemonSet", "logs"),
        ),
    ],
)
def test_a_policy_finds_the_pods_of_other_daemon_controllers(owner, metadata, target):
    keys = ("apiVersion", "kind", "name")
    metadata |= {"namespace": "a", "ownerReferences": [dict(zip(keys, owner, strict=True)) | {"controller": True}]}
    pod = parse_pod(json.dumps({"metadata": metadata, "spec": {"containers": [{"name": "main"}]}}).encode())
    assert pod.workload == policy(targetRef=dict(zip(keys, target or owner, strict=True))).target
    assert not pod.workload.is_daemon_set
    assert pod.workload != policy().target


def test_a_wider_canary_keeps_the_nodes_of_the_narrower_one():
    chosen = [{node.name for node in nodes(2000) if policy(nodePercentage=share).covers(node)} for share in (0, 10, 50)]
    assert chosen[0] < chosen[1] < chosen[2]
    assert [len(each) for each in chosen] == pytest.approx([0, 200, 1000], rel=0.2)


def test_a_node_selector():
    expressions = [{"key": "gpu", "operator": "DoesNotExist"}]
    selective = policy(nodeSelector={"matchLabels": {"pool": "a"}, "matchExpressions": expressions})
    candidates = (*nodes(1, pool="a"), *nodes(1, pool="b"), *nodes(1, pool="a", gpu=""))
    assert [selective.covers(node) for node in candidates] == [True, False, False]


def test_a_stated_rule_comes_before_a_learned_one():
    learned = FleetStatus(
        autoscaler=Autoscaler.KARPENTER, rules={"main": {CPU: SizeRule(base=7), MEMORY: SizeRule(base=1)}}
    )
    stated = {"containerName": "*", "sizeRule": {"memory": {"base": "90Mi", "perPod": "2Mi", "perGiB": "1Mi"}}}
    parsed = policy({"fleet": to_wire(learned)}, resourcePolicy={"containerPolicies": [stated]})
    shape = NodeShape(cores=4, gibibytes=16, max_pods=110, pods=10)
    assert parsed.fleet == learned
    assert [parsed.rule_for("main", resource).predict(shape) for resource in (CPU, MEMORY)] == [7, 126 * MI]


def test_a_bad_rule_is_named_and_a_bad_status_is_ignored():
    stated = {"containerName": "*", "sizeRule": {"cpu": {"perPod": "some"}}}
    assert "sizeRule.cpu: 'some'" in policy(resourcePolicy={"containerPolicies": [stated]}).error
    parsed = policy({"fleet": {"rules": 3}})
    assert (parsed.error, parsed.fleet) == (None, FleetStatus())


@pytest.mark.parametrize(
    ("data", "state"),
    [(None, Control.RUNNING), ({"state": "Restoring"}, Control.RESTORING), ({"state": "?"}, Control.PAUSED)],
)
def test_the_fleets_state(data, state):
    assert parse_orders(json.dumps({"data": data}).encode()).control == state
