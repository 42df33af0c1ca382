import json

import pytest
from hypothesis import given

from agent.coordinator.mirrors import parse_report_keeping_status
from agent.coordinator.webhooks import NODE_NAME_EXTRA, deny, eviction_in, parse_request, pod_in, sizing_patch
from agent.fleet.birth.sources import Source
from agent.fleet.birth.stages import Birth
from agent.fleet.policy_status import PolicyStatus
from agent.fleet.state import Quota, left_for
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import parse_policy_status, parse_quota
from agent.kube.decoders.pods import parse_pod
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Pod, with_defaults
from agent.model.quantity import CPU, MEMORY
from agent.model.size import Size
from agent.model.wire import to_wire
from tests.fleet.builders import grant, memory, pod
from tests.kube import objects
from tests.kube.objects import encoded
from tests.model.fuzzing import (
    EDITS,
    STRIDES,
    VALUES,
    check_record_or_value_error,
    damaged,
    outcome,
    seeded,
    with_each_field,
)


def parsed_daemon_set(strategy=None, **status):
    settled = dict.fromkeys(["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"], 3)
    template = {"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "64Mi"}}}]}}
    whole = {
        "metadata": {"generation": 2},
        "spec": {"template": template, "updateStrategy": strategy or {}},
        "status": settled | {"observedGeneration": 2, "numberReady": 3} | status,
    }
    return parse_daemon_set(json.dumps(whole).encode())


def test_a_templates_request_defaults_to_its_limit():
    assert parsed_daemon_set().template == {"main": Size(memory(64), memory(64))}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({}, False),
        ({"numberReady": 0}, False),
        ({"desiredNumberScheduled": 4}, False),
        ({"updatedNumberScheduled": 2}, True),
        ({"observedGeneration": 1}, True),
    ],
)
def test_only_outdated_pods_make_a_rollout(status, expected):
    assert parsed_daemon_set(**status).rolling_out == expected


@pytest.mark.parametrize(
    ("kind", "surge", "expected"),
    [
        ("RollingUpdate", 0, False),
        ("RollingUpdate", "0%", False),
        ("RollingUpdate", "10%", True),
        ("OnDelete", 1, False),
    ],
)
def test_surge(kind, surge, expected):
    assert parsed_daemon_set({"type": kind, "rollingUpdate": {"maxSurge": surge}}).surges == expected


def parsed_quota(hard, used=None, namespace="ns", **spec):
    whole = {"metadata": {"namespace": namespace}, "spec": {"hard": hard, **spec}, "status": {"used": used}}
    return parse_quota(json.dumps(whole).encode())


def by_class(operator, *values):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}


def test_the_tightest_quota_counts_under_either_name():
    quotas = [
        parsed_quota({"memory": "300Mi", "requests.memory": "1Gi", "limits.cpu": "2"}, {"memory": "100Mi"}),
        parsed_quota({"requests.memory": "250Mi", "requests.cpu": "1", "pods": "9"}, {"requests.cpu": "3"}),
    ]
    assert left_for(pod(), "", quotas) == Size({CPU: 0} | memory(200), {CPU: 2000})


@pytest.mark.parametrize(
    ("fields", "applies"),
    [
        ({"namespace": "other"}, False),
        ({"scopes": ["Terminating"]}, False),
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, True),
        ({"scopeSelector": by_class("In", "high")}, True),
        ({"scopeSelector": by_class("In", "low")}, False),
        ({"scopeSelector": by_class("NotIn", "high")}, False),
    ],
)
def test_scopes(fields, applies):
    assert bool(left_for(pod(), "high", [parsed_quota({"memory": "1Gi"}, **fields)]).requests) == applies


def test_a_best_effort_pod_is_not_brought_under_a_new_quota():
    quotas = [parsed_quota({"limits.memory": "1Gi"}, scopes=["NotBestEffort"])]
    assert left_for(pod({"main": Size()}), "", quotas).requests == {CPU: 0, MEMORY: 0}


@pytest.mark.parametrize("spec", [{"format": 99}, {"node": {"allocatable": {"cpu": "lots"}}}, {"junk": "x" * 2**20}])
def test_an_unreadable_spec_does_not_hide_a_slot(spec):
    whole = {"metadata": {"name": "a"}, "spec": spec, "status": {"grants": [to_wire(grant())]}}
    assert parse_report_keeping_status(json.dumps(whole).encode()).status.grants == (grant(),)


def whole_daemon_set():
    term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    template = {"spec": objects.pod()["spec"] | {"nodeSelector": {"os": "linux"}, "affinity": affinity}}
    spec = {"template": template, "updateStrategy": {"rollingUpdate": {"maxSurge": "10%"}}}
    return {"metadata": {"generation": 2}, "spec": spec, "status": {"observedGeneration": 2, "numberReady": 3}}


def whole_quota():
    spec = {"hard": {"cpu": "2", "limits.memory": "1Gi"}, "scopes": ["NotBestEffort"], "scopeSelector": by_class("In")}
    return {"metadata": {"namespace": "ns"}, "spec": spec, "status": {"hard": {"cpu": "1"}, "used": {"cpu": "5m"}}}


def whole_policy_status():
    condition = {"type": "Ready", "status": "True", "reason": "Ok", "message": "", "lastTransitionTime": objects.TIME}
    return {"status": {"observedGeneration": 1, "conditions": [condition], "nodes": 3, "model": "90Mi"}}


@pytest.mark.parametrize(
    ("parse", "example", "kind"),
    [
        (parse_daemon_set, whole_daemon_set, DaemonSet),
        (parse_quota, whole_quota, Quota),
        (parse_policy_status, whole_policy_status, PolicyStatus),
    ],
)
@seeded(50)
@given(value=VALUES, stride=STRIDES, edits=EDITS)
def test_a_damaged_object_gives_a_record_or_a_value_error(parse, example, kind, value, stride, edits):
    check_record_or_value_error(parse, example(), kind, value, stride, edits)


@seeded(50)
@given(VALUES, STRIDES)
def test_no_value_in_a_spec_hides_a_slot(value, stride):
    whole = objects.report()
    grants = parse_report_keeping_status(encoded(whole)).status.grants
    for part in with_each_field({"spec": whole["spec"]}, value, stride):
        # The API server stores only valid JSON.
        raw = encoded(whole | part).replace(b"\\ud800", b"").replace(b"Infinity", b"1e999")
        assert parse_report_keeping_status(raw).status.grants == grants


def whole_review(subject):
    user = {"extra": {NODE_NAME_EXTRA: ["a"]}}
    return {
        "request": {"uid": "call", "namespace": "ns", "name": "a", "dryRun": True, "userInfo": user, "object": subject}
    }


def reviews(document, value, stride, edits):
    bodies = damaged(document, value, stride, edits)
    requests = (outcome(parse_request, body) for body in bodies)
    return [request for request in requests if not isinstance(request, ValueError)]


@seeded(40)
@given(VALUES, STRIDES, EDITS)
def test_the_patch_for_any_readable_pod_gives_it_the_sizes(value, stride, edits):
    newborn = {"metadata": objects.pod()["metadata"], "spec": objects.pod()["spec"]}
    for request in reviews(whole_review(newborn), value, stride, edits):
        if not isinstance(born := outcome(pod_in, request), Pod) or not born.workload:
            continue
        before = born.spec_sizes
        wanted = {name: size.replacing(MEMORY, 12345, None) for name, size in before.items()}
        if isinstance(
            patch := outcome(sizing_patch, request, before, Birth(wanted, Source.REPORT), before, ""), ValueError
        ):
            continue  # Text that is not UTF-8, in a field that `pod_in` skips.
        patched = json.loads(bytes(request.object))
        for step in patch:
            *path, last = step["path"].split("/")[1:]
            parent = patched
            for key in path:
                parent = parent[int(key) if isinstance(parent, list) else key]
            parent[last.replace("~1", "/")] = step["value"]
        assert with_defaults(parse_pod(encoded(patched))).spec_sizes == wanted


@seeded(60)
@given(VALUES, STRIDES, EDITS)
def test_any_eviction_is_read_or_can_be_denied(value, stride, edits):
    for request in reviews(whole_review({"deleteOptions": {"preconditions": {"uid": "old"}}}), value, stride, edits):
        eviction = outcome(eviction_in, request)
        assert isinstance(eviction, ValueError) or (eviction.namespace, eviction.pod) == (
            request.namespace,
            request.name,
        )
        assert json.loads(encoded(deny(request, str(eviction))))["response"]["uid"] == request.uid
