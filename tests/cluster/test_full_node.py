"""Applications have taken the room that a shrunk daemon gave up."""

import pytest

from tests.cluster.kit import container, daemon_set, fill, hold, memory, policy, uid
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
