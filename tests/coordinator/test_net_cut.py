"""What the webhook and the agent make of a pod that the admission net has cut from 100Mi to 40Mi."""

import json

import pytest

from agent.kube.decoders.pods import parse_pod
from agent.model.size import Size
from agent.sizing.state.record import DaemonRecord, was_sized
from agent.sizing.state.template import NET_ANNOTATION, template_of
from tests.coordinator.test_webhooks import newborn, patch_in, review
from tests.fleet.builders import NOW, entry, fleet, memory, report

CUT = "v1 r1 main/requests/memory/100Mi/40Mi main/limits/memory/500Mi/500Mi"
REMOVAL = "/metadata/annotations/daemonfit.dev~1net-cut"


def cut(annotation=CUT, request="40Mi", limit="500Mi"):
    main = {"name": "main", "resources": {"requests": {"memory": request}, "limits": {"memory": limit}}}
    whole = newborn({NET_ANNOTATION: annotation}, containers=[main])
    whole["object"]["metadata"] |= {"uid": "new", "labels": {"controller-revision-hash": "r1"}}
    return whole


async def patch_for(request, known):
    response, _ = await review("/births", known, request)
    return patch_in(response) if "patch" in response else {}


UNMANAGED = fleet(policies=None, reports=report(entry(birth={})))


async def test_a_pod_that_keeps_its_template_gets_it_back():
    assert await patch_for(cut(), UNMANAGED) == {REMOVAL: None, "/spec/containers/0/resources/requests/memory": "100Mi"}


async def test_a_pod_is_sized_from_its_true_template():
    patch = await patch_for(cut(), fleet())
    template = json.loads(patch["/metadata/annotations/daemonfit.dev~1template"])
    assert template["main"]["requests"] == {"memory": "100Mi"}


async def test_the_cut_stands_while_the_caches_are_empty():
    assert await patch_for(cut(), None) == {}


@pytest.mark.parametrize("changed", [cut(request="50Mi"), cut(limit="60Mi"), cut(CUT.replace("main", "gone"))])
async def test_what_another_webhook_has_changed_stays(changed):
    assert await patch_for(changed, UNMANAGED) == {REMOVAL: None}


@pytest.mark.parametrize(
    "annotation",
    [CUT.replace(*edit) for edit in [("r1", "r0"), ("v1", "v2"), ("100Mi", "1OO"), ("100", "1"), ("requests", "x")]],
)
async def test_a_copied_or_spoilt_annotation_counts_for_nothing(annotation):
    assert await patch_for(cut(annotation), UNMANAGED) == {}
    assert not was_sized(parse_pod(json.dumps(cut(annotation)["object"]).encode()), DaemonRecord())


def test_the_agent_knows_the_pod_as_sized_and_what_it_was_before():
    pod, record = parse_pod(json.dumps(cut()["object"]).encode()), DaemonRecord()
    record.follow(pod, NOW)
    assert was_sized(pod, record) and record.governed_at == NOW
    assert template_of(pod, {"main": Size()}) == {"main": Size(memory(100), memory(500))}
