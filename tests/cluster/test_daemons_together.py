"""What concerns a node's daemons as a group: their share of it, their page, and other controllers' pods."""

import pytest

from tests.cluster.kit import QUICK, SIZED, container, daemon_set, hold, memory, policy, restarts, uid
from tests.conftest import unavailable
from tests.testbed import Unavailable
from tests.testbed.browser import chromium
from tests.testbed.cache import silent

pytestmark = pytest.mark.cluster

UNDERSIZED = container(hold(60), {"cpu": "5m", "memory": "32Mi"})


def test_the_daemons_share_is_capped_and_spent_by_priority(daemonfit, space):
    """Daemons that together want half of a node would keep an autoscaler from removing it."""
    space.cluster.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
    )
    daemonfit.upgrade(agent_args=(*QUICK, "--max-daemon-share=25%"))
    try:
        first, second = (container(hold(used), {"cpu": "5m", "memory": "32Mi"}) for used in (250, 300))
        space.apply(daemon_set(["small"], second), daemon_set(["small"], first, name="first", priorityClassName="high"))
        daemonfit.await_usage("small", space, 250, "first")
        daemonfit.await_usage("small", space, 300)
        space.apply(policy())
        space.pod("small", where=lambda pod: memory(pod) > 300)
        space.apply(policy("first"))
        space.pod("small", "first", where=lambda pod: memory(pod) > 250)
        daemonfit.await_decision("small", space, "DaemonShare")
        daemonfit.await_decision("small", space, SIZED, "first")
        own = memory(daemonfit.agent("small"), name="agent")
        assert 480 < own + memory(space.pod("small")) + memory(space.pod("small", "first")) <= 2048 / 4
    finally:
        daemonfit.upgrade()


def test_pods_of_another_daemon_controller_are_resized_in_place_only(daemonfit, space):
    space.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "controller"}})
    controller = space.cluster.api("GET", f"{space.path}/configmaps/controller")
    target = {"apiVersion": "v1", "kind": "ConfigMap", "name": "controller"}
    size = {"cpu": "100m", "memory": "100Mi"}
    for node, main in (("large", UNDERSIZED), ("static", container(hold(10), size, size))):
        metadata = {
            "name": f"on-{node}",
            "labels": {"app": "daemon"},
            "annotations": {"cluster-autoscaler.kubernetes.io/daemonset-pod": "true"},
            "ownerReferences": [target | {"uid": uid(controller), "controller": True}],
        }
        spec = {"containers": [main], "nodeName": node, "terminationGracePeriodSeconds": 1}
        space.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    sizing = policy(update={"minReplicas": 1}, minAllowed={"cpu": "300m"})
    sizing["spec"]["targetRef"] = target
    space.apply(sizing)

    assert restarts(space.pod("large", where=lambda pod: memory(pod) > 60)) == 0
    assert daemonfit.entry("large", space, "configmap/controller")["template"]["main"]["requests"]["memory"] == "32Mi"
    daemonfit.await_audit("static", space, reason="InPlaceOnly")
    assert "eviction" not in [kind for kind, _, _ in daemonfit.writes(space)]


@pytest.fixture
def browser():
    try:
        return chromium(silent)
    except Unavailable as reason:
        unavailable(f"no browser here: {reason}")


def test_the_nodes_page_in_a_browser(browser, daemonfit, space, tmp_path):
    main = UNDERSIZED | {"env": [{"name": "PASSWORD", "value": "not-for-the-page"}]}
    space.apply(daemon_set(["small"], main))
    daemonfit.await_usage("small", space, 60)
    space.apply(policy())
    daemonfit.await_audit("small", space, event="verified")
    url = f"http://{daemonfit.agent('small')['status']['podIP']}:9642/"
    flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --no-proxy-server --window-size=1040,900"
    # --no-sandbox, because cluster tests run as root.
    command = [*browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]

    dom = space.cluster.run(*command, "--dump-dom", url).stdout
    for expected in (f"{space.name}/daemon", '<path class="request" d="M', "anonymous <b>6", "other pods", "verified"):
        assert expected in dom
    assert "not-for-the-page" not in dom
    assert "//" not in dom.replace("://www.w3.org", ""), "no outside asset"

    for scheme, number in (("dark", 0), ("light", 1)):
        picture = f"--screenshot={tmp_path / scheme}.png"
        space.cluster.run(*command, f"--blink-settings=preferredColorScheme={number}", picture, url)
    assert (tmp_path / "dark.png").read_bytes() != (tmp_path / "light.png").read_bytes()
