"""Applications have taken the node's free room, and whatever a daemon gave up."""

import pytest

from tests.cluster.kit import climb, container, daemon_set, fill, hold, memory, policy, restarts, stays, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "small"


def test_the_node_keeps_its_daemon_through_a_raised_template_and_a_missed_webhook(daemonfit, space):
    def is_unschedulable(pod):
        return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))

    space.apply(daemon_set([NODE], container(hold(1), {"cpu": "5m", "memory": "300Mi"})), policy())
    first = space.pod(NODE, where=lambda pod: memory(pod) < 60)
    application = fill(space, NODE, leaving_mebibytes=100)
    wait_for(lambda: daemonfit.entry(NODE, space).get("templateFits") is False, 60, "the report to show a full node")

    space.kubectl("set", "resources", "daemonset/daemon", "--requests=memory=301Mi")
    # Sooner than a Pending pod would be replaced.
    second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first), timeout=50)
    assert memory(second) <= 160
    wait_for(lambda: daemonfit.entry(NODE, space).get("podUid") == uid(second), 60, "the agent to see the new pod")

    with daemonfit.without_coordinator():
        space.kubectl("delete", "pod", second["metadata"]["name"])
        stranded = wait_for(lambda: next(filter(is_unschedulable, space.pods()), None), 60, "a pod that cannot start")
        assert memory(stranded) == 301
    third = space.pod(NODE, where=lambda pod: uid(pod) != uid(second))
    assert uid(third) != uid(stranded)
    assert uid(space.pod(NODE, "filler")) == uid(application)


def test_three_leaks_stop_at_what_nobody_was_promised_and_the_application_lives(daemonfit, space):
    names = ("first", "second", "third")
    leaky = container("sleep inf", {"cpu": "5m", "memory": "64Mi"}, {"memory": "100Mi"})
    for name in names:
        space.apply(daemon_set([NODE], leaky, name=name))
        space.apply(policy(name, minAllowed={"memory": "64Mi"}, maxLimit={"memory": "1Gi"}))
    for name in names:
        daemonfit.await_decision(NODE, space, "RightSized", name)
    application = fill(space, NODE, leaving_mebibytes=300)
    space.run_in(application, hold(int(memory(application)) - 100))

    for pod in [space.pod(NODE, name) for name in names]:
        space.run_in(pod, climb(400, per_second=20))
    daemonfit.await_audit(NODE, space, event="resize", reason="Rescue")
    refusal = wait_for(
        lambda: [line for line in daemonfit.audit(NODE, space) if "/filler" in line.get("message", "")],
        60,
        "a refusal that names the application",
    )
    assert refusal[0]["reason"] in ("NodeMemory", "SuspectedLeak")

    def within_the_budget():
        limits = [memory(pod, "limits") for name in names for pod in space.pods(name)]
        return sum(limit - 64 for limit in limits if limit > 100) <= 300

    stays(within_the_budget, 20, "the raised limits")
    assert restarts(space.pod(NODE, "filler")) == 0
    space.kubectl("exec", "filler", "--", "pidof", "dd")
