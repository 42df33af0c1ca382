"""A rollout that stalls with two of a DaemonSet's pods on one node."""

import json

import pytest

from tests.cli.programs import SCRIPTS, environment
from tests.cluster.kit import climb, container, daemon_set, hold, memory, need_policy, restarts, uid
from tests.testbed import wait_for
from tests.testbed.commands import run

pytestmark = pytest.mark.cluster

NODE = "large"


def test_the_serving_pod_is_rescued_and_restored_while_its_successor_cannot_start(daemonfit, space):
    def command(*args):
        return run(SCRIPTS / "daemonfit", *args, env=environment(space.cluster.kubeconfig), timeout=90, check=False)

    def restored():
        pods = json.loads(command("restore", "--yes", "--timeout=5s", "-o", "json").stdout)["pods"]
        return {pod["pod"]: pod["outcome"] for pod in pods}.get(old["metadata"]["name"]) == "Restored"

    main = container(hold(1), {"cpu": "5m", "memory": "120Mi"}, {"memory": "128Mi"}, imagePullPolicy="Never")
    surging = daemon_set([NODE], main)
    surging["spec"]["updateStrategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    space.apply(surging, need_policy(controlledResources=["memory"]))
    old = space.pod(NODE, where=lambda pod: memory(pod) < 60)
    space.kubectl("set", "image", "daemonset/daemon", "main=localhost/missing:1")
    new = space.pod(NODE, where=lambda pod: uid(pod) != uid(old), ready=False)
    wait_for(lambda: daemonfit.entry(NODE, space).get("podUid") == uid(new), 60, "the agent to see the new pod")

    space.run_in(old, climb(90, per_second=25))
    rescued = space.pod(NODE, where=lambda pod: memory(pod, "limits") > 128)
    assert (uid(rescued), restarts(rescued)) == (uid(old), 0)
    series = [line.rpartition(" ")[0] for line in daemonfit.get(NODE, "/metrics").splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))

    space.run_in(old, "sleep 4; killall dd")  # The climb ends, so that the template's limit is enough again.
    daemonfit.restart_agent(NODE)
    try:
        wait_for(restored, 120, "the serving pod to be restored")
        assert (memory(pod := space.pod(NODE)), memory(pod, "limits")) == (120, 128)
    finally:
        command("resume")
