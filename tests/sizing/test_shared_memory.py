"""Raised limits share the memory that no other pod uses or has requested."""

import pytest
from msgspec.structs import replace

from agent.model.decision import Resize
from agent.model.node import Host
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.quantity import MEMORY, MI
from agent.model.reason import Reason
from agent.model.size import Size
from agent.sizing.node_pass import DaemonView, NodeView, node_pass
from agent.sizing.usage.history import Shortage
from tests.sizing.builders import NOW, container, kernel_of, node, pod, policy, watched


def climbing(subject, template=None):
    record = watched(subject, "9m", "46Mi")
    for history in record.containers.values():
        history.record_climb(1000 * MI, NOW)
        history.need_bytes = 95 * MI
    record.template = template or subject.spec_sizes
    return DaemonView(workload=subject.workload, record=record, pod=subject, kernel=kernel_of(subject))


def leaking(count):
    return [climbing(pod(cpu="10m", memory="50Mi/100Mi", name=f"daemon-{each}")) for each in range(count)]


def passed(daemons, unrequested, rules=None, **fields):
    """Beside an application that has requested the rest of the node."""
    pods, host = [daemon.pod for daemon in daemons], node()
    rest = host.allocatable[MEMORY] - sum(each.requests()[MEMORY] for each in pods) - unrequested * MI
    application = replace(pod(cpu="10m", memory=str(rest), name="shop"), workload=None)
    policies = [policy(target=each.workload, **rules or {}) for each in pods]
    view = NodeView(now=NOW, node=host, pods=[*pods, application], policies=policies, **fields)
    return node_pass(view, daemons).turns


def limits(turns):
    sizes = [t.decision.sizes if isinstance(t.decision, Resize) else t.situation.pod.spec_sizes for t in turns]
    return [size.limits[MEMORY] // MI for each in sizes for size in each.values()]


@pytest.mark.parametrize(("unrequested", "expected"), [(0, [100] * 3), (600, [400, 250, 100]), (2000, [400] * 3)])
def test_three_leaks_share_what_nobody_was_promised(unrequested, expected):
    assert limits(passed(leaking(3), unrequested)) == expected


def idle(subject, template=None):
    daemon = climbing(subject, template)
    history = daemon.record.containers["main"]
    history.climb, history.need_bytes = Shortage(400 * MI, NOW - 60), 50 * MI
    return daemon


def raised():
    born_raised = pod(cpu="10m", memory="50Mi/400Mi", name="raised", annotations={TEMPLATE_ANNOTATION: "{}"})
    return idle(born_raised, pod(cpu="10m", memory="50Mi/100Mi").spec_sizes)


def test_an_earlier_raise_still_counts_where_all_template_limits_fit():
    assert limits(passed([*leaking(1), raised()], 500)) == [200, 400]


def test_it_also_counts_where_they_do_not():
    overcommitted = idle(pod(cpu="10m", memory="50Mi/4Gi", name="vast"))
    assert limits(passed([*leaking(1), raised(), overcommitted], 500))[:2] == [200, 400]


def test_a_pods_containers_share_it_too():
    both = pod(container("main", "10m", "50Mi/100Mi"), container("other", "10m", "50Mi/100Mi"))
    assert limits(passed([climbing(both)], 300)) == [200, 200]


def test_a_limit_may_always_return_to_the_templates():
    template = {"main": Size({MEMORY: 50 * MI}, {MEMORY: 300 * MI})}
    cut = climbing(pod(cpu="10m", memory="50Mi/100Mi"), template)
    assert limits(passed([cut], 0, {"allow_limits_below_template": True})) == [300]


def test_displacement_lifts_the_budget():
    assert limits(passed(leaking(2), 0, {"allow_displacement": True})) == [400, 400]


def test_requested_memory_can_be_spent_but_only_once():
    host = Host(memory_available_bytes=500 * MI)
    assert limits(passed(leaking(2), 0, spend_requested_memory=True, host=host)) == [400, 240]


def test_a_refused_rescue_names_who_holds_the_room():
    (turn,) = passed(leaking(1), 0)
    assert turn.decision.reason == Reason.NODE_MEMORY
    assert "/shop" in turn.decision.message
