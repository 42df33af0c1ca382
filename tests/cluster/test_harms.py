"""Real restarts, by cause, from the kubelet's status to the NodeReport, the metrics and the history."""

import json
from collections import Counter

import pytest

from agent.kube.decoders.fleet import HISTORY_SELECTOR, parse_day
from tests.cluster.kit import PATIENCE, container, daemon_set, memory, need_policy, restarts, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "small"
PROBE = {"exec": {"command": ["test", "!", "-e", "/tmp/hung"]}, "periodSeconds": 1, "timeoutSeconds": 30}
SCRIPT = """mkdir -p /tmp; until [ -e /tmp/crash ] || [ -e /tmp/fill ]; do sleep 0.2; done
[ -e /tmp/crash ] && exit 134; exec awk 'BEGIN { text = "x"; while (1) text = text text }'"""
ENDS = {"filled": ("fill", "OOMKill"), "hung": ("hung", "FailedProbe"), "shrunk": ("crash", "Crash")}


def test_a_kill_a_failed_probe_and_a_crash_are_each_counted_once(daemonfit, space):
    main = container(SCRIPT, {"memory": "100Mi"}, {"memory": "128Mi"}, livenessProbe=PROBE)
    space.apply(*(daemon_set([NODE], main, name=name) for name in ENDS), need_policy("shrunk"))
    space.pod(NODE, "shrunk", lambda pod: memory(pod) < 100)
    for name, (file, _) in ENDS.items():
        daemonfit.await_usage(NODE, space, 0, name)
        space.run_in(space.pod(NODE, name), f"touch /tmp/{file}")
    pods = {name: space.pod(NODE, name, restarts) for name in ENDS}
    expected = {(name, kind, name == "shrunk"): 1 for name, (_, kind) in ENDS.items()}
    expected["shrunk", "UndoneShrink", True] = 1

    def reported():
        counts = Counter()
        for name in ENDS:
            for each in daemonfit.entry(NODE, space, name).get("harms", []):
                counts[name, each["kind"], each.get("suspect", False)] += each.get("count", 1)
        return counts

    def stored():
        path = f"/api/v1/namespaces/daemonfit/configmaps?labelSelector={HISTORY_SELECTOR}"
        days = filter(None, (parse_day(json.dumps(each).encode()) for each in space.cluster.api("GET", path)["items"]))
        every = [series for day in days for series in day.harms if series.namespace == space.name]
        return {(each.daemon_set, kind, each.suspect): n for each in every for kind, n in each.harms.items()}

    wait_for(lambda: reported().keys() >= expected.keys(), PATIENCE, "the harms to be reported")
    labels = f'daemonset="hung",kind="FailedProbe",namespace="{space.name}",sized="false",suspect="false"'
    assert f"daemonfit_harms_total{{{labels}}} 1.0" in daemonfit.get(NODE, "/metrics")
    assert daemonfit.entry(NODE, space, "shrunk")["changes"][0]["before"]["main"]["requests"]["memory"] == "100Mi"

    daemonfit.restart_agent(NODE)
    space.kubectl("delete", "pod", pods["hung"]["metadata"]["name"])
    successor = uid(space.pod(NODE, "hung"))
    wait_for(lambda: daemonfit.entry(NODE, space, "hung").get("podUid") == successor, PATIENCE, "the next pod's entry")
    assert reported() == expected
    wait_for(lambda: stored() == expected, PATIENCE, "the history to have each harm", 2)
