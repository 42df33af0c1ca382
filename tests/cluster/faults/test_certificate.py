"""A coordinator that was away for so long that its certificate has expired."""

import base64
import time

import pytest

from agent.coordinator import certificate
from agent.coordinator.certificate import CONFIGURATIONS, CURRENT, PREVIOUS
from agent.model.quantity import DAY
from tests.cluster.kit import container, daemon_set, hold, mebibytes, memory, policy, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster


def encoded(data):
    return base64.b64encode(data).decode()


def test_an_expired_certificate_is_replaced(daemonfit, space):
    api = daemonfit.cluster.api
    expired = certificate.issue("daemonfit-coordinator.daemonfit.svc", time.time() - 400 * DAY)
    main = container(hold(60), {"cpu": "1m", "memory": "16Mi"})
    space.apply(daemon_set(["large"], main))
    first = space.pod("large")
    with daemonfit.without_coordinator():
        secret = {"data": {CURRENT: encoded(expired.pem), PREVIOUS: None}}
        api("PATCH", "/api/v1/namespaces/daemonfit/secrets/daemonfit-coordinator", secret)
        bundle = [{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": encoded(expired.public_pem)}]
        for path in CONFIGURATIONS:
            api("PATCH", path, bundle, "application/json-patch+json")
        space.apply(policy(update={"updateMode": "Initial"}))
        daemonfit.await_birth("large", space, lambda request: request > 60)

    def born_with():
        return mebibytes(space.rehearse(first, main)["spec"]["containers"][0]["resources"]["requests"])

    # The webhook fails open until the API server has the new bundle and the Service leads to the new pod.
    wait_for(lambda: born_with() > 60, 60, "the webhook to answer")
    space.kubectl("delete", "pod", first["metadata"]["name"])
    assert memory(space.pod("large", where=lambda pod: uid(pod) != uid(first))) > 60
