"""Nodes, LimitRanges and reports; and every parser against damaged input."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.fleet.samples import SampleLog
from agent.kube import paths
from agent.kube.decoders.fleet import parse_node_claim, parse_samples
from agent.kube.decoders.nodes import MAX_REPORT_BYTES, parse_node, parse_report
from agent.kube.decoders.pods import parse_pod, parse_revision_template
from agent.kube.decoders.policies import parse_limit_range, parse_policy, parse_vpa
from agent.kube.decoders.runtime_memory import Variable, heap_bytes
from agent.kube.errors import MAX_RETRY_AFTER, refusal
from agent.kube.orders import parse_orders
from agent.model.control import Orders
from agent.model.namespace import LimitRange, LimitRule
from agent.model.node import Node, NodeClaim
from agent.model.pod import Pod
from agent.model.policy import Policy, Vpa
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.report import NodeReport
from agent.model.rule import LARGEST, NodeShape
from agent.model.wire import to_wire
from tests.kube import objects
from tests.kube.objects import EPOCH, encoded
from tests.model.fuzzing import EDITS, STRIDES, VALUES, damaged, edited, outcome, seeded, with_each_field

CLAIM = {
    "metadata": {"name": "default-abcde", "creationTimestamp": "1970-01-01T00:01:00Z"},
    "spec": {"resources": {"requests": {"cpu": "1150m", "memory": "300Mi", "pods": "4"}}},
    "status": {"providerID": "aws:///zone/i-1", "nodeName": "small"},
}
PARSERS = [
    (parse_pod, objects.pod, Pod),
    (parse_revision_template, objects.revision, dict),
    (parse_node, objects.node, Node),
    (parse_policy, objects.policy, Policy),
    (parse_vpa, objects.policy, Vpa),
    (parse_limit_range, objects.limit_range, LimitRange),
    (parse_report, objects.report, NodeReport),
    (parse_orders, lambda: {"data": {"state": "Paused"}}, Orders),
    (parse_node_claim, lambda: CLAIM, NodeClaim),
    (parse_samples, lambda: {"data": {"samples.json": '{"format":1,"series":[]}'}}, SampleLog),
]
SHAPE = NodeShape(cores=4, gibibytes=16, max_pods=110, pods=10, group="large")
STATUS = {"code": 429, "message": "busy", "details": {"causes": [{"reason": "Load"}], "retryAfterSeconds": 5}}


def test_a_node():
    assert parse_node(encoded(objects.node())) == Node(
        name="small",
        uid="uid",
        allocatable={CPU: 1930, MEMORY: 2 * MI},
        max_pods=1000,
        labels={"pool": "a"},
        taints=frozenset({"gpu"}),
        cordoned=True,
        kubelet_version=(1, 33),
    )


@pytest.mark.parametrize("version", ["v1.34.3-eks-abc", "v1.34.1-gke.100", "1.34.0", "v1.34.0-rc.1+a"])
def test_vendors_versions(version):
    node = objects.node()
    node["status"]["nodeInfo"]["kubeletVersion"] = version
    assert parse_node(encoded(node)).kubelet_version == (1, 34)


@pytest.mark.parametrize("version", ["fake", "kwok-v0.7.0", "v1"])
def test_a_node_whose_version_is_not_one_still_counts(version):
    node = objects.node()
    node["status"]["nodeInfo"]["kubeletVersion"] = version
    parsed = parse_node(encoded(node))
    assert (parsed.resizes_in_place, parsed.lowers_memory_limits) == (True, False)


def test_a_taint_that_only_prefers_keeps_no_pod_off():
    taints = [{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}]
    assert not parse_node(encoded({"metadata": {"name": "small"}, "spec": {"taints": taints}})).taints


def test_a_node_without_a_kubelet_can_do_nothing():
    node = parse_node(encoded({"metadata": {"name": "new"}}))
    assert (node.allocatable, node.ready, node.resizes_in_place) == ({}, False, False)


def test_a_node_claim_and_its_node():
    node = parse_node(encoded({"metadata": {"name": "small"}, "spec": {"providerID": "aws:///zone/i-1"}}))
    assert parse_node_claim(encoded(CLAIM)) == NodeClaim(
        created_at=60, requests={CPU: 1150, MEMORY: 300 * MI}, provider_id=node.provider_id, node=node.name
    )


def test_a_limit_range():
    container = LimitRule(min={CPU: 10}, max_ratio={CPU: 2.5}, default_requests={CPU: 500}, default_limits={CPU: 1000})
    expected = LimitRange("logging", "rules", (container, LimitRule(per_pod=True, max={CPU: 2000})))
    assert parse_limit_range(encoded(objects.limit_range())) == expected


def test_a_report_reads_back_what_is_written():
    report = parse_report(encoded(objects.report()))
    assert (report.name, report.resource_version, report.node_uid) == ("small", "4", "node-uid")
    assert (report.spec.dry_run, report.spec.node.max_pods, report.status.grants[0].granted_at) == (True, 110, EPOCH)
    assert report.spec.daemons[0].birth["main"].requests == {CPU: 100, MEMORY: 64 * MI}
    written = objects.report() | {"spec": to_wire(report.spec), "status": to_wire(report.status)}
    assert parse_report(encoded(written)) == report


def test_equal_sizes_are_stored_once():
    first, second = (parse_report(encoded(objects.report())).spec.daemons[0] for _ in range(2))
    assert first.birth is first.applied is second.birth


def test_a_bad_entry_is_dropped_alone(caplog):
    report = objects.report()
    report["spec"]["daemons"][0]["birth"]["main"]["requests"]["cpu"] = "-5"
    assert [daemon.daemon_set for daemon in parse_report(encoded(report)).spec.daemons] == ["metrics"]
    assert "spec.daemons[0]" in caplog.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"format": 2, "daemons": "changed"}, "spec.format: 2 is newer"), ({"x": "x" * MAX_REPORT_BYTES}, "limit")],
)
def test_a_newer_or_huge_report_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        parse_report(encoded(objects.report() | {"spec": spec}))


def test_a_name_stays_within_its_path_segment():
    assert paths.pod("a b", "x/y?z") == "/api/v1/namespaces/a%20b/pods/x%2Fy%3Fz"
    for name in ("", ".", ".."):
        with pytest.raises(ValueError, match="not the name"):
            paths.pod("default", name)


@pytest.mark.parametrize(("parse", "example", "kind"), PARSERS)
@seeded(60)
@given(value=VALUES, stride=STRIDES)
def test_any_value_in_any_field_gives_a_record_or_a_value_error(parse, example, kind, value, stride):
    for document in with_each_field(example(), value, stride):
        assert isinstance(outcome(parse, encoded(document)), kind | ValueError)


@pytest.mark.parametrize(("parse", "example", "kind"), PARSERS)
def test_damaged_bytes_give_a_record_or_a_value_error(parse, example, kind):
    raw = encoded(example())
    for index in range(0, len(raw), 3):
        assert isinstance(outcome(parse, raw[:index]), ValueError)
        assert isinstance(outcome(parse, raw[:index] + b"\xff" + raw[index + 1 :]), kind | ValueError)
    for depth in (600, 50_000):
        nested = b'{"metadata":{},"spec":{"daemons":[' + b"[" * depth + b"]" * depth + b"]}}"
        assert isinstance(outcome(parse, nested), kind | ValueError)


def policy_with_rules():
    stated = {"base": "90Mi", "perPod": "2.1Mi", "perMaxPod": 1, "perCore": "1Mi", "perGiB": 0.5}
    experience = {"nodes": 9, "least": [1, 2, 10, 5], "most": [8, 32, 110, 90]}
    learned = {"base": 5, "perPod": 0.5, "groups": [{"name": "large", "factor": 2}], "experience": experience}
    selector = {"matchLabels": {"pool": "a"}, "matchExpressions": [{"key": "n", "operator": "Gt", "values": ["1"]}]}
    spec = {
        "targetRef": objects.policy()["spec"]["targetRef"],
        "nodeSelector": selector,
        "nodePercentage": 99,
        "resourcePolicy": {"containerPolicies": [{"containerName": "*", "sizeRule": {"memory": stated}}]},
    }
    stop = {"message": "failed", "stoppedAt": objects.TIME}
    fleet = {"rules": {"main": {"cpu": learned}}, "reference": {"main": {"cpu": "5m"}}, "shrinkStop": stop}
    return {"metadata": {"name": "sizes"}, "spec": spec, "status": {"fleet": fleet}}


def test_the_policy_with_rules_is_read_in_full():
    policy = parse_policy(encoded(policy_with_rules()))
    assert (policy.error, policy.fleet.shrink_stop.stopped_at) == (None, EPOCH)
    assert [policy.rule_for("main", resource).predict(SHAPE) for resource in (CPU, MEMORY)] == [20, 115 * MI + 118]


@seeded(60)
@given(VALUES, STRIDES)
def test_rules_and_selectors_that_are_read_can_be_applied(value, stride):
    node = Node(name="a", allocatable={}, labels={"pool": "a", "n": "2"})
    for document in with_each_field(policy_with_rules(), value, stride):
        if isinstance(policy := outcome(parse_policy, encoded(document)), Policy):
            assert policy.covers(node) in (True, False)
            for rule in filter(None, (policy.rule_for("main", CPU), policy.rule_for("main", MEMORY))):
                assert (size := rule.predict(SHAPE)) is None or 0 < size <= LARGEST
            assert encoded(to_wire(policy.fleet))


@seeded(60)
@given(VALUES, STRIDES)
def test_a_report_that_is_read_can_be_written_back(value, stride):
    for document in with_each_field(objects.report(), value, stride):
        if isinstance(report := outcome(parse_report, encoded(document)), NodeReport):
            written = document | {"spec": to_wire(report.spec), "status": to_wire(report.status)}
            assert parse_report(encoded(written)) == report


@seeded()
@given(VALUES, STRIDES, EDITS, st.text(max_size=4) | st.integers().map(str))
def test_any_error_body_gives_a_message_and_a_bounded_wait(value, stride, edits, header):
    for body in damaged(STATUS, value, stride, edits):
        error = refusal(body, 503, header)
        assert error.status == 503
        assert error.message.encode()
        assert 0 <= (error.retry_after or 0) <= MAX_RETRY_AFTER


@seeded()
@given(st.integers(1, 10**6), st.sampled_from(["-Xmx{}m", "GOMEMLIMIT={}MiB", "--max-old-space-size={}"]), EDITS)
def test_a_heap_setting_is_read_exactly_and_a_damaged_one_within_range(mebibytes, form, edits):
    word = form.format(mebibytes)
    assert heap_bytes(["run", word], []) == mebibytes * MI
    damaged = Variable("OPTIONS", edited(word.encode(), edits).decode(errors="replace"))
    assert (amount := heap_bytes([], [damaged])) is None or 0 < amount < 2**63
