"""From the latest release to today's code, by way of new agents under the old coordinator."""

import json

import pytest
import yaml

from tests.cluster.kit import (
    CHART,
    PATIENCE,
    QUICK,
    REPORTS,
    SIZED,
    STATIC_CPUS,
    Daemonfit,
    Namespace,
    asked,
    container,
    daemon_set,
    fill,
    hold,
    memory,
    millicores,
    need_policy,
    policy,
    restarts,
    statuses,
    uid,
    waits_for_room,
)
from tests.cluster.own_cluster import own_cluster
from tests.cluster.release import RELEASED_IMAGE, load_release
from tests.conftest import unavailable
from tests.testbed import IMAGE, NodeSpec, Unavailable, daemonfit_image, wait_for
from tests.testbed.releases import LATEST, release_source

pytestmark = [pytest.mark.cluster, pytest.mark.long]

NODE = "static"
TEACHERS = ("second", "third")
"""Nodes that are there only until the fleet has a rule. With them gone, a rule that is lost cannot be learned again."""
FULL = "full"
GUARANTEED = {"cpu": "100m", "memory": "128Mi"}


@pytest.fixture
def release():
    try:
        return release_source(LATEST)
    except Unavailable as reason:
        unavailable(reason)


@pytest.fixture
def daemonfit(release):
    """The release, on a cluster of its own."""
    nodes = [NodeSpec(NODE, 8, kubelet=STATIC_CPUS), NodeSpec(FULL, 2), *(NodeSpec(name, 8) for name in TEACHERS)]
    with own_cluster(nodes) as cluster:
        helm_upgrade(cluster, *load_release(cluster))
        installed = Daemonfit(cluster)
        installed.wait_until_ready()
        yield installed


def helm_upgrade(cluster, chart, *flags):
    coordinator = {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": NODE}}
    values = {"agent": {"extraArgs": QUICK}, "coordinator": coordinator}
    flags += ("--install", "--create-namespace", "--namespace=daemonfit", "--values=-")
    cluster.helm("upgrade", "daemonfit", chart, *flags, input=json.dumps(values))


def rollout(daemonfit, verb, workload):
    daemonfit.cluster.kubectl("-n", "daemonfit", "rollout", verb, workload)


def await_versions(daemonfit, **images):
    for component, image in images.items():

        def runs(component=component, image=image):
            pods = daemonfit.pods(component)
            found = [(p["spec"]["containers"][0]["image"], p["status"]["phase"]) for p in pods]
            return found == [(image, "Running")] * (2 if component == "agent" else 1)

        wait_for(runs, PATIENCE, f"the {component} to run {image}")
    daemonfit.agent(NODE)


def stored_policy(space):
    return space.cluster.api("GET", f"/apis/daemonfit.dev/v1alpha1/namespaces/{space.name}/sizingpolicies/daemon")


def fleet_status(space):
    return stored_policy(space).get("status", {}).get("fleet", {})


def grants(space):
    status = space.cluster.api("GET", f"{REPORTS}/{NODE}").get("status", {})
    return [grant for grant in status.get("grants", []) if grant.get("completedAt")]


def history(daemonfit, space, name):
    """The seconds of memory observed and the kills, once the agent has decided on the daemon."""

    def decided():
        status = daemonfit.status(NODE, space, name)
        return status and "memory" in status["containers"][0]["evidence"] and status["containers"][0]

    main = wait_for(decided, PATIENCE, f"the agent's view of {name}")
    return main["evidence"]["memory"]["observedSeconds"], main["oomKills"]


def make_history(daemonfit, space):
    """A daemon that has taught the fleet a rule, and one that has had an OOM kill.

    The first has outgrown its template, so that it has no headroom to keep and the upgrade must leave it as it is.
    """
    space.apply(
        daemon_set([NODE, *TEACHERS], container(hold(40), {"cpu": "10m", "memory": "16Mi"})),
        daemon_set([NODE], container(limits={"memory": "48Mi"}), name="killed"),
    )
    for node in (NODE, *TEACHERS):
        daemonfit.await_usage(node, space, 40)
    space.apply(policy(controlledResources=["memory"]))
    history(daemonfit, space, "killed")
    space.run_in(space.pod(NODE, "killed"), hold(100))
    wait_for(lambda: daemonfit.entry(NODE, space, "killed").get("kills"), PATIENCE, "the kill to be reported")
    wait_for(lambda: "memory" in fleet_status(space).get("rules", {}).get("main", {}), PATIENCE, "a learned rule")
    for node in TEACHERS:
        space.cluster.remove_node(node)
        space.cluster.kubectl("delete", "nodereport", node, "--ignore-not-found")
    space.pod(NODE, where=lambda pod: memory(pod) > 40)


def shrink(space, node):
    """Returns a pod that the release has shrunk from 400Mi to its need."""
    space.apply(daemon_set([node], container(hold(20), {"cpu": "10m", "memory": "400Mi"})), policy())
    return space.pod(node, where=lambda pod: 20 < memory(pod) < 50)


def leave_a_claim(daemonfit, space):
    """The release asks for room on a full node, and its agent is killed before it can withdraw that resize."""
    cluster, pod = daemonfit.cluster, shrink(space, FULL)
    fill(space, FULL, leaving_mebibytes=0)
    space.run_in(pod, hold(200))
    space.pod(FULL, where=lambda pod: asked(pod) > 200 and waits_for_room(pod))

    agent = daemonfit.agent(FULL)
    task = statuses(agent)[0]["containerID"].partition("://")[2]
    cluster.on(FULL, "ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=STOP", task)
    cluster.kubectl("-n", "daemonfit", "delete", "pod", agent["metadata"]["name"], "--grace-period=1")
    return pod


def evict_and_size_a_birth(daemonfit, space, name):
    """Needs both sides: the agent asks, and the coordinator grants and then sizes the replacement as reported."""
    done = len(grants(space))
    space.apply(daemon_set([NODE], container(hold(5), GUARANTEED, GUARANTEED), name=name))
    first = space.pod(NODE, name)
    space.apply(policy(name, update={"minReplicas": 1}, minAllowed={"cpu": "200m"}))
    assert millicores(space.pod(NODE, name, where=lambda pod: uid(pod) != uid(first))) == 200
    assert ("eviction", first["metadata"]["name"], 201) in daemonfit.writes(space)
    wait_for(lambda: len(grants(space)) > done, PATIENCE, "the grant to be completed")
    space.kubectl("delete", "sizingpolicy", name)


def lasting_state(daemonfit, space):
    pod = space.pod(NODE)
    stored, report = stored_policy(space), space.cluster.api("GET", f"{REPORTS}/{NODE}")
    kept = ("podUid", "revision", "template", "requested", "applied", "kills")
    entries = {name: daemonfit.entry(NODE, space, name) for name in ("daemon", "killed")}
    return {
        "pod": (uid(pod), restarts(pod), memory(pod)),
        "writes to pods": daemonfit.writes(space),
        "policy": (uid(stored), stored["metadata"]["generation"], stored["spec"]),
        "report": uid(report),
        "orders followed": report["spec"]["orders"],
        "entries": {name: {field: entry.get(field) for field in kept} for name, entry in entries.items()},
        "has a size at birth": "birth" in entries["daemon"],
        "kills": history(daemonfit, space, "killed")[1],
        # The release does not work out what the busiest nodes need, or the tail.
        "status.fleet": {key: value for key, value in fleet_status(space).items() if key not in ("busiest", "tail")},
    }


def complaints(daemonfit):
    """About stored state that a process could not take in."""
    signs = ("state: ", "dropped", "ignoring", "skipping", "Traceback")
    logs = (
        daemonfit.cluster.kubectl("-n", "daemonfit", "logs", pod["metadata"]["name"]).stdout
        for pod in (*daemonfit.pods("agent"), *daemonfit.pods("coordinator"))
    )
    return [line for log in logs for line in log.splitlines() if any(sign in line for sign in signs)]


def assert_todays_crds_are_served(cluster):
    resources = {each["name"] for each in cluster.api("GET", "/apis/daemonfit.dev/v1alpha1")["resources"]}
    for crd in (yaml.safe_load(path.read_bytes()) for path in (CHART / "crds").iterdir()):
        assert stored_crd(cluster, crd["metadata"]["name"])["spec"]["versions"] == crd["spec"]["versions"]
        assert crd["spec"]["names"]["plural"] in resources


def stored_crd(cluster, name):
    return cluster.api("GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")


def webhook_ports(cluster):
    slices = cluster.api("GET", "/apis/discovery.k8s.io/v1/namespaces/daemonfit/endpointslices")["items"]
    ready = (each for each in slices if any(one["conditions"]["ready"] for one in each["endpoints"] or ()))
    return [port["port"] for each in ready for port in each["ports"]]


def test_an_upgrade_takes_everything_over(daemonfit, command):
    cluster = daemonfit.cluster
    names = ("kept", "evicted", "shrunk", "claiming")
    space, evicted, shrunk, claiming = (Namespace(cluster, name).__enter__() for name in names)
    make_history(daemonfit, space)
    small = shrink(shrunk, NODE)
    cluster.load_image(daemonfit_image())
    evict_and_size_a_birth(daemonfit, evicted, "released")
    daemonfit.await_decision(NODE, space, SIZED)
    command("pause", "kept/killed", "--for=1h", "--keep-rescue")
    before = lasting_state(daemonfit, space)
    assert before["kills"] and before["writes to pods"] and before["has a size at birth"] and before["orders followed"]

    def remembers_the_teachers():
        return json.loads(command("report", "--since=2d", "-o", "json").stdout)["nodes"] == len((NODE, FULL, *TEACHERS))

    wait_for(remembers_the_teachers, PATIENCE, "the coordinator to save its history", 2)
    claimant = leave_a_claim(daemonfit, claiming)

    def new_agents():
        rollout(daemonfit, "pause", "deployment/daemonfit-coordinator")
        # The release's values may lack newer ones.
        helm_upgrade(cluster, CHART, "--reuse-values", "--dry-run=server")
        assert waits_for_room(claiming.pod(FULL))
        helm_upgrade(cluster, CHART, "--reset-values")
        assert_todays_crds_are_served(cluster)
        await_versions(daemonfit, agent=IMAGE, coordinator=RELEASED_IMAGE)
        daemonfit.await_audit(FULL, claiming, event="take-back", reason="Deferred")

    def all_new():
        rollout(daemonfit, "resume", "deployment/daemonfit-coordinator")
        await_versions(daemonfit, agent=IMAGE, coordinator=IMAGE)
        wait_for(lambda: webhook_ports(cluster) == [10250], PATIENCE, "the Service to lead to the new coordinator")

    for step in (new_agents, all_new):
        name = step.__name__.replace("_", "-")
        (observed, _), granted = history(daemonfit, space, "daemon"), grants(space)
        step()
        assert history(daemonfit, space, "daemon")[0] >= observed, name
        evict_and_size_a_birth(daemonfit, evicted, name)
        assert lasting_state(daemonfit, space) == before, name
        assert [grant for grant in granted if grant not in grants(space)] == [], name
        assert daemonfit.audit(NODE, space, reason="WarmingUp") == [], name
        assert remembers_the_teachers(), name
        assert complaints(daemonfit) == [], name
        # It may have taken the 64Mi that the old agent left.
        withdrawn = claiming.pod(
            FULL, where=lambda pod: asked(pod) == memory(pod) < 50 + 64 and not waits_for_room(pod)
        )
        grown = shrunk.pod(NODE, where=lambda pod: 200 < memory(pod) < 230)
        assert [(uid(pod), restarts(pod)) for pod in (withdrawn, grown)] == [(uid(claimant), 0), (uid(small), 0)], name

    # The changelog's step for keeping sizes as they were.
    shrunk.apply(need_policy())
    shrunk.pod(NODE, where=lambda pod: memory(pod) < 50)
