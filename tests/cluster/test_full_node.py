"""Applications have taken the node's free room, and whatever a daemon gave up."""

import pytest

from tests.cluster.kit import (
    application,
    asked,
    climb,
    container,
    daemon_set,
    fill,
    hold,
    is_unschedulable,
    memory,
    need_policy,
    restarts,
    stays,
    uid,
    waits_for_room,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "small"
SHORT_OF_ROOM = ("NoRoom",)


def test_the_node_keeps_its_daemon_through_a_raised_template_and_a_missed_webhook(daemonfit, space, command):
    space.apply(daemon_set([NODE], container(hold(1), {"cpu": "5m", "memory": "300Mi"})), need_policy())
    first = space.pod(NODE, where=lambda pod: memory(pod) < 60)
    filler = fill(space, NODE, leaving_mebibytes=100)
    wait_for(lambda: daemonfit.entry(NODE, space).get("templateFits") is False, 60, "the report to show a full node")

    space.kubectl("set", "resources", "daemonset/daemon", "--requests=memory=301Mi")
    second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first), timeout=50)
    assert memory(second) <= 160
    daemonfit.await_audit(NODE, space, pod=second["metadata"]["name"], reason="NoRoom")
    wait_for(lambda: daemonfit.entry(NODE, space).get("podUid") == uid(second), 60, "the agent to see the new pod")

    with daemonfit.without_coordinator():
        space.kubectl("delete", "heldsizes", "--all", check=False)  # Only some versions have the admission net.
        space.kubectl("delete", "pod", second["metadata"]["name"])
        stranded = wait_for(lambda: next(filter(is_unschedulable, space.pods()), None), 60, "a pod that cannot start")
        assert asked(stranded) == 301
        doctor = ("doctor", "-n", space.name, "-o", "json")
        wait_for(
            lambda: stranded["metadata"]["name"] in command(*doctor, check=False).stdout, 60, "doctor to name it", 2
        )
        shown = " ".join(command("status").stdout.split())
        assert f"{stranded['metadata']['name']} has had no room" in shown and "Coordinator: 0 of 0" in shown
    third = space.pod(NODE, where=lambda pod: uid(pod) != uid(second), timeout=40)
    assert uid(third) != uid(stranded)
    assert uid(space.pod(NODE, "filler")) == uid(filler)


def test_three_leaks_stop_at_what_nobody_was_promised_and_the_application_lives(daemonfit, space):
    names = ("first", "second", "third")
    leaky = container("sleep inf", {"cpu": "5m", "memory": "64Mi"}, {"memory": "100Mi"})
    for name in names:
        space.apply(daemon_set([NODE], leaky, name=name))
        space.apply(need_policy(name, minAllowed={"memory": "64Mi"}, maxLimit={"memory": "1Gi"}))
    for name in names:
        daemonfit.await_decision(NODE, space, "MinAllowed", name)
    filler = fill(space, NODE, leaving_mebibytes=300)
    space.run_in(filler, hold(int(memory(filler)) - 100))

    for pod in [space.pod(NODE, name) for name in names]:
        space.run_in(pod, climb(400, per_second=20))
    wait_for(lambda: any(memory(space.pods(name)[0], "limits") > 100 for name in names), 60, "a raised limit")
    refusal = wait_for(
        lambda: [line for line in daemonfit.audit(NODE, space) if "/filler" in line.get("message", "")],
        60,
        "a refusal that names the application",
    )
    assert refusal[0]["reason"] == "NodeMemory"

    def within_the_budget():
        limits = [memory(pod, "limits") for name in names for pod in space.pods(name)]
        return sum(limits) <= 300 + 3 * 64 + daemonfit.unused_request(NODE)

    stays(within_the_budget, 20, "the raised limits")
    assert restarts(space.pod(NODE, "filler")) == 0
    space.kubectl("exec", "filler", "--", "pidof", "dd")


def test_a_daemon_that_needs_its_room_again_waits_for_none_and_takes_what_others_leave(daemonfit, space):
    space.apply(daemon_set([NODE], container(hold(1), {"cpu": "5m", "memory": "400Mi"})), need_policy())
    space.apply(daemon_set([NODE], container(requests={"memory": "50Mi"}), name="other"))
    space.apply(application("leaver", NODE, 300))
    pod = space.pod(NODE, where=lambda pod: memory(pod) < 60)
    other, _ = space.pod(NODE, "other"), space.pod(NODE, "leaver")
    fill(space, NODE, leaving_mebibytes=0)
    space.apply(application("waiting", NODE, 250))
    space.run_in(pod, hold(200))
    daemonfit.await_usage(NODE, space, 200)
    wait_for(lambda: daemonfit.entry(NODE, space).get("reason") in SHORT_OF_ROOM, 60, "the need to be reported")
    stays(lambda: asked(now := space.pods()[0]) < 60 and not waits_for_room(now), 5, "a spec that fits")

    space.kubectl("delete", "pod", other["metadata"]["name"])
    space.pod(NODE, "other", where=lambda pod: uid(pod) != uid(other), timeout=60)
    space.kubectl("delete", "pod", "leaver")
    space.pod(NODE, "waiting", timeout=60)
    space.pod(NODE, where=lambda pod: 50 < memory(pod) == asked(pod) < 110)

    space.kubectl("delete", "pod", "waiting")
    assert uid(space.pod(NODE, where=lambda pod: memory(pod) > 200)) == uid(pod)


def test_a_short_lived_child_is_no_reason_to_raise_a_guaranteed_pod(daemonfit, space):
    size = {"cpu": "1", "memory": "200Mi"}
    space.apply(daemon_set(["large"], container(hold(20), size, size)), need_policy())
    pod = space.pod("large")
    daemonfit.await_usage("large", space, 20)
    stays(lambda: asked(space.pods()[0]) == 200, 4, "the size at rest")
    space.run_in(pod, "dd if=/dev/zero bs=60M count=1 | sleep 2")
    # On a machine that is too busy to allocate 60Mi at once it is a slope, and is given back.
    daemonfit.await_usage("large", space, 70)
    space.pod("large", where=lambda pod: asked(pod) == memory(pod) == 200, timeout=30)
