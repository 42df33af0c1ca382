import pytest
from msgspec.structs import replace

from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.size import Size
from agent.sizing.state.template import template_of

DECLARED = {"main": Size({MEMORY: 50 * MI}), "proxy": Size()}


def test_what_admission_added_counts_as_template(pod):
    template = template_of(replace(pod, generation=1), DECLARED)
    assert template["main"] == Size({CPU: 100, MEMORY: 50 * MI}, {MEMORY: 200 * MI})
    assert template["extra"] == pod.spec_sizes["extra"]


def test_a_request_that_a_resize_may_have_added_does_not(pod):
    assert template_of(replace(pod, generation=3), DECLARED)["main"] == Size({MEMORY: 50 * MI}, {MEMORY: 200 * MI})


def test_the_webhooks_record_comes_before_the_pods_size(pod):
    born = replace(pod, annotations={TEMPLATE_ANNOTATION: '{"proxy": {}, "extra": {"limits": {"memory": "64Mi"}}}'})
    template = template_of(born, DECLARED)
    assert (template["proxy"], template["extra"]) == (Size(), Size(limits={MEMORY: 64 * MI}))


@pytest.mark.parametrize("text", ["", "{", "[]", '{"main": {"limits": {"memory": "lots"}}}'])
def test_a_spoilt_annotation_is_ignored(pod, text):
    assert template_of(replace(pod, annotations={TEMPLATE_ANNOTATION: text}), DECLARED) == template_of(pod, DECLARED)
