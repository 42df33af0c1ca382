"""What managed clusters do to webhooks: firewalls, and selectors that the platform adds."""

import json
import re
import shlex
from contextlib import contextmanager

import pytest

from agent.coordinator.certificate import CONFIGURATIONS
from tests.cluster.kit import container, daemon_set
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

JSON_PATCH = "application/json-patch+json"
SERVICE = "/api/v1/namespaces/daemonfit/services/daemonfit-coordinator"


@contextmanager
def changed(cluster, path, field, value):
    before = cluster.api("GET", path)
    for key in field.split("/")[1:]:
        before = before[int(key) if key.isdigit() else key]
    cluster.api("PATCH", path, [{"op": "replace", "path": field, "value": value}], JSON_PATCH)
    try:
        yield
    finally:
        cluster.api("PATCH", path, [{"op": "replace", "path": field, "value": before}], JSON_PATCH)


def test_a_closed_port_and_a_narrowed_webhook_are_noticed(daemonfit, space, command):
    cluster = daemonfit.cluster
    space.apply(daemon_set(["small"], container()))
    pod = space.pod("small")
    wait_for(lambda: daemonfit.entry("small", space), 60, "its report")

    def doctor_says(level):
        checks = json.loads(command("doctor", "-o", "json", check=False).stdout)["cluster"]
        return next((each for each in checks if (each["check"], each["level"]) == ("Webhooks", level)), None)

    def gauges():
        [own] = daemonfit.pods("coordinator")
        text = cluster.api("GET", f"/api/v1/namespaces/daemonfit/pods/{own['metadata']['name']}:9644/proxy/metrics")
        return dict(re.findall(r"^daemonfit_coordinator_webhooks_(\w+) (\d+)", text, re.MULTILINE))

    wait_for(lambda: doctor_says("ok"), 30, "a call to get through")
    assert gauges() == {"unreachable": "0", "missed": "0"}

    others = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [space.name]}]}
    with changed(cluster, CONFIGURATIONS[0], "/webhooks/0/namespaceSelector", others):
        narrowed = doctor_says("problem")
        assert f"births.daemonfit.dev: for {space.name}/daemon," in narrowed["message"]
        told = command("explain", "-n", space.name, pod["metadata"]["name"]).stdout
        assert "a selector keeps it from the webhook" in " ".join(told.split())
        with changed(cluster, SERVICE, "/spec/ports/0/targetPort", 10999):
            # A new coordinator checks at once, and then every minute.
            space.cluster.kubectl("-n", "daemonfit", "delete", "pod", "-l", "app.kubernetes.io/component=coordinator")
            daemonfit.wait_until_ready()
            wait_for(lambda: gauges() == {"unreachable": "1", "missed": "1"}, 90, "the coordinator to notice")
            said = doctor_says("problem")["message"]
            assert "connection refused" in said and "open TCP port 10999 from the control plane" in said
        cluster.kubectl(*shlex.split(narrowed["fixes"][0]["command"])[1:])
        wait_for(lambda: doctor_says("ok"), 30, "calls to get through again")
