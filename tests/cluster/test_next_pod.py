"""A daemon's pod is replaced on a full node, with applications Pending and nothing to hold them back."""

import pytest

from tests.cluster.kit import (
    application,
    asked,
    container,
    daemon_set,
    fill,
    hold,
    is_unschedulable,
    memory,
    need_policy,
    policy,
    uid,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "small"
SOON = 40
"""Long enough for a busy machine."""
ROOMY = container(hold(20), {"cpu": "5m", "memory": "200Mi"})


def pending(space, name, mebibytes):
    space.apply(application(name, NODE, mebibytes))
    wait_for(lambda: any(map(is_unschedulable, space.pods(name))), 60, f"{name} to be Pending")


def rolled(space, old, name="daemon"):
    space.kubectl("rollout", "restart", f"daemonset/{name}")
    return space.pod(NODE, name, where=lambda pod: uid(pod) != uid(old), timeout=SOON)


def await_report(daemonfit, space, pod, name="daemon"):
    def is_current():
        entry = daemonfit.entry(NODE, space, name)
        return entry.get("podUid") == uid(pod) and entry.get("onceSized") and entry.get("applied")

    wait_for(is_current, 60, f"the report to show {name}'s pod")


@pytest.mark.parametrize(
    ("main", "spec"),
    [
        pytest.param(ROOMY, {"initContainers": [container("true", {"memory": "20Mi"}, name="setup")]}, id="shrunk"),
        pytest.param(container(hold(20), {"cpu": "5m"}), {"priorityClassName": "system-node-critical"}, id="critical"),
    ],
)
def test_the_successor_starts_in_what_a_pending_pod_leaves_and_then_grows(daemonfit, space, main, spec):
    space.apply(daemon_set([NODE], main, **spec), need_policy())
    first = space.pod(NODE, where=lambda pod: 20 < memory(pod) < 60)
    filler = fill(space, NODE, leaving_mebibytes=100)
    await_report(daemonfit, space, first)
    pending(space, "rival", 115)

    second = rolled(space, first)
    assert asked(second) < 20
    assert space.pod(NODE, "rival") and not space.events("Preempted")
    assert not [write for write in daemonfit.writes(space) if write[0] is None], "a pod had to be replaced"

    space.kubectl("delete", "pod", "rival")
    assert uid(space.pod(NODE, where=lambda pod: memory(pod) > 20)) == uid(second)
    assert uid(space.pod(NODE, "filler")) == uid(filler)


def test_a_surge_goes_on_although_applications_have_taken_the_room(daemonfit, space):
    surging = daemon_set([NODE], ROOMY)
    surging["spec"]["updateStrategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    space.apply(surging, need_policy())
    first = space.pod(NODE, where=lambda pod: 20 < memory(pod) < 60)
    fill(space, NODE, leaving_mebibytes=10)
    await_report(daemonfit, space, first)

    second = rolled(space, first)
    assert uid(space.pod(NODE, where=lambda pod: uid(pod) != uid(first) and memory(pod) > 20)) == uid(second)


def test_the_successor_fits_a_quota_that_a_neighbour_has_used_up_whatever_became_of_the_policy(
    daemonfit, space, command
):
    hard = {"hard": {"requests.memory": "300Mi"}}
    space.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "memory"}, "spec": hard})
    space.apply(daemon_set([NODE], ROOMY), need_policy(minAllowed={"memory": "50Mi"}))
    pod = space.pod(NODE, where=lambda pod: memory(pod) == 50)
    used = ("get", "resourcequota/memory", "-o", "jsonpath={.status.used.requests\\.memory}")
    wait_for(lambda: space.kubectl(*used).stdout == "50Mi", 60, "the quota to follow the shrink")
    space.apply(application("neighbour", NODE, 240))

    requests = []
    for mishap in (
        lambda: space.apply(need_policy(name="second")),
        lambda: (space.kubectl("delete", "sizingpolicy", "second"), command("pause", f"{space.name}/daemon")),
        lambda: (space.kubectl("delete", "sizingpolicy", "daemon"), command("resume", f"{space.name}/daemon")),
    ):
        await_report(daemonfit, space, pod)
        mishap()
        pod = rolled(space, pod)
        requests.append(asked(pod))
    # While the quota's status still counts a predecessor that had all the rest, only a request of zero is admitted.
    assert 0 < max(requests) <= 60


def test_shrunk_daemons_make_way_for_one_without_a_policy_that_has_lost_its_room(daemonfit, space):
    # Together they keep more than any one of them needs for its return.
    names = ("first", "second", "third")
    for name in names:
        space.apply(daemon_set([NODE], container(hold(1), {"memory": "300Mi"}), name=name), policy(name))
    space.apply(daemon_set([NODE], container(requests={"memory": "100Mi"}), name="other"))
    before = sum(memory(space.pod(NODE, name, lambda pod: memory(pod) < 170)) for name in names)
    other = space.pod(NODE, "other")
    fill(space, NODE, leaving_mebibytes=200)
    pending(space, "rival", 250)

    assert asked(rolled(space, other, "other")) == 100
    assert space.pod(NODE, "rival")
    assert before - 70 < sum(memory(space.pod(NODE, name)) for name in names) <= before - 50
    assert any("making way" in line["message"] for line in daemonfit.audit(NODE, space, event="resize"))
