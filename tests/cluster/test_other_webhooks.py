"""Admission that changes what daemonfit has asked for."""

import pytest

from tests.cluster.kit import container, daemon_set, fill, hold, mebibytes, memory, need_policy, stays, uid
from tests.cluster.other_webhook import other_webhook
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "small"
MAIN = container(hold(1), {"cpu": "5m", "memory": "300Mi"})
PIN = [{"op": "add", "path": "/spec/containers/0/resources/requests/memory", "value": "300Mi"}]


def test_a_sidecar_that_is_added_later_is_fitted_too_even_when_the_policy_is_gone(daemonfit, space, tmp_path):
    space.apply(daemon_set([NODE], MAIN), need_policy())
    first = space.pod(NODE, where=lambda pod: memory(pod) < 60)
    fill(space, NODE, leaving_mebibytes=100)
    wait_for(lambda: daemonfit.entry(NODE, space).get("templateFits") is False, 60, "the report to show a full node")
    space.kubectl("delete", "sizingpolicy/daemon")

    sidecar = container(name="sidecar", requests={"memory": "150Mi"})
    with other_webhook(space, tmp_path, [{"op": "add", "path": "/spec/containers/-", "value": sidecar}]):
        wait_for(lambda: len(space.rehearse(first, MAIN)["spec"]["containers"]) == 2, 60, "the sidecar's injection")
        space.kubectl("delete", "pod", first["metadata"]["name"])
        # Sooner than a Pending pod would be replaced.
        second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first), timeout=50)
    assert 0 < memory(second, name="sidecar") < 150


def test_pinned_requests_are_named_and_not_fought_over(daemonfit, space, tmp_path):
    space.apply(daemon_set([NODE], MAIN))
    first = space.pod(NODE)
    with other_webhook(space, tmp_path, PIN, "pods/resize"):
        space.apply(need_policy())
        assert "rewrote" in daemonfit.await_audit(NODE, space, reason="Forbidden")["message"]
        stays(lambda: len(daemonfit.writes(space)) <= 4, 8, "few patches")
        assert not daemonfit.audit(NODE, space, event="verified")
    with other_webhook(space, tmp_path, PIN):
        daemonfit.await_birth(NODE, space, lambda request: request < 60)

        def pinned():
            born = space.rehearse(first, MAIN)
            return (
                "annotations" in born["metadata"]
                and mebibytes(born["spec"]["containers"][0]["resources"]["requests"]) == 300
            )

        wait_for(pinned, 60, "a birth that is sized, and then pinned")
        space.kubectl("delete", "pod", first["metadata"]["name"])
        wait_for(lambda: daemonfit.entry(NODE, space).get("birthRewritten"), 60, "the agent to notice")
